"""Keeps account of the instances that GPUs and cuPyNumeric make of stores.

Legion keeps such a copy for as long as it is valid, and aborts if a memory has no room for another.
It never moves one, so the room must be in one piece.
"""

import gc
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from distal_legate.planning.claims import demand_with_views
from distal_legate.planning.launches import Claim, Demand, Program
from distal_legate.runtime import access, config, pool, stores, tasks
from distal_legate.runtime.stores import Allocation, Store, StoreView
from distal_legate.runtime.workarounds import consensus, neighbours


@dataclass
class _Account:
    """Of the fullest framebuffer."""

    #: The bytes and the instances that may be in use: dropped stores count until the next fence.
    taken: int = 0
    pieces: int = 0
    #: The bytes that have come, and that have been sent home, since it was empty. Until those that
    #: have come fill it, they lie one after another.
    reached: int = 0
    sent_home: int = 0

    def add(self, claims: Sequence[Claim], sign: int = 1) -> None:
        self.taken += sign * sum(claim.size for claim in claims)
        self.pieces += sign * sum(claim.pieces for claim in claims)


_account = _Account()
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
    claimed = ((bindings[buffer], claim) for buffer, claim in demand.claims.items())
    wanted = [(store.allocation, claim) for store, claim in claimed if isinstance(store, Store)]

    def missing() -> list[Claim]:
        return [claim for one, claim in wanted if claim.key not in one.in_framebuffers]

    def is_full() -> bool:
        """However the other instances lie, a gap between them is at least their mean gap."""
        new = missing()
        need = sum(claim.size for claim in new) + demand.passing
        if _account.reached + need <= framebuffer:
            return False
        largest = max((x.size for one, x in wanted if x.key != one.valid_on_gpus), default=0)
        gaps = largest * (_account.pieces + sum(claim.pieces for claim in new) - 1)
        return _account.taken + need + gaps > framebuffer

    if not demand.on_gpus:
        for allocation, (key, size, _) in wanted:
            pool.note_copy(allocation, key, size)
        return
    if is_full():
        _make_room(is_full, [one for one, _ in wanted], framebuffer)
    _account.add(new := missing())
    _account.reached += sum(claim.size for claim in new)
    now = next(_uses)
    for allocation, one in wanted:
        allocation.in_framebuffers[one.key] = one
        allocation.last_on_gpus, allocation.valid_on_gpus = now, one.key


def _make_room(is_full: Callable[[], bool], own: list[Allocation], framebuffer: int) -> None:
    """The program's own stores go home last, and of the others the longest unused go first."""
    gc.collect()  # so that all ranks see the same stores
    pool.release_spare()
    held = [store.allocation for store in list(stores.live.values())]
    _account.taken = _account.pieces = 0
    _account.add([claim for one in held for claim in one.in_framebuffers.values()])
    # Once the gaps have cost as much as a fresh start can, all go.
    starts_afresh = is_full() and _account.sent_home > framebuffer
    for allocation in sorted(held, key=lambda one: (one in own, one.last_on_gpus)):
        if allocation.in_framebuffers and (starts_afresh or is_full()):
            _account.add(claims := list(allocation.in_framebuffers.values()), -1)
            _account.sent_home += sum(claim.size for claim in claims)
            pool.bring_home(allocation)
    if config.rank_count() > 1:
        consensus.free_dropped_stores()
    tasks.fence()
    if starts_afresh or is_full():
        _account.reached = _account.sent_home = 0
        # Other libraries' instances would stay.
        if config.hardware().gpus and not (neighbours.may_exist() or pool.has_had_company):
            _sweep(framebuffer)


def _sweep(framebuffer: int) -> None:
    """Have Legion collect all dead instances. Else it would put new ones among them."""
    core, gpus = access.legate(), config.hardware().gpus
    everything = core.get_legate_runtime().create_store(core.int8, (gpus, framebuffer))
    task = tasks.create_on_gpus((gpus,), 0, 1)
    task.add_output(everything.partition_by_tiling((1, framebuffer)))
    tasks.Job(gpus, lambda context: None, on_gpus=True).submit(task)
    everything.fill(0)  # which takes no memory, and leaves its instances dead
    tasks.fence()
