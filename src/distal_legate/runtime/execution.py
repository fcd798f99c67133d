"""Runs launches over stores and host arrays, and waits for them."""

import itertools
import json
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from distal_legate.planning import placement
from distal_legate.planning.launches import Launch, Mode, Program
from distal_legate.runtime import (
    access,
    collectives,
    config,
    copies,
    delegated,
    direct,
    failures,
    lockstep,
    pool,
    recycling,
    room,
    shutdown,
    stores,
    tasks,
)
from distal_legate.runtime.failures import Failure
from distal_legate.runtime.launcher import Binding, CarriedValues, HostBuffer, LocalValues, issue
from distal_legate.runtime.stores import Store, StoreView, type_of
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.runtime.workarounds import collector, neighbours, window
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.homes import home_of, spread_layout

_runs = itertools.count(1)
_labels: WeakKeyDictionary[Launch, tuple[str, str]] = WeakKeyDictionary()


def launch(launches: Sequence[Launch], bindings: Sequence[Any], tune: int = 0) -> None:
    """Legion orders launches by their stores. It cannot see host arrays, so those block."""
    is_on_host = not any(isinstance(one, Store) for one in bindings)
    if launches and is_on_host and not launches[0].on_gpus and direct.is_possible():
        direct.run_on_tiles(launches, [one and one.tile for one in bindings], tune)
    else:
        _launch_tasks(launches, bindings, tune)


@one_at_a_time
def _launch_tasks(launches: Sequence[Launch], bindings: Sequence[Binding], tune: int) -> None:
    access.legate()
    pool.collect()
    purpose = _agree_on(launches, bindings) if lockstep.has_peers() else ""
    try:
        _issue(launches, bindings, tune)
    except BaseException as error:
        lockstep.note_interruption(error, purpose)
        raise
    if not lockstep.has_peers():
        window.flush()  # another thread may wait for them, and cannot do this
    tasks.limit_backlog()


def next_run() -> int:
    """The number of a statement that is about to run."""
    return next(_runs)


def _issue(launches: Sequence[Launch], bindings: Sequence[Binding], tune: int) -> None:
    run = next_run()
    for region in (region for one in launches for region in one.regions):
        if isinstance(store := bindings[region.buffer], Store):
            store.allocation.lend(is_written=region.mode is not Mode.READ)
    if any(one.is_issued_to_cupynumeric for one in launches):
        delegated.pass_on_failures(launches, bindings, run)
    for one in launches:
        if one.is_issued_to_cupynumeric:
            with _provenance(one):
                delegated.issue(one, bindings, run)
            continue
        blocks = any(bindings[region.buffer].blocks for region in one.regions)
        try:
            with _provenance(one):
                jobs = issue(one, bindings, run, tune)
            for job in jobs if blocks else ():
                job.wait()
        except BaseException:  # Ctrl-C, or whatever a signal's handler raises
            if blocks:  # tasks that use the caller's arrays must not outlive the call
                tasks.finish()
            raise
        for region in one.regions:
            if region.mode is not Mode.READ and isinstance(store := bindings[region.buffer], Store):
                store.allocation.is_on_gpus = one.on_gpus
                if not one.on_gpus:
                    store.allocation.valid_on_gpus = None
                store.writers[:] = [*(job for job in store.writers if not job.is_done), *jobs]


def run_on_stores(program: Program, slots: Sequence[Binding | None], tune: int) -> None:
    """Launches and returns. Slots that are scratch or unused have no store."""
    bindings: list[Any] = [*slots, *[None] * (len(program.buffers) - len(slots))]
    ranks = config.hardware().ranks
    for number in program.scratch:
        buffer = program.buffers[number]
        bindings[number] = pool.new_store(
            buffer.shape, type_of(buffer.dtype), buffer.nbytes // ranks
        )
    written = _claim(program, bindings) if program.demand else []
    launch(program.launches, bindings, tune)
    for view, copy in written:
        _copy(view, copy)


def _claim(program: Program, bindings: list[Any]) -> list[tuple[StoreView, Store]]:
    """Rebinds to copies what the processors cannot reach. Gives the views that must be put back."""
    demand, copied = copies.demand_on(program, bindings)
    regions = (region for one in program.launches for region in one.regions) if copied else ()
    is_written = {region.buffer for region in regions if region.mode is not Mode.READ}
    written, may_carry = [], not any(one.is_issued_to_cupynumeric for one in program.launches)
    for number in demand.claims:
        given = bindings[number]
        if may_carry and isinstance(given, LocalValues):
            bindings[number] = CarriedValues(given.tile.array)
        elif isinstance(given, HostBuffer):
            bindings[number] = _stored(given)
        elif number in copied:
            bindings[number] = _store_for(program.buffers[number].shape, given.view.dtype)
            _copy(bindings[number], given)
            if number in is_written:
                written.append((given, bindings[number]))
    copies.claim(demand, bindings, config.hardware().framebuffer)
    return written


def _copy(into: Store, source: Store) -> None:
    """On CPUs, between a view and a store of its shape."""
    shape = (source if isinstance(into, StoreView) else into).shape
    home = home_of(spread_layout(shape, config.hardware().processors), shape)
    launch([placement.fill(home.layout.grid, home.originals, 0, 1)], [into, source])


def _store_for(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Store:
    size = math.prod(shape) * dtype.itemsize // config.hardware().ranks
    pool.check_room(size, f"A copy of a view of shape {shape}")
    return pool.new_store(shape, type_of(dtype), size)


def _stored(borrowed: HostBuffer) -> Store:
    """A copy of an operand, since neither a GPU nor cuPyNumeric can reach the caller's array."""
    array = borrowed.tile.array
    pool.check_room(array.nbytes, f"A copy of an array of shape {array.shape}")
    store = pool.new_store(array.shape, type_of(array.dtype), array.nbytes)
    launch([placement.fill((1,), Boxes.whole(array.shape), 0, 1)], [store, borrowed])
    return store


def run_on_arrays(program: Program, arrays: Sequence[np.ndarray]) -> None:
    """Blocks. Valid in one process alone, where every task can reach the arrays."""
    scratch = (recycling.empty(x.shape, x.dtype)[0] for x in program.buffers[len(arrays) :])
    bindings = [HostBuffer(array) for array in (*arrays, *scratch)]
    launch(program.launches, bindings)
    raise_failure(bindings[0].health.failure)


@one_at_a_time
def wait() -> None:
    """Block until all work so far is done. An exception that a task raised is raised here."""
    if config.runtime_exists() and access.available():
        if lockstep.has_peers() or tasks.is_busy() or neighbours.may_exist():
            tasks.fence()
        collector.free_garbage()
        pool.collect()
    elif tasks.is_busy():
        tasks.finish()
    raise_failure(failures.unreported())


def raise_failure(failure: Failure | None) -> None:
    """On several ranks this is collective, and all raise if any has a failure."""
    if config.hardware().ranks > 1:
        failure = failure or failures.unreported()
        state = -1 if failure is None else failure.run * (not failure.reported)
        states = collectives.all_gather("finishing a read or a wait", state)
        if failure is None and max(states) >= 0:
            rank = states.index(max(states))
            failure = Failure(RuntimeError(f"An exception was raised on rank {rank}: see there."))
        if failure is not None and max(states) > 0:
            # No rank knows which tensors the others' tasks spoiled, so all since then count.
            tasks.fence()
            first = min(run for run in states if run > 0)
            for store in list(stores.live.values()):
                if store.health.written >= first:
                    store.health.spoil(failure, store.health.written)
    if failure is not None:
        raise failures.report(failure)


def gather(value: int) -> list[int]:
    """Every rank's value, on every rank."""
    return collectives.all_gather("gathering a number", value)


def _agree_on(launches: Sequence[Launch], bindings: Sequence[Binding]) -> str:
    """Raise unless all ranks are about to issue these, and have room. Returns their purpose."""
    for one in launches:
        if one not in _labels:
            _labels[one] = one.purpose
    labels = [_labels[one] for one in launches]
    computed = next((label for label, kind in labels if kind == "compute"), None)
    if computed:
        purpose = f"running {computed}"
    elif bindings and isinstance(bindings[0], HostBuffer):
        purpose = "reading a tensor"
    else:
        purpose = "filling or moving a tensor"
    numbers = [one.number if isinstance(one, Store) else None for one in bindings]
    key, claim = (
        (labels, [one.grid for one in launches], numbers),
        room.claim_of(launches, bindings),
    )
    if not all(collectives.all_gather(purpose, claim.surely_fits, key)):
        claim = room.make(launches, bindings)
    claim.take()
    return purpose


def _provenance(launch: Launch) -> AbstractContextManager[object]:
    """Names a launch's tasks in Legate's profiles: a text, then fields for programs to read."""
    if not _tracks_provenance():
        return nullcontext()
    label, kind = launch.purpose
    return access.legate().Scope(provenance=json.dumps([label, {"kind": kind}]))


@cache
def _tracks_provenance() -> bool:
    return bool(access.legate().get_legate_runtime().config().provenance)


def _finish() -> None:
    if config.runtime_exists() and access.available():
        tasks.finish()
        collector.free_garbage()
        pool.release_all()  # a store that has been imaged corrupts the heap if it outlives Legate
        if failure := failures.unreported():
            raise failures.report(failure)


shutdown.add_step(_finish)
