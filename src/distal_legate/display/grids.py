"""A machine's points laid out on the page, each with its name and its colour."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distal_legate.display import canvas
from distal_legate.display.picture import Content, Table
from distal_legate.display.text import counted, grid_text
from distal_legate.notation.machine import Machine
from distal_legate.planning.devices import machines_of
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.boxes import Floats, Ints

#: Larger machines are drawn without names, and with no gaps between the points.
MOST_NAMED = 64
_LONGEST_ROW = 16
_FONT_INCHES = 0.62 / 72  # the width of a digit, for each point of the font's size


@dataclass(frozen=True)
class Sheet:
    """Each point is a unit square. The first dimension runs down and the second across, further
    ones are layers side by side, and an inner machine lies inside its point."""

    machine: Machine

    @property
    def is_small(self) -> bool:
        return self.machine.size <= MOST_NAMED

    @cached_property
    def corners(self) -> Floats:
        """The x and y of each point's upper left corner, with y running down."""
        corners, size = np.zeros((1, 2)), np.ones(2)
        for depth, level in enumerate(reversed(self.machine.levels)):
            offsets = np.zeros((1, 2))
            for dimension, extent in enumerate(level.grid):
                if dimension < 2 and len(level.grid) > 1:
                    across = extent if dimension else 1
                    gap = 0.3 * self.is_small + (0.15 * size.min() + 0.3) * (depth > 0)
                else:
                    across = _across(extent, size)
                    gap = 0.3 * self.is_small + (0.1 * size.min() + 0.4) * (size.max() > 1)
                gap = gap if self.is_small else math.ceil(gap)  # a point is then a whole pixel
                steps = np.stack(np.divmod(np.arange(extent), across)[::-1], axis=1) * (size + gap)
                offsets = (offsets[:, None] + steps).reshape(-1, 2)
                size = size + steps.max(axis=0)
            corners = (offsets[:, None] + corners).reshape(-1, 2)
        return corners

    @cached_property
    def size(self) -> Floats:
        return self.corners.max(axis=0) + 1

    @cached_property
    def colours(self) -> Floats:
        """On a large machine the hue follows the first dimension, and the shade the others."""
        from matplotlib.colors import hsv_to_rgb

        points = self.machine.size
        if points <= len(canvas.PALETTE):
            return canvas.fills(canvas.PALETTE[:points])
        extents = [extent for extent in self.machine.shape if extent > 1]
        first, rest = np.divmod(np.arange(points), points // extents[0])
        shade = rest / max(rest.max(), 1) if len(extents) > 1 else 0.2 + first % 2 * 0.3
        hue = (0.6 + 0.9 * first / extents[0]) % 1
        hsv = np.stack([hue, 0.45 + 0.55 * np.minimum(2 * shade, 1), 1 - 0.55 * shade**2], axis=1)
        # A faint chequer shows where one point ends and the next begins.
        hsv[:, 2] *= 1 - 0.12 * (sum(np.unravel_index(np.arange(points), extents)) % 2)
        return canvas.fills(hsv_to_rgb(hsv))

    def name(self, points: Ints | int) -> str:
        """The coordinates of a point, or of several with a * where they differ."""
        coordinates = iter(np.unravel_index(np.atleast_1d(points), self.machine.shape))
        return "/".join(
            ",".join(
                "*" if np.ptp(along) else str(along[0])
                for _, along in zip(level.grid, coordinates, strict=False)
            )
            for level in self.machine.levels
        )

    def inches(self, widest: float, tallest: float, point: float = 0.5) -> Floats:
        """The size at which a point is `point` inches wide, or less if that is too large."""
        return self.size * min(point, *(np.array([widest, tallest]) / self.size))

    def frame(self, axes: Any) -> None:
        width, height = self.size
        margin = 0.3 if self.is_small else 0.02 * max(width, height)
        axes.set(xlim=(-margin, width + margin), ylim=(height + margin, -margin), aspect="equal")
        axes.set_axis_off()
        if self.is_small:
            outline = {"edgecolors": canvas.INK, "linewidths": 0.4, "facecolors": "none"}
            canvas.rectangles(axes, self.corners, 1, **outline)
        else:
            self.fill(axes, np.arange(self.machine.size), np.array([0.5, 0.5, 0.5, 0.12]))

    def fill(self, axes: Any, points: Ints, colours: Floats) -> None:
        if self.is_small:
            canvas.rectangles(axes, self.corners[points], 1, facecolors=colours)
            return
        scale = min(1, 512 / self.size.max())
        image = np.zeros((*np.ceil(self.size[::-1] * scale).astype(int), 4))
        x, y = (self.corners[points] * scale).astype(int).T
        image[y, x] = colours
        axes.imshow(image, extent=(0, *self.size, 0), interpolation="nearest")

    def write(self, axes: Any, points: Ints, texts: list[str], inches: float) -> None:
        """A text on each of these points, if it can be read when the sheet is `inches` wide."""
        size = font_size(max(texts, key=len, default=""), inches / self.size[0])
        for (x, y), text in zip(self.corners[points] + 0.5, texts if size else (), strict=False):
            axes.text(x, y, text, ha="center", va="center", size=size)

    def draw(self, axes: Any, points: Ints, colours: Floats, inches: float) -> None:
        """The whole machine, with these points coloured."""
        self.frame(axes)
        self.fill(axes, points, colours)
        if self.is_small:
            everyone = np.arange(self.machine.size)
            self.write(axes, everyone, list(map(self.name, everyone.tolist())), inches)


def sheet_of(grid: tuple[int, ...], nest: Nest) -> Sheet:
    """With the levels that the grid has in the nest, which a plan has flattened."""
    return Sheet(next((m for m in machines_of(nest) if m.shape == grid), None) or Machine(*grid))


def font_size(text: str, inches: float) -> float:
    """The size at which a text fits this width, or 0 if it would be too small to read."""
    size = min(9, 0.9 * inches / (_FONT_INCHES * max(len(text), 2)))
    return size if size >= 5.5 else 0


def machine_content(machine: Machine) -> Content:
    sheet, levels = Sheet(machine), machine.levels

    def paint(figure: Any) -> None:
        inches = sheet.inches(8, 3.5, 0.6 if machine.ndim > 2 else 0.5)
        figure.set_size_inches(inches + 0.4)
        sheet.draw(figure.subplots(), np.arange(machine.size), sheet.colours, inches[0])

    rows = [
        [str(depth), grid_text(level.grid), f"{machine.size // inner:,}"]
        for depth, level in enumerate(levels)
        for inner in [level.each.size if level.each else 1]
    ]
    legend = counted(machine.size, "point") + "."
    if any(len(level.grid) > 2 for level in levels):
        legend += " Dimensions after the second are layers, side by side."
    if machine.each:
        legend += " Each group is one point of the outer machine."
    return Content(repr(machine), Table.of(["level", "grid", "points"], rows), paint, legend)


def _across(count: int, size: Floats) -> int:
    """How many blocks of this size go in a row, for a whole that is a few times wider than tall."""
    if count * size[0] <= _LONGEST_ROW:
        return count
    return min(count, 2 ** math.ceil(math.log2(max(1.0, 2 * count * size[1] / size[0])) / 2))
