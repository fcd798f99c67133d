"""How much rounding a tensor's values can carry, judged from the values alone.

An element that cancelled to almost nothing still has the rounding of its terms, and those are as
large as the rest of its row and column. So each row gets a scale, and an element's scale is the
product of its rows'. Nothing here knows what computed the values.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.symmetry import Symmetry
from distal_legate.storage.boxes import Ints

#: Gives every rank's value, from this rank's.
Gather: TypeAlias = Callable[[Any], list[Any]]

_MOST_PASSES = 64


class Slab(NamedTuple):
    """Some of a tensor's values."""

    values: Array
    #: Gives an array for each dimension. They broadcast to the values.
    coordinates: Callable[[], Sequence[Ints]]


def tolerance(dtypes: Iterable[DType]) -> float:
    """How far mirror images may differ, as a share of their own size."""
    return max((float(np.finfo(d).eps) ** (2 / 3) for d in dtypes if d.kind in "fc"), default=0)


def magnitudes(values: Array) -> Array:
    """As float64, with 0 for integers, infinity and NaN, which have no rounding."""
    if values.dtype.kind not in "fc":
        return np.zeros(values.shape)
    with np.errstate(all="ignore"):
        sizes = np.abs(values).astype(np.float64, copy=False)
    if not np.isfinite(sizes.max(initial=0)):
        sizes = np.where(np.isfinite(values), sizes.clip(max=np.finfo(values.dtype).max), 0)
    return sizes


def second_largest(parts: Iterable[Array], gather: Gather) -> float:
    """Of all the magnitudes: a scale that no single element sets."""
    top = [0.0, 0.0]
    for part in parts:
        sizes = magnitudes(part).ravel()
        top = np.sort(np.append(sizes[sizes > top[0]], top))[-2:].tolist()
    return sorted(size for own in gather(top) for size in own)[-2]


class Rows:
    """Numbers the rows of a tensor: the sets of elements that have one coordinate in common.

    The dimensions of a group share their rows.
    """

    def __init__(self, shape: tuple[int, ...], groups: Symmetry) -> None:
        first = {axis: group.axes[0] for group in groups for axis in group.axes}
        self.starts = [sum(shape[: first.get(axis, axis)]) for axis in range(len(shape))]
        self.count = sum(shape)

    def sum_at(self, of_rows: Array, coordinates: Sequence[Ints]) -> Any:
        """For each element, the sum over the rows that it is in."""
        pairs = zip(self.starts, coordinates, strict=True)
        return sum(of_rows[start:][along] for start, along in pairs)

    def reduce(
        self, operator: np.ufunc, of_rows: Array, values: Array, coordinates: Sequence[Ints]
    ) -> None:
        """Combine each value into the rows that it is in."""
        for start, along in zip(self.starts, coordinates, strict=True):
            across = tuple(axis for axis, extent in enumerate(along.shape) if extent == 1)
            reduced = operator.reduce(values, across, of_rows.dtype)
            operator.at(of_rows[start:], along.ravel(), reduced.ravel())


def row_scales(
    slabs: Callable[[], Iterable[Slab]], rows: Rows, ceiling: float, gather: Gather
) -> Array:
    """The binary logarithm of a scale for each row, such that their products bound the magnitudes.

    This is Ruiz's equilibration: each pass divides every row by a root of its largest element,
    until all of those are near 1. Magnitudes count only up to `ceiling`.
    """
    scales = np.zeros(rows.count)
    for _ in range(_MOST_PASSES):
        own = np.full(rows.count, -np.inf)
        for slab in slabs():
            coordinates = slab.coordinates()
            with np.errstate(all="ignore"):
                sizes = np.log2(magnitudes(slab.values).clip(max=ceiling))
            rows.reduce(np.maximum, own, sizes - rows.sum_at(scales, coordinates), coordinates)
        largest = np.max(gather(own), axis=0)
        is_empty = np.isneginf(largest)
        largest[is_empty] = 0
        scales += largest / len(rows.starts)
        if np.abs(largest).max() < 1:
            break
    return np.where(is_empty, -np.inf, scales)
