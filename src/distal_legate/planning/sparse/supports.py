"""Where a function of sparse tensors can differ from zero.

Each function is evaluated once, for an element that no sparse tensor stores. If that gives zero, it
need be computed only where its sparse arguments have entries. Numbers are operands, so a plan does
not know them: a function that keeps zeros only for the numbers given is marked as `sparse` first.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.notation.calls import call, tree_of
from distal_legate.notation.dtypes import Array
from distal_legate.notation.index import Index
from distal_legate.notation.statement import (
    Call,
    Constant,
    Factor,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
    parts_of,
)

#: A union of intersections of the patterns of sparse tensors and temporaries.
Support: TypeAlias = tuple[tuple[Source, ...], ...]

_CONJUNCTIONS = (np.logical_and, np.bitwise_and)
_MOST_INTERSECTIONS = 16


def sparse(values: Any) -> Any:
    """The function of a call that only says that its argument keeps zeros."""
    return values


def ones(*patterns: Any) -> Any:
    """The function of a call that is 1 wherever one of its arguments has an entry."""
    return 1


class _Outside(NamedTuple):
    """What a source is outside a support."""

    support: Support
    #: None unless it is one known number.
    value: Array | None

    @property
    def vanishes(self) -> bool:
        return bool(self.support) and self.is_zero

    @property
    def is_zero(self) -> bool:
        return self.value is not None and not self.value


class Supports:
    """`is_sparse` is asked of tensors and temporaries. `numbers` has values of scalar slots."""

    def __init__(
        self, is_sparse: Callable[[Any], bool], numbers: Mapping[int, Array] | None = None
    ) -> None:
        self._is_sparse, self._numbers = is_sparse, numbers or {}
        self._known: dict[Source, _Outside] = {}

    @classmethod
    def of_tensors(
        cls, statement: Statement, numbers: Mapping[int, Array] | None = None
    ) -> "Supports":
        operands = statement.operands
        return cls(lambda x: isinstance(x, Use) and bool(operands[x.slot].format), numbers)

    def of(self, source: Source) -> Support:
        """Outside this it is a zero that is not stored. Empty if there is no such thing."""
        outside = self._outside(source)
        return outside.support if outside.vanishes else ()

    def of_term(self, term: Term) -> Support:
        return intersection(self.of(factor.source) for factor in term.factors)

    def confined(self, term: Term) -> set[Index]:
        """The indices along which a term has values only where sparse tensors have."""
        each = [{index for source in one for index in source.indices} for one in self.of_term(term)]
        return set.intersection(*each) if each else set()

    def is_undecided(self, source: Source) -> bool:
        """Whether it has a sparse argument, and is not known to keep zeros."""
        return bool((outside := self._outside(source)).support) and not outside.vanishes

    def _outside(self, source: Source) -> _Outside:
        known = self._known
        for part in parts_of(source, known.__contains__):
            if part in known:
                continue
            if isinstance(part, Call):
                known[part] = _of_call(part, [known[x] for x in part.arguments])
            elif isinstance(part, Constant):
                known[part] = _Outside((), np.array(part.value).astype(part.dtype))
            elif self._is_sparse(part):
                known[part] = _Outside(((part,),), np.array(False))
            else:
                is_scalar = isinstance(part, Use) and not part.axes
                known[part] = _Outside((), self._numbers.get(part.slot) if is_scalar else None)  # type: ignore[union-attr]
        return known[source]


def _of_call(call: Call, arguments: Sequence[_Outside]) -> _Outside:
    function, zero = call.function, np.zeros((), call.dtype)
    everywhere = union(argument.support for argument in arguments)
    # As in SciPy, a zero that is not stored stays one whatever multiplies or divides it.
    annihilating = arguments[:1] if function is np.divide else arguments
    if function in (np.multiply, np.divide, *_CONJUNCTIONS) and (
        common := intersection(one.support for one in annihilating if one.vanishes)
    ):
        return _Outside(common, zero)
    if function in (sparse, ones):
        return _Outside(everywhere, zero)
    values = [argument.value for argument in arguments]
    if function is np.where and values[0] is not None:
        chosen = arguments[1 if values[0] else 2]
        value = None if chosen.value is None else _converted(chosen.value, call.dtype)
        return _Outside(union([arguments[0].support, chosen.support]), value)
    if function is np.where and arguments[1].is_zero and arguments[2].is_zero:
        return _Outside(union(argument.support for argument in arguments[1:]), zero)
    if any(value is None for value in values):
        return _Outside(everywhere, None)
    if function is np.power and call.dtype.kind == "i" and values[1] < 0:  # type: ignore[operator]
        return _Outside(everywhere, None)
    with np.errstate(all="ignore"):
        return _Outside(everywhere, np.asarray(function(*map(_converted, values, call.types))))


def _converted(value: Any, dtype: Any) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(value if dtype.kind in "bc" else value.real).astype(dtype)


def union(supports: Iterable[Support]) -> Support:
    """Without the intersections that lie within others."""
    kept: list[tuple[Source, ...]] = []
    for one in sorted(itertools.chain(*supports), key=len):
        if not contains(tuple(kept), (one,)):
            kept.append(one)
    return tuple(kept)


def intersection(supports: Iterable[Support]) -> Support:
    """Of those that are not empty. If it would have many parts, it is left larger."""
    found: Support = ()
    for support in filter(None, supports):
        if not found or len(found) * len(support) <= _MOST_INTERSECTIONS:
            pairs = itertools.product(found or [()], support)
            found = union([tuple(tuple(dict.fromkeys(a + b)) for a, b in pairs)])
    return found


def contains(outer: Support, inner: Support) -> bool:
    return all(any({*wide} <= {*narrow} for wide in outer) for narrow in inner)


def deciding_slots(statement: Statement) -> list[int]:
    """The scalars whose values may make a function of a sparse tensor keep zeros."""
    if not statement.is_sparse:
        return []
    blind, terms = Supports.of_tensors(statement), [term for term, _, _ in statement.products()]
    trees = [*(f.source for term in terms for f in term.factors), *_as_one_tree(statement)]
    calls = (part for tree in trees for part in parts_of(tree) if blind.is_undecided(part))
    parts = (part for one in calls for part in parts_of(one))
    return sorted({part.slot for part in parts if isinstance(part, Use) and not part.axes})


def marked(statement: Statement, numbers: Mapping[int, Array]) -> Statement:
    """For these values of its `deciding_slots`, and no others."""
    blind, seeing = Supports.of_tensors(statement), Supports.of_tensors(statement, numbers)

    def of_source(source: Source) -> Source:
        new: dict[Source, Source] = {}
        for part in parts_of(source):
            if isinstance(part, Temporary):
                new[part] = replace(part, terms=of_terms(part.terms))
            elif isinstance(part, Call):
                own = part.of(new[argument] for argument in part.arguments)
                new[part] = (
                    call(sparse, own.dtype, own) if seeing.of(own) and not blind.of(own) else own
                )
            else:
                new[part] = part
        return new[source]

    def of_terms(terms: tuple[Term, ...]) -> tuple[Term, ...]:
        return tuple(
            replace(
                term, factors=tuple(replace(f, source=of_source(f.source)) for f in term.factors)
            )
            for term in terms
        )

    terms = of_terms(statement.terms)
    for tree in map(of_source, _as_one_tree(statement)):
        if blind.of(tree) and not all(map(blind.of_term, terms)):
            terms = (Term(1, (Factor(tree),)),)
    return replace(statement, terms=terms)


def _as_one_tree(statement: Statement) -> list[Source]:
    """The terms, if they have no sum and may be dense only until added, as in `cos(B) - 1`."""
    blind, terms = Supports.of_tensors(statement), statement.terms
    has_sum = len(statement.indices) > len(statement.target.indices)
    dense = [term for term in terms if not blind.of_term(term)]
    if has_sum or len(terms) < 2 or statement.temporaries or not dense:
        return []
    if any(use.axes and not blind.of(use) for term in dense for use in term.uses):
        return []

    def dtype_of(x: Any) -> Any:
        return statement.operands[x.slot].dtype if isinstance(x, Use) else x.dtype

    return [tree_of(terms, statement.dtype, dtype_of)]
