"""Schedules statements that have packed or cyclic tensors."""

import math
from dataclasses import replace
from functools import lru_cache

from distal_legate.auto import grids, scheduler
from distal_legate.auto.commands import chunked, distributed, parallelized
from distal_legate.auto.estimates import Cuts, Estimator
from distal_legate.notation.machine import Machine
from distal_legate.packing.arrangement import is_arranged
from distal_legate.packing.frames import frame_of, with_bundles
from distal_legate.packing.planning import plan_of
from distal_legate.planning.cost import cost_of
from distal_legate.planning.hardware import Hardware
from distal_legate.planning.network import Network
from distal_legate.runtime import access, config
from distal_legate.schedule import Schedule
from distal_legate.scheduling.nest import Nest

#: What unpacking or packing a byte adds to reading it.
_UNPACKING_SECONDS = 1e-10
_MOST_OPTIONS = 4


def automatic(schedule: Schedule, machine: Machine | None = None) -> Schedule:
    """Schedule a statement for `machine.size` points.

    By default that is the largest machine that an operand lives on, or else the hardware.
    """
    if not any(map(is_arranged, schedule.nest.statement.operands)):
        return scheduler.automatic(schedule, machine)
    hardware = access.hardware()
    memory = config.memory_budget() if hardware.ranks > 1 else None
    return Schedule(_scheduled(schedule.nest, machine, hardware, memory), schedule.tensors)


@lru_cache(maxsize=1024)
def _scheduled(nest: Nest, machine: Machine | None, hardware: Hardware, memory: int | None) -> Nest:
    nest = with_bundles(nest.statement)
    frame = frame_of(nest)
    if frame.is_direct:
        stored = Schedule(frame.nest, frame.nest.statement.operands)
        return replace(scheduler.automatic(stored, machine).nest, statement=nest.statement)

    start, estimator = Schedule(nest, nest.statement.operands), Estimator(frame.nest.statement)
    # Cuts of two indices of one group would leave some points with only mirror images.
    trailing = {index for chain in frame.chains for index in chain.indices[1:]}
    loops = [loop for loop in nest.loops if loop not in trailing] or nest.loops

    def seconds(cuts: Cuts) -> float:
        copied = (use for use, view in frame.views.items() if not view.is_slice)
        unpacking = sum(estimator.box_bytes(use, cuts) for use in copied) * _UNPACKING_SECONDS
        return estimator.seconds_in_one_memory(cuts) + unpacking

    homes = [o.distribution.machine for o in nest.statement.operands if o.distribution]
    largest = machine or max(homes, key=lambda home: home.size, default=Machine(1))
    if hardware.ranks == 1 and not machine and (not homes or largest.size < hardware.processors):
        points = estimator.worthwhile_points(hardware.processors)
        return distributed(start, grids.factorings(loops, points, seconds)[0]).nest

    def score(cuts: Cuts) -> tuple[float, float, float]:
        is_balanced = estimator.is_balanced(cuts, math.prod(cuts.values()))
        return estimator.flops(cuts) * (not is_balanced), estimator.traffic(cuts), seconds(cuts)

    points = largest.size if machine or homes else hardware.processors
    options = grids.factorings(loops, points, score)[:_MOST_OPTIONS]
    options = [order for grid in options for order in list(grids.orders(grid))[:2]]
    for use in (use for use, view in frame.views.items() if view.is_direct):
        still = grids.standing_still(estimator, use, score)[:1]
        options += [
            g for g in still if math.prod(n for _, n in g) == points and {*dict(g)} <= {*loops}
        ]
    schedules = {grid: distributed(start, grid) for grid in options}
    best = min(options, key=lambda g: (score(grids.cuts_of(g))[0], _traffic(schedules[g].nest)))
    chosen = schedules[best]
    if memory is not None:
        chosen = _fitted(chosen, memory * hardware.ranks // max(points, hardware.ranks))
    return (parallelized(chosen) if not machine and points < hardware.processors else chosen).nest


def _traffic(nest: Nest) -> int:
    return cost_of(plan_of(frame_of(nest)).plan, Network()).bytes_moved


def _fitted(schedule: Schedule, memory: int) -> Schedule:
    """In the fewest chunks that fit in a point's memory. Else in those that take least."""
    tried = []
    for option in chunked(schedule):
        tried.append((option.cost().peak_bytes, len(tried), option))
        if tried[-1][0] <= memory:
            break
    return min(tried)[2]
