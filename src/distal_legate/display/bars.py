"""A bar for each point of a machine, which shows how evenly something is shared."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distal_legate.display import canvas
from distal_legate.display.grids import Sheet
from distal_legate.storage.boxes import Floats, Ints

_MOST_LABELLED, _MOST_BARS = 16, 64


def paint_bars(
    axes: Any, sheet: Sheet, amounts: Floats | Ints, colours: Floats, text: Callable[[float], str]
) -> None:
    """The dashed line is the mean. On a large machine a bar is the longest of several."""
    count = len(amounts)
    each = -(-count // _MOST_BARS)
    starts = np.arange(0, count, each)
    points = starts + np.pad(amounts, (0, -count % each)).reshape(-1, each).argmax(axis=1)
    is_labelled = count <= _MOST_LABELLED
    height = 0.75 if is_labelled else each
    bars = np.stack([np.zeros(len(starts)), starts - 0.5 * min(height, 1)], axis=1)
    sizes = np.stack([amounts[points], np.full(len(points), height)], axis=1)
    canvas.rectangles(axes, bars, sizes, facecolors=colours[points])
    longest = float(amounts.max())
    axes.set(xlim=(0, longest * (1.4 if is_labelled else 1.05) or 1), ylim=(count - 0.4, -0.6))
    named = range(0, count, 1 if is_labelled else -(-count // 8))
    axes.set_yticks(named, list(map(sheet.name, named)))
    axes.set_xticks(*([[]] if is_labelled or not longest else [[longest], [text(longest)]]))
    axes.spines["bottom"].set_visible(not is_labelled)
    if longest:
        axes.axvline(amounts.mean(), color=canvas.INK, linewidth=0.6, linestyle=(0, (4, 3)))
    for point in range(count * is_labelled):
        end = max(amounts[point], amounts.mean()) + 0.03 * longest
        axes.text(end, point, text(amounts[point]), va="center", size=8)


def imbalance_text(amounts: Floats | Ints) -> str:
    return f"{amounts.max() / amounts.mean():.2f} times the mean"
