"""Launches that deal a tensor out to the first layer, and that collect one from it.

A receiver copies what lies in its own memory straight from there. Each sender packs the rest into
one row of a staging buffer. That goes in rounds, so the buffer is a fraction of a tile. The buffers
are numbered: the layers' matrix, the tensor, the staging.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves.lapack.matrices import Band
from distal_legate.linalg.grid.layout import Layers, below
from distal_legate.linalg.grid.phases import tiles_of
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Buffer, Launch, Mode, Routine
from distal_legate.storage.boxes import Boxes, Ints, ordinals
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import Home

#: The most boxes that one point fetches in a launch.
_AT_ONCE = 32
#: A round moves at least this many bytes of a tile, and there are at most this many rounds.
_WORTH_A_ROUND, _MOST_ROUNDS = 2 << 20, 8
#: Rows are copied by slices if their runs have this many elements in a block of columns.
_WORTH_A_SLICE = 1 << 11


class Place(NamedTuple):
    """Where a matrix or a vector lies in the layers."""

    row: int = 0
    column: int = 0
    #: "T" or "C" if it is the transpose or the adjoint that lies there.
    turn: str = "N"
    #: The row of the layers for each of its own, in place of `row`.
    rows: Ints | None = None


def rounds_for(tile_bytes: int) -> int:
    return min(max(tile_bytes // _WORTH_A_ROUND, 1), _MOST_ROUNDS)


class Transfer:
    """A piece is what one of the tensor's tiles and one of the first layer's have in common."""

    def __init__(
        self,
        layers: Layers,
        home: Home,
        place: Place,
        band: Band,
        memories: Hardware | None,
        *,
        is_dealt: bool,
    ) -> None:
        """What lies outside this band of the layers need not move.

        `memories` has the ranks whose points reach each other's tiles. With None, no two do.
        """
        self._layers, self._home, self._place, self._is_dealt = layers, home, place, is_dealt
        self._band, self._memories = band, memories
        lo, hi = home.originals.lo, np.maximum(home.originals.hi, home.originals.lo)
        if lo.shape[1] == 1:
            lo, hi = np.insert(lo, 1, 0, axis=1), np.insert(hi, 1, 1, axis=1)
        self._tiles = Boxes(lo, hi) if place.turn == "N" else Boxes(lo[:, ::-1], hi[:, ::-1])
        self._rounds = rounds_for(int(self._tiles.volumes.max()) * layers.dtype.itemsize)
        sizes = np.stack([self._sizes_of(holder) for holder in range(len(lo))], axis=1)
        sizes = sizes if is_dealt else sizes.transpose(0, 2, 1)
        self._ranks: Any = [memories and memories.rank_of(np.arange(n), n) for n in sizes.shape[1:]]
        is_near = np.equal.outer(*self._ranks) if memories else False
        #: The elements of each piece, by round, sender and receiver: copied at once, and staged.
        self._near, self._far = sizes * is_near, np.where(is_near, 0, sizes)
        self._ends = self._far.cumsum(axis=2)
        self.staging = Buffer((sizes.shape[1], int(self._ends.max())), layers.dtype)

    def launches(self) -> Iterator[Launch]:
        ends: list[Any] = [(self._home.layout.grid, 1, self._home.originals)]
        ends.append((self._layers.grid, 0, tiles_of(self._layers)))
        (source_grid, source, sent), (target_grid, target, tiles) = ends[
            :: 1 if self._is_dealt else -1
        ]
        mode = Mode.UPDATE if self._is_dealt else Mode.WRITE
        if self._memories and self._near.any():
            used = sent.volumes > 0
            around = sent[used].by_point(self._ranks[0][used], self._memories.ranks)
            launch, near = Launch(target_grid, label="copy"), around[self._ranks[1]]
            regions = launch.add(target, tiles, mode), launch.add(source, near, Mode.READ)
            launch.work.append(Routine(regions, partial(self._copy, sent, near)))
            mode = Mode.UPDATE
            yield launch
        slots = Boxes.slabs(self.staging.shape, np.arange(self.staging.shape[0]))
        for turn in np.flatnonzero(self._far.any(axis=(1, 2))).tolist():
            launch = Launch(source_grid, label="pack")
            regions = launch.add(source, sent, Mode.READ), launch.add(2, slots, Mode.WRITE)
            launch.work.append(Routine(regions, partial(self._pack, turn)))
            yield launch
            senders = np.flatnonzero(self._ends[turn, :, -1])
            for start in range(0, len(senders), _AT_ONCE):
                launch = Launch(target_grid, label="unpack")
                own, mode = launch.add(target, tiles, mode), Mode.UPDATE
                for sender in senders[start : start + _AT_ONCE].tolist():
                    stop, row = self._ends[turn, sender], np.full(launch.points, sender)
                    corners = ((row, stop - self._far[turn, sender]), (row + 1, stop))
                    boxes = Boxes(*(np.stack(corner, axis=1) for corner in corners))
                    regions = (own, launch.add(2, boxes, Mode.READ))
                    launch.work.append(Routine(regions, partial(self._unpack, turn, sender)))
                yield launch

    def _copy(self, tiles: Boxes, near: Boxes, receiver: int, tile: Array, around: Array) -> None:
        for turn, sender in np.argwhere(self._near[:, :, receiver]).tolist():
            own = tiles[sender].shifted(-near.lo[receiver])
            source = self._matrix(around[tuple(map(slice, own.lo, own.hi))], is_sent=True)
            target = self._matrix(tile, is_sent=False)
            for sent, _, received in self._patches(turn, sender, receiver):
                target[received] = self._turned(source[sent])

    def _pack(self, turn: int, sender: int, tile: Array, out: Array) -> None:
        for receiver in np.flatnonzero(self._far[turn, sender]).tolist():
            source, end = self._matrix(tile, is_sent=True), self._ends[turn, sender, receiver]
            slot = out[0, end - self._far[turn, sender, receiver] : end]
            for sent, packed, _ in self._patches(turn, sender, receiver):
                values = self._turned(source[sent])
                slot[packed].reshape(values.shape)[...] = values

    def _unpack(self, turn: int, sender: int, receiver: int, tile: Array, slot: Any) -> None:
        if slot is not None:
            target = self._matrix(tile, is_sent=False)
            for _, packed, key in self._patches(turn, sender, receiver):
                target[key] = slot[0, packed].reshape(-1, key[1].stop - key[1].start)

    def _turned(self, values: Array) -> Array:
        return values.conj() if self._place.turn == "C" else values

    def _matrix(self, tile: Array, *, is_sent: bool) -> Array:
        """One side's tile, as it lies in the layers."""
        if is_sent != self._is_dealt:
            return tile[0]
        matrix = tile if tile.ndim == 2 else tile[:, None]
        return matrix if self._place.turn == "N" else matrix.T

    def _patches(self, turn: int, sender: int, receiver: int) -> Iterator[tuple[Any, slice, Any]]:
        """The parts of a piece: keys into the sender's tile, the slot and the receiver's tile."""
        layers = self._layers
        holder, point = (sender, receiver) if self._is_dealt else (receiver, sender)
        x, y = divmod(point // layers.grid[2], layers.grid[1])
        rows, turns = self._rows(holder)
        own = np.flatnonzero((layers.rows.piece_of(rows) == x) & (turns == turn))
        first = self._place.column + self._tiles.lo[holder, 1]
        columns = np.arange(*self._columns(holder, rows[own].min(), rows[own].max()))
        columns = columns[layers.columns.piece_of(columns) == y]
        across = _runs(columns - first, below(layers.columns, y, columns))
        down = _runs(own, local := below(layers.rows, x, rows[own]))
        if len(own) * len(columns) < _WORTH_A_SLICE * len(down) * len(across):
            down = [(own, local, len(own))]
        end = 0
        for (*some_rows, height), (*some_columns, width) in product(down, across):
            held, dealt = zip(some_rows, some_columns, strict=True)
            packed = slice(end, end := end + height * width)
            yield (held, packed, dealt) if self._is_dealt else (dealt, packed, held)

    def _sizes_of(self, holder: int) -> Ints:
        """The elements that a tile of the tensor has in common with each point, in each round."""
        layers, (rows, turns) = self._layers, self._rows(holder)
        key, shape = (turns, layers.rows.piece_of(rows)), (self._rounds, layers.grid[0])
        heights, least, most = (np.full(shape, n) for n in (0, layers.shape[0], 0))
        np.add.at(heights, key, 1)
        np.minimum.at(least, key, rows)
        np.maximum.at(most, key, rows)
        ends = self._columns(holder, least[..., None], most[..., None])
        left, right = (below(layers.columns, np.arange(layers.grid[1]), end) for end in ends)
        sizes = np.zeros((self._rounds, *layers.grid), np.int64)
        sizes[..., 0] = heights[..., None] * (right - left)
        return sizes.reshape(self._rounds, -1)

    def _rows(self, holder: int) -> tuple[Ints, Ints]:
        """The rows of the layers that a tile of the tensor stands for, and the round of each."""
        own = np.arange(self._tiles.lo[holder, 0], self._tiles.hi[holder, 0])
        rows = own + self._place.row if self._place.rows is None else self._place.rows[own]
        owners = self._layers.rows.piece_of(rows)
        return rows, ordinals(owners) * self._rounds // np.bincount(owners)[owners]

    def _columns(self, holder: int, first_row: Any, last_row: Any) -> tuple[Any, Any]:
        """The range of the layers' columns in which the band meets these rows of a tile."""
        lo, hi = (self._place.column + x[holder, 1] for x in (self._tiles.lo, self._tiles.hi))
        start = np.clip(first_row + self._band.least, lo, hi)
        return start, np.clip(last_row + self._band.most + 1, start, hi)


def _runs(one: Ints, other: Ints) -> list[tuple[Any, Any, int]]:
    """The slices in which both lists count up by one, and their lengths."""
    breaks = np.flatnonzero((np.diff(one) != 1) | (np.diff(other) != 1)) + 1
    return [
        (slice(one[lo], one[lo] + hi - lo), slice(other[lo], other[lo] + hi - lo), hi - lo)
        for lo, hi in pairwise([0, *breaks.tolist(), len(one)])
    ]
