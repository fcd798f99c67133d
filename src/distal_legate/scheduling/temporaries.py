"""`precompute`: regroups the right side so that parts of it are computed into temporaries."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from distal_legate.notation.calls import substituted
from distal_legate.notation.index import Index, distinct, listed
from distal_legate.notation.statement import (
    Call,
    Factor,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
    parts_of,
)
from distal_legate.scheduling.checks import IllegalError
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.paths import DEFAULT_SEARCH, Path, pairings

#: A product, known by what it reads.
Wanted: TypeAlias = Counter[Use]


def precompute(nest: Nest, part: Sequence[Wanted], name: object = None) -> Nest | None:
    """Compute a sum of products into a temporary, wherever it is a factor of the right side.

    None if it is not one.
    """
    statement = nest.statement
    if callable(nest.method):
        raise IllegalError("a kernel of your own computes one product, with no temporaries.")
    if statement.operator is not np.add:
        raise IllegalError("only a sum can be taken in parts.")
    if name is None:
        name = next(unused_names(statement))
    if not isinstance(name, str) or not name or name in _names(statement):
        raise IllegalError(
            f"{name!r} cannot name the temporary.", f"In use: {listed(_names(statement))}."
        )
    for wanted in ([sum(part, Wanted())], part):
        terms = _factor_out(statement, statement.terms, statement.target.indices, wanted, name)
        if terms != statement.terms:
            break
    else:
        return None
    return replace(nest, statement=replace(statement, terms=terms))


def precompute_pairs(nest: Nest) -> Nest:
    """Give each product of three or more factors temporaries, in the cheapest order."""
    statement = nest.statement
    names = unused_names(statement)
    terms = (
        pair_up(term, statement.target.indices, _best_path(statement, term), names)
        if _is_chain(statement, term)
        else term
        for term in statement.terms
    )
    return replace(nest, statement=replace(statement, terms=tuple(terms)))


def _is_chain(statement: Statement, term: Term) -> bool:
    """Whether pairs of its factors can take less work than one loop over all."""
    spaces = {frozenset(factor.source.indices) for factor in term.factors} - {frozenset()}
    has_sum = not set(term.indices) <= set(statement.target.indices)
    return len(term.factors) > 2 and has_sum and len(spaces) > 1


def pair_up(
    term: Term, kept: tuple[Index, ...], path: Sequence[Sequence[int]], names: Iterator[str]
) -> Term:
    """`term` with a temporary for each step of an opt_einsum path but the last."""
    factors = list(term.factors)
    for positions in path[:-1]:
        group = Term(1, tuple(factors[at] for at in positions))
        factors = [factor for at, factor in enumerate(factors) if at not in positions]
        factors.append(Factor(_temporary(next(names), (group,), factors, kept)))
    return replace(term, factors=tuple(factors))


def _best_path(statement: Statement, term: Term) -> Path:
    """A leaf first sums any index that one factor alone has, so that needs no temporary."""
    number = {index: at for at, index in enumerate(distinct(map(statement.loop_of, term.indices)))}

    def labels(indices: Sequence[Index]) -> set[int]:
        return {number[i] for i in map(statement.loop_of, indices) if i in number}

    inputs = [labels(factor.source.indices) for factor in term.factors]
    sizes = tuple(max(statement.extents[index], 1) for index in number)
    return pairings(inputs, tuple(labels(statement.target.indices)), sizes, DEFAULT_SEARCH)


def _temporary(
    name: str, terms: tuple[Term, ...], rest: Sequence[Factor], kept: tuple[Index, ...]
) -> Temporary:
    """A temporary over those indices of `terms` that the result or the other factors need."""
    needed = {*kept, *Term(1, tuple(rest)).indices}
    # The longest factor's order comes first, so that the temporary is laid out like it.
    sources = sorted((f.source.indices for t in terms for f in t.factors), key=len, reverse=True)
    indices = distinct(index for source in sources for index in source if index in needed)
    return Temporary(name, indices, terms)


def _factor_out(
    statement: Statement,
    terms: tuple[Term, ...],
    kept: tuple[Index, ...],
    part: Sequence[Wanted],
    name: str,
) -> tuple[Term, ...]:
    remaining, result = list(terms), []
    while match := _find(statement, remaining, part):
        rest, matched = match
        once = frozenset.intersection(*(term.once for term, _ in matched))
        inner: tuple[Term, ...]
        if len(matched) == 1:  # one product leaves its coefficient outside
            outer, inner = matched[0][0], (Term(1, tuple(matched[0][1])),)
        else:
            outer = Term(1, (), once)
            inner = tuple(replace(t, factors=tuple(own), once=t.once - once) for t, own in matched)
        result.append(replace(outer, factors=(Factor(_temporary(name, inner, rest, kept)), *rest)))
        for term, _ in matched:
            remaining.remove(term)

    def within(source: Use | Temporary) -> Source:
        if isinstance(source, Use):
            return source
        return replace(
            source, terms=_factor_out(statement, source.terms, source.indices, part, name)
        )

    for term in remaining:
        factors = (replace(f, source=substituted(f.source, within)) for f in term.factors)
        result.append(replace(term, factors=tuple(factors)))
    return tuple(result)


def _find(
    statement: Statement, terms: list[Term], part: Sequence[Wanted]
) -> tuple[list[Factor], list[tuple[Term, list[Factor]]]] | None:
    """Some factors, and the terms that are they times each product of `part`, with that product."""
    for first in filter(None, (_take(statement, term, part[0]) for term in terms)):
        rest, left, matched = first[1], list(terms), []
        for wanted in part:
            for term in left:
                if (taken := _take(statement, term, wanted)) and Counter(taken[1]) == Counter(rest):
                    left.remove(term)
                    matched.append((term, taken[0]))
                    break
        if len(matched) == len(part):
            return rest, matched
    return None


def _take(
    statement: Statement, term: Term, wanted: Wanted
) -> tuple[list[Factor], list[Factor]] | None:
    """The factors of `term` that make up `wanted`, and the others."""
    inside, missing = [], wanted.copy()
    reads = [_reads(statement, factor.source) for factor in term.factors]
    for at in sorted(range(len(reads)), key=lambda at: -reads[at].total()):
        if reads[at] and reads[at] <= missing:
            missing -= reads[at]
            inside.append(at)
    rest = [factor for at, factor in enumerate(term.factors) if at not in inside]
    return None if missing or not inside else ([term.factors[at] for at in sorted(inside)], rest)


def _reads(statement: Statement, source: Source) -> Wanted:
    """The tensors under it, however deep, so that a chain can build on a temporary."""
    found: dict[Source, Wanted] = {}
    for part in parts_of(source):
        if isinstance(part, Temporary):
            inner = [_reads(statement, f.source) for term in part.terms for f in term.factors]
        else:
            inner = [found[x] for x in part.arguments] if isinstance(part, Call) else []
        own = [part] if isinstance(part, Use) and not statement.operands[part.slot].is_local else []
        found[part] = sum(inner, Wanted(own))
    return found[source]


def _names(statement: Statement) -> list[str]:
    names = [operand.name for operand in statement.operands]
    return names + [temporary.name for temporary in statement.temporaries]


def unused_names(statement: Statement) -> Iterator[str]:
    taken = _names(statement)
    return (name for n in itertools.count(1) if (name := f"T{n}") not in taken)
