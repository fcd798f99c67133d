"""The functions whose results are sparse: sums and products, and those that keep a zero."""

from typing import NamedTuple

import numpy as np

from distal_legate.notation.statement import Call, Factor, Source, Statement, Temporary, Term, Use

_SIGNS: dict[object, tuple[int, ...]] = {np.add: (1, 1), np.subtract: (1, -1), np.negative: (-1,)}


class Sampled(NamedTuple):
    """A function that is computed only where one of its arguments, however deep, has values."""

    call: Call
    argument: Source
    #: All else that it reads, which is dense and has no other indices.
    uses: list[Use]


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


def sampled(statement: Statement, call: Call) -> Sampled | None:
    """As in SciPy, a zero that is not stored stays one whatever it is divided by."""
    argument: Source = call
    while isinstance(argument, Call) and _keeps_zero(argument):
        argument = argument.arguments[0]
    if argument is call or {*argument.indices} != {*call.indices}:
        return None
    uses, stack = list[Use](), list[Source]([call])
    while stack:
        if (part := stack.pop()) == argument:
            continue
        if isinstance(part, Call):
            stack += part.arguments
        elif isinstance(part, Temporary) or has_sparse(statement, part):
            return None
        elif isinstance(part, Use):
            uses.append(part)
    return Sampled(call, argument, uses)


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


def _keeps_zero(call: Call) -> bool:
    """In its first argument."""
    if len(call.arguments) > 1:
        return call.function is np.divide
    with np.errstate(all="ignore"):
        return not call.function(np.zeros(1, call.types[0])).any()
