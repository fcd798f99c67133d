"""The picture of a format: its levels, as the tree and the arrays that hold a small example."""

from typing import Any

import numpy as np

from distal_legate.display import canvas
from distal_legate.display.picture import Content, Table
from distal_legate.notation.formats import Format
from distal_legate.runtime.sparse import building
from distal_legate.runtime.sparse.building import Blueprint
from distal_legate.storage.sparse.entries import EntryList
from distal_legate.storage.sparse.trees import Forest, Trees

#: For each order, a shape and its entries. They leave a slice empty, and have others in common.
_EXAMPLES: dict[int, tuple[tuple[int, ...], list[tuple[int, ...]]]] = {
    1: ((6,), [(1,), (2,), (4,)]),
    2: ((4, 4), [(0, 0), (0, 3), (1, 1), (3, 0), (3, 1), (3, 3)]),
    3: ((3, 2, 3), [(0, 0, 0), (0, 0, 2), (0, 1, 1), (2, 1, 0), (2, 1, 2)]),
    4: ((2, 2, 2, 2), [(0, 0, 0, 0), (0, 0, 0, 1), (0, 1, 1, 0), (1, 1, 0, 1), (1, 1, 1, 1)]),
}
_LINE = {"color": canvas.INK, "linewidth": 0.6}


def format_content(format: Format) -> Content:
    """A format for any order is shown for three dimensions."""
    heading = repr(format)
    if format.is_open:
        format = Format(*format.levels, *format.levels[-1:] * (3 - len(format.levels)))
    header = ["level", "dimension", "kind", "stores"]
    rows = [
        [str(depth), str(axis), repr(level), " and ".join(level.arrays) or "nothing"]
        for depth, (level, axis) in enumerate(zip(format.levels, format.order, strict=True))
    ]
    if len(rows) not in _EXAMPLES:
        return Content(heading, Table.of(header, rows))
    shape, entries = _EXAMPLES[len(rows)]
    numbered = EntryList(list(np.array(entries).T), np.arange(1, len(entries) + 1))
    forest = Forest.uncut(shape, format)
    vectors = building.from_all(Blueprint(forest, numbered.values.dtype), [numbered]).vectors
    trees = Trees.of(forest, {name: vector.read() for name, vector in vectors.items()})
    values = [chr(ord("a") + n - 1) if n else "0" for n in vectors[None].read().tolist()]
    given = ", ".join(f"{chr(ord('a') + n)} at {list(entry)}" for n, entry in enumerate(entries))
    legend = f"An example of shape {shape}, with {given}. A box is one position of a level, and "
    legend += (
        "shows its coordinate. The children of position p are those from pos[p] up to pos[p + 1]."
    )
    return Content(heading, Table.of(header, rows), lambda f: _paint(f, trees, values), legend)


def _paint(figure: Any, trees: Trees, values: list[str]) -> None:
    format, width, depths = trees.forest.format, max(trees.sizes), len(trees.sizes)
    inches = [1.3, max(0.28 * width, 2.2), 2.6]
    figure.set_size_inches(sum(inches), 0.55 * (depths + 1))
    names, tree, stored = panels = figure.subplots(1, 3, width_ratios=inches, sharey=True)
    for axes in panels:
        axes.set(xlim=(0, 1), ylim=(depths + 0.4, -0.4))
        axes.set_axis_off()

    def row(depth: int, texts: list[str], kind: str, arrays: str) -> Any:
        """Draws the boxes evenly across, and gives their centres."""
        x, size = (np.arange(len(texts)) + 0.5) / len(texts), np.array([0.23 / inches[1], 0.44])
        corners = np.stack([x, np.full(len(x), depth)], axis=1) - size / 2
        colour = canvas.PALETTE[depth] if depth < depths else canvas.GREY
        canvas.rectangles(tree, corners, size, facecolors=canvas.fills([colour]))
        for centre, text in zip(x, texts, strict=True):
            tree.text(centre, depth, text, ha="center", va="center")
        names.text(0, depth, kind, va="center")
        stored.text(0.04, depth, arrays, va="center", family="monospace", size=8)
        return x

    above = None
    for depth, (level, arrays) in enumerate(zip(format.levels, trees.arrays, strict=True)):
        positions = np.arange(trees.sizes[depth])
        texts = list(map(str, level.coordinate(arrays, positions)))
        lines = [f"{name} {' '.join(map(str, getattr(arrays, name)))}" for name in level.arrays]
        kind = f"{level}\ndimension {format.order[depth]}"
        x = row(depth, texts, kind, "\n".join(lines) or "no arrays")
        if above is not None:
            tree.plot(
                [above[level.parent(arrays, positions)], x], [depth - 0.78, depth - 0.22], **_LINE
            )
        above = x
    tree.vlines(row(depths, values, "values", ""), depths - 0.78, depths - 0.22, **_LINE)
