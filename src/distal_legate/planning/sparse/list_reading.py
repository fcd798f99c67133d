"""How a point comes by the slices that its coordinates touch."""

from dataclasses import replace
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Launch, Mode, Moves, Program, Routine, Windows
from distal_legate.planning.plan import Plan
from distal_legate.planning.reading import Reader
from distal_legate.planning.sparse.listing import ListedFlow
from distal_legate.storage.boxes import Boxes, Ints, ordinals, row_keys, totals
from distal_legate.storage.hardware import respace


class ListReader(Reader):
    """The holders copy the listed slices end to end into outboxes, and only those are fetched.

    A point puts each where it belongs in its box. The rest of that is never written or read.
    """

    flow: ListedFlow

    def __init__(self, plan: Plan, flow: ListedFlow, buffer: int, program: Program) -> None:
        self.flow, self.period, self._buffer = flow, flow.period, buffer
        self._label, needs, pieces = str(plan.statement), flow.needs, flow.pieces
        self._epoch, self._reader = needs.epoch[pieces.need], needs.point[pieces.need]
        self._is_sent = flow.is_far & (flow.slices > 0)
        places = respace(np.arange(flow.home.points), flow.home.points, plan.places)
        self._tiles = flow.home.tiles.by_point(places, plan.places)
        stack = program.stack(flow.points, needs.gathered, flow.dtype)
        self._boxes = stack.windows(needs.point, needs.point, needs.boxes, needs.shift)
        self._start, self._slots = self._laid_out(plan.places)
        shape, turns = (int(self._slots.hi.max()),), min(2, plan.steps // flow.period)
        self._buffers = [program.add_scratch(shape, flow.dtype) for _ in range(turns) if shape[0]]

    def send(self, launch: Launch, step: int) -> None:
        epoch, late = divmod(step, self.period)
        if late or not len(rows := np.flatnonzero(self._is_sent & (self._epoch == epoch))):
            return
        holders = self.flow.pieces.holder[rows]

        def pack(place: int, tile: Array, outbox: Array) -> None:
            for piece in rows[holders == place].tolist():
                slices = tile[self._key(piece, self._tiles.lo[place])]
                start = self._start[piece] - self._slots.lo[place, 0]
                outbox[start : start + slices.size].reshape(slices.shape)[...] = slices

        tiles = launch.add(self._buffer, self._tiles, Mode.READ)
        outboxes = launch.add(self._buffers[epoch % 2], self._slots, Mode.WRITE)
        launch.work.append(Routine((tiles, outboxes), pack))

    def receive(self, launch: Launch, step: int) -> Windows:
        flow, (epoch, late) = self.flow, divmod(step, self.period)
        needs, pieces, is_now = flow.needs, flow.pieces, self._epoch == epoch
        boxes = launch.cover(self._boxes[needs.epoch == epoch], Mode.READ if late else Mode.WRITE)
        if late:
            return boxes
        if len(rows := np.flatnonzero(is_now & ~flow.is_far)):
            own = Windows.in_place(self._buffer, flow.axes, self._reader[rows], pieces.boxes[rows])
            inside = boxes[pieces.need[rows] - np.searchsorted(needs.epoch, epoch)]
            launch.work.append(Moves(replace(inside, boxes=own.boxes), launch.read_each(own)))
        if len(rows := np.flatnonzero(is_now & self._is_sent)):
            assert boxes.region is not None
            self._unpack(launch, int(boxes.region[0]), rows, self._buffers[epoch % 2])
        return boxes

    def _unpack(self, launch: Launch, inbox: int, rows: Ints, outbox: int) -> None:
        flow, first, readers = self.flow, len(launch.regions), self._reader[rows]
        runs = Boxes(self._start[rows, None], (self._start + flow.moved)[rows, None])
        launch.read_each(Windows.in_place(outbox, (0,), readers, runs))

        def unpack(point: int, box: Array, *arrived: Array) -> None:
            for piece, values in zip(rows[readers == point].tolist(), arrived, strict=False):
                shape = flow.pieces.boxes.extents[piece]
                shape[flow.column] = -1
                origin = flow.needs.boxes.lo[flow.pieces.need[piece]]
                box[self._key(piece, origin)] = values.reshape(shape)

        launch.label = self._label
        launch.work.append(Routine((inbox, *range(first, len(launch.regions))), unpack))

    def _key(self, piece: int, origin: Ints) -> tuple[Any, ...]:
        """What picks a piece's slices from an array that starts at `origin`."""
        flow, box = self.flow, self.flow.pieces.boxes[piece]
        key: list[Any] = list(map(slice, box.lo - origin, box.hi - origin))
        key[flow.column] = flow.coordinates(piece) - origin[flow.column]
        return tuple(key)

    def _laid_out(self, places: int) -> tuple[Ints, Boxes]:
        """Where each piece starts in an outbox, and each holder's range of that.

        What passes between two places starts at the same position in every epoch.
        """
        flow, holder = self.flow, self.flow.pieces.holder
        turn = ordinals(row_keys([flow.pieces.need, holder]))
        _, first, pair = np.unique(row_keys([holder, self._reader, turn]), True, True)
        np.maximum.at(room := np.zeros(len(first), np.int64), pair, flow.moved * self._is_sent)
        ends = totals(holder[first], room, places).astype(np.int64).cumsum()
        return (room.cumsum() - room)[pair], Boxes(np.append(0, ends[:-1])[:, None], ends[:, None])
