"""The picture of a sparse tensor: its pattern coloured by piece, beside the pieces' sizes."""

import math
from typing import Any, NamedTuple

import numpy as np

from distal_legate.display.bars import imbalance_text, paint_bars
from distal_legate.display.ownership import Holders, axis_names
from distal_legate.display.picture import Content
from distal_legate.display.text import count_text, grid_text
from distal_legate.notation.distribution import Partitioned, Shared
from distal_legate.storage.boxes import Floats, Ints
from distal_legate.storage.homes import home_of
from distal_legate.storage.sparse.summary import Summary
from distal_legate.tensor.tensor import Tensor

#: Along an axis. Any more, and a cell with one value in it could not be seen.
_MOST_CELLS = 80
_MOST_VALUES = 1 << 18


class Cells(NamedTuple):
    """For each cell, the values in it, and the point that owns most of them, or -1."""

    values: Ints
    owner: Ints
    is_mixed: bool


def pattern_content(tensor: Tensor) -> Content:
    if not tensor.nnz and not tensor.distribution:
        return Content(repr(tensor))
    pattern = Pattern(tensor)
    table = pattern.holders.table()
    if not tensor.nnz:
        return Content(repr(tensor), table)
    cells = pattern.cells()
    return Content(
        repr(tensor), table, lambda figure: pattern.paint(figure, cells), pattern.legend(cells)
    )


class Pattern:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.names = tensor, axis_names(tensor)
        self.summary: Summary = tensor.contents.pattern.summary()
        order, where = self.summary.forest.format.order, tensor.distribution
        spans = [one.spans[-1] for one in self.summary.owned(where.layout)] if where else None
        self.starts, self.ends = np.array(spans or [(0, tensor.nnz)], np.int64).T
        self.holders = Holders.of(tensor, self.ends - self.starts, self._share)
        rules = where.layout.rules if where else ()
        cut = {r.axis for r in rules if isinstance(r, Partitioned) and not isinstance(r, Shared)}
        #: The axes that are drawn: those that are cut, and then those that are stored first.
        self.axes = sorted(sorted(order, key=lambda axis: axis not in cut)[:2])
        self.extents = [tensor.shape[axis] for axis in self.axes]
        tile = (
            home_of(where.layout, tensor.shape).tiles.extents.max(axis=0) if where else tensor.shape
        )
        self.widths = [_cell_width(tensor.shape[axis], int(tile[axis])) for axis in self.axes]

    def cells(self) -> Cells:
        positions, points = np.arange(min(self.tensor.nnz, _MOST_VALUES)), len(self.starts)
        if len(positions) < self.tensor.nnz:
            # At random, since an even stride could miss a whole diagonal.
            positions = np.unique(
                np.random.default_rng(0).integers(self.tensor.nnz, size=_MOST_VALUES)
            )
        originals = np.flatnonzero(self.holders.original == np.arange(points))
        originals = originals[np.argsort(self.starts[originals])]
        owner = originals[np.searchsorted(self.starts[originals], positions, "right") - 1]
        grid = [
            math.ceil(n / width - 1e-9) for n, width in zip(self.extents, self.widths, strict=True)
        ]
        places = (self._entries(positions)[:, self.axes] + 0.5) // self.widths
        cell = np.ravel_multi_index(places.astype(np.int64).T, grid, "clip")
        pairs, counts = np.unique(cell * points + owner, return_counts=True)
        at, owner = np.divmod(pairs[np.lexsort([-counts, pairs // points])], points)
        used, most = np.unique(at, return_index=True)
        owners = np.full(np.prod(grid), -1)
        owners[used] = owner[most]
        count = np.bincount(cell, minlength=len(owners))
        return Cells(count.reshape(-1, grid[-1]), owners.reshape(-1, grid[-1]), len(at) > len(used))

    def legend(self, cells: Cells) -> str:
        parts = ["Each stored value has the colour of its point."] * bool(self.tensor.distribution)
        if max(self.widths) > 1 or self.tensor.ndim > 2:
            hidden = [name for axis, name in enumerate(self.names) if axis not in self.axes]
            sides = grid_text(map(count_text, self.widths))
            parts += [
                f"A cell is {sides} elements{' and all of ' * bool(hidden)}{', '.join(hidden)},"
            ]
            parts += ["and is stronger where more are stored."]
        if cells.is_mixed:
            parts += ["Where points share a cell, it has the colour of the one with most."]
        if self.tensor.nnz > _MOST_VALUES:
            parts += [f"A sample of {cells.values.sum():,} values is drawn."]
        if self.tensor.distribution:
            parts += [
                f"The fullest point has {imbalance_text(self.holders.sizes)}, which is dashed."
            ]
        return " ".join(parts)

    def paint(self, figure: Any, cells: Cells) -> None:
        holders, is_matrix = self.holders, len(self.axes) == 2
        sides = np.array(self.extents[::-1], float)
        inches = 3 * (sides / sides.max()).clip(min=0.4) if is_matrix else np.array([4, 0.4])
        widths = [inches[0] + 0.9, *[3.2] * bool(self.tensor.distribution)]
        figure.set_size_inches(sum(widths), max(inches[1] + 0.6, 2.8 * (len(widths) > 1)))
        axes, *beside = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
        colours = holders.sheet.colours[cells.owner]
        colours[..., 3] = _opacities(cells.values)
        # In units of cells, since an extent can be too large to draw with.
        x, *y = (n / width for n, width in zip(self.extents[::-1], self.widths[::-1], strict=True))
        axes.imshow(colours, extent=(0, colours.shape[1], len(colours), 0), interpolation="nearest")
        axes.set(
            xlim=(0, x), ylim=(*(y or [1]), 0), aspect="auto", box_aspect=inches[1] / inches[0]
        )
        axes.spines[:].set_visible(True)
        axes.set_xticks([0, x], ["0", count_text(self.extents[-1])])
        axes.set_yticks([0, *y] * is_matrix, ["0", count_text(self.extents[0])] * is_matrix)
        axes.set_xlabel(self.names[self.axes[-1]], labelpad=-8)
        axes.set_ylabel(self.names[self.axes[0]] * is_matrix, rotation=0, ha="right", va="center")
        axes.yaxis.set_label_coords(-0.03, 0.5)
        for bars in beside:
            fills = holders.sheet.colours[holders.original]
            paint_bars(bars, holders.sheet, holders.sizes, fills, count_text)
            bars.set_title("values at each point", loc="left")

    def _entries(self, positions: Ints) -> Ints:
        """A row of coordinates for each position."""
        return self.summary.at(positions).T

    def _share(self, point: int) -> str:
        first, last = self._entries(np.array([self.starts[point], self.ends[point] - 1])).tolist()
        return f"{first} to {last}"


def _cell_width(extent: int, tile: int) -> float:
    """It divides a tile if it can, so that a straight cut is drawn straight."""
    width = -(-extent // _MOST_CELLS)
    return tile / -(-tile // width) if tile > width else width


def _opacities(count: Ints) -> Floats:
    """Full in the fullest cell. Small differences stay small, so that lone values can be seen."""
    weakness = np.log(count.max() / count.clip(min=1)) / np.log(max(count.max(), 100))
    return (1 - 0.65 * weakness) * (count > 0)
