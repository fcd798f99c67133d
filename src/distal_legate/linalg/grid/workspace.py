"""The buffers of one factorisation, and the launches on them."""

import math
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import numpy as np

from distal_legate.leaves.lapack.matrices import Band
from distal_legate.linalg.grid import tiles
from distal_legate.linalg.grid.dealing import Place, Transfer
from distal_legate.linalg.grid.layout import Layers, below, positions
from distal_legate.linalg.grid.phases import Phase, Point, Stage, launch_of
from distal_legate.linalg.grid.step import Notes, Step, steps_of
from distal_legate.linalg.operands import settled, stored
from distal_legate.notation.dtypes import Array
from distal_legate.planning import placement
from distal_legate.planning.launches import Buffer, Launch, Mode
from distal_legate.runtime import agreement, collectives, config, execution, pool
from distal_legate.runtime.launcher import Binding, HostBuffer
from distal_legate.runtime.stores import Store, type_of
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.tensor.tensor import Tensor

_AT_ORIGIN = Place()


class Workspace:
    """Its matrix begins as zeros."""

    def __init__(self, title: str, layers: Layers, kinds: Collection[str]) -> None:
        self.title, self.layers, self._notes = title, layers, Notes()
        self.steps = steps_of(layers, self._notes)
        self._bindings: dict[str, Binding] = {}
        self._allocate(kinds)
        if "matrix" in kinds:
            self.run([[Phase(_clear, [], Mode.WRITE)]])

    def run(self, stages: Iterable[Stage]) -> None:
        names, bindings = list(self._bindings), list(self._bindings.values())
        for stage in stages:
            _launch([launch_of(stage, self.layers, names, self.title)], bindings)

    def run_on(self, stages: Iterable[Stage], operand: Tensor, **results: Tensor) -> None:
        """For stages that reach tensors directly, as buffers of these names."""
        tensors = {"operand": stored(operand), **results}
        for name, tensor in tensors.items():
            self._bindings[name] = tensor.contents.binding(
                Mode.WRITE if name in results else Mode.READ
            )
        self.run(stages)
        for name, tensor in tensors.items():
            _launch(settled(tensor, 0), [self._bindings.pop(name)])

    def deal(self, operand: Tensor, place: Place = _AT_ORIGIN) -> None:
        contents = stored(operand).contents
        self._move(
            Transfer(self.layers, contents.home(), place, is_dealt=True), contents, Mode.READ
        )

    def collect(
        self,
        result: Tensor,
        place: Place = _AT_ORIGIN,
        band: Band | None = None,
        unit: bool = False,
    ) -> None:
        """With a band, the rest of the result is zero, and with `unit` its diagonal is ones."""
        contents = result.contents
        home, last = contents.home(), list[Launch]()
        if band is not None:
            keep = partial(tiles.keep_band, band=band, unit=unit)
            last.append(placement.visit(home.layout.grid, home.originals, Mode.UPDATE, keep))
        binding = self._move(
            Transfer(self.layers, home, place, is_dealt=False), contents, Mode.WRITE
        )
        _launch(last + placement.replicate(home, 0), [binding])
        execution.raise_failure(binding.health.failure)

    def add_identity(self, value: float, row: int, column: int, order: int) -> None:
        """Add a multiple of the identity, whose corner is at this row and column."""
        layers = self.layers

        def add_identity(point: Point, matrix: Array) -> None:
            along = positions(layers.rows, point[0]) - row
            is_own = layers.columns.piece_of(along + column) == point[1]
            own = np.flatnonzero(is_own & (along >= 0) & (along < order) & (point[2] == 0))
            matrix[own, below(layers.columns, point[1], along[own] + column)] += value

        self.run([[Phase(add_identity, [], Mode.UPDATE)]])

    def pivots_of(self, step: Step) -> Ints:
        """It waits for the panel alone. Every rank gets them, so that all launch the same."""
        binding = self._bindings["pivots"]
        for job in binding.writers if isinstance(binding, Store) else ():
            job.wait()
        own = self._notes.pop(("pivots", step.top), None)
        found = [x for x in collectives.all_gather("reading pivots", own) if x is not None]
        if not found:
            execution.raise_failure(binding.health.failure)
        return found[0]

    def diagonal(self) -> Array:
        """That of the triangular factor, on every rank, once all stages so far are done."""
        errors = HostBuffer(np.empty(1))
        launch = launch_of([Phase(_wait, [], Mode.READ)], self.layers, ["matrix"], self.title)
        launch.add(1, Boxes.whole((1,), launch.points), Mode.WRITE)
        _launch([launch], [self._bindings["matrix"], errors])
        execution.raise_failure(errors.health.failure)
        own = {key[1]: x for key, x in self._notes.items() if key[0] == "diagonal"}
        everyones = collectives.all_gather("reading a diagonal", own)
        parts = {top: x for some in everyones for top, x in some.items()}
        return np.concatenate([parts[top] for top in sorted(parts)])

    def _allocate(self, kinds: Collection[str]) -> None:
        layers, ranks = self.layers, config.rank_count()
        agreement.check_same("The factorisation", (self.title, layers))
        need = layers.bytes_on(-(-math.prod(layers.grid) // ranks), kinds)
        pool.check_room(need, f"Factoring a matrix of shape {layers.shape}")
        self._bindings = {name: _scratch(x) for name, (x, _) in layers.used(kinds).items()}

    def _move(self, transfer: Transfer, contents: Any, mode: Mode) -> Binding:
        size = 2 * transfer.staging.nbytes // config.rank_count()
        pool.check_room(
            size + contents.unallocated_bytes(), f"Moving a matrix of shape {contents.shape}"
        )
        bindings = [self._bindings["matrix"], contents.binding(mode), _scratch(transfer.staging)]
        _launch(list(transfer.launches()), bindings)
        return bindings[1]


def _launch(launches: list[Launch], bindings: list[Binding]) -> None:
    if launches:
        execution.launch(launches, bindings)


def _clear(_: Point, matrix: Array) -> None:
    matrix[...] = 0


def _wait(*_: object) -> None:
    """Its launch ends when the matrix has been written."""


def _scratch(buffer: Buffer) -> Binding:
    """In one process the call blocks anyway, and launches on plain arrays cost the least."""
    ranks = config.hardware().ranks
    if ranks == 1:
        return HostBuffer(np.empty(buffer.shape, buffer.dtype))
    return pool.new_store(buffer.shape, type_of(buffer.dtype), buffer.nbytes // ranks)
