"""What one point of a launch does, given its tiles."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.elementwise.accumulation import accumulate
from distal_legate.leaves.gpu.fused import CudaLeaf
from distal_legate.leaves.gpu.library import Library
from distal_legate.leaves.gpu.packed import CudaWorkshop
from distal_legate.leaves.gpu.sparse.scatter import scatter
from distal_legate.leaves.gpu.sparse.union import unite
from distal_legate.leaves.gpu.strided import Strided
from distal_legate.leaves.leaf import Leaf
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.packed.blocks import Blocks
from distal_legate.leaves.packed.transfer import Held, starts_of
from distal_legate.leaves.packed.workshop import HostWorkshop, Workshop
from distal_legate.leaves.sparse.blocks import Block, turns_of
from distal_legate.leaves.sparse.leaf import sparse_leaf
from distal_legate.notation.dtypes import Array
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.iterations import UNIT, as_range
from distal_legate.planning.launches import (
    Calls,
    Diagonals,
    Launch,
    LeafCalls,
    Moves,
    Routine,
    Visits,
    Windows,
)
from distal_legate.planning.packed.frame import BlockCalls
from distal_legate.planning.sparse.frame import TreeCalls
from distal_legate.runtime import config


class Tile(NamedTuple):
    #: An array, or a stand-in for one.
    array: Any
    #: The position in its buffer of the array's first element.
    origin: Sequence[int]


Action: TypeAlias = Callable[[Sequence[Tile], int], None]


def actions_of(launch: Launch, point: int, library: Library | None = None) -> list[Action]:
    """Each takes the point's tile of every region, and the number of candidates to tune.

    With a `library`, the tiles are its arrays and it does the work.
    """
    return [one for work in launch.work for one in actions_for(work, launch, point, library)]


def actions_for(
    work: Any, launch: Launch, point: int, library: Library | None = None
) -> list[Action]:
    xp = library.xp if library else np
    add = partial(_accumulate, library) if library else accumulate
    match work:
        case Moves():
            return moves_of(work, point, xp, add)
        case Visits():
            return [_visit(work, row) for row in _rows(work.windows, point)]
        case LeafCalls():
            return [leaf_calls(work, point, partial(Window, xp=xp), partial(_leaf, work, library))]
        case BlockCalls():
            return [_block_calls(work, point, library)]
        case TreeCalls():
            return [_tree_calls(work, point, library)]
        case Diagonals():
            return [_diagonal(work, row, xp, add) for row in _rows(work.windows, point)]
    return [_routine(work, launch, point)]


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

    def view(self, tiles: Sequence[Tile], ranges: Sequence[range] | None = None) -> Any:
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
        if isinstance(part, Located):
            return part._replace(shape=tuple(shape), strides=tuple(strides.tolist()))
        return self._xp.lib.stride_tricks.as_strided(part, shape, strides.tolist())


def _rows(windows: Windows, point: int) -> list[int]:
    return np.flatnonzero(windows.point == point).tolist()


def moves_of(moves: Moves, point: int, xp: Any, add: Callable[..., None]) -> list[Action]:
    """`add` has the arguments of `accumulate`."""

    def move(row: int) -> Action:
        into, source = Window(moves.into, row, xp), moves.source and Window(moves.source, row, xp)
        beta = moves.beta if moves.first is None or moves.first[row] else 1
        return lambda tiles, _: add(
            into.view(tiles), source.view(tiles) if source else None, beta, moves.operator
        )

    return list(map(move, _rows(moves.into, point)))


def _accumulate(
    library: Library, out: Array, values: Array | None, beta: complex, operator: np.ufunc
) -> None:
    axes = tuple(range(out.ndim))
    source = None if values is None else Labelled(values, axes)
    Strided(library).combine(Labelled(out, axes), source, beta, operator)


def _leaf(calls: LeafCalls, library: Library | None, tiles: Sequence[Tile]) -> Callable[..., Any]:
    if library is None:
        return Leaf
    return partial(CudaLeaf, algebra=Strided(library, _workspace(calls, tiles)), room=calls.room)


def _workspace(calls: Calls, tiles: Sequence[Tile]) -> Array:
    assert calls.workspace is not None
    slot = tiles[calls.workspace].array
    return slot[(0,) * (slot.ndim - 1)]


def _diagonal(diagonals: Diagonals, row: int, xp: Any, add: Callable[..., None]) -> Action:
    window = Window(diagonals.windows, row, xp)
    _, operator, beta, _, written = diagonals.target
    assert written is not None
    stored, use = written

    def run(tiles: Sequence[Tile], tune: int) -> None:
        tile = window.view(tiles)
        mask = stored.on_diagonal(use.axes, window.lo, tile.shape)
        values = tile[places := tuple(map(xp.asarray, mask.nonzero()))]
        add(values, None, beta, operator)
        tile[places] = values

    return run


def _visit(visits: Visits, row: int) -> Action:
    window, function = Window(visits.windows, row), visits.function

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


def leaf_calls(
    calls: LeafCalls,
    point: int,
    window: Callable[[Windows, int], Window],
    leaf_for: Callable[[Sequence[Any]], Callable[..., Any]],
) -> Action:
    """`leaf_for(tiles)` gives the class of the leaves."""
    statement, method = calls.statement, calls.method
    windows = {use: window(w, row) for use, w in calls.windows.items() for row in _rows(w, point)}
    boxes = _boxes(calls, point)
    products = [
        (once, term.uses) for term, _, once in statement.products() if not statement.is_empty(term)
    ]

    written = [statement.target, *(use for use, _ in statement.others)]

    def run(tiles: Sequence[Tile], tune: int) -> None:
        leaf = leaf_for(tiles)
        for ranges, beta in boxes():
            at_origin = frozenset(index for index, values in ranges.items() if values.start == 0)
            uses = {use for once, sources in products if once <= at_origin for use in sources}
            arrays: dict[Use | Temporary, Array] = {}
            for use in (*written, *uses):
                view = windows[use].view(tiles, [ranges[index] for index in use.indices or (UNIT,)])
                arrays[use] = view if use.indices else view[0, ...]
            extents = {index: len(values) for index, values in ranges.items()}
            leaf(statement, method, tune, arrays, extents, at_origin).run(beta)

    return run


def _block_calls(calls: BlockCalls, point: int, library: Library | None) -> Action:
    frame, boxes, windows = calls.frame, _boxes(calls, point), {}
    for use, view in frame.views.items():
        if use in calls.windows and (rows := calls.windows[use].point == point).any():
            own = calls.windows[use][rows]
            around = Window(own.merged, 0, library.xp if library else np)
            windows[use] = around, starts_of(view, own.boxes.lo, own.shift - around.lo)

    def run(tiles: Sequence[Tile], tune: int) -> None:
        if calls.statement.target not in windows:
            return
        held = {use: Held(one.view(tiles), starts) for use, (one, starts) in windows.items()}
        workshop: Workshop = (
            CudaWorkshop(frame, held, Strided(library, _workspace(calls, tiles)))
            if library
            else HostWorkshop(frame)
        )
        blocks = Blocks(frame, held, workshop, tune)
        for box, beta in boxes():
            blocks.run(box, beta)

    return run


def _tree_calls(calls: TreeCalls, point: int, library: Library | None) -> Action:
    walk, assembler, xp = calls.walk, calls.table.assembler, library.xp if library else np
    windows = {
        key: Window(w, row, xp) for key, w in calls.windows.items() for row in _rows(w, point)
    }
    turns = turns_of(calls, point)
    leaf = sparse_leaf(calls, turns, config.hardware().memory)

    def run(tiles: Sequence[Tile], tune: int) -> None:
        if not turns:
            return
        blocks = {key: Block(window.view(tiles), window.lo) for key, window in windows.items()}
        if library is None:
            leaf(blocks)
        elif assembler:
            unite(library, calls, turns, blocks, _workspace(calls, tiles))
        else:
            scatter(library, walk, turns, blocks)

    return run


def _boxes(calls: Calls, point: int) -> Callable[[], Iterator[tuple[dict[Index, range], complex]]]:
    """Gives the ranges and the beta of each of a point's calls. There may be millions."""
    rows = np.flatnonzero(calls.point == point)
    indices, firsts, beta = list(calls.ranges), calls.first[rows], calls.beta
    table = np.array([ranges.take(rows) for ranges in calls.ranges.values()]).transpose(2, 0, 1)
    return lambda: (
        (dict(zip(indices, map(as_range, row.tolist()), strict=True)), beta if first else 1)
        for row, first in zip(table, firsts, strict=True)
    )
