"""Flows of a dense operand in which only what a sparse factor's coordinates touch is moved.

Each rank finds the coordinates in its own part of the pattern. A point's rank puts those together,
and tells each holder which of them to send. Every rank knows only how many there are.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distal_legate.notation.dtypes import Array
from distal_legate.planning.flows import Flow
from distal_legate.planning.iterations import Iterations
from distal_legate.storage.boxes import Floats, Ints, Mask, row_keys, totals
from distal_legate.storage.homes import NOWHERE
from distal_legate.storage.sparse.shares import ALONE, Peers
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import PositionSpan

#: Lists must save this share of the traffic.
_LEAST_SAVING = 0.1
#: With them a point copies its own part too, so they must save this share of that as well.
_COPY_COST = 1 / 64


class Touch(NamedTuple):
    """Some calls read one index of a dense operand only at the coordinates of a level."""

    pattern: Summary
    depth: int
    rows: Ints
    #: For each of those calls, its range of the level.
    spans: list[PositionSpan]


@dataclass(frozen=True, eq=False)
class ListedFlow(Flow):
    """Of a piece that another place holds, only some slices along one column move."""

    column: int
    #: For each piece, how many.
    slices: Ints
    #: Their coordinates: by need for this rank's points, and by piece for what it sends to others.
    wanted: Mapping[int, Array]
    asked: Mapping[int, Array]

    @cached_property
    def moved(self) -> Ints:
        boxes = self.pieces.boxes
        moved: Ints = boxes.volumes // boxes.extents[:, self.column] * self.slices
        return moved

    @property
    def bytes_moved(self) -> float:
        return float(self.bytes_of(self.moved[self.is_far]).sum())

    @cached_property
    def is_far(self) -> Mask:
        is_far: Mask = self.pieces.holder != self.pieces.place
        return is_far

    def coordinates(self, piece: int) -> Array:
        if piece in self.asked:
            return self.asked[piece]
        boxes, wanted = self.pieces.boxes, self.wanted[int(self.pieces.need[piece])]
        ends = boxes.lo[piece, self.column], boxes.hi[piece, self.column]
        return wanted[slice(*np.searchsorted(wanted, ends))]

    def held_bytes(self) -> Floats:
        """At each place: its box, and two epochs of what it sends and receives."""
        pieces, held = self.pieces, np.zeros(self.places)
        np.maximum.at(held, self._place, self.bytes_of(self.needs.boxes.volumes))
        epoch, size = self.needs.epoch[pieces.need], self.bytes_of(self.moved * self.is_far)
        for end in (pieces.holder, pieces.place):
            _, first, group = np.unique(row_keys([epoch, end]), True, True)
            np.maximum.at(most := np.zeros(self.places), end[first], totals(group, size, 0))
            held += most * (2 if epoch.any() else 1)
        return held


def listed(touches: Mapping[int, Sequence[Touch]], calls: Iterations, flow: Flow) -> Flow:
    """The flow that moves least, given the columns that are read only where they are touched."""
    if flow.home is NOWHERE or flow.is_passed_on or not len(flow.needs.point):
        return flow
    whole = flow.bytes_moved
    own = flow.bytes_of(flow.needs.boxes.volumes).sum() - whole
    most = whole - max(_LEAST_SAVING * whole, _COPY_COST * own)
    if most <= 0:
        return flow
    options = (_along(column, some, calls, flow) for column, some in touches.items())
    best = min(options, key=lambda option: option.bytes_moved, default=flow)
    return best if best.bytes_moved <= most else flow


def _along(column: int, touches: Sequence[Touch], calls: Iterations, flow: Flow) -> ListedFlow:
    peers = next((x.pattern.peers for x in touches if x.pattern.peers is not ALONE), ALONE)
    pieces, readers = flow.pieces, peers.hardware.rank_of(flow.needs.point, flow.points)
    outgoing = [list[tuple[int, Array]]() for _ in range(peers.hardware.ranks)]
    for need, coordinates in _found(column, touches, calls, flow):
        outgoing[readers[need]].append((need, coordinates))
    parts = defaultdict(list)
    for need, coordinates in (one for some in peers.all_to_all(outgoing) for one in some):
        parts[need].append(coordinates)
    wanted = {n: x[0] if len(x) == 1 else np.unique(np.concatenate(x)) for n, x in parts.items()}

    ends = np.stack([pieces.boxes.lo[:, column], pieces.boxes.hi[:, column]])
    places, firsts = np.zeros_like(ends), np.searchsorted(pieces.need, np.arange(len(readers) + 1))
    for need, coordinates in wanted.items():
        own = slice(firsts[need], firsts[need + 1])
        places[:, own] = np.searchsorted(coordinates, ends[:, own])
    is_far = pieces.holder != pieces.place
    asked = _asked(flow, wanted, places * is_far, peers)
    slices = np.where(is_far, peers.total(places[1] - places[0]), ends[1] - ends[0])
    same = {field.name: getattr(flow, field.name) for field in fields(flow)}
    return ListedFlow(**same, column=column, slices=slices, wanted=wanted, asked=asked)


def _found(
    column: int, touches: Sequence[Touch], calls: Iterations, flow: Flow
) -> Iterable[tuple[int, Array]]:
    """Needs, each with some of the coordinates that it touches beyond its own tile."""
    needs, pieces = flow.needs, flow.pieces
    is_whole = (pieces.boxes.extents == needs.boxes.extents[pieces.need]) | (
        np.arange(len(flow.axes)) == column
    )
    at_home = np.flatnonzero((pieces.holder == pieces.place) & is_whole.all(axis=1))
    skipped = np.zeros((len(needs.point), 2), np.int64)
    skipped[pieces.need[at_home], 0] = pieces.boxes.lo[at_home, column]
    skipped[pieces.need[at_home], 1] = pieces.boxes.hi[at_home, column]
    for pattern, depth, rows, spans in touches:
        groups = calls.step[rows] // flow.period * flow.points + calls.point[rows]
        numbers = np.searchsorted(needs.epoch * flow.points + needs.point, groups).tolist()
        pairs = list(dict.fromkeys(zip(numbers, spans, strict=True)))
        found = pattern.touched(depth, [(span, range(*skipped[need])) for need, span in pairs])
        yield from ((need, one) for (need, _), one in zip(pairs, found, strict=True) if len(one))


def _asked(flow: Flow, wanted: Mapping[int, Array], places: Ints, peers: Peers) -> dict[int, Array]:
    """Tell each holder its part of the lists. `places` has the range of each piece in its list."""
    if peers is ALONE:
        return {}
    holders = peers.hardware.rank_of(flow.pieces.holder, flow.places)
    outgoing = [dict[int, Array]() for _ in range(peers.hardware.ranks)]
    for piece in np.flatnonzero(places[0] < places[1]).tolist():
        coordinates = wanted[int(flow.pieces.need[piece])]
        outgoing[holders[piece]][piece] = coordinates[slice(*places[:, piece])]
    return {piece: one for some in peers.all_to_all(outgoing) for piece, one in some.items()}
