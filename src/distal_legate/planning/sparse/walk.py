"""Restates a sparse statement as its leaf walks it: sums of products of tensors that lie in order.

A factor that lies out of order becomes a copy, and one that is no tensor becomes a temporary.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.formats import COO, economical, fitted
from distal_legate.notation.index import Index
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
from distal_legate.planning.frame import Copy
from distal_legate.planning.sparse.chains import estimate
from distal_legate.planning.sparse.functions import Sampled, as_sum, has_sparse, sampled
from distal_legate.planning.sparse.ordering import Loops, Ordering, ordering_of, without_beta
from distal_legate.scheduling import paths
from distal_legate.storage.sparse.homes import forest_of
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import Forest


@dataclass(frozen=True, eq=False)
class Walk:
    """What a sparse leaf runs. It holds no pattern."""

    statement: Statement
    ordering: Ordering
    #: Of each sparse slot.
    forests: dict[int, Forest]
    #: The slots that stand for another one, as it is or in another order.
    copies: dict[int, Copy]
    #: The uses that a call computes for itself, each by a walk whose target it is.
    temporaries: "dict[Use, Walk]"
    #: Of a temporary, about how much of it is stored.
    density: float = 1
    #: Of a sparse temporary, what then replaces its values.
    function: Sampled | None = None

    @property
    def stages(self) -> "Iterator[tuple[Use, Walk]]":
        """What a call computes and the walk for it, in order. The target is last."""
        for use, walk in self.temporaries.items():
            *inner, _ = walk.stages
            yield from (*inner, (use, walk))
        yield self.statement.target, self

    def stored_uses(self, term: Term) -> list[Use]:
        """Its sparse factors, other than temporaries."""
        return [use for use in self.statement.sparse_uses(term) if use not in self.temporaries]

    @property
    def stored(self) -> tuple[Index, ...]:
        """The target's indices, in the order of its levels."""
        return self.statement.stored_axes(self.statement.target)

    @property
    def drops_zeros(self) -> bool:
        """A dense term reaches every coordinate, and only the values say which to store."""
        return not all(map(self.statement.sparse_uses, self.statement.terms))


def walk_of(written: Statement, patterns: Mapping[int, Summary]) -> tuple[Walk, dict[int, Summary]]:
    """The walk, and the pattern of each of its sparse slots."""
    statement, patterns = _on_its_diagonal(without_beta(written)), dict(patterns)
    target, forest = statement.operands[TARGET], None
    if target.format:  # it is built anew, so the right side can read the old one
        forest = forest_of(target.shape, target.format, target.distribution)
        statement = replace(statement, snapshot=None)
    restater = _Restater(statement, patterns)
    if len(statement.operands) > len(written.operands):
        restater.copies[len(written.operands)] = Copy(TARGET, ())
        patterns[len(written.operands)] = patterns[TARGET]
    return restater.walk(statement, forest), patterns


class _Made(NamedTuple):
    """How the slot of a temporary is filled."""

    terms: tuple[Term, ...]
    dtype: DType
    #: About how many it holds.
    values: float
    function: Sampled | None


class _Restater:
    def __init__(self, statement: Statement, patterns: dict[int, Summary]) -> None:
        self._statement, self._patterns = statement, patterns
        self._operands, self.copies = list(statement.operands), dict[int, Copy]()
        self._made: dict[int, _Made] = {}

    def walk(self, statement: Statement, forest: Forest | None, is_own: bool = True) -> Walk:
        """Of the statement's own target, or else of a temporary, which keeps no pattern."""
        target = statement.operands[TARGET]
        terms = tuple(self._flat(term, forest is not None) for term in statement.terms)
        statement = replace(statement, operands=(target, *self._operands[1:]), terms=terms)
        ordering = ordering_of(statement, is_own)
        if ordering.mask and not self._shares_trees(ordering.mask, forest):
            ordering = ordering_of(statement, may_keep_pattern=False)
        terms = tuple(
            replace(term, factors=tuple(self._in_order(f, term, loops) for f in term.factors))
            for term, loops in zip(terms, ordering.terms, strict=True)
        )
        made = {u: self._made_walk(u) for term in terms for u in term.uses if u.slot in self._made}
        forests = {slot: pattern.forest for slot, pattern in self._patterns.items() if slot}
        forests |= {use.slot: w.forests[TARGET] for use, w in made.items() if TARGET in w.forests}
        statement = replace(statement, operands=(target, *self._operands[1:]), terms=terms)
        return Walk(
            statement, ordering, forests | ({TARGET: forest} if forest else {}), self.copies, made
        )

    def _shares_trees(self, mask: Use, wanted: Forest | None) -> bool:
        """A pattern can be kept only if the target's distribution cuts it into the same trees."""
        if wanted is None or mask.slot in self._made:
            return False
        own = self._patterns[mask.slot].forest
        return own.roots == wanted.roots and own.blocks[: len(wanted.shape)] == wanted.blocks

    def _made_walk(self, use: Use) -> Walk:
        (terms, dtype, values, function), operand = self._made[use.slot], self._operands[use.slot]
        operands, target = (operand, *self._operands[1:]), Use(TARGET, use.axes)
        statement = Statement(operands, target, 0, terms, self._statement.sizes, dtype)
        forest = Forest.uncut(operand.shape, operand.format) if operand.format else None
        density = values / max(math.prod(operand.shape), 1)
        return replace(
            self.walk(statement, forest, is_own=False), density=density, function=function
        )

    def _flat(self, term: Term, has_sparse_target: bool) -> Term:
        """With tensors alone as its factors, unless the dense leaves take all of it."""
        if not (has_sparse_target or any(self._has_sparse(f.source) for f in term.factors)):
            return term
        for at, factor in enumerate(term.factors):
            if isinstance(source := factor.source, Temporary) and self._is_sampled(factor, term):
                (inner,), others = source.terms, term.factors[:at] + term.factors[at + 1 :]
                coefficient, scales = (
                    term.coefficient * inner.coefficient,
                    term.scales + inner.scales,
                )
                whole = Term(coefficient, others + inner.factors, term.once | inner.once, scales)
                return self._flat(whole, has_sparse_target)
        factors = (replace(f, source=self._as_use(f.source, term.once)) for f in term.factors)
        return replace(term, factors=tuple(factors))

    def _is_sampled(self, factor: Factor, term: Term) -> bool:
        """Whether a dense product is larger than a sparse factor that has all of its indices.

        It is then computed only where that factor has values, inside the loops over those.
        """
        source, likely = factor.source, estimate(self._now, self._patterns, factor.source)
        if factor.conjugate or likely.format or len(source.indices) < 2:
            return False
        return (
            isinstance(source, Temporary)
            and len(source.terms) == 1
            and any(
                {*source.indices} <= {*use.indices} and self._values(use) < likely.values
                for use in self._statement.sparse_uses(term)
            )
        )

    def _has_sparse(self, source: Source) -> bool:
        return has_sparse(self._now, source)

    @property
    def _now(self) -> Statement:
        return replace(self._statement, operands=tuple(self._operands))

    def _as_use(self, source: Source, once: frozenset[Index]) -> Use:
        if isinstance(source, Use):
            return source
        likely = estimate(self._now, self._patterns, source)
        if isinstance(source, Call) and likely.format and not as_sum(self._now, source):
            function = sampled(self._now, source)
            assert function is not None
            return self._temporary(function.argument, once, likely, function)
        return self._temporary(source, once, likely)

    def _temporary(
        self,
        source: Source,
        once: frozenset[Index],
        likely: paths.Factor | None = None,
        function: Sampled | None = None,
    ) -> Use:
        """A new slot for the values of a source. It is dense, unless it is likely to be sparse."""
        dtype, terms = getattr(source, "dtype", self._statement.dtype), [Term(1, (Factor(source),))]
        if isinstance(source, Use):
            dtype = self._operands[source.slot].dtype
        elif isinstance(source, Temporary):
            terms = [*source.terms]
        elif isinstance(source, Call) and self._has_sparse(source):
            whole = as_sum(self._now, source)
            terms = [*whole.terms] if whole else [Term(1, (Factor(self._of_dense(source, once)),))]
        shape = tuple(self._statement.extents[index] for index in source.indices)
        slot, values = len(self._operands), likely.values if likely else math.prod(shape)
        format = economical(shape, values) if likely and likely.format else None
        self._operands.append(
            Operand(getattr(source, "name", "T"), shape, working_dtype(dtype), format=format)
        )
        own = tuple(replace(term, once=term.once | once) for term in terms)
        self._made[slot] = _Made(own, dtype, values, function)
        return Use(slot, source.indices)

    def _of_dense(self, call: Call, once: frozenset[Index]) -> Call:
        """Any other function gets a dense temporary in place of each sparse argument."""
        arguments = (self._temporary(x, once) if self._has_sparse(x) else x for x in call.arguments)
        return Call(call.function, tuple(arguments), call.types, call.dtype)

    def _values(self, use: Use) -> float:
        return (
            self._made[use.slot].values
            if use.slot in self._made
            else self._patterns[use.slot].sizes[-1]
        )

    def _in_order(self, factor: Factor, term: Term, loops: Loops) -> Factor:
        if not isinstance(use := factor.source, Use):
            return factor
        operand, order = self._operands[use.slot], dict(loops.transposed).get(use)
        is_dense = not (operand.format or operand.is_local)
        if is_dense and loops.vector in use.axes[:-1] and use.axes == use.indices:
            sparse = (x for x in term.uses if self._operands[x.slot].format)
            rows = math.prod(operand.shape) / max(self._statement.extents[loops.vector], 1)
            if max(map(self._values, sparse), default=0) >= rows > 0:
                order = tuple(
                    sorted(range(len(use.axes)), key=lambda a: use.axes[a] == loops.vector)
                )
        return factor if order is None else replace(factor, source=self._copied(use, order))

    def _copied(self, use: Use, order: tuple[int, ...]) -> Use:
        """With its axes in this order. A temporary is simply made so."""
        operand = self._operands[use.slot]
        if operand.format:
            format = economical(operand.shape, self._values(use), order)
            operand = replace(operand, format=format, distribution=None)
        else:
            shape = tuple(operand.shape[axis] for axis in order)
            operand = replace(operand, shape=shape, distribution=None)
            use = replace(use, axes=tuple(use.axes[axis] for axis in order))
        if use.slot in self._made:
            self._operands[use.slot] = operand
            return use
        is_old = use.slot == self._statement.snapshot or use.slot in self.copies
        copy = Copy(TARGET if is_old else use.slot, order)
        slot = next((slot for slot, own in self.copies.items() if own == copy), len(self._operands))
        if slot not in self.copies:
            self.copies[slot] = copy
            self._operands.append(operand)
            if operand.format:
                forest = Forest.uncut(operand.shape, operand.format)
                self._patterns[slot] = self._patterns[use.slot].repacked(forest)
        return replace(use, slot=slot)


def _on_its_diagonal(statement: Statement) -> Statement:
    """For a sparse target that repeats an index, the statement that computes just that part."""
    (target, *others), indices = statement.operands, statement.target.indices
    if not target.format or indices == statement.target.axes:
        return statement
    shape = tuple(statement.extents[index] for index in indices)
    part = replace(target, shape=shape, distribution=None, format=fitted(COO, shape))
    return replace(statement, operands=(part, *others), target=Use(TARGET, indices))
