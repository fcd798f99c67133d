"""Chooses a grid for a statement, and chunks if memory needs them."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from distal_legate.compiler.automatic import grids
from distal_legate.compiler.automatic.arranged import FrameJudge
from distal_legate.compiler.automatic.commands import chunked, distributed, parallelized
from distal_legate.compiler.automatic.dense import DenseJudge
from distal_legate.compiler.automatic.estimates import worthwhile_points
from distal_legate.compiler.automatic.grids import Grid, cuts_of
from distal_legate.compiler.automatic.sparse import sparse_schedule
from distal_legate.compiler.automatic.streaming import streamed
from distal_legate.compiler.schedule import Schedule
from distal_legate.compiler.sparse.kernel import planned
from distal_legate.compiler.unpacking import unpacked
from distal_legate.notation.machine import Kind, Machine
from distal_legate.planning.devices import (
    Device,
    kind_of,
    machines_of,
    may_use_gpus,
    with_default_leaf,
)
from distal_legate.planning.footprint import most_exchanged
from distal_legate.planning.lowering import lowering_of
from distal_legate.planning.memory import exchanged_bytes
from distal_legate.planning.packed.frame import PackedFrame
from distal_legate.planning.packed.frames import packed_frame
from distal_legate.planning.plan import lower
from distal_legate.runtime import config
from distal_legate.scheduling.nest import Body, Nest
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.scheduling.temporaries import precompute_pairs
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.packed.arrangement import is_arranged

#: A statement that is worth this many cores is worth one GPU.
_CORES_PER_GPU = 10
#: More chunks must leave at most this share of what a point held.
_LEAST_GAIN = 0.75


def automatic(schedule: Schedule, machine: Machine | None = None) -> Schedule:
    """Schedule a statement for `machine.size` points.

    By default that is the largest machine that an operand lives on, or else the hardware.

    Args:
        schedule: The statement, from `schedule`.
        machine: How many points to use. The scheduler chooses their grid.

    Example:
        >>> i, j, k = dl.indices("i j k")
        >>> A, B, C = (dl.zeros((8, 8), name=name) for name in "ABC")
        >>> plain = dl.schedule(A[i, j], B[i, k] * C[k, j])
        >>> dl.automatic(plain, dl.Machine(4)).compile()()
    """
    return scheduled_for(schedule, config.hardware(), machine)


def scheduled_for(
    schedule: Schedule, hardware: Hardware, machine: Machine | None = None
) -> Schedule:
    if copies := unpacked(schedule.nest):
        chosen = _sparse(Schedule(copies.nest, schedule.tensors), machine, hardware)
        return Schedule(replace(chosen.nest, statement=schedule.nest.statement), schedule.tensors)
    if schedule.nest.statement.is_sparse:
        return _sparse(schedule, machine, hardware)
    return Schedule(_scheduled(schedule.nest, machine, hardware), schedule.tensors)


def _sparse(schedule: Schedule, machine: Machine | None, hardware: Hardware) -> Schedule:
    """With a point for each GPU, if the statement then runs on them."""
    nest, kind = schedule.nest, kind_of(schedule.nest, machine)
    if hardware.gpus and hardware.prefers_gpus(kind):
        points = _points(nest, machine, Device.gpus(hardware).memories) or 1
        chosen = _of_kind(sparse_schedule(schedule, points, hardware, on_gpus=True), kind)
        contents = [x.contents if x.format else None for x in chosen.tensors]
        if not planned(chosen.nest, contents, hardware).obstacle:
            return chosen
    return _of_kind(sparse_schedule(schedule, _points(nest, machine, hardware), hardware), kind)


def _points(nest: Nest, machine: Machine | None, hardware: Hardware) -> int | None:
    """The size of the distributed machine to plan for, or None for cores that share a memory."""
    if machine is not None:
        return machine.size
    operands = nest.statement.operands
    sizes = [operand.distribution.machine.size for operand in operands if operand.distribution]
    if hardware.ranks > 1:
        return max(sizes, default=hardware.processors)
    return max(sizes) if sizes and max(sizes) >= hardware.processors else None


@lru_cache(maxsize=1024)
def _scheduled(nest: Nest, machine: Machine | None, hardware: Hardware) -> Nest:
    # Operands stand in for the tensors, so that the cache keeps none alive.
    if any(map(is_arranged, nest.statement.operands)):
        return _arranged(nest, machine, hardware)
    is_paired = not isinstance(nest.method, Body)
    start = Schedule(precompute_pairs(nest) if is_paired else nest, nest.statement.operands)
    judge = DenseJudge(start.nest.statement, hardware)
    if not nest.loops:
        return start.nest
    kind = kind_of(nest, machine)
    needs_cupy = with_default_leaf(nest, hardware).method != CUPYNUMERIC
    if hardware.prefers_gpus(kind, needs_cupy=needs_cupy) and may_use_gpus(nest):
        return _on_gpus(start, judge, machine, hardware)
    chosen = _on_cpus(start, judge, machine, hardware)
    return _of_kind(Schedule(chosen, start.tensors), kind).nest


def _arranged(nest: Nest, machine: Machine | None, hardware: Hardware) -> Nest:
    operands = nest.statement.operands
    nest = Schedule(nest, operands).merge_groups().nest
    nest = nest if callable(nest.method) else precompute_pairs(nest)
    if isinstance(frame := packed_frame(nest), PackedFrame):
        chosen = _in_blocks(Schedule(nest, operands), frame, machine, hardware)
    else:
        chosen = replace(_scheduled(frame.nest, machine, hardware), statement=nest.statement)
    return _of_kind(Schedule(chosen, operands), machine.kind if machine else None).nest


def _in_blocks(
    plain: Schedule, frame: PackedFrame, machine: Machine | None, hardware: Hardware
) -> Nest:
    """With a point for each GPU, if the statement then runs on them."""
    judge, nest = FrameJudge(frame, hardware), plain.nest

    def start(memories: int) -> Schedule:
        is_uneven = frame.chains or (frame.shell and (machine or memories > 1))
        return plain.balance() if is_uneven else plain

    wants_gpus = hardware.prefers_gpus(kind_of(nest, machine)) and may_use_gpus(nest)
    if wants_gpus and not frame.obstacle():
        chosen = _spread_over_gpus(start(hardware.gpus), judge, machine, hardware)[0].nest
        if not (hardware.gpus and lowering_of(chosen, hardware).obstacle):
            return chosen
    return _on_cpus(start(hardware.ranks), judge, machine, hardware)


def _on_cpus(
    start: Schedule, judge: DenseJudge | FrameJudge, machine: Machine | None, hardware: Hardware
) -> Nest:
    nest = start.nest
    points = _points(nest, machine, hardware)
    if points is None:
        points = worthwhile_points(judge.estimator.seconds_in_one_memory({}), hardware)
        grid = grids.factorings(nest.cuttable, points, judge.shared)[0]
        return distributed(start, grid).nest

    options = judge.options(start, points)
    chosen = distributed(start, options[0])
    if hardware.ranks > 1:
        memory = hardware.memory // max(points, hardware.ranks)
        lean = _lean(chosen, points) if hardware.is_direct else None
        fits = lean and lean.cost().peak_bytes <= memory
        chosen = lean if lean and fits else _fitted(start, options, memory)
    if machine is None and points < hardware.processors:
        chosen = parallelized(chosen)
    return chosen.nest


def _on_gpus(
    start: Schedule, judge: DenseJudge, machine: Machine | None, hardware: Hardware
) -> Nest:
    chosen, grid = _spread_over_gpus(start, judge, machine, hardware)
    return (streamed(chosen, cuts_of(grid), hardware) if hardware.gpus else chosen).nest


def _spread_over_gpus(
    start: Schedule, judge: DenseJudge | FrameJudge, machine: Machine | None, hardware: Hardware
) -> tuple[Schedule, Grid]:
    """Each GPU has a memory of its own, as a rank does."""
    count = max(hardware.gpus, 1)
    sizes = [one.size for one in ([machine] if machine else machines_of(start.nest))]
    points = max(sizes, default=count)
    if not sizes and hardware.ranks == 1:
        cores = replace(hardware, processors=count * _CORES_PER_GPU)
        seconds = judge.estimator.seconds_in_one_memory({})
        points = max(worthwhile_points(seconds, cores) // _CORES_PER_GPU, 1)
    elif not machine:
        points = max(points, count)
    grid = judge.options(start, points)[0]
    return _of_kind(distributed(start, grid), kind_of(start.nest, machine)), grid


def _of_kind(schedule: Schedule, kind: Kind | None) -> Schedule:
    """A kind is said by a machine, so a schedule with none gets one of one point."""
    if kind is None:
        return schedule
    if schedule.nest.machine is None:
        schedule = distributed(schedule, ((schedule.loops[0], 1),))
    machine = Machine(*schedule.nest.grid, kind=kind)
    return Schedule(replace(schedule.nest, machine=machine), schedule.tensors)


def _lean(schedule: Schedule, points: int) -> Schedule:
    """In the fewest chunks with which a point holds little of what others own, if any do that."""
    nest = schedule.nest
    sizes = (math.prod(x.shape) * x.dtype.itemsize for x in nest.statement.operands)
    room = most_exchanged(max(sizes), points, is_one_pass=_is_one_pass(nest))
    held = exchanged_bytes(lower(nest))
    if held <= room:
        return schedule
    found = [(held, 0, schedule)]
    # Chunks of an outer loop are the longest runs.
    for loop in nest.cuttable:
        last = held
        for cut in islice(chunked(schedule, loop), 1, None):
            if (size := exchanged_bytes(lower(cut.nest))) > _LEAST_GAIN * last:
                break
            found.append((max(last := size, room), cut.nest.extents[cut.nest.step_loops[0]], cut))
            if size <= room:
                break
    return min(found, key=lambda one: one[:2])[2]


def _is_one_pass(nest: Nest) -> bool:
    """Whether it takes no more iterations than its largest tensor has elements."""
    statement = nest.statement
    iterations = math.prod(n for index, n in statement.sizes if index not in statement.uncut)
    return iterations <= max(math.prod(operand.shape) for operand in statement.operands)


def _fitted(start: Schedule, options: list[Grid], memory: int) -> Schedule:
    """The first grid that fits in a point's memory, in its fewest chunks. Else the smallest."""
    tried: list[tuple[int, int, Schedule]] = []
    for grid in options:
        for schedule in chunked(distributed(start, grid)):
            tried.append((schedule.cost().peak_bytes, len(tried), schedule))
            if tried[-1][0] <= memory:
                return schedule
    return min(tried)[2]
