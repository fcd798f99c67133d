"""The traffic of one array: the boxes that points need of it, cut along its owners' tiles."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Use
from distal_legate.planning.accesses import Target
from distal_legate.planning.launches import Key
from distal_legate.storage.boxes import Boxes, Floats, Ints, row_keys
from distal_legate.storage.hardware import respace
from distal_legate.storage.homes import Home
from distal_legate.storage.storage import Name

#: What points need beyond their own tiles is a halo, if it is at most this share of their needs.
HALO_SHARE = 0.125


@dataclass(frozen=True, eq=False)
class Needs:
    """The boxes that points read or write in each epoch, in order of epoch, then point."""

    epoch: Ints
    point: Ints
    boxes: Boxes
    #: What moves the boxes of one epoch and point side by side, into one that starts at 0.
    shift: Ints

    @cached_property
    def group(self) -> Ints:
        """The same number for the boxes of one epoch and point."""
        return row_keys([self.epoch, self.point])[: len(self.point)]

    @cached_property
    def gathered(self) -> Boxes:
        """For each epoch and point, the box that its boxes make side by side."""
        return self.boxes.shifted(self.shift).bounding(self.group)[1]


@dataclass(frozen=True, eq=False)
class Pieces:
    """The needs cut along the home's tiles, each piece with the places at its two ends."""

    need: Ints
    boxes: Boxes
    #: Where the piece is used.
    place: Ints
    #: Where it is read from, or written to.
    holder: Ints
    #: The piece of the previous epoch that its holder passes on, or -1 if it comes from home.
    passed_on: Ints


@dataclass(frozen=True, eq=False)
class Flow:
    use: Use
    name: Name
    #: The array's number in the plan.
    array: int
    #: For each axis of the array, its column in the boxes.
    axes: tuple[int, ...]
    #: What the values travel in.
    dtype: DType
    home: Home
    #: The steps in an epoch, which is one iteration of the loop at which it is communicated.
    period: int
    needs: Needs
    points: int
    #: As in the plan.
    places: int
    #: Whether a piece comes from the point that used it an epoch ago, as a rotation allows.
    is_passed_on: bool

    @property
    def key(self) -> Key:
        return (self.use, self.name) if self.name else self.use

    def bytes_of(self, volumes: Ints) -> Floats:
        return volumes * float(self.dtype.itemsize)

    @cached_property
    def pieces(self) -> Pieces:
        """There may be very many, and a launch in one memory seldom asks for them."""
        needs, home, place = self.needs, self.home, self._place
        if not len(place):
            return Pieces(place, needs.boxes, place, place, place)
        near = None if isinstance(self, WrittenFlow) else home.last_point_at(place, self.places)
        need, owner, boxes = home.pieces(needs.boxes, self.axes, near)
        holder = respace(owner, home.points, self.places)
        pieces = Pieces(need, boxes, place[need], holder, np.full(len(need), -1))
        return _passed_on(needs, pieces) if self.is_passed_on else pieces

    @property
    def moved(self) -> Ints:
        """How many of each piece's elements go from its holder to its place."""
        return self.pieces.boxes.volumes

    @property
    def bytes_moved(self) -> float:
        """What the points need, less what their own tiles have."""
        home, boxes, place = self.home, self.needs.boxes, self._place
        near = home.last_point_at(place, self.places)
        tiles = (home.originals if isinstance(self, WrittenFlow) else home.tiles)[near]
        own = Boxes(boxes.lo.copy(), boxes.hi.copy())
        for axis, column in enumerate(self.axes):
            np.maximum(own.lo[:, column], tiles.lo[:, axis], out=own.lo[:, column])
            np.minimum(own.hi[:, column], tiles.hi[:, axis], out=own.hi[:, column])
        is_here = respace(near, home.points, self.places) == place
        return float(self.bytes_of(boxes.volumes - own.volumes * is_here).sum())

    @property
    def is_nearly_at_home(self) -> bool:
        """Whether no more than a halo moves."""
        return bool(self.bytes_moved <= HALO_SHARE * self.bytes_of(self.needs.boxes.volumes).sum())

    @property
    def is_in_own_tiles(self) -> bool:
        """Whether each box lies in a tile at its own place, which may be a replica."""
        home, place = self.home, self._place
        near = home.last_point_at(place, self.places)
        is_inside = self.needs.boxes[:, list(self.axes)].lie_in(home.tiles[near])
        return bool((is_inside & (respace(near, home.points, self.places) == place)).all())

    @property
    def _place(self) -> Ints:
        return respace(self.needs.point, self.points, self.places)


@dataclass(frozen=True, eq=False)
class WrittenFlow(Flow):
    target: Target
    #: The calls that write it, each at its ranges of these indices.
    rows: Ints
    indices: tuple[Index, ...]
    #: Whether a call writes all of the box that it needs, if its ranges have no gaps.
    is_dense: bool
    #: Whether the sum is kept in the type of the partial results, and converted once at the end.
    is_widened: bool
    #: Whether points write their boxes in place, wherever those live.
    is_kept: bool = False
    #: Whether it is the rest of the flow before it, which that flow's points add to their boxes.
    is_carry: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """Of all that is written, with a column as in the boxes."""
        extents = dict(zip(self.axes, self.home.shape, strict=True))
        return tuple(extents[column] for column in range(len(extents)))

    @cached_property
    def is_exclusive(self) -> bool:
        """Whether the points' boxes cover all that is written, and no two overlap."""
        volume = int(self.needs.boxes.bounding(self.needs.point)[1].volumes.sum())
        return volume == math.prod(self.shape) and not (self.is_carry or self.target.diagonal)

    @property
    def is_written_once(self) -> bool:
        """Whether each step finishes its points' boxes, and no other step or point touches them."""
        if self.period > 1 or not self.is_exclusive:
            return False
        is_tiled = self.is_dense and int(self.needs.boxes.volumes.sum()) == math.prod(self.shape)
        return is_tiled or not self.needs.epoch.any()


def _passed_on(needs: Needs, pieces: Pieces) -> Pieces:
    """Take each piece from the point that used it an epoch ago: a rotation becomes a shift."""
    epochs, place = int(needs.epoch.max()) + 2, pieces.place
    identity = np.unique(row_keys(pieces.boxes.columns), return_inverse=True)[1]
    keys = identity * epochs + needs.epoch[pieces.need]
    known, first = np.unique(keys, return_index=True)
    at = np.searchsorted(known, keys - 1)
    earlier = first[at]
    shifts = (known[at] == keys - 1) & (pieces.holder != place) & (place[earlier] != place)
    holder = np.where(shifts, place[earlier], pieces.holder)
    return Pieces(pieces.need, pieces.boxes, place, holder, np.where(shifts, earlier, -1))
