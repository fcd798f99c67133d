"""A tensor's values: zeros until they are first needed, then an array on the host or a store.

Small ones stay on the host until a launch needs them as a store. In one memory, both kinds are
reached by their addresses.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from distal_legate.leaves.dense.conversion import unbroadcast
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.located import Located
from distal_legate.notation.distribution import Layout
from distal_legate.notation.dtypes import Array, DType
from distal_legate.options import settings
from distal_legate.planning import placement
from distal_legate.planning.launches import Launch, Mode, Routine
from distal_legate.runtime import (
    access,
    agreement,
    carrying,
    config,
    direct,
    execution,
    failures,
    instances,
    pool,
    recycling,
    sites,
    spares,
    tasks,
    tilewise,
)
from distal_legate.runtime.launcher import Binding, HostBuffer
from distal_legate.runtime.stores import Store, type_of
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.storage.homes import Home, home_of, spread_layout
from distal_legate.storage.shares import holdings_of, shares_of

#: In one process, a copy is split among the cores in pieces of at least this many bytes.
_WORTH_A_CORE = 1 << 20
#: The largest tensor that lives on the host: with one memory, and where each rank has a copy.
_SMALL_IN_ONE_MEMORY, _SMALL_ELSEWHERE = 16 << 20, 1 << 20
#: They are outside the pool's account, so each is at most one part in this many of that.
_POOL_PARTS = 256


def host_limit() -> int:
    """The bytes up to which a tensor with no distribution lives on the host, or -1 if none does."""
    if settings().delegate_below == 0 or config.is_profiled():
        return -1
    hardware = config.hardware()
    most = _SMALL_ELSEWHERE if hardware.ranks > 1 or hardware.gpus else _SMALL_IN_ONE_MEMORY
    return min(most, hardware.memory // hardware.ranks // _POOL_PARTS)


class Contents:
    #: The values, if they are on the host. A store that exists beside them has the same.
    host: Array | None = None
    #: Those of C order.
    strides = None
    _store: Store | None = None
    #: Of the host's array, once that is known to lie in C order.
    _address = 0
    #: Whether nothing else holds the host's array, and whether all ranks are known to have it.
    _is_own = _is_agreed = False

    def __init__(self, shape: tuple[int, ...], dtype: DType, layout: Layout | None) -> None:
        self.shape, self.dtype, self.layout = shape, dtype, layout
        self.nbytes = math.prod(shape) * dtype.itemsize

    @staticmethod
    def holding(array: Array, *, is_agreed: bool = False) -> "Contents":
        """With an array that nothing else holds."""
        new = Contents.__new__(Contents)
        new.shape, new.dtype, new.layout, new.nbytes = array.shape, array.dtype, None, array.nbytes
        new.host, new._is_own, new._is_agreed = array, True, is_agreed
        return new

    def home(self, preferred: Home | None = None) -> Home:
        """Where whole-tensor work is done. In one memory that is wherever the cores are."""
        hardware = config.hardware()
        if hardware.ranks == 1:
            points = min(hardware.processors, max(self.nbytes // _WORTH_A_CORE, 1))
            return home_of(spread_layout(self.shape, points), self.shape)
        if self.layout is None and (home := self.lies_at or preferred):
            return home
        return home_of(self.layout or spread_layout(self.shape, hardware.processors), self.shape)

    def unallocated_bytes(self, preferred: Home | None = None) -> int:
        """What the fullest rank has yet to set aside for these values."""
        if self._store is not None:
            return 0
        hardware = config.hardware()
        if hardware.ranks == 1:
            return self.nbytes
        return self.home(preferred).largest_share(hardware) * self.dtype.itemsize

    @one_at_a_time
    def store(self, preferred: Home | None = None, *, overwritten: bool = False) -> Store:
        """The values in Legate. They are not put there if they are about to be `overwritten`."""
        if (store := self._store) is None:
            access.legate()
            home, values = self.home(preferred), None if overwritten else self.host
            if values is not None:
                self.agree()
            store = self._new_store(home)
            if not overwritten:
                target = self._in_place(store, Mode.WRITE) if is_one_memory() else store
                tilewise.fill(target, home, values)
        elif overwritten and preferred and self._is_free_to_move and preferred != self.lies_at:
            hardware = config.hardware()
            if holdings_of(preferred, hardware) != holdings_of(self.home(), hardware):
                store = self._new_store(preferred)  # else the old one would have two instances
            store.allocation.home = preferred
        self._store, self.host, self._address = store, None, 0
        return store

    @one_at_a_time
    def start_on_gpus(self) -> None:
        """If the values have no store yet, make it there, where they are about to be used."""
        if self._store is None:
            self._start_on_gpus(self.host)

    def _start_on_gpus(self, values: Array | None) -> bool:
        """With these values, or zeros. False if they cannot go there directly."""
        is_run = values is None or values.flags.c_contiguous
        if not (is_run and carrying.fits(self.shape, self.dtype)):
            return False
        access.legate()
        store = self._new_store(self.home())
        if values is None:
            carrying.clear(store)
        else:
            carrying.carry(store, Mode.WRITE, values)
        self._store, self.host, self._address = store, None, 0
        return True

    def _new_store(self, home: Home) -> Store:
        hardware, purpose = config.hardware(), f"A {self.dtype} tensor of shape {self.shape}"
        size = self.nbytes
        if hardware.ranks > 1:
            size = home.largest_share(hardware) * self.dtype.itemsize
        shaping = self._shaping(home) if hardware.ranks > 1 else []
        if sites.are_possible() and shares_of(home, hardware):
            return spares.new_store(home, self.dtype, size, purpose, shaping)
        pool.check_room(size, purpose)
        store = pool.new_store(home.shape, type_of(self.dtype), size)
        store.allocation.home = home if sites.are_possible() else None
        if shaping:
            execution.launch(shaping, [store])
        return store

    def _shaping(self, home: Home) -> list[Launch]:
        """Launches that give a new store its instances on several ranks, if not its tiles."""
        return []

    @property
    def lies_at(self) -> Home | None:
        """Where the values are, if they are spread over the CPUs of several ranks."""
        return None if self._store is None else self._store.allocation.home

    @property
    def _is_free_to_move(self) -> bool:
        return self.layout is None and self.lies_at is not None and not self.is_shared

    def note_written_at(self, home: Home) -> None:
        """By launches, which have moved the values there."""
        if self._store is not None and self._is_free_to_move:
            self._store.allocation.home = home

    def address(self, mode: Mode) -> int:
        """Where this process has all of the values, in C order, for use before any other work.

        On several ranks that may gather them. Raises `Spoiled` if a task has lost them.
        """
        if self._address and (mode is Mode.READ or (self._is_own and self._store is None)):
            self._is_agreed &= mode is Mode.READ
            return self._address
        if self._store is None and not self.stays_on_host:
            self.store(overwritten=mode is Mode.WRITE)
        if self.host is None and self._store is not None:
            if config.rank_count() == 1 and not (config.hardware().gpus and access.available()):
                return self._address_in_store(mode)
            self._take(self._read_store() if mode is not Mode.WRITE else None)
        host, is_read = self.host, mode is Mode.READ
        if host is not None and (is_read or self._is_own) and _is_in_c_order(host):
            self._address = address(host)
        else:
            fresh, start = recycling.empty(self.shape, self.dtype)
            if mode is not Mode.WRITE:
                fresh[...] = 0 if host is None else host
            self.host, self._address, self._is_own = fresh, start, True
        if not is_read:
            self._store, self._is_agreed = None, False
        return self._address

    def array(self, mode: Mode) -> Array:
        """What lies at `address`. It is valid only for as long as the contents are left alone."""
        with failures.reporting():
            start = self.address(mode)
        return self._located().array_at(start) if self.host is None else self.host

    def writable(self) -> Array:
        """The host's array, or new zeros, for NumPy to change."""
        host = self.host
        if host is None or not (self._is_own and host.flags.c_contiguous):
            host = np.zeros(self.shape, self.dtype) if host is None else np.array(host, order="C")
            self.host, self._address, self._is_own = host, 0, True
        self._store, self._is_agreed = None, False
        return host

    def binding(self, mode: Mode, preferred: Home | None = None) -> Binding:
        """For launches that the caller waits for. In one memory they need no store."""
        if is_one_memory() and not self.is_shared:
            return HostBuffer(self.array(mode))
        return self.store(preferred, overwritten=mode is Mode.WRITE)

    @one_at_a_time
    def upload(self, array: Array) -> None:
        """Take the values that `array` has now."""
        if not self.nbytes:
            return
        ranks, is_ready = config.rank_count(), config.runtime_exists() and access.available()
        can_store = is_ready and (not tasks.is_busy() if ranks == 1 else self.layout is not None)
        if self.stays_on_host and not self.is_shared:
            fresh, start = recycling.empty(self.shape, self.dtype)
            np.copyto(fresh, array)
            self._store, self.host, self._address = None, fresh, start
            self._is_own, self._is_agreed = True, False
        elif self._store is None and not can_store:
            self._take(np.broadcast_to(np.array(unbroadcast(array)), self.shape))
            self._is_own = self._is_agreed = False
        else:
            self.check_same(array)
            tilewise.fill(self.binding(Mode.WRITE), self.home(), array)

    @one_at_a_time
    def upload_for_gpus(self, array: Array) -> None:
        """`upload` for new contents, of values of their type that GPUs are about to read."""
        if not self._start_on_gpus(array):
            self.upload(array)

    @one_at_a_time
    def download(self, into: Array | None = None) -> Array:
        """A new array, or `into` if that saves a copy. Every rank must ask, and gets the whole."""
        if self.host is None and self._store is not None:
            if is_one_memory() or not self.stays_on_host or self.is_shared:
                return self._read_store(into)
            self._take(self._read_store())
        if self.host is None:
            return np.zeros(self.shape, self.dtype)
        self.agree()
        return np.array(self.host, order="C")

    def on_host(self) -> Array:
        """The values as an array that nothing changes, now or later, and that all ranks have."""
        if self.host is None:
            return self.download()
        self.agree()
        self._is_own = False
        return self.host

    def copy_from(self, source: Store) -> None:
        """From a store of this shape, which may be a view that only a plain tiling can cut."""
        points = min(self.home().points, config.hardware().processors)
        even = home_of(spread_layout(self.shape, points), self.shape)
        execution.launch([tilewise.copying(even)], [self.store(overwritten=True), source])

    @property
    def stays_on_host(self) -> bool:
        """Whether the values are small, or this thread cannot make a store."""
        is_small = self.layout is None and self.nbytes <= host_limit()
        return is_small or not self.nbytes or (self._store is None and not access.available())

    @property
    def is_shared(self) -> bool:
        """Whether another library may hold the store."""
        return self._store is not None and self._store.allocation.is_shared

    @property
    def is_plain(self) -> bool:
        """Whether `copy_from` leaves the values at home, and cannot be given a view of them."""
        return not self.is_shared and (self.layout is None or config.hardware().ranks == 1)

    @property
    def is_untouched(self) -> bool:
        """Whether the values are still the zeros that they started as."""
        return self._store is None and self.host is None

    @property
    def is_placed(self) -> bool:
        """Whether the values lie on particular ranks, so that a new home means moving them."""
        return self._store is not None and config.hardware().ranks > 1

    @one_at_a_time
    def visit(self, mode: Mode, function: Callable[[Any, tuple[int, ...]], object]) -> None:
        """Call `function(tile, lo)` once for each tile, where the tile lives, and wait."""
        if not self.nbytes:
            return
        binding, home = self.binding(mode), self.home()
        launch = placement.visit(home.layout.grid, home.originals, mode, function)
        tilewise.run_and_wait(launch, home, mode, [binding])

    @one_at_a_time
    def visit_with(
        self, other: "Contents", mode: Mode, function: Callable[[Any, Any], object]
    ) -> None:
        """Call `function(tile, others)` with each tile to read, and the same box of `other`."""
        if not self.nbytes:
            return
        binding, home = self.binding(Mode.READ), self.home()

        @wraps(function)
        def routine(point: int, tile: Any, others: Any) -> None:
            if tile is not None:
                function(tile, others)

        launch = Launch(home.layout.grid)
        regions = launch.add(1, home.originals, Mode.READ), launch.add(0, home.originals, mode)
        launch.work.append(Routine(regions, routine))
        tilewise.run_and_wait(launch, home, mode, [other.binding(mode, home), binding])

    def check_same(self, array: Array) -> None:
        agreement.check_same(
            f"An array of shape {array.shape}",
            (array.shape, self.dtype, unbroadcast(array).shape),
            unbroadcast(array),
        )

    def agree(self) -> None:
        """Raise unless all ranks have the same array on the host."""
        if not self._is_agreed and self.host is not None and config.rank_count() > 1:
            self.check_same(self.host)
            self._is_agreed = True

    @property
    def is_doubtful(self) -> bool:
        """Whether the ranks might have different values on their hosts."""
        return not self._is_agreed and self.host is not None

    def trust(self) -> None:
        """Note that all ranks have the same values on their hosts."""
        self._is_agreed = True

    def _take(self, values: Array | None) -> None:
        self.host, self._address, self._is_own, self._is_agreed = values, 0, True, True

    def _located(self) -> Located:
        return Located.contiguous(0, self.shape, self.dtype)

    def _in_place(self, store: Store, mode: Mode) -> HostBuffer:
        return HostBuffer(self._located().array_at(_settled(store, mode).start))

    def _address_in_store(self, mode: Mode) -> int:
        assert self._store is not None
        store = self._store
        if not _settled(store, mode).is_alone or store.allocation.is_scattered:
            instances.locate(store.allocation)
        return _settled(store, mode).start

    def _read_store(self, into: Array | None = None) -> Array:
        assert self._store is not None
        if config.rank_count() > 1:
            pool.check_result(self.nbytes, f"Gathering a tensor of shape {self.shape}")
        source = self.binding(Mode.READ) if config.rank_count() == 1 else self._store
        array = np.empty(self.shape, self.dtype) if into is None else into
        tilewise.read(source, self.home(), array)
        return array


def is_one_memory() -> bool:
    """Whether this thread works on stores by their addresses."""
    return direct.is_possible() and not (config.hardware().gpus and access.available())


def _is_in_c_order(array: Array) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def _settled(store: Store, mode: Mode) -> Any:
    """The store's instance, once no task has yet to write it, or to read what will be written."""
    access.check_not_orphaned()
    if tasks.is_busy():
        # A new store has no writers, and its instance is not known until a task has seen it.
        if mode is not Mode.READ or not store.allocation.instance.start:
            tasks.finish()
        for job in store.writers:
            job.wait()
    if store.health.failure is not None:
        if mode is not Mode.WRITE:
            raise failures.Spoiled(store.health.failure)
        store.health.failure = None
    return store.allocation.instance
