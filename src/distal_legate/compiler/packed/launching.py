"""Turns the plan of a frame into launches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from distal_legate.leaves.dense.conversion import accumulate
from distal_legate.leaves.packed.blocks import Blocks
from distal_legate.leaves.packed.transfer import Held
from distal_legate.notation.dtypes import Array, working_dtype
from distal_legate.notation.statement import TARGET, Use
from distal_legate.planning import placement
from distal_legate.planning.iterations import as_range
from distal_legate.planning.launches import (
    Launch,
    Mode,
    Moves,
    Program,
    Routine,
    Visits,
    Windows,
)
from distal_legate.planning.packed.frames import Frame
from distal_legate.planning.packed.plan import FramePlan
from distal_legate.planning.plan import Flow, Plan
from distal_legate.planning.program import empty_program, far_pieces, recalls, steps_with_sends
from distal_legate.planning.reading import StagedReader
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.hardware import Hardware, respace
from distal_legate.storage.packed.arrangement import Arrangement

#: What a point holds of a use, if anything, given its box of each region of the launch.
Supply: TypeAlias = Callable[[int, Sequence[Any]], Held | None]


def program_of(planned: FramePlan, hardware: Hardware, tune: int) -> Program:
    plan, target = planned.plan, planned.plan.statement.target
    program = empty_program(plan)
    if not len(plan.write.needs.point):
        return program
    reads = {use: parts.flow for use, parts in planned.parts.items() if use != target}
    remote = {use: flow for use, flow in reads.items() if far_pieces(plan, flow, hardware).any()}
    staged = {
        use: StagedReader(plan, flow, program)
        for use, flow in remote.items()
        if flow.period < plan.steps
    }
    writer = _Writer(planned, program, hardware)
    period = min([plan.steps, *(flow.period for flow in reads.values() if hardware.ranks > 1)])
    for step, calls in steps_with_sends(plan, program, staged.values(), period):
        launch = Launch(plan.grid, label=str(plan.statement))
        supplies = {target: writer.open(launch, step)}
        for use, flow in reads.items():
            if hardware.ranks == 1:
                supplies[use] = _in_place(planned, use, launch, Mode.READ)
                continue
            rows = np.flatnonzero(flow.needs.epoch == step // flow.period)
            if use in staged:
                windows = staged[use].receive(launch, step)
            else:
                windows = launch.read_each(_windows(flow)[rows])
            supplies[use] = _gathered(planned, use, rows, windows)
        compute = partial(_compute, planned.frame, plan, calls, supplies, writer.beta, tune)
        launch.work.append(Routine(tuple(range(len(launch.regions))), compute))
        program.launches.append(launch)

    program.launches += writer.close()
    if hardware.ranks > 1:
        program.launches += recalls(flow for use, flow in remote.items() if use not in staged)
        program.launches += placement.replicate(plan.write.home, TARGET)
    return program


def _compute(
    frame: Frame,
    plan: Plan,
    calls: Ints,
    supplies: dict[Use, Supply],
    beta: complex,
    tune: int,
    point: int,
    *arrays: Array | None,
) -> None:
    supplied = {use: supply(point, arrays) for use, supply in supplies.items()}
    held = {use: values for use, values in supplied.items() if values is not None}
    blocks = Blocks(frame, held, tune)
    for call in calls[plan.calls.point[calls] == point] if plan.statement.target in held else ():
        ranges = plan.calls.ranges.items()
        blocks.run({index: as_range([int(x[call]) for x in row]) for index, row in ranges}, beta)


def _windows(flow: Flow) -> Windows:
    return Windows.in_place(flow.use.slot, flow.axes, flow.needs.point, flow.needs.boxes)


def _in_place(planned: FramePlan, use: Use, launch: Launch, mode: Mode) -> Supply:
    """From one box of the store, around all of a point's parts."""
    launch.cover(_windows(planned.parts[use].flow), mode)
    region, view = len(launch.regions) - 1, planned.frame.views[use]
    lo = launch.regions[region].boxes.lo

    def supply(point: int, arrays: Sequence[Any]) -> Held | None:
        return None if arrays[region] is None else Held.box(arrays[region], view, lo[point])

    return supply


def _gathered(planned: FramePlan, use: Use, rows: Ints, windows: Windows) -> Supply:
    """From a region for each part."""
    parts, regions, point_of = planned.parts[use], windows.region, windows.point
    assert regions is not None

    def supply(point: int, arrays: Sequence[Any]) -> Held | None:
        own = np.flatnonzero(point_of == point)
        if not len(own):
            return None
        row, array = parts.array[rows[own[0]]], arrays[regions[own[0]]]
        if len(own) > 1:
            array = np.empty(parts.arrays.boxes.hi[row], array.dtype)
            boxes = parts.flow.needs.boxes[rows[own]].shifted(parts.shift[rows[own]])
            for lo, hi, region in zip(boxes.lo, boxes.hi, regions[own], strict=True):
                array[tuple(map(slice, lo, hi))] = arrays[region]
        return Held(array, parts.starts_of(row))

    return supply


class _Writer:
    """Points write the target if each has a box of it to itself. Else the owners add up parts."""

    def __init__(self, planned: FramePlan, program: Program, hardware: Hardware) -> None:
        plan, statement = planned.plan, planned.plan.statement
        self._planned, self._program, self._hardware = planned, program, hardware
        self._parts, self._dtype = planned.parts[statement.target], working_dtype(statement.dtype)
        self._mode = Mode.WRITE if planned.frame.overwrites else Mode.UPDATE
        needs, arrays = plan.write.needs, self._parts.arrays
        self._partials = None
        if (
            statement.snapshot is not None
            or statement.operands[TARGET].dtype != self._dtype
            or not self._are_disjoint(needs.boxes.bounding(needs.point)[1])
            or far_pieces(plan, plan.write, hardware).any()
        ):
            stack = program.stack(plan.points, arrays.boxes, self._dtype)
            self._partials = stack.windows(arrays.point, arrays.point, arrays.boxes)
        self._first_beta = 0 if self._partials else statement.beta
        self._has_one_call = len(np.unique(plan.calls.point)) == len(plan.calls.point)
        self.beta = self._first_beta if self._has_one_call else 1

    def _are_disjoint(self, boxes: Boxes) -> bool:
        """And cover the store, as those of a target that is not a diagonal do."""
        size = self._program.buffers[TARGET].nbytes // self._program.buffers[TARGET].dtype.itemsize
        return not self._planned.frame.diagonal and int(boxes.volumes.sum()) == size

    def open(self, launch: Launch, step: int) -> Supply:
        """It adds the launch's first region."""
        parts, target = self._parts, self._planned.plan.statement.target
        if self._partials is None:
            supply = _in_place(self._planned, target, launch, Mode.UPDATE if step else self._mode)
            if not (step or self._has_one_call):
                launch.work.append(
                    Moves(launch.within(0, _windows(parts.flow)), None, self._first_beta)
                )
            return supply
        used = self._partials[self._partials.boxes.volumes > 0]
        windows = launch.cover(used, Mode.UPDATE if step else Mode.WRITE)
        if not step:
            launch.work.append(Moves(windows, None))

        def partial_result(point: int, arrays: Sequence[Any]) -> Held | None:
            row = np.searchsorted(parts.arrays.point, point)
            return None if arrays[0] is None else Held(arrays[0], parts.starts_of(row))

        return partial_result

    def close(self) -> list[Launch]:
        if self._partials is None:
            return []
        plan, parts, frame = self._planned.plan, self._parts, self._planned.frame
        home, beta = plan.write.home, plan.statement.beta
        launch = Launch(home.layout.grid, urgent=True, label="add partial results")
        tiles = total = launch.tile_windows(TARGET, home.originals, self._mode)
        if frame.diagonal and beta != 1:
            launch.work.append(Visits(tiles, partial(_scale_diagonal, *frame.diagonal, beta)))
            beta = 1
        places = respace(np.arange(home.points), home.points, plan.places)
        into = replace(
            _windows(plan.write), point=np.searchsorted(places, plan.write.pieces.holder)
        )
        shift = self._partials.shift[parts.array] + parts.shift
        sources = replace(into, buffer=self._partials.buffer, shift=shift)
        is_shared = self._hardware.ranks == 1
        sources = launch.cover(sources, Mode.READ) if is_shared else launch.read_each(sources)
        if self._are_disjoint(into.boxes):
            launch.work.append(Moves(launch.within(0, into), sources, beta))
            return [launch]
        region = 0
        if plan.statement.operands[TARGET].dtype != self._dtype:  # so that it is rounded once
            region, buffer = len(launch.regions), self._program.add_scratch(home.shape, self._dtype)
            total = launch.tile_windows(buffer, home.originals, Mode.WRITE)
        launch.work += [Moves(total, None, 0 if region else beta)]
        launch.work += [Moves(launch.within(region, into), sources, 1)]
        launch.work += [Moves(tiles, total, beta)] * bool(region)
        return [launch]


def _scale_diagonal(
    stored: Arrangement, use: Use, beta: complex, tile: Array, lo: tuple[int, ...]
) -> None:
    coordinates, mask = stored.coordinates(lo, tile.shape), np.ones(tile.shape, bool)
    for index, values in zip(use.axes, coordinates, strict=True):
        mask &= values == coordinates[use.axes.index(index)]
    accumulate(diagonal := tile[mask], None, beta)
    tile[mask] = diagonal
