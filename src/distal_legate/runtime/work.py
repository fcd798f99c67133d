"""What one point of a launch does, given its tiles."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.leaves.dense.conversion import accumulate
from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.gpu.leaf import ArrayLeaf
from distal_legate.leaves.gpu.strided import Library, Strided
from distal_legate.leaves.leaf import Leaf
from distal_legate.notation.dtypes import Array
from distal_legate.notation.identities import identity_of
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.iterations import UNIT, as_range
from distal_legate.planning.launches import Launch, LeafCalls, Moves, Routine, Visits, Windows


class Tile(NamedTuple):
    array: Array
    #: The position in its buffer of the array's first element.
    origin: Sequence[int]


Action: TypeAlias = Callable[[Sequence[Tile], int], None]


def actions_of(launch: Launch, point: int, library: Library | None = None) -> list[Action]:
    """Each takes the point's tile of every region, and the number of candidates to tune.

    With a `library`, the tiles are its arrays and it does the work.
    """
    actions = []
    for work in launch.work:
        match work:
            case Moves():
                actions += [_move(work, row, library) for row in _rows(work.into, point)]
            case Visits():
                actions += [_visit(work, row) for row in _rows(work.windows, point)]
            case LeafCalls():
                window = partial(Window, xp=library.xp if library else np)
                actions.append(leaf_calls(work, point, window, partial(_leaf, work, library)))
            case Routine():
                actions.append(_routine(work, launch, point, library))
    return actions


class Window:
    """One row of `Windows`, in Python's own numbers."""

    def __init__(self, windows: Windows, row: int, xp: Any = np) -> None:
        assert windows.region is not None
        self._xp = xp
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
        shape = [len(values) for values in ranges]
        return self._xp.lib.stride_tricks.as_strided(part, shape, strides.tolist())


def _rows(windows: Windows, point: int) -> list[int]:
    return np.flatnonzero(windows.point == point).tolist()


def _move(moves: Moves, row: int, library: Library | None) -> Action:
    xp = library.xp if library else np
    into, source = Window(moves.into, row, xp), moves.source and Window(moves.source, row, xp)
    beta = moves.beta if moves.first is None or moves.first[row] else 1
    add = partial(_accumulate, Strided(library)) if library else accumulate
    if moves.operator is not np.add:
        add = partial(_combine, xp, moves.operator)
    return lambda tiles, _: add(into.view(tiles), source.view(tiles) if source else None, beta)


def _combine(xp: Any, operator: np.ufunc, out: Array, values: Array | None, beta: complex) -> None:
    with np.errstate(all="ignore"):
        if values is None:
            if beta == 0:
                out.fill(identity_of(operator, out.dtype))
        elif beta == 0:
            xp.copyto(out, values, "unsafe")
        else:
            getattr(xp, operator.__name__)(out, values, out=out, casting="unsafe")


def _accumulate(algebra: Strided, out: Array, values: Array | None, beta: complex) -> None:
    axes = tuple(range(out.ndim))
    algebra.accumulate(
        Labelled(out, axes), None if values is None else Labelled(values, axes), beta
    )


def _leaf(calls: LeafCalls, library: Library | None, tiles: Sequence[Tile]) -> Callable[..., Leaf]:
    if library is None:
        return Leaf
    assert calls.workspace is not None
    slot = tiles[calls.workspace].array
    algebra = Strided(library, slot[(0,) * (slot.ndim - 1)])
    return partial(ArrayLeaf, algebra=algebra, room=calls.room)


def _visit(visits: Visits, row: int) -> Action:
    window, function = Window(visits.windows, row), visits.function

    def run(tiles: Sequence[Tile], tune: int) -> None:
        function(window.view(tiles), tuple(window.lo))

    return run


def _routine(routine: Routine, launch: Launch, point: int, library: Library | None) -> Action:
    boxes = [launch.regions[region].boxes[point] for region in routine.regions]
    ends = [list(zip(box.lo.tolist(), box.hi.tolist(), strict=True)) for box in boxes]
    regions, function = routine.regions, routine.function
    if routine.takes_library:
        function = partial(function, library)

    def view(tile: Tile, box: list[tuple[int, int]]) -> Array | None:
        if any(hi <= lo for lo, hi in box):
            return None
        pairs = zip(box, tile.origin, strict=True)
        return tile.array[tuple(slice(lo - at, hi - at) for (lo, hi), at in pairs)]

    def run(tiles: Sequence[Tile], tune: int) -> None:
        function(point, *(view(tiles[n], box) for n, box in zip(regions, ends, strict=True)))

    return run


def leaf_calls(
    calls: LeafCalls,
    point: int,
    window: Callable[[Windows, int], Window],
    leaf_for: Callable[[Sequence[Any]], Callable[..., Leaf]],
) -> Action:
    """`leaf_for(tiles)` gives the class of the leaves."""
    statement, method, beta = calls.statement, calls.method, calls.beta
    windows = {use: window(w, row) for use, w in calls.windows.items() for row in _rows(w, point)}
    rows = np.flatnonzero(calls.point == point)
    indices, firsts = list(calls.ranges), calls.first[rows]
    table = np.array([ranges.take(rows) for ranges in calls.ranges.values()]).transpose(2, 0, 1)
    products = [
        (once, term.uses) for term, _, once in statement.products() if not statement.is_empty(term)
    ]

    written = [statement.target, *(use for use, _ in statement.others)]

    def run(tiles: Sequence[Tile], tune: int) -> None:
        leaf = leaf_for(tiles)
        for row, first in zip(table, firsts, strict=True):
            ranges = dict(zip(indices, map(as_range, row.tolist()), strict=True))
            at_origin = frozenset(index for index, values in ranges.items() if values.start == 0)
            uses = {use for once, sources in products if once <= at_origin for use in sources}
            arrays: dict[Use | Temporary, Array] = {}
            for use in (*written, *uses):
                view = windows[use].view(tiles, [ranges[index] for index in use.indices or (UNIT,)])
                arrays[use] = view if use.indices else view[0, ...]
            extents = {index: len(values) for index, values in ranges.items()}
            leaf(statement, method, tune, arrays, extents, at_origin).run(beta if first else 1)

    return run
