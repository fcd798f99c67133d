"""How a tensor's symmetry and distribution turn its dimensions into the axes of its store."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.distribution import Distribution, Layout, Partitioned
from distal_legate.notation.expression import Indexable
from distal_legate.notation.statement import Operand
from distal_legate.notation.symmetry import Symmetry
from distal_legate.storage.boxes import Ints, Mask
from distal_legate.storage.packed.orders import Deal, Order, order_of


@dataclass(frozen=True, eq=False)
class Arrangement:
    """A group is one stored axis, and each point's part of every stored axis is one range."""

    #: For each stored axis, the dimensions that it stands for.
    axes: tuple[tuple[int, ...], ...]
    orders: tuple[Order, ...]
    #: Of the store, as a plain tensor.
    distribution: Distribution | None

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(order.size for order in self.orders)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the store is the dense tensor itself."""
        return all(order.members == order.pieces == 1 for order in self.orders)

    @property
    def layout(self) -> Layout | None:
        return self.distribution.layout if self.distribution else None

    def coordinates(self, lo: tuple[int, ...], shape: tuple[int, ...]) -> list[Ints]:
        """For each dimension, the coordinates of a box of the store. They broadcast to the box."""
        return self.at(np.ix_(*(np.arange(at, at + n) for at, n in zip(lo, shape, strict=True))))

    def at(self, positions: Sequence[Ints]) -> list[Ints]:
        """For each dimension, the coordinates of the values at these places on the stored axes."""
        found: dict[int, Ints] = {}
        for axes, order, along in zip(self.axes, self.orders, positions, strict=False):
            found.update(zip(axes, order.coordinates(along), strict=True))
        return [found[axis] for axis in sorted(found)]

    def on_diagonal(
        self, labels: Sequence[object], lo: Sequence[int], shape: Sequence[int]
    ) -> Mask:
        """Where in a box of the store the dimensions with equal labels have equal coordinates."""
        coordinates, mask = self.coordinates(tuple(lo), tuple(shape)), np.ones(shape, bool)
        for label, values in zip(labels, coordinates, strict=True):
            mask &= values == coordinates[labels.index(label)]
        return mask

    def positions(self, coordinates: Sequence[Ints]) -> tuple[list[Ints], NDArray[np.int8]]:
        """Where elements lie on each stored axis, and their signs: 0 if they are not stored."""
        found, signs = [], np.ones(coordinates[0].shape, np.int8)
        for axes, order in zip(self.axes, self.orders, strict=True):
            members = list(np.broadcast_arrays(*(coordinates[axis] for axis in axes)))
            for a, b in itertools.combinations(members, 2) if order.sign < 0 else ():
                signs = signs * np.sign(a - b).astype(np.int8)
            for first, second in itertools.combinations(range(len(axes)), 2):  # a selection sort
                a, b = members[first], members[second]
                members[first], members[second] = np.maximum(a, b), np.minimum(a, b)
            found.append(order.positions(members))
        return found, signs


def is_arranged(tensor: Indexable | Operand) -> bool:
    """Whether a tensor is packed or cyclic."""
    return bool(tensor.symmetry or (tensor.distribution and tensor.distribution.block))


def arrangement_of(tensor: Indexable | Operand) -> Arrangement:
    return _arrangement(tensor.shape, tensor.symmetry, tensor.distribution)


@lru_cache(maxsize=1024)
def _arrangement(
    shape: tuple[int, ...], symmetry: Symmetry, distribution: Distribution | None
) -> Arrangement:
    signs = {group.axes: group.sign for group in symmetry}
    grouped = {axis for group in signs for axis in group}
    axes = tuple(sorted([*signs, *((a,) for a in range(len(shape)) if a not in grouped)]))
    layout = distribution.layout if distribution else Layout((), ())
    blocks = (distribution and distribution.block) or (None,) * len(shape)
    cut = {at: rule.axis for at, rule in enumerate(layout.rules) if isinstance(rule, Partitioned)}
    cutting = [[at for at in cut if cut[at] == axis] for axis in range(len(shape))]

    def deal(axis: int) -> Deal:
        dealt = Deal(tuple(layout.grid[at] for at in cutting[axis]), blocks[axis])
        if dealt.hands == 1 or not (dealt.block or axis in grouped):
            return Deal()
        return Deal((dealt.hands,), min(dealt.block, shape[axis] or 1)) if dealt.block else dealt

    orders = tuple(order_of(shape[g[0]], signs.get(g, 1), tuple(map(deal, g))) for g in axes)
    if distribution is None or not (symmetry or distribution.block):
        return Arrangement(axes, orders, distribution)

    def spans(group: tuple[int, ...], order: Order) -> tuple[tuple[int, int], ...]:
        dimensions = [at for axis in group for at in cutting[axis]]
        pieces = np.arange(order.pieces).reshape([layout.grid[at] for at in dimensions])
        pieces = pieces.transpose(np.argsort(dimensions)).ravel()
        return tuple(zip(*(order.edges[pieces + end].tolist() for end in (0, 1)), strict=True))

    stored_axis = {axis: at for at, group in enumerate(axes) for axis in group}
    rules = (
        Partitioned(stored_axis[rule.axis]) if isinstance(rule, Partitioned) else rule
        for rule in layout.rules
    )
    uneven = (
        (at, spans(group, order))
        for at, (group, order) in enumerate(zip(axes, orders, strict=True))
        if order.pieces > 1
    )
    stored = replace(layout, rules=tuple(rules), spans=tuple(uneven))
    return Arrangement(axes, orders, distribution.with_layout(stored, len(axes)))
