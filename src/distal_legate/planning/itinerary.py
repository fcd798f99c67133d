"""One rank's part of a program, when the ranks work on their shares and exchange what crosses.

A box that lies within the rank's reach is used in place. Any other gets a place in the arena, for
as long as launches use it. Every rank works this out for itself, from what all of them know.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from distal_legate.planning.flows import HALO_SHARE
from distal_legate.planning.launches import Launch, Mode, Moves, Program, Region
from distal_legate.planning.transfers import (
    Held,
    Spot,
    Transfers,
    Wanted,
    fetching,
    relaying,
    sharing,
)
from distal_legate.storage.boxes import Boxes, Ints, expand
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.shares import Shares, even_shares
from distal_legate.storage.views import View

#: Every rank adds up partial results for itself, if it must be sent no more than this for that.
_MOST_REPEATED = 1 << 16
#: A share of fewer bytes is copied in less time than it would take to give it margins.
_WORTH_MARGINS = 1 << 18
_ALIGNMENT = 64


class Leg(NamedTuple):
    """A launch. Each list of transfers is empty on all ranks, or on none."""

    launch: Launch
    #: For each of this rank's points and each region: the array, and its first element's position.
    tiles: dict[int, list[tuple[Spot, list[int]] | None]]
    before: list[Transfers]
    after: list[Transfers]
    #: Whether every rank runs every point, and so is sent the same few bytes.
    is_repeated: bool


@dataclass(eq=False)
class _Use:
    """The boxes of a region, for the launches from the first to the last."""

    buffer: int
    wanted: Wanted
    first: int
    last: int
    spots: dict[int, Spot] = field(default_factory=dict)


class Itinerary:
    def __init__(
        self, program: Program, held: Mapping[int, Held], hardware: Hardware, rank: int
    ) -> None:
        """`held` has the buffers that are not scratch."""
        self._hardware, self._rank, self._held = hardware, rank, dict(held)
        launches = [launch for launch in program.launches if launch.work]
        #: The bytes of this rank's share of each scratch buffer, and of its arena.
        self.scratch_bytes = {n: self._hold_scratch(program, n) for n in program.scratch}
        self.arena_bytes = 0
        self._taken: list[tuple[int, int, int]] = []
        uses = self._uses(launches)
        self.legs = [self._leg(at, launch, uses[at]) for at, launch in enumerate(launches)]

    def _hold_scratch(self, program: Program, number: int) -> int:
        """It lives where it is written."""
        buffer, ranks = program.buffers[number], self._hardware.ranks
        written = _boxes_of(program, number, self._hardware, is_written=True)
        around = written.boxes.by_point(written.rank, ranks)
        shares = even_shares(buffer.shape, ranks) if around.has_overlaps else Shares.of(around)
        whole = View.whole(buffer.shape, buffer.dtype)
        own = View.whole(tuple(shares.boxes.extents[self._rank].tolist()), buffer.dtype)
        self._held[number] = Held(whole, whole, shares, shares, own.strides)
        return own.size * buffer.dtype.itemsize

    def _is_repeated(self, launch: Launch) -> bool:
        if not all(isinstance(work, Moves) for work in launch.work):
            return False
        written = (self._held[x.buffer] for x in launch.regions if x.mode is not Mode.READ)
        size = sum(
            int(x.boxes.volumes.sum()) * self._held[x.buffer].view.dtype.itemsize
            for x in launch.regions
            if x.mode is Mode.READ
        )
        return size <= _MOST_REPEATED and not any(x.shares for x in written)

    def _places(self, launch: Launch) -> tuple[Ints, Ints]:
        """Each rank that runs a point, and that point."""
        if self._is_repeated(launch):
            return expand(np.full(self._hardware.ranks, launch.points))
        point = np.arange(launch.points)
        return self._hardware.rank_of(point, launch.points), point

    def _uses(self, launches: list[Launch]) -> list[list[_Use | None]]:
        """Boxes that are read again, and not written meanwhile, are fetched once.

        A region whose boxes are all in place has none.
        """
        found, known = list[list[_Use | None]](), dict[int, dict[bytes, _Use]]()
        for at, launch in enumerate(launches):
            found.append([])
            rank, point = self._places(launch)
            for region in launch.regions:
                if self._is_in_place(region.buffer, rank, region.boxes[point]):
                    found[-1].append(None)
                    continue
                boxes = _without_repeats(self._held[region.buffer].view, region.boxes)
                wanted = Wanted.of(rank, boxes[point], self._hardware.ranks)
                use = _Use(region.buffer, wanted, at, at)
                if region.mode is Mode.READ:
                    use = known.setdefault(region.buffer, {}).setdefault(_name(wanted), use)
                    use.last = at
                found[-1].append(use)
            for region in launch.regions:
                if region.mode is not Mode.READ:
                    known.pop(region.buffer, None)
        return found

    def _is_in_place(self, buffer: int, rank: Ints, boxes: Boxes) -> bool:
        """Whether the boxes lie in these ranks' shares of a whole store, or reaches of a relay."""
        held = self._held[buffer]
        own = held.shares or held.reach
        return bool(own and held.view == held.base and boxes.lie_in(own.boxes[rank]).all())

    def _leg(self, at: int, launch: Launch, uses: list[_Use | None]) -> Leg:
        leg, (rank, points) = (
            Leg(launch, {}, [], [], self._is_repeated(launch)),
            self._places(launch),
        )
        self._taken = [one for one in self._taken if one[2] >= at]
        pairs = list(zip(uses, launch.regions, strict=True))
        for use, region in dict(pairs).items():
            if use and use.first == at:
                self._provide(use, region, leg)
        for use, region in pairs:
            if use is None and region.had:
                self._provide_lacking(region, at, leg)
        for point in points[rank == self._rank].tolist():
            leg.tiles[point] = [self._tile(use, region, point) for use, region in pairs]
        return leg

    def _provide_lacking(self, region: Region, at: int, leg: Leg) -> None:
        """The boxes of a relay that their points do not have yet."""
        rank, boxes = self._places(leg.launch)[0], region.boxes
        lacks = ~boxes.lie_in(region.had[0])
        for had in region.had[1:]:
            if lacks.any() and self._is_in_place(region.buffer, rank, had):
                lacks &= ~boxes.lie_in(had)
        if lacks.any():
            wanted = Wanted.of(rank[lacks], boxes[lacks], self._hardware.ranks)
            self._provide(_Use(region.buffer, wanted, at, at), region, leg)

    def _provide(self, use: _Use, region: Region, leg: Leg) -> None:
        """Find a place for this rank's boxes, and note what must move for them."""
        held, wanted, rank, mode = self._held[use.buffer], use.wanted, self._rank, region.mode
        around = wanted.boxes
        if held.view != held.base:
            around = held.view.boxes_in(held.base, around)
        reach = held.reach.boxes[wanted.rank] if held.reach else around
        is_near = around.lie_in(reach)
        for row in np.flatnonzero(wanted.rank == rank).tolist():
            part = wanted.part(held.view, row)
            use.spots[row] = (
                Spot(use.buffer + 1, held.in_memory(part, rank))
                if is_near[row]
                else self._in_arena(part, use.last)
            )
        if held.shares is None and held.reach:
            assert mode is Mode.READ, "a relay is written within its reach"
            writers = region.had[0].volumes > 0
            written = Wanted(self._places(leg.launch)[0][writers], region.had[0][writers])
            leg.before.append(relaying(use.buffer, held, wanted, use.spots, written, rank))
        elif held.shares is None:
            if mode is not Mode.READ and len(wanted.rank) and not leg.is_repeated:
                leg.after.append(sharing(use.buffer, held, wanted, rank, self._hardware.ranks))
        elif not around.lie_in(held.shares.boxes[wanted.rank]).all():
            transfers = fetching(use.buffer, held, wanted, use.spots, rank)
            if mode is not Mode.WRITE:
                leg.before.append(transfers)
            if mode is not Mode.READ:
                leg.after.append(transfers.reversed())
            elif is_near.all():
                transfers.kept_as = repr(held.view).encode() + _name(wanted)

    def _in_arena(self, part: View, last: int) -> Spot:
        """At the first gap that it fits."""
        size, start = -(-part.size * part.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT, 0
        for lo, hi, _ in sorted(self._taken):
            if lo - start >= size:
                break
            start = hi
        self._taken.append((start, start + size, last))
        self.arena_bytes = max(self.arena_bytes, start + size)
        return Spot(0, View.whole(part.shape, part.dtype)._replace(offset=start))

    def _tile(self, use: _Use | None, region: Region, point: int) -> tuple[Spot, list[int]] | None:
        if use is None:
            is_used = (region.boxes.lo[point] < region.boxes.hi[point]).all()
            return self._reach(region.buffer) if is_used else None
        whole, rows = self._held[use.buffer].view, list(use.spots)
        box = _without_repeats(whole, region.boxes[[point]])
        if not box.volumes[0]:
            return None
        row = rows[int((use.wanted.boxes[rows].meeting(box).volumes == box.volumes).argmax())]
        memory, view = use.spots[row]
        axes = zip(view.shape, view.strides, whole.shape, whole.strides, strict=True)
        shape, strides = zip(
            *((n, s) if step else (all, 0) for n, s, all, step in axes), strict=True
        )
        origin = use.wanted.boxes.lo[row].tolist()
        return Spot(memory, view._replace(shape=shape, strides=strides)), origin

    def _reach(self, buffer: int) -> tuple[Spot, list[int]]:
        """All that this rank has of a buffer."""
        held = self._held[buffer]
        assert held.reach is not None
        lo, hi = held.reach.boxes.lo[self._rank], held.reach.boxes.hi[self._rank]
        view = View(tuple((hi - lo).tolist()), held.strides, 0, held.view.dtype)
        return Spot(buffer + 1, view), lo.tolist()


def reach_for(
    program: Program, held: Mapping[int, Held], hardware: Hardware, *, is_lasting: bool
) -> Shares:
    """Of the base that these buffers are views of, with margins for the halos that they need.

    A halo then arrives beside the rank's own values, which need not be copied to it. A base that
    `is_lasting` is seldom written, so its margins may be wider than a halo.
    """
    first = next(iter(held.values()))
    assert first.shares is not None
    assert first.reach is not None
    own, reach = first.shares.boxes, first.reach.boxes[np.arange(hardware.ranks)]
    for number, one in held.items():
        rank, boxes = _boxes_of(program, number, hardware)
        boxes, share = one.view.boxes_in(one.base, boxes), own[rank]
        common, around = boxes.meeting(share).volumes, boxes.hull(share)
        is_near = (around.volumes <= (1 + 2 * HALO_SHARE) * common) | (is_lasting & (common > 0))
        rows = is_near & (common * one.base.dtype.itemsize >= _WORTH_MARGINS)
        np.minimum.at(reach.lo, rank[rows], around.lo[rows])
        np.maximum.at(reach.hi, rank[rows], around.hi[rows])
    is_small = reach.volumes <= (math.inf if is_lasting else (1 + 4 * HALO_SHARE) * own.volumes)
    return Shares.of(reach) if is_small.all() else first.reach


def _boxes_of(
    program: Program, buffer: int, hardware: Hardware, *, is_written: bool = False
) -> Wanted:
    """Those that the ranks use in all of its regions, or in those that are written."""
    nothing = Boxes.whole(program.buffers[buffer].shape, 0)
    found = [Wanted(np.zeros(0, np.int64), nothing)]
    for launch in (launch for launch in program.launches if launch.work):
        rank = hardware.rank_of(np.arange(launch.points), launch.points)
        found += [
            Wanted.of(rank, region.boxes, hardware.ranks)
            for region in launch.regions
            if region.buffer == buffer and not (is_written and region.mode is Mode.READ)
        ]
    columns = zip(*((x.rank, x.boxes.lo, x.boxes.hi) for x in found), strict=True)
    rank, lo, hi = map(np.concatenate, columns)
    return Wanted(rank, Boxes(lo, hi))


def _without_repeats(view: View, boxes: Boxes) -> Boxes:
    """Along an axis that a view broadcasts, one element stands for all."""
    moves = np.array(view.strides) != 0
    return Boxes(boxes.lo * moves, np.where(moves, boxes.hi, boxes.hi > boxes.lo))


def _name(wanted: Wanted) -> bytes:
    return wanted.rank.tobytes() + wanted.boxes.lo.tobytes() + wanted.boxes.hi.tobytes()
