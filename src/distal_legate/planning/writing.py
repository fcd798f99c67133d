"""How a point's results reach a target, with the target's old values scaled exactly once."""

import math
from dataclasses import replace

import numpy as np

from distal_legate.planning.flows import WrittenFlow
from distal_legate.planning.launches import Diagonals, Launch, Mode, Moves, Program, Windows
from distal_legate.planning.plan import Plan
from distal_legate.storage.boxes import Boxes, Mask, first_rows, row_keys
from distal_legate.storage.hardware import respace


def is_in_place(flow: WrittenFlow, has_far_pieces: bool) -> bool:
    return flow.is_kept or (flow.is_exclusive and not has_far_pieces)


def is_sent_home(flow: WrittenFlow) -> bool:
    """Whether ranks that exchange boxes themselves write it as if in place, wherever it lives.

    They send back what each step wrote far from home, and first fetch what it updates.
    """
    is_cheap = flow.target.overwrites or flow.is_nearly_at_home or flow.is_in_own_tiles
    return flow.is_written_once and is_cheap


class Writer:
    """Gives each point its window of a target: in place, or else a box for partial results.

    The owners add those up in a fixed order. Legate's reduction privilege is slower, and adds in
    whichever order the points finish.
    """

    def __init__(
        self,
        plan: Plan,
        flow: WrittenFlow,
        buffer: int,
        in_place: bool,
        program: Program,
        *,
        by_epoch: bool = False,
    ) -> None:
        """A window in place holds all of a point's boxes, or with `by_epoch` only one."""
        self.flow, self.in_place, self._plan, self._buffer = flow, in_place, plan, buffer
        self.period = plan.steps if in_place and not by_epoch else flow.period
        self.beta = flow.target.beta if in_place else 0
        self._mode, needs = Mode.WRITE if flow.target.overwrites else Mode.UPDATE, flow.needs
        #: The calls that apply beta. If there are none, a window is scaled before any call.
        self.first = np.zeros(len(plan.calls.step), bool)
        if in_place:
            is_whole = self.period == plan.steps
            boxes = needs.boxes.bounding(needs.point) if is_whole else (needs.point, needs.boxes)
            self._windows = Windows.in_place(buffer, flow.axes, *boxes)
            self.first[flow.rows] = self._first_in_place()
        else:
            stack = program.stack(plan.points, needs.gathered, flow.target.dtype)
            self._windows = stack.windows(needs.point, needs.point, needs.boxes, needs.shift)
            self.first[flow.rows] = flow.is_dense and self._first_in_epoch()
            # They cover the target, so they tile it if the different ones add up to its size.
            first, volumes = (
                first_rows(row_keys(flow.pieces.boxes.columns)),
                flow.pieces.boxes.volumes,
            )
            self._first_piece = first & (int(volumes[first].sum()) == math.prod(flow.shape))

    def open(self, launch: Launch, step: int) -> Windows:
        epoch, late = divmod(step, self.period)
        own, mode = self._windows, self._mode if self.in_place else Mode.WRITE
        if self.period < self._plan.steps:
            own = own[self.flow.needs.epoch == epoch]
        windows = launch.cover(own, Mode.UPDATE if late else mode)
        if not late and not self.first.any():
            launch.work.append(
                Moves(windows.merged, None, self.beta, None, self.flow.target.operator)
            )
        return windows

    def close(self, step: int, in_one_memory: bool) -> list[Launch]:
        """The launch that adds up the partial results of the epoch that ends before this step."""
        epoch, late = divmod(step, self.period)
        if late or self.in_place:
            return []
        flow, target = self.flow, self.flow.target
        home, pieces, beta = flow.home, flow.pieces, 1 if target.diagonal else target.beta
        launch = Launch(home.layout.grid, urgent=True, label="add partial results")
        tiles = launch.add(self._buffer, home.originals, self._mode if epoch == 1 else Mode.UPDATE)
        if epoch == 1 and target.beta != 1 and (target.diagonal or not self._first_piece.any()):
            _, owner, boxes = home.pieces(Boxes.whole(flow.shape), flow.axes)
            old = launch.within(tiles, Windows.in_place(self._buffer, flow.axes, owner, boxes))
            scale = Moves(old, None, beta, None, target.operator)
            launch.work.append(Diagonals(old, target) if target.diagonal else scale)
        rows = np.flatnonzero(flow.needs.epoch[pieces.need] == epoch - 1)
        places = respace(np.arange(home.points), home.points, flow.places)
        owner, boxes = np.searchsorted(places, pieces.holder[rows]), pieces.boxes[rows]
        into = launch.within(tiles, Windows.in_place(self._buffer, flow.axes, owner, boxes))
        parts = replace(self._windows[pieces.need[rows]], point=owner, boxes=boxes)
        parts = launch.cover(parts, Mode.READ) if in_one_memory else launch.read_each(parts)
        launch.work.append(Moves(into, parts, beta, self._first_piece[rows], target.operator))
        return [launch]

    def _first_in_place(self) -> Mask:
        """The first call on each part of the target, if any two parts are the same or disjoint."""
        flow, calls = self.flow, self._plan.calls
        if len(np.unique(calls.point[flow.rows])) == len(calls.point):
            return np.ones(len(flow.rows), bool)
        keys = row_keys(column for index in flow.indices for column in calls.ranges[index])
        sizes, first = calls.counts(flow.indices), first_rows(keys[flow.rows])
        # All calls together cover the target, though those that write in place may not.
        totals = {int(sizes[first_rows(keys)].sum()), int(sizes[flow.rows][first].sum())}
        return first & (totals == {math.prod(flow.shape)})

    def _first_in_epoch(self) -> Mask:
        """Each point's first call in an epoch, if each box has calls and every one fills it."""
        flow, calls, needs = self.flow, self._plan.calls, self.flow.needs
        keys = (calls.step // flow.period * calls.points + calls.point)[flow.rows]
        need = np.searchsorted(needs.epoch * calls.points + needs.point, keys)
        fills_its_box = calls.counts(flow.indices)[flow.rows] == needs.boxes.volumes[need]
        first = first_rows(keys)
        return first & (fills_its_box.all() and first.sum() == len(needs.point))
