"""One diagonal block of the matrix, and where its rows and columns lie."""

from typing import Any

import numpy as np

from distal_legate.linalg.grid.layout import Layers
from distal_legate.linalg.grid.phases import AxisSpan
from distal_legate.storage.boxes import Ints


class Step:
    """Its spans are of each point's own rows and columns."""

    def __init__(self, layers: Layers, top: int) -> None:
        self.layers, self.top = layers, top
        self.width = min(layers.block, min(layers.shape) - top)
        #: All the rows or columns of the diagonal block, in a buffer.
        self.across = AxisSpan(0, self.width)
        self.x, self.y, self.z = x, y, _ = layers.coordinates
        self.grid_row = layers.rows.owner(top)
        self.in_row, self.in_column = x == self.grid_row, y == layers.columns.owner(top)
        self.is_corner = self.in_row & self.in_column & (self.z == 0)
        edges = (top, top + self.width)
        self.rows = AxisSpan(*(layers.rows.below(edge, x) for edge in edges))
        self.columns = AxisSpan(*(layers.columns.below(edge, y) for edge in edges))
        self.below = AxisSpan(self.rows.hi, layers.rows.below(layers.shape[0], x))
        self.right = AxisSpan(self.columns.hi, layers.columns.below(layers.shape[1], y))
        self.panel = AxisSpan(self.rows.lo, self.below.hi)
        #: The rows of the panel that each layer factors. The first has the diagonal block's.
        self.panel_share = self.panel.piece(
            self.z, np.maximum(-(-self.panel.size // layers.grid[2]), layers.block)
        )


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
        owners, x = self._step.layers.rows.owner(positions), self._step.x
        order = np.argsort(owners, kind="stable")
        ends: list[Any] = [np.searchsorted(owners[order], edge) for edge in (x, x + 1)]
        return order, AxisSpan(*ends)
