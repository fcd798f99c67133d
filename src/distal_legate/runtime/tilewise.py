"""Fills, reads and visits the tiles of one buffer, by address wherever that can be done."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from distal_legate.notation.dtypes import Array, DType
from distal_legate.planning import placement
from distal_legate.planning.launches import Buffer, Launch, Mode, Program
from distal_legate.runtime import carrying, config, execution, pool, ranked, reading, sites
from distal_legate.runtime.launcher import Binding, HostBuffer
from distal_legate.runtime.stores import Store
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.homes import Home
from distal_legate.storage.shares import shares_of


def fill(target: Binding, home: Home, source: Array | None) -> None:
    """With an array that every rank has, or with zeros."""
    launch = copying(home, has_source=source is not None)
    bindings = [target] if source is None else [target, HostBuffer(source)]
    if are_by_shares(bindings):
        _run_by_shares(launch, bindings)
    else:
        execution.launch([launch, *placement.replicate(home, 0)], bindings)


def read(source: Binding, home: Home, into: Array) -> None:
    """On several ranks every rank must ask, and each gets the whole."""
    if isinstance(source, Store) and source.allocation.is_on_gpus and carrying.suits(into):
        carrying.carry(source, Mode.READ, into)
        return
    result, ranks = HostBuffer(into), config.rank_count()
    if not isinstance(source, Store) or ranks == 1:
        execution.launch([copying(home)], [result, source])
    elif are_by_shares([source]):
        _run_by_shares(copying(home), [result, source])
    elif into.nbytes <= reading.SMALL:
        reading.read_everywhere(source, home, into)
        return
    else:
        pool.check_room(into.nbytes, f"Gathering a tensor of shape {into.shape}")
        execution.launch(placement.gather(home, ranks, 0, 1), [result, source])
    execution.raise_failure(result.health.failure)


def run_and_wait(launch: Launch, home: Home, mode: Mode, bindings: list[Binding]) -> None:
    """`mode` is that of the first binding."""
    if are_by_shares(bindings):
        _run_by_shares(launch, bindings, is_kept=False)
        execution.raise_failure(next(filter(None, (x.health.failure for x in bindings)), None))
        return
    errors = HostBuffer(np.empty(1))
    launch.add(len(bindings), Boxes.whole((1,), home.points), Mode.WRITE)
    refreshes = mode is not Mode.READ and config.hardware().ranks > 1
    replication = placement.replicate(home, 0) if refreshes else []
    execution.launch([launch, *replication], [*bindings, errors])
    execution.raise_failure(errors.health.failure)


@lru_cache(maxsize=256)
def copying(home: Home, *, has_source: bool = True) -> Launch:
    """Into the first buffer, from the second or else from zeros."""
    return placement.fill(home.layout.grid, home.originals, 0, 1 if has_source else None)


def are_by_shares(bindings: Sequence[Binding]) -> bool:
    """Whether several ranks can work on these by address."""
    allocations = (x.allocation for x in bindings if isinstance(x, Store))
    return sites.are_possible() and all(
        x.home and shares_of(x.home, config.hardware()) and not x.is_shared for x in allocations
    )


def _run_by_shares(launch: Launch, bindings: Sequence[Binding], *, is_kept: bool = True) -> None:
    arrays = [x if isinstance(x, Store) else x.tile.array for x in bindings]
    find = _program if is_kept else _program.__wrapped__
    ranked.run(find(launch, *((x.shape, x.dtype) for x in arrays)), arrays)


@lru_cache(maxsize=256)
def _program(launch: Launch, *buffers: tuple[tuple[int, ...], DType]) -> Program:
    return Program([Buffer(*buffer) for buffer in buffers], [], [launch])
