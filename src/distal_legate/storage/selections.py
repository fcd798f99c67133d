"""Selections: which coordinates of a tensor a view shows, whatever the tensor's storage.

A `View` has strides in memory, which only a dense tensor has. These are strides in coordinates.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distal_legate.notation.symmetry import Symmetry
from distal_legate.storage.boxes import Ints, Mask


class Cut(NamedTuple):
    """Along one dimension of the base, the coordinate is `start + step * x`."""

    start: int
    step: int
    #: The view's axis whose coordinate is x. None, and no step, if the coordinate is fixed.
    axis: int | None


class Selection(NamedTuple):
    """Cuts that share an axis make a diagonal. An axis that no cut has is of extent 1."""

    shape: tuple[int, ...]
    cuts: tuple[Cut, ...]

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Selection":
        return cls(shape, tuple(Cut(0, 1, axis) for axis in range(len(shape))))

    @property
    def axes(self) -> list[Any]:
        return [cut.axis for cut in self.cuts]

    @property
    def has_diagonal(self) -> bool:
        return any(self.axes.count(axis) > 1 for axis in range(len(self.shape)))

    def is_transposition_of(self, shape: tuple[int, ...]) -> bool:
        """Whether it shows all of a base with this shape, with at most its axes reordered."""
        is_permuted = len(shape) == len(self.shape) and {*self.axes} == {*range(len(shape))}
        return is_permuted and self.ranges() == list(map(range, shape))

    def ranges(self) -> list[range]:
        """For each dimension of the base, the coordinates in the view's order."""
        return [
            range(start, start + 1)
            if axis is None
            else range(start, start + step * self.shape[axis], step)
            for start, step, axis in self.cuts
        ]

    def in_base(self, coordinates: Sequence[Ints]) -> list[Ints]:
        """The base's coordinates of these elements of the view. They broadcast together."""
        return [
            np.array([start]) if axis is None else start + step * coordinates[axis].astype(np.int64)
            for start, step, axis in self.cuts
        ]

    def in_view(self, columns: Sequence[Ints]) -> tuple[Mask, list[Ints]]:
        """Which of these elements of the base it shows, and its own coordinates for those."""
        is_shown, found = np.ones(len(columns[0]), bool), dict[int, Ints]()
        for (start, step, axis), column in zip(self.cuts, columns, strict=True):
            own = column.astype(np.int64) - start
            if axis is None:
                is_shown &= own == 0
                continue
            if step != 1:
                own, rest = np.divmod(own, step)
                is_shown &= rest == 0
            first = found.setdefault(axis, own)
            is_shown &= (own >= 0) & (own < self.shape[axis]) if first is own else own == first
        zeros = np.zeros(np.count_nonzero(is_shown), np.int64)
        axes = range(len(self.shape))
        return is_shown, [found[axis][is_shown] if axis in found else zeros for axis in axes]

    def symmetry(self, groups: Symmetry) -> Symmetry:
        """What the view keeps of its base's groups: the dimensions that are cut alike."""
        found = [
            type(group)(*axes)
            for group in groups
            for axes in self._alike(group.axes)
            if len(axes) > 1
        ]
        return tuple(sorted(found, key=lambda group: group.axes))

    def has_mirror_images(self, groups: Symmetry) -> bool:
        """Whether any values with the view's own symmetry leave the base with these groups."""
        return 0 in self.shape or all(
            len(group.axes) in map(len, self._alike(group.axes))
            or (group.sign > 0 and len({self.cuts[at] for at in group.axes}) == 1)
            for group in groups
        )

    def _alike(self, dimensions: Sequence[int]) -> list[list[int]]:
        """The view's axes for these dimensions, sorted by their cuts. Diagonals are left out."""
        found: dict[range, list[int]] = {}
        axes, ranges = self.axes, self.ranges()
        for at in dimensions:
            if axes[at] is not None and axes.count(axes[at]) == 1:
                found.setdefault(ranges[at], []).append(axes[at])
        return list(found.values())
