"""The picture of a real run: what each processor did, and when."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from distal_legate.compiler.graph.recording import flush
from distal_legate.display import canvas
from distal_legate.display.picture import Content, Picture, Table
from distal_legate.display.text import counted, label, seconds_text
from distal_legate.runtime.timeline import TaskSpan, recording

_MOST_COLOURS = 8
_MOST_NAMED_ROWS = 16


@contextmanager
def timeline() -> Iterator[Picture]:
    """Record the tasks launched inside a `with` block. The picture is complete after the block.

    It waits for pending work on entry and on exit. On several ranks, each records its own tasks.

    Example:
        >>> with dl.timeline() as picture:
        ...     total = dl.random((200, 200)).sum()
    """
    flush()
    with recording() as spans:
        yield Picture(lambda: spans_content(list(spans)))
        flush()


def spans_content(spans: Sequence[TaskSpan]) -> Content:
    if not spans:
        return Content("No task ran. Small calls on NumPy arrays go to NumPy.")
    tasks: dict[tuple[str, str], list[TaskSpan]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start):
        tasks[span.label, span.kind].append(span)
    elapsed = max(span.end for span in spans) - min(span.start for span in spans)
    processors = len({span.processor for span in spans})
    heading = (
        f"{counted(len(spans), 'task')} in {seconds_text(elapsed)}, "
        f"on {counted(processors, 'processor')}"
    )
    rows = [
        [name, kind, f"{len(own):,}", *map(seconds_text, (sum(times), max(times)))]
        for (name, kind), own in tasks.items()
        for times in [[span.end - span.start for span in own]]
    ]
    table = Table.of(["task", "kind", "count", "time in all", "longest"], rows)
    legend = "Each bar is one point of one launch, and a thin bar moves values. "
    legend += "In the gaps a processor waits for Python, for Legate or for data."
    return Content(heading, table, lambda figure: _paint(figure, spans, tasks), legend)


def _paint(
    figure: Any, spans: Sequence[TaskSpan], tasks: dict[tuple[str, str], list[TaskSpan]]
) -> None:
    from matplotlib.patches import Patch

    processors = sorted({span.processor for span in spans})
    origin, end = min(span.start for span in spans), max(span.end for span in spans)
    longest = sorted(tasks, key=lambda task: sum(span.start - span.end for span in tasks[task]))
    named = [task for task in tasks if task in longest[:_MOST_COLOURS]]
    colours = dict(zip(named, canvas.PALETTE, strict=False))
    key = {label(name, 60): colour for (name, _), colour in colours.items()}
    key |= {"others": canvas.GREY} if len(tasks) > len(named) else {}

    figure.set_size_inches(8.6, 0.7 + min(0.4 * len(processors), 5) + 0.2 * -(-len(key) // 2))
    axes = figure.subplots()
    for task, own in tasks.items():
        colour, height = colours.get(task, canvas.GREY), 0.7 if task[1] == "compute" else 0.35
        rows = np.searchsorted(processors, [span.processor for span in own]) - height / 2
        corners = np.stack([[span.start - origin for span in own], rows], axis=1)
        sizes = np.array([(span.end - span.start, height) for span in own])
        # The edge keeps the shortest task visible.
        style = {"facecolors": canvas.fills([colour]), "edgecolors": colour, "linewidths": 0.7}
        canvas.rectangles(axes, corners, sizes, **style)
    axes.set(xlim=(0, 1.005 * (end - origin) or 1e-6), ylim=(len(processors) - 0.5, -0.5))
    ticks = range(0, len(processors), -(-len(processors) // _MOST_NAMED_ROWS))
    axes.set_yticks(ticks, [f"processor {processors[row]}" for row in ticks])
    axes.xaxis.set_major_formatter(lambda seconds, _: seconds_text(seconds))
    axes.grid(axis="x")
    patches = [Patch(facecolor=(c, canvas.FILL_OPACITY), edgecolor=c) for c in key.values()]
    figure.legend(patches, list(key), loc="outside lower center", ncols=2)
