"""One diagonal block of the matrix, and where its rows and columns lie."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.linalg.grid.layout import Layers, below
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Stage
from distal_legate.storage.boxes import Ints

#: What tasks keep on their rank, for a later task of the same point or for the caller.
Notes: TypeAlias = dict[Any, Any]


class Step:
    """Its spans are of each point's own rows and columns."""

    def __init__(self, layers: Layers, top: int, notes: Notes) -> None:
        self.layers, self.top, self.notes = layers, top, notes
        self.width = min(layers.block, layers.rank - top)
        #: All the rows or columns of the diagonal block, in a buffer.
        self.across = AxisSpan(0, self.width)
        self.x, self.y, self.z = x, y, _ = layers.coordinates
        self.grid_row = top // layers.block % layers.grid[0]
        self.in_row, self.in_column = x == self.grid_row, y == top // layers.block % layers.grid[1]
        self.is_corner = self.in_row & self.in_column & (self.z == 0)
        end = top + self.width
        self.rows, self.columns = self.rows_of(top, end), self.columns_of(top, end)
        self.below = self.rows_of(end, layers.shape[0])
        #: The columns after the block: with the sides, without them, and the next panel's.
        self.right = self.columns_of(end, layers.shape[1])
        self.within = self.columns_of(end, layers.width)
        self.ahead = self.columns_of(end, min(end + layers.block, layers.rank))
        self.panel = AxisSpan(self.rows.lo, self.below.hi)
        #: The rows of the panel that each layer factors. The first has the diagonal block's.
        self.panel_share = self.panel.piece(
            self.z, np.maximum(-(-self.panel.size // layers.grid[2]), layers.block)
        )
        #: The next panel is factored while this one is still in use.
        self.lower_buffer = f"lower {top // layers.block % 2}"

    def rows_of(self, start: int, stop: int) -> AxisSpan:
        return AxisSpan(*(below(self.layers.rows, self.x, edge) for edge in (start, stop)))

    def columns_of(self, start: int, stop: int) -> AxisSpan:
        return AxisSpan(*(below(self.layers.columns, self.y, edge) for edge in (start, stop)))

    def square(self, buffer: str, where: Any) -> BufferPart:
        """A matrix of the diagonal block's size, for one point to write."""
        return BufferPart(buffer, (0, self.across, self.across), where)

    def note_diagonal(self, block: Any) -> None:
        self.notes["diagonal", self.top] = block.diagonal().copy()


class Pivoted(NamedTuple):
    """Stages that can be planned only once a step's pivots are known.

    What they leave for later stages to read lies in the same boxes whatever the pivots are.
    """

    step: Step
    stages: Callable[[Ints], list[Stage]]


def steps_of(layers: Layers, notes: Notes) -> list[Step]:
    return [Step(layers, top, notes) for top in range(0, layers.rank, layers.block)]


class Exchange:
    """The pivot rows go to the top, and the rows that they displace take their places."""

    def __init__(self, step: Step, pivots: Ints) -> None:
        self._step, self.pivots = step, pivots
        end = step.top + step.width
        #: Pivot rows travel in this order, and `sent` is each point's range of it.
        self.order, self.sent = self._by_owner(pivots)
        vacated = pivots[pivots >= end]
        order, self.received = self._by_owner(vacated)
        self.vacated = vacated[order]
        #: Counted from the top, in the order of the places that they go to.
        self.displaced = np.setdiff1d(np.arange(step.width), pivots - step.top, assume_unique=True)

    def apply(self, permutation: Ints) -> None:
        top = self._step.top
        risen = permutation[self.pivots]
        permutation[self.vacated] = permutation[top + self.displaced]
        permutation[top : top + len(risen)] = risen

    def _by_owner(self, positions: Ints) -> tuple[Ints, AxisSpan]:
        owners, x = self._step.layers.rows.piece_of(positions), self._step.x
        order = np.argsort(owners, kind="stable")
        ends: list[Any] = [np.searchsorted(owners[order], edge) for edge in (x, x + 1)]
        return order, AxisSpan(*ends)
