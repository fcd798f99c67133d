"""Turns a plan into launches for the hardware at hand."""

import numpy as np

from distal_legate.planning import placement
from distal_legate.planning.hardware import Hardware
from distal_legate.planning.launches import Buffer, Launch, LeafCalls, Program
from distal_legate.planning.plan import Flow, Plan
from distal_legate.planning.reading import DirectReader, StagedReader
from distal_legate.planning.writing import DirectWriter, ReducingWriter, is_exclusive


def program_of(plan: Plan, hardware: Hardware) -> Program:
    """Steps between which nothing moves from one rank to another run as one launch."""
    statement, calls, target = plan.statement, plan.calls, plan.write
    pairs = zip(plan.homes, statement.operands, strict=True)
    program = Program([Buffer(home.shape, operand.dtype) for home, operand in pairs])
    if not len(target.needs.point):
        return program
    if statement.snapshot is not None:
        program.scratch.append(statement.snapshot)
        grid, tiles = target.home.layout.grid, target.home.originals
        program.launches.append(placement.fill(grid, tiles, statement.snapshot, target.use.slot))

    def crosses_ranks(flow: Flow) -> bool:
        here, there = (
            hardware.rank_of(end, plan.places) for end in (plan.place_of(flow), flow.pieces.holder)
        )
        return not np.array_equal(here, there)

    remote = [flow for flow in plan.reads if hardware.ranks > 1 and crosses_ranks(flow)]
    readers = [
        StagedReader(plan, flow, program)
        if flow in remote and flow.period < plan.steps
        else DirectReader(plan, flow)
        for flow in plan.reads
    ]
    in_place = is_exclusive(plan) and not crosses_ranks(target)
    writer = DirectWriter(plan) if in_place else ReducingWriter(plan, program)

    def send(steps: list[int]) -> None:
        launch = Launch((plan.places,), urgent=True)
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

    if hardware.ranks > 1:
        program.launches += placement.replicate(target.home, target.use.slot)
        fetched = {flow.use.slot: flow.home for flow in remote if flow.period == plan.steps}
        program.launches += [
            placement.recall(home, slot)
            for slot, home in fetched.items()
            if not home.is_replicated and slot != statement.snapshot
        ]
    return program
