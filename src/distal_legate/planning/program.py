"""Turns a plan into launches for the hardware at hand."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from distal_legate.notation.statement import TARGET, Use
from distal_legate.planning import placement
from distal_legate.planning.launches import Buffer, Launch, LeafCalls, Mode, Program, Windows
from distal_legate.planning.plan import Flow, Plan
from distal_legate.planning.reading import DirectReader, StagedReader, needs_staging
from distal_legate.planning.writing import (
    DirectWriter,
    ReducingWriter,
    is_exclusive,
    is_rounded_early,
)
from distal_legate.storage.boxes import Boxes, Ints, Mask
from distal_legate.storage.hardware import Hardware


def program_of(plan: Plan, hardware: Hardware, *, streams: bool = False) -> Program:
    """Steps between which nothing moves from one rank to another run as one launch.

    If it `streams`, the leaves touch no tensor: all their boxes pass through scratch buffers.
    """
    statement, calls, target = plan.statement, plan.calls, plan.write
    program = empty_program(plan)
    if not len(target.needs.point):
        return program

    def copy(flow: Flow, into: int, source: int) -> None:
        grid, tiles = flow.home.layout.grid, flow.home.originals
        program.launches.append(placement.fill(grid, tiles, into, source))

    if statement.snapshot is not None:
        program.scratch.append(statement.snapshot)
        copy(target, statement.snapshot, TARGET)
    results = {flow: flow.use.slot for flow in plan.writes}
    for flow in plan.writes:
        if flow.target and is_rounded_early(plan, flow):
            results[flow] = program.add_scratch(flow.home.shape, flow.target.dtype)
            if not flow.target.overwrites:
                copy(flow, results[flow], flow.use.slot)

    far = {flow: far_pieces(plan, flow, hardware) for flow in plan.reads if hardware.ranks > 1}
    remote = [flow for flow, is_far in far.items() if is_far.any()]
    staged = [flow for flow in remote if needs_staging(plan, flow, far[flow])]
    if streams:
        remote, staged = [], list(plan.reads)
    readers = [
        StagedReader(plan, flow, program) if flow in staged else DirectReader(plan, flow)
        for flow in plan.reads
    ]
    writers = {
        flow.use: DirectWriter(plan, flow, result)
        if is_exclusive(plan, flow) and not far_pieces(plan, flow, hardware).any() and not streams
        else ReducingWriter(plan, flow, result, program, hardware.ranks == 1 and not streams)
        for flow, result in results.items()
    }

    period = min([plan.steps, *(one.period for one in readers), writers[target.use].period])
    for step, rows in steps_with_sends(plan, program, readers, period):
        launch = Launch(plan.grid)
        windows = {reader.flow.use: reader.receive(launch, step) for reader in readers}
        windows |= local_windows(plan, launch)
        windows |= {use: writer.open(launch, step) for use, writer in writers.items()}
        ranges = {index: ranges.take(rows) for index, ranges in calls.ranges.items()}
        point, first = calls.point[rows], writers[target.use].first[rows]
        beta = writers[target.use].beta
        launch.work.append(LeafCalls(statement, plan.method, point, ranges, windows, beta, first))
        program.launches.append(launch)
        for writer in writers.values():
            program.launches += writer.close(step + period)

    for flow, result in results.items():
        if result != flow.use.slot:
            copy(flow, flow.use.slot, result)
    if hardware.ranks > 1:
        for flow in plan.writes:
            program.launches += placement.replicate(flow.home, flow.use.slot)
        fetched = (flow for flow in remote if flow not in staged)
        program.launches += recalls(flow for flow in fetched if flow.use.slot != statement.snapshot)
    return program


def empty_program(plan: Plan) -> Program:
    operands = plan.statement.operands
    return Program([Buffer(o.shape or (1,), o.dtype, o.is_local and not o.shape) for o in operands])


def local_windows(plan: Plan, launch: Launch) -> dict[Use, Windows]:
    """Every point sees the whole of a local operand."""
    statement, windows = plan.statement, {}
    for term, _, _ in statement.products():
        for use in term.uses:
            if statement.operands[use.slot].is_local and use not in windows:
                shape = tuple(statement.extents[index] for index in use.indices) or (1,)
                boxes, point = Boxes.whole(shape, plan.points), np.arange(plan.points)
                whole = Windows.in_place(use.slot, use.columns, point, boxes)
                windows[use] = launch.cover(whole, Mode.READ)
    return windows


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
