"""What one rank sends and receives, so that every rank has the boxes of a buffer that it needs."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from distal_legate.storage.boxes import Boxes, Ints, first_rows, row_keys, totals
from distal_legate.storage.overlaps import overlap
from distal_legate.storage.shares import Shares
from distal_legate.storage.views import View


class Spot(NamedTuple):
    """An array in one of this rank's memories: 0 is the arena, and n + 1 that of buffer n."""

    memory: int
    view: View


class Held(NamedTuple):
    """How the ranks hold a buffer, which is a view of a base."""

    view: View
    base: View
    #: The box of the base that each rank owns. None if every rank has all of it, or it is a relay.
    shares: Shares | None
    #: The box that each rank has memory for: its share, and perhaps margins around that.
    reach: Shares | None
    #: Of this rank's memory.
    strides: tuple[int, ...]

    def in_memory(self, part: View, rank: int) -> View:
        """A part of the base that lies within a rank's reach."""
        origin = self.reach.boxes.lo[rank].tolist() if self.reach else [0] * len(self.strides)
        return part.within(self.base, origin, self.strides)


class Wanted(NamedTuple):
    """The boxes of a buffer that ranks use in one launch, in order of rank."""

    rank: Ints
    boxes: Boxes

    @classmethod
    def of(cls, rank: Ints, boxes: Boxes, ranks: int) -> "Wanted":
        """A rank's boxes become one, unless that would be larger than they are together."""
        rows = (boxes.volumes > 0) & first_rows(row_keys([rank, *boxes.columns]))
        rank, boxes = rank[rows], boxes[rows]
        around = boxes.by_point(rank, ranks)
        merges = (around.volumes <= totals(rank, boxes.volumes, ranks))[rank]
        boxes.lo[merges], boxes.hi[merges] = around.lo[rank[merges]], around.hi[rank[merges]]
        rows = ~merges | first_rows(rank)
        return cls(rank[rows], boxes[rows])

    def part(self, view: View, row: int) -> View:
        return view.box(self.boxes.lo[row].tolist(), self.boxes.hi[row].tolist())


@dataclass(eq=False)
class Transfers:
    """Two ranks list the arrays that pass between them in the same order."""

    buffer: int
    #: Each with the other rank.
    sends: list[tuple[int, Spot]] = field(default_factory=list)
    receives: list[tuple[int, Spot]] = field(default_factory=list)
    #: Within the rank: into the first, from the second.
    copies: list[tuple[Spot, Spot]] = field(default_factory=list)
    #: If all ranks receive into their margins, what names those values. They stay until a write.
    kept_as: bytes | None = None

    def reversed(self) -> "Transfers":
        return Transfers(self.buffer, self.receives, self.sends, [x[::-1] for x in self.copies])


def fetching(
    buffer: int, held: Held, wanted: Wanted, spots: dict[int, Spot], rank: int
) -> Transfers:
    """From the owners. `spots` has where this rank puts each of its rows of `wanted`."""
    assert held.shares is not None
    found, shares, memory = Transfers(buffer), held.shares.boxes, buffer + 1
    around = held.view.boxes_in(held.base, wanted.boxes)

    def parts(row: int, twin: View | None, owner: int) -> list[tuple[View, View]]:
        view, own = wanted.part(held.view, row), shares[owner]
        return overlap(view, twin or view, held.base, own.lo.tolist(), own.hi.tolist())

    for row, spot in spots.items():
        for owner in np.flatnonzero(shares.meeting(around[[row]]).volumes).tolist():
            if owner == rank and spot.memory == memory:
                continue
            for part, twin in parts(row, spot.view, owner):
                into = Spot(spot.memory, twin)
                if owner == rank:
                    found.copies.append((into, Spot(memory, held.in_memory(part, rank))))
                else:
                    found.receives.append((owner, into))
    is_asked = (around.meeting(shares[[rank]]).volumes > 0) & (wanted.rank != rank)
    for row in np.flatnonzero(is_asked).tolist():
        asked = (held.in_memory(part, rank) for part, _ in parts(row, None, rank))
        found.sends += [(int(wanted.rank[row]), Spot(memory, part)) for part in asked]
    return found


def relaying(
    buffer: int, held: Held, wanted: Wanted, spots: dict[int, Spot], written: Wanted, rank: int
) -> Transfers:
    """As `fetching`, from the ranks that last wrote a relay."""
    found = Transfers(buffer)
    everyone, ours = np.arange(len(written.rank)), np.flatnonzero(written.rank == rank)
    for rows, writers in ((wanted.rank == rank, everyone), (wanted.rank != rank, ours)):
        readers = np.flatnonzero(rows)
        both = wanted.boxes[readers, None].meeting(written.boxes[writers])
        for at, source in np.argwhere((both.lo < both.hi).all(axis=2)).tolist():
            row, writer, box = readers[at], int(written.rank[writers[source]]), both[at, source]
            if writer == rank:
                part = held.view.box(box.lo.tolist(), box.hi.tolist())
                own = Spot(buffer + 1, held.in_memory(part, rank))
            if row not in spots:
                found.sends.append((int(wanted.rank[row]), own))
                continue
            (memory, view), box = spots[row], box.shifted(-wanted.boxes.lo[row])
            into = Spot(memory, view.box(box.lo.tolist(), box.hi.tolist()))
            if writer != rank:
                found.receives.append((writer, into))
            elif memory != own.memory:
                found.copies.append((into, own))
    return found


def sharing(buffer: int, held: Held, wanted: Wanted, rank: int, ranks: int) -> Transfers:
    """Of a buffer that every rank has: each gives the others what it has written."""
    found = Transfers(buffer)
    for row, writer in enumerate(wanted.rank.tolist()):
        spot = Spot(buffer + 1, held.in_memory(wanted.part(held.view, row), rank))
        if writer == rank:
            found.sends += [(other, spot) for other in range(ranks) if other != rank]
        else:
            found.receives.append((writer, spot))
    return found
