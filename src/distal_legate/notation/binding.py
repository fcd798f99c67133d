"""Turns an assignment over tensors into a statement, and the values that fill its slots.

An index that the left side lacks is summed, and the sum moves inward as far as it can: through
sums, and past the factors and divisors that lack the index. It stops at any other function.
"""

import itertools
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distal_legate.notation.calls import call, in_type, power, spelled_out
from distal_legate.notation.dtypes import Array, DType, element, working_dtype
from distal_legate.notation.expression import Access, Expression, Reduction, as_expression
from distal_legate.notation.formats import fitted
from distal_legate.notation.functions import resolved
from distal_legate.notation.index import Index
from distal_legate.notation.parsing import Node, parsed
from distal_legate.notation.proofs import unproven
from distal_legate.notation.statement import (
    TARGET,
    Call,
    Factor,
    Operand,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
)

_SIGNS = (np.negative, np.positive, np.conjugate)
_ARITHMETIC = (np.add, np.multiply, np.divide, np.power, *_SIGNS)


@dataclass(frozen=True, eq=False)
class Number:
    """What fills the slot of a number."""

    value: complex
    dtype: DType
    #: Its place among the operands of the right side.
    position: int
    name = distribution = format = None
    shape = symmetry = ()
    size = 1

    def numpy(self) -> Array:
        return element(self.value, self.dtype)


def bind(
    left: Access,
    right: Expression | complex,
    dtype: DType | None = None,
    *,
    shares_numbers: bool = True,
) -> tuple[Statement, tuple[Any, ...]]:
    """Check `left = right`. It is computed in `dtype`, by default the type that holds all of it.

    Without `shares_numbers` each number has its own slot, so the statement serves any values.
    """
    if not isinstance(left, Access):
        raise TypeError(f"The left side is one indexed tensor, such as A[i, j], not {left!r}.")
    right = as_expression(right)
    root, binder = parsed(right), _Binder(left, right.operands, shares_numbers)
    extents = extents_of([left, *binder.accesses(root)])
    summed = frozenset(extents) - frozenset(left.indices)
    reduction = root.token if isinstance(root.token, Reduction) else None
    beta: complex = 0
    if reduction:
        terms, dtype = binder.reduced(reduction, root.children[0], dtype)
        if reduction.operator.identity is None and any(not extents[i] for i in summed):
            raise ValueError(f"{right} has no values to take the {reduction.name} of.")
        if reduction.name == "any" and left.tensor.dtype != dtype and all(map(extents.get, summed)):
            # Parts of the result meet in the target's type, in which ones would add up.
            truth, dtype = terms[0].factors[0].source, left.tensor.dtype
            terms = (Term(1, (Factor(in_type(truth, np.bool_, dtype)),)),)
            reduction = reduction._replace(operator=np.maximum)
    else:
        dtype = dtype or binder.dtype_of(root, left.tensor.dtype)
        parts = root.children if root.token is np.add else [root]
        if old := next(filter(binder.beta_of, parts), None):
            beta, parts = binder.beta_of(old), [part for part in parts if part is not old]
        terms = tuple(t for part in parts for t in binder.terms(part, summed, dtype))
    statement = Statement(
        operands=_operands(binder.slots),
        target=Use(TARGET, left.indices),
        beta=beta,
        terms=terms,
        sizes=tuple(extents.items()),
        dtype=dtype,
        snapshot=next((n for n, x in enumerate(binder.slots) if n and x is left.tensor), None),
        operator=reduction.operator if reduction else np.add,
    )
    if left.tensor.symmetry:
        statement = replace(statement, unproven=unproven(statement))
    return statement, tuple(binder.slots)


class _Binder:
    def __init__(self, left: Access, operands: Sequence[Any], shares_numbers: bool) -> None:
        self._left, self._operands, self._shares_numbers = left, operands, shares_numbers
        self.slots: list[Any] = [left.tensor]
        self._slot_of: dict[object, int] = {}
        self._calls: dict[Node, Call] = {}
        taken = {getattr(x, "name", None) for x in (left.tensor, *operands)}
        self._names = (name for n in itertools.count(1) if (name := f"T{n}") not in taken)

    def accesses(self, node: Node) -> Iterator[Access]:
        if node.axes is not None:
            yield Access(self._operands[node.position], node.axes)
        for child in node.children:
            yield from self.accesses(child)

    def beta_of(self, node: Node) -> complex:
        """The multiple of the left side that a term is, which can be updated in place. Else 0."""
        sign, parts = _factors(node)
        numbers = [self._operands[part.position] for part, _ in parts if part.is_number]
        match [part for part, _ in parts if not part.is_number]:
            case [one] if one.axes == self._left.indices and not any(conj for _, conj in parts):
                is_left = self._operands[one.position] is self._left.tensor
                return sign * np.prod(numbers, dtype=object) if is_left else 0
        return 0

    def dtype_of(self, node: Node, target: DType | None = None) -> DType:
        """Of a stretch of arithmetic: what holds its tensors and functions, and the target."""
        kinds = set(self._kinds(node))
        dtypes = [x for x in (*kinds, target) if isinstance(x, np.dtype)]
        if target == np.bool_ and np.result_type(*dtypes) == np.bool_:
            kinds.discard(bool)  # there, 0 and 1 are false and true
        weak = (0 if x is bool else x() for x in kinds if isinstance(x, type))
        dtype = np.result_type(*dtypes, *weak)
        if target is not None:
            self._check_cast(dtype)
        return dtype

    def reduced(
        self, reduction: Reduction, node: Node, dtype: DType | None
    ) -> tuple[tuple[Term, ...], DType]:
        source, own = self._argument(node)
        if reduction.is_logical:
            dtype = np.dtype(bool)
        dtype = dtype or np.result_type(own, self._left.tensor.dtype)
        self._check_cast(dtype)
        source = self._number(node, dtype) if source is None else source
        return (Term(1, (Factor(in_type(source, own, dtype)),)),), dtype

    def terms(
        self, node: Node, summed: frozenset[Index], dtype: DType, sign: int = 1
    ) -> Iterator[Term]:
        """Brackets stay, unless they hold sums, which may be taken in any order."""
        own_sign, parts = _factors(node)
        (first, conjugate), *others = sorted(parts, key=lambda part: part[0].is_number)
        is_open = first.token is np.add and not conjugate and summed & first.indices.keys()
        if is_open and (not others or self._scales_packed_sums(first, others, summed)):
            numbers = tuple(self._number(part, working_dtype(dtype)) for part, _ in others)
            for child in first.children:
                for term in self.terms(child, summed, dtype, sign * own_sign):
                    yield replace(term, scales=numbers + term.scales)
            return
        counts = Counter(index for part, _ in parts for index in part.indices)
        factors, scales = [], []
        for part, is_conjugate in parts:
            conjugate = is_conjugate and dtype.kind == "c"
            inner = frozenset(i for i in part.indices if i in summed and counts[i] == 1)
            source = self._source(part, inner, dtype)
            if conjugate and part.axes is None:
                factors.append(Factor(call(np.conjugate, dtype, source)))
            elif part.is_number:
                assert isinstance(source, Use)
                scales.append(source)
            else:
                factors.append(Factor(source, conjugate))
        yield Term(sign * own_sign, tuple(factors), summed.difference(counts), tuple(scales))

    def _scales_packed_sums(
        self, bracket: Node, others: Sequence[tuple[Node, bool]], summed: frozenset[Index]
    ) -> bool:
        """Then each sum takes the numbers. In one temporary, they would lose their savings."""
        return (
            all(part.is_number and not conjugate for part, conjugate in others)
            and all(summed & child.indices.keys() for child in bracket.children)
            and any(access.tensor.symmetry for access in self.accesses(bracket))
        )

    def _source(self, node: Node, inner: frozenset[Index], dtype: DType) -> Source:
        """A part of a stretch of arithmetic. The sums over `inner` move into it where they can."""
        working, token, children = working_dtype(dtype), node.token, node.children
        if node.is_number:
            return self._number(node, working)
        if token is None:
            return self._use(node)
        if token is np.divide:
            inner = inner.difference(children[1].indices)
            top = self._temporary if inner else self._source
            divisor = self._source(children[1], frozenset(), dtype)
            return call(np.divide, working, top(children[0], inner, dtype), divisor)
        if token is np.power:
            return call(token, working, *(self._source(x, frozenset(), dtype) for x in children))
        if isinstance(token, str):
            return power(self._source(children[0], frozenset(), dtype), token, working)
        if token not in _ARITHMETIC:
            return self._call(node)
        if inner:
            return self._temporary(node, inner, dtype)
        parts = children if token is np.add else [node]
        return spelled_out([t for x in parts for t in self.terms(x, inner, dtype)], working)

    def _temporary(self, node: Node, inner: frozenset[Index], dtype: DType) -> Temporary:
        kept = tuple(index for index in node.indices if index not in inner)
        return Temporary(next(self._names), kept, tuple(self.terms(node, inner, dtype)))

    def _call(self, node: Node) -> Call:
        if node not in self._calls:
            sources, given = zip(*map(self._argument, node.children), strict=True)
            types, dtype = resolved(node.token, given)
            arguments = (
                self._number(child, kind) if source is None else source
                for source, child, kind in zip(sources, node.children, types, strict=True)
            )
            self._calls[node] = Call(node.token, tuple(arguments), types, dtype)
        return self._calls[node]

    def _argument(self, node: Node) -> tuple[Source | None, Any]:
        """With NumPy's type for it. A number has a Python type, and as yet no slot."""
        if node.is_number:
            return None, type(self._operands[node.position])
        dtype = self.dtype_of(node)
        source = self._source(node, frozenset(), dtype)
        return in_type(source, source.dtype, dtype) if isinstance(source, Call) else source, dtype

    def _kinds(self, node: Node) -> Iterator[DType | type]:
        if node.is_number:
            value = self._operands[node.position]
            yield bool if type(value) is int and value in (0, 1) else type(value)
        elif node.token is None:
            yield self._operands[node.position].dtype
        elif isinstance(node.token, str) or node.token in _ARITHMETIC:
            if node.token is np.divide or "." in str(node.token):
                yield float
            elif node.token is np.negative or isinstance(node.token, str):
                yield int
            for child in node.children:
                yield from self._kinds(child)
        else:
            yield self._call(node).dtype

    def _check_cast(self, dtype: DType) -> None:
        if not np.can_cast(dtype, self._left.tensor.dtype, "same_kind"):
            raise TypeError(
                f"{self._left} holds {self._left.tensor.dtype}, which cannot take the {dtype} "
                "values of the right side."
            )

    def _use(self, node: Node) -> Use:
        assert node.axes is not None
        tensor = self._operands[node.position]
        return Use(self._slot(id(tensor), tensor), node.axes)

    def _number(self, node: Node, dtype: DType) -> Use:
        value = self._operands[node.position]
        key = (repr(value) if self._shares_numbers else node.position, dtype)
        return Use(self._slot(key, Number(value, dtype, node.position)), ())

    def _slot(self, key: object, value: Any) -> int:
        if key not in self._slot_of:
            self._slot_of[key] = len(self.slots)
            self.slots.append(value)
        return self._slot_of[key]


def _factors(node: Node, conjugate: bool = False) -> tuple[int, list[tuple[Node, bool]]]:
    """A product's sign, and each of its factors with whether it is conjugated."""
    if node.token is not np.multiply and node.token not in _SIGNS:
        return 1, [(node, conjugate)]
    sign, parts = -1 if node.token is np.negative else 1, list[tuple[Node, bool]]()
    for child in node.children:
        own, found = _factors(child, conjugate != (node.token is np.conjugate))
        sign, parts = sign * own, parts + found
    return sign, parts


def extents_of(accesses: Sequence[Access]) -> dict[Index, int]:
    first: dict[Index, tuple[int, Access]] = {}
    for access in accesses:
        for index, extent in zip(access.indices, access.tensor.shape, strict=True):
            known, source = first.setdefault(index, (extent, access))
            if known != extent:
                raise ValueError(
                    f"Index {index} has extent {known} in {source}, of shape "
                    f"{source.tensor.shape}, but {extent} in {access}, of shape "
                    f"{access.tensor.shape}."
                )
    return {index: extent for index, (extent, _) in first.items()}


def _operands(slots: Sequence[Any]) -> tuple[Operand, ...]:
    taken = {value.name for value in slots}
    letters = itertools.chain(string.ascii_uppercase, (f"X{n}" for n in itertools.count()))
    unused, numbers = (name for name in letters if name not in taken), itertools.count(1)
    found: dict[int, Operand] = {}
    for x in slots:
        if isinstance(x, Number):
            found[id(x)] = Operand(f"c{next(numbers)}", (), x.dtype, is_local=True)
        elif id(x) not in found:
            storage = (x.distribution, fitted(x.format, x.shape), x.symmetry)
            found[id(x)] = Operand(x.name or next(unused), x.shape, x.dtype, *storage)
    return tuple(found[id(x)] for x in slots)


def with_values(statement: Statement, slots: Sequence[Any]) -> Statement:
    """For printing: with each number's value as its name."""
    operands = (
        replace(operand, name=str(x.value)) if isinstance(x, Number) else operand
        for operand, x in zip(statement.operands, slots, strict=False)
    )
    return replace(statement, operands=(*operands, *statement.operands[len(slots) :]))
