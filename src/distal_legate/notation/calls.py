"""Builds and rewrites the trees of functions that statements hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.functions import converted
from distal_legate.notation.index import Index, distinct
from distal_legate.notation.statement import (
    Call,
    Constant,
    Factor,
    Source,
    Temporary,
    Term,
    Use,
    parts_of,
)


def call(function: Any, dtype: DType, *arguments: Source) -> Call:
    """A function that works in one type."""
    return Call(function, arguments, (dtype,) * len(arguments), dtype)


def in_type(source: Source, own: Any, dtype: DType) -> Source:
    """A source of the type `own`, converted."""
    return source if own == dtype else call(converted, dtype, source)


def power(base: Source, literal: str, dtype: DType) -> Call:
    """A literal power, by the functions that NumPy takes for it, or by products."""
    exponent = float(literal)
    if exponent < 0 and dtype.kind not in "fc":
        raise ValueError("Integers to negative integer powers are not allowed.")
    if exponent < 1:
        return call(np.sqrt if exponent > 0 else np.reciprocal, dtype, base)
    square = call(np.square, dtype, base)
    if exponent == 3:
        return call(np.multiply, dtype, square, base)
    return square if exponent == 2 else call(np.square, dtype, square)


def spelled_out(terms: Sequence[Term], dtype: DType) -> Source:
    """The terms as one tree of functions, added from left to right. None is summed."""
    total: Source | None = None
    for term in terms:
        is_negative = term.coefficient == -1 and dtype.kind != "b"
        parts: list[Source] = [
            call(np.conjugate, dtype, f.source) if f.conjugate else f.source for f in term.factors
        ]
        parts[:0] = term.scales
        if not parts or not (is_negative or term.coefficient == 1):
            parts.insert(0, Constant(1 if is_negative else term.coefficient, dtype))
        product = parts[0]
        for part in parts[1:]:
            product = call(np.multiply, dtype, product, part)
        if total is None:
            total = call(np.negative, dtype, product) if is_negative else product
        else:
            total = call(np.subtract if is_negative else np.add, dtype, total, product)
    return Constant(0, dtype) if total is None else total


def in_working_type(factor: Factor, own: DType, dtype: DType) -> Source:
    """A factor of the type `own` in a statement of `dtype`. A tensor is rounded to that first."""
    source, working = factor.source, working_dtype(dtype)
    if isinstance(source, Use) and not np.can_cast(own, dtype):
        source, own = in_type(source, own, dtype), dtype
    return (
        call(np.conjugate, working, source) if factor.conjugate else in_type(source, own, working)
    )


def tree_of(terms: Sequence[Term], dtype: DType, dtype_of: Callable[[Source], DType]) -> Source:
    """Terms of a statement of `dtype` as one tree, in its working type."""

    def typed(term: Term) -> Term:
        factors = (Factor(in_working_type(f, dtype_of(f.source), dtype)) for f in term.factors)
        return replace(term, factors=tuple(factors))

    return spelled_out(list(map(typed, terms)), working_dtype(dtype))


def substituted(source: Source, change: Callable[[Any], Source]) -> Source:
    """With `change(x)` in place of each use and temporary that lies under its functions."""
    new: dict[Source, Source] = {}
    for part in parts_of(source):
        if isinstance(part, Call):
            new[part] = part.of(new[argument] for argument in part.arguments)
        else:
            new[part] = part if isinstance(part, Constant) else change(part)
    return new[source]


def with_uses(
    term: Term, change: Callable[[Use], Source], names: Mapping[Index, Index] | None = None
) -> Term:
    """With `change(use)` in place of each use, once its indices have their new `names`."""

    def renamed(indices: Iterable[Index]) -> tuple[Index, ...]:
        return tuple((names or {}).get(index, index) for index in indices)

    def changed(source: Use | Temporary) -> Source:
        if isinstance(source, Use):
            return change(Use(source.slot, renamed(source.axes)))
        terms = tuple(with_uses(inner, change, names) for inner in source.terms)
        return Temporary(source.name, distinct(renamed(source.indices)), terms)

    factors = (Factor(substituted(f.source, changed), f.conjugate) for f in term.factors)
    scales: Any = tuple(map(change, term.scales))
    return Term(term.coefficient, tuple(factors), frozenset(renamed(term.once)), scales)


def all_uses(terms: Iterable[Term]) -> list[Use]:
    """Each once, with those in their temporaries."""
    found: list[Use] = []
    for term in terms:
        found += [*term.uses, *(use for one in term.temporaries for use in all_uses(one.terms))]
    return list(dict.fromkeys(found))
