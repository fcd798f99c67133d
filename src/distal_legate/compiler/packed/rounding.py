"""How much rounding a tensor's values can carry, judged from the values alone.

An element that cancelled to almost nothing still has the rounding of its terms, and those are as
large as the rest of its row and column. So each row gets a scale, and an element's scale is the
product of its rows'. Nothing here knows what computed the values.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.symmetry import Symmetry
from distal_legate.storage.boxes import Ints

#: Gives every rank's value, from this rank's.
Gather: TypeAlias = Callable[[Any], list[Any]]

_MOST_PASSES = 64
#: The terms of a sum may be this many bits larger than a typical result.
_ABOVE_MEAN = 3
#: A number with at most this many significant bits is round, as is a count.
_ROUND_BITS = 16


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


def count_digits(values: Array) -> Array:
    """How many numbers but zero are round, how many others fit in float32, and how many do not."""
    parts = np.stack([values.real, values.imag]) if values.dtype.kind == "c" else values
    numbers = parts[np.isfinite(parts) & (parts != 0)].astype(np.float64)
    with np.errstate(all="ignore"):
        fits = numbers.astype(np.float32) == numbers
    is_count = (numbers % 1 == 0) & (np.abs(numbers) <= 2**24)
    is_round = is_count | (np.frexp(numbers)[0] * 2**_ROUND_BITS % 1 == 0)
    return np.array([(fits & is_round).sum(), (fits & ~is_round).sum(), (~fits).sum()])


def two_largest(parts: Iterable[Array], gather: Gather) -> tuple[float, float]:
    """The second largest magnitude, which is a scale that no one element sets, and the largest."""
    top = [0.0, 0.0]
    for part in parts:
        sizes = magnitudes(part).ravel()
        top = np.sort(np.append(sizes[sizes > top[0]], top))[-2:].tolist()
    *_, second, largest = sorted(size for own in gather(top) for size in own)
    return second, largest


class Rows:
    """Numbers the rows of a tensor: the sets of elements that have one coordinate in common.

    The dimensions of a group share their rows.
    """

    def __init__(self, shape: tuple[int, ...], groups: Symmetry) -> None:
        first = {axis: group.axes[0] for group in groups for axis in group.axes}
        self.starts = [sum(shape[: first.get(axis, axis)]) for axis in range(len(shape))]
        self.count = sum(shape)
        #: The pairs of dimensions that are neighbours in a group.
        self._steps = [pair for group in groups for pair in itertools.pairwise(group.axes)]
        antisymmetric = (group.axes for group in groups if group.sign < 0)
        #: The pairs of dimensions whose diagonal is zero.
        self.hollow = [pair for axes in antisymmetric for pair in itertools.combinations(axes, 2)]

    def is_on_diagonal(self, coordinates: Sequence[Ints]) -> Any:
        return sum(coordinates[a] == coordinates[b] for a, b in self.hollow) > 0

    def is_image(self, coordinates: Sequence[Ints]) -> Any:
        """Whether the coordinates of some group rise, so that the element is not stored."""
        return sum(coordinates[a] < coordinates[b] for a, b in self._steps) > 0

    def has_image(self, coordinates: Sequence[Ints]) -> Any:
        return sum(coordinates[a] != coordinates[b] for a, b in self._steps) > 0

    def at(self, of_rows: Array, coordinates: Sequence[Ints]) -> list[Array]:
        """For each dimension, the values of the elements' rows."""
        pairs = zip(self.starts, coordinates, strict=True)
        return [of_rows[start:][along] for start, along in pairs]

    def sum_at(self, of_rows: Array, coordinates: Sequence[Ints]) -> Any:
        """For each element, the sum over the rows that it is in."""
        return sum(self.at(of_rows, coordinates))

    def combined_at(self, operator: np.ufunc, of_rows: Array, coordinates: Sequence[Ints]) -> Any:
        return reduce(operator, self.at(of_rows, coordinates))

    def reduce(
        self, operator: np.ufunc, of_rows: Array, values: Array, coordinates: Sequence[Ints]
    ) -> None:
        """Combine each value into the rows that it is in."""
        for start, along in zip(self.starts, coordinates, strict=True):
            across = tuple(axis for axis, extent in enumerate(along.shape) if extent == 1)
            reduced = operator.reduce(values, across, of_rows.dtype)
            operator.at(of_rows[start:], along.ravel(), reduced.ravel())


class Scales:
    """How large the terms of each element may have been. Magnitudes count only up to `ceiling`.

    Each row has a scale, kept as its binary logarithm. They are found as in Ruiz's equilibration:
    each pass divides every row by a root of its largest element, until all of those are near 1.
    That leaves open how the largest element is shared between its rows, unless the diagonal
    settles it. So for an antisymmetric diagonal, the rows' geometric means are balanced too.
    """

    def __init__(
        self, slabs: Callable[[], Iterable[Slab]], rows: Rows, ceiling: float, gather: Gather
    ) -> None:
        self._slabs, self._rows, self._ceiling, self._gather = slabs, rows, ceiling, gather
        self._bounding = self._balanced(self._largest_of_rows)
        self._typical = self._balanced(self._means_of_rows) if rows.hollow else None

    def at(self, coordinates: Sequence[Ints]) -> Array:
        rows = self._rows
        logarithms = rows.sum_at(self._bounding, coordinates)
        if self._typical is not None:
            larger = np.maximum(logarithms, rows.sum_at(self._typical, coordinates) + _ABOVE_MEAN)
            logarithms = np.where(rows.is_on_diagonal(coordinates), larger, logarithms)
        return np.exp2(logarithms.clip(max=np.finfo(float).maxexp - 1))

    def least_at(self, coordinates: Sequence[Ints]) -> Array:
        """As if each group's rows all had the least of their scales."""
        starts, own = self._rows.starts, self._rows.at(self._bounding, coordinates)
        groups = ([x for x, at in zip(own, starts, strict=True) if at == start] for start in starts)
        logarithms: Any = sum(reduce(np.minimum, group) for group in groups)
        return np.exp2(logarithms.clip(max=np.finfo(float).maxexp - 1))

    def _balanced(self, measure: Callable[[Array], Array]) -> Array:
        scales = np.zeros(self._rows.count)
        for _ in range(_MOST_PASSES):
            excess = measure(scales)
            is_empty = ~np.isfinite(excess)
            excess[is_empty] = 0
            scales += excess / len(self._rows.starts)
            if np.abs(excess).max() < 1:
                break
        return np.where(is_empty, -np.inf, scales)

    def _scaled(self, scales: Array) -> Iterator[tuple[Array, Sequence[Ints]]]:
        for slab in self._slabs():
            coordinates = slab.coordinates()
            with np.errstate(all="ignore"):
                sizes = np.log2(magnitudes(slab.values).clip(max=self._ceiling))
            yield sizes - self._rows.sum_at(scales, coordinates), coordinates

    def _largest_of_rows(self, scales: Array) -> Array:
        own = np.full(self._rows.count, -np.inf)
        for sizes, coordinates in self._scaled(scales):
            self._rows.reduce(np.maximum, own, sizes, coordinates)
        return np.max(self._gather(own), axis=0)

    def _means_of_rows(self, scales: Array) -> Array:
        rows, own = self._rows, np.zeros((2, self._rows.count))
        for sizes, coordinates in self._scaled(scales):
            counts = np.isfinite(sizes) & ~rows.is_on_diagonal(coordinates)
            rows.reduce(np.add, own[0], np.where(counts, sizes, 0), coordinates)
            rows.reduce(np.add, own[1], counts, coordinates)
        with np.errstate(all="ignore"):
            return np.divide(*np.sum(self._gather(own), axis=0))
