"""How a point comes by the boxes that it reads."""

from dataclasses import replace

import numpy as np

from distal_legate.planning.launches import Launch, Mode, Moves, Program, Windows
from distal_legate.planning.plan import Flow, Plan
from distal_legate.storage.boxes import Mask, first_rows, ordinals, row_keys
from distal_legate.storage.hardware import respace


def needs_staging(plan: Plan, flow: Flow, is_far: Mask) -> bool:
    """Whether fetching this flow's far pieces directly would hold memory for too long.

    Legion keeps every chunk of a loop, and merges for good a box with a tile that it overlaps.
    """
    has_far = np.zeros(len(flow.needs.point), bool)
    has_far[flow.pieces.need[is_far]] = True
    return flow.period < plan.steps or bool(has_far[flow.pieces.need[~is_far]].any())


class DirectReader:
    """Asks Legion once for all that a point needs: a view at home, a copy elsewhere."""

    def __init__(self, plan: Plan, flow: Flow) -> None:
        self.flow, self.period = flow, plan.steps
        point, boxes = flow.needs.boxes.bounding(flow.needs.point)
        self._windows = Windows.in_place(flow.use.slot, flow.axes, point, boxes)

    def send(self, launch: Launch, step: int) -> None:
        pass

    def receive(self, launch: Launch, step: int) -> Windows:
        return launch.cover(self._windows, Mode.READ)


class StagedReader:
    """Fetches each epoch's boxes through two outboxes that take turns.

    Legion never evicts a tile that it has fetched, so a loop over remote chunks would end up
    holding them all. Here the holder copies each chunk into its slot of an outbox, which is what
    the others read, and the slot is used again two epochs later.
    """

    def __init__(self, plan: Plan, flow: Flow, program: Program) -> None:
        self.flow, self.period = flow, flow.period
        needs, pieces = flow.needs, flow.pieces
        dtype = program.buffers[flow.use.slot].dtype
        # Whole tiles are one partition for all epochs, where each chunk would be a new one to keep.
        places = respace(np.arange(flow.home.points), flow.home.points, plan.places)
        self._tiles = flow.home.tiles.by_point(places, plan.places)
        self._epoch = needs.epoch[pieces.need]
        # A piece that goes to several points takes one slot.
        keys = row_keys([self._epoch, pieces.holder, *pieces.boxes.columns])
        self._is_sent = first_rows(keys)
        turn = ordinals(row_keys([self._epoch, pieces.holder])[self._is_sent])
        order = np.argsort(keys[self._is_sent])
        turn = turn[order[np.searchsorted(keys[self._is_sent], keys, sorter=order)]]
        each = int(turn.max()) + 1
        self._outboxes = [
            program.stack(plan.places * each, pieces.boxes, dtype).windows(
                pieces.holder * each + turn, pieces.holder, pieces.boxes
            )
            for _ in range(min(2, plan.steps // flow.period))
        ]
        self._assembled: Windows | None = None
        if len(pieces.need) > len(needs.point):
            inbox = program.stack(plan.points, needs.boxes, dtype)
            self._assembled = inbox.windows(needs.point, needs.point, needs.boxes)

    def send(self, launch: Launch, step: int) -> None:
        """Fill the outbox of the epoch that begins at this step, if one does."""
        epoch, late = divmod(step, self.period)
        rows = np.flatnonzero(self._is_sent & (self._epoch == epoch))
        if late or not len(rows):
            return
        flow, pieces = self.flow, self.flow.pieces
        outbox = launch.cover(self._outboxes[epoch % 2][rows], Mode.WRITE)
        earlier = pieces.passed_on[rows]
        if (home := earlier < 0).any():
            own = Windows.in_place(flow.use.slot, flow.axes, outbox.point, outbox.boxes)[home]
            tiles = launch.add(flow.use.slot, self._tiles, Mode.READ)
            launch.work.append(Moves(outbox[home], launch.within(tiles, own)))
        if not home.all():
            held = replace(self._outboxes[1 - epoch % 2][earlier[~home]], point=outbox.point[~home])
            launch.work.append(Moves(outbox[~home], launch.read_each(held)))

    def receive(self, launch: Launch, step: int) -> Windows:
        epoch, late = divmod(step, self.period)
        needs, pieces = self.flow.needs, self.flow.pieces
        rows = np.flatnonzero(self._epoch == epoch)
        arrived = replace(self._outboxes[epoch % 2][rows], point=needs.point[pieces.need[rows]])
        if self._assembled is None:
            return launch.read_each(arrived)
        boxes = launch.cover(
            self._assembled[needs.epoch == epoch], Mode.READ if late else Mode.WRITE
        )
        if not late:
            inside = boxes[pieces.need[rows] - np.searchsorted(needs.epoch, epoch)]
            launch.work.append(
                Moves(replace(inside, boxes=arrived.boxes), launch.read_each(arrived))
            )
        return boxes
