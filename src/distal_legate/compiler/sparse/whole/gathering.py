"""A product of sparse matrices, gathered row by row into new compressed rows."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from distal_legate.compiler.sparse.whole.entries import (
    NO_VALUES,
    Entries,
    Labelled,
    array_of,
    index_dtype,
    space_of,
)
from distal_legate.leaves.accuracy import LONGEST_CHAIN, drifts, wide_dtype
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.processor import LINE, host
from distal_legate.leaves.llvm.tape import address_of
from distal_legate.leaves.sparse import structure
from distal_legate.leaves.sparse.operands import are_scattered
from distal_legate.leaves.sparse.structure import Product
from distal_legate.leaves.sparse.whole.structure import (
    CHUNK,
    ROW_WORK,
    SLOTS_PER_ENTRY,
    Accumulator,
    ChunksRecord,
    Rows,
    RowsRecord,
    Tally,
)
from distal_legate.notation.dtypes import Array
from distal_legate.runtime import config, pool, recycling
from distal_legate.runtime.sparse.cores import cores_for, kernel_for, pieces_for
from distal_legate.scheduling.paths import Labels

#: A core holds up to this many entries while it waits for the chunks before its own.
_ROOM = 16 * CHUNK
#: Slots for all columns pay if each core has a product for every few, or if they are few.
_SLOTS_PER_PRODUCT, _FREE_SLOTS, _MOST_SLOTS = 4, 1 << 14, 1 << 25
#: A hash table for this many products stays in the first caches.
_MOST_HASHED = 1 << 10
#: With this many chunks, the result's size is estimated from a few, and some room is added.
_FEWEST_ESTIMATED, _FEWEST_SAMPLED, _CHUNKS_PER_SAMPLE, _MARGIN = 192, 8, 48, 1.5


class Gathering:
    """Its products are counted when it is made, which reads no values."""

    def __init__(
        self, factors: Sequence[Labelled], order: Labels, column: int, mask: Labelled | None = None
    ) -> None:
        """The sparse factors are compressed rows that agree with `order`, and one comes first.

        Those that share their column's label must be canonical, and so must a mask.
        """
        given = [*factors, *([mask] if mask else [])]
        bits = max(one.array.bits for one in given if one.is_sparse)
        given = [
            one._replace(array=one.array.checked().with_bits(bits)) if one.is_sparse else one
            for one in given
        ]
        sizes = {n: size for x in given for n, size in zip(x.labels, x.array.shape, strict=True)}
        arrays = [_structure(one, order) for one in given]
        self._dtype, self.shape = given[0].array.dtype, (sizes[order[0]], sizes[column])
        loops = tuple(range(len(order)))
        product = Product(tuple(arrays[: len(factors)]), loops, None, 1, False, fetches_rows=False)
        alone = Product((arrays[-1],), arrays[-1].axes, None, 1, False) if mask else None
        self._kernel = Rows(space_of(len(order), bits), product, order.index(column), alone)
        self._given = given
        self._words = [*map(sizes.__getitem__, order), *(n for one in given for n in one.words)]
        self._lasts = [x.array for x in given if x.is_sparse and x.labels[1] == column]
        self.tally, self._edges = self._chunks(given[0].array.count)

    def may_have_slots(self, part: float = 1) -> bool:
        """Whether a slot for each column is worth its clearing, for this part of the rows."""
        products = self.tally.products * part
        worth = _SLOTS_PER_PRODUCT * products / cores_for(products) + _FREE_SLOTS
        return bool(self.shape[1] <= min(worth, _MOST_SLOTS))

    def result(self) -> Entries:
        """No row has a column twice. Unless it follows a mask, a row is in no particular order."""
        starts, stops, capacity = self._edges[:-1], self._edges[1:], self.tally.entries
        kind = index_dtype(*self.shape, capacity)
        pos, _ = recycling.empty((self.shape[0] + 1,), kind)
        pos[0], each = 0, kind.itemsize + self._dtype.itemsize
        has_mask = self._kernel.mask or self._kernel.column == 1  # which is a close bound
        if (chunks := len(starts)) >= _FEWEST_ESTIMATED and not has_mask:
            step = chunks // max(chunks // _CHUNKS_PER_SAMPLE, _FEWEST_SAMPLED)
            some = [np.array(edges[step // 2 :: step]) for edges in (starts, stops)]
            estimate = self._filled(some[0], some[1], pos, 0)[0] * chunks / len(some[0])
            capacity = min(capacity, int(_MARGIN * estimate))
        if capacity * each > config.memory_budget():
            capacity = 0
        count, crd, values = self._filled(starts, stops, pos, capacity)
        if count > capacity:
            del crd, values
            pool.check_result(count * each)
            count, crd, values = self._filled(starts, stops, pos, count)
        return Entries(self.shape, pos, [crd[:count]], values[:count], is_sound=True)

    def _chunks(self, count: int) -> tuple[Tally, Array]:
        rows = self.shape[0]
        pieces = pieces_for(count + rows)
        tallies = np.empty((pieces, len(Tally._fields)), np.int64)
        step = min(rows, (rows + count) // pieces + 1)
        ends, start = recycling.empty((pieces * step,), tallies.dtype)
        record = ChunksRecord(address(tallies), start, 8 * step)
        kernel_for("chunks", NO_VALUES, self._kernel).run_checked(pieces, [*self._words, *record])
        chunks, products, entries, longest = zip(*tallies.tolist(), strict=True)
        parts = [ends[piece * step :][:length] for piece, length in enumerate(chunks)]
        tally = Tally(sum(chunks), sum(products), sum(entries), max(longest))
        return tally, np.concatenate([np.zeros(1, np.int64), *parts])

    def _accumulator(self, item: int, part: float) -> Accumulator:
        if self._kernel.mask:
            return Accumulator.MASKED
        if self._kernel.column == 1:
            return Accumulator.NONE
        if not self.may_have_slots(part):
            return Accumulator.HASHED
        is_far = are_scattered(self._lasts[0].columns[0], self.shape[1], item)
        return Accumulator.EITHER if is_far else Accumulator.DENSE

    def _filled(
        self, starts: Array, stops: Array, pos: Array, capacity: int
    ) -> tuple[int, Array, Array]:
        """The number of entries in these chunks, and arrays that have them if they fit."""
        dtype, tally, kind, chunks = self._dtype, self.tally, pos.dtype, len(starts)
        item = (wide_dtype(dtype) if drifts(dtype) else dtype).itemsize
        accumulator = self._accumulator(item, part := chunks / tally.chunks)
        product = self._kernel.product._replace(
            fetches_rows=self._lasts[0].count * dtype.itemsize > host().l2,
            gathers_long=accumulator is Accumulator.NONE
            and drifts(dtype)
            and tally.products > LONGEST_CHAIN,
        )
        structure = self._kernel._replace(
            product=product, accumulator=accumulator, bits=8 * kind.itemsize
        )
        held = min(_ROOM + CHUNK + tally.longest, tally.entries) + 1
        hashed = {Accumulator.HASHED: tally.longest, Accumulator.EITHER: _MOST_HASHED}
        table = 2 * SLOTS_PER_ENTRY * hashed.get(accumulator, 0) + 2
        slots = 0 if accumulator in (Accumulator.NONE, Accumulator.HASHED) else self.shape[1]
        parts = held * kind.itemsize, held * dtype.itemsize, slots * item, slots, table * item
        *offsets, step = np.cumsum([size + -size % LINE for size in (*parts, table * 8)]).tolist()
        work = (tally.products + ROW_WORK * self.shape[0]) * part
        cores = min(cores_for(work), chunks)
        pool.check_result(cores * step, "The workspace")
        _scratch, scratch = recycling.empty((cores * step,), NO_VALUES)
        (crd, to_crd), (values, to_values) = (
            recycling.empty((capacity,), x) for x in (kind, dtype)
        )
        states = np.full(2 * chunks + 1, -1, np.int64)
        states[-1], owners = 0, address(states)
        record = RowsRecord._make(
            (
                *(chunks, address(starts), address(stops)),
                *(owners, owners + 8 * chunks, owners + 16 * chunks),
                *(address(pos), to_crd, to_values, capacity),
                config.memory_budget() // (kind.itemsize + dtype.itemsize),
                *(scratch, step, *offsets, _ROOM, _MOST_HASHED, address_of(_libc().sched_yield)),
            )
        )
        kernel_for("rows", dtype, structure).run_checked(cores, [*self._words, *record], work)
        counts = states[chunks:-1]
        return int(counts[counts > 0].sum()), crd, values


def _structure(factor: Labelled, order: Labels) -> structure.Array:
    axes = tuple(map(order.index, factor.labels))
    return array_of(axes, False, False) if factor.is_sparse else structure.Array(axes)


@cache
def _libc() -> Any:
    return ctypes.CDLL(None)
