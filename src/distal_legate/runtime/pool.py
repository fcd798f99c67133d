"""Makes stores, and keeps account of Legate's memory: running out of it aborts the process."""

import gc
import itertools
import sys
from typing import Any, NoReturn

from distal_legate.runtime import access, config, instances, stores, tasks
from distal_legate.runtime.stores import Allocation, Instance, Store, folded
from distal_legate.runtime.threads import on_main_thread
from distal_legate.runtime.workarounds import neighbours

_MIB = 1 << 20
#: Smaller stores are left to Legate when they are dropped.
_LARGE = 4 * _MIB
#: Kept free for Legion's own use, and for the padding of instances.
_MARGIN = 16 * _MIB

#: How often the stores have been laid out afresh, which loses the partitions that they had.
generation = 0
_held = 0
#: Large stores that were dropped, whose pages a new store of their shape can use again.
_spare: list[Allocation] = []
#: The first instance of all, which was put at the start of the pool.
_first: list[Instance] = []


def new_store(shape: tuple[int, ...], kind: Any, size: int) -> Store:
    """`kind` is a Legate type, and `size` the most bytes of the store that one rank keeps."""
    global _held  # noqa: PLW0603
    access.legate()
    collect()
    if config.hardware().ranks > 1:
        allocation = Allocation(_logical(shape, kind), size)
    else:
        allocation = _reused(shape, kind) or _allocated(shape, kind, size)
    _held += allocation.size
    return Store(allocation, shape)


@on_main_thread
def check_room(need: int, purpose: str) -> None:
    collect()
    if _held + _share(sum(neighbours.upper_bounds())) + need <= _usable():
        return
    if _taken() + need > _usable():
        gc.collect()
        collect()
    if _taken() + need > _usable() and (copied := [one for one in _allocations() if one.copies]):
        for allocation in copied:
            bring_home(allocation)
        tasks.fence()
    if (taken := _taken()) + need > _usable():
        holders = "tensors" + " and cuPyNumeric's arrays" * (taken > _held)
        _refuse(need, purpose, f"{holders} already take {taken / _MIB:,.0f} MiB of")


def note_copy(allocation: Allocation, key: int, size: int) -> None:
    """Count instances that cuPyNumeric makes, unless those with this key are counted already."""
    global _held  # noqa: PLW0603
    _held += size * (key not in allocation.copies)
    allocation.copies[key] = size


def bring_home(allocation: Allocation) -> None:
    """Leave one valid instance, in system memory, so that Legion may collect the others."""
    global _held  # noqa: PLW0603
    allocation.logical.offload_to(access.legate().StoreTarget.SYSMEM)
    _held -= sum(allocation.copies.values())
    allocation.copies.clear()
    allocation.in_framebuffers.clear()


def check_result(size: int, purpose: str = "The result") -> None:
    """A new NumPy result is outside the pool, but the budget is all that the process may take."""
    if size > config.memory_budget():
        _refuse(size, purpose, "that is more than")


def _refuse(need: int, purpose: str, reason: str) -> NoReturn:
    raise MemoryError(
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
        is_reusable = allocation.size >= _LARGE and not (allocation.is_shared or allocation.copies)
        if is_reusable and config.hardware().ranks == 1:
            _spare.append(allocation)
        else:
            neighbours.leaving.update(bytes=allocation.size, stores=1)


def release_spare() -> None:
    collect()
    while _spare:
        neighbours.leaving.update(bytes=_spare[-1].size, stores=1)
        instances.give_back(_spare.pop())


def release_all() -> None:
    for allocation in (*_spare, *stores.dropped, *_allocations()):
        allocation.tilings.clear()
        allocation.logical = None


def _usable() -> int:
    budget = config.memory_budget()
    return budget - min(_MARGIN, budget // 8)


def _taken() -> int:
    shared = (allocation.logical for allocation in _allocations() if allocation.is_shared)
    return _held + _share(neighbours.bytes_beside(shared))


def _share(size: int) -> int:
    """A rank's part of cuPyNumeric's arrays. With GPUs they lie in the framebuffers."""
    hardware = config.hardware()
    return 0 if hardware.gpus else size // hardware.ranks


def _allocations() -> list[Allocation]:
    return [store.allocation for store in list(stores.live.values())]


def _logical(shape: tuple[int, ...], kind: Any) -> Any:
    return access.legate().get_legate_runtime().create_store(kind, folded(shape))


def _reused(shape: tuple[int, ...], kind: Any) -> Allocation | None:
    for at, allocation in enumerate(_spare):
        if tuple(allocation.logical.shape) == folded(shape) and allocation.logical.type == kind:
            return _spare.pop(at)
    return None


def _allocated(shape: tuple[int, ...], kind: Any, size: int) -> Allocation:
    if size >= _LARGE:
        release_spare()
    if not _surely_fits(size):
        release_spare()
        # Legion may map a new store before it has seen an old one go.
        tasks.fence()
        neighbours.leaving.clear()
        if _largest_gap() < size:
            _compact(size)
    allocation = Allocation(_logical(shape, kind), size)
    instances.instantiate(allocation)
    _first[:] = _first or [allocation.instance]
    return allocation


def _surely_fits(size: int) -> bool:
    """However the other instances lie, a gap between them is at least their mean gap."""
    others = [*neighbours.upper_bounds(), *(allocation.size for allocation in _spare)]
    gaps = len(stores.live) + neighbours.leaving["stores"] + len(others) + 1
    return _usable() - _held - neighbours.leaving["bytes"] - sum(others) >= size * gaps


def _largest_gap() -> int:
    held = [allocation.instance for allocation in _allocations() if allocation.size]
    spans = sorted((one.start, one.end) for one in held)
    start = min((one.start for one in (*_first, *held)), default=0)
    edges = [(start, start), *spans, (start + _usable(), 0)]
    return max(after[0] - before[1] for before, after in itertools.pairwise(edges))


def _compact(need: int) -> None:
    """Legion never moves an instance, so a small store can split the pool. Lay them out afresh."""
    held = [allocation for allocation in _allocations() if allocation.size]
    if "cupynumeric" in sys.modules or any(allocation.is_shared for allocation in held):
        # The pool has other users, whose instances cannot be moved from here.
        _refuse(need, "A tensor", "there is no gap that large in")
    global generation  # noqa: PLW0603
    generation += 1
    moved = []
    for allocation in held:
        shape, kind = tuple(allocation.logical.shape), allocation.logical.type
        moved.append((allocation, shape, kind, instances.evacuate(allocation)))
        allocation.tilings.clear()
        allocation.logical = None
    # Legion collects dead instances only when it must, and one store as large as the pool makes it.
    tasks.fence()
    instances.instantiate(Allocation(_logical((_usable(),), access.legate().int8), 0))
    tasks.fence()
    while moved:
        allocation, shape, kind, values = moved.pop()
        allocation.logical = _logical(shape, kind)
        instances.instantiate(allocation, values)
        tasks.finish()
