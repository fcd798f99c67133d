"""Has NumPy take a long sum in pieces, since its loops and the BLAS add up in single precision.

The pieces are one more leading axis of the operands' views, so a cut costs two calls and no copy.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from distal_legate.leaves.accuracy import LONGEST_CHAIN, terms_per_rounding, wide_dtype
from distal_legate.notation.dtypes import Array

#: The BLAS has at least this many chains along a contiguous sum.
_LANES = 16


class Cut(NamedTuple):
    """A summed axis of this extent, in pieces of this length."""

    extent: int
    length: int
    #: For each operand, that axis, counted from the end. None if it lacks it.
    axes: tuple[int | None, ...]

    def parts(self, arrays: Sequence[Array]) -> list[list[Array]]:
        """The operands' whole pieces, and then what is left as one piece."""
        whole = self.extent - self.extent % self.length
        spans = ((0, whole, self.length), (whole, self.extent, self.extent - whole))
        return [
            [_stacked(array, axis, *span) for array, axis in zip(arrays, self.axes, strict=True)]
            for span in spans
            if span[0] < span[1]
        ]


def summed_in_pieces(
    product: Callable[..., Any], arrays: Sequence[Array], cuts: Sequence[Cut]
) -> Any:
    """`product(*arrays)`, which must broadcast leading axes. Pieces add up in double precision."""
    if not cuts:
        return product(*arrays)
    first, *rest = (summed_in_pieces(product, part, cuts[1:]) for part in cuts[0].parts(arrays))
    total = first.sum(0, wide_dtype(first.dtype))
    for piece in rest:
        total += piece[0]
    return total.astype(first.dtype)


def matmul_cuts(left: Array, right: Array) -> list[Cut]:
    """For a product of two stacks of matrices."""
    (rows, extent), columns = left.shape[-2:], right.shape[-1]
    length = LONGEST_CHAIN
    if rows > 1 and columns > 1:
        length *= terms_per_rounding(rows, columns)
    elif (left.strides[-1], right.strides[-2]) == (left.itemsize, right.itemsize):
        length *= _LANES
    return [Cut(extent, length, (-1, -2))] if extent > length else []


def _stacked(array: Array, axis: int | None, start: int, stop: int, length: int) -> Array:
    if axis is None:
        return array[None]
    at = array.ndim + axis
    part = array[(*[slice(None)] * at, slice(start, stop))]
    split = part.reshape(
        *array.shape[:at], (stop - start) // length, length, *array.shape[at + 1 :]
    )
    return split.transpose(at, *range(at), *range(at + 1, split.ndim))
