"""The picture of a schedule: step by step, which tile each point uses, and where it comes from."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from distal_legate.compiler.kernel import current
from distal_legate.compiler.packed.checking import check_of, needs_check
from distal_legate.compiler.schedule import Schedule
from distal_legate.display import canvas
from distal_legate.display.grids import Sheet, sheet_of
from distal_legate.display.picture import Content, Table
from distal_legate.display.text import counted, label, size_text
from distal_legate.display.traffic import Stream, pattern_of, streams_of
from distal_legate.planning.cost import Messages
from distal_legate.planning.plan import Plan, lower
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.boxes import Ints, first_rows, ordinals

MOST_STEPS = 16
_MOST_STREAMS = 8
#: In one panel. Beyond that, the arrows follow a few boxes, each to some of its ends.
_MOST_ARROWS, _SAMPLED_ARROWS, _SAMPLED_ENDS = 20, 12, 4
_MOST_STRIPES = 8
_WIDTH = 8.6


def movement_content(schedule: Schedule, steps: Iterable[int] | None = None) -> Content:
    nest = current(schedule.nest, schedule.tensors)
    plan, note = _planned(nest)
    grids = (plan.grid, *(home.layout.grid for home in plan.homes))
    sheet = sheet_of(max(grids, key=math.prod), nest)
    streams = streams_of(plan)
    shown = _first_steps(plan.steps, sheet) if steps is None else _checked(steps, plan.steps)
    if plan.places == 1:
        return Content(repr(schedule))

    rows = [
        [str(step), stream.name, pattern_of(now, sheet.machine.shape), *_summary(now, sheet)]
        for step in shown
        for stream in streams
        if len((now := stream.at(step)).size)
    ]
    count = sum(len(stream.messages.size) for stream in streams)
    size = size_text(sum(stream.messages.size.sum() for stream in streams))
    rows.append([f"all {plan.steps}", "", "", f"{count:,}", size, ""])
    table = Table.of(["step", "tensor", "pattern", "messages", "size", "such as"], rows)

    moving = [stream for stream in streams if len(stream.step)]
    drawn = (moving or streams)[:_MOST_STREAMS]
    legend = f"{counted(plan.steps, 'step')} and {counted(count, 'message')}, {size} in all. "
    legend += "A point's colour and name say whose tile it uses."
    if still := [label(stream.name) for stream in streams if not len(stream.step)]:
        legend += f" Not moved: {', '.join(still)}."
    if len(moving) > len(drawn):
        legend += f" Moved but not drawn: {counted(len(moving) - len(drawn), 'tensor')}."
    if any(len(stream.at(step).size) > _MOST_ARROWS for stream in drawn for step in shown):
        legend += " Where there are many messages, the arrows are a sample."

    def paint(figure: Any) -> None:
        homes = [sheet_of(stream.flow.home.layout.grid, nest) for stream in drawn]
        _paint(figure, sheet, list(zip(drawn, homes, strict=True)), shown)

    return Content(f"{schedule}{note}", table, paint, legend)


def _planned(nest: Nest) -> tuple[Plan, str]:
    """The plan that the cost is read from, and a note if it is one of several."""
    note = ""
    if needs_check(nest.statement, nest.method):
        check = check_of(nest)
        nest = check.images[0].nest
        if check.compared:
            note = (
                f"\n(the symmetry is not proven, so {len(check.images)} mirror images are "
                "computed and compared: this is the first)"
            )
    return lower(nest), note


def _first_steps(count: int, sheet: Sheet) -> list[int]:
    """As many as fit across the page, the last among them: results travel then."""
    most = 4 if sheet.size[0] < 1.5 * sheet.size[1] else 2
    return [*range(min(count, most) - 1), count - 1]


def _checked(steps: Iterable[int], count: int) -> list[int]:
    if not isinstance(steps, Iterable):
        raise TypeError(f"steps takes step numbers, such as [0, 1] or range(4), not {steps!r}.")
    chosen: list[int] = []
    for step in map(operator.index, steps):
        if not -count <= step < count:
            raise ValueError(f"There is no step {step}: the schedule has {counted(count, 'step')}.")
        chosen.append(step % count)
        if len(chosen) > MOST_STEPS:
            break
    if not 1 <= len(chosen) <= MOST_STEPS:
        raise ValueError(f"A picture shows from 1 to {MOST_STEPS} steps.")
    return chosen


def _summary(messages: Messages, sheet: Sheet) -> list[str]:
    group = messages.group == messages.group[0]
    ends = (np.unique(end[group]) for end in (messages.source, messages.destination))
    example = " -> ".join(
        " ".join([*map(sheet.name, e[:3]), *["..."] * (len(e) > 3)]) for e in ends
    )
    return [f"{len(group):,}", size_text(messages.size.sum()), example]


def _paint(
    figure: Any, sheet: Sheet, streams: list[tuple[Stream, Sheet]], steps: list[int]
) -> None:
    """A row for each tensor and a column for each step, or the other way for a single step."""
    cells = [(stream, home, step) for stream, home in streams for step in steps]
    across = len(steps) if len(steps) > 1 else min(len(streams), 3)
    across = 1 if len(steps) == 1 and sheet.size[0] > 2.5 * sheet.size[1] else across
    down = -(-len(cells) // across)
    inches = sheet.inches(max(_WIDTH / across - 0.3, 1.5), 2.2, 0.42)
    room = np.maximum(inches + np.array([0.4, 0.65 + 0.25 * (sheet.size[1] == 1)]), (1.7, 0))
    figure.set_size_inches(room * (across, down))
    figure.get_layout_engine().set(w_pad=0.1)
    panels = figure.subplots(down, across, squeeze=False).ravel()
    for axes, (stream, home, step) in zip(panels, cells, strict=False):
        messages = stream.at(step)
        sheet.frame(axes)
        _paint_holdings(axes, sheet, home, *stream.holdings(step), inches[0])
        _paint_arrows(axes, sheet, messages)
        when = f"step {step}: " if len(steps) > 1 or step else ""
        name = label(stream.name, int(room[0] * 13))
        title = f"{name}\n{when}{pattern_of(messages, sheet.machine.shape)}"
        axes.set_title(title, pad=12 if sheet.size[1] == 1 else 5)
    for axes in panels[len(cells) :]:
        axes.remove()


def _paint_holdings(
    axes: Any, sheet: Sheet, home: Sheet, place: Ints, owner: Ints, inches: float
) -> None:
    """A point that uses several tiles has a stripe for each."""
    if not sheet.is_small:
        first = first_rows(place)
        sheet.fill(axes, place[first], home.colours[owner[first]])
        return
    place, owner = np.unique([place, owner], axis=1)
    kept = ordinals(place) < _MOST_STRIPES
    place, owner = place[kept], owner[kept]
    stripes = np.bincount(place)[place]
    corners = sheet.corners[place] + np.outer(ordinals(place) / stripes, (1, 0))
    sizes = np.stack([1 / stripes, np.ones(len(place))], axis=1)
    canvas.rectangles(axes, corners, sizes, facecolors=home.colours[owner])
    alone = stripes == 1
    sheet.write(axes, place[alone], list(map(home.name, owner[alone])), 0.8 * inches)


def _paint_arrows(axes: Any, sheet: Sheet, messages: Messages) -> None:
    from matplotlib.patches import FancyArrowPatch

    rows = _sample(messages)
    sources, destinations = messages.source[rows], messages.destination[rows]
    is_fan = len(np.unique(messages.group)) < len(messages.group)
    for source, destination in np.unique([sources, destinations], axis=1).T:
        start, end = sheet.corners[[source, destination]] + 0.5
        length = float(np.hypot(*(end - start)))
        along = (end - start) / length
        style: dict[str, Any] = {"linewidth": 1.1, "mutation_scale": 8}
        if length < 1.5 and not is_fan:
            reach = 0.29 if sheet.is_small else sheet.size.max() / 24
            start, end = (start + end) / 2 - reach * along, (start + end) / 2 + reach * along
        else:
            # Beside the names, and on the side that tells the two directions apart.
            aside = 0.41 * sheet.is_small * np.array([along[1], -along[0]])
            start, end = start + aside, end + aside
            bend = min(0.25, min(0.15 + 0.1 * length, 0.6) / length) if sheet.is_small else 0.15
            style |= {"connectionstyle": f"arc3,rad={-bend}", "linewidth": 0.8}
            axes.plot(*start, "o", markersize=2.5, color=canvas.INK)
        style |= {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "color": canvas.INK}
        axes.add_artist(FancyArrowPatch(start, end, clip_on=False, in_layout=False, **style))


def _sample(messages: Messages) -> Ints:
    if len(messages.size) <= _MOST_ARROWS:
        return np.arange(len(messages.size))
    # Steps of the golden ratio fall in different rows and columns of any grid.
    boxes, ends = np.unique(messages.group, return_counts=True)
    count = _SAMPLED_ARROWS // min(ends.max(), _SAMPLED_ENDS)
    picks = (np.arange(1, count + 1) * 0.618034 % 1 * len(boxes)).astype(int)
    groups = (np.flatnonzero(messages.group == box) for box in boxes[picks])
    return np.concatenate([rows[:: -len(rows) // _SAMPLED_ENDS] for rows in groups])
