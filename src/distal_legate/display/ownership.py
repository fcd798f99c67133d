"""Who owns what, in the terms that its picture needs of any kind of tensor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from distal_legate.notation.distribution import Distribution, Partitioned
from distal_legate.notation.machine import Machine
from distal_legate.planning.boxes import Boxes, Ints
from distal_legate.planning.homes import Home, home_of


@dataclass(frozen=True, eq=False)
class Ownership:
    machine: Machine
    #: The extent and the name of each axis.
    shape: tuple[int, ...]
    axes: Sequence[str]
    #: For each axis, the coordinates from 0 up at which the owner may change. They bound the cells.
    cuts: Sequence[Ints | range]
    #: The point that owns the element at these coordinates, or -1 if it is not stored. It is asked
    #: about the first element of each cell, with an array for each axis, all of one length.
    owner: Callable[[Sequence[Ints]], Ints]
    #: For each point, the one whose values it holds: itself unless it is a replica, or -1 if none.
    original: Ints
    #: What a point holds, in words, and how many values that is.
    share: Callable[[int], str]
    sizes: Ints


def dense_ownership(distribution: Distribution, shape: tuple[int, ...]) -> Ownership:
    home = home_of(distribution.layout, shape)
    tiles, sizes, names = home.tiles, home.tiles.volumes, axis_names(distribution)

    def share(point: int) -> str:
        spans = zip(names, tiles.lo[point], tiles.hi[point], strict=False)
        return ", ".join(f"{name} {lo}:{hi}" for name, lo, hi in spans) or "the value"

    return Ownership(
        machine=distribution.machine,
        shape=home.shape,
        axes=names or [""],
        cuts=[np.unique(starts) for starts in tiles.lo[sizes > 0].T],
        owner=lambda coordinates: owners_in(home, np.stack(coordinates, axis=1)),
        original=np.where(sizes > 0, home.original(np.arange(home.points)), -1),
        share=share,
        sizes=sizes,
    )


def owners_in(home: Home, elements: Ints) -> Ints:
    """The point that holds the original of each element, a row of coordinates."""
    return home.pieces(Boxes(elements, elements + 1), tuple(range(len(home.shape))))[1]


def axis_names(distribution: Distribution) -> list[str]:
    return [name for name in distribution.texts[0].partition("->")[0] if not name.isspace()]


def least_shape(distribution: Distribution) -> tuple[int, ...]:
    """The shape whose tiles are single elements."""
    cuts = list(zip(distribution.layout.rules, distribution.layout.grid, strict=True))
    return tuple(
        math.prod(extent for rule, extent in cuts if rule == Partitioned(axis))
        for axis in range(distribution.ndim)
    )
