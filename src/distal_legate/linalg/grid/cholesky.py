"""The stages of 2.5D Cholesky. They read the lower triangle, and leave L and its adjoint."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from distal_legate.linalg.grid import tiles
from distal_legate.linalg.grid.layout import below, positions
from distal_legate.linalg.grid.panel import in_order, rows_to_solve
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Phase, Point, Stage, value_at
from distal_legate.linalg.grid.step import Step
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


def factor_positive(steps: list[Step]) -> Iterator[Stage]:
    return looking_ahead(map(_plan, steps))


def _plan(step: Step) -> StepPlan:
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
        ahead = _update(mirror, step.ahead, is_first=True)
        trailing = _update(mirror, AxisSpan(step.ahead.hi, step.within.hi), is_first=False)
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
        span = AxisSpan(self._first * block, -(-step.within.hi // self._round) * block)
        has_columns = step.within.size > 0
        key = (step.y, self._slot, share, span)
        out = BufferPart("mirror", key, is_met.any(axis=-1) & has_columns)
        self.left = lower.read(
            step.x, step.below, share, where=has_columns, senders=lower.writers(1, 2)
        )
        self.phase = Phase(self._mirror, [self.left, out])
        self.right = out.read(
            *(step.y, AxisSpan(0, period), fetched, span),
            where=has_columns & (keeps | (self.left.volumes > 0)),
            senders=period * np.where(keeps, min(layers.grid[2], step.width), 1),
        )

    def columns(self, point: Point, slots: Array, own: slice) -> Array:
        """Of the adjoint, from what `right` gave."""
        (period, depth, _), start = slots.shape, value_at(point, self._first) * self._round
        blocks = slots.reshape(period, depth, -1, self.step.layers.block).transpose(1, 2, 0, 3)
        return blocks.reshape(depth, -1)[:, own.start - start : own.stop - start]

    def _mirror(self, point: Point, rows: Array | None, out: Array | None) -> None:
        if out is None:
            return
        step, block = self.step, self.step.layers.block
        out[...] = 0
        for start, stop, row in _blocks(step, point, step.within):
            turn, slot = divmod(start // block, step.layers.period)
            if rows is not None and slot == value_at(point, self._slot):
                at = (turn - value_at(point, self._first)) * block
                out[:, at : at + stop - start] = rows[row : row + stop - start].conj().T


def _update(mirror: _Mirror, columns: AxisSpan, *, is_first: bool) -> Phase:
    """Only blocks on and below the diagonal. The first layer keeps the adjoint's rows."""
    step, layers = mirror.step, mirror.step.layers

    def update(point: Point, matrix: Array, left: Array | None, slots: Array | None) -> None:
        if slots is None:
            return
        own = step.within.at(point)
        right = mirror.columns(point, slots, own)
        if is_first and value_at(point, mirror.keeps):
            matrix[step.rows.at(point), own] = right
        for start, stop, row in _blocks(step, point, columns):
            if left is not None and row < len(left):
                part = right[: left.shape[1], start - own.start : stop - own.start]
                tiles.add_product(matrix[step.below.at(point)][row:, start:stop], left[row:], part)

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
