"""The stages of 2.5D elimination, and of the back substitution that follows it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from distal_legate.linalg.grid import dense
from distal_legate.linalg.grid.layout import Layers
from distal_legate.linalg.grid.panel import Panel, plan_panel
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Phase, Point, Stage, value_at
from distal_legate.linalg.grid.step import Exchange, Step
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode
from distal_legate.storage.boxes import Ints


def eliminate(
    layers: Layers, pivots: bool, exchange_of: Callable[[Step], Exchange]
) -> Iterator[Stage]:
    """Leaves L and U in the first layer. `exchange_of` is asked once a step has its verdict.

    Boxes that fitted any choice of pivots would move more than the layers save, so the pivots
    shape the rest of their step.
    """
    unfinished: list[Phase] = []
    for top in range(0, min(layers.shape), layers.block):
        step = Step(layers, top)
        panel = plan_panel(step, pivots)
        yield [*unfinished, panel.phases[0]]
        yield from ([phase] for phase in panel.phases[1:])
        exchange = exchange_of(step)
        send, receive = _swap(step, exchange)
        yield [send]
        lower = _solve_lower(step, panel, exchange)
        upper = _solve_rows(step, step.right, send.parts[0], exchange.order, panel.factors, "L")
        yield [receive, lower, upper]
        left, right = lower.parts[-1], upper.parts[-1]
        keep = _keep_panel(step, left, panel.factors)
        unfinished = [keep, _update(step, step.below, step.right, left, right)]
    yield unfinished


def substitute_back(layers: Layers) -> Iterator[Stage]:
    """Divides by U the columns that an eliminated square matrix has to its right."""
    for top in reversed(range(0, layers.shape[0], layers.block)):
        yield from _step_back(Step(layers, top))


def _step_back(step: Step) -> Iterator[Stage]:
    x, y, z, across, above = step.x, step.y, step.z, step.across, AxisSpan(0, step.rows.lo)
    sides = AxisSpan(step.layers.columns.below(step.layers.shape[0], y), step.right.hi)
    column = BufferPart("lower", (x, above, across), step.in_column & (z == 0))
    factors = BufferPart("factors", (across, across), step.is_corner)
    rows = BufferPart("pivot rows", (y, z, across, sides), step.in_row)

    def send(point: Point, matrix: Array, *parts: Array | None) -> None:
        spans = ((above, step.columns), (step.rows, step.columns), (step.rows, sides))
        for out, (some_rows, some_columns) in zip(parts, spans, strict=True):
            if out is not None:
                out[...] = matrix[some_rows.at(point), some_columns.at(point)]

    yield [Phase(send, [column, factors, rows], Mode.READ)]
    solution = _solve_rows(step, sides, rows, slice(None), factors, "U")
    yield [solution]
    yield [_update(step, above, sides, column, solution.parts[-1])]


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
            risen[...] = matrix[rows.below(own, point[0]), moved.at(point)]
        if sunk is not None:
            sunk[...] = matrix[step.rows.at(point)][exchange.displaced, moved.at(point)]

    def receive(point: Point, matrix: Array, risen: Array | None, sunk: Array | None) -> None:
        if risen is not None:
            matrix[step.rows.at(point)][exchange.order, left.at(point)] = risen
        if sunk is not None:
            own = exchange.vacated[exchange.received.at(point)]
            matrix[rows.below(own, point[0]), moved.at(point)] = sunk

    arriving = [
        rising.read(
            y, 0, step.across, left, where=step.in_row & (z == 0), senders=rising.writers(0)
        ),
        sinking.read(y, z, exchange.received, moved),
    ]
    return Phase(send, [rising, sinking], Mode.READ), Phase(receive, arriving, Mode.UPDATE)


def _solve_lower(step: Step, panel: Panel, exchange: Exchange) -> Phase:
    """The panel of L, from the summed panel with the displaced rows in their new places."""
    x, across = step.x, step.across
    share = AxisSpan(np.maximum(step.panel_share.lo, step.below.lo), step.panel_share.hi)
    here = step.in_column & (share.size > 0)

    def solve(point: Point, rows: Array, top: Array | None, factors: Array, out: Any) -> None:
        if out is None:
            return
        out[...] = rows
        if top is not None:
            own = exchange.received.at(point)
            local = step.layers.rows.below(exchange.vacated[own], point[0]) - share.at(point).start
            inside = (local >= 0) & (local < len(out))
            out[local[inside]] = top[exchange.displaced[own][inside]]
        dense.divide(out, factors, "U", on_left=False)

    start = step.layers.rows.below(step.top, step.grid_row)
    block = (step.grid_row, AxisSpan(start, start + step.width), across)
    parts = [
        panel.summed.read(x, share, across, where=here),
        panel.summed.read(*block, where=here & (exchange.received.size > 0)),
        panel.factors.read(across, across, where=here),
        BufferPart("lower", (x, share, across), here),
    ]
    return Phase(solve, parts, flops=parts[-1].volumes * step.width)


def _solve_rows(
    step: Step,
    columns: AxisSpan,
    rows: BufferPart,
    order: Ints | slice,
    factors: BufferPart,
    triangle: str,
) -> Phase:
    """Sum the diagonal block's rows over the layers, and divide them by one of its triangles.

    The points of a column of the grid share this, in pieces that are worth fetching the block for.
    """
    (height, _, count), across = step.layers.grid, step.across
    solvers = np.clip(columns.size // step.layers.block, 1, height * count)
    turn = (step.x - step.grid_row) % height + height * step.z
    share = columns.piece(turn, -(-columns.size // solvers))

    def solve(_: Point, layers: Array, block: Array, out: Array | None) -> None:
        if out is not None:
            dense.add_layers(out, layers, order)
            dense.divide(out, block, triangle, on_left=True)

    parts = [
        rows.read(step.y, AxisSpan(0, count), across, share, senders=rows.writers(0, 2)),
        factors.read(across, across, where=share.size > 0),
        BufferPart("upper", (step.y, across, share)),
    ]
    return Phase(solve, parts, flops=parts[-1].volumes * (step.width + count - 1))


def _keep_panel(step: Step, lower: BufferPart, factors: BufferPart) -> Phase:
    def keep(point: Point, matrix: Array, column: Array | None, block: Array | None) -> None:
        for rows, values in ((step.below, column), (step.rows, block)):
            if values is not None:
                matrix[rows.at(point), step.columns.at(point)] = values

    here, across = step.in_column & (step.z == 0), step.across
    parts = [
        lower.read(step.x, step.below, across, where=here, senders=lower.writers(1, 2)),
        factors.read(across, across, where=step.is_corner),
    ]
    return Phase(keep, parts, Mode.UPDATE)


def _update(
    step: Step, rows: AxisSpan, columns: AxisSpan, left: BufferPart, right: BufferPart
) -> Phase:
    """Each layer subtracts its share of the panels' product. The first keeps the solved rows."""
    z, count = step.z, step.layers.grid[2]
    share = AxisSpan(step.width * z // count, step.width * (z + 1) // count)
    keeps, has_work = step.in_row & (z == 0), rows.size * columns.size > 0
    fetched = AxisSpan(share.lo, np.where(keeps, step.width, share.hi))

    def update(point: Point, matrix: Array, column: Array | None, row: Any) -> None:
        matrix = matrix[:, columns.at(point)]
        matrix[step.rows.at(point)] = row if row is not None and value_at(point, keeps) else 0
        if column is not None:
            dense.subtract_product(matrix[rows.at(point)], column, row[: column.shape[1]])

    parts = [
        left.read(step.x, rows, share, where=has_work, senders=left.writers(1, 2)),
        right.read(step.y, fetched, columns, where=has_work | keeps, senders=right.writers(0, 2)),
    ]
    return Phase(update, parts, Mode.UPDATE, 2.0 * rows.size * columns.size * share.size)
