"""A tensor's values: zeros or a private copy until they are first needed, and then a store."""

import math
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import numpy as np

from distal_legate.leaves.dense.conversion import unbroadcast
from distal_legate.notation.distribution import Layout
from distal_legate.notation.dtypes import DType
from distal_legate.planning import placement
from distal_legate.planning.launches import Launch, Mode, Routine
from distal_legate.runtime import (
    access,
    agreement,
    config,
    execution,
    instances,
    pool,
    tasks,
)
from distal_legate.runtime.launcher import Binding, HostBuffer
from distal_legate.runtime.stores import Store, type_of
from distal_legate.runtime.threads import on_main_thread
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.homes import Home, home_of, spread_layout

#: In one process, a copy is split among the cores in pieces of at least this many bytes.
_WORTH_A_CORE = 1 << 20


class Contents:
    def __init__(self, shape: tuple[int, ...], dtype: DType, layout: Layout | None) -> None:
        self.shape, self.dtype, self.layout = shape, dtype, layout
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._store: Store | None = None
        self._waiting: np.ndarray | None = None

    def home(self, preferred: Home | None = None) -> Home:
        """Where whole-tensor work is done. In one memory that is wherever the cores are."""
        hardware = config.hardware()
        if hardware.ranks == 1:
            points = min(hardware.processors, max(self.nbytes // _WORTH_A_CORE, 1))
            return home_of(spread_layout(self.shape, points), self.shape)
        if self.layout is None and preferred is not None:
            return preferred
        return home_of(self.layout or spread_layout(self.shape, hardware.processors), self.shape)

    def unallocated_bytes(self, preferred: Home | None = None) -> int:
        """What the fullest rank has yet to set aside for these values."""
        if self._store is not None:
            return 0
        hardware = config.hardware()
        if hardware.ranks == 1:
            return self.nbytes
        return self.home(preferred).largest_share(hardware) * self.dtype.itemsize

    @on_main_thread
    def store(self, preferred: Home | None = None, *, overwritten: bool = False) -> Store:
        """The values in Legate. They are not put there if they are about to be `overwritten`."""
        if self._store is not None:
            return self._store
        access.legate()
        home, waiting = self.home(preferred), None if overwritten else self._waiting
        if waiting is not None:
            self.check_same(waiting)
        held = self.unallocated_bytes(preferred)
        pool.check_room(held, f"A {self.dtype} tensor of shape {self.shape}")
        store = pool.new_store(home.shape, type_of(self.dtype), held)
        if not overwritten:
            _fill(store, home, None if waiting is None else HostBuffer(waiting))
        self._store, self._waiting = store, None
        return store

    @on_main_thread
    def upload(self, array: np.ndarray) -> None:
        """Take the values that `array` has now."""
        hardware = config.hardware()
        has_home = self.layout is not None or hardware.ranks == 1
        if not self.nbytes:
            return
        is_convenient = has_home and config.runtime_exists() and access.available()
        if self._store is None and not (
            is_convenient and (hardware.ranks > 1 or not tasks.is_busy())
        ):
            self._waiting = np.broadcast_to(np.array(unbroadcast(array)), self.shape)
        else:
            self.check_same(array)
            _fill(self.store(overwritten=True), self.home(), HostBuffer(array))

    @on_main_thread
    def download(self) -> np.ndarray:
        """A new array. On several ranks every rank must ask, and each gets the whole."""
        if self._store is None:
            if self._waiting is None:
                return np.zeros(self.shape, self.dtype)
            self.check_same(self._waiting)
            return np.array(self._waiting, order="C")
        access.legate()
        home, ranks = self.home(), config.hardware().ranks
        if ranks > 1:
            pool.check_room(self.nbytes, f"Gathering a tensor of shape {self.shape}")
        result = HostBuffer(array := np.empty(self.shape, self.dtype))
        if ranks > 1:
            execution.launch(placement.gather(home, ranks, 0, 1), [result, self._store])
        elif (home.points == 1 or tasks.is_busy()) and instances.read_in_place(self._store, array):
            result.health = self._store.health
        else:
            execution.launch([_copy(home)], [result, self._store])
        execution.raise_failure(result.health.failure)
        return array

    def on_host(self) -> np.ndarray:
        """The values as an array that nothing changes, now or later."""
        return self.download() if self._waiting is None else self._waiting

    def copy_from(self, source: Store) -> None:
        """From a store of this shape, which may be a view that only a plain tiling can cut."""
        points = min(self.home().points, config.hardware().processors)
        even = home_of(spread_layout(self.shape, points), self.shape)
        execution.launch([_copy(even)], [self.store(overwritten=True), source])

    @property
    def is_plain(self) -> bool:
        """Whether `copy_from` leaves the values at home, and cannot be given a view of them."""
        is_shared = self._store is not None and self._store.allocation.is_shared
        return not is_shared and (self.layout is None or config.hardware().ranks == 1)

    @property
    def is_untouched(self) -> bool:
        """Whether the values are still the zeros that they started as."""
        return self._store is None and self._waiting is None

    @property
    def is_placed(self) -> bool:
        """Whether the values lie on particular ranks, so that a new home means moving them."""
        return self._store is not None and config.hardware().ranks > 1

    @on_main_thread
    def visit(self, mode: Mode, function: Callable[[Any, tuple[int, ...]], object]) -> None:
        """Call `function(tile, lo)` once for each tile, where the tile lives, and wait."""
        if not self.nbytes:
            return
        store, home = self.store(overwritten=mode is Mode.WRITE), self.home()
        launch = placement.visit(home.layout.grid, home.originals, mode, function)
        _run_and_wait(launch, home, mode, [store])

    @on_main_thread
    def visit_with(
        self, other: "Contents", mode: Mode, function: Callable[[Any, Any], object]
    ) -> None:
        """Call `function(tile, others)` with each tile to read, and the same box of `other`."""
        if not self.nbytes:
            return
        store, home = self.store(), self.home()

        @wraps(function)
        def routine(point: int, tile: Any, others: Any) -> None:
            if tile is not None:
                function(tile, others)

        launch = Launch(home.layout.grid)
        regions = launch.add(1, home.originals, Mode.READ), launch.add(0, home.originals, mode)
        launch.work.append(Routine(regions, routine))
        _run_and_wait(
            launch, home, mode, [other.store(home, overwritten=mode is Mode.WRITE), store]
        )

    def check_same(self, array: np.ndarray) -> None:
        agreement.check_same(
            f"An array of shape {array.shape}",
            (array.shape, self.dtype, unbroadcast(array).shape),
            unbroadcast(array),
        )


def _run_and_wait(launch: Launch, home: Home, mode: Mode, stores: list[Store]) -> None:
    """`mode` is that of the first store."""
    errors = HostBuffer(np.empty(1))
    launch.add(len(stores), Boxes.whole((1,), home.points), Mode.WRITE)
    refreshes = mode is not Mode.READ and config.hardware().ranks > 1
    execution.launch([launch, *placement.replicate(home, 0) * refreshes], [*stores, errors])
    execution.raise_failure(errors.health.failure)


def _fill(store: Store, home: Home, source: Binding | None) -> None:
    launches = [_copy(home) if source else placement.fill(home.layout.grid, home.originals, 0)]
    execution.launch(launches + placement.replicate(home, 0), [store, source or store])


@lru_cache(maxsize=256)
def _copy(home: Home) -> Launch:
    return placement.fill(home.layout.grid, home.originals, 0, 1)
