"""What the factorisations share: the order of their stages, updates, and triangular solves."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distal_legate.linalg.grid import tiles
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Phase, Point, Stage, value_at
from distal_legate.linalg.grid.step import Pivoted, Step
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode
from distal_legate.storage.boxes import Ints

#: The buffers of `substitute`.
SUBSTITUTION = ("matrix", "factors", "lower", "pivot rows", "upper")


class Update(NamedTuple):
    #: They finish the step for the next panel's columns.
    ahead: list[Phase]
    trailing: Phase


class StepPlan(NamedTuple):
    #: Each needs the one before it, and only the first touches the matrix. The last part of the
    #: last is the factored panel.
    panel: list[Phase]
    #: The stages that need the whole of the last update, and then this one's.
    rest: Callable[[], Generator[Stage | Pivoted, None, Update]]


def looking_ahead(plans: Iterable[StepPlan]) -> Iterator[Stage | Pivoted]:
    """Each panel is factored before the last step's trailing update, which overlaps it."""
    update = None
    for plan in plans:
        yield [*(update.ahead if update else ()), plan.panel[0]]
        yield from ([phase] for phase in plan.panel[1:])
        if update:
            yield [_after(update.trailing, plan.panel[-1].parts[-1])]
        update = yield from plan.rest()
    if update:
        yield [*update.ahead, update.trailing]


def _after(phase: Phase, written: BufferPart) -> Phase:
    """Points that share in the panel finish that first, since the others will wait for it."""

    def update(*arguments: Any) -> None:
        phase.function(*arguments[:-1])

    parts = [*phase.parts, written.whole(written.where).again()]
    return replace(phase, function=update, parts=parts, is_trailing=True)


def send_panel(step: Step) -> tuple[Phase, BufferPart]:
    """Also gives each layer's share of the rows, in all layers."""
    x, across, here, count = step.x, step.across, step.in_column, step.layers.grid[2]
    partial = BufferPart("partial panel", (x, step.z, step.panel, across), here)

    def send(point: Point, matrix: Array, out: Array | None) -> None:
        if out is not None:
            out[...] = matrix[step.panel.at(point), step.columns.at(point)]

    key = (x, AxisSpan(0, count), step.panel_share, across)
    return Phase(send, [partial], Mode.READ), partial.read(*key, where=here, senders=count)


def keep_panel(step: Step, lower: BufferPart, factors: BufferPart) -> Phase:
    def keep(point: Point, matrix: Array, column: Array | None, block: Array | None) -> None:
        for rows, values in ((step.below, column), (step.rows, block)):
            if values is not None:
                matrix[rows.at(point), step.columns.at(point)] = values

    here = step.in_column & (step.z == 0)
    own = lower.read(step.x, step.below, step.across, where=here, senders=lower.writers(1, 2))
    return Phase(keep, [own, factors.whole(step.is_corner)], Mode.UPDATE)


def layer_share(step: Step) -> tuple[AxisSpan, AxisSpan, Any]:
    """Each layer's part of the panel's width, the rows that it needs, and who keeps them all."""
    z, count = step.z, step.layers.grid[2]
    share = AxisSpan(step.width * z // count, step.width * (z + 1) // count)
    keeps = step.in_row & (z == 0)
    return share, AxisSpan(share.lo, np.where(keeps, step.width, share.hi)), keeps


def update_of(
    step: Step,
    rows: AxisSpan,
    columns: AxisSpan,
    left: BufferPart,
    right: BufferPart,
    *,
    keeps_rows: bool = True,
) -> Update:
    """Each layer subtracts its share of the panels' product. The first keeps the solved rows."""
    (share, fetched, keeps), has_work = layer_share(step), rows.size * columns.size > 0
    edge = np.clip(step.ahead.hi, columns.lo, columns.hi)
    parts = [
        left.read(step.x, rows, share, where=has_work, senders=left.writers(1, 2)),
        right.read(step.y, fetched, columns, where=has_work | keeps, senders=right.writers(0, 2)),
    ]

    def subtracting(some: AxisSpan, *, is_first: bool) -> Phase:
        def update(point: Point, matrix: Array, column: Array | None, row: Any) -> None:
            if is_first and keeps_rows:
                is_kept = row is not None and value_at(point, keeps)
                matrix[step.rows.at(point), columns.at(point)] = row if is_kept else 0
            if column is not None and value_at(point, some.size):
                own = AxisSpan(some.lo - columns.lo, some.hi - columns.lo).at(point)
                out = matrix[rows.at(point), some.at(point)]
                tiles.add_product(out, column, row[: column.shape[1], own])

        read = parts if is_first else [part.again() for part in parts]
        return Phase(update, read, Mode.UPDATE, 2.0 * rows.size * some.size * share.size)

    ahead = subtracting(AxisSpan(columns.lo, edge), is_first=True)
    return Update([ahead], subtracting(AxisSpan(edge, columns.hi), is_first=False))


def pieces_of(step: Step, columns: AxisSpan) -> AxisSpan:
    """The points of a column of the grid share these, in pieces that are worth a message."""
    height, _, count = step.layers.grid
    sharing = np.clip(columns.size // step.layers.block, 1, height * count)
    turn = (step.x - step.grid_row) % height + height * step.z
    return columns.piece(turn, -(-columns.size // sharing))


def upper_of(step: Step, columns: AxisSpan) -> BufferPart:
    """The diagonal block's rows in these columns, as the points that share them write them."""
    return BufferPart("upper", (step.y, step.across, pieces_of(step, columns)))


def solve_rows(
    step: Step,
    columns: AxisSpan,
    rows: BufferPart,
    order: Ints | slice,
    factors: BufferPart,
    *,
    lower: bool,
    unit: bool,
) -> Phase:
    """Sum the diagonal block's rows over the layers, and divide them by one of its triangles."""
    count, across, share = step.layers.grid[2], step.across, pieces_of(step, columns)

    def solve(_: Point, layers: Array, block: Array, out: Array | None) -> None:
        if out is not None:
            tiles.add_layers(out, layers, order)
            tiles.divide(out, block, lower=lower, unit=unit)

    parts = [
        rows.read(step.y, AxisSpan(0, count), across, share, senders=rows.writers(0, 2)),
        factors.whole(share.size > 0),
        upper_of(step, columns),
    ]
    return Phase(solve, parts, flops=parts[-1].volumes * (step.width + count - 1))


def substitute(steps: list[Step], *, lower: bool, unit: bool = False) -> Iterator[Stage]:
    """Divides the sides by a triangle of the square matrix in the first layer."""
    for step in steps if lower else reversed(steps):
        yield from _substitution(step, lower, unit)


def _substitution(step: Step, lower: bool, unit: bool) -> Iterator[Stage]:
    x, y, z, across = step.x, step.y, step.z, step.across
    others = step.below if lower else AxisSpan(0, step.rows.lo)
    sides = step.columns_of(step.layers.width, step.layers.shape[1])
    column = BufferPart(step.lower_buffer, (x, others, across), step.in_column & (z == 0))
    factors = step.square("factors", step.is_corner)
    rows = BufferPart("pivot rows", (y, z, across, sides), step.in_row)

    def send(point: Point, matrix: Array, *parts: Array | None) -> None:
        spans = ((others, step.columns), (step.rows, step.columns), (step.rows, sides))
        for out, (some_rows, some_columns) in zip(parts, spans, strict=True):
            if out is not None:
                out[...] = matrix[some_rows.at(point), some_columns.at(point)]
        if parts[1] is not None and not unit:
            step.note_diagonal(parts[1])

    yield [Phase(send, [column, factors, rows], Mode.READ)]
    solution = solve_rows(step, sides, rows, slice(None), factors, lower=lower, unit=unit)
    yield [solution]
    update = update_of(step, others, sides, column, solution.parts[-1])
    yield [*update.ahead, update.trailing]
