"""The picture of a sparse schedule: what each point computes, receives and sends."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from distal_legate.display.bars import imbalance_text, paint_bars
from distal_legate.display.grids import sheet_of
from distal_legate.display.picture import Content, Table
from distal_legate.display.text import count_text, counted, size_text
from distal_legate.kernel import current
from distal_legate.planning.boxes import Floats, Ints, totals
from distal_legate.planning.cost import Messages
from distal_legate.planning.hardware import respace
from distal_legate.planning.network import Network
from distal_legate.planning.sparse.cost import cost_of_sparse, products_of
from distal_legate.schedule import Schedule
from distal_legate.sparse_kernel.sources import Sources

_TEXTS = (count_text, size_text, size_text)


class Loads(NamedTuple):
    """At each place of the plan."""

    products: Floats
    received: Floats
    sent: Floats


@dataclass(frozen=True)
class _Listener(Network):
    """Keeps the messages that a cost asks it to time."""

    heard: list[Messages] = field(default_factory=list)

    def __post_init__(self) -> None:
        """It has the defaults, which need no check."""

    def seconds(
        self, source: Ints, destination: Ints, size: Any, group: Ints, reduces: bool
    ) -> float:
        self.heard.append(Messages(source, destination, size, group, reduces))
        return 0


def balance_content(schedule: Schedule) -> Content:
    sources = Sources(current(schedule.nest, schedule.tensors), schedule.tensors)
    trees, network = sources.trees(), _Listener()
    plan = sources.plan(trees, 1, is_one_memory=False)
    grid = max([plan.grid, *(held.home.layout.grid for held in plan.held.values())], key=math.prod)
    if (places := math.prod(grid)) == 1:
        return Content(repr(schedule))
    cost, sheet = cost_of_sparse(plan, trees, network), sheet_of(grid, sources.nest)
    loads, place = (
        Loads(*np.zeros((3, places))),
        respace(np.arange(plan.points), plan.points, places),
    )
    for call in plan.calls:
        for term in (plan.statement.terms[number] for number in call.terms):
            loads.products[place[call.point]] += products_of(plan.statement, term, call, trees)
    for messages in network.heard:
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

    legend = f"{counted(cost.messages, 'message')}, {size_text(cost.bytes_moved)} in all."
    if loads.products.any():
        legend += f" The busiest point has {imbalance_text(loads.products)} of the products."
        legend += " Means are dashed."
    if any(len(plan.statement.sparse_uses(term)) > 1 for term in plan.statement.terms):
        legend += " Products of several sparse factors are estimated."
    return Content(repr(schedule), Table(["point", *Loads._fields], places + 1, row), paint, legend)
