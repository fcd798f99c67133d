"""Runs launches in one memory, on the addresses of their buffers, with no launch for each.

Each point's work is recorded on a tape the first time. The launches become the phases of one job,
which the calling thread shares with tasks that stay for as long as there is work.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from distal_legate.leaves.dense.records import STREAM_ALIGNMENT, address
from distal_legate.leaves.elementwise.accumulation import record_accumulation
from distal_legate.leaves.leaf import Leaf
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.tape import Recorder, Tape, argument, relocated
from distal_legate.planning.launches import Launch, LeafCalls, Moves
from distal_legate.runtime import access, config, timeline
from distal_legate.runtime.team import Phases
from distal_legate.runtime.work import Action, Tile, Window, actions_for, leaf_calls, moves_of

#: A point with more calls than this makes them from Python, since a tape would hold them all.
_MOST_RECORDED = 512
#: This much work is worth more cores, and this many times more is worth starting the runtime.
_MANY_BYTES, _MANY_ITERATIONS, _TO_START = 1 << 20, 1 << 22, 24
_MOST_LAYOUTS = 16


def is_possible() -> bool:
    """Whether work on CPUs may run this way. A profile shows launches, and so needs them."""
    return config.rank_count() == 1 and not (config.is_profiled() and access.available())


class Replay:
    """The phases of some launches, for each layout in which it has met their buffers."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Phases] = {}

    def phases(
        self,
        launches: Sequence[Launch],
        key: Hashable,
        tiles: Callable[[], Sequence[Tile | None]],
        tune: int = 0,
    ) -> Phases:
        """`tiles()` gives the buffers that `key` stands for, each at its address's remainder."""
        if timeline.is_on() or tune > 1:
            return _recorded(launches, tiles(), tune)
        if (found := self._known.get(key)) is None:
            if len(self._known) >= _MOST_LAYOUTS:
                self._known.clear()
            found = self._known[key] = _recorded(launches, tiles(), tune)
        return found


_replays: WeakKeyDictionary[Launch, Replay] = WeakKeyDictionary()


def run_on_tiles(launches: Sequence[Launch], tiles: Sequence[Any], tune: int) -> None:
    """Blocks. A tile is a whole buffer, or None if no launch uses that."""
    addresses = [address(tile.array) if tile else 0 for tile in tiles]
    located = tuple(
        [
            tile
            and Tile(
                Located(
                    at % STREAM_ALIGNMENT, tile.array.shape, tile.array.strides, tile.array.dtype
                ),
                tile.origin,
            )
            for tile, at in zip(tiles, addresses, strict=True)
        ]
    )
    replay = _replays.get(launches[0]) or _replays.setdefault(launches[0], Replay())
    replay.phases(launches, (tuple(launches[1:]), located), lambda: located, tune).run(addresses)


def _recorded(launches: Sequence[Launch], given: Sequence[Any], tune: int) -> Phases:
    buffers = [
        x and Tile(x.array._replace(address=argument(n)), x.origin) for n, x in enumerate(given)
    ]
    remainders = [0, *(x.array.address if x else 0 for x in given)]

    def is_aligned(array: Located) -> bool:
        return relocated(array.address, remainders) % STREAM_ALIGNMENT == 0

    def tapes(launch: Launch) -> list[Tape]:
        tiles: Any = [buffers[region.buffer] for region in launch.regions]
        found = (tape_of(launch, point, tiles, tune, is_aligned) for point in range(launch.points))
        return list(filter(None, found))

    may_start = is_worth_cores(launches, sum(x.array.nbytes for x in given if x), _TO_START)
    return Phases(
        list(map(tapes, launches)), len(given), may_start=may_start, is_brief=not may_start
    )


def is_worth_cores(launches: Sequence[Launch], size: int, times: int = 1) -> bool:
    """Of launches on buffers of this many bytes."""
    calls = (work for launch in launches for work in launch.work if isinstance(work, LeafCalls))
    iterations = max((math.prod(x.statement.extents.values()) for x in calls), default=0)
    return iterations >= times * _MANY_ITERATIONS or size >= times * _MANY_BYTES


def tape_of(
    launch: Launch,
    point: int,
    tiles: Sequence[Tile],
    tune: int,
    is_aligned: Callable[[Located], bool],
) -> Tape | None:
    """A point's work, on the stand-in for its tile of each region. None if it has none."""
    tape = Recorder()

    def add(out: Any, *rest: Any) -> None:
        record_accumulation(tape, out, *rest, may_stream=is_aligned(out))

    class RecordedLeaf(Leaf):
        def run(self, beta: complex) -> None:
            self.record(tape, beta, may_stream=is_aligned(self.arrays[self.statement.target]))

    for work in launch.work:
        if isinstance(work, Moves) and _is_short(work.into.point, point):
            actions = moves_of(work, point, np, add)
        elif isinstance(work, LeafCalls) and _is_short(work.point, point):
            actions = [leaf_calls(work, point, Window, lambda _: RecordedLeaf)]
        else:
            if actions := actions_for(work, launch, point):
                tape.step(partial(_on_arrays, actions, tiles, tune))
            continue
        for action in actions:
            action(tiles, tune)
    return None if tape.is_empty else _timed(tape.finish(), launch, point)


def _is_short(points: Any, point: int) -> bool:
    return int(np.count_nonzero(points == point)) <= _MOST_RECORDED


def _on_arrays(actions: list[Action], stand_ins: Any, tune: int, arguments: Sequence[int]) -> None:
    tiles = [Tile(x.array_at(relocated(x.address, arguments)), origin) for x, origin in stand_ins]
    for action in actions:
        action(tiles, tune)


def _timed(tape: Tape, launch: Launch, point: int) -> Tape:
    if not timeline.is_on():
        return tape
    play = timeline.timed(lambda _, arguments: tape.play_in(arguments), launch)
    return Tape((partial(play, point),), tape.scratch_bytes, tape.guard, (tape,))
