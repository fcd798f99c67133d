"""The picture of who owns what: a tensor coloured by point, beside its machine."""

import math
from typing import Any

import numpy as np

from distal_legate.display import canvas
from distal_legate.display.grids import MOST_NAMED, font_size
from distal_legate.display.ownership import Ownership
from distal_legate.display.picture import Content
from distal_legate.display.text import counted, label
from distal_legate.storage.boxes import Boxes, Floats, Ints

#: Along each of the first two axes, and in all over the later ones.
_MOST_CELLS, _MOST_SLICES = 256, 16
_MOST_TICKS = 8


def tiles_content(heading: str, ownership: Ownership, *, is_to_scale: bool = True) -> Content:
    """Unless it `is_to_scale`, the shape only counts the tiles."""
    table = ownership.holders.table(has_sizes=is_to_scale)
    if not ownership.tensor.nnz:
        return Content(heading, table)
    painter = _Painter(ownership, is_to_scale)
    return Content(heading, table, painter.paint, painter.legend())


class _Painter:
    def __init__(self, ownership: Ownership, is_to_scale: bool) -> None:
        self.ownership, self.is_to_scale = ownership, is_to_scale
        self.sheet, self.original = ownership.holders.sheet, ownership.holders.original
        self.holders = np.flatnonzero(self.original >= 0)
        self.replicas = self.holders[self.original[self.holders] != self.holders]
        self.cuts = list(map(ownership.cuts, range(len(ownership.shape))))
        self.slice_counts = [len(cuts) for cuts in self.cuts[2:]]
        self.slice_count = math.prod(self.slice_counts)

    def legend(self) -> str:
        ownership = self.ownership
        where = ownership.tensor.distribution
        parts = ["Each element has the colour of the point that owns it."] * bool(where)
        if ownership.unique_part:
            stored, size = ownership.tensor.nnz, ownership.tensor.size
            parts += [
                f"Only those with {ownership.unique_part} are stored: {stored:,} of {size:,}."
            ]
        axes = zip(ownership.axes, ownership.shown, ownership.shape, strict=True)
        if corner := [f"{name} 0:{shown}" for name, shown, extent in axes if shown < extent]:
            parts += [f"The colours repeat, so only {', '.join(corner)} is shown."]
        elif where and where.block and not self.is_to_scale:
            parts += ["A cell is a block, and the colours repeat."]
        if len(self.replicas):
            copies = len(self.holders) // (len(self.holders) - len(self.replicas))
            parts += [f"There are {copies} copies of each, at the points of one colour."]
        if empty := self.sheet.machine.size - len(self.holders):
            parts += [f"Nothing is held at {counted(empty, 'blank point')}."]
        if self.slice_count > _MOST_SLICES:
            parts += [f"{_MOST_SLICES} of {self.slice_count:,} slices are shown."]
        return " ".join(parts)

    def paint(self, figure: Any) -> None:
        slices = _spread(self.slice_count, _MOST_SLICES)
        last = self.slice_counts[-1] if self.slice_counts else 1
        across = last if 1 < last <= 4 and len(slices) <= 4 * last else min(len(slices), 4)
        down = -(-len(slices) // across)
        panel = self._proportions() * (2.6, 1.7, 1.3, 1.15)[max(across, down) - 1]
        room = (panel + np.array([0.35, 0.3 + 0.3 * bool(self.slice_counts)])) * (across, down)
        key = self.sheet.inches(3.6 if across < 3 else 3, 2.4, 0.42)
        widths = [room[0] + 0.3, *[key[0] + 0.6] * bool(self.ownership.tensor.distribution)]
        figure.set_size_inches(sum(widths), max(room[1] + 0.2, key[1] + 0.7))
        left, *beside = figure.subfigures(1, len(widths), width_ratios=widths, squeeze=False)[0]
        panels = left.subplots(down, across, squeeze=False).ravel()
        for axes, number in zip(panels, slices, strict=False):
            self._paint_slice(axes, np.unravel_index(number, self.slice_counts), panel)
            axes.label_outer()
        for axes in panels[len(slices) :]:
            axes.remove()
        for right in beside:
            self._paint_key(right.subplots(), key[0])

    def _proportions(self) -> Floats:
        """A slice's width and height, as near to the tensor's as stays readable."""
        shape = self.ownership.shape
        if len(shape) == 1:
            return np.array([1.5, 0.16])
        is_whole = self.is_to_scale and tuple(self.ownership.shown[:2]) == shape[:2]
        sides = np.array(shape[1::-1] if is_whole else (1, 1), float)
        return (sides / sides.max()).clip(min=0.4)

    def _paint_slice(self, axes: Any, position: tuple[Any, ...], inches: Floats) -> None:
        ownership = self.ownership
        edges = [_edges(*pair) for pair in zip(self.cuts[:2], ownership.shown, strict=False)]
        later = [
            np.array([cuts[at], cuts[at + 1] if at + 1 < len(cuts) else extent])
            for cuts, at, extent in zip(self.cuts[2:], position, ownership.shown[2:], strict=True)
        ]
        owners = ownership.owners(_cells([*edges, *later]))
        x, y = edges[-1], edges[0] if len(edges) == 2 else np.arange(2)
        owners = owners.reshape(len(y) - 1, len(x) - 1)

        colours = self.sheet.colours[owners] * (owners >= 0)[..., None]
        axes.pcolormesh(x, y, colours, rasterized=owners.size > canvas.MOST_VECTOR_SHAPES)
        axes.set(xlim=(0, x[-1]), ylim=(y[-1], 0), box_aspect=inches[1] / inches[0])
        axes.spines[:].set_visible(True)
        _outline(axes, x, y, owners)
        if owners.size <= MOST_NAMED:
            self._name_cells(axes, x, y, owners, inches)
        axes.set(xticks=self._ticks(x, inches[0]), xlabel=ownership.axes[len(edges) - 1])
        axes.set_yticks(self._ticks(y, 2 * inches[1]) if len(edges) == 2 else [])
        axes.set_ylabel(ownership.axes[0] * (len(edges) == 2), rotation=0, va="center", labelpad=8)
        spans = (
            f"{name} {lo}:{hi}" for name, (lo, hi) in zip(ownership.axes[2:], later, strict=True)
        )
        axes.set_title(label(", ".join(spans), int(inches[0] * 18)), size=8)

    def _name_cells(self, axes: Any, x: Ints, y: Ints, owners: Ints, inches: Floats) -> None:
        for (down, across), owner in np.ndenumerate(owners):
            left, right, top, bottom = *x[across : across + 2], *y[down : down + 2]
            if owner >= 0 and (bottom - top) / y[-1] * inches[1] > 0.12:
                name = self.sheet.name(np.flatnonzero(self.original == owner))
                if size := font_size(name, (right - left) / x[-1] * inches[0]):
                    centre = (left + right) / 2, (top + bottom) / 2
                    axes.text(*centre, name, ha="center", va="center", size=size)

    def _ticks(self, edges: Ints, inches: float) -> list[int]:
        """At the cuts, as many of them as have room for their numbers."""
        if not self.is_to_scale:
            return []
        end = int(edges[-1])
        least = end * max(1 / _MOST_TICKS, 0.075 * (len(str(end)) + 1) / inches)
        while len(edges) > 2 and edges[1] < least:
            edges = edges[::2]
        return [0, *(edge for edge in edges.tolist() if least <= edge <= end - least), end]

    def _paint_key(self, axes: Any, inches: float) -> None:
        sheet = self.sheet
        colours = sheet.colours[self.original[self.holders]]
        sheet.draw(axes, self.holders, colours, inches)
        axes.set_title("machine")


def _spread(count: int, most: int) -> Ints:
    """Up to `most` numbers below `count`, evenly spaced."""
    shown = min(count, most)
    return np.array([number * count // shown for number in range(shown)], np.int64)


def _edges(cuts: Ints | range, extent: int) -> Ints:
    return np.array([*(cuts[at] for at in _spread(len(cuts), _MOST_CELLS)), extent], np.int64)


def _cells(edges: list[Ints]) -> Boxes:
    """Between these edges of each axis. Only the first two have more than one cell."""
    at = list(np.indices([len(along) - 1 for along in edges[:2]]).reshape(len(edges[:2]), -1))
    at += [np.zeros_like(at[0])] * (len(edges) - 2)
    ends = ([along[n + end] for along, n in zip(edges, at, strict=True)] for end in (0, 1))
    return Boxes(*map(np.column_stack, ends))


def _outline(axes: Any, x: Ints, y: Ints, owners: Ints) -> None:
    """Lines between cells of different owners, unless they would hide the colours."""
    if max(owners.shape) <= 32:
        style = {"color": canvas.INK, "linewidth": 0.5}
        down, across = np.nonzero(np.diff(owners, axis=1))
        axes.vlines(x[across + 1], y[down], y[down + 1], **style)
        down, across = np.nonzero(np.diff(owners, axis=0))
        axes.hlines(y[down + 1], x[across], x[across + 1], **style)
