"""The stages of QR: by panels of reflectors on one layer, or of a tall matrix at once."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from distal_legate.leaves.lapack import drivers
from distal_legate.linalg.grid import tiles
from distal_legate.linalg.grid.layout import below
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Phase, Point, Stage, value_at
from distal_legate.linalg.grid.step import Pivoted, Step
from distal_legate.linalg.grid.sweeps import (
    StepPlan,
    Update,
    keep_panel,
    looking_ahead,
    pieces_of,
    send_panel,
    update_of,
    upper_of,
)
from distal_legate.linalg.grid.tree import Tree, apply_reply, factor_rows
from distal_legate.linalg.point.running import run
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode

TREE_BUFFERS = ("candidates", "replies")
BUFFERS = (
    *TREE_BUFFERS,
    *("matrix", "partial panel", "factors", "kernel", "lower", "projections", "upper"),
)

#: The elements of a tall Q that are multiplied at a time.
_SLAB = 1 << 18


def triangularise(steps: list[Step]) -> Iterator[Stage | Pivoted]:
    """Leaves R in the upper triangle, and the reflectors below it."""
    return looking_ahead(map(_plan, steps))


def _plan(step: Step) -> StepPlan:
    """The diagonal block joins the tree at its root, unfactored.

    So the root's reflectors, once they have passed down the tree, are those of the whole panel.
    """
    x, across, here, width = step.x, step.across, step.in_column, step.width
    send, tree = send_panel(step)[0], Tree(step, step.below.size)
    factors, kernel = (step.square(name, tree.is_root) for name in ("factors", "kernel"))
    lower = BufferPart(step.lower_buffer, (x, step.panel, across), here)

    def factor(point: Point, rows: Array | None, slot: Array | None) -> None:
        if slot is not None:
            q = None if rows is None else np.empty((len(rows), min(rows.shape)), rows.dtype)
            factor_rows(rows, slot, q)
            step.notes["leaf", step.top, point] = q

    def root(stacked: Array, top: Array, both: Array, t: Array) -> Array:
        v = np.empty_like(rows := np.concatenate([top, stacked]))
        run(drivers.reflect, (), rows, both, v, t)
        step.notes["kernel", step.top] = t.copy()
        step.note_diagonal(both)
        both += np.tril(v[:width], -1)
        return v[width:]

    def reflectors(point: Point, reply: Array | None, top: Array | None, out: Array) -> None:
        if reply is not None and (q := step.notes.pop(("leaf", step.top, point))) is not None:
            apply_reply(out[-len(q) :], q, reply)
        if top is not None:
            out[:width] = _unit_lower(top)

    def rest() -> Generator[Stage, None, Update]:
        update = yield from _reflect(step, step.within, lower, kernel, is_adjoint=True)
        return update._replace(ahead=[keep_panel(step, lower, factors), *update.ahead])

    partial, start = send.parts[0], below(step.layers.rows, step.grid_row, step.top)
    own = partial.read(x, 0, step.below, across, where=here)
    top = partial.read(step.grid_row, 0, AxisSpan(start, start + width), across, where=tree.is_root)
    phases = [
        send,
        Phase(factor, [own, tree.triangle], flops=4 * own.volumes * width),
        *tree.phases(root, [top, factors, kernel], 3 * width**3 * (1 + step.layers.rounds[-1])),
        Phase(
            reflectors,
            [tree.reply, factors.whole(step.is_corner), lower],
            None,
            2 * own.volumes * width,
        ),
    ]
    return StepPlan(phases, rest)


def form_q(steps: list[Step], columns: int) -> Iterator[Stage]:
    """Replaces the reflectors with this many columns of Q. Any sides hold the identity's."""
    for step in reversed(steps):
        yield from _step_of_q(step, step.columns_of(step.top, columns))


def _step_of_q(step: Step, columns: AxisSpan) -> Iterator[Stage]:
    lower = BufferPart(step.lower_buffer, (step.x, step.panel, step.across), step.in_column)
    kernel = step.square("kernel", Tree(step, step.below.size).is_root)

    def send(point: Point, matrix: Array, out: Array | None, t: Array | None) -> None:
        rows, own = step.rows.at(point), step.columns.at(point)
        if out is not None:
            out[...] = matrix[step.panel.at(point), own]
        matrix[:, own] = matrix[rows, step.within.at(point)] = 0
        if out is not None and value_at(point, step.in_row):
            out[: step.width] = _unit_lower(out[: step.width])
            np.fill_diagonal(matrix[rows, own], 1)
        if t is not None:
            t[...] = step.notes.pop(("kernel", step.top))

    yield [Phase(send, [lower, kernel], Mode.UPDATE)]
    update = yield from _reflect(step, columns, lower, kernel, is_adjoint=False)
    yield [*update.ahead, update.trailing]


def _reflect(
    step: Step, columns: AxisSpan, lower: BufferPart, kernel: BufferPart, *, is_adjoint: bool
) -> Generator[Stage, None, Update]:
    """Multiplies these columns by `I - V @ T @ adjoint(V)`, or by its adjoint."""
    x, y, across, height = step.x, step.y, step.across, step.layers.grid[0]
    partial, share = BufferPart("projections", (y, x, across, columns)), pieces_of(step, columns)
    upper = upper_of(step, columns)

    def project(point: Point, matrix: Array, v: Array | None, out: Array | None) -> None:
        if out is not None and v is not None:
            tiles.set_product(out, v.conj().T, matrix[step.panel.at(point), columns.at(point)])
        elif out is not None:
            out[...] = 0

    def add(_: Point, parts: Array, t: Array, out: Array | None) -> None:
        if out is not None:
            tiles.add_layers(total := np.empty(out.shape, out.dtype), parts)
            tiles.set_product(out, t.conj().T if is_adjoint else t, total)

    update = update_of(step, step.panel, columns, lower, upper, keeps_rows=False)
    (first,), v = update.ahead, update.ahead[0].parts[0]
    read = [partial.read(y, AxisSpan(0, height), across, share, senders=height)]
    yield [Phase(project, [v, partial], Mode.READ, 2.0 * step.panel.size * partial.volumes)]
    flops = upper.volumes * (2 * step.width + height - 1)
    yield [Phase(add, [*read, kernel.whole(share.size > 0), upper], flops=flops)]
    return update._replace(ahead=[replace(first, parts=[v.again(), first.parts[1]])])


def factor_tall(steps: list[Step], *, wants_q: bool) -> Iterator[Stage]:
    """Of the buffer "operand", into "R" and "Q". Each point has one block of their rows."""
    (step,) = steps
    layers, across, n = step.layers, step.across, step.width
    rows = AxisSpan(0, layers.shape[0]).piece(step.x, layers.block)
    tree, own = Tree(step, rows.size, replies=wants_q), BufferPart("operand", (rows, across))
    q = [BufferPart("Q", own.key)] if wants_q else []

    def factor(_: Point, a: Array | None, slot: Array, out: Array | None = None) -> None:
        a = None if a is None else a.astype(slot.dtype, copy=False)
        factor_rows(a, slot, None if out is None else out[:, : len(out)])

    def root(stacked: Array, r: Array) -> Array | None:
        factor_rows(stacked, r, replies := np.empty_like(stacked) if wants_q else None)
        return replies

    def multiply(_: Point, reply: Array, out: Array | None) -> None:
        height = max(_SLAB // n, n)
        for start in range(0, 0 if out is None else len(out), height):
            assert out is not None
            apply_reply(slab := out[start : start + height], slab[:, : len(out)].copy(), reply)

    flops = own.volumes * n
    yield [
        Phase(factor, [own.whole(True).again(), tree.triangle, *q], flops=flops * (2 + 3 * wants_q))
    ]
    r = BufferPart("R", (across, across), tree.is_root)
    yield from ([phase] for phase in tree.phases(root, [r], 4 * n**3 * layers.rounds[-1]))
    if wants_q:
        yield [Phase(multiply, [tree.reply, q[0].changed()], flops=2 * flops)]


def _unit_lower(square: Array) -> Any:
    return np.tril(square, -1) + np.eye(len(square), dtype=square.dtype)
