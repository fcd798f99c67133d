"""Orders the loops of a sparse leaf, and finds the operands that must be stored another way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from distal_legate.notation.formats import COO, fitted
from distal_legate.notation.index import Index, distinct
from distal_legate.notation.levels import last_sharing
from distal_legate.notation.statement import TARGET, Factor, Operand, Statement, Term, Use

Order = tuple[Index, ...]


@dataclass(frozen=True)
class Loops:
    """One term's loops, from the outside in."""

    order: Order
    #: An index that no level compresses, which is walked in vectors and is not in `order`.
    vector: Index | None
    #: For each factor that disagrees with `order`, the order in which to store its axes.
    transposed: tuple[tuple[Use, tuple[int, ...]], ...]


@dataclass(frozen=True)
class Ordering:
    terms: tuple[Loops, ...]
    #: The factor that has a node for each value of a sparse result, in the same order, if one does.
    mask: Use | None = None
    #: For a result that is assembled, how many of its levels all terms walk together, in order.
    #: Its other levels are gathered in a workspace.
    merged: int | None = None


def without_beta(statement: Statement) -> Statement:
    """A sparse target is built anew, so its old values are one more term, in one more slot."""
    if not (statement.beta and statement.operands[TARGET].format):
        return statement
    old = Factor(Use(len(statement.operands), statement.target.axes))
    summed = frozenset(statement.indices) - frozenset(statement.target.indices)
    terms = (Term(statement.beta, (old,), summed), *statement.terms)
    operands = (*statement.operands, statement.operands[TARGET])
    return replace(statement, operands=operands, beta=0, terms=terms)


@lru_cache(maxsize=1024)
def ordering_of(statement: Statement, may_keep_pattern: bool = True) -> Ordering:
    if not statement.operands[TARGET].format:
        return Ordering(tuple(_loops(statement, term, (), True) for term in statement.terms))
    stored = statement.stored_axes(statement.target)
    if may_keep_pattern and (mask := _mask(statement)):
        return Ordering((_loops(statement, statement.terms[0], stored, False),), mask)
    merged = min((_walkable(statement, term, stored) for term in statement.terms), default=0)
    terms = tuple(_loops(statement, term, stored[:merged], False) for term in statement.terms)
    return Ordering(terms, None, merged)


@lru_cache(maxsize=1024)
def loops_over(
    sparse: tuple[int, ...],
    dense: tuple[tuple[int, ...], ...],
    output: tuple[int, ...],
    long: frozenset[int],
    keeps_pattern: bool,
) -> tuple[tuple[int, ...], int | None]:
    """The loops and the vector index of a product with one sparse factor, given by its labels.

    Each factor's are in the order of its storage. Only those in `long` have an extent above 1.
    """
    indices = {n: Index(f"i{n}") for labels in (output, sparse, *dense) for n in labels}
    dtype, terms = np.dtype(float), (output, sparse, *dense)
    target, *uses = (Use(slot, tuple(indices[n] for n in x)) for slot, x in enumerate(terms))
    operands = [Operand("", (), dtype) for _ in terms]
    operands[1] = Operand("", (), dtype, format=fitted(COO, sparse))
    term = Term(1, tuple(map(Factor, uses)))
    sizes = tuple((index, 2 if label in long else 1) for label, index in indices.items())
    statement = Statement(tuple(operands), target, 0, (term,), sizes, dtype)
    loops = _loops(statement, term, target.axes if keeps_pattern else (), not keeps_pattern)
    labels = {index: label for label, index in indices.items()}
    vector = None if loops.vector is None else labels[loops.vector]
    return tuple(labels[index] for index in loops.order), vector


def _mask(statement: Statement) -> Use | None:
    if len(statement.terms) != 1 or statement.is_empty(term := statement.terms[0]):
        return None
    uses, stored = statement.sparse_uses(term), statement.stored_axes(statement.target)
    if len(uses) != 1 or uses[0].axes != uses[0].indices:
        return None
    own, wanted = statement.operands[uses[0].slot].format, statement.operands[TARGET].format
    assert own is not None
    assert wanted is not None
    top = own.levels[: len(stored)]
    is_alike = (
        statement.stored_axes(uses[0])[: len(stored)] == stored
        and (top == wanted.levels or not (top[-1].is_full or wanted.levels[-1].is_full))
        and last_sharing(own.levels, len(stored) - 1) == len(stored) - 1
    )
    return uses[0] if is_alike else None


def _walkable(statement: Statement, term: Term, stored: Order) -> int:
    """How many of the target's levels a term can walk before it would try pairs that never meet."""
    uses = statement.sparse_uses(term)
    joints = {
        index
        for index in term.indices
        if index not in stored and sum(index in use.indices for use in uses) > 1
    }
    for depth, index in enumerate(stored):
        above = {i for i in stored[:depth] if any(i in use.indices for use in uses)}
        having = [use for use in uses if index in use.indices]
        is_masked = any(above <= set(use.indices) for use in having)
        if not is_masked and any(joints & set(use.indices) for use in having):
            return depth
    return len(stored)


def _loops(statement: Statement, term: Term, first: Order, is_dense_target: bool) -> Loops:
    uses, kept = statement.sparse_uses(term), statement.target.indices
    vector = _vector(statement, term, first, is_dense_target)

    def stored(use: Use) -> Order:
        return tuple(index for index in distinct(statement.stored_axes(use)) if index != vector)

    order, left = list(first), list(uses)
    while left:  # next, the factor that what is bound so far narrows most
        use = max(left, key=lambda use: (len(set(use.indices) & set(order)), len(use.indices)))
        left.remove(use)
        order += [index for index in stored(use) if index not in order]
    # The target's other indices go above the sums, which then stay in registers.
    free = [index for index in kept if index not in order and index != vector]
    depth = max((at + 1 for at, index in enumerate(order) if index in kept), default=0)
    order[max(depth, len(first)) : max(depth, len(first))] = free
    order += [index for index in term.indices if index not in order and index != vector]

    agreeing = [use for use in uses if _is_in_order(stored(use), order)]
    rank = {index: at for at, index in enumerate((*order, vector))}
    # A factor whose every coordinate another one supplies is searched, in its own order.
    transposed = {
        use: tuple(sorted(range(len(use.axes)), key=lambda axis: rank[use.axes[axis]]))
        for use in uses
        if not any(use == one or set(use.indices) <= set(one.indices) for one in agreeing)
    }
    if any(vector in use.indices for use in transposed):
        order, vector = [*order, *filter(None, [vector])], None
    return Loops(tuple(order), vector, tuple(transposed.items()))


def _is_in_order(indices: Order, order: Sequence[Index]) -> bool:
    return list(indices) == [index for index in order if index in indices]


def _vector(statement: Statement, term: Term, first: Order, is_dense_target: bool) -> Index | None:
    """The index along which most arrays are contiguous, of those that no factor compresses."""
    barred = set(first) if is_dense_target else set(statement.target.indices)
    for use in statement.sparse_uses(term):
        format, axes = statement.operands[use.slot].format, statement.stored_axes(use)
        assert format is not None
        barred.update(axes[:-1] if format.levels[-1].is_full else axes)
    uses = [statement.target, *(f.source for f in term.factors if isinstance(f.source, Use))]
    lasts = [statement.stored_axes(use)[-1] for use in uses if use.axes]
    options = [i for i in distinct((*statement.target.indices, *term.indices)) if i not in barred]
    long = [index for index in options if statement.extents[index] > 1]
    return max(long, key=lasts.count, default=None)
