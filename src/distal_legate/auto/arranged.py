"""Schedules statements that have packed or cyclic tensors."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from distal_legate.auto import grids, scheduler
from distal_legate.auto.commands import chunked, distributed, parallelized
from distal_legate.auto.estimates import Cuts, Estimator, worthwhile_points
from distal_legate.auto.grids import Grid
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import Statement
from distal_legate.packing.arrangement import is_arranged
from distal_legate.packing.frames import Frame, frame_of, with_bundles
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
    statement = schedule.nest.statement
    if statement.is_sparse or not any(map(is_arranged, statement.operands)):
        return scheduler.automatic(schedule, machine)
    hardware = access.hardware()
    memory = config.memory_budget() if hardware.ranks > 1 else None
    chosen = Schedule(_scheduled(schedule.nest, machine, hardware, memory), schedule.tensors)
    return scheduler.of_kind(chosen, machine.kind if machine else None)


@lru_cache(maxsize=1024)
def _scheduled(nest: Nest, machine: Machine | None, hardware: Hardware, memory: int | None) -> Nest:
    nest = with_bundles(replace(nest, statement=replace(nest.statement, is_automatic=True)))
    frame, operands = frame_of(nest), nest.statement.operands
    if frame.is_direct:
        stored = Schedule(frame.nest, frame.nest.statement.operands)
        return replace(scheduler.automatic(stored, machine).nest, statement=nest.statement)

    start, judge = Schedule(nest, operands), _Judge(frame)
    sizes = [operand.distribution.machine.size for operand in operands if operand.distribution]
    points = machine.size if machine else max(sizes, default=hardware.processors)
    if hardware.ranks == 1 and not machine and (not sizes or points < hardware.processors):
        points = worthwhile_points(judge.estimator.seconds_in_one_memory({}), hardware.processors)
        return distributed(start, grids.factorings(nest.loops, points, judge.shared)[0]).nest

    options = [distributed(start, grid) for grid in judge.options(nest.statement, points)]
    chosen = min(options, key=_traffic)
    if memory is not None:
        chosen = _fitted(chosen, memory * hardware.ranks // max(points, hardware.ranks))
    return (parallelized(chosen) if not machine and points < hardware.processors else chosen).nest


class _Judge:
    """Scores the cuts of a frame that unpacks blocks. Less is better."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.estimator = frame, Estimator(frame.nest.statement)

    def shared(self, cuts: Cuts) -> tuple[int, float]:
        """For cores that share a memory."""
        estimator, chains = self.estimator, self.frame.chains
        copied = (use for use, view in self.frame.views.items() if not view.is_slice)
        size = sum(estimator.box_bytes(use, cuts) for use in copied)
        if any(index in cuts for chain in chains for index in chain.indices[1:]):
            # The points' parts of the store then interleave, and must be added up.
            size += estimator.box_bytes(estimator.statement.target, {})
        # Blocks of two indices of a group would leave some points with only mirror images.
        idling = sum(len(cuts.keys() & chain.natural) > 1 for chain in chains)
        return idling, estimator.seconds_in_one_memory(cuts) + size * _UNPACKING_SECONDS

    def apart(self, cuts: Cuts) -> tuple[int, int, float, float]:
        estimator, (idling, seconds) = self.estimator, self.shared(cuts)
        is_balanced = estimator.is_balanced(cuts, math.prod(cuts.values()))
        return idling, estimator.flops(cuts) * (not is_balanced), estimator.traffic(cuts), seconds

    def options(self, statement: Statement, points: int) -> list[Grid]:
        """The best balanced grids, among them those on which a tensor is used where it lies."""
        best = grids.factorings(self.frame.nest.loops, points, self.apart)[:_MOST_OPTIONS]
        found = [order for grid in best for order in islice(grids.orders(grid), 2)]
        # Only the user's statement says how a group that the loops split is distributed.
        estimator = self.estimator if statement.bundles else Estimator(statement)
        for use in (estimator.statement.target, *estimator.reads):
            still = grids.standing_still(estimator, use, self.apart)[:1]
            found += [grid for grid in still if math.prod(n for _, n in grid) == points]
        ranks = {grid: self.apart(grids.cuts_of(grid))[:2] for grid in found}
        return [grid for grid, rank in ranks.items() if rank == min(ranks.values())]


def _traffic(schedule: Schedule) -> int:
    return cost_of(plan_of(frame_of(schedule.nest)).plan, Network()).bytes_moved


def _fitted(schedule: Schedule, memory: int) -> Schedule:
    """In the fewest chunks that fit in a point's memory. Else in those that take least."""
    tried: list[tuple[int, int, Schedule]] = []
    for option in chunked(schedule):
        tried.append((option.cost().peak_bytes, len(tried), option))
        if tried[-1][0] <= memory:
            break
    return min(tried)[2]
