"""The graph as its passes see it: statements over one table of operands."""

import itertools
import math
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distal_legate.compiler.graph.signatures import Signature, signature_of
from distal_legate.compiler.graph.templates import Template
from distal_legate.leaves.terms import all_indices
from distal_legate.notation.calls import all_uses, with_uses
from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.formats import fitted
from distal_legate.notation.index import Index
from distal_legate.notation.statement import (
    Factor,
    Operand,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
)
from distal_legate.notation.symmetry import Symmetry
from distal_legate.scheduling.nest import Body
from distal_legate.storage.views import View

#: A term whose every factor is used this many times over is bound by its arithmetic.
REUSE = 4


class Place(NamedTuple):
    """A value of the graph, or a part of one."""

    value: int
    part: View | None = None


@dataclass(frozen=True, eq=False)
class Operation:
    """`target = operator(beta * old, terms)`. Its slots are numbers in `Program.places`."""

    target: Use
    terms: tuple[Term, ...]
    extents: Mapping[Index, int]
    dtype: DType
    operator: np.ufunc = np.add
    #: The value that the target's tensor had. Its memory may serve again.
    old: int | None = None
    #: Whether the result is `old` changed in place: in part, or by adding to it.
    updates: bool = False
    beta: int = 0
    body: Body | None = None
    uncut: frozenset[Index] = frozenset()
    unproven: Symmetry = ()
    #: Whether later updates write all that it leaves of a new value, which need not start as zeros.
    is_completed: bool = False

    @cached_property
    def uses(self) -> list[Use]:
        return all_uses(self.terms)

    @cached_property
    def summed(self) -> list[Index]:
        """Other than those of extent 1."""
        return [i for i, n in self.extents.items() if n != 1 and i not in self.target.axes]

    @property
    def is_elementwise(self) -> bool:
        return not (self.summed or self.body or any(term.temporaries for term in self.terms))

    def volume(self, indices: Iterable[Index]) -> int:
        return math.prod(self.extents[index] for index in set(indices))

    @cached_property
    def has_reuse(self) -> bool:
        """Whether it holds something like a product of matrices."""
        largest = max((self.volume(use.indices) for use in self.uses), default=1)
        return bool(self.summed) and self.volume(self.extents) >= REUSE * largest

    def renamed(self, names: Mapping[Index, Index]) -> "Operation":
        return replace(
            self,
            target=Use(self.target.slot, tuple(names.get(i, i) for i in self.target.axes)),
            terms=tuple(with_uses(term, lambda use: use, names) for term in self.terms),
            extents={names.get(index, index): n for index, n in self.extents.items()},
            uncut=frozenset(names.get(index, index) for index in self.uncut),
        )


@dataclass(eq=False)
class Program:
    """Each value is written once: it is an input, or the result of one operation."""

    signatures: list[Signature]
    numbers: set[int]
    #: The values that must exist afterwards.
    live: set[int]
    operations: list[Operation] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    #: For a live value that another turned out to equal, that other.
    same: dict[int, int] = field(default_factory=dict)
    _slots: dict[Place, int] = field(default_factory=dict)

    @classmethod
    def of(cls, entries: Sequence[Any], live: Iterable[int]) -> "Program":
        """An entry is an input's signature, a number's type, or a template and its values."""
        program = cls([], set(), set(live))
        for value, entry in enumerate(entries):
            if isinstance(entry, tuple):
                program._add(value, *entry)
            elif isinstance(entry, Signature):
                program.signatures.append(entry)
            else:
                program.signatures.append(signature_of((), entry))
                program.numbers.add(value)
        return program

    def _add(
        self, value: int, template: Template, old: int | None, updates: bool, *read: int
    ) -> None:
        self.signatures.append(template.result)
        values, statement = (value, *read), template.statement
        self.names |= {one: name for one, name in zip(values, template.names, strict=True) if name}
        slots = [self.slot(Place(*pair)) for pair in zip(values, template.parts, strict=True)]
        terms = (
            with_uses(term, lambda use: Use(slots[use.slot], use.axes)) for term in statement.terms
        )
        target, extents = Use(slots[0], statement.target.axes), dict(statement.sizes)
        settings = (
            statement.dtype,
            statement.operator,
            old,
            updates,
            0,
            template.body,
            statement.uncut,
            statement.unproven,
        )
        self.operations.append(Operation(target, tuple(terms), extents, *settings))

    def slot(self, place: Place) -> int:
        if place not in self._slots:
            self._slots[place] = len(self.places)
            self.places.append(place)
        return self._slots[place]

    def new_value(self, signature: Signature) -> int:
        self.signatures.append(signature)
        return len(self.signatures) - 1

    def value_of(self, use: Use) -> int:
        return self.places[use.slot].value

    def signature_of(self, use: Use) -> Signature:
        return self.signatures[self.value_of(use)]

    def is_whole(self, use: Use) -> bool:
        return self.places[use.slot].part is None

    def result(self, operation: Operation) -> int:
        return self.value_of(operation.target)

    def reads(self, operation: Operation) -> set[int]:
        values = {self.value_of(use) for use in operation.uses}
        return (
            values | {operation.old} if operation.updates and operation.old is not None else values
        )

    def is_plain(self, operation: Operation) -> bool:
        return all(self.signature_of(use).is_plain for use in (operation.target, *operation.uses))

    def dtype_of(self, source: Source, operation: Operation | None = None) -> DType:
        if isinstance(source, Use):
            return (self.places[source.slot].part or self.signature_of(source)).dtype
        if isinstance(source, Temporary):
            assert operation is not None
            return working_dtype(operation.dtype)
        return source.dtype

    def copy(self, target: Use, source: Use, extents: Mapping[Index, int]) -> Operation:
        kept = {index: extents[index] for index in (*target.axes, *source.axes)}
        return Operation(target, (Term(1, (Factor(source),)),), kept, self.dtype_of(target))

    def operands(self, slots: Sequence[int]) -> tuple[Operand, ...]:
        """With the user's names, and else letters."""
        taken = {self.names.get(self.places[slot].value) for slot in slots}
        letters = itertools.chain(string.ascii_uppercase, (f"X{n}" for n in itertools.count()))
        unused, numbers = (name for name in letters if name not in taken), itertools.count(1)
        found = []
        for value, part in (self.places[slot] for slot in slots):
            whole = self.signatures[value]
            if value in self.numbers:
                name = self.names.get(value) or f"c{next(numbers)}"
                found.append(Operand(name, (), whole.dtype, is_local=True))
            elif part:
                name = self.names.get(value) or next(unused)
                text = part.text(name, View.whole(whole.shape, whole.dtype))
                found.append(Operand(text, part.shape, part.dtype))
            else:
                storage = (whole.distribution, fitted(whole.format, whole.shape), whole.symmetry)
                found.append(
                    Operand(
                        self.names.get(value) or next(unused), whole.shape, whole.dtype, *storage
                    )
                )
        return tuple(found)

    def statement(
        self, operation: Operation, slots: Sequence[int], operands: tuple[Operand, ...]
    ) -> Statement:
        """Over these slots, numbered from 0."""
        number = {slot: at for at, slot in enumerate(slots)}
        kept = operation.target.indices
        sizes = {index: operation.extents[index] for index in (*kept, *operation.extents)}
        terms = []
        for term in operation.terms:
            has = {i for factor in term.factors for i in all_indices(factor.source)}
            once = frozenset(sizes).difference(kept, has)
            terms.append(replace(with_uses(term, lambda u: Use(number[u.slot], u.axes)), once=once))
        return Statement(
            operands,
            Use(number[operation.target.slot], operation.target.axes),
            operation.beta,
            tuple(terms),
            tuple(sizes.items()),
            operation.dtype,
            unproven=operation.unproven,
            operator=operation.operator,
            uncut=operation.uncut,
        )


def lives_on_host(signature: Signature, host_limit: int) -> bool:
    is_free = signature.format is None and signature.distribution is None
    return is_free and signature.nbytes <= host_limit


def fresh_names(wanted: Iterable[Index], taken: Iterable[Index]) -> dict[Index, Index]:
    """For each wanted index, a name that is not taken: its own if that is free."""
    used, names = set(taken), dict[Index, Index]()
    for index in wanted:
        options = (Index(index.name + "'" * count) for count in itertools.count())
        used.add(names.setdefault(index, next(one for one in options if one not in used)))
    return names
