"""What one point has read, as the structures and words that a generated kernel takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.leaves.accuracy import drifts
from distal_legate.leaves.dense.conversion import converted
from distal_legate.leaves.dense.product import as_element
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.processor import LINE, host
from distal_legate.leaves.scales import coefficient_of
from distal_legate.leaves.sparse.blocks import Block, Blocks
from distal_legate.leaves.sparse.chains import long_sums
from distal_legate.leaves.sparse.structure import (
    Array,
    IndexRecord,
    LevelRecord,
    Product,
    ProductRecord,
    Space,
)
from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.index import Index
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.notation.statement import Factor, Term, Use
from distal_legate.planning.sparse.calls import TreeCall
from distal_legate.planning.sparse.walk import Walk

#: A row is taken in one pass if it fits in this many vectors and bytes.
_MOST_UNROLLED, _MOST_UNROLLED_BYTES = 8, 256
#: The values taken at a time, and the least that a parent must have on average for that.
_GATHERS = ((8, 12), (4, 3))
_SAMPLE = 4096


def gathers_for(parents: int, values: int) -> int:
    """Wider runs end fewer loops unforeseen, and waste more on short rows."""
    return next((n for n, least in _GATHERS if values >= least * max(parents, 1)), 1)


def unroll_for(extent: int, dtype: DType) -> int:
    """How many vectors of a row are taken at a time."""
    most, unroll = min(_MOST_UNROLLED, _MOST_UNROLLED_BYTES // host().vector_bytes), 1
    while unroll < most and unroll * host().lanes(dtype) < extent:
        unroll *= 2
    return unroll


def are_scattered(crd: NDArray[Any], extent: int, item: int) -> bool:
    """Whether coordinates pick elements from all over a vector that no cache holds.

    It is judged by one run of them.
    """
    if extent * item <= 2 * host().l3 or len(crd) < 2 * _SAMPLE:
        return False
    return len(np.unique(crd[len(crd) // 2 :][:_SAMPLE] // (LINE // item))) > _SAMPLE // 2


class Operands:
    """It lasts from run to run, since a product's words point into its coefficients."""

    def __init__(self, walk: Walk) -> None:
        self.walk, self.statement = walk, walk.statement
        self.dtype = working_dtype(walk.statement.dtype)
        self.numbers = {index: at for at, index in enumerate(walk.statement.indices)}
        self._coefficients = np.zeros(len(walk.statement.terms), self.dtype)
        self.blocks: Blocks = {}
        self._values: dict[Factor, Block | None] = {}

    @contextmanager
    def holding(self, blocks: Blocks) -> Iterator[None]:
        """For one run. A term whose scales were not read is in none of the calls."""
        for number, term in enumerate(self.statement.terms):
            if all(scale in blocks for scale in term.scales):
                coefficient = coefficient_of(term, lambda scale: blocks[scale].array)
                with np.errstate(all="ignore"):
                    self._coefficients[number] = as_element(coefficient, self.dtype)
        self.blocks = blocks
        try:
            yield
        finally:
            self.blocks, self._values = {}, {}

    def places(self, number: int) -> tuple[object, ...]:
        """Where all that a term reads lies. While that stays, so do its structure and words."""
        values = map(self._converted, self.statement.terms[number].factors)
        levels = (block for key, block in self.blocks.items() if isinstance(key, tuple))
        return tuple(block and block.place for block in (*values, *levels))

    def space(self, call: TreeCall) -> tuple[Space, list[int]]:
        ranges = call.box(self.statement.indices)
        bits = (8 * coordinate_dtype(n).itemsize for n in self.statement.extents.values())
        words = [word for r in ranges for word in IndexRecord(r.start, r[-1] + 1, r.step)]
        return Space(tuple(bits), tuple(r.step > 1 for r in ranges)), words

    def numbered(self, indices: Sequence[Index]) -> tuple[int, ...]:
        return tuple(self.numbers[index] for index in indices)

    def product(self, call: TreeCall, number: int, is_active: bool) -> tuple[Product, list[int]]:
        term, loops = self.statement.terms[number], self.walk.ordering.terms[number]
        coefficient = address(self._coefficients) + number * self.dtype.itemsize
        words, arrays = list(ProductRecord(is_active, coefficient)), []
        order, vector = loops.order, loops.vector
        for factor in term.factors:
            use, block = factor.source, self._converted(factor)
            assert isinstance(use, Use)
            array, own = self.factor(call, use, block)
            arrays.append(array)
            words += own
            units = dict(zip(use.indices, array.unit_strides, strict=False))
            if vector in units and not units[vector]:
                order, vector = (*order, vector), None
        if vector is not None and call.ranges[vector].step > 1:
            order, vector = (*order, vector), None
        unroll = unroll_for(self.statement.extents[vector], self.dtype) if vector else 1
        along = None if vector is None else self.numbers[vector]
        is_scaled = term.coefficient != 1 or bool(term.scales)
        product = Product(tuple(arrays), self.numbered(order), along, unroll, is_scaled)
        if not vector and (summed := self._summed_last(call, term, order)):
            gathers = gathers_for(*(hi - lo for lo, hi in call.windows[summed].spans[-2:]))
            is_scattered = self._is_scattered(call, term, summed)
            product = product._replace(gathers=gathers, is_scattered=is_scattered)
        if is_active and drifts(self.dtype):
            long = long_sums(self.walk, call, number, order, self.blocks)
            product = product._replace(gathers_long=long.gathered, scatters_long=long.scattered)
        return product, words

    def factor(self, call: TreeCall, use: Use, block: Block | None) -> tuple[Array, list[int]]:
        """The structure and the words of a use that has these values."""
        if use.slot in self.walk.forests:
            stored, forest = self.statement.stored_axes(use), self.walk.forests[use.slot]
            # Cuts of the first level are the rule, and cost nothing.
            cuts = (not n or forest.is_cut(n, r) for n, r in enumerate(call.box(stored)))
            array = Array(self.numbered(stored), forest.levels, tuple(cuts))
            return array, [block.flat_origin if block else 0, *self._tree_words(call, use)]
        count, item = len(use.indices), self.dtype.itemsize
        strides = block.array.strides[:count] if block else [item] * count
        units = tuple(stride if stride == item else 0 for stride in strides)
        array = Array(self.numbered(use.indices), unit_strides=units)
        return array, [block.origin if block else 0, *strides]

    def _summed_last(self, call: TreeCall, term: Term, order: Sequence[Index]) -> Use | None:
        """The only sparse factor, if the innermost loop sums all children at its last level."""
        uses = self.statement.sparse_uses(term)
        if len(uses) != 1 or (use := uses[0]).axes != use.indices or len(use.axes) < 2:
            return None
        forest, last = self.walk.forests[use.slot], self.statement.stored_axes(use)[-1]
        if last != order[-1] or last in self.statement.target.indices:
            return None
        is_cut = forest.is_cut(len(use.axes) - 1, call.ranges[last])
        return None if forest.levels[-1].is_full or is_cut else use

    def _is_scattered(self, call: TreeCall, term: Term, use: Use) -> bool:
        """Asking ahead for what is in the cache only costs."""
        last, (lo, hi) = self.statement.stored_axes(use)[-1], call.windows[use].spans[-1]
        is_picked = any(f.source != use and last in f.source.indices for f in term.factors)
        if not is_picked or lo >= hi:
            return False
        crd = self.blocks[use, (len(use.axes) - 1, "crd")].at([range(lo, hi)])
        return are_scattered(crd, len(call.ranges[last]), self.dtype.itemsize)

    def _tree_words(self, call: TreeCall, use: Use) -> list[int]:
        forest, window = self.walk.forests[use.slot], call.windows[use]
        words = [window.root]
        for depth, extent in enumerate(forest.extents):
            blocks = (self.blocks.get((use, (depth, name))) for name in ("pos", "crd"))
            pos, crd = (block.flat_origin if block else 0 for block in blocks)
            words += LevelRecord(extent, pos, crd, *window.spans[depth])
        return words

    def _converted(self, factor: Factor) -> Block | None:
        """A factor's values, in the type that the statement computes in."""
        if factor not in self._values:
            assert isinstance(factor.source, Use)
            block, dtype = self.blocks.get(factor.source), self.statement.dtype
            if factor.source in self.walk.temporaries or factor.source in self.walk.functions:
                dtype = self.dtype
            if block and (factor.conjugate or not block.array.dtype == dtype == self.dtype):
                array = converted(block.array, dtype, factor.conjugate)
                block = Block(array, block.lo)
            self._values[factor] = block
        return self._values[factor]
