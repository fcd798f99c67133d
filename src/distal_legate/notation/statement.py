"""A checked assignment in index notation: a hashable value that holds no data."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import DType
from distal_legate.notation.formats import Format
from distal_legate.notation.functions import SUM, call_text, converted
from distal_legate.notation.index import Index, distinct, listed
from distal_legate.notation.symmetry import Symmetry

TARGET = 0
_REDUCTIONS: dict[np.ufunc, str] = {np.multiply: "prod", np.minimum: "min", np.maximum: "max"}


@dataclass(frozen=True)
class Operand:
    name: str
    shape: tuple[int, ...]
    dtype: DType
    distribution: Distribution | None = None
    #: With a level for each dimension. A dense operand has none.
    format: Format | None = None
    symmetry: Symmetry = ()
    #: Whether every rank has all of it on its host, as it has a number. It is only read, and it
    #: has no home and no traffic.
    is_local: bool = False


@dataclass(frozen=True)
class Bundle:
    """One index in place of several, which runs over their values in descending order."""

    index: Index
    members: tuple[Index, ...]
    #: Of each member.
    extent: int
    #: With -1, no two members are equal.
    sign: int


@dataclass(frozen=True)
class Use:
    """The operand in a slot, with an index on each axis."""

    slot: int
    axes: tuple[Index, ...]

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return distinct(self.axes)

    @cached_property
    def columns(self) -> tuple[int, ...]:
        """For each axis of the store, its place among `indices`. A scalar's store has one."""
        return tuple(map(self.indices.index, self.axes)) or (0,)


@dataclass(frozen=True)
class Temporary:
    """A sum of products that a leaf computes before the product that it is a factor of."""

    name: str
    indices: tuple[Index, ...]
    terms: "tuple[Term, ...]"


@dataclass(frozen=True)
class Constant:
    """A number that is part of a statement's structure."""

    value: complex
    dtype: DType
    indices: ClassVar[tuple[Index, ...]] = ()


class Call:
    """A function of single elements: a ufunc, `np.where`, `np.real`, `np.imag` or `converted`.

    Equal calls are one object, so a tree that repeats a part holds it, and computes it, once.
    """

    _made: ClassVar["WeakValueDictionary[object, Call]"] = WeakValueDictionary()

    function: Any
    arguments: "tuple[Source, ...]"
    #: What each argument is converted to.
    types: tuple[DType, ...]
    dtype: DType
    indices: tuple[Index, ...]

    def __new__(
        cls, function: Any, arguments: "tuple[Source, ...]", types: tuple[DType, ...], dtype: DType
    ) -> "Call":
        new = super().__new__(cls)
        new.function, new.arguments, new.types, new.dtype = function, arguments, types, dtype
        new.indices = distinct(index for argument in arguments for index in argument.indices)
        return cls._made.setdefault((function, arguments, types, dtype), new)

    def of(self, arguments: "Iterable[Source]") -> "Call":
        """The same function of other arguments."""
        return Call(self.function, tuple(arguments), self.types, self.dtype)

    def __repr__(self) -> str:
        return _text(self, repr)[0]


Source: TypeAlias = Use | Temporary | Call | Constant


def parts_of(source: Source, is_opaque: Callable[[Any], bool] = lambda _: False) -> list[Source]:
    """A source, and all that lies under its functions: each once, and arguments first.

    What lies under an opaque function is left out.
    """
    found: dict[Source, None] = {}
    stack = [(source, False)]
    while stack:
        top, is_ready = stack.pop()
        if is_ready or not isinstance(top, Call) or is_opaque(top):
            found[top] = None
        elif top not in found:
            stack += [(top, True), *((argument, False) for argument in reversed(top.arguments))]
    return list(found)


def _text(source: Source, name: Callable[[Any], str]) -> tuple[str, int]:
    texts: dict[Source, tuple[str, int]] = {}
    for part in parts_of(source):
        if not isinstance(part, Call):
            texts[part] = str(part.value) if isinstance(part, Constant) else name(part), 0
        elif part.function is converted:
            texts[part] = f"{part.dtype}({texts[part.arguments[0]][0]})", 0
        else:
            texts[part] = call_text(part.function, [texts[x] for x in part.arguments])
    return texts[source]


@dataclass(frozen=True)
class Factor:
    source: Source
    conjugate: bool = False


@dataclass(frozen=True)
class Term:
    coefficient: complex
    factors: tuple[Factor, ...]
    #: Summed indices that this term lacks. It is added only where they are all 0, so just once.
    once: frozenset[Index] = frozenset()
    #: Numbers that multiply the coefficient. They are local operands, so a plan serves any values.
    scales: tuple[Use, ...] = ()

    @property
    def indices(self) -> tuple[Index, ...]:
        return distinct(index for factor in self.factors for index in factor.source.indices)

    @property
    def temporaries(self) -> list[Temporary]:
        return [x for f in self.factors for x in parts_of(f.source) if isinstance(x, Temporary)]

    @property
    def uses(self) -> list[Use]:
        """All that it reads, other than through its temporaries."""
        found = (x for f in self.factors for x in parts_of(f.source) if isinstance(x, Use))
        return [*found, *self.scales]


@dataclass(frozen=True)
class Statement:
    """`target = beta * target + sum(terms)`, with products and sums taken in `dtype`."""

    operands: tuple[Operand, ...]
    target: Use
    beta: complex
    terms: tuple[Term, ...]
    #: Every index with its extent: the target's first, then the summed ones.
    sizes: tuple[tuple[Index, int], ...]
    dtype: DType
    #: The slot through which the right side reads the target's old values, if it does.
    snapshot: int | None = None
    #: The target's groups that the right side must be checked for.
    unproven: Symmetry = ()
    #: These stand in `sizes` for their members.
    bundles: tuple[Bundle, ...] = ()
    #: What combines values along the indices that the target lacks, and so partial results too:
    #: add, multiply, minimum or maximum. Unless it is add, there is one term and beta is 0.
    operator: np.ufunc = np.add
    #: Further targets, each with its operator, which a leaf of several statements overwrites. Their
    #: partial results have their own types, and each point makes one call of the leaf.
    others: tuple[tuple[Use, np.ufunc], ...] = ()
    #: The indices that the automatic schedule leaves whole, since the leaf needs all their values.
    uncut: frozenset[Index] = frozenset()

    @cached_property
    def extents(self) -> dict[Index, int]:
        return dict(self.sizes) | {i: b.extent for b in self.bundles for i in b.members}

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return tuple(index for index, _ in self.sizes)

    @cached_property
    def is_sparse(self) -> bool:
        return any(operand.format for operand in self.operands)

    def stored_axes(self, use: Use) -> tuple[Index, ...]:
        """A use's indices in the order of its tensor's levels."""
        format = self.operands[use.slot].format
        return tuple(use.axes[axis] for axis in format.order) if format else use.axes

    def sparse_uses(self, term: Term) -> list[Use]:
        sources = (factor.source for factor in term.factors)
        return [s for s in sources if isinstance(s, Use) and self.operands[s.slot].format]

    @property
    def overwrites(self) -> bool:
        """Whether every element of the target is replaced, whatever it was."""
        return self.beta == 0 and self.target.axes == self.target.indices

    @property
    def is_idempotent(self) -> bool:
        """Whether a value counts the same, however often it occurs."""
        return self.operator in (np.minimum, np.maximum) or self.dtype.kind == "b"

    def loop_of(self, index: Index) -> Index:
        """The index itself, or the bundle that stands for it."""
        return next((bundle.index for bundle in self.bundles if index in bundle.members), index)

    def products(self) -> Iterator[tuple[Term, Use | Temporary, frozenset[Index]]]:
        """Every term in order of evaluation, what it adds to, and the indices that must be 0."""
        return _products(self.terms, self.target, frozenset())

    @property
    def temporaries(self) -> list[Temporary]:
        found = (into for _, into, _ in self.products() if isinstance(into, Temporary))
        return list(dict.fromkeys(found))

    def is_empty(self, term: Term) -> bool:
        """Whether a term has an index of extent 0, and so adds nothing."""
        return any(self.extents[index] == 0 for index in term.indices)

    def name_of(self, source: Source) -> str:
        if isinstance(source, Temporary):
            return f"{source.name}[{listed(source.indices) or '()'}]"
        if not isinstance(source, Use):
            return _text(source, self.name_of)[0]
        operand = self.operands[source.slot]
        if operand.is_local and not source.axes:
            return operand.name
        return f"{operand.name}[{listed(source.axes) or '()'}]"

    def text_of(self, terms: tuple[Term, ...]) -> str:
        """As a user would write them."""
        text = ""
        for term in terms:
            words = [self.name_of(scale) for scale in term.scales]
            is_alone = len(term.factors) == len(terms) == term.coefficient == 1 and not words
            for factor in term.factors:
                word, level = _text(factor.source, self.name_of)
                needs_brackets = factor.conjugate or (level >= SUM - bool(words) and not is_alone)
                words.append(
                    f"{'conj' if factor.conjugate else ''}({word})" if needs_brackets else word
                )
            if term.coefficient not in (1, -1) or not words:
                words.insert(0, str(term.coefficient))
            elif term.coefficient == -1:
                words[0] = words[0][1:] if words[0].startswith("-") else f"-{words[0]}"
            product = " * ".join(words)
            if text:
                product = f" - {product[1:]}" if product.startswith("-") else f" + {product}"
            text += product
        return text or "0"

    def __str__(self) -> str:
        old = (Term(self.beta, (Factor(self.target),)),) if self.beta else ()
        right = self.text_of(old + self.terms)
        if self.operator is not np.add:
            right = f"{_REDUCTIONS[self.operator]}({right})"
        return f"{self.name_of(self.target)} = {right}"

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Statements are the keys of many caches."""
        return hash((self.operands, self.target, self.beta, self.terms, self.sizes, self.dtype))


def _products(
    terms: tuple[Term, ...], into: Use | Temporary, once: frozenset[Index]
) -> Iterator[tuple[Term, Use | Temporary, frozenset[Index]]]:
    for term in terms:
        for temporary in term.temporaries:
            yield from _products(temporary.terms, temporary, once | term.once)
        yield term, into, once | term.once
