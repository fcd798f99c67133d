"""Lets each of several ranks work on its share of a store by address, unseen by Legion.

That is sound while the shares' instances are the only valid ones and no task is using them. A
launch that updates each share makes it so, and notes the address. It stays so until the next launch
on the store. Every rank makes the same calls here, and knows the same of every store.
"""

from typing import Any

import numpy as np

from distal_legate.leaves.dense.records import address
from distal_legate.planning import placement
from distal_legate.planning.launches import Mode
from distal_legate.runtime import advice, collectives, config, execution, tasks
from distal_legate.runtime.failures import Health
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.runtime.stores import Allocation, Site, Store
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.shares import Shares, even_shares, holdings_of, shares_of


def are_possible() -> bool:
    """A profile shows launches, and a GPU has instances of its own."""
    hardware = config.hardware()
    return hardware.ranks > 1 and not (hardware.gpus or config.is_profiled())


def is_settled(store: Store, mode: Mode) -> bool:
    site = store.allocation.site
    return site is not None and (mode is Mode.READ or site.is_exclusive)


def settle(store: Store, mode: Mode = Mode.UPDATE) -> Site:
    """Leave each rank with the only valid copy of its share. With WRITE, the values are lost.

    The rest of a rank's replica is its share's margins, which are filled when they are next read.
    """
    allocation = store.allocation
    replicas = holdings_of(allocation.home, config.hardware()) if allocation.home else None
    if replicas is None or replicas == _shares(store) or not allocation.may_widen:
        return _narrowed(store, mode)
    if mode is Mode.WRITE and allocation.residents.tiles is None:
        # One rank writes each whole box. An instance of a slab would need room beside the replica.
        _look(store, replicas.without_copies(), mode)
    else:
        _narrowed(store, mode)
    widen(store, replicas)
    return store.site if is_settled(store, Mode.UPDATE) else _narrowed(store, mode)


def _shares(store: Store) -> Shares:
    home, hardware = store.allocation.home, config.hardware()
    return (home and shares_of(home, hardware)) or even_shares(store.shape, hardware.ranks)


def _narrowed(store: Store, mode: Mode = Mode.UPDATE) -> Site:
    allocation, shares = store.allocation, _shares(store)
    for job in store.writers:  # a failure may come from a task that wrote another rank's share
        job.wait()
    start, strides = _look(store, shares, mode)
    allocation.site = site = Site(shares, shares, start, strides)
    allocation.has_pages = True
    return site


def widen(store: Store, reach: Shares) -> None:
    """Give a store's shares margins, if there is room.

    Asked for a larger box, the mapper replaces an instance by one that holds it. Only the share of
    that is valid once it is settled again, so the rest is free to receive other ranks' values.
    """
    allocation, old, rank = store.allocation, store.allocation.site, config.running_rank()
    tasks.fence()  # so that nothing else is given the old instance's pages meanwhile
    try:
        start, strides = _look(store, reach, Mode.READ)
    except MemoryError:
        allocation.may_widen = False
        return
    was_left_alone = allocation.site is old
    narrow = _narrowed(store)
    inset = int((narrow.shares.boxes.lo[rank] - reach.boxes.lo[rank]) @ strides)
    is_inside = (narrow.start, narrow.strides) == (start + inset, strides)
    if not all(collectives.all_gather("making room for halos", is_inside)):
        allocation.may_widen = False
        return
    allocation.site = new = Site(narrow.shares, reach, start, strides)
    if old and was_left_alone:
        (lo, hi), (new_lo, new_hi) = (x.span(rank, store.dtype.itemsize) for x in (old, new))
        if hi <= new_lo or new_hi <= lo:
            advice.give_back(lo, hi - lo)


class _Probe(Store):
    """A store under another name, since one that a task has spoiled is given no work."""

    def __init__(self, allocation: Allocation, shape: tuple[int, ...], number: int) -> None:
        self.allocation, self.shape, self.number = allocation, shape, number
        self.health, self.writers = Health(), []

    def __del__(self) -> None:  # type: ignore[override]
        """The allocation is the store's."""


def _look(store: Store, boxes: Shares, mode: Mode) -> tuple[int, tuple[int, ...]]:
    """The address and the strides of this rank's box, once a task has been given it."""
    seen = [(0, (0,) * len(store.shape))]

    def note(tile: Any, lo: tuple[int, ...]) -> None:
        start, end = np.lib.array_utils.byte_bounds(tile)
        advice.make_huge(start, end - start)
        seen.append((address(tile), tile.strides))

    launch = placement.visit(boxes.grid, boxes.boxes, mode, note)
    launch.label = "a look at a tensor's shares"
    launch.add(1, Boxes.whole((1,), boxes.ranks), Mode.WRITE)
    probe = _Probe(store.allocation, store.shape, store.number)
    execution.launch([launch], [probe, errors := HostBuffer(np.empty(1))])
    if errors.health.failure:
        raise errors.health.failure.error
    return seen[-1]
