"""Runs a program on several ranks, by address: each works on its shares, and MPI moves the rest.

A launch takes longer than a pass over several megabytes does. So here the ranks meet only where
values cross, and a failure or a disagreement travels with those values.
"""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from distal_legate.leaves.dense.records import STREAM_ALIGNMENT, address
from distal_legate.planning.itinerary import Itinerary, reach_for
from distal_legate.planning.launches import Mode, Program
from distal_legate.planning.transfers import Held
from distal_legate.runtime import (
    access,
    config,
    execution,
    lockstep,
    sites,
    team,
    timeline,
)
from distal_legate.runtime.failures import Health
from distal_legate.runtime.journey import Journey
from distal_legate.runtime.stores import Store, StoreView
from distal_legate.storage.shares import Shares
from distal_legate.storage.views import View

_MOST_LAYOUTS = 16


def run(program: Program, bindings: Sequence[Any], tune: int = 0) -> None:
    """Blocks. A buffer is a store, an array that every rank has, or None if it is not a tensor's.

    A relay's array is this rank's reach of it.

    All ranks raise if they meet after one has failed. Otherwise a failure spoils the results.
    """
    access.legate()
    ranked = _known.get(program) or _known.setdefault(program, _Ranked(program))
    try:
        with team.kept:
            ranked.run(program, bindings, tune)
    except BaseException as error:
        if not isinstance(error, Exception):  # such as Ctrl-C, which only this rank has
            lockstep.note_interruption(error, ranked.purpose)
        raise


class _Ranked:
    """What stays the same each time that a program runs. It does not hold the program."""

    def __init__(self, program: Program) -> None:
        launches = [launch for launch in program.launches if launch.work]
        regions = [region for launch in launches for region in launch.regions]
        self._used = sorted({region.buffer for region in regions}.difference(program.scratch))
        self._written = {x.buffer for x in regions if x.mode is not Mode.READ} & {*self._used}
        first_modes = {region.buffer: region.mode for region in reversed(regions)}
        self._replaced = {n for n in self._written if first_modes[n] is Mode.WRITE}
        labels = [launch.purpose for launch in launches]
        computed = next((label for label, kind in labels if kind == "compute"), None)
        self.purpose = f"running {computed}" if computed else "reading a tensor"
        digest = hashlib.blake2b(repr(labels).encode(), digest_size=8)
        for region in regions:
            digest.update(region.boxes.lo.tobytes() + region.boxes.hi.tobytes())
        self._digest = digest.digest()
        self._reaches: dict[Hashable, dict[int, Shares]] = {}
        self._journeys: dict[Hashable, Journey] = {}

    def run(self, program: Program, bindings: Sequence[Any], tune: int) -> None:
        stores = {n: x for n in self._used if isinstance(x := bindings[n], Store)}
        lockstep.note(self._digest, [store.number for store in stores.values()])
        self._settle(stores)
        layout = self._layout(stores)
        if wider := self._wider(program, stores, layout):
            for number, reach in wider.items():
                self._settle(stores)
                sites.widen(stores[number], reach)
            self._settle(stores)
            layout = self._layout(stores)
        addresses = [0] * (len(program.buffers) + 1)
        for n in self._used:
            addresses[n + 1] = stores[n].site.start if n in stores else address(bindings[n])
        journey = self._journey(program, bindings, layout, addresses, tune)

        run, written = execution.next_run(), [stores[n] for n in self._written if n in stores]
        read = (x for n, x in stores.items() if n not in self._replaced or type(x) is StoreView)
        failure = next((x.health.failure for x in read if x.health.failure), None)
        kept = {n: x.site.kept for n, x in stores.items()}
        for store in written:
            store.health.written = run
            store.site.kept.clear()
        healths: list[Health] = [store.health for store in written]
        try:
            failure = journey.run(addresses, kept, failure, run)
        finally:
            for store in written:
                store.site.kept.clear()
        for health in healths:
            health.spoil(failure, run) if failure else health.overwrite(run)

    def _settle(self, stores: dict[int, Store]) -> None:
        """A launch that has to look for room unsettles every store, so it may take two rounds."""
        modes = {n: Mode.UPDATE if n in self._written else Mode.READ for n in stores}
        while unsettled := [x for n, x in stores.items() if not sites.is_settled(x, modes[n])]:
            sites.settle(unsettled[0])

    def _layout(self, stores: dict[int, Store]) -> Hashable:
        """All that the ranks' transfers depend on, but for this rank's strides."""
        first, layout = dict[int, int](), []
        for number, store in stores.items():
            site, twin = store.site, first.setdefault(store.number, number)
            view = (store.view, store.whole) if isinstance(store, StoreView) else None
            layout.append((number, twin, view, site.shares, site.reach, store.allocation.may_widen))
        return tuple(layout)

    def _wider(
        self, program: Program, stores: dict[int, Store], layout: Hashable
    ) -> dict[int, Shares]:
        """The reach that each store should have and has not, by one of its buffers."""
        if (found := self._reaches.get(layout)) is not None:
            return found
        found, hardware = {}, config.hardware()
        for number in dict.fromkeys(x.number for x in stores.values() if x.allocation.may_widen):
            held = {n: _held(program, n, x) for n, x in stores.items() if x.number == number}
            first = next(iter(held))
            is_lasting = program.buffers[first].is_sparse and not self._written & held.keys()
            reach = reach_for(program, held, hardware, is_lasting=is_lasting)
            if reach != held[first].reach:
                found[first] = reach
        return _remembered(self._reaches, layout, found)

    def _journey(
        self,
        program: Program,
        bindings: Sequence[Any],
        layout: Hashable,
        addresses: list[int],
        tune: int,
    ) -> Journey:
        remainders = [0] * len(addresses)
        for number in self._written:
            remainders[number + 1] = addresses[number + 1] % STREAM_ALIGNMENT
        strides = [getattr(bindings[n], "site", bindings[n]).strides for n in self._used]
        key, is_kept = (layout, *strides, *remainders), not (timeline.is_on() or tune > 1)
        if is_kept and (journey := self._journeys.get(key)):
            return journey
        held = {n: _held(program, n, bindings[n]) for n in self._used}
        itinerary = Itinerary(program, held, config.hardware(), config.running_rank())
        journey = Journey(program, itinerary, remainders, self.purpose, tune)
        return _remembered(self._journeys, key, journey) if is_kept else journey


_known: WeakKeyDictionary[Program, _Ranked] = WeakKeyDictionary()


def _held(program: Program, number: int, binding: Any) -> Held:
    buffer = program.buffers[number]
    view = base = View.whole(buffer.shape, buffer.dtype)
    if not isinstance(binding, Store):
        return Held(view, base, None, buffer.reach, binding.strides or base.strides)
    if isinstance(binding, StoreView):
        view, base = binding.view.as_stored, binding.whole.as_stored
    return Held(view, base, binding.site.shares, binding.site.reach, binding.site.strides)


def _remembered(known: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(known) >= _MOST_LAYOUTS:
        known.clear()
    known[key] = value
    return value
