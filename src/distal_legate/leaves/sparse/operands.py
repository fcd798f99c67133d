"""What one point has read, as the structures and words that a generated kernel takes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from distal_legate.leaves.accuracy import drifts
from distal_legate.leaves.dense.conversion import converted
from distal_legate.leaves.dense.product import as_element
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.processor import LINE, host
from distal_legate.leaves.sparse.chains import long_sums
from distal_legate.leaves.sparse.structure import (
    Array,
    IndexRecord,
    LevelRecord,
    Product,
    ProductRecord,
    Space,
)
from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.index import Index
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.notation.statement import Factor, Term, Use
from distal_legate.planning.sparse.calls import Call
from distal_legate.planning.sparse.plan import SparsePlan
from distal_legate.storage.sparse.trees import ArrayName, Window

#: A row is taken in one pass if it fits in this many vectors and bytes.
_MOST_UNROLLED, _MOST_UNROLLED_BYTES = 8, 256
#: The values taken at a time, and the least that a parent must have on average for that.
_GATHERS = ((8, 12), (4, 3))
_SAMPLE = 4096


class Block:
    """Part of an array, with one axis for each different index, and where it starts."""

    def __init__(self, array: NDArray[Any], lo: Sequence[int], axes: Sequence[int]) -> None:
        """`axes` numbers the index that each axis of the array follows."""
        self.array, self.lo = array, list(lo)
        if (count := max(axes) + 1) < len(axes):
            first, strides = [axes.index(n) for n in range(count)], np.zeros(count, np.int64)
            np.add.at(strides, list(axes), array.strides)
            self.array = as_strided(array, [array.shape[at] for at in first], strides.tolist())
            self.lo = [lo[at] for at in first]

    @property
    def place(self) -> tuple[int, ...]:
        return address(self.array), *self.array.strides

    @property
    def origin(self) -> int:
        """The address that the whole array's first element would have."""
        pairs = zip(self.lo, self.array.strides, strict=True)
        return address(self.array) - sum(lo * stride for lo, stride in pairs)

    @property
    def flat_origin(self) -> int:
        """The same for a contiguous vector. NumPy gives one of one element any stride."""
        return address(self.array) - self.lo[0] * self.array.itemsize

    def __getitem__(self, box: Sequence[range]) -> NDArray[Any]:
        pairs = zip(box or [range(1)], self.lo, strict=True)
        part = self.array[tuple(slice(r.start - lo, r[-1] + 1 - lo, r.step) for r, lo in pairs)]
        return part if box else part[0, ...]


def _gathers(window: Window) -> int:
    """Wider runs end fewer loops unforeseen, and waste more on short rows."""
    parents, values = (len(range(*span)) for span in window.spans[-2:])
    return next((n for n, least in _GATHERS if values >= least * max(parents, 1)), 1)


class Operands:
    def __init__(self, plan: SparsePlan, point: int, arrays: Sequence[Any]) -> None:
        self.plan, self.statement = plan, plan.statement
        self.dtype = working_dtype(plan.statement.dtype)
        self.numbers = {index: at for at, index in enumerate(plan.statement.indices)}
        self.blocks: dict[tuple[Use, ArrayName | None], Block] = {}
        for (use, part, boxes), array in zip(plan.reads, arrays, strict=False):
            if array is not None:
                is_dense = use.axes and use.slot not in plan.forests
                axes = [use.indices.index(index) for index in use.axes] if is_dense else [0]
                self.blocks[use, part.name] = Block(array, boxes.lo[point].tolist(), axes)
        self._values: dict[Factor, Block | None] = {}

    @cached_property
    def coefficients(self) -> NDArray[Any]:
        """A product's words point into this, so whoever keeps those must keep it."""
        scalars = [as_element(term.coefficient, self.dtype) for term in self.statement.terms]
        return np.array(scalars, self.dtype)

    def places(self, number: int) -> tuple[object, ...]:
        """Where all that a term reads lies. While that stays, so do its structure and words."""
        values = map(self._converted, self.statement.terms[number].factors)
        levels = (block for (_, name), block in self.blocks.items() if name)
        return tuple(block and block.place for block in (*values, *levels))

    def space(self, call: Call) -> tuple[Space, list[int]]:
        ranges = call.box(self.statement.indices)
        bits = (8 * coordinate_dtype(n).itemsize for n in self.statement.extents.values())
        words = [word for r in ranges for word in IndexRecord(r.start, r[-1] + 1, r.step)]
        return Space(tuple(bits), tuple(r.step > 1 for r in ranges)), words

    def numbered(self, indices: Sequence[Index]) -> tuple[int, ...]:
        return tuple(self.numbers[index] for index in indices)

    def product(self, call: Call, number: int) -> tuple[Product, list[int]]:
        term, loops = self.statement.terms[number], self.plan.ordering.terms[number]
        coefficient = address(self.coefficients) + number * self.dtype.itemsize
        words, arrays = list(ProductRecord(number in call.terms, coefficient)), []
        order, vector, unroll = loops.order, loops.vector, 1
        for factor in term.factors:
            use, block = factor.source, self._converted(factor)
            assert isinstance(use, Use)
            if use.slot in self.plan.forests:
                stored, forest = self.statement.stored_axes(use), self.plan.forests[use.slot]
                # Cuts of the first level are the rule, and cost nothing.
                cuts = (not n or forest.is_cut(n, r) for n, r in enumerate(call.box(stored)))
                arrays.append(Array(self.numbered(stored), forest.levels, tuple(cuts)))
                words += [block.flat_origin if block else 0, *self._tree_words(call, use)]
                continue
            strides = block.array.strides if block else [self.dtype.itemsize] * len(use.indices)
            units = tuple(n * (n == self.dtype.itemsize) for n in strides[: len(use.indices)])
            arrays.append(Array(self.numbered(use.indices), unit_strides=units))
            words += [block.origin if block else 0, *strides[: len(use.indices)]]
            if vector in use.indices and strides[use.indices.index(vector)] != self.dtype.itemsize:
                order, vector = (*order, vector), None
        if vector is not None and call.ranges[vector].step > 1:
            order, vector = (*order, vector), None
        while vector and unroll < min(_MOST_UNROLLED, _MOST_UNROLLED_BYTES // host().vector_bytes):
            if unroll * host().lanes(self.dtype) >= self.statement.extents[vector]:
                break
            unroll *= 2
        along = None if vector is None else self.numbers[vector]
        product = Product(tuple(arrays), self.numbered(order), along, unroll, term.coefficient != 1)
        if not vector and (summed := self._summed_last(call, term, order)):
            gathers = _gathers(call.windows[summed])
            is_scattered = self._is_scattered(call, term, summed)
            product = product._replace(gathers=gathers, is_scattered=is_scattered)
        if drifts(self.dtype):
            long = long_sums(self.plan, call, number, order, self.blocks)
            product = product._replace(gathers_long=long.gathered, scatters_long=long.scattered)
        return product, words

    def _summed_last(self, call: Call, term: Term, order: Sequence[Index]) -> Use | None:
        """The only sparse factor, if the innermost loop sums all children at its last level."""
        uses = self.statement.sparse_uses(term)
        if len(uses) != 1 or (use := uses[0]).axes != use.indices or len(use.axes) < 2:
            return None
        forest, last = self.plan.forests[use.slot], self.statement.stored_axes(use)[-1]
        if last != order[-1] or last in self.statement.target.indices:
            return None
        is_cut = forest.is_cut(len(use.axes) - 1, call.ranges[last])
        return None if forest.levels[-1].is_full or is_cut else use

    def _is_scattered(self, call: Call, term: Term, use: Use) -> bool:
        """Judged by a run of coordinates. Asking ahead for what is in the cache only costs."""
        last, (lo, hi) = self.statement.stored_axes(use)[-1], call.windows[use].spans[-1]
        is_picked = any(f.source != use and last in f.source.indices for f in term.factors)
        size = len(call.ranges[last]) * self.dtype.itemsize
        if not is_picked or size <= 2 * host().l3 or hi - lo < 2 * _SAMPLE:
            return False
        middle = range((lo + hi) // 2, (lo + hi) // 2 + _SAMPLE)
        crd = self.blocks[use, (len(use.axes) - 1, "crd")][[middle]]
        return len(np.unique(crd // (LINE // self.dtype.itemsize))) > _SAMPLE // 2

    def _tree_words(self, call: Call, use: Use) -> list[int]:
        forest, window = self.plan.forests[use.slot], call.windows[use]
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
            block, dtype = self.blocks.get((factor.source, None)), self.statement.dtype
            if block and (factor.conjugate or not block.array.dtype == dtype == self.dtype):
                array = converted(block.array, dtype, factor.conjugate)
                block = Block(array, block.lo, range(array.ndim))
            self._values[factor] = block
        return self._values[factor]
