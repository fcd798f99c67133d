"""Runs an elimination, from its operands to its results."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distal_legate.linalg.grid import dealing, dense
from distal_legate.linalg.grid import held as operands
from distal_legate.linalg.grid.elimination import eliminate, substitute_back
from distal_legate.linalg.grid.layout import Layers
from distal_legate.linalg.grid.phases import Phase, Point, Stage, launch_of
from distal_legate.linalg.grid.step import Exchange, Step
from distal_legate.notation.dtypes import Array
from distal_legate.planning import placement
from distal_legate.planning.launches import Buffer, Mode
from distal_legate.runtime import agreement, config, execution, pool
from distal_legate.runtime.launcher import Binding, HostBuffer
from distal_legate.runtime.stores import type_of
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.storage.boxes import Boxes, Ints


class Columns(NamedTuple):
    """An array or tensor that stands for the layers' columns from `offset` on."""

    values: Any
    offset: int = 0
    triangle: str | None = None


@one_at_a_time
def run(
    layers: Layers,
    given: Sequence[Columns],
    results: Sequence[Columns],
    *,
    pivots: bool,
    solves: bool,
) -> Ints:
    """Blocks until the results are written, and returns the order of the rows."""
    agreement.check_same("The factorization", (layers, pivots, solves))
    given = [one._replace(values=operands.in_natural_order(one.values)) for one in given]
    _check_room(layers, [one.values for one in given], [one.values for one in results])
    given, results = ([one for one in some if one.values.size] for some in (given, results))
    elimination, targets = _Elimination(layers, pivots), [_zeroed(one.values) for one in results]
    with dense.single_threaded():
        elimination.launch([[Phase(_clear_later_layers, [], Mode.WRITE)]])
        for operand in given:
            elimination.deal(operand)
        elimination.launch(eliminate(layers, pivots, elimination.exchange_of))
        if solves:
            elimination.launch(substitute_back(layers))
        for result, held in zip(results, targets, strict=True):
            elimination.collect(result, held)
    return elimination.permutation


class _Elimination:
    def __init__(self, layers: Layers, pivots: bool) -> None:
        self._layers, self._pivots = layers, pivots
        self._ranks = config.hardware().ranks
        self._bindings = {name: _scratch(buffer) for name, buffer in layers.buffers.items()}
        self.permutation = np.arange(layers.shape[0])

    def launch(self, stages: Iterable[Stage]) -> None:
        for stage in stages:
            execution.launch([launch_of(stage, self._layers)], list(self._bindings.values()))

    def deal(self, operand: Columns) -> None:
        held = operands.for_reading(operand.values)
        bindings, home = [self._bindings["matrix"], held.binding], held.home
        if self._ranks == 1 or isinstance(held.binding, HostBuffer):
            execution.launch([dealing.deal_whole(self._layers, home, operand.offset)], bindings)
        else:
            outbox = _scratch(Buffer((*home.shape, 1)[:2], self._layers.dtype))
            launches = dealing.deal_tiles(self._layers, home, operand.offset)
            execution.launch(list(launches), [*bindings, outbox])

    def exchange_of(self, step: Step) -> Exchange:
        """Every rank reads the verdict, so all go on with the same launches or all raise."""
        verdict = HostBuffer(values := np.empty(step.width + 1, np.int64))
        read = placement.fill((self._ranks,), Boxes.whole(values.shape, self._ranks), 0, 1)
        execution.launch([read], [verdict, self._bindings["verdict"]])
        execution.raise_failure(verdict.health.failure)
        if values[-1] < step.width:
            column = step.top + values[-1]
            raise np.linalg.LinAlgError(
                f"The matrix is singular: column {column} has no pivot."
                if self._pivots
                else f'The pivot in column {column} is zero. pivot="tournament" looks for another.'
            )
        exchange = Exchange(step, values[:-1])
        exchange.apply(self.permutation)
        return exchange

    def collect(self, result: Columns, held: operands.HeldOperand) -> None:
        launches = list(dealing.collect(self._layers, held.home, result.offset, result.triangle))
        launches += placement.replicate(held.home, 1)
        execution.launch(launches, [self._bindings["matrix"], held.binding])
        execution.raise_failure(held.binding.health.failure)


def _zeroed(result: Any) -> operands.HeldOperand:
    held = operands.for_writing(result)
    execution.launch(
        [placement.fill(held.home.layout.grid, held.home.originals, 0)], [held.binding]
    )
    return held


def _clear_later_layers(point: Point, matrix: Array) -> None:
    if point[2]:
        matrix[...] = 0


def _scratch(buffer: Buffer) -> Binding:
    """In one process the call blocks anyway, and launches on plain arrays cost the least."""
    ranks = config.hardware().ranks
    if ranks == 1:
        return HostBuffer(np.empty(buffer.shape, buffer.dtype))
    return pool.new_store(buffer.shape, type_of(buffer.dtype), buffer.nbytes // ranks)


def _check_room(layers: Layers, given: Sequence[Any], results: Sequence[Any]) -> None:
    ranks = config.hardware().ranks
    points = -(-math.prod(layers.grid) // ranks)
    need = layers.bytes_on(points) + sum(map(operands.unallocated_bytes, (*given, *results)))
    if ranks > 1:
        # Dealing holds a sorted copy of the operands, and both it and collecting fetch their boxes.
        tiles = -(-points // layers.grid[2])
        dealt = sum(map(operands.largest_share, given)) + tiles * math.prod(layers.tile)
        need += max(dealt, sum(map(operands.largest_share, results))) * layers.dtype.itemsize
    pool.check_room(need, f"Factoring a matrix of shape {layers.shape}")
