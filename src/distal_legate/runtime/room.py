"""On several ranks, makes sure that the instances of some launches find gaps in the pool.

Tiles cannot be moved there. While there is clearly room, nothing is done. Otherwise all ranks free
what they have dropped or fetched, look where their tiles lie, and refuse what would not fit.
"""

import math
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from distal_legate.planning import placement
from distal_legate.planning.launches import Launch, Mode
from distal_legate.runtime import (
    access,
    collectives,
    config,
    gaps,
    images,
    launcher,
    locating,
    pool,
    stores,
    tasks,
)
from distal_legate.runtime.failures import Failure
from distal_legate.runtime.gaps import Span
from distal_legate.runtime.residents import Box, Residents
from distal_legate.runtime.stores import Allocation, Store
from distal_legate.runtime.workarounds import consensus, neighbours
from distal_legate.storage.boxes import Boxes

_GAPS_USED = 32
#: An instance that is this many times smaller than a gap finds room there, even unswept.
_AMPLE = 16
#: Gaps are counted in whole multiples of this, which leaves room for alignment.
_UNIT = 1 << 12

#: The bytes that may still be allocated before the next look, less the whole pool's.
_credit = 0
#: The largest instance that may be made before the next look.
_largest = math.inf
#: For each region of a launch, this rank's boxes, and the volume of all ranks' boxes.
_own: WeakKeyDictionary[Launch, list[tuple[list[Box], int]]] = WeakKeyDictionary()


class Claim(NamedTuple):
    """What some launches do to this rank's pool."""

    #: The bytes of each instance that they may make.
    pieces: list[int]
    after: dict[Allocation, Residents]

    @property
    def surely_fits(self) -> bool:
        return not self.pieces or (sum(self.pieces) <= _clear() and max(self.pieces) <= _largest)

    def take(self) -> None:
        global _credit  # noqa: PLW0603
        _credit -= sum(self.pieces)
        for allocation, residents in self.after.items():
            allocation.residents = residents


def claim_of(launches: Sequence[Launch], bindings: Sequence[object]) -> Claim:
    made: dict[tuple[Allocation, Box], int] = {}
    after: dict[Allocation, Residents] = {}
    for launch in launches:
        if launch.on_gpus or launch.is_issued_to_cupynumeric:  # those have their own account
            continue
        if launch not in _own:
            _own[launch] = [
                (_own_boxes(one.boxes), int(one.boxes.volumes.sum())) for one in launch.regions
            ]
        for region, (boxes, volume) in zip(launch.regions, _own[launch], strict=True):
            if not isinstance(store := bindings[region.buffer], Store):
                continue
            allocation = store.allocation
            residents = after.get(allocation) or allocation.residents.copy()
            after[allocation] = residents
            for box in residents.use(boxes):
                made[allocation, box] = box.volume * store.logical.type.size
            if region.mode is not Mode.READ and volume == math.prod(store.shape):
                residents.keep_only(boxes)
                residents.tiles = launch.grid, region.boxes
    # A store that is another library's has instances already.
    return Claim([size for (one, _), size in made.items() if one.size], after)


def make(launches: Sequence[Launch], bindings: Sequence[object]) -> Claim:
    """Collective. Raises `MemoryError` on all ranks if the launches do not fit on one."""
    global _credit, _largest
    own, is_exact = _free_stretches()
    claim = claim_of(launches, bindings)
    everyones = collectives.all_gather("looking for room", (own, is_exact, claim.pieces))
    free = np.min([one for one, _, _ in everyones], axis=0).tolist()
    misfit = max(_misfit(pieces, list(free)) for _, _, pieces in everyones)
    if misfit:
        error = pool.refusal(misfit, "A part of a tensor", "there is no gap that large in")
        for store in bindings:
            if isinstance(store, Store) and store.allocation.size and not store.health.written:
                store.health.spoil(Failure(error, reported=True), 0)  # it has no values yet
        raise error
    # Legion collects dead instances only when it must, and may put a new one behind such a one,
    # in the middle of a gap. So the gaps are swept, if nothing unknown can be in them.
    needs = [sum(pieces) for _, _, pieces in everyones]
    if max(needs) > free[0] / _AMPLE and all(is_exact for _, is_exact, _ in everyones):
        _sweep(free[:1] if max(needs) <= free[0] else free)
        _credit, _largest = _credit + free[0] - _clear(), math.inf
    else:
        _credit, _largest = _credit + free[0] // 2 - _clear(), free[0] / _AMPLE
    return claim


def _sweep(free: list[int]) -> None:
    """Fill each gap with one instance, which is never touched, and drop them all."""
    core, ranks = access.legate(), config.rank_count()
    fillers = []
    for gap in filter(None, free):
        fillers.append(core.get_legate_runtime().create_store(core.int8, (ranks * gap,)))
        with core.Scope(machine=core.get_machine().only(core.TaskTarget.CPU)):
            task = tasks.create((ranks,))
            task.add_output(fillers[-1].partition_by_tiling((gap,)))
            tasks.Job(ranks, lambda context: None).submit(task)
        tasks.fence()
        del task
    fillers.clear()
    consensus.free_dropped_stores()
    tasks.fence()


def _clear() -> int:
    return pool.usable() + _credit - pool.share(neighbours.made["bytes"])


def _misfit(pieces: list[int], free: list[int]) -> int:
    """The first piece that finds no gap, if each takes the first that it fits. 0 if all do."""
    for piece in pieces:
        at = next((at for at, gap in enumerate(free) if gap >= piece), None)
        if at is None:
            return piece
        free[at] -= piece
    return 0


def _free_stretches() -> tuple[list[int], bool]:
    """The largest gaps, the largest first, and whether all that the pool holds has been found."""
    images.forget()
    pool.collect_garbage()
    pool.release_spare()
    consensus.free_dropped_stores()
    live = {number: one for number, one in stores.live.items() if one.allocation.size}
    held = pool.on_all_ranks(live)
    spans: list[Span] = []
    untiled = [store.allocation for store in held if store.allocation.residents.tiles is None]
    for store in held:
        if store.allocation.residents.tiles is not None:
            _note_tiles(store, spans)
    # The stores of rectangles are written outside any launch.
    spans += locating.spans_of([one for one in untiled if one.tilings and not one.residents.boxes])
    spans += locating.spans_of(pool.on_all_ranks({one.number: one for one in pool.others()}))
    tasks.fence()
    free = gaps.between(spans, pool.usable())
    # Those that were written a part at a time could be anywhere.
    lost = [one.size for one in untiled if one.residents.boxes]
    for size in lost:
        free[free.index(max(free))] -= size
    rounded = sorted((max(gap // _UNIT - 1, 0) * _UNIT for gap in free), reverse=True)
    is_alone = not pool.has_had_company and "cupynumeric" not in sys.modules
    is_exact = len(held) == len(live) and not lost and is_alone
    return [*rounded, *[0] * _GAPS_USED][:_GAPS_USED], is_exact


def _note_tiles(store: Store, spans: list[Span]) -> None:
    """Launch a write that changes nothing. It ends the validity of all other instances."""
    store.allocation.lend(is_written=True)
    residents = store.allocation.residents
    assert residents.tiles is not None
    residents.keep_only(_own_boxes(residents.tiles[1]))
    launch = placement.visit(*residents.tiles, Mode.UPDATE, partial(_note, residents.copy(), spans))
    # Under another name, since a store that a task has spoiled is given no work.
    launcher.issue(launch, [Store(Allocation(store.logical, size=0), store.shape)], run=0)


def _note(residents: Residents, spans: list[Span], tile: Any, lo: tuple[int, ...]) -> None:
    box = Box(lo, tuple(np.add(lo, tile.shape).tolist()))
    instance = residents.holding(box) or box
    start = tile.ctypes.data - int(np.dot(np.subtract(lo, instance.lo), tile.strides))
    spans += [
        np.lib.array_utils.byte_bounds(tile),
        (start, start + instance.volume * tile.itemsize),
    ]


def _own_boxes(boxes: Boxes) -> list[Box]:
    ranks = config.hardware().rank_of(np.arange(len(boxes)), len(boxes))
    own = boxes[(ranks == config.running_rank()) & (boxes.volumes > 0)]
    pairs = zip(own.lo.tolist(), own.hi.tolist(), strict=True)
    return list(dict.fromkeys(Box(tuple(lo), tuple(hi)) for lo, hi in pairs))
