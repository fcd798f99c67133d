"""Stores for the tensors of several ranks. One that all ranks have dropped serves again.

That takes no launch and touches no new page. It also keeps Legate from giving a dropped store's
field to one that is cut another way, whose tile the mapper would merge with the old instance.
When a store is dropped differs between ranks, so they compare what they have each time.
"""

from collections import deque

from distal_legate.notation.dtypes import DType
from distal_legate.planning.launches import Launch, Mode
from distal_legate.runtime import collectives, config, execution, pool, sites
from distal_legate.runtime.stores import Allocation, Store, type_of
from distal_legate.storage.homes import Home
from distal_legate.storage.shares import holdings_of

#: Spare stores are at most this many, and take at most this share of the pool.
_MOST_SPARES, _MOST_OF_POOL = 64, 0.25
#: They keep their pages unless that would raise the rank's peak by more than this.
_SLACK = 32 << 20
#: A smaller one is not worth a launch to find its pages.
_LARGE = 4 << 20

_most_held = 0
#: The kinds of the last few large stores that were made. A loop asks for those again.
_recent: deque[object] = deque(maxlen=16)


def new_store(home: Home, dtype: DType, size: int, purpose: str, shaping: list[Launch]) -> Store:
    """A settled store with any values. Its home gives each rank one box, of up to `size` bytes.

    `shaping` is launched on it first, unless it has served before.
    """
    global _most_held
    pool.collect()
    kind = (home.shape, dtype, holdings_of(home, config.hardware()), bool(shaping))
    if size >= _LARGE:
        _recent.append(kind)
    spares = {one.number: one for one in pool.spare}
    own = (
        [n for n, one in spares.items() if one.kind == kind][-8:],
        [n for n, one in spares.items() if _has_unknown_pages(one)],
    )
    everyones = collectives.all_gather("making a tensor", own)
    fitting, unknown = (set.intersection(*map(set, x)) for x in zip(*everyones, strict=True))
    if fitting:
        store = pool.revived(spares[max(fitting)], home.shape)
    else:
        for number in sorted(unknown):
            _find_pages(spares[number])
        spares.clear()
        _trim(size)
        if size >= _LARGE:
            _give_back_rare()
        pool.check_room(size, purpose)
        store = pool.new_store(home.shape, type_of(dtype), size)
        if shaping:
            execution.launch(shaping, [store])
    allocation = store.allocation
    allocation.home, _most_held = home, max(_most_held, pool.held_bytes())
    _give_back(_most_held + _SLACK - pool.held_bytes())
    if not sites.is_settled(store, Mode.WRITE):
        sites.settle(store, Mode.WRITE)
    allocation.kind, allocation.has_pages = kind, True
    store.site.kept.clear()
    return store


def _has_unknown_pages(spare: Allocation) -> bool:
    return spare.size >= _LARGE and not (spare.site and spare.site.is_exclusive)


def _find_pages(spare: Allocation) -> None:
    """Of one that launches have used. It is spare again afterwards."""
    if spare in pool.spare and spare.home is not None:
        sites.settle(pool.revived(spare, spare.home.shape), Mode.WRITE)
        pool.collect()


def _trim(more: int) -> None:
    """The oldest go first."""
    room = min(_MOST_OF_POOL * pool.usable(), pool.usable() - pool.held_bytes() - more)
    while len(pool.spare) > _MOST_SPARES or sum(one.size for one in pool.spare) > max(room, 0):
        pool.release(pool.spare[0])


def _give_back_rare() -> None:
    """The pages of those that no loop asks for."""
    for spare in pool.spare:
        if _recent.count(spare.kind) < 2:
            pool.give_back_pages(spare)


def _give_back(room: int) -> None:
    """The pages of all but the latest that fit in this room."""
    for spare in reversed(pool.spare):
        if spare.has_pages and spare.size > room:
            pool.give_back_pages(spare)
        elif spare.has_pages:
            room -= spare.size
