"""The buffers of one factorisation, and the launches on them."""

import math
import weakref
from collections.abc import Collection, Hashable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from distal_legate.leaves.lapack.matrices import WHOLE, Band
from distal_legate.linalg.grid import tiles
from distal_legate.linalg.grid.dealing import Place, Transfer
from distal_legate.linalg.grid.layout import Layers, below, positions
from distal_legate.linalg.grid.phases import Phase, Point, Stage, launch_of
from distal_legate.linalg.grid.script import Method, Script
from distal_legate.linalg.grid.step import Step
from distal_legate.linalg.operands import settled, stored
from distal_legate.notation.distribution import Layout, Partitioned
from distal_legate.notation.dtypes import Array, DType
from distal_legate.planning import placement
from distal_legate.planning.launches import Buffer, Mode, Program
from distal_legate.runtime import (
    agreement,
    collectives,
    config,
    direct,
    execution,
    pool,
    ranked,
    recycling,
    sites,
    spares,
    team,
    tilewise,
)
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.launcher import Binding, HostBuffer
from distal_legate.runtime.stores import Store, type_of
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Home, home_of
from distal_legate.storage.shares import Shares
from distal_legate.tensor.tensor import Tensor

_AT_ORIGIN = Place()
#: The most stages that are planned before they run.
_AT_ONCE = 64
#: The plans of moves that are kept.
_MOST_MOVES = 16


class Workspace:
    """What is dealt first lies at the origin, and the rest of the matrix begins as zeros."""

    def __init__(self, title: str, layers: Layers, kinds: Collection[str]) -> None:
        self.title, self.layers, self._script = title, layers, Script.borrow(title, layers)
        weakref.finalize(self, self._script.give_back)
        self.notes = self._script.notes
        self._buffers: dict[str, tuple[Buffer, Binding]] = {}
        self._is_new = True
        self._allocate(kinds)

    def run(self, method: Method, **options: Hashable) -> None:
        buffers = {name: buffer for name, (buffer, _) in self._buffers.items()}
        bindings = [binding for _, binding in self._buffers.values()]
        at_once = _AT_ONCE if direct.is_possible() or tilewise.are_by_shares(bindings) else 1
        with team.kept:
            for program in self._script.programs(method, options, buffers, at_once, self.pivots_of):
                _run(program, bindings)

    def run_on(
        self, operand: Tensor, results: dict[str, Tensor], method: Method, **options: Hashable
    ) -> None:
        """For stages that reach tensors directly, as buffers of these names."""
        tensors = {"operand": stored(operand), **results}
        bound = {
            name: _bound(x.contents, Mode.WRITE if name in results else Mode.READ)
            for name, x in tensors.items()
        }
        is_by_shares = tilewise.are_by_shares([binding for _, binding in bound.values()])
        if sites.are_possible() and not is_by_shares:
            self._buffers = {name: _scratch(x) for name, (x, _) in self._buffers.items()}
        self._buffers |= bound
        self.run(method, **options)
        for name, tensor in tensors.items():
            buffer, binding = self._buffers.pop(name)
            _run(Program([buffer], [], [] if is_by_shares else settled(tensor, 0)), [binding])

    def deal(self, operand: Tensor, place: Place = _AT_ORIGIN, band: Band = WHOLE) -> None:
        """With a band, the elements outside it may be left with any values."""
        contents = stored(operand).contents
        if self._is_new:
            self.run(_clear, around=operand.shape if place.turn == "N" else operand.shape[::-1])
            self._is_new = False
        self._move(contents, Mode.READ, place, band)

    def collect(
        self, result: Tensor, place: Place = _AT_ORIGIN, band: Band = WHOLE, unit: bool = False
    ) -> None:
        """With a band, the rest of the result is zero, and with `unit` its diagonal is ones."""
        contents = result.contents
        binding = self._move(contents, Mode.WRITE, place, band)
        _run(_finishing(contents.home(), contents.dtype, band, unit), [binding])
        execution.raise_failure(binding.health.failure)

    def add_identity(self, value: float, row: int, column: int, order: int) -> None:
        """Add a multiple of the identity, whose corner is at this row and column."""
        self.run(_add_identity, value=value, row=row, column=column, order=order)

    def pivots_of(self, step: Step) -> Ints:
        """It waits for the panel alone. Every rank gets them, so that all launch the same."""
        binding = self._buffers["pivots"][1]
        for job in binding.writers if isinstance(binding, Store) else ():
            job.wait()
        own = self.notes.pop(("pivots", step.top), None)
        found = [x for x in collectives.all_gather("reading pivots", own) if x is not None]
        if not found:
            execution.raise_failure(binding.health.failure)
        return found[0]

    def diagonal(self) -> Array:
        """That of the triangular factor, on every rank, once all stages so far are done."""
        launch = launch_of([Phase(_wait, [], Mode.READ)], self.layers, {"matrix": ()}, self.title)
        tilewise.run_and_wait(launch, self._home, Mode.READ, [self._buffers["matrix"][1]])
        own = {key[1]: x for key, x in self.notes.items() if key[0] == "diagonal"}
        everyones = collectives.all_gather("reading a diagonal", own)
        parts = {top: x for some in everyones for top, x in some.items()}
        return np.concatenate([parts[top] for top in sorted(parts)])

    @property
    def _home(self) -> Home:
        """That of the matrix's buffer, which has a tile for each point."""
        shape = self.layers.buffers["matrix"][0].shape
        return home_of(Layout(shape[:1], (Partitioned(0),)), shape)

    def _allocate(self, kinds: Collection[str]) -> None:
        layers, ranks = self.layers, config.rank_count()
        agreement.check_same("The factorisation", (self.title, layers))
        points, purpose = math.prod(layers.grid), f"Factoring a matrix of shape {layers.shape}"
        pool.check_room(layers.bytes_on(-(-points // ranks), kinds), purpose)
        for name, (buffer, held) in layers.used(kinds).items():
            if not sites.are_possible():
                self._buffers[name] = _scratch(buffer)
            elif name == "matrix":
                size = self._home.largest_share(config.hardware()) * buffer.dtype.itemsize
                store = spares.new_store(self._home, buffer.dtype, size, purpose, [])
                self._buffers[name] = buffer, store
            else:
                self._buffers[name] = _relay(buffer, held)

    def _move(self, contents: Contents, mode: Mode, place: Place, band: Band) -> Binding:
        purpose, hardware = f"Moving a matrix of shape {contents.shape}", config.hardware()
        pool.check_room(contents.unallocated_bytes(), purpose)
        (matrix, own), (tensor, binding) = self._buffers["matrix"], _bound(contents, mode)
        is_by_shares = tilewise.are_by_shares([own, binding])
        memories = hardware if is_by_shares or hardware.ranks == 1 else None
        find: Any = _moving if place.rows is None else _moving.__wrapped__
        program = find(matrix, tensor, mode, self.layers, contents.home(), place, band, memories)
        staging = None
        if size := program.scratch_bytes:
            pool.check_room(2 * size // hardware.ranks, purpose)
            staging = None if is_by_shares else _scratch(program.buffers[-1])[1]
        _run(program, [own, binding, staging])
        return binding


def _run(program: Program, bindings: list[Any]) -> None:
    """By address, if the ranks can."""
    if not program.launches:
        return
    if tilewise.are_by_shares(bindings):
        ranked.run(program, [x.tile.array if isinstance(x, HostBuffer) else x for x in bindings])
    else:
        execution.launch(program.launches, bindings)


@lru_cache(maxsize=_MOST_MOVES)
def _moving(matrix: Buffer, tensor: Buffer, mode: Mode, *arguments: Any) -> Program:
    transfer = Transfer(*arguments, is_dealt=mode is Mode.READ)
    scratch = [2] if transfer.staging.nbytes else []
    return Program([matrix, tensor, transfer.staging], scratch, list(transfer.launches()))


@lru_cache(maxsize=_MOST_MOVES)
def _finishing(home: Home, dtype: DType, band: Band, unit: bool) -> Program:
    """Of a result that has been collected."""
    launches = placement.replicate(home, 0)
    if band != WHOLE:
        keep = partial(tiles.keep_band, band=band, unit=unit)
        launches.insert(0, placement.visit(home.layout.grid, home.originals, Mode.UPDATE, keep))
    return Program([Buffer(home.shape, dtype)], [], launches)


def _clear(steps: list[Step], around: tuple[int, int]) -> list[Stage]:
    """All but a matrix of this shape at the first layer's origin."""
    rows, columns = steps[0].rows_of(0, around[0]), steps[0].columns_of(0, around[1])

    def clear(point: Point, matrix: Array) -> None:
        height = 0 if point[2] else rows.at(point).stop
        matrix[height:] = matrix[:height, columns.at(point).stop :] = 0

    return [[Phase(clear, [], Mode.WRITE)]]


def _add_identity(
    steps: list[Step], value: float, row: int, column: int, order: int
) -> list[Stage]:
    layers = steps[0].layers

    def add_identity(point: Point, matrix: Array) -> None:
        along = positions(layers.rows, point[0]) - row
        is_own = layers.columns.piece_of(along + column) == point[1]
        own = np.flatnonzero(is_own & (along >= 0) & (along < order) & (point[2] == 0))
        matrix[own, below(layers.columns, point[1], along[own] + column)] += value

    return [[Phase(add_identity, [], Mode.UPDATE)]]


def _wait(*_: object) -> None:
    """Its launch ends when the matrix has been written."""


def _bound(contents: Contents, mode: Mode) -> tuple[Buffer, Binding]:
    return Buffer(contents.shape, contents.dtype), contents.binding(mode)


def _relay(buffer: Buffer, held: Boxes) -> tuple[Buffer, Binding]:
    """In this rank's own memory, which holds the boxes of its points."""
    hardware = config.hardware()
    reach = held.by_point(hardware.rank_of(np.arange(len(held)), len(held)), hardware.ranks)
    own, _ = recycling.empty(tuple(reach.extents[config.running_rank()].tolist()), buffer.dtype)
    return replace(buffer, reach=Shares.of(reach)), HostBuffer(own)


def _scratch(buffer: Buffer) -> tuple[Buffer, Binding]:
    """In one process the call blocks anyway, and launches on plain arrays cost the least."""
    ranks = config.hardware().ranks
    if ranks == 1:
        return buffer, HostBuffer(np.empty(buffer.shape, buffer.dtype))
    return buffer, pool.new_store(buffer.shape, type_of(buffer.dtype), buffer.nbytes // ranks)
