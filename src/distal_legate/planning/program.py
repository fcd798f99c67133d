"""Turns a plan into launches for the hardware at hand."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.statement import TARGET
from distal_legate.planning import placement
from distal_legate.planning.launches import Buffer, Launch, LeafCalls, Program
from distal_legate.planning.plan import Flow, Plan
from distal_legate.planning.reading import DirectReader, StagedReader, needs_staging
from distal_legate.planning.writing import (
    DirectWriter,
    ReducingWriter,
    is_exclusive,
    is_rounded_early,
)
from distal_legate.storage.boxes import Ints, Mask
from distal_legate.storage.hardware import Hardware


def program_of(plan: Plan, hardware: Hardware, *, streams: bool = False) -> Program:
    """Steps between which nothing moves from one rank to another run as one launch.

    If it `streams`, the leaves touch no tensor: all their boxes pass through scratch buffers.
    """
    statement, calls, target = plan.statement, plan.calls, plan.write
    program = empty_program(plan)
    if not len(target.needs.point):
        return program

    def copy(into: int, source: int) -> None:
        grid, tiles = target.home.layout.grid, target.home.originals
        program.launches.append(placement.fill(grid, tiles, into, source))

    if statement.snapshot is not None:
        program.scratch.append(statement.snapshot)
        copy(statement.snapshot, TARGET)
    result = TARGET
    if is_rounded_early(plan):
        result = program.add_scratch(target.home.shape, working_dtype(statement.dtype))
        if not statement.overwrites:
            copy(result, TARGET)

    far = {flow: far_pieces(plan, flow, hardware) for flow in plan.reads if hardware.ranks > 1}
    remote = [flow for flow, is_far in far.items() if is_far.any()]
    staged = [flow for flow in remote if needs_staging(plan, flow, far[flow])]
    if streams:
        remote, staged = [], list(plan.reads)
    readers = [
        StagedReader(plan, flow, program) if flow in staged else DirectReader(plan, flow)
        for flow in plan.reads
    ]
    in_place = is_exclusive(plan) and not far_pieces(plan, target, hardware).any() and not streams
    writer = (
        DirectWriter(plan, result)
        if in_place
        else ReducingWriter(plan, result, program, hardware.ranks == 1 and not streams)
    )

    period = min(writer.period, plan.steps, *(reader.period for reader in readers))
    for step, rows in steps_with_sends(plan, program, readers, period):
        launch = Launch(plan.grid)
        windows = {reader.flow.use: reader.receive(launch, step) for reader in readers}
        windows[target.use] = writer.open(launch, step)
        ranges = {index: ranges.take(rows) for index, ranges in calls.ranges.items()}
        point, first = calls.point[rows], writer.first[rows]
        launch.work.append(
            LeafCalls(statement, plan.method, point, ranges, windows, writer.beta, first)
        )
        program.launches += [launch, *writer.close(step + period)]

    if result != TARGET:
        copy(TARGET, result)
    if hardware.ranks > 1:
        program.launches += placement.replicate(target.home, target.use.slot)
        fetched = (flow for flow in remote if flow not in staged)
        program.launches += recalls(flow for flow in fetched if flow.use.slot != statement.snapshot)
    return program


def empty_program(plan: Plan) -> Program:
    pairs = zip(plan.homes, plan.statement.operands, strict=True)
    return Program([Buffer(home.shape, operand.dtype) for home, operand in pairs])


def far_pieces(plan: Plan, flow: Flow, hardware: Hardware) -> Mask:
    """Those that cross from one rank to another."""
    here = hardware.rank_of(plan.place_of(flow), plan.places)
    return here != hardware.rank_of(flow.pieces.holder, plan.places)


def steps_with_sends(
    plan: Plan, program: Program, readers: Collection[DirectReader | StagedReader], period: int
) -> Iterator[tuple[int, Ints]]:
    """Each period's first step and its rows of `plan.calls`, once its sends are in the program."""

    def send(steps: list[int]) -> None:
        launch = Launch((plan.places,), urgent=True, label="send")
        for reader, step in zip(readers, steps, strict=True):
            reader.send(launch, step)
        if launch.work:
            program.launches.append(launch)

    send([0] * len(readers))
    for step in range(0, plan.steps, period):
        # The next epoch's boxes set out first, so that they travel while this step computes.
        send([step + reader.period for reader in readers])
        yield step, np.arange(*np.searchsorted(plan.calls.step, [step, step + period]))


def recalls(fetched: Iterable[Flow]) -> list[Launch]:
    homes = {flow.use.slot: flow.home for flow in fetched}
    return [placement.recall(home, slot) for slot, home in homes.items() if not home.is_replicated]
