"""Turns a sparse plan into launches. A leaf gets its point, what that reads, and what it writes."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.statement import TARGET
from distal_legate.planning import placement
from distal_legate.planning.launches import Buffer, Launch, Mode, Moves, Program, Routine, Windows
from distal_legate.planning.sparse.plan import SparsePlan, TensorPart
from distal_legate.planning.sparse.shares import Shares, target_shape
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.hardware import Hardware

Leaf: TypeAlias = Callable[..., None]


def writing(plan: SparsePlan, leaf: Leaf, outputs: Iterable[tuple[Buffer, Boxes]]) -> Program:
    """The leaf writes new buffers, which are numbered after the plan's arrays."""
    outputs = list(outputs)
    program, launch = _begun(plan, [buffer for buffer, _ in outputs])
    for number, (_, boxes) in enumerate(outputs, start=len(plan.held)):
        launch.add(number, boxes, Mode.WRITE)
    launch.work.append(Routine(tuple(range(len(launch.regions))), leaf))
    return program


def scattering(plan: SparsePlan, shares: Shares, leaf: Leaf, hardware: Hardware) -> Program:
    """The leaf writes its own box and its carry. A sparse target's values are a new buffer."""
    statement, is_sparse = plan.statement, TARGET in plan.forests
    dtype = statement.operands[TARGET].dtype
    program, launch = _begun(plan, [Buffer(target_shape(plan), dtype)] * is_sparse)
    result = len(plan.held) if is_sparse else list(plan.held).index(TensorPart(TARGET))
    axes, tiles = target_axes(plan), shares.own[:, list(target_axes(plan))]
    launch.add(result, tiles, Mode.WRITE if is_sparse or statement.overwrites else Mode.UPDATE)
    if shares.slabs and shares.carry.volumes.any():
        carries = _carries(program, shares, working_dtype(statement.dtype))
        launch.cover(carries, Mode.WRITE)
        adding = Launch(plan.grid, label="add partial results")
        row, owner, boxes = shares.slabs.pieces(carries.boxes, tuple(range(max(axes) + 1)))
        into = Windows.in_place(result, axes, owner, boxes)
        into = adding.within(adding.add(result, tiles, Mode.UPDATE), into)
        parts = replace(carries[row], point=owner, boxes=boxes)
        parts = adding.cover(parts, Mode.READ) if hardware.ranks == 1 else adding.read_each(parts)
        adding.work.append(Moves(into, parts, 1))
        program.launches.append(adding)
    launch.work.append(Routine(tuple(range(len(launch.regions))), leaf))
    if hardware.ranks > 1 and not is_sparse:
        home = plan.held[TensorPart(TARGET)].home
        program.launches += [placement.recall(home, result), *placement.replicate(home, result)]
    return program


def target_axes(plan: SparsePlan) -> tuple[int, ...]:
    """For each axis of the target's buffer, its column in the boxes of `Shares`."""
    return (0,) if TARGET in plan.forests else plan.statement.target.columns


def copied_windows(plan: SparsePlan, slot: int, buffer: int) -> Windows:
    """What each point reads of the source of a dense copy, to fill its tile."""
    tiles = plan.held[TensorPart(slot)].home.tiles
    axes = tuple(np.argsort(plan.copies[slot].order).tolist()) or (0,)
    point = np.flatnonzero(tiles.volumes)
    return Windows.in_place(buffer, axes, point, tiles[point])


def _begun(plan: SparsePlan, outputs: list[Buffer]) -> tuple[Program, Launch]:
    """The launches that fill the dense copies, and then the leaves', with its regions to read."""
    program = Program([Buffer(home.shape, dtype) for home, dtype in plan.held.values()] + outputs)
    number = {part: at for at, part in enumerate(plan.held)}
    for slot, copy in plan.copies.items():
        program.scratch.append(number[TensorPart(slot)])
        launch, tiles = Launch((plan.points,)), plan.held[TensorPart(slot)].home.tiles
        source = launch.cover(
            copied_windows(plan, slot, number[TensorPart(copy.source)]), Mode.READ
        )
        launch.work.append(
            Moves(launch.tile_windows(number[TensorPart(slot)], tiles, Mode.WRITE), source)
        )
        program.launches.append(launch)
    program.launches.append(launch := Launch(plan.grid, label=str(plan.statement)))
    for read in plan.reads:
        launch.add(number[read.part], read.boxes, Mode.READ)
    return program, launch


def _carries(program: Program, shares: Shares, dtype: DType) -> Windows:
    point = np.flatnonzero(shares.carry.volumes)
    stack = program.stack(len(point), shares.carry[point], dtype)
    return stack.windows(np.arange(len(point)), point, shares.carry[point])
