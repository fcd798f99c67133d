"""`precompute`: regroups the right side so that parts of it are computed into temporaries."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from distal_legate.notation.index import Index, distinct, listed
from distal_legate.notation.statement import Factor, Statement, Temporary, Term
from distal_legate.scheduling.checks import IllegalError
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.paths import DEFAULT_SEARCH, Path, pairings


def precompute(nest: Nest, part: Sequence[Term], name: object = None) -> Nest:
    """Compute `part` into a temporary, wherever it is a factor of the right side."""
    statement = nest.statement
    if callable(nest.method):
        raise IllegalError("a kernel of your own computes one product, with no temporaries.")
    if name is None:
        name = next(unused_names(statement))
    if not isinstance(name, str) or not name or name in _names(statement):
        raise IllegalError(
            f"{name!r} cannot name the temporary.", f"In use: {listed(_names(statement))}."
        )
    terms = _factor_out(statement.terms, statement.target.indices, tuple(part), name)
    if terms == statement.terms:
        raise IllegalError(
            f"{statement.text_of(tuple(part))} is not a factor of the right side, {statement}."
        )
    return replace(nest, statement=replace(statement, terms=terms))


def precompute_pairs(nest: Nest) -> Nest:
    """Give each product of three or more factors temporaries, in the cheapest order."""
    statement = nest.statement
    names = unused_names(statement)
    terms = (
        pair_up(term, statement.target.indices, _best_path(statement, term), names)
        if len(term.factors) > 2
        else term
        for term in statement.terms
    )
    return replace(nest, statement=replace(statement, terms=tuple(terms)))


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
    terms: tuple[Term, ...], kept: tuple[Index, ...], part: tuple[Term, ...], name: str
) -> tuple[Term, ...]:
    remaining, result = list(terms), []
    while match := _find(remaining, part):
        rest, matched = match
        once = frozenset.intersection(*(term.once for term, _ in matched))
        # A sum takes its terms' coefficients with it. One product leaves its own outside.
        alone = len(matched) == 1
        inner = tuple(
            Term(1 if alone else term.coefficient, tuple(inside), term.once - once)
            for term, inside in matched
        )
        temporary = Factor(_temporary(name, inner, rest, kept))
        result.append(Term(matched[0][0].coefficient if alone else 1, (temporary, *rest), once))
        for term, _ in matched:
            remaining.remove(term)

    def within(factor: Factor) -> Factor:
        if not isinstance(source := factor.source, Temporary):
            return factor
        inner = _factor_out(source.terms, source.indices, part, name)
        return replace(factor, source=replace(source, terms=inner))

    return (*result, *(replace(t, factors=tuple(map(within, t.factors))) for t in remaining))


def _find(
    terms: list[Term], part: tuple[Term, ...]
) -> tuple[list[Factor], list[tuple[Term, list[Factor]]]] | None:
    """Some factors, and the terms that they times `part` expand to, with their share of `part`."""
    for first in filter(None, (_take(term, part[0]) for term in terms)):
        rest, left, matched = first[1], list(terms), []
        for wanted in part:
            for term in left:
                if (taken := _take(term, wanted)) and Counter(taken[1]) == Counter(rest):
                    left.remove(term)
                    matched.append((term, taken[0]))
                    break
        if len(matched) == len(part):
            return rest, matched
    return None


def _take(term: Term, wanted: Term) -> tuple[list[Factor], list[Factor]] | None:
    """The factors of `term` that make up `wanted`, and the others."""
    inside, rest, missing = [], [], Counter(wanted.factors)
    for factor in term.factors:
        if (parts := Counter(_plain_factors(factor))) <= missing:
            missing -= parts
            inside.append(factor)
        else:
            rest.append(factor)
    return None if missing else (inside, rest)


def _plain_factors(factor: Factor) -> list[Factor]:
    """What a temporary that is one product was made of, so that a chain can build on it."""
    if isinstance(factor.source, Temporary) and len(factor.source.terms) == 1:
        return [part for inner in factor.source.terms[0].factors for part in _plain_factors(inner)]
    return [factor]


def _names(statement: Statement) -> list[str]:
    names = [operand.name for operand in statement.operands]
    return names + [temporary.name for temporary in statement.temporaries]


def unused_names(statement: Statement) -> Iterator[str]:
    taken = _names(statement)
    return (name for n in itertools.count(1) if (name := f"T{n}") not in taken)
