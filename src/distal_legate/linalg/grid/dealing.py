"""Launches that deal a matrix out to the first layer, and that collect results from it.

Buffer 0 is the layers' matrix, and buffer 1 the operand or result, which may be a vector. It
stands for the matrix's columns from `offset` on.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from distal_legate.linalg.grid.layout import Layers
from distal_legate.linalg.grid.phases import tiles_of
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Launch, Mode, Routine
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Home

#: The most boxes that one point fetches in a launch.
_AT_ONCE = 32


def deal_whole(layers: Layers, home: Home, offset: int) -> Launch:
    """For an operand that is all in every point's memory."""
    launch = Launch(layers.grid)
    whole = Boxes.whole(home.shape, launch.points)

    def deal(point: int, tile: Array, values: Array) -> None:
        x, y, z = np.unravel_index(point, layers.grid)
        if z == 0:
            out = tile[0, 0, 0, :, layers.columns.below(offset, y) :]
            _take(layers, out, values, (0, offset), (int(x), int(y)))

    regions = (launch.add(0, tiles_of(layers), Mode.UPDATE), launch.add(1, whole, Mode.READ))
    launch.work.append(Routine(regions, deal))
    return launch


def deal_tiles(layers: Layers, home: Home, offset: int) -> Iterator[Launch]:
    """Each holder sorts its tile by destination into buffer 2, so that each part of it is a box."""
    tiles = _as_matrix(home.originals, offset)
    holders = np.flatnonzero(tiles.volumes)
    pieces = _pieces(layers, tiles)
    outboxes = {holder: _side_by_side(layers, pieces[holder]) for holder in holders.tolist()}

    def sort(point: int, values: Array | None, out: Array) -> None:
        if values is not None:
            for number, (row, column) in enumerate(outboxes[point].lo.tolist()):
                owner = divmod(number, layers.grid[1])
                _take(layers, out[row:, column:], values, tiles.lo[point].tolist(), owner)

    launch, places = Launch(home.layout.grid), _as_matrix(home.originals, 0)
    regions = (launch.add(1, home.originals, Mode.READ), launch.add(2, places, Mode.WRITE))
    launch.work.append(Routine(regions, sort))
    yield launch

    def receive(holder: int, point: int, tile: Array, values: Array | None) -> None:
        if values is not None:
            box = pieces[holder, point // layers.grid[2]]
            tile[0, 0, 0, box.lo[3] : box.hi[3], box.lo[4] : box.hi[4]] = values

    for start in range(0, len(holders), _AT_ONCE):
        launch = Launch(layers.grid)
        own = launch.add(0, tiles_of(layers), Mode.UPDATE)
        first_layer = np.arange(0, launch.points, layers.grid[2])
        for holder in holders[start : start + _AT_ONCE].tolist():
            boxes = outboxes[holder].shifted(places.lo[holder]).by_point(first_layer, launch.points)
            regions = (own, launch.add(2, boxes, Mode.READ))
            launch.work.append(Routine(regions, partial(receive, holder)))
        yield launch


def collect(layers: Layers, home: Home, offset: int, triangle: str | None) -> Iterator[Launch]:
    """Each tile of a result that is all zeros fetches its blocks of the `triangle` "L" or "U"."""
    tiles = _as_matrix(home.originals, offset)
    needed = Boxes(tiles.lo.copy(), tiles.hi.copy())
    if triangle == "L":
        needed.hi[:, 1] = needed.hi.min(axis=1)
    elif triangle == "U":
        needed.lo[:, 1] = needed.lo.max(axis=1)
    pieces, (height, width, _) = _pieces(layers, needed), layers.grid

    def place(owner: int, point: int, out: Array, piece: Array | None) -> None:
        if piece is None:
            return
        (top, left), (bottom, right) = needed.lo[point].tolist(), needed.hi[point].tolist()
        out = _matrix(out)[:, left - tiles.lo[point, 1] :]
        for rows, own_rows in layers.rows.runs(top, bottom, owner // width):
            for columns, own_columns in layers.columns.runs(left, right, owner % width):
                corner = (top + rows.start, left + columns.start)
                values = piece[0, 0, 0, own_rows, own_columns]
                _copy_block(out[rows, columns], values, corner, layers.block, triangle)

    for start in range(0, height * width, _AT_ONCE):
        launch = Launch(home.layout.grid)
        own = launch.add(1, home.originals, Mode.UPDATE)
        for owner in range(start, min(start + _AT_ONCE, height * width)):
            regions = (own, launch.add(0, pieces[:, owner], Mode.READ))
            launch.work.append(Routine(regions, partial(place, owner)))
        yield launch


def _matrix(values: Array) -> Array:
    return values if values.ndim == 2 else values[:, None]


def _as_matrix(boxes: Boxes, offset: int) -> Boxes:
    if boxes.lo.shape[1] == 1:
        boxes = Boxes(np.insert(boxes.lo, 1, 0, axis=1), np.insert(boxes.hi, 1, 1, axis=1))
    return boxes.shifted(np.array([0, offset]))


def _pieces(layers: Layers, boxes: Boxes) -> Boxes:
    """For each box and each point of the first layer, what the point has of it in buffer 0."""
    x, y = np.indices(layers.grid[:2]).reshape(2, -1)

    def corner(ends: Ints, past: int) -> Ints:
        local = layers.rows.below(ends[:, :1], x), layers.columns.below(ends[:, 1:], y)
        return np.stack(np.broadcast_arrays(x + past, y + past, past, *local), axis=2)

    return Boxes(corner(boxes.lo, 0), corner(boxes.hi, 1))


def _side_by_side(layers: Layers, pieces: Boxes) -> Boxes:
    """One box's pieces, laid out as their owners are on the grid."""
    sizes = pieces.extents[:, 3:].reshape(*layers.grid[:2], 2)
    ends = np.stack([sizes[..., axis].cumsum(axis) for axis in (0, 1)], axis=2)
    return Boxes((ends - sizes).reshape(-1, 2), ends.reshape(-1, 2))


def _take(
    layers: Layers, out: Array, values: Array, lo: tuple[int, int], owner: tuple[int, int]
) -> None:
    """Copy to the corner of `out` an owner's blocks of the values, which begin at `lo`."""
    values, axes = _matrix(values), (layers.rows, layers.columns)
    ranges = zip(axes, lo, values.shape, owner, strict=True)
    runs = (axis.runs(start, start + size, who) for axis, start, size, who in ranges)
    for (rows, own_rows), (columns, own_columns) in product(*runs):
        out[own_rows, own_columns] = values[rows, columns]


def _copy_block(
    out: Array, values: Array, corner: tuple[int, int], block: int, triangle: str | None
) -> None:
    """Copy what lies in the triangle, of a part of one block that begins at `corner`."""
    row, column = corner
    if triangle is None or row // block != column // block:
        if triangle in (None, "L" if row > column else "U"):
            out[...] = values
    elif triangle == "L":
        out[...] = np.tril(values, row - column - 1) + np.eye(len(out), out.shape[1], row - column)
    else:
        out[...] = np.triu(values, row - column)
