"""Launches that deal a tensor out to the first layer, and that collect one from it.

Each sender packs what every receiver gets of its tile into one row of a staging buffer. That
goes in rounds, so the buffer is a fraction of a tile. The buffers are numbered: the layers'
matrix, the tensor, the staging.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distal_legate.linalg.grid.layout import Layers, below
from distal_legate.linalg.grid.phases import tiles_of
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Buffer, Launch, Mode, Routine
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Home

#: The most boxes that one point fetches in a launch.
_AT_ONCE = 32
#: A round moves at least this many bytes of a tile, and there are at most this many rounds.
_WORTH_A_ROUND, _MOST_ROUNDS = 2 << 20, 8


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

    def __init__(self, layers: Layers, home: Home, place: Place, *, is_dealt: bool) -> None:
        self._layers, self._home, self._place, self._is_dealt = layers, home, place, is_dealt
        lo, hi = home.originals.lo, np.maximum(home.originals.hi, home.originals.lo)
        if lo.shape[1] == 1:
            lo, hi = np.insert(lo, 1, 0, axis=1), np.insert(hi, 1, 1, axis=1)
        self._tiles = Boxes(lo, hi) if place.turn == "N" else Boxes(lo[:, ::-1], hi[:, ::-1])
        self._rounds = rounds_for(int(self._tiles.volumes.max()) * layers.dtype.itemsize)
        (height, width, count), holders = layers.grid, range(len(lo))
        owners = (layers.rows.piece_of(self._rows(holder)) for holder in holders)
        heights = np.array([np.bincount(own, minlength=height) for own in owners])
        ends = (x[:, 1:] + place.column for x in (self._tiles.lo, self._tiles.hi))
        left, right = (below(layers.columns, np.arange(width), end) for end in ends)
        sizes = np.zeros((len(lo), height, width, count), np.int64)
        sizes[..., 0] = -(-heights[:, :, None] // self._rounds) * (right - left)[:, None, :]
        #: The room for each piece in one round, by sender and receiver.
        self._sizes = sizes.reshape(len(lo), -1) if is_dealt else sizes.reshape(len(lo), -1).T
        self._ends = self._sizes.cumsum(axis=1)
        self.staging = Buffer((len(self._sizes), int(self._ends.max())), layers.dtype)

    def launches(self) -> Iterator[Launch]:
        ends = [(self._home.layout.grid, 1, self._home.originals)]
        ends.append((self._layers.grid, 0, tiles_of(self._layers)))
        (source_grid, *source), (target_grid, *target) = ends if self._is_dealt else ends[::-1]
        senders, mode = (
            np.flatnonzero(self._ends[:, -1]),
            Mode.UPDATE if self._is_dealt else Mode.WRITE,
        )
        slots = Boxes.whole(self.staging.shape, len(self._sizes))
        slots.lo[:, 0], slots.hi[:, 0] = (np.arange(len(slots)) + n for n in (0, 1))
        for turn in range(self._rounds):
            launch = Launch(source_grid, label="pack")
            regions = (launch.add(*source, Mode.READ), launch.add(2, slots, Mode.WRITE))  # type: ignore[call-arg,arg-type]
            launch.work.append(Routine(regions, partial(self._pack, turn)))
            yield launch
            for start in range(0, len(senders), _AT_ONCE):
                launch = Launch(target_grid, label="unpack")
                own, mode = launch.add(*target, mode), Mode.UPDATE  # type: ignore[call-arg,arg-type]
                for sender in senders[start : start + _AT_ONCE].tolist():
                    stop, row = self._ends[sender], np.full(launch.points, sender)
                    corners = ((row, stop - self._sizes[sender]), (row + 1, stop))
                    boxes = Boxes(*(np.stack(corner, axis=1) for corner in corners))
                    regions = (own, launch.add(2, boxes, Mode.READ))
                    launch.work.append(Routine(regions, partial(self._unpack, turn, sender)))
                yield launch

    def _pack(self, turn: int, sender: int, tile: Array, out: Array) -> None:
        for receiver in np.flatnonzero(self._sizes[sender]).tolist():
            slot = out[0, self._ends[sender, receiver] - self._sizes[sender, receiver] :]
            for matrix, key, packed in self._runs(turn, sender, receiver, tile, slot, is_sent=True):
                packed[...] = matrix[key].conj() if self._place.turn == "C" else matrix[key]

    def _unpack(self, turn: int, sender: int, receiver: int, tile: Array, slot: Any) -> None:
        if slot is not None:
            runs = self._runs(turn, sender, receiver, tile, slot[0], is_sent=False)
            for matrix, key, packed in runs:
                matrix[key] = packed

    def _runs(
        self, turn: int, sender: int, receiver: int, tile: Array, slot: Array, *, is_sent: bool
    ) -> Iterator[tuple[Array, tuple[Ints, slice], Array]]:
        """One side's runs of columns of a piece: a matrix, a key into it, and the packed values."""
        layers, place = self._layers, self._place
        holder, point = (sender, receiver) if self._is_dealt else (receiver, sender)
        x, y, _ = np.unravel_index(point, layers.grid)
        rows = self._rows(holder)
        own = np.array_split(np.flatnonzero(layers.rows.piece_of(rows) == x), self._rounds)[turn]
        columns = place.column + np.arange(self._tiles.lo[holder, 1], self._tiles.hi[holder, 1])
        kept = np.flatnonzero(layers.columns.piece_of(columns) == y)
        packed = slot[: len(own) * len(kept)].reshape(len(own), len(kept))
        if is_sent == self._is_dealt:
            matrix = tile if tile.ndim == 2 else tile[:, None]
            matrix = matrix if place.turn == "N" else matrix.T
        else:
            matrix, own = tile[0], below(layers.rows, x, rows[own])
            kept = below(layers.columns, y, columns[kept])
        edges = [0, *(np.flatnonzero(np.diff(kept) > 1) + 1).tolist(), len(kept)]
        for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
            yield matrix, (own, slice(kept[start], kept[stop - 1] + 1)), packed[:, start:stop]

    def _rows(self, holder: int) -> Ints:
        """The rows of the layers that a tile of the tensor stands for."""
        own = np.arange(self._tiles.lo[holder, 0], self._tiles.hi[holder, 0])
        return own + self._place.row if self._place.rows is None else self._place.rows[own]
