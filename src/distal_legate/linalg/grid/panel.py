"""Sums the next panel over the layers, chooses its pivot rows and factors them."""

from typing import Any, NamedTuple

import numpy as np

from distal_legate.linalg.grid import dense
from distal_legate.linalg.grid.layout import PLAYERS
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Phase, Point, value_at
from distal_legate.linalg.grid.step import Step
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode
from distal_legate.storage.boxes import Ints


class Panel(NamedTuple):
    #: Each needs the one before it. The last writes the verdict: the pivot rows' positions, and
    #: then the number of pivots before the first that is zero.
    phases: list[Phase]
    summed: BufferPart
    factors: BufferPart


def plan_panel(step: Step, pivots: bool) -> Panel:
    x, z, across, share, here = step.x, step.z, step.across, step.panel_share, step.in_column
    count = step.layers.grid[2]
    partial = BufferPart("partial panel", (x, z, step.panel, across), here)
    summed = BufferPart("panel", (x, share, across), here)

    def send(point: Point, matrix: Array, out: Array | None) -> None:
        if out is not None:
            out[...] = matrix[step.panel.at(point), step.columns.at(point)]

    layers = partial.read(x, AxisSpan(0, count), share, across, where=here, senders=count)
    phases = (_tournament if pivots else _in_order)(step, layers, summed)
    return Panel([Phase(send, [partial], Mode.READ), *phases], summed, phases[-1].parts[-2])


def _in_order(step: Step, layers: BufferPart, summed: BufferPart) -> list[Phase]:
    def factor(_: Point, parts: Array, out: Array | None, factors: Any, verdict: Any) -> None:
        if out is not None:
            dense.add_layers(out, parts)
        if factors is not None:
            factors[...] = out[: step.width]  # type: ignore[index]
            dense.factor_in_order(factors)
            _decide(verdict, step.top + np.arange(step.width), factors)

    flops = layers.volumes - summed.volumes + step.is_corner * _lu_flops(step.width, step.width)
    return [Phase(factor, [layers, summed, *_results(step, step.is_corner)], flops=flops)]


def _tournament(step: Step, layers: BufferPart, summed: BufferPart) -> list[Phase]:
    """Every share of the panel names its best rows, and these meet in a tree of matches.

    A set of candidates has a slot of full height. Rows that it lacks have the position -1.
    """
    player, across = step.x * step.layers.grid[2] + step.z, step.across
    heights = step.panel_share.size

    def entries(number: int, slot: Any, where: Any) -> list[BufferPart]:
        return [
            BufferPart(f"candidates {number}", (slot, across, across), where),
            BufferPart(f"positions {number}", (slot, across), where),
        ]

    def qualify(point: Point, parts: Array, out: Array | None, rows: Any, positions: Any) -> None:
        if out is not None:
            dense.add_layers(out, parts)
            best, _ = dense.best_rows(out)
            local = value_at(point, step.panel_share.lo) + best
            _enter(rows, positions, out[best], step.layers.rows.position(local, point[0]))
        elif positions is not None:
            positions[...] = -1

    def play(_: Point, rows: Array, positions: Array | None, out: Array, ranking: Array) -> None:
        if positions is not None:
            rows, positions = rows[positions >= 0], positions[positions >= 0]
            best = dense.best_rows(rows)[0] if len(rows) > step.width else slice(None)
            _enter(out, ranking, rows[best], positions[best])

    def final(_: Point, rows: Array, positions: Array | None, out: Array, verdict: Array) -> None:
        if positions is not None:
            best, out[...] = dense.best_rows(rows[positions >= 0])
            _decide(verdict, positions[positions >= 0][best], out)

    written = entries(0, player, step.in_column)
    flops = layers.volumes - summed.volumes + step.in_column * _lu_flops(heights, step.width)
    phases = [Phase(qualify, [layers, summed, *written], flops=flops)]
    for number, sets in enumerate(step.layers.rounds, start=1):
        match, seat = divmod(player, PLAYERS**number)
        where, slots = step.in_column & (seat == 0), AxisSpan(0, sets).piece(match, PLAYERS)
        read = [
            part.read(slots, *part.key[1:], where=where, senders=slots.size) for part in written
        ]
        is_final = sets <= PLAYERS
        written = _results(step, where) if is_final else entries(number, match, where)
        flops = where * _lu_flops(slots.size * step.width, step.width)
        phases.append(Phase(final if is_final else play, [*read, *written], flops=flops))
    return phases


def _results(step: Step, where: Any) -> list[BufferPart]:
    return [
        BufferPart("factors", (step.across, step.across), where),
        BufferPart("verdict", (AxisSpan(0, step.width + 1),), where),
    ]


def _enter(rows: Array, positions: Array, best_rows: Array, best_positions: Ints) -> None:
    count = len(best_rows)
    rows[:count], positions[:count], positions[count:] = best_rows, best_positions, -1


def _decide(verdict: Array, positions: Ints, factors: Array) -> None:
    verdict[:-1], verdict[-1] = positions, np.append(factors.diagonal() == 0, True).argmax()


def _lu_flops(height: Any, width: int) -> Any:
    least, most = np.minimum(height, width), np.maximum(height, width)
    return least**2 * (most - least / 3)
