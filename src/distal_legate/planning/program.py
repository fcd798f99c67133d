"""Turns a plan into launches for the hardware at hand."""

import numpy as np

from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.statement import TARGET
from distal_legate.planning import placement
from distal_legate.planning.boxes import Mask
from distal_legate.planning.hardware import Hardware
from distal_legate.planning.launches import Buffer, Launch, LeafCalls, Program
from distal_legate.planning.plan import Flow, Plan
from distal_legate.planning.reading import DirectReader, StagedReader, needs_staging
from distal_legate.planning.writing import (
    DirectWriter,
    ReducingWriter,
    is_exclusive,
    is_rounded_early,
)


def program_of(plan: Plan, hardware: Hardware, *, streams: bool = False) -> Program:
    """Steps between which nothing moves from one rank to another run as one launch.

    If it `streams`, the leaves touch no tensor: all their boxes pass through scratch buffers.
    """
    statement, calls, target = plan.statement, plan.calls, plan.write
    pairs = zip(plan.homes, statement.operands, strict=True)
    program = Program([Buffer(home.shape, operand.dtype) for home, operand in pairs])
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

    def is_far(flow: Flow) -> Mask:
        here, there = (
            hardware.rank_of(end, plan.places) for end in (plan.place_of(flow), flow.pieces.holder)
        )
        return here != there

    remote = [flow for flow in plan.reads if hardware.ranks > 1 and is_far(flow).any()]
    staged = [flow for flow in remote if needs_staging(plan, flow, is_far(flow))]
    if streams:
        remote, staged = [], list(plan.reads)
    readers = [
        StagedReader(plan, flow, program) if flow in staged else DirectReader(plan, flow)
        for flow in plan.reads
    ]
    in_place = is_exclusive(plan) and not is_far(target).any() and not streams
    writer = (
        DirectWriter(plan, result)
        if in_place
        else ReducingWriter(plan, result, program, hardware.ranks == 1 and not streams)
    )

    def send(steps: list[int]) -> None:
        launch = Launch((plan.places,), urgent=True, label="send")
        for reader, step in zip(readers, steps, strict=True):
            reader.send(launch, step)
        if launch.work:
            program.launches.append(launch)

    send([0] * len(readers))
    period = min(writer.period, plan.steps, *(reader.period for reader in readers))
    for step in range(0, plan.steps, period):
        # The next epoch's boxes set out first, so that they travel while this step computes.
        send([step + reader.period for reader in readers])
        launch = Launch(plan.grid)
        windows = {reader.flow.use: reader.receive(launch, step) for reader in readers}
        windows[target.use] = writer.open(launch, step)
        rows = np.arange(*np.searchsorted(calls.step, [step, step + period]))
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
        fetched = {flow.use.slot: flow.home for flow in remote if flow not in staged}
        program.launches += [
            placement.recall(home, slot)
            for slot, home in fetched.items()
            if not home.is_replicated and slot != statement.snapshot
        ]
    return program
