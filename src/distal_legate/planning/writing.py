"""How a point's results reach the target, with the target's old values scaled exactly once."""

import math
from dataclasses import replace

import numpy as np

from distal_legate.planning.accesses import Target
from distal_legate.planning.launches import Launch, Mode, Moves, Program, Windows
from distal_legate.planning.plan import Flow, Plan
from distal_legate.storage.boxes import Boxes, Ints, Mask, first_rows, row_keys
from distal_legate.storage.hardware import respace


def is_exclusive(plan: Plan, flow: Flow) -> bool:
    """Whether no two points' boxes of a target overlap."""
    needs = flow.needs
    return int(needs.boxes.bounding(needs.point)[1].volumes.sum()) == _size(plan, flow)


def is_rounded_early(plan: Plan, flow: Flow) -> bool:
    """Whether parts of a sum would be rounded to the target's narrower type before adding."""
    statement, target = plan.statement, flow.target
    assert target is not None
    stored = statement.operands[flow.use.slot].dtype
    summed = [index for index in statement.indices if index not in flow.use.indices]
    is_cut = any((plan.calls.ranges[i].size < statement.extents[i]).any() for i in summed)
    # Integers that wrap early have the same sum.
    return is_cut and stored != target.dtype and (stored.kind in "fc" or target.operator != np.add)


class DirectWriter:
    """Each point updates its own box of the target."""

    def __init__(self, plan: Plan, flow: Flow, buffer: int) -> None:
        assert flow.target is not None
        calls, self._operator = plan.calls, flow.target.operator
        self.period, self.beta = plan.steps, flow.target.beta
        self._mode = _first_mode(flow.target)
        point, boxes = flow.needs.boxes.bounding(flow.needs.point)
        self._windows = Windows.in_place(buffer, flow.axes, point, boxes)
        columns = [column for index in flow.indices for column in calls.ranges[index]]
        self.first = _first_touches(plan, flow, columns, calls.counts(flow.indices))

    def open(self, launch: Launch, step: int) -> Windows:
        windows = launch.cover(self._windows, Mode.UPDATE if step else self._mode)
        if step == 0 and not self.first.any():
            launch.work.append(Moves(windows, None, self.beta, operator=self._operator))
        return windows

    def close(self, step: int) -> list[Launch]:
        return []


class ReducingWriter:
    """Each point computes into a box of its own, and the owners add these up in a fixed order.

    Legate's reduction privilege is slower, and adds in whichever order the points finish.
    """

    beta: complex = 0

    def __init__(
        self, plan: Plan, flow: Flow, buffer: int, program: Program, in_one_memory: bool
    ) -> None:
        assert flow.target is not None
        self._buffer, self._in_one_memory = buffer, in_one_memory
        self._flow, self._target, calls = flow, flow.target, plan.calls
        needs, pieces = flow.needs, flow.pieces
        self._plan, self.period = plan, flow.period
        stack = program.stack(plan.points, needs.boxes, flow.target.dtype)
        self._partials = stack.windows(needs.point, needs.point, needs.boxes)
        keys = calls.step // flow.period * plan.points + calls.point
        need = np.searchsorted(needs.epoch * plan.points + needs.point, keys)
        fills_its_box = calls.counts(flow.indices) == needs.boxes.volumes[need]
        self.first = first_rows(keys) & fills_its_box.all()
        self._first_piece = _first_touches(plan, flow, pieces.boxes.columns, pieces.boxes.volumes)

    def open(self, launch: Launch, step: int) -> Windows:
        epoch, late = divmod(step, self.period)
        partials = self._partials[self._flow.needs.epoch == epoch]
        windows = launch.cover(partials, Mode.UPDATE if late else Mode.WRITE)
        if not late and not self.first.any():
            launch.work.append(Moves(windows, None, operator=self._target.operator))
        return windows

    def close(self, step: int) -> list[Launch]:
        """The launch that adds up the epoch that ends before this step, if one does."""
        epoch, late = divmod(step, self.period)
        if late:
            return []
        plan, flow = self._plan, self._flow
        home, pieces, (_, operator, beta, _) = flow.home, flow.pieces, self._target
        launch = Launch(home.layout.grid, urgent=True, label="add partial results")
        mode = _first_mode(self._target) if epoch == 1 else Mode.UPDATE
        tiles = launch.add(self._buffer, home.originals, mode)
        if epoch == 1 and not self._first_piece.any():
            _, owner, boxes = home.pieces(Boxes.whole(_shape(plan, flow)), flow.axes)
            old = Windows.in_place(self._buffer, flow.axes, owner, boxes)
            launch.work.append(Moves(launch.within(tiles, old), None, beta, operator=operator))
        rows = np.flatnonzero(flow.needs.epoch[pieces.need] == epoch - 1)
        places = respace(np.arange(home.points), home.points, plan.places)
        owner, boxes = np.searchsorted(places, pieces.holder[rows]), pieces.boxes[rows]
        into = launch.within(tiles, Windows.in_place(self._buffer, flow.axes, owner, boxes))
        parts = replace(self._partials[pieces.need[rows]], point=owner, boxes=boxes)
        parts = launch.cover(parts, Mode.READ) if self._in_one_memory else launch.read_each(parts)
        launch.work.append(Moves(into, parts, beta, self._first_piece[rows], operator))
        return [launch]


def _first_touches(plan: Plan, flow: Flow, columns: list[Ints], sizes: Ints) -> Mask:
    """Of rows that cover the target, those that are first to touch their part of it.

    None is marked unless any two parts are the same or disjoint. The target is then scaled apart.
    """
    first = first_rows(row_keys(columns))
    return first & (int(sizes[first].sum()) == _size(plan, flow))


def _first_mode(target: Target) -> Mode:
    return Mode.WRITE if target.overwrites else Mode.UPDATE


def _shape(plan: Plan, flow: Flow) -> tuple[int, ...]:
    return tuple(plan.statement.extents.get(index, 1) for index in flow.indices)


def _size(plan: Plan, flow: Flow) -> int:
    return math.prod(_shape(plan, flow))
