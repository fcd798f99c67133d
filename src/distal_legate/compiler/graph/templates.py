"""Templates: checked statements, each of which serves all operations of one structure."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from distal_legate.compiler.graph import eager
from distal_legate.compiler.graph.signatures import Signature
from distal_legate.compiler.packed.checking import needs_check
from distal_legate.notation.binding import Number, bind, extents_of
from distal_legate.notation.calls import all_uses
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import DType, element
from distal_legate.notation.expression import Access, Expression
from distal_legate.notation.formats import Format
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Call, Statement, parts_of
from distal_legate.notation.symmetry import Symmetry
from distal_legate.planning.devices import kind_of
from distal_legate.planning.sparse import supports
from distal_legate.runtime import config, gpus
from distal_legate.scheduling.nest import Body, Nest
from distal_legate.storage.views import View

_HUGE = 1 << 26


@dataclass(frozen=True, eq=False)
class Placeholder:
    """A tensor as far as planning goes."""

    shape: tuple[int, ...]
    dtype: DType
    distribution: Distribution | None = None
    name: str | None = None
    format: Format | None = None
    symmetry: Symmetry = ()


@dataclass(eq=False)
class Template:
    statement: Statement
    #: For each slot, what it is of its tensor, unless that is the whole.
    parts: tuple[View | None, ...]
    #: For each slot after the first: its place among the operands, and if it is a number its type.
    inputs: tuple[tuple[int, DType | None], ...]
    #: Of the tensor that it writes, whole.
    result: Signature
    #: Of the tensors that it reads, whole.
    sources: tuple[Signature, ...]
    #: What the user calls the tensor in each slot.
    names: tuple[str | None, ...]
    body: Body | None = None

    @cached_property
    def is_for_numpy(self) -> bool:
        """Whether NumPy can stand in for it, if it is tiny."""
        tensors = (self.result, *self.sources)
        return not self.body and all(x.is_plain and x.distribution is None for x in tensors)

    @cached_property
    def work(self) -> float:
        """What `evaluate` takes, in flops."""
        return eager.work_of(self.statement) if self.is_for_numpy else math.inf

    @cached_property
    def evaluate(self) -> Callable[[Sequence[Any]], None]:
        return eager.evaluator(self.statement)

    @cached_property
    def is_partial(self) -> bool:
        """Whether some of the target's old values stay."""
        part, target = self.parts[0], self.statement.target
        covers = part is None or (part.size, part.dtype) == (self.result.size, self.result.dtype)
        return not covers or target.axes != target.indices

    @cached_property
    def may_raise(self) -> bool:
        """Whether some values are an error: asymmetric ones, or a negative power of an integer.

        So is a huge sparse result that turns out to be dense.
        """
        statement, result = self.statement, self.result
        kept = set(statement.target.indices)
        covered = map(supports.Supports.of_tensors(statement).confined, statement.terms)
        may_fill = result.format and result.size > _HUGE and not all(kept <= x for x in covered)
        if may_fill or needs_check(statement):
            return True
        factors = (factor for term, _, _ in self.statement.products() for factor in term.factors)
        calls = (part for f in factors for part in parts_of(f.source) if isinstance(part, Call))
        return any(one.function is np.power and one.dtype.kind == "i" for one in calls)

    @cached_property
    def deciding_slots(self) -> list[int]:
        return supports.deciding_slots(self.statement)

    @cached_property
    def for_any_numbers(self) -> "Template":
        return _restated(self, supports.marked(self.statement, {}))

    @cached_property
    def digest(self) -> bytes:
        """The same on every rank."""
        text = repr(
            (
                str(self.statement),
                self.statement.operands,
                self.parts,
                self.result,
                self.body and self.body.__name__,
            )
        )
        return hashlib.sha1(text.encode(), usedforsecurity=False).digest()


def template_of(
    target: Any, indices: tuple[Index, ...], right: Expression, dtype: DType | None = None
) -> Template:
    """Of `target[indices] = right`, whose tensors each have a `signature` and a `name`.

    If they are all plain, it serves any numbers and any tensors with their signatures. Otherwise
    its proofs rest on which of the tensors are one, and on the numbers.
    """
    tensors = [x for x in right.operands if hasattr(x, "signature")]
    is_general = all(x.signature.is_plain for x in (target, *tensors))
    tokens, operands, accesses = list(right.tokens), list(right.operands), [Access(target, indices)]
    places = (
        at for at, token in enumerate(tokens) if type(token) is tuple or isinstance(token, type)
    )
    read = [(at, position) for position, at in enumerate(places) if type(tokens[at]) is tuple]
    accesses += [Access(operands[position], tuple(map(Index, tokens[at]))) for at, position in read]
    units = _unit_indices(extents_of(accesses))

    def stored(access: Access) -> Access:
        x: Any = access.tensor
        signature, shown = x.signature, x.signature.part or x.signature.base
        home = None if signature.part else shown.distribution
        stand_in = Placeholder(
            shown.shape, shown.dtype, home, x.name, signature.format, signature.symmetry
        )
        axes = (
            units(at)
            if axis is None or (is_general and shown.shape[at] == 1)
            else access.indices[axis]
            for at, axis in enumerate(signature.axes)
        )
        return Access(
            stand_in if is_general or access is accesses[0] else shared.setdefault(id(x), stand_in),
            tuple(axes),
        )

    shared: dict[int, Placeholder] = {}
    left, position_of = stored(accesses[0]), {}
    for (at, position), access in zip(read, map(stored, accesses[1:]), strict=True):
        tokens[at], operands[position] = access.tokens[0], access.tensor
        position_of[id(access.tensor)] = position
    expression = Expression(tuple(tokens), tuple(operands))
    statement, (_, *slots) = bind(left, expression, dtype, shares_numbers=not is_general)
    if kind := kind_of(Nest.of(statement)):
        gpus.check_present(kind, config.hardware())
    inputs = tuple(
        (x.position, x.dtype) if isinstance(x, Number) else (position_of[id(x)], None)
        for x in slots
    )
    given = [target, *(None if kind else right.operands[position] for position, kind in inputs)]
    return Template(
        statement,
        parts=tuple(None if x is None else x.signature.part for x in given),
        inputs=inputs,
        result=target.signature.base,
        sources=tuple(x.signature.base for x in given[1:] if x is not None),
        names=tuple(None if x is None else x.name for x in given),
    )


def for_numbers(template: Template, operands: Sequence[Any]) -> Template:
    """With the functions of sparse tensors marked that keep zeros, given these scalars."""
    if not template.deciding_slots:
        return template.for_any_numbers if template.statement.is_sparse else template
    numbers = {}
    for slot in template.deciding_slots:
        position, dtype = template.inputs[slot - 1]
        x = operands[position]
        numbers[slot] = x.numpy() if dtype is None else element(x, dtype)
    return _restated(template, supports.marked(template.statement, numbers))


@lru_cache(maxsize=1024)
def _restated(template: Template, statement: Statement) -> Template:
    return replace(template, statement=statement)


def with_body(template: Template, body: Body, whole: Sequence[Index]) -> Template:
    """With a leaf of its own, which needs all values of these indices at once."""
    present = {index for use in all_uses(template.statement.terms) for index in use.indices}
    statement = replace(template.statement, uncut=frozenset(present.intersection(whole)))
    return replace(template, statement=statement, body=body)


def _unit_indices(taken: dict[Index, int]) -> Callable[[int], Index]:
    """Axes of extent 1 are named by their places, so they never tell two operations apart."""
    stem = "_"
    while any(index.name.startswith(stem) for index in taken):
        stem += "_"
    return lambda axis: Index(f"{stem}{axis}")
