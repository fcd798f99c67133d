"""A contraction as a list of NumPy calls, worked out once and run many times."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.einsum import originals
from distal_legate.einsum.binding import Shape
from distal_legate.einsum.cuts import Cut, matmul_cuts, summed_in_pieces
from distal_legate.einsum.repeats import Shortcut
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.leaves.forking import no_forks
from distal_legate.notation.dtypes import Array, DType

#: The multiplications below which no BLAS uses threads.
_LEAST_THREADED = 1 << 13


class Arrange(NamedTuple):
    """A transposition, then a reshape."""

    axes: tuple[int, ...]
    shape: Shape

    def __call__(self, array: Array) -> Array:
        return array.transpose(self.axes).reshape(self.shape)

    def calls(self, shape: Shape) -> list[Callable[[Array], Array]]:
        """Those of the two that change an array of this shape."""
        found: list[Callable[[Array], Array]] = []
        if self.axes != tuple(range(len(shape))):
            found.append(methodcaller("transpose", self.axes))
        if self.shape != tuple(shape[axis] for axis in self.axes):
            found.append(methodcaller("reshape", self.shape))
        return found

    def is_blas_view(self, array: Array) -> bool:
        """Whether this gives matrices that the BLAS can read where they lie."""
        try:
            matrices = array.transpose(self.axes).reshape(self.shape, copy=False)
        except ValueError:
            return False
        return array.itemsize in matrices.strides[-2:] and min(matrices.strides) >= 0


@dataclass(frozen=True)
class Einsum:
    text: str
    #: If there are any, each term of the text begins with an ellipsis.
    cuts: tuple[Cut, ...] = ()

    def __call__(self, arrays: list[Array], dtype: DType, out: Array | None) -> Any:
        if self.cuts:
            product = partial(originals.einsum, self.text, dtype=dtype, casting="unsafe")
            return summed_in_pieces(product, arrays, self.cuts)
        return originals.einsum(self.text, *arrays, out=out, dtype=dtype, casting="unsafe")


@dataclass(frozen=True)
class Multiply:
    left: Arrange
    right: Arrange

    def __call__(self, arrays: list[Array], dtype: DType, out: Array | None) -> Any:
        left, right = self.left(arrays[0]), self.right(arrays[1])
        return np.multiply(left, right, out=out, dtype=dtype, casting="unsafe")


@dataclass(frozen=True)
class Matmul:
    left: Arrange
    right: Arrange
    #: The product's shape as a stack of matrices, and with one axis for each label.
    stacked: Shape
    shape: Shape
    #: Whether the sum would drift if it were one chain of additions.
    is_long: bool

    def __call__(self, arrays: list[Array], dtype: DType, out: Array | None) -> Any:
        left, right = self.left(arrays[0]), self.right(arrays[1])
        if self.is_long and (cuts := matmul_cuts(left, right)):
            product = partial(originals.matmul, dtype=dtype, casting="unsafe")
            return summed_in_pieces(product, (left, right), cuts).reshape(self.shape)
        if out is not None and (out.flags.c_contiguous or self.shape == self.stacked):
            originals.matmul(
                left, right, out=out.reshape(self.stacked), dtype=dtype, casting="unsafe"
            )
            return out
        return originals.matmul(left, right, dtype=dtype, casting="unsafe").reshape(self.shape)


Operation: TypeAlias = Einsum | Multiply | Matmul


@dataclass(frozen=True)
class Recipe:
    """The operands, less their axes of size 1, fill the first slots. Each step fills one more."""

    #: Each operation, with the slots that it uses up.
    steps: tuple[tuple[Operation, tuple[int, ...]], ...]
    dtype: DType
    working_dtype: DType
    #: From the last step's axes to the result's, and back.
    finish: Arrange
    out_axes: tuple[int, ...]

    @property
    def is_one_einsum(self) -> bool:
        """Whether NumPy's plain call does just the same."""
        (operation, _), *others = self.steps
        is_plain = isinstance(operation, Einsum) and not operation.cuts
        return is_plain and not others and self.working_dtype == self.dtype

    def target(self, out: Array) -> Array:
        """`out`, with the axes of the last step."""
        return out.squeeze().transpose(self.out_axes)

    def is_one_product(self, arrays: Sequence[Array]) -> bool:
        """Whether one call of the BLAS makes an array from these, with nothing converted."""
        (operation, _), *others = self.steps
        if others or not isinstance(operation, Matmul) or operation.is_long:
            return False
        types = {self.dtype, *(array.dtype for array in arrays)}
        return len(types) == 1 and self.dtype.char in "fdFD" and bool(self.finish.shape)

    def shortcut(self, arrays: Sequence[Array]) -> Shortcut:
        """`run` with no `out`, for arrays of these shapes and types."""
        product, sources = self.steps[0]
        if not (isinstance(product, Matmul) and self.is_one_product(arrays)):
            return lambda *operands: self.run(operands, None)
        left, right = (
            ([np.ndarray.squeeze] if 1 in arrays[at].shape else [])
            + arrange.calls(arrays[at].squeeze().shape)
            for arrange, at in zip((product.left, product.right), sources, strict=True)
        )
        split = Arrange(tuple(range(len(product.stacked))), product.shape)
        finish = split.calls(product.stacked) + self.finish.calls(product.shape)
        multiply: Any = np.ndarray.dot if len(product.stacked) == 2 else originals.matmul
        if math.prod(product.stacked[-2:]) * product.left.shape[-1] >= _LEAST_THREADED:
            multiply = no_forks()(multiply)
        return partial(_product, partial(quietly, multiply), sources, left, right, finish)

    def run(self, arrays: Sequence[Array], out: Array | None) -> Any:
        dtype = self.working_dtype
        target = None
        if out is not None and out.dtype == dtype and out.shape == self.finish.shape:
            target = self.target(out)
        last = len(arrays) + len(self.steps) - 1
        # NumPy's own loop does not warn of overflow, nor hang on a fork as OpenBLAS's threads do.
        with np.errstate(all="ignore"), no_forks():
            if dtype is not self.dtype:
                arrays = [array.astype(self.dtype, copy=False) for array in arrays]
            slots = dict(enumerate([array.squeeze() for array in arrays]))
            for slot, (operation, sources) in enumerate(self.steps, len(arrays)):
                factors = [slots.pop(source) for source in sources]
                slots[slot] = operation(factors, dtype, target if slot == last else None)
            if slots[last] is target:
                return out
            # With one operand, the last step may have given a view of it.
            result = self.finish(np.array(slots[last], self.dtype, copy=len(arrays) == 1 or None))
            if out is None:
                return result if result.ndim else result[()]
            np.copyto(out, result, casting="unsafe")
        return out


def _product(
    multiply: Any, sources: Sequence[int], left: Any, right: Any, finish: Any, *arrays: Array
) -> Any:
    a, b = arrays[sources[0]], arrays[sources[1]]
    for call in left:
        a = call(a)
    for call in right:
        b = call(b)
    result = multiply(a, b)
    for call in finish:
        result = call(result)
    return result
