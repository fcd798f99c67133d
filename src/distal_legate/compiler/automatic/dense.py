"""Judges the grids for a dense statement."""

import math
from dataclasses import replace

from distal_legate.compiler.automatic import grids
from distal_legate.compiler.automatic.commands import distributed
from distal_legate.compiler.automatic.estimates import IDLE_SHARE, Cuts, Estimator
from distal_legate.compiler.automatic.grids import Grid, cuts_of
from distal_legate.compiler.schedule import Schedule
from distal_legate.notation.distribution import Layout, Partitioned
from distal_legate.notation.statement import Statement
from distal_legate.planning.cost import bytes_moved
from distal_legate.planning.plan import lower
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import home_of
from distal_legate.storage.shares import shares_of

_MOST_FACTORINGS = 6
#: Bounds the search of smaller grids, each of which costs about the square of the indices.
_IDLE_EFFORT = 2048


class DenseJudge:
    def __init__(self, statement: Statement, hardware: Hardware) -> None:
        self.estimator, self._hardware = Estimator(statement, hardware), hardware

    def shared(self, cuts: Cuts) -> float:
        """For cores that share a memory. Less is better."""
        return self.estimator.seconds_in_one_memory(cuts)

    def options(self, start: Schedule, points: int) -> list[Grid]:
        """In order of their traffic from where the operands live."""
        statement, placed = start.nest.statement, dict(start.nest.placed)
        operands = tuple(
            replace(one, distribution=one.distribution or placed.get(slot))
            for slot, one in enumerate(statement.operands)
        )
        found = _balanced(Estimator(replace(statement, operands=operands), self._hardware), points)
        found = [grid for grid in found if _gives_boxes(grid, self._hardware)] or found
        if any(operand.distribution for operand in operands):
            found.sort(key=lambda grid: bytes_moved(lower(distributed(start, grid).nest)))
        return found


def _gives_boxes(grid: Grid, hardware: Hardware) -> bool:
    """Whether each rank's points make one box of the grid."""
    extents = tuple(n for _, n in grid)
    if hardware.ranks == 1 or hardware.gpus or len(extents) < 2:
        return True
    layout = Layout(extents, tuple(map(Partitioned, range(len(extents)))))
    return shares_of(home_of(layout, extents), hardware) is not None


def _balanced(estimator: Estimator, points: int) -> list[Grid]:
    """Balanced grids, or if there are none the best balanced, in order of their least traffic."""
    statement = estimator.statement

    def score(cuts: Cuts, among: int = 0) -> tuple[float, float, float]:
        among = among or math.prod(cuts.values())
        excess = 0 if estimator.is_balanced(cuts, among) else estimator.flops(cuts) * among
        return excess, estimator.traffic(cuts), estimator.seconds_in_one_memory(cuts)

    def whole_score(grid: Grid) -> tuple[float, float, float]:
        return score(cuts_of(grid), points)

    found = grids.factorings(estimator.cuttable, points, score)[:_MOST_FACTORINGS]
    idle = min(int(IDLE_SHARE * points), _IDLE_EFFORT // len(statement.indices) ** 2)
    fewer = range(points - idle, points)
    smaller = (
        grid for n in fewer for grid in grids.factorings(estimator.cuttable, n, score, beam=3)
    )
    found += sorted(smaller, key=whole_score)[:_MOST_FACTORINGS]
    uses = [
        use
        for use in (*estimator.writes, *estimator.reads)
        if statement.operands[use.slot].distribution
    ]
    if uses:
        found = [order for grid in found for order in grids.orders(grid)]
    for use in uses:
        still = grids.standing_still(estimator, use, score)[:_MOST_FACTORINGS]
        found += [grid for grid in still if math.prod(n for _, n in grid) == points]
    found = sorted(dict.fromkeys(found), key=whole_score)
    return [grid for grid in found if whole_score(grid)[0] == whole_score(found[0])[0]]
