"""The stages of 2.5D LU."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from distal_legate.linalg.grid import tiles
from distal_legate.linalg.grid.layout import below
from distal_legate.linalg.grid.panel import Panel, in_order, lu_flops, rows_to_solve, tournament
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Phase, Point, Stage
from distal_legate.linalg.grid.step import Exchange, Pivoted, Step
from distal_legate.linalg.grid.sweeps import (
    SUBSTITUTION,
    StepPlan,
    Update,
    keep_panel,
    looking_ahead,
    solve_rows,
    update_of,
    upper_of,
)
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode
from distal_legate.storage.boxes import Ints

BUFFERS = (
    *SUBSTITUTION,
    *("partial panel", "panel", "displaced rows", "candidates", "positions", "pivots"),
)


def eliminate(steps: list[Step], *, pivots: bool) -> Iterator[Stage | Pivoted]:
    """Leaves L and U in the first layer, and exchanges the notes' "order" as it does the rows.

    Boxes that fitted any choice of pivots would move more than the layers save, so the pivots
    shape the exchange of rows.
    """
    return looking_ahead(_plan(step, pivots) for step in steps)


def _plan(step: Step, pivots: bool) -> StepPlan:
    flops = lu_flops(step.width, step.width)
    panel = tournament(step) if pivots else in_order(step, _factor_in_order, flops)
    lower = _solve_lower(step, panel)

    def exchanging(positions: Ints) -> list[Stage]:
        exchange = Exchange(step, positions)
        if pivots:
            exchange.apply(step.notes["order"])
        send, receive = _swap(step, exchange)
        rows = (step.right, send.parts[0], exchange.order)
        return [[send], [receive, solve_rows(step, *rows, panel.factors, lower=True, unit=True)]]

    def rest() -> Generator[Stage | Pivoted, None, Update]:
        if pivots:
            yield Pivoted(step, exchanging)
        else:
            yield from exchanging(step.top + np.arange(step.width))
        update = update_of(
            step, step.below, step.right, lower.parts[-1], upper_of(step, step.right)
        )
        keep = keep_panel(step, lower.parts[-1], panel.factors)
        return update._replace(ahead=[keep, *update.ahead])

    return StepPlan([*panel.phases, lower], rest)


def _factor_in_order(block: Array, factors: Array) -> None:
    factors[...] = block
    tiles.factor_in_order(factors)


def _swap(step: Step, exchange: Exchange) -> tuple[Phase, Phase]:
    """Each layer exchanges its own rows. Only the first has anything left of the panel."""
    y, z, rows = step.y, step.z, step.layers.rows
    moved, left = AxisSpan(step.right.lo * (z > 0), step.right.hi), AxisSpan(0, step.columns.lo)
    rising = BufferPart("pivot rows", (y, z, exchange.sent, moved))
    sinking = BufferPart(
        "displaced rows", (y, z, AxisSpan(0, len(exchange.vacated)), moved), step.in_row
    )

    def send(point: Point, matrix: Array, risen: Array | None, sunk: Array | None) -> None:
        if risen is not None:
            own = exchange.pivots[exchange.order[exchange.sent.at(point)]]
            risen[...] = matrix[below(rows, point[0], own), moved.at(point)]
        if sunk is not None:
            sunk[...] = matrix[step.rows.at(point)][exchange.displaced, moved.at(point)]

    def receive(point: Point, matrix: Array, risen: Array | None, sunk: Array | None) -> None:
        if risen is not None:
            matrix[step.rows.at(point)][exchange.order, left.at(point)] = risen
        if sunk is not None:
            own = exchange.vacated[exchange.received.at(point)]
            matrix[below(rows, point[0], own), moved.at(point)] = sunk

    arriving = [
        rising.read(
            y, 0, step.across, left, where=step.in_row & (z == 0), senders=rising.writers(0)
        ),
        sinking.read(y, z, exchange.received, moved),
    ]
    return Phase(send, [rising, sinking], Mode.READ), Phase(receive, arriving, Mode.UPDATE)


def _solve_lower(step: Step, panel: Panel) -> Phase:
    """The panel of L, from the summed panel with the displaced rows in their new places.

    Its tasks read the pivots for themselves, so it need not wait for the caller to.
    """
    x, across, (share, here) = step.x, step.across, rows_to_solve(step)

    def solve(point: Point, rows: Array, factors: Array, *others: Any) -> None:
        if (out := others[-1]) is None:
            return
        out[...] = rows
        if panel.pivots is None:
            tiles.divide_by_upper(out, factors)
            return
        top, exchange = others[0], Exchange(step, others[1])
        own = exchange.received.at(point)
        local = below(step.layers.rows, point[0], exchange.vacated[own]) - share.at(point).start
        inside = (local >= 0) & (local < len(out))
        out[local[inside]] = top[exchange.displaced[own][inside]]
        tiles.multipliers(out, factors)

    parts = [panel.summed.read(x, share, across, where=here), panel.factors.whole(here)]
    if panel.pivots is not None:
        start = below(step.layers.rows, step.grid_row, step.top)
        block = (step.grid_row, AxisSpan(start, start + step.width), across)
        parts += panel.summed.read(*block, where=here), panel.pivots.whole(here)
    parts.append(BufferPart(step.lower_buffer, (x, share, across), here))
    return Phase(solve, parts, flops=parts[-1].volumes * step.width)
