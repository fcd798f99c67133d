"""Work that is too small to be worth recording is done by NumPy, at once."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from distal_legate.leaves.elementwise.interpreted import convert, line_up
from distal_legate.notation.calls import tree_of
from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.functions import converted
from distal_legate.notation.index import Index
from distal_legate.notation.statement import (
    Call,
    Constant,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
    parts_of,
)
from distal_legate.options import settings
from distal_legate.storage.views import diagonal_of

#: The flops that take as long as moving one element to or from memory.
FLOPS_PER_ELEMENT = 40
_MOST_FLOPS = 1e6
_MOST_INDICES, _MOST_PARTS = 32, 64

#: Of a statement's slots. The result has an axis for each index, of extent 1 if it lacks that.
_Function: TypeAlias = Callable[[Sequence[Any]], Any]


def is_tiny(flops: float) -> bool:
    threshold = settings().delegate_below
    return flops < (_MOST_FLOPS if threshold is None else threshold)


def work_of(statement: Statement) -> float:
    """In flops, for `evaluator`. It spells out every product, so it is bound by memory."""
    factors = [f for term, _, _ in statement.products() for f in term.factors]
    parts = sum(len(parts_of(factor.source)) for factor in factors)
    extents = statement.extents.values()
    if len(extents) > _MOST_INDICES or parts > _MOST_PARTS or 0 in extents:
        return math.inf
    return FLOPS_PER_ELEMENT * math.prod(extents) * (parts + 1)


def evaluator(statement: Statement) -> Callable[[Sequence[Any]], None]:
    """It runs a dense statement whose beta is 0, given an array for each slot."""
    lining, target = _Lining(statement), statement.target
    total, into = lining.total(statement.terms, target.indices), lining.of(target)
    dtype = statement.operands[target.slot].dtype

    def evaluate(arrays: Sequence[Any]) -> None:
        values = total(arrays)
        into(arrays)[...] = values if values.dtype == dtype else convert(values, dtype)

    return evaluate


class _Lining:
    def __init__(self, statement: Statement) -> None:
        self._statement, self._working = statement, working_dtype(statement.dtype)

    def total(self, terms: Sequence[Term], kept: Sequence[Index]) -> _Function:
        parts, add = [self._term(term, kept) for term in terms], np.add
        if len(parts) == 1:
            return parts[0]
        return lambda arrays: reduce(add, [part(arrays) for part in parts])

    def of(self, source: Source) -> _Function:
        if isinstance(source, Constant):
            value = np.array(source.value).astype(source.dtype)
            return lambda _: value
        if isinstance(source, Temporary):
            return self.total(source.terms, source.indices)
        return self._call(source) if isinstance(source, Call) else self._use(source)

    def _term(self, term: Term, kept: Sequence[Index]) -> _Function:
        statement, working = self._statement, self._working
        product = self.of(tree_of([term], statement.dtype, self._dtype_of))
        axes = tuple(
            n for n, i in enumerate(statement.indices) if i in term.indices and i not in kept
        )
        combine = statement.operator.reduce
        return (
            (lambda arrays: combine(product(arrays), axes, working, None, True))
            if axes
            else product
        )

    def _use(self, use: Use) -> _Function:
        indices, slot = self._statement.indices, use.slot
        if use.axes == indices or (not use.axes and slot != self._statement.target.slot):
            return itemgetter(slot)
        order, key = line_up(use.indices, indices)
        if use.axes != use.indices:
            return lambda arrays: diagonal_of(arrays[slot], use.columns).transpose(order)[key]
        if order == sorted(order):
            return lambda arrays: arrays[slot][key]
        return lambda arrays: arrays[slot].transpose(order)[key]

    def _call(self, call: Call) -> _Function:
        function, pairs = call.function, zip(call.arguments, call.types, strict=True)
        parts = [self._in_type(source, dtype) for source, dtype in pairs]
        if function is converted:
            return parts[0]
        if len(parts) == 2:
            left, right = parts
            return lambda arrays: function(left(arrays), right(arrays))
        return lambda arrays: function(*[part(arrays) for part in parts])

    def _in_type(self, source: Source, dtype: DType) -> _Function:
        part = self.of(source)
        return (
            part if self._dtype_of(source) == dtype else lambda arrays: convert(part(arrays), dtype)
        )

    def _dtype_of(self, source: Source) -> DType:
        if isinstance(source, Use):
            return self._statement.operands[source.slot].dtype
        return self._working if isinstance(source, Temporary) else source.dtype
