"""What one point of a launch does, given its tiles."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from distal_legate.kernels.conversion import accumulate
from distal_legate.kernels.leaf import Leaf
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.iterations import UNIT
from distal_legate.planning.launches import Launch, LeafCalls, Moves, Routine, Visits, Windows

Array: TypeAlias = NDArray[Any]


class Tile(NamedTuple):
    array: Array
    #: The position in its buffer of the array's first element.
    origin: Sequence[int]


Action: TypeAlias = Callable[[Sequence[Tile], int], None]


def actions_of(launch: Launch, point: int) -> list[Action]:
    """Each takes the point's tile of every region, and the number of candidates to tune."""
    actions = []
    for work in launch.work:
        match work:
            case Moves():
                actions += [_move(work, row) for row in _rows(work.into, point)]
            case Visits():
                actions += [_visit(work, row) for row in _rows(work.windows, point)]
            case LeafCalls():
                actions.append(_leaf_calls(work, point))
            case Routine():
                actions.append(_routine(work, launch, point))
    return actions


class _Window:
    """One row of `Windows`, in Python's own numbers."""

    def __init__(self, windows: Windows, row: int) -> None:
        assert windows.region is not None
        self.region, self.axes = int(windows.region[row]), windows.axes
        self.shift: list[int] = windows.shift[row].tolist()
        self.lo: list[int] = windows.boxes.lo[row].tolist()
        self.whole = [
            range(*ends) for ends in zip(self.lo, windows.boxes.hi[row].tolist(), strict=True)
        ]

    def view(self, tiles: Sequence[Tile], ranges: Sequence[range] | None = None) -> Array:
        """These ranges of the window's indices, with one axis for each index."""
        array, origin = tiles[self.region]
        ranges = ranges or self.whole
        key = []
        for column, start in zip(self.axes, origin, strict=True):
            values, offset = ranges[column], self.shift[column] - start
            key.append(slice(values.start + offset, values[-1] + offset + 1, values.step))
        part = array[tuple(key)]
        if self.axes == tuple(range(len(ranges))):
            return part
        strides = np.zeros(len(ranges), np.int64)
        np.add.at(strides, list(self.axes), part.strides)
        return as_strided(part, [len(values) for values in ranges], strides.tolist())


def _rows(windows: Windows, point: int) -> list[int]:
    return np.flatnonzero(windows.point == point).tolist()


def _move(moves: Moves, row: int) -> Action:
    into, source = _Window(moves.into, row), moves.source and _Window(moves.source, row)
    beta = moves.beta if moves.first is None or moves.first[row] else 1
    return lambda tiles, _: accumulate(
        into.view(tiles), source.view(tiles) if source else None, beta
    )


def _visit(visits: Visits, row: int) -> Action:
    window, function = _Window(visits.windows, row), visits.function

    def run(tiles: Sequence[Tile], tune: int) -> None:
        function(window.view(tiles), tuple(window.lo))

    return run


def _routine(routine: Routine, launch: Launch, point: int) -> Action:
    boxes = [launch.regions[region].boxes[point] for region in routine.regions]
    ends = [list(zip(box.lo.tolist(), box.hi.tolist(), strict=True)) for box in boxes]
    regions, function = routine.regions, routine.function

    def view(tile: Tile, box: list[tuple[int, int]]) -> Array | None:
        if any(hi <= lo for lo, hi in box):
            return None
        pairs = zip(box, tile.origin, strict=True)
        return tile.array[tuple(slice(lo - at, hi - at) for (lo, hi), at in pairs)]

    def run(tiles: Sequence[Tile], tune: int) -> None:
        function(point, *(view(tiles[n], box) for n, box in zip(regions, ends, strict=True)))

    return run


def _leaf_calls(calls: LeafCalls, point: int) -> Action:
    statement, method, beta = calls.statement, calls.method, calls.beta
    windows = {use: _Window(w, row) for use, w in calls.windows.items() for row in _rows(w, point)}
    rows = np.flatnonzero(calls.point == point)
    indices, firsts = list(calls.ranges), calls.first[rows]
    table = np.array([ranges.take(rows) for ranges in calls.ranges.values()]).transpose(2, 0, 1)
    products = [
        (once, [f.source for f in term.factors if isinstance(f.source, Use)])
        for term, _, once in statement.products()
        if not statement.is_empty(term)
    ]

    def run(tiles: Sequence[Tile], tune: int) -> None:
        for row, first in zip(table, firsts, strict=True):
            ranges = {
                index: range(start, start + size * stride, stride)
                for index, (start, size, stride) in zip(indices, row.tolist(), strict=True)
            }
            at_origin = frozenset(index for index, values in ranges.items() if values.start == 0)
            uses = {use for once, sources in products if once <= at_origin for use in sources}
            arrays: dict[Use | Temporary, Array] = {}
            for use in (statement.target, *uses):
                view = windows[use].view(tiles, [ranges[index] for index in use.indices or (UNIT,)])
                arrays[use] = view if use.indices else view[0, ...]
            extents = {index: len(values) for index, values in ranges.items()}
            Leaf(statement, method, tune, arrays, extents, at_origin).run(beta if first else 1)

    return run
