"""The picture of a sparse schedule: what each point computes, receives and sends."""

import math
from typing import Any, NamedTuple

import numpy as np

from distal_legate.compiler.kernel import current
from distal_legate.compiler.schedule import Schedule
from distal_legate.compiler.sparse.patterns import summaries_for
from distal_legate.compiler.unpacking import unpacked
from distal_legate.display.bars import imbalance_text, paint_bars
from distal_legate.display.grids import sheet_of
from distal_legate.display.picture import Content, Table
from distal_legate.display.text import count_text, counted, size_text
from distal_legate.planning.cost import messages_of
from distal_legate.planning.plan import lower
from distal_legate.storage.boxes import Floats, totals
from distal_legate.storage.hardware import respace

_TEXTS = (count_text, size_text, size_text)


class Loads(NamedTuple):
    """At each place of the plan."""

    products: Floats
    received: Floats
    sent: Floats


def balance_content(schedule: Schedule) -> Content:
    nest = current(schedule.nest, schedule.tensors)
    nest = copies.nest if (copies := unpacked(nest)) else nest
    plan = lower(nest, 1, summaries_for(nest.statement, schedule.tensors))
    if (places := plan.places) == 1:
        return Content(repr(schedule))
    grids = (plan.grid, *(home.layout.grid for home in plan.homes), (places,))
    sheet, traffic = sheet_of(max(grids, key=math.prod), nest), messages_of(plan)
    place = respace(plan.calls.point, plan.points, places)
    loads = Loads(*np.zeros((3, places)))
    for _, _, products in plan.frame.products(plan.calls):
        loads.products[:] += totals(place, products, places)
    for messages in traffic:
        loads.received[:] += totals(messages.destination, messages.size, places)
        loads.sent[:] += totals(messages.source, messages.size, places)

    def row(at: int) -> list[str]:
        amounts = (load[at] if at < places else load.sum() for load in loads)
        texts = (text(amount) for text, amount in zip(_TEXTS, amounts, strict=True))
        return [sheet.name(at) if at < places else "all", *texts]

    def paint(figure: Any) -> None:
        figure.set_size_inches(8.6, min(0.6 + 0.24 * places, 3))
        panels = figure.subplots(1, 3, sharey=True)
        for axes, title, load, text in zip(panels, Loads._fields, loads, _TEXTS, strict=True):
            paint_bars(axes, sheet, load, sheet.colours, text)
            axes.set_title(title, loc="left")
        panels[0].set_ylabel("point")

    count = sum(len(messages.size) for messages in traffic)
    legend = f"{counted(count, 'message')}, {size_text(loads.sent.sum())} in all."
    if loads.products.any():
        legend += f" The busiest point has {imbalance_text(loads.products)} of the products."
        legend += " Means are dashed."
    if any(len(plan.statement.sparse_uses(term)) > 1 for term in plan.statement.terms):
        legend += " Products of several sparse factors are estimated."
    return Content(repr(schedule), Table(["point", *Loads._fields], places + 1, row), paint, legend)
