"""Costs: one as a table, and those of several schedules side by side."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from distal_legate.compiler.schedule import Schedule
from distal_legate.display import canvas
from distal_legate.display.picture import Content, Picture, Table
from distal_legate.display.text import flops_text, label, seconds_text, size_text
from distal_legate.planning.cost import Cost
from distal_legate.planning.network import Network

_MARKERS = "os^Dv<>"


class _Run(NamedTuple):
    points: int
    cost: Cost


class _Measure(NamedTuple):
    title: str
    of: Callable[[_Run], float]
    text: Callable[[float], str]


_MEASURES = (
    _Measure("traffic per point", lambda run: run.cost.bytes_moved / run.points, size_text),
    _Measure("memory on the fullest point", lambda run: run.cost.peak_bytes, size_text),
    _Measure("time by the model", lambda run: run.cost.seconds, seconds_text),
)


def cost_content(cost: Cost) -> Content:
    cells = {
        "work": flops_text(cost.flops),
        "busiest point": flops_text(cost.peak_flops),
        "moved": size_text(cost.bytes_moved),
        "messages": f"{cost.messages:,}",
        "fullest point": size_text(cost.peak_bytes),
        "time by the model": seconds_text(cost.seconds),
    }
    return Content("", Table.of(list(cells), [list(cells.values())]))


def compare(
    schedules: Mapping[str, Schedule | Iterable[Schedule]], network: Network | None = None
) -> Picture:
    """The traffic, memory and time of schedules, side by side. Starts and allocates nothing.

    Each name has one schedule, which gives bars, or several on machines of different sizes, which
    give lines against the number of points. `network` is as for `Schedule.cost`.

    Example:
        >>> i, j, k = dl.indices("i j k")
        >>> A, B, C = (dl.zeros((8, 8), name=name) for name in "ABC")
        >>> plain = dl.schedule(A[i, j], B[i, k] * C[k, j])
        >>> picture = dl.compare({"automatic": dl.automatic(plain, dl.Machine(4))})
    """
    if not isinstance(schedules, Mapping) or not schedules:
        raise TypeError('compare takes schedules by name, as in {"SUMMA": summa, "2.5D": [...]}.')
    series = [(str(name), _runs(name, given, network)) for name, given in schedules.items()]
    rows = [
        [name, f"{run.points:,}", *(measure.text(measure.of(run)) for measure in _MEASURES)]
        for name, runs in series
        for run in runs
    ]
    table = Table.of(["schedule", "points", *(measure.title for measure in _MEASURES)], rows)
    paint = _paint_lines if len(rows) > len(series) else _paint_bars
    return Picture(lambda: Content("", table, lambda figure: paint(figure, series)))


def _runs(name: str, given: object, network: Network | None) -> list[_Run]:
    family: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not family or not all(isinstance(one, Schedule) for one in family):
        raise TypeError(f"compare: {name!r} must have a schedule or several, not {given!r}.")
    runs = (_Run(math.prod(one.nest.grid), one.cost(network)) for one in family)
    return sorted(runs, key=lambda run: run.points)


def _colour(number: int) -> str:
    return canvas.PALETTE[number % len(canvas.PALETTE)]


def _paint_bars(figure: Any, series: list[tuple[str, list[_Run]]]) -> None:
    figure.set_size_inches(8.6, 0.5 + 0.3 * len(series))
    rows = range(len(series))
    names = [f"{label(name, 24)} on {runs[0].points:,}" for name, runs in series]
    for axes, measure in zip(figure.subplots(1, 3, sharey=True), _MEASURES, strict=True):
        values = [measure.of(runs[0]) for _, runs in series]
        bars = axes.barh(rows, values, 0.7, color=list(map(_colour, rows)))
        axes.bar_label(bars, list(map(measure.text, values)), padding=3, size=8)
        axes.set(xlim=(0, 1.4 * max(values) or 1), xticks=[], ylim=(len(series) - 0.5, -0.5))
        axes.set_yticks(rows, names, size=9)
        axes.set_title(measure.title, loc="left")
        axes.spines["bottom"].set_visible(False)


def _paint_lines(figure: Any, series: list[tuple[str, list[_Run]]]) -> None:
    from matplotlib.ticker import LogLocator, NullLocator

    figure.set_size_inches(8.6, 2.7 + 0.22 * -(-len(series) // 4))
    counts = sorted({run.points for _, runs in series for run in runs})
    ticks = counts[:: -len(counts) // 5]
    for axes, measure in zip(figure.subplots(1, 3), _MEASURES, strict=True):
        values = [[measure.of(run) for run in runs] for _, runs in series]
        for number, (_, runs) in enumerate(series):
            # Hollow markers of falling size, so that equal costs do not hide one another.
            marks = {"marker": _MARKERS[number % len(_MARKERS)], "markersize": 7 - number % 4}
            points = [run.points for run in runs]
            axes.plot(points, values[number], color=_colour(number), fillstyle="none", **marks)
        axes.set(xscale="log", xlabel="points", title=measure.title)
        axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
        positive = [value for line in values for value in line if value]
        if positive and max(positive) > 5 * min(positive):
            axes.set_yscale("log", nonpositive="mask")
            is_narrow = max(positive) < 200 * min(positive)
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,)))
        else:
            axes.set_ylim(0, 1.1 * max(positive, default=1))
        axes.yaxis.set_major_formatter(lambda value, _, text=measure.text: text(value))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_locator(NullLocator())
        axes.grid()
    names = [label(name, 24) for name, _ in series]
    figure.legend(axes.lines, names, loc="outside upper center", ncols=4)
