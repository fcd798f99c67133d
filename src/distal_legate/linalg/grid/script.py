"""Turns a method's stages into programs, and keeps those for the next matrix of the same layout."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple, TypeAlias

from distal_legate.linalg.grid.layout import Layers
from distal_legate.linalg.grid.phases import Stage, launch_of
from distal_legate.linalg.grid.step import Notes, Pivoted, Step, steps_of
from distal_legate.planning.launches import Buffer, Program
from distal_legate.storage.boxes import Boxes, Ints

#: `method(steps, **options)` gives stages, and nothing else decides them.
Method: TypeAlias = Callable[..., Iterable[Stage | Pivoted]]
#: For each buffer, the boxes that points last wrote and have read since.
_Had: TypeAlias = dict[str, tuple[Boxes, ...]]

#: Scripts are kept up to this many steps times points in all. With more, planning hardly counts.
_MOST_KEPT = 512


class _Pause(NamedTuple):
    pivoted: Pivoted
    had: _Had


class Script:
    """One workspace has it at a time, since its stages share their notes."""

    def __init__(self, title: str, layers: Layers) -> None:
        self._title, self._layers, self.notes = title, layers, Notes()
        self.steps = steps_of(layers, self.notes)
        self._size = len(self.steps) * math.prod(layers.grid)
        self._known: dict[Hashable, list[Program | _Pause]] = {}

    @classmethod
    def borrow(cls, title: str, layers: Layers) -> "Script":
        return _kept.pop((title, layers), None) or cls(title, layers)

    def give_back(self) -> None:
        self.notes.clear()
        if self._size <= _MOST_KEPT:
            _kept[self._title, self._layers] = self
        excess = sum(one._size for one in list(_kept.values())) - _MOST_KEPT
        for key in list(_kept):
            if excess > 0 and (oldest := _kept.pop(key, None)):
                excess -= oldest._size

    def programs(
        self,
        method: Method,
        options: dict[str, Hashable],
        buffers: dict[str, Buffer],
        at_once: int,
        pivots_of: Callable[[Step], Ints],
    ) -> Iterator[Program]:
        """Each has up to `at_once` launches, and must be run before the next is asked for."""

        def planned(stages: Iterable[Stage], had: _Had) -> Iterator[Program]:
            launches = (launch_of(stage, self._layers, had, self._title) for stage in stages)
            while some := list(islice(launches, at_once)):
                yield Program(list(buffers.values()), [], some)

        def resumed(pivoted: Pivoted, had: _Had) -> Iterator[Program]:
            return planned(pivoted.stages(pivots_of(pivoted.step)), had)

        key = (method, *options.items(), *buffers.items(), at_once)
        if key in self._known:
            for one in self._known[key]:
                yield from resumed(one.pivoted, dict(one.had)) if isinstance(one, _Pause) else [one]
            return
        had: _Had = dict.fromkeys(buffers, ())
        found, is_kept = list[Program | _Pause](), self._size <= _MOST_KEPT
        stages: Iterable[Any] = method(self.steps, **options)
        for kind, some in groupby(stages, type):
            if kind is Pivoted:
                for pivoted in some:
                    found += [_Pause(pivoted, dict(had))] if is_kept else []
                    yield from resumed(pivoted, had)
                continue
            for program in planned(some, had):
                found += [program] if is_kept else []
                yield program
        if is_kept:
            self._known[key] = found


#: The oldest first.
_kept: dict[tuple[str, Layers], Script] = {}
