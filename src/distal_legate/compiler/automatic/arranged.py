"""Judges the grids for a statement that unpacks blocks of packed or cyclic tensors."""

import math
from itertools import islice

from distal_legate.compiler.automatic import grids
from distal_legate.compiler.automatic.commands import distributed
from distal_legate.compiler.automatic.estimates import Cuts, Estimator
from distal_legate.compiler.automatic.grids import Grid
from distal_legate.compiler.schedule import Schedule
from distal_legate.planning.cost import bytes_moved
from distal_legate.planning.packed.frame import PackedFrame
from distal_legate.planning.plan import lower
from distal_legate.storage.hardware import Hardware

#: What unpacking or packing a byte adds to reading it.
_UNPACKING_SECONDS = 1e-10
_MOST_OPTIONS = 4


class FrameJudge:
    """Of its scores, less is better."""

    def __init__(self, frame: PackedFrame, hardware: Hardware) -> None:
        self.frame, self.estimator = frame, Estimator(frame.nest.statement, hardware)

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

    def options(self, start: Schedule, points: int) -> list[Grid]:
        """The one of least traffic, of the best balanced and those that leave a tensor still."""
        statement = start.nest.statement
        best = grids.factorings(self.frame.nest.cuttable, points, self.apart)[:_MOST_OPTIONS]
        found = [order for grid in best for order in islice(grids.orders(grid), 2)]
        # Only the user's statement says how a group that the loops split is distributed.
        estimator = self.estimator if statement.bundles else Estimator(statement)
        for use in (estimator.statement.target, *estimator.reads):
            still = grids.standing_still(estimator, use, self.apart)[:1]
            found += [grid for grid in still if math.prod(n for _, n in grid) == points]
        ranks = {grid: self.apart(grids.cuts_of(grid))[:2] for grid in found}
        balanced = (grid for grid, rank in ranks.items() if rank == min(ranks.values()))
        return [min(balanced, key=lambda grid: bytes_moved(lower(distributed(start, grid).nest)))]
