"""Makes stores, and keeps account of Legate's memory: running out of it aborts the process."""

import gc
from collections import deque
from typing import Any

from distal_legate.runtime import (
    access,
    advice,
    collectives,
    config,
    gaps,
    instances,
    locating,
    recycling,
    stores,
    tasks,
)
from distal_legate.runtime.stores import Allocation, Store, folded
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.runtime.workarounds import collector, consensus, neighbours

_MIB = 1 << 20
#: Smaller stores are left to Legate when they are dropped, but for some of those on GPUs.
_LARGE, _MOST_SPARE = 4 * _MIB, 64
#: Kept free for Legion's own use, and for the padding of instances.
_MARGIN = 16 * _MIB

#: How often the stores have been laid out afresh, which loses the partitions that they had.
generation = 0
#: Whether a store has come from another library, or gone to one.
has_had_company = False
_held = 0
#: The bytes of the stores that have been made since the pool was empty, dropped or not.
_reached = 0
#: Stores that were dropped, the oldest first, whose pages a new store of their shape can use again.
spare: list[Allocation] = []
#: The kinds of the last few large stores that were made. A loop asks for those again.
_recent: deque[tuple[object, ...]] = deque(maxlen=16)


def new_store(shape: tuple[int, ...], kind: Any, size: int) -> Store:
    """`kind` is a Legate type, and `size` the most bytes of the store that one rank keeps."""
    global _held  # noqa: PLW0603
    access.legate()
    collect()
    if config.hardware().ranks > 1:
        allocation = Allocation(_logical(shape, kind), size)
    else:
        allocation = _reused(shape, kind) or _allocated(shape, kind, size)
        if size >= _LARGE:
            _recent.append((folded(shape), kind))
    _held += allocation.size
    recycling.keep_at_most(config.memory_budget() - _held)
    return Store(allocation, shape)


def revived(allocation: Allocation, shape: tuple[int, ...]) -> Store:
    """A new store in a spare one's place."""
    global _held  # noqa: PLW0603
    spare.remove(allocation)
    _held += allocation.size
    return Store(allocation, shape)


@one_at_a_time
def check_room(need: int, purpose: str) -> None:
    """Raise `MemoryError` unless each rank has this many bytes free. Every rank must ask."""
    if config.rank_count() == 1 and not access.available():  # this thread makes no stores
        check_result(need, purpose)
        return
    collect()
    neighbours.update()
    is_sure = _held + share(neighbours.alive["bytes"]) + need <= usable()
    if not need or all(collectives.all_gather("counting its memory", is_sure)):
        return
    if _most_taken()[0] + need > usable():
        collect_garbage()
    if _most_taken()[0] + need > usable():
        for store in on_all_ranks(dict(stores.live)):
            if store.allocation.copies:
                bring_home(store.allocation)
        tasks.fence()
    taken, has_others = _most_taken()
    if taken + need > usable():
        holders = "tensors and cuPyNumeric's arrays" if has_others else "tensors"
        raise refusal(need, purpose, f"{holders} already take {taken / _MIB:,.0f} MiB of")


def on_all_ranks(numbered: dict[int, Any]) -> list[Any]:
    """Those that no rank has dropped, in order."""
    everyones = collectives.all_gather("listing its stores", set(numbered))
    return [numbered[number] for number in sorted(set.intersection(*everyones))]


def collect_garbage() -> None:
    """Also destroy the stores that only cycles hold."""
    collector.free_garbage()
    gc.collect()
    collect()


def held_bytes() -> int:
    return _held


def note_copy(allocation: Allocation, key: int, size: int) -> None:
    """Count instances that cuPyNumeric makes, unless those with this key are counted already."""
    global _held  # noqa: PLW0603
    _held += size * (key not in allocation.copies)
    allocation.copies[key] = size


def bring_home(allocation: Allocation) -> None:
    """Leave one valid instance, in system memory, so that Legion may collect the others."""
    global _held  # noqa: PLW0603
    allocation.lend(is_written=True)
    allocation.logical.offload_to(access.legate().StoreTarget.SYSMEM)
    _held -= sum(allocation.copies.values())
    allocation.copies.clear()
    allocation.leave_gpus()


def check_result(size: int, purpose: str = "The result") -> None:
    """A new NumPy result is outside the pool, but the budget is all that the process may take."""
    if size > config.memory_budget():
        raise refusal(size, purpose, "that is more than")
    recycling.keep_at_most(config.memory_budget() - _held - size)


def refusal(need: int, purpose: str, reason: str) -> MemoryError:
    return MemoryError(
        f"{purpose} needs {need / _MIB:,.0f} MiB on a rank, and {reason} the "
        f"{config.memory_budget() / _MIB:,.0f} MiB that Legate has. Raise that with the flag "
        '--sysmem, as in LEGATE_CONFIG="--sysmem MIB".'
    )


def collect() -> None:
    """Destroy the stores that have been dropped."""
    global _held  # noqa: PLW0603
    while stores.dropped:
        allocation = stores.dropped.popleft()
        _held -= allocation.size + sum(allocation.copies.values())
        is_dear = allocation.size >= _LARGE or (allocation.is_on_gpus and len(spare) < _MOST_SPARE)
        may_serve = is_dear if config.rank_count() == 1 else allocation.kind
        if may_serve and not (allocation.is_shared or allocation.copies):
            spare.append(allocation)
        else:
            neighbours.leaving.update(bytes=allocation.size, pieces=1)


def release_spare(*, keeps_recurring: bool = False) -> None:
    collect()
    for allocation in spare.copy():
        if not (keeps_recurring and _recent.count(_kind_of(allocation)) > 1):
            release(allocation)


@one_at_a_time
def make_way(size: int) -> None:
    """Give back the pages of spare stores, for this many bytes that the host is about to fill."""
    if size < _LARGE or not (config.runtime_exists() and access.available()):
        return
    collect()
    for allocation in spare.copy():
        if size > 0:
            size -= allocation.size
            (release if config.rank_count() == 1 else give_back_pages)(allocation)
    if config.rank_count() == 1:
        tasks.finish()


def release(allocation: Allocation) -> None:
    """Destroy a spare store. On several ranks, each does that for itself."""
    spare.remove(allocation)
    neighbours.leaving.update(bytes=allocation.size, pieces=1)
    if config.rank_count() == 1:
        instances.give_back(allocation)
    else:
        give_back_pages(allocation)


def give_back_pages(allocation: Allocation) -> None:
    """This rank's, of a spare store of several, if it is settled."""
    if (site := allocation.site) and site.is_exclusive and allocation.has_pages:
        start, end = site.span(config.running_rank(), allocation.logical.type.size)
        advice.give_back(start, end - start)
        allocation.has_pages = False


def release_all() -> None:
    for allocation in (*spare, *stores.dropped, *_allocations()):
        allocation.tilings.clear()
        allocation.logical = None


def usable() -> int:
    """The bytes of the pool that stores may take."""
    budget = config.memory_budget()
    return budget - min(_MARGIN, budget // 8)


def _most_taken() -> tuple[int, bool]:
    """The bytes in the fullest rank's pool, and whether cuPyNumeric has some of them."""
    of_others = share(sum(one.size for one in others()))
    return max(collectives.all_gather("counting its memory", (_held + of_others, of_others > 0)))


def others() -> list[neighbours.Storage]:
    """cuPyNumeric's own storages. With GPUs they lie in the framebuffers."""
    shared = (allocation.logical for allocation in _allocations() if allocation.is_shared)
    return [] if config.hardware().gpus else neighbours.storages_beside(shared)


def share(size: int) -> int:
    """A rank's part of cuPyNumeric's arrays. With GPUs they lie in the framebuffers."""
    hardware = config.hardware()
    return 0 if hardware.gpus else size // hardware.ranks


def _allocations() -> list[Allocation]:
    return [store.allocation for store in list(stores.live.values())]


def _logical(shape: tuple[int, ...], kind: Any) -> Any:
    return access.legate().get_legate_runtime().create_store(kind, folded(shape))


def _kind_of(allocation: Allocation) -> tuple[object, ...]:
    return tuple(allocation.logical.shape), allocation.logical.type


def _reused(shape: tuple[int, ...], kind: Any) -> Allocation | None:
    for at, allocation in enumerate(spare):
        if _kind_of(allocation) == (folded(shape), kind):
            return spare.pop(at)
    return None


def _allocated(shape: tuple[int, ...], kind: Any, size: int) -> Allocation:
    global _reached  # noqa: PLW0603
    if size >= _LARGE:
        release_spare(keeps_recurring=True)
    if not _surely_fits(size) or _may_displace(size):
        release_spare()
        # Legion may map a new store before it has seen an old one go.
        tasks.fence()
        neighbours.leaving.clear()
        if _may_displace(size) or (
            _largest_gap() < size
            and (not neighbours.alive["pieces"] or _largest_gap_after_gc() < size)
        ):
            _compact(size)
    _reached += size
    allocation = Allocation(_logical(shape, kind), size)
    instances.instantiate(allocation)
    return allocation


def _surely_fits(size: int) -> bool:
    """However the other instances lie, a gap between them is at least their mean gap."""
    neighbours.update()
    rest = neighbours.alive + neighbours.leaving
    rest.update(bytes=sum(allocation.size for allocation in spare), pieces=len(spare))
    return usable() - _held - rest["bytes"] >= size * (len(stores.live) + rest["pieces"] + 1)


def _may_displace(size: int) -> bool:
    """Whether a new store may take the place of one that is on GPUs, and leave that no gap."""
    if not config.hardware().gpus or _reached + size <= usable() or _has_company():
        return False
    return not _surely_fits(max([size, *(allocation.size for allocation in _allocations())]))


def _has_company() -> bool:
    """Whether the pool has other users, whose instances cannot be moved from here."""
    return bool(neighbours.alive["pieces"]) or any(x.is_shared for x in _allocations() if x.size)


def _largest_gap() -> int:
    held = [allocation.instance for allocation in _allocations() if allocation.size]
    spans = [(one.start, one.end) for one in held]
    return max(gaps.between([*spans, *locating.spans_of(others())], usable()))


def _largest_gap_after_gc() -> int:
    collect_garbage()
    release_spare()
    tasks.fence()
    return _largest_gap()


def _compact(need: int) -> None:
    """Legion never moves an instance, so a small store can split the pool. Lay them out afresh."""
    held = [allocation for allocation in _allocations() if allocation.size]
    if _has_company():
        raise refusal(need, "A tensor", "there is no gap that large in")
    global generation, _reached
    generation, _reached = generation + 1, sum(allocation.size for allocation in held)
    moved = []
    for allocation in held:
        shape, kind = tuple(allocation.logical.shape), allocation.logical.type
        moved.append((allocation, shape, kind, instances.evacuate(allocation)))
        allocation.tilings.clear()
        allocation.leave_gpus()
        allocation.logical = None
    # Legion collects dead instances only when it must, and one store as large as the pool makes it.
    tasks.fence()
    instances.instantiate(Allocation(_logical((usable(),), access.legate().int8), 0))
    tasks.fence()
    while moved:
        allocation, shape, kind, values = moved.pop()
        allocation.logical = _logical(shape, kind)
        instances.instantiate(allocation, values)
        tasks.finish()


def _give_way(size: int) -> None:
    """The stores that have been dropped must not keep cuPyNumeric from its room."""
    collect()
    if config.hardware().gpus:
        return
    if config.rank_count() == 1:
        if spare and not _surely_fits(size):
            release_spare()
            tasks.fence()
    elif size >= _LARGE and not all(
        collectives.all_gather("making a cuPyNumeric array", _surely_fits(size))
    ):
        release_spare()
        for one in _allocations():  # Legion may now collect an instance that a launch has copied
            if one.site and not one.site.is_exclusive:
                one.site = None
        consensus.free_dropped_stores()
        tasks.fence()


neighbours.on_new_array.append(_give_way)
