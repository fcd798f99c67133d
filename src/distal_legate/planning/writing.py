"""How a point's results reach the target, with the target's old values scaled exactly once."""

import math
from dataclasses import replace

import numpy as np

from distal_legate.notation.dtypes import working_dtype
from distal_legate.planning.launches import Launch, Mode, Moves, Program, Windows
from distal_legate.planning.plan import Plan
from distal_legate.storage.boxes import Boxes, Ints, Mask, first_rows, row_keys
from distal_legate.storage.hardware import respace


def is_exclusive(plan: Plan) -> bool:
    """Whether no two points' boxes of the target overlap."""
    needs = plan.write.needs
    return int(needs.boxes.bounding(needs.point)[1].volumes.sum()) == _target_size(plan)


def is_rounded_early(plan: Plan) -> bool:
    """Whether parts of a sum would be rounded to the target's narrower type before adding."""
    statement = plan.statement
    stored = statement.operands[statement.target.slot].dtype
    summed = [index for index in statement.indices if index not in statement.target.indices]
    is_cut = any((plan.calls.ranges[i].size < statement.extents[i]).any() for i in summed)
    return is_cut and stored.kind in "fc" and stored != working_dtype(statement.dtype)


class DirectWriter:
    """Each point updates its own box of the target."""

    def __init__(self, plan: Plan, buffer: int) -> None:
        flow, calls = plan.write, plan.calls
        self.period, self.beta = plan.steps, plan.statement.beta
        self._mode = _first_mode(plan)
        point, boxes = flow.needs.boxes.bounding(flow.needs.point)
        self._windows = Windows.in_place(buffer, flow.axes, point, boxes)
        columns = [column for index in flow.indices for column in calls.ranges[index]]
        self.first = _first_touches(plan, columns, calls.counts(flow.indices))

    def open(self, launch: Launch, step: int) -> Windows:
        windows = launch.cover(self._windows, Mode.UPDATE if step else self._mode)
        if step == 0 and not self.first.any():
            launch.work.append(Moves(windows, None, self.beta))
        return windows

    def close(self, step: int) -> list[Launch]:
        return []


class ReducingWriter:
    """Each point computes into a box of its own, and the owners add these up in a fixed order.

    Legate's reduction privilege is slower, and adds in whichever order the points finish.
    """

    beta: complex = 0

    def __init__(self, plan: Plan, buffer: int, program: Program, in_one_memory: bool) -> None:
        self._buffer, self._in_one_memory = buffer, in_one_memory
        flow, calls = plan.write, plan.calls
        needs, pieces = flow.needs, flow.pieces
        self._plan, self.period = plan, flow.period
        stack = program.stack(plan.points, needs.boxes, working_dtype(plan.statement.dtype))
        self._partials = stack.windows(needs.point, needs.point, needs.boxes)
        keys = calls.step // flow.period * plan.points + calls.point
        need = np.searchsorted(needs.epoch * plan.points + needs.point, keys)
        fills_its_box = calls.counts(flow.indices) == needs.boxes.volumes[need]
        self.first = first_rows(keys) & fills_its_box.all()
        self._first_piece = _first_touches(plan, pieces.boxes.columns, pieces.boxes.volumes)

    def open(self, launch: Launch, step: int) -> Windows:
        epoch, late = divmod(step, self.period)
        partials = self._partials[self._plan.write.needs.epoch == epoch]
        windows = launch.cover(partials, Mode.UPDATE if late else Mode.WRITE)
        if not late and not self.first.any():
            launch.work.append(Moves(windows, None))
        return windows

    def close(self, step: int) -> list[Launch]:
        """The launch that adds up the epoch that ends before this step, if one does."""
        epoch, late = divmod(step, self.period)
        if late:
            return []
        plan, flow = self._plan, self._plan.write
        home, pieces, beta = flow.home, flow.pieces, plan.statement.beta
        launch = Launch(home.layout.grid, urgent=True, label="add partial results")
        mode = _first_mode(plan) if epoch == 1 else Mode.UPDATE
        tiles = launch.add(self._buffer, home.originals, mode)
        if epoch == 1 and not self._first_piece.any():
            _, owner, boxes = home.pieces(Boxes.whole(_target_shape(plan)), flow.axes)
            old = Windows.in_place(self._buffer, flow.axes, owner, boxes)
            launch.work.append(Moves(launch.within(tiles, old), None, beta))
        rows = np.flatnonzero(flow.needs.epoch[pieces.need] == epoch - 1)
        places = respace(np.arange(home.points), home.points, plan.places)
        owner, boxes = np.searchsorted(places, pieces.holder[rows]), pieces.boxes[rows]
        into = launch.within(tiles, Windows.in_place(self._buffer, flow.axes, owner, boxes))
        parts = replace(self._partials[pieces.need[rows]], point=owner, boxes=boxes)
        parts = launch.cover(parts, Mode.READ) if self._in_one_memory else launch.read_each(parts)
        launch.work.append(Moves(into, parts, beta, self._first_piece[rows]))
        return [launch]


def _first_touches(plan: Plan, columns: list[Ints], sizes: Ints) -> Mask:
    """Of rows that cover the target, those that are first to touch their part of it.

    None is marked unless any two parts are the same or disjoint. The target is then scaled apart.
    """
    first = first_rows(row_keys(columns))
    return first & (int(sizes[first].sum()) == _target_size(plan))


def _first_mode(plan: Plan) -> Mode:
    return Mode.WRITE if plan.statement.overwrites else Mode.UPDATE


def _target_shape(plan: Plan) -> tuple[int, ...]:
    return tuple(plan.statement.extents.get(index, 1) for index in plan.write.indices)


def _target_size(plan: Plan) -> int:
    return math.prod(_target_shape(plan))
