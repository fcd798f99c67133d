"""The stages of 2.5D Cholesky. They read the lower triangle, and leave L, or its adjoint too."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from distal_legate.linalg.grid import tiles
from distal_legate.linalg.grid.layout import below, positions
from distal_legate.linalg.grid.panel import in_order, rows_to_solve
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Phase, Point, Stage, value_at
from distal_legate.linalg.grid.step import Pivoted, Step
from distal_legate.linalg.grid.sweeps import (
    StepPlan,
    Update,
    keep_panel,
    layer_share,
    looking_ahead,
)
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode

BUFFERS = ("matrix", "partial panel", "panel", "factors", "lower", "mirror")


def factor_positive(steps: list[Step], *, keeps_adjoint: bool) -> Iterator[Stage | Pivoted]:
    return looking_ahead(_plan(step, keeps_adjoint) for step in steps)


def _plan(step: Step, keeps_adjoint: bool) -> StepPlan:
    panel = in_order(step, tiles.factor_positive, step.width**3 / 3)
    share, here = rows_to_solve(step)
    lower = BufferPart(step.lower_buffer, (step.x, share, step.across), here)

    def solve(_: Point, rows: Array, factors: Array, out: Array | None) -> None:
        if out is not None:
            out[...] = rows
            tiles.divide_by_upper(out, factors)

    def rest() -> Generator[Stage, None, Update]:
        mirror = _Mirror(step, lower)
        yield [mirror.phase]
        ahead = _update(mirror, step.ahead, is_first=True, keeps=keeps_adjoint)
        trailing = _update(mirror, AxisSpan(step.ahead.hi, step.within.hi))
        return Update([keep_panel(step, lower, panel.factors), ahead], trailing)

    parts = [panel.summed.read(*lower.key, where=here), panel.factors.whole(here), lower]
    return StepPlan([*panel.phases, Phase(solve, parts, flops=lower.volumes * step.width)], rest)


class _Mirror:
    """Turns the panel of L into that of its adjoint, which is cut as the columns are.

    The points that own diagonal blocks have the rows for those columns. Each such point of a
    column of the grid writes a slot, and their blocks take turns.
    """

    def __init__(self, step: Step, lower: BufferPart) -> None:
        layers, (share, fetched, keeps) = step.layers, layer_share(step)
        self.step, self.keeps, self.share = step, keeps, share
        (height, width, _), period, block = layers.grid, layers.period, layers.block
        is_met = (np.arange(period) * width + step.y[..., None]) % height == step.x[..., None]
        self._slot, self._round = is_met.argmax(axis=-1), period * block
        self._first = step.within.lo // self._round
        turns, rows = AxisSpan(self._first, -(-step.within.hi // self._round)), AxisSpan(0, block)
        has_columns = step.within.size > 0
        key = (step.y, turns, self._slot, rows, share)
        out = BufferPart("mirror", key, is_met.any(axis=-1) & has_columns)
        self.left = lower.read(
            step.x, step.below, share, where=has_columns, senders=lower.writers(1, 2)
        )
        self.phase = Phase(self._mirror, [self.left, out])
        self.right = out.read(
            *(step.y, turns, AxisSpan(0, period), rows, fetched),
            where=has_columns & (keeps | (self.left.volumes > 0)),
            senders=period * np.where(keeps, min(layers.grid[2], step.width), 1),
        )

    def columns(self, point: Point, slots: Array, own: slice) -> Array:
        """Of the adjoint, from what `right` gave."""
        start = value_at(point, self._first) * self._round
        return slots.reshape(-1, slots.shape[-1])[own.start - start : own.stop - start].T

    def _mirror(self, point: Point, rows: Array | None, out: Array | None) -> None:
        if out is None or rows is None:
            return
        step, first = self.step, value_at(point, self._first)
        for start, stop, row in _blocks(step, point, step.within):
            turn, slot = divmod(start // step.layers.block, step.layers.period)
            if slot == value_at(point, self._slot):
                np.conjugate(rows[row : row + stop - start], out=out[turn - first, : stop - start])


def _update(
    mirror: _Mirror, columns: AxisSpan, *, is_first: bool = False, keeps: bool = False
) -> Phase:
    """Only blocks on and below the diagonal. With `keeps`, the first layer gets the adjoint."""
    step, layers = mirror.step, mirror.step.layers

    def update(point: Point, matrix: Array, left: Array | None, slots: Array | None) -> None:
        if slots is None:
            return
        own = step.within.at(point)
        right = mirror.columns(point, slots, own)
        if keeps and value_at(point, mirror.keeps):
            matrix[step.rows.at(point), own] = right
        if left is not None:
            blocks = [
                (a - own.start, b - own.start, row) for a, b, row in _blocks(step, point, columns)
            ]
            out = matrix[step.below.at(point), own]
            tiles.subtract_stairs(out, left, right[: left.shape[1]], blocks)

    elements: Any = 0
    for number in range(-(-int(columns.size.max()) // layers.block)):
        part = columns.piece(number, layers.block)
        diagonal = (part.lo // layers.block * layers.grid[1] + step.y) * layers.block
        elements = elements + part.size * step.rows_of(diagonal, layers.shape[0]).size
    parts = [mirror.left.again(), mirror.right if is_first else mirror.right.again()]
    return Phase(update, parts, Mode.UPDATE, 2.0 * elements * mirror.share.size)


def _blocks(step: Step, point: Point, columns: AxisSpan) -> Iterator[tuple[int, int, int]]:
    """A point's blocks of these columns, each with the panel's first row not above it."""
    layers, own = step.layers, columns.at(point)
    starts = np.arange(own.start, own.stop, layers.block)
    rows = below(layers.rows, point[0], positions(layers.columns, point[1], starts))
    ends = np.minimum(starts + layers.block, own.stop)
    first = value_at(point, step.below.lo)
    return zip(starts.tolist(), ends.tolist(), (rows - first).tolist(), strict=True)
