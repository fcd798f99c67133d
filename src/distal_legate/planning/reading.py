"""How a point comes by the boxes that it reads."""

from dataclasses import replace

import numpy as np

from distal_legate.planning.flows import Flow
from distal_legate.planning.frame import Route
from distal_legate.planning.launches import Launch, Mode, Moves, Program, Windows
from distal_legate.planning.plan import Plan
from distal_legate.storage.boxes import Mask, first_rows, ordinals, row_keys
from distal_legate.storage.hardware import respace


def route_of(plan: Plan, flow: Flow, is_far: Mask) -> Route:
    """Among several memories, given which of the flow's pieces cross from one to another."""
    needs, need = flow.needs, flow.pieces.need
    if flow.period < plan.steps and is_far.any():
        return Route.STAGED
    if len(needs.gathered) < len(needs.point):
        return Route.IN_PIECES
    has_far = np.zeros(len(needs.point), bool)
    has_far[need[is_far]] = True
    return plan.frame.mixed_route if has_far[need[~is_far]].any() else Route.WHOLE


def direct_route_of(plan: Plan, flow: Flow, is_far: Mask) -> Route:
    """The same, for ranks that exchange boxes themselves. They need no outboxes."""
    if len(flow.needs.gathered) < len(flow.needs.point):
        return Route.IN_PIECES
    return Route.BY_EPOCH if flow.period < plan.steps and is_far.any() else Route.WHOLE


def is_gathered(flow: Flow) -> bool:
    """Whether points that take the flow in pieces must put those together."""
    return len(flow.pieces.need) > len(flow.needs.gathered)


class Reader:
    """Gives each point its windows of a flow, at every step.

    Legion never evicts a tile that it has fetched, so a loop over remote chunks would end up
    holding them all. On the staged route the holder copies each chunk into its slot of an outbox,
    which is what the others read, and the slot is used again two epochs later.
    """

    def __init__(self, plan: Plan, flow: Flow, buffer: int, route: Route, program: Program) -> None:
        self.flow, self._buffer, self._route, needs = flow, buffer, route, flow.needs
        self.period = plan.steps if route is Route.WHOLE else flow.period
        if route is Route.WHOLE:
            self._whole = Windows.in_place(buffer, flow.axes, *needs.boxes.bounding(needs.point))
            return
        if route is Route.BY_EPOCH:
            self._whole = Windows.in_place(buffer, flow.axes, needs.point, needs.boxes)
            return
        pieces, self._inbox = flow.pieces, None
        self._epoch = needs.epoch[pieces.need]
        self._sources = [Windows.in_place(buffer, flow.axes, pieces.holder, pieces.boxes)]
        if route is Route.STAGED:
            self._home = self._sources[0]
            self._sources = self._outboxes(plan, program)
        if is_gathered(flow):
            stack = program.stack(flow.points, needs.gathered, flow.dtype)
            self._inbox = stack.windows(needs.point, needs.point, needs.boxes, needs.shift)

    def send(self, launch: Launch, step: int) -> None:
        """Fill the outbox of the epoch that begins at this step, if one does."""
        epoch, late = divmod(step, self.period)
        if self._route is not Route.STAGED or late:
            return
        if not len(rows := np.flatnonzero(self._is_sent & (self._epoch == epoch))):
            return
        outbox = launch.cover(self._sources[epoch % 2][rows], Mode.WRITE)
        earlier = self.flow.pieces.passed_on[rows]
        if (home := earlier < 0).any():
            tiles = launch.add(self._buffer, self._tiles, Mode.READ)
            launch.work.append(Moves(outbox[home], launch.within(tiles, self._home[rows[home]])))
        if not home.all():
            held = replace(self._sources[1 - epoch % 2][earlier[~home]], point=outbox.point[~home])
            launch.work.append(Moves(outbox[~home], launch.read_each(held)))

    def receive(self, launch: Launch, step: int) -> Windows:
        if self._route is Route.WHOLE:
            return launch.cover(self._whole, Mode.READ)
        epoch, late = divmod(step, self.period)
        if self._route is Route.BY_EPOCH:
            return launch.cover(self._whole[self.flow.needs.epoch == epoch], Mode.READ)
        needs, rows = self.flow.needs, np.flatnonzero(self._epoch == epoch)
        need, sources = self.flow.pieces.need[rows], self._sources[epoch % len(self._sources)]
        arrived = replace(sources[rows], point=needs.point[need])
        if self._inbox is None:
            return launch.read_each(arrived)
        boxes = launch.cover(self._inbox[needs.epoch == epoch], Mode.READ if late else Mode.WRITE)
        if not late:
            inside = replace(boxes[need - np.searchsorted(needs.epoch, epoch)], boxes=arrived.boxes)
            launch.work.append(Moves(inside, launch.read_each(arrived)))
        return boxes

    def _outboxes(self, plan: Plan, program: Program) -> list[Windows]:
        flow, pieces = self.flow, self.flow.pieces
        # Whole tiles are one partition for all epochs, where each chunk would be a new one to keep.
        places = respace(np.arange(flow.home.points), flow.home.points, plan.places)
        self._tiles = flow.home.tiles.by_point(places, plan.places)
        # A piece that goes to several points takes one slot.
        keys = row_keys([self._epoch, pieces.holder, *pieces.boxes.columns])
        self._is_sent = first_rows(keys)
        turn = ordinals(row_keys([self._epoch, pieces.holder])[self._is_sent])
        order = np.argsort(keys[self._is_sent])
        turn = turn[order[np.searchsorted(keys[self._is_sent], keys, sorter=order)]]
        each = int(turn.max()) + 1
        return [
            program.stack(plan.places * each, pieces.boxes, flow.dtype).windows(
                pieces.holder * each + turn, pieces.holder, pieces.boxes, -pieces.boxes.lo
            )
            for _ in range(min(2, plan.steps // flow.period))
        ]
