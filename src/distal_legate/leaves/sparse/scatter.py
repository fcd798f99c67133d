"""The leaf for a target whose positions are known: dense, or with the pattern of a factor."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves.accuracy import drifts, wide_dtype
from distal_legate.leaves.dense.conversion import accumulate
from distal_legate.leaves.dense.records import STREAM_ALIGNMENT, address, words
from distal_legate.leaves.leaf import Leaf
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.sparse.operands import Block, Operands
from distal_legate.leaves.sparse.structure import Product, Scatter
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.sparse.calls import Call
from distal_legate.planning.sparse.plan import SparsePlan
from distal_legate.planning.sparse.program import target_axes
from distal_legate.planning.sparse.shares import Shares


class _Bound(NamedTuple):
    """A kernel with its words, which serves again while the arrays lie where they did."""

    places: object
    #: The words point into it.
    coefficients: object
    replaces: bool
    #: None if the sums are too long for the precision of the target.
    run: Callable[[], None] | None


class ScatterLeaf:
    def __init__(self, plan: SparsePlan, shares: Shares) -> None:
        self.plan, self.shares, self.axes = plan, shares, target_axes(plan)
        self._numbers: dict[tuple[int, bool], list[int]] = {}
        self._bound: dict[tuple[int, int, int], _Bound] = {}
        for number, call in enumerate(plan.calls):
            if all(shares.boxes[number]):
                self._numbers.setdefault((call.point, shares.is_carried[number]), []).append(number)

    def __call__(self, point: int, *arrays: Any) -> None:
        operands, beta = Operands(self.plan, point, arrays), self.plan.statement.beta
        own, carry = (*arrays[len(self.plan.reads) :], None)[:2]
        if own is not None:
            lo = self.shares.own.lo[point].tolist()
            out = Block(own, [lo[column] for column in self.axes], self.axes)
            numbers = self._numbers.get((point, False), [])
            if own.dtype == operands.dtype:
                self._fill(operands, out, numbers, beta)
            else:
                wide = np.empty(out.array.shape, operands.dtype)
                self._fill(operands, Block(wide, lo, range(wide.ndim)), numbers, 0)
                accumulate(out.array, wide, beta)
        if carry is not None:
            out = Block(carry, self.shares.carry.lo[point].tolist(), range(carry.ndim))
            self._fill(operands, out, self._numbers[point, True], 0)

    def _fill(self, operands: Operands, out: Block, numbers: list[int], beta: complex) -> None:
        shares, statement = self.shares, self.plan.statement
        if not any(shares.is_first[number] for number in numbers):
            accumulate(out.array, None, beta)
        for number in numbers:
            call, scale = self.plan.calls[number], beta if shares.is_first[number] else 1
            part = out[shares.boxes[number]]
            sparse = [n for n in call.terms if statement.sparse_uses(statement.terms[n])]
            if dense := [n for n in call.terms if n not in sparse]:
                _add_dense_terms(operands, call, dense, part, scale)
                scale = 1
            for term in sparse:
                self._add(operands, number, term, out, part, scale)
                scale = 1
            accumulate(part, None, scale)

    def _add(
        self, operands: Operands, number: int, term: int, out: Block, part: Any, beta: complex
    ) -> None:
        places = beta == 0, out.place, operands.places(term)
        bound = self._bound.get(key := (number, term, out.array.itemsize))
        if bound is None or bound.places != places:
            found = self._bind(operands, self.plan.calls[number], term, out, part, beta)
            bound = self._bound[key] = _Bound(places, operands.coefficients, *found)
        if bound.run is None:
            box = self.shares.boxes[number]
            sums = np.zeros([r[-1] + 1 - r.start for r in box], wide_dtype(operands.dtype))
            wide = Block(sums, [r.start for r in box], range(sums.ndim))
            self._add(operands, number, term, wide, wide[box], 1)
            accumulate(part, wide[box], beta)
            return
        if not bound.replaces:
            accumulate(part, None, beta)
        bound.run()

    def _bind(
        self, operands: Operands, call: Call, term: int, out: Block, part: Any, beta: complex
    ) -> tuple[bool, Callable[[], None] | None]:
        statement, mask, item = self.plan.statement, self.plan.ordering.mask, out.array.itemsize
        (space, ranges), (product, factors) = operands.space(call), operands.product(call, term)
        if product.scatters_long and drifts(out.array.dtype):
            return False, None
        target, position = operands.numbered(statement.target.indices), None
        if mask:
            position = [factor.source for factor in statement.terms[term].factors].index(mask)
            covers, where = call.windows[mask].is_exact, [out.flat_origin]
        else:
            covers, where = (
                _covers(product, target),
                [out.origin, *out.array.strides[: len(target)]],
            )
        replaces = covers and beta == 0
        along = target.index(product.vector) if product.vector in target else None
        is_contiguous = along is None or out.array.strides[along] == item
        steps = [address(part), *(n for axis, n in enumerate(part.strides) if axis != along)]
        streams = (
            replaces
            and along is not None
            and is_contiguous
            and part.nbytes > host().l3
            and not any(step % STREAM_ALIGNMENT for step in steps)
        )
        kernel = Scatter(space, product, target, position, is_contiguous, replaces, streams)
        entry = native("sparse.generators.scatter", operands.dtype, host(), kernel)
        return replaces, partial(entry, words(*ranges, *factors, *where))


def _covers(product: Product, target: tuple[int, ...]) -> bool:
    """Whether the loops reach every element of a dense target, once."""
    outer = {index for index in target if index != product.vector}
    stored = (zip(factor.axes, factor.levels, strict=False) for factor in product.factors)
    compressed = {index for levels in stored for index, level in levels if not level.is_full}
    return set(product.order[: len(outer)]) == outer and not compressed & outer


def _add_dense_terms(
    operands: Operands, call: Call, numbers: list[int], out: Any, beta: complex
) -> None:
    """Terms with no sparse factor go to the dense leaves."""
    whole = operands.statement
    statement = replace(whole, terms=tuple(whole.terms[number] for number in numbers))
    arrays: dict[Use | Temporary, Any] = {whole.target: out if whole.target.axes else out[0, ...]}
    for use in (factor.source for term in statement.terms for factor in term.factors):
        assert isinstance(use, Use)
        arrays[use] = operands.blocks[use, None][call.box(use.indices)]
    extents = {index: len(values) for index, values in call.ranges.items()}
    Leaf(statement, None, 0, arrays, extents, frozenset(extents)).run(beta)
