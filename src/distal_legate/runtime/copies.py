"""Keeps account of the instances that GPUs and cuPyNumeric make of stores.

Legion keeps such a copy for as long as it is valid, and aborts if a memory has no room for another.
"""

import gc
import itertools
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from distal_legate.planning.claims import demand_with_views
from distal_legate.planning.launches import Demand, Program
from distal_legate.runtime import config, pool, stores, tasks
from distal_legate.runtime.stores import Store, StoreView

#: What may be in use in the fullest framebuffer: dropped stores count until the next fence.
_taken = 0
#: How many instances that is.
_pieces = 0
_uses = itertools.count(1)
_with_views: WeakKeyDictionary[Program, dict[Any, tuple[Demand, list[int]]]] = WeakKeyDictionary()
#: A loop may take another view each time.
_MOST_REMEMBERED = 256


def demand_on(program: Program, bindings: Sequence[Any]) -> tuple[Demand, list[int]]:
    """What a program takes with these bindings, and the views that it needs copies of."""
    assert program.demand is not None
    bound = ((number, bindings[number]) for number in program.demand.claims)
    if not (views := {n: (x.view, x.whole) for n, x in bound if isinstance(x, StoreView)}):
        return program.demand, []
    known = _with_views.setdefault(program, {})
    if (key := tuple(views.items())) not in known:
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        known[key] = demand_with_views(program, views, config.hardware())
    return known[key]


def claim(demand: Demand, bindings: Sequence[object], framebuffer: int) -> None:
    """Make room for a program's instances, and note them. They fit in an empty framebuffer."""
    global _taken, _pieces  # noqa: PLW0603
    claimed = ((bindings[buffer], claim) for buffer, claim in demand.claims.items())
    wanted = [(store.allocation, claim) for store, claim in claimed if isinstance(store, Store)]

    def missing() -> list[int]:
        return [claim.size for one, claim in wanted if claim.key not in one.in_framebuffers]

    def is_full() -> bool:
        """However the other instances lie, a gap between them is at least their mean gap."""
        sizes = missing()
        gaps = demand.gap * (_pieces + len(sizes) - 1)
        return _taken + sum(sizes) + demand.passing + gaps > framebuffer

    if not demand.on_gpus:
        for allocation, (key, size) in wanted:
            pool.note_copy(allocation, key, size)
        return
    if is_full():
        gc.collect()  # so that all ranks see the same stores
        pool.release_spare()
        held = [store.allocation for store in list(stores.live.values())]
        _taken = sum(sum(one.in_framebuffers.values()) for one in held)
        _pieces = sum(len(one.in_framebuffers) for one in held)
        # The program's own stores go last, and of the others the longest unused go first.
        own = [one for one, _ in wanted]
        for allocation in sorted(held, key=lambda one: (one in own, one.last_on_gpus)):
            if allocation.in_framebuffers and is_full():
                _taken -= sum(allocation.in_framebuffers.values())
                _pieces -= len(allocation.in_framebuffers)
                pool.bring_home(allocation)
        tasks.fence()
    sizes = missing()
    _taken, _pieces = _taken + sum(sizes), _pieces + len(sizes)
    now = next(_uses)
    for allocation, (key, size) in wanted:
        allocation.in_framebuffers[key], allocation.last_on_gpus = size, now
