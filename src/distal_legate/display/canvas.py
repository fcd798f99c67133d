"""Matplotlib figures that read on light and dark pages. Only drawing imports matplotlib.

Lines and text are in INK, which in a notebook becomes the page's own text colour. Fills are
translucent, so they are pale on a light page and deep on a dark one, and the ink shows on both.
"""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from distal_legate.storage.boxes import Floats

#: Draws on an empty `matplotlib.figure.Figure`, and sets its size.
Painter: TypeAlias = Callable[[Any], None]

INK = "#202124"
GREY = "#8a8a8a"
FILL_OPACITY = 0.55
#: Each has a contrast of at least 3 with white and with near-black. The first six suit lines.
PALETTE = (
    *("#2f81d6", "#d9730d", "#23a05a", "#dc4457", "#9467d8", "#129fae", "#b08f00", "#d655b0"),
    *("#7c8794", "#729e1c", "#5a63e6", "#a86a4a", "#0f8570", "#b83fd9", "#d97a70", "#5b9bb8"),
)
#: More shapes than this are embedded as one image, which keeps a notebook small.
MOST_VECTOR_SHAPES = 600

_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color", "grid.color"), INK),
    **dict.fromkeys(("font.size", "axes.titlesize", "figure.titlesize"), 9),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 8),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    "axes.facecolor": "none",
    "axes.linewidth": 0.6,
    "grid.alpha": 0.15,
    "axes.formatter.limits": (-5, 10),
    "savefig.bbox": "tight",
    "savefig.pad_inches": 0.06,
    "svg.fonttype": "none",
    "text.parse_math": False,
}


def svg_of(paint: Painter) -> str:
    """An element for an HTML page, with no background and in the page's text colour."""
    buffer = io.StringIO()
    with _figure(paint) as figure:
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", dpi=144, transparent=True, metadata=metadata)
    svg = re.sub(r"<style.*?</style>", "", buffer.getvalue().partition("<svg")[2], flags=re.DOTALL)
    svg = re.sub(r"<[^>]*>", lambda tag: tag[0].replace(INK, "currentColor"), svg)
    return f'<svg role="img" style="max-width: 100%; height: auto; stroke-linejoin: round"{svg}'


def save(paint: Painter, path: str | PathLike[str]) -> None:
    with _figure(paint) as figure:
        figure.savefig(path, dpi=144)


@contextmanager
def _figure(paint: Painter) -> Iterator[Any]:
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # A browser has fonts for the names that matplotlib's own lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(layout="constrained")
        paint(figure)
        yield figure


def fills(colours: Any) -> Floats:
    from matplotlib.colors import to_rgba_array

    # As a list, since matplotlib takes a pair for one colour and its opacity.
    return to_rgba_array(list(colours), FILL_OPACITY)


def rectangles(axes: Any, corners: Floats, sizes: Any, **style: Any) -> None:
    """Row r has its least x and y at `corners[r]`. `sizes` broadcasts against those."""
    from matplotlib.collections import PolyCollection

    unit = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    outlines = corners[:, None] + unit * np.broadcast_to(sizes, corners.shape)[:, None]
    is_many = len(corners) > MOST_VECTOR_SHAPES
    style = {"linewidths": 0, "antialiaseds": not is_many} | style
    axes.add_collection(PolyCollection(outlines, rasterized=is_many, **style))
