"""The picture of a sparse schedule: what each point computes, receives and sends."""

import math
from typing import Any, NamedTuple

import numpy as np

from distal_legate.compiler.kernel import current
from distal_legate.compiler.schedule import Schedule
from distal_legate.compiler.sparse.sources import Sources
from distal_legate.display.bars import imbalance_text, paint_bars
from distal_legate.display.grids import sheet_of
from distal_legate.display.picture import Content, Table
from distal_legate.display.text import count_text, counted, size_text
from distal_legate.planning.sparse.cost import ledger_of
from distal_legate.storage.boxes import Floats, totals
from distal_legate.storage.hardware import respace

_TEXTS = (count_text, size_text, size_text)


class Loads(NamedTuple):
    """At each place of the plan."""

    products: Floats
    received: Floats
    sent: Floats


def balance_content(schedule: Schedule) -> Content:
    sources = Sources(
        current(schedule.nest, schedule.tensors), [x.contents for x in schedule.tensors]
    )
    trees = sources.trees()
    plan = sources.plan(trees, 1, is_one_memory=False)
    grid = max([plan.grid, *(held.home.layout.grid for held in plan.held.values())], key=math.prod)
    if (places := math.prod(grid)) == 1:
        return Content(repr(schedule))
    ledger, sheet = ledger_of(plan, trees), sheet_of(grid, sources.nest)
    place = respace(np.arange(plan.points), plan.points, places)
    loads = Loads(totals(place, ledger.products, places), *np.zeros((2, places)))
    for messages in ledger.traffic:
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

    count = sum(len(messages.size) for messages in ledger.traffic)
    legend = f"{counted(count, 'message')}, {size_text(loads.sent.sum())} in all."
    if loads.products.any():
        legend += f" The busiest point has {imbalance_text(loads.products)} of the products."
        legend += " Means are dashed."
    if any(len(plan.statement.sparse_uses(term)) > 1 for term in plan.statement.terms):
        legend += " Products of several sparse factors are estimated."
    return Content(repr(schedule), Table(["point", *Loads._fields], places + 1, row), paint, legend)
