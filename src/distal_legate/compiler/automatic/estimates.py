"""Quick estimates for a way of cutting the indices, from the size of one block alone."""

import math
from collections.abc import Mapping

from distal_legate.notation.index import Index, distinct
from distal_legate.notation.statement import Statement, Use
from distal_legate.planning.accesses import functions_of, reads_of, targets_of
from distal_legate.storage.hardware import Hardware

#: Into how many pieces each index is cut.
Cuts = Mapping[Index, int]

#: No point may have more than this many times an even share of the flops, where extents allow.
BALANCE = 1.25
#: This share of the points may idle, if a smaller grid fits the extents better.
IDLE_SHARE = 0.03

# One core's rates. Only their proportions, and the time of a launch, decide anything.
_FLOP_SECONDS = 1e-11
_BYTE_SECONDS = 4e-11
#: A run of consecutive bytes takes as long as this many more.
_RUN_BYTES = 1024
_ANY = Hardware()


def worthwhile_points(seconds: float, hardware: Hardware) -> int:
    """Tasks start one after another, so a small statement is faster on fewer cores."""
    return max(1, min(hardware.processors, round(math.sqrt(2 * seconds / hardware.launch_seconds))))


class Estimator:
    def __init__(self, statement: Statement, hardware: Hardware = _ANY) -> None:
        self.statement, self._launch_seconds = statement, hardware.launch_seconds
        self.extents = {index: max(extent, 1) for index, extent in statement.sizes}
        products = list(statement.products())
        self._spaces = [distinct((*into.indices, *term.indices)) for term, into, _ in products]
        self._functions = [call.indices for term, _, _ in products for call in functions_of(term)]
        self.reads = reads_of(statement)
        self.writes = [target.use for target in targets_of(statement)]
        self.cuttable = [index for index in statement.indices if index not in statement.uncut]

    def flops(self, cuts: Cuts) -> int:
        """At the busiest point."""
        products = sum(self._block(space, cuts) for space in self._spaces)
        return 2 * products + sum(self._block(space, cuts) for space in self._functions)

    def is_balanced(self, cuts: Cuts, points: int) -> bool:
        return self.flops(cuts) * points <= BALANCE * self.flops({})

    def box_bytes(self, use: Use, cuts: Cuts) -> int:
        return self._block(use.indices, cuts) * self.statement.operands[use.slot].dtype.itemsize

    def traffic(self, cuts: Cuts) -> float:
        """The bytes that must move even if each tensor starts in the best place for these cuts."""
        busy = {i: -(-self.extents[i] // self._block((i,), cuts)) for i in cuts}
        return sum(
            self.box_bytes(use, {})
            * (math.prod(n for i, n in busy.items() if i not in use.indices) - 1)
            for use in (*self.writes, *self.reads)
        )

    def seconds_in_one_memory(self, cuts: Cuts) -> float:
        """Cores share the operands, so what counts is how much each reads, and in what runs."""
        moved = sum(
            self.box_bytes(use, cuts) * (1 + _RUN_BYTES / self._run(use, cuts))
            for use in (*self.writes, *self.reads)
        )
        seconds = self.flops(cuts) * _FLOP_SECONDS + moved * _BYTE_SECONDS
        for use in self.writes:
            if (partials := math.prod(n for i, n in cuts.items() if i not in use.indices)) > 1:
                adding = 4 * partials * self.box_bytes(use, cuts) * _BYTE_SECONDS
                seconds += self._launch_seconds + adding
        return seconds

    def _block(self, indices: tuple[Index, ...], cuts: Cuts) -> int:
        return math.prod(-(-self.extents[index] // cuts.get(index, 1)) for index in indices)

    def _run(self, use: Use, cuts: Cuts) -> int:
        run = self.statement.operands[use.slot].dtype.itemsize
        for index in reversed(use.axes):
            run *= self._block((index,), cuts)
            if cuts.get(index, 1) > 1:
                break
        return run
