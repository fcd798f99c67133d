"""Chooses a grid for a statement, and chunks if memory needs them."""

import math
from dataclasses import replace
from functools import lru_cache

from distal_legate.auto import grids
from distal_legate.auto.commands import chunked, distributed, parallelized
from distal_legate.auto.estimates import IDLE_SHARE, Cuts, Estimator, worthwhile_points
from distal_legate.auto.grids import Grid, cuts_of
from distal_legate.auto.sparse import sparse_schedule
from distal_legate.auto.streaming import streamed
from distal_legate.auto.traffic import launch_traffic
from distal_legate.notation.machine import Kind, Machine
from distal_legate.planning.devices import kind_of, memories_of
from distal_legate.planning.hardware import Hardware
from distal_legate.planning.plan import machines_of
from distal_legate.runtime import access, config
from distal_legate.schedule import Schedule
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.temporaries import precompute_pairs
from distal_legate.sparse_kernel.choice import runs_on_gpus

_MOST_FACTORINGS = 6
#: Bounds the search of smaller grids, each of which costs about the square of the indices.
_IDLE_EFFORT = 2048
#: A statement that is worth this many cores is worth one GPU.
_CORES_PER_GPU = 10


def automatic(schedule: Schedule, machine: Machine | None = None) -> Schedule:
    """Schedule a statement for `machine.size` points.

    By default that is the largest machine that an operand lives on, or else the hardware.
    """
    hardware = access.hardware()
    if schedule.nest.statement.is_sparse:
        return _sparse(schedule, machine, hardware)
    memory = config.memory_budget() if hardware.ranks > 1 else None
    return Schedule(_scheduled(schedule.nest, machine, hardware, memory), schedule.tensors)


def _sparse(schedule: Schedule, machine: Machine | None, hardware: Hardware) -> Schedule:
    """With a point for each GPU, if the statement then runs on them."""
    nest, kind = schedule.nest, kind_of(schedule.nest, machine)
    if hardware.gpus and hardware.prefers_gpus(kind):
        points = _points(nest, machine, memories_of(hardware)) or 1
        chosen = of_kind(sparse_schedule(schedule, points, hardware), kind)
        if runs_on_gpus(chosen.nest, chosen.tensors, hardware):
            return chosen
    return of_kind(sparse_schedule(schedule, _points(nest, machine, hardware), hardware), kind)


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
def _scheduled(nest: Nest, machine: Machine | None, hardware: Hardware, memory: int | None) -> Nest:
    # Operands stand in for the tensors, so that the cache keeps none alive.
    start = Schedule(precompute_pairs(nest), nest.statement.operands)
    estimator = Estimator(start.nest.statement)
    if not nest.loops:
        return start.nest
    kind = kind_of(nest, machine)
    if hardware.prefers_gpus(kind):
        return _on_gpus(start, estimator, machine, hardware)
    chosen = _on_cpus(start, estimator, machine, hardware, memory)
    return of_kind(Schedule(chosen, start.tensors), kind).nest


def _on_cpus(
    start: Schedule,
    estimator: Estimator,
    machine: Machine | None,
    hardware: Hardware,
    memory: int | None,
) -> Nest:
    nest = start.nest
    points = _points(nest, machine, hardware)
    if points is None:
        points = worthwhile_points(estimator.seconds_in_one_memory({}), hardware.processors)
        grid = grids.factorings(nest.loops, points, estimator.seconds_in_one_memory)[0]
        return distributed(start, grid).nest

    options = _by_traffic(start, _options(estimator, points))
    chosen = distributed(start, options[0])
    if memory is not None:
        chosen = _fitted(start, options, memory * hardware.ranks // max(points, hardware.ranks))
    if machine is None and points < hardware.processors:
        chosen = parallelized(chosen)
    return chosen.nest


def _on_gpus(
    start: Schedule, estimator: Estimator, machine: Machine | None, hardware: Hardware
) -> Nest:
    """Each GPU has a memory of its own, as a rank does."""
    count = max(hardware.gpus, 1)
    sizes = [one.size for one in ([machine] if machine else machines_of(start.nest))]
    points = max(sizes, default=count)
    if not sizes and hardware.ranks == 1:
        points = max(
            worthwhile_points(estimator.seconds_in_one_memory({}), count * _CORES_PER_GPU)
            // _CORES_PER_GPU,
            1,
        )
    elif not machine:
        points = max(points, count)
    grid = _by_traffic(start, _options(estimator, points))[0]
    chosen = of_kind(distributed(start, grid), kind_of(start.nest, machine))
    return (streamed(chosen, cuts_of(grid), hardware) if hardware.gpus else chosen).nest


def of_kind(schedule: Schedule, kind: Kind | None) -> Schedule:
    """A kind is said by a machine, so a schedule with none gets one of one point."""
    if kind is None:
        return schedule
    if schedule.nest.machine is None:
        schedule = distributed(schedule, ((schedule.loops[0], 1),))
    machine = Machine(*schedule.nest.grid, kind=kind)
    return Schedule(replace(schedule.nest, machine=machine), schedule.tensors)


def _by_traffic(start: Schedule, options: list[Grid]) -> list[Grid]:
    if any(operand.distribution for operand in start.nest.statement.operands):
        options.sort(key=lambda grid: launch_traffic(distributed(start, grid).nest))
    return options


def _options(estimator: Estimator, points: int) -> list[Grid]:
    """Balanced grids, or if there are none the best balanced, in order of their least traffic."""
    statement = estimator.statement

    def score(cuts: Cuts, among: int = 0) -> tuple[float, float, float]:
        among = among or math.prod(cuts.values())
        excess = 0 if estimator.is_balanced(cuts, among) else estimator.flops(cuts) * among
        return excess, estimator.traffic(cuts), estimator.seconds_in_one_memory(cuts)

    def whole_score(grid: Grid) -> tuple[float, float, float]:
        return score(cuts_of(grid), points)

    found = grids.factorings(statement.indices, points, score)[:_MOST_FACTORINGS]
    idle = min(int(IDLE_SHARE * points), _IDLE_EFFORT // len(statement.indices) ** 2)
    fewer = range(points - idle, points)
    smaller = (
        grid for n in fewer for grid in grids.factorings(statement.indices, n, score, beam=3)
    )
    found += sorted(smaller, key=whole_score)[:_MOST_FACTORINGS]
    uses = [
        use
        for use in (statement.target, *estimator.reads)
        if statement.operands[use.slot].distribution
    ]
    if uses:
        found = [order for grid in found for order in grids.orders(grid)]
    for use in uses:
        still = grids.standing_still(estimator, use, score)[:_MOST_FACTORINGS]
        found += [grid for grid in still if math.prod(n for _, n in grid) == points]
    found = sorted(dict.fromkeys(found), key=whole_score)
    return [grid for grid in found if whole_score(grid)[0] == whole_score(found[0])[0]]


def _fitted(start: Schedule, options: list[Grid], memory: int) -> Schedule:
    """The first grid that fits in a point's memory, in its fewest chunks. Else the smallest."""
    tried: list[tuple[int, int, Schedule]] = []
    for grid in options:
        for schedule in chunked(distributed(start, grid)):
            tried.append((schedule.cost().peak_bytes, len(tried), schedule))
            if tried[-1][0] <= memory:
                return schedule
    return min(tried)[2]
