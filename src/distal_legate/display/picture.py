"""What every drawing function returns: a figure in a notebook, and a table in a terminal."""

import io
from collections.abc import Callable, Collection, Sequence
from html import escape
from importlib.util import find_spec
from os import PathLike
from typing import Any, NamedTuple

from distal_legate.display import canvas
from distal_legate.io.terminal import load_rich
from distal_legate.notation.index import printable

_MOST_ROWS = 40
_TEXT_WIDTH = 100
_HEADING = "white-space: pre-wrap; word-break: normal; font: 13px/1.35 monospace; margin: 0 0 0.7em"


class Table(NamedTuple):
    header: Sequence[str]
    #: How many rows there are, and the cells of one. Only the rows that are shown are made.
    length: int
    row: Callable[[int], Sequence[str]]

    @classmethod
    def of(cls, header: Sequence[str], rows: Sequence[Sequence[str]]) -> "Table":
        return cls(header, len(rows), rows.__getitem__)

    def lines(self) -> list[list[str]]:
        """The header, and the rows without the middle of a long table."""
        if self.length <= _MOST_ROWS:
            rows = list(map(self.row, range(self.length)))
        else:
            ends = _MOST_ROWS // 4
            gap = [f"({self.length - 2 * ends:,} more)", *[""] * (len(self.header) - 1)]
            last = range(self.length - ends, self.length)
            rows = [*map(self.row, range(ends)), gap, *map(self.row, last)]
        return [list(map(printable, cells)) for cells in (self.header, *rows)]


class Content(NamedTuple):
    heading: str
    table: Table | None = None
    paint: canvas.Painter | None = None
    #: How to read the figure.
    legend: str = ""


class Picture:
    """Shows itself as a figure in a notebook, and prints as a table."""

    def __init__(self, content: Callable[[], Content]) -> None:
        self._content = content

    def save(self, path: str | PathLike[str]) -> None:
        """Write the figure on white, in the format that the suffix names: .png, .svg or .pdf."""
        paint = self._content().paint
        if paint is None:
            raise ValueError("This picture is only text, so there is no figure to save. Print it.")
        canvas.save(paint, path)

    def __repr__(self) -> str:
        load_rich()
        from rich.console import Console

        buffer = io.StringIO()
        console = Console(file=buffer, width=_TEXT_WIDTH, color_system=None, force_jupyter=False)
        console.print(self)
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())

    def __rich__(self) -> Any:
        from rich import box, console, table, text

        content = self._content()
        parts: list[Any] = [text.Text(printable(content.heading))] if content.heading else []
        if content.table:
            header, *rows = ([text.Text(cell) for cell in line] for line in content.table.lines())
            columns = (table.Column(name, overflow="fold") for name in header)
            parts.append(table.Table(*columns, box=box.SIMPLE_HEAD, show_edge=False))
            for row in rows:
                parts[-1].add_row(*row)
        return console.Group(*parts)

    def _repr_mimebundle_(
        self, include: Collection[str] | None = None, exclude: Collection[str] | None = None
    ) -> dict[str, str]:
        # IPython in a terminal asks for plain text alone, and then nothing need be drawn.
        if (include and "text/html" not in include) or "text/html" in (exclude or ()):
            return {}
        heading, table, paint, legend = self._content()
        parts = [f'<pre style="{_HEADING}">{escape(printable(heading))}</pre>'] if heading else []
        if paint and find_spec("matplotlib"):
            caption = f'<div style="opacity: 0.8; font-size: 90%">{escape(printable(legend))}</div>'
            parts += [canvas.svg_of(paint), caption]
        elif table:
            parts.append(_html_of(table))
        # Jupyter would typeset whatever lies between two dollar signs of a name.
        return {"text/html": f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'}


def _html_of(table: Table) -> str:
    rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
        for number, cells in enumerate(table.lines())
        for tag in ["td" if number else "th"]
    )
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table style="margin-left: 0; table-layout: auto">{body}</table>'
