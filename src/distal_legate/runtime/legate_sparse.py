"""legate-sparse's `csr_array`, through its stores.

`pos` has an inclusive range of positions for each row, `crd` is int64, and `vals` has the values.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.planning import placement
from distal_legate.planning.launches import Mode
from distal_legate.runtime import access, config, exchange, execution, interop, pool
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.runtime.sparse import SparseContents, Vector, lending
from distal_legate.runtime.sparse.vectors import Run, runs_of
from distal_legate.runtime.stores import Allocation, Store
from distal_legate.storage.boxes import Boxes, expand
from distal_legate.storage.homes import home_of, spread_layout
from distal_legate.storage.sparse.entries import EntryList

#: NumPy sees a tile of ranges as records with no fields, of which it copies nothing.
_RANGE = np.dtype("i8, i8")


def is_csr_array(value: object) -> bool:
    return all(interop.is_foreign(getattr(value, name, None)) for name in ("pos", "crd", "vals"))


def own_entries(array: Any) -> list[EntryList]:
    """Those of this rank's block of rows."""
    crd, values = (_copied(interop.Foreign(store)) for store in (array.crd, array.vals))
    rows, stored = array.shape[0], min(crd.shape[0], values.shape[0])
    if tuple(array.pos.shape) != (rows,):
        raise ValueError(f"pos has shape {tuple(array.pos.shape)}, not a range for each row.")
    tiles = _blocks(rows)
    first, end = (int(side[exchange.rank(), 0]) for side in (tiles.lo, tiles.hi))
    ranges = np.zeros((max(end - first, 0), 2), np.int64)

    def read(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        ranges.view(_RANGE)[:, 0] = tile.view(_RANGE)

    if rows:
        _visit(Store(Allocation(array.pos, size=0), (rows,)), tiles, Mode.READ, read)
    counts = (ranges[:, 1] + 1 - ranges[:, 0]).clip(min=0)
    used = ranges[counts > 0]
    own = int(counts.sum()), int(used.min(initial=stored)), int(used.max(initial=-1)) + 1
    totals, los, his = zip(*exchange.all_gather(own), strict=True)
    if min(los) < 0 or max(his) > stored or sum(totals) > stored:
        raise ValueError(f"pos has ranges that do not fit the {stored} stored values.")
    runs = [Run(n, lo, hi) for n, (lo, hi) in enumerate(zip(los, his, strict=True)) if lo < hi]
    with lending.lent([(crd, runs), (values, runs)], Mode.READ) as shares:
        row, nth = expand(counts)
        positions = ranges[row, 0] + nth
        pairs = zip(*shares, strict=True)
        return [EntryList([first + row, c[positions]], v[positions]) for c, v in pairs]


def stores(matrix: SparseContents) -> tuple[Any, Any, Any]:
    """`vals`, `crd` and `pos` of a CSR matrix, in the order that `csr_array` takes them."""
    pos, crd = matrix.pattern.arrays.values()
    copies = Vector(matrix.nnz, matrix.dtype), Vector(matrix.nnz, np.dtype(np.int64))
    for source, copy in zip((matrix.values, crd), copies, strict=True):
        source.visit_with(copy, Mode.WRITE, lambda tile, into: np.copyto(into, tile))
    vals, columns = (interop.logical_store(copy, is_kept=True) for copy in copies)
    return vals, columns, _ranges(pos)


def _ranges(pos: Vector) -> Any:
    core, rows = access.legate(), pos.shape[0] - 1
    kind, tiles = core.types.rect_type(1), _blocks(rows)
    if not rows:
        return core.get_legate_runtime().create_store(kind, (0,))
    runs = [run._replace(hi=run.hi + 1) for run in runs_of(tiles)]
    with lending.lent([(pos, runs)], Mode.READ) as (shares,):
        ranges = [np.stack([one.array[:-1], one.array[1:] - 1], axis=1) for one in shares]

    def write(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        tile.view(_RANGE)[...] = ranges[0].view(_RANGE).ravel()

    pool.check_room(size := int(tiles.volumes.max()) * _RANGE.itemsize, "The ranges of the rows")
    store = pool.new_store((rows,), kind, size)
    store.allocation.is_shared = True
    _visit(store, tiles, Mode.WRITE, write)
    return store.logical


def _blocks(rows: int) -> Boxes:
    """One for each rank."""
    return home_of(spread_layout((rows,), config.rank_count()), (rows,)).tiles


def _copied(source: interop.Foreign) -> Vector:
    source.copy_into(vector := Vector(math.prod(source.shape), source.dtype))
    return vector


def _visit(store: Store, tiles: Boxes, mode: Mode, function: Any) -> None:
    launch, errors = placement.visit((len(tiles),), tiles, mode, function), HostBuffer(np.empty(1))
    launch.add(1, Boxes.whole((1,), len(tiles)), Mode.WRITE)
    execution.launch([launch], [store, errors])
    execution.raise_failure(errors.health.failure)
