"""Sums the next panel of LU or Cholesky over the layers, and factors its diagonal block."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distal_legate.linalg.grid import tiles
from distal_legate.linalg.grid.layout import PLAYERS, positions
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Phase, Point, value_at
from distal_legate.linalg.grid.step import Step
from distal_legate.linalg.grid.sweeps import send_panel
from distal_legate.notation.dtypes import Array
from distal_legate.storage.boxes import Ints


class Panel(NamedTuple):
    phases: list[Phase]
    summed: BufferPart
    factors: BufferPart
    #: The pivot rows' positions. They are noted too, under "pivots" and the step's top.
    pivots: BufferPart | None = None


def in_order(step: Step, factor_block: Callable[[Array, Array], None], flops: float) -> Panel:
    """With no pivoting. The function is given the diagonal block, and where its factors go."""
    (send, layers), summed = send_panel(step), _summed(step)

    def factor(_: Point, parts: Array, out: Any, factors: Array | None) -> None:
        if out is not None:
            tiles.add_layers(out, parts)
        if factors is not None:
            factor_block(out[: step.width], factors)
            step.note_diagonal(factors)

    parts = [layers, summed, step.square("factors", step.is_corner)]
    work = layers.volumes - summed.volumes + step.is_corner * flops
    return Panel([send, Phase(factor, parts, flops=work)], summed, parts[-1])


def tournament(step: Step) -> Panel:
    """Every share of the panel names its best rows, and these meet in a tree of matches.

    A set of candidates has a slot of full height. Rows that it lacks have the position -1.
    """
    (send, layers), summed = send_panel(step), _summed(step)
    player, across = step.x * step.layers.grid[2] + step.z, step.across

    def entries(number: int, slot: Any, where: Any) -> list[BufferPart]:
        return [
            BufferPart(f"candidates {number}", (slot, across, across), where),
            BufferPart(f"positions {number}", (slot, across), where),
        ]

    def qualify(point: Point, parts: Array, out: Array | None, rows: Any, ranking: Any) -> None:
        if out is not None:
            tiles.add_layers(out, parts)
            best, _ = tiles.best_rows(out)
            local = value_at(point, step.panel_share.lo) + best
            _enter(rows, ranking, out[best], positions(step.layers.rows, point[0], local))
        elif ranking is not None:
            ranking[...] = -1

    def play(_: Point, rows: Array, places: Array | None, out: Array, ranking: Array) -> None:
        if places is not None:
            rows, places = rows[places >= 0], places[places >= 0]
            best = tiles.best_rows(rows)[0] if len(rows) > step.width else slice(None)
            _enter(out, ranking, rows[best], places[best])

    def final(_: Point, rows: Array, places: Array | None, out: Array, pivots: Array) -> None:
        if places is not None:
            best, out[...] = tiles.best_rows(rows[places >= 0])
            pivots[...] = step.notes["pivots", step.top] = places[places >= 0][best]
            step.note_diagonal(out)

    written = entries(0, player, step.in_column)
    flops = layers.volumes - summed.volumes
    flops = flops + step.in_column * lu_flops(step.panel_share.size, step.width)
    phases = [send, Phase(qualify, [layers, summed, *written], flops=flops)]
    for number, sets in enumerate(step.layers.rounds, start=1):
        match, seat = divmod(player, PLAYERS**number)
        where, slots = step.in_column & (seat == 0), AxisSpan(0, sets).piece(match, PLAYERS)
        read = [
            part.read(slots, *part.key[1:], where=where, senders=slots.size) for part in written
        ]
        written = entries(number, match, where)
        if is_final := sets <= PLAYERS:
            written = [step.square("factors", where), BufferPart("pivots", (0, across), where)]
        flops = where * lu_flops(slots.size * step.width, step.width)
        phases.append(Phase(final if is_final else play, [*read, *written], flops=flops))
    return Panel(phases, summed, *written)


def rows_to_solve(step: Step) -> tuple[AxisSpan, Any]:
    """Each layer's share of the panel below the diagonal block, and the points that have one."""
    share = AxisSpan(np.maximum(step.panel_share.lo, step.below.lo), step.panel_share.hi)
    return share, step.in_column & (share.size > 0)


def lu_flops(height: Any, width: int) -> Any:
    least, most = np.minimum(height, width), np.maximum(height, width)
    return least**2 * (most - least / 3)


def _summed(step: Step) -> BufferPart:
    return BufferPart("panel", (step.x, step.panel_share, step.across), step.in_column)


def _enter(rows: Array, ranking: Array, best_rows: Array, best_positions: Ints) -> None:
    count = len(best_rows)
    rows[:count], ranking[:count], ranking[count:] = best_rows, best_positions, -1
