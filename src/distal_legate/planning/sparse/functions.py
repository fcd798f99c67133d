"""The functions in a sparse statement: as sums that its leaf walks, or on a pattern's entries."""

from collections.abc import Mapping
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from distal_legate.notation.calls import call as call_in
from distal_legate.notation.dtypes import DType
from distal_legate.notation.index import Index
from distal_legate.notation.statement import (
    TARGET,
    Call,
    Constant,
    Factor,
    Operand,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
    parts_of,
)
from distal_legate.planning.sparse.supports import Support, Supports, contains, ones, sparse

#: The one index of a statement on entries.
ENTRY = Index("entry")

_SIGNS: dict[object, tuple[int, ...]] = {np.add: (1, 1), np.subtract: (1, -1), np.negative: (-1,)}
_BOOL = np.dtype(bool)


class Sampled(NamedTuple):
    """A sparse use's new values: a function of what some uses have at its entries."""

    inputs: tuple[Use, ...]
    #: It is dense. After its target, each input has a slot for values and one for being stored.
    statement: Statement


class Folded(NamedTuple):
    """A temporary's new values: a sparse use, reduced along the indices that it alone has."""

    inputs: tuple[Use]
    operator: np.ufunc


def inputs_of(call: Call) -> list[Source]:
    """The tensors and temporaries whose values it takes."""
    parts = parts_of(call, lambda part: part.function is ones)
    return [part for part in parts if isinstance(part, Use | Temporary)]


def sampled(
    call: Call, inputs: Mapping[Source, tuple[Use, DType]], supports: Supports, pattern: Support
) -> Sampled:
    """A call on the entries of a pattern, given the use for each of its inputs, and its type."""
    operands = [Operand("T", (1,), call.dtype)]
    trees, is_stored = dict[Source, Source](), dict[Source, Source]()
    for source, (use, dtype) in inputs.items():
        axes, shape = ((ENTRY,), (1,)) if use.axes else ((), ())
        trees[source], is_stored[source] = (Use(len(operands) + n, axes) for n in (0, 1))
        operands += [
            Operand(f"X{len(operands) + n}", shape, x) for n, x in enumerate((dtype, _BOOL))
        ]
    both, either = (partial(call_in, f, _BOOL) for f in (np.logical_and, np.logical_or))

    def of_call(part: Call) -> Source:
        if part.function is ones:
            return Constant(1, part.dtype)
        if part.function is sparse:
            return trees[part.arguments[0]]
        own, support = part.of(trees[x] for x in part.arguments), supports.of(part)
        if (
            part.function not in (np.multiply, np.divide)
            or not support
            or contains(support, pattern)
        ):
            return own
        # A zero that is not stored annihilates.
        has_entry = reduce(either, (reduce(both, (is_stored[x] for x in one)) for one in support))
        types = (_BOOL, part.dtype, part.dtype)
        return Call(np.where, (has_entry, own, Constant(0, part.dtype)), types, part.dtype)

    for part in parts_of(call, lambda part: part.function is ones):
        trees[part] = of_call(part) if isinstance(part, Call) else trees.get(part, part)
    terms, target = (Term(1, (Factor(trees[call]),)),), Use(TARGET, (ENTRY,))
    statement = Statement(tuple(operands), target, 0, terms, ((ENTRY, 1),), call.dtype)
    return Sampled(tuple(use for use, _ in inputs.values()), statement)


def has_sparse(statement: Statement, source: Source) -> bool:
    term = Term(1, (Factor(source),))
    inner = (f.source for one in term.temporaries for part in one.terms for f in part.factors)
    is_sparse = any(statement.operands[use.slot].format for use in term.uses)
    return is_sparse or any(has_sparse(statement, one) for one in inner)


def as_sum(statement: Statement, call: Call) -> Temporary | None:
    """A sum or a product of its arguments, as terms that the sparse leaf can walk."""
    if not _is(call, call, np.multiply, *_SIGNS):
        return None
    terms, rest = list[Term](), Term(1, (Factor(call),))
    while _is(first := rest.factors[0].source, call, *_SIGNS):  # from the right, as brackets nest
        assert isinstance(first, Call)
        pairs = zip(_SIGNS[first.function], first.arguments, strict=True)
        rest, *others = (Term(rest.coefficient * sign, (Factor(x),)) for sign, x in pairs)
        terms[:0] = others
    products = (_as_product(statement, call, term) for term in (rest, *terms))
    return Temporary("T", call.indices, tuple(products))


def _is(source: Source, like: Call, *functions: object) -> bool:
    """Whether it is one of these functions, in the type of another call alone."""
    if not isinstance(source, Call):
        return False
    return source.function in functions and {source.dtype, *source.types} == {like.dtype}


def _as_product(statement: Statement, like: Call, term: Term) -> Term:
    factors, scales, stack = list[Factor](), list[Use](), [term.factors[0].source]
    while stack:
        if _is(part := stack.pop(), like, np.multiply):
            assert isinstance(part, Call)
            stack += reversed(part.arguments)
        elif isinstance(part, Use) and not part.axes and statement.operands[part.slot].is_local:
            scales.append(part)
        else:
            factors.append(Factor(part))
    return Term(term.coefficient, tuple(factors), scales=tuple(scales))
