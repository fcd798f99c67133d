"""The slots of a sparse statement, with those that restating it adds: temporaries and copies."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.formats import economical
from distal_legate.notation.index import Index
from distal_legate.notation.statement import (
    TARGET,
    Factor,
    Operand,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
)
from distal_legate.planning.frame import Copy
from distal_legate.planning.sparse.ordering import Loops
from distal_legate.scheduling import paths
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import Forest


class Made(NamedTuple):
    """How the slot of a temporary is filled."""

    terms: tuple[Term, ...]
    dtype: DType
    #: About how many it holds.
    values: float
    operator: np.ufunc


class Slots:
    def __init__(self, statement: Statement, patterns: dict[int, Summary]) -> None:
        self._statement, self.patterns = statement, patterns
        self.operands, self.copies = list(statement.operands), dict[int, Copy]()
        self.made: dict[int, Made] = {}
        #: The indices that calls take whole, so that no temporary may be sliced along them.
        self.uncut = frozenset[Index]()
        self._aliases: set[int] = set()

    @property
    def now(self) -> Statement:
        return replace(self._statement, operands=tuple(self.operands))

    def dtype_of(self, source: Source) -> DType:
        if isinstance(source, Use):
            return self.operands[source.slot].dtype
        return getattr(source, "dtype", working_dtype(self._statement.dtype))

    def temporary(
        self,
        source: Source,
        dtype: DType,
        once: frozenset[Index],
        likely: paths.Factor | None,
        operator: np.ufunc = np.add,
    ) -> Use:
        """A new slot for the values of a source. It is dense, unless it is likely to be sparse."""
        axes = tuple(sorted(source.indices, key=self.uncut.__contains__))
        shape = tuple(self._statement.extents[index] for index in axes)
        slot, values = len(self.operands), likely.values if likely else math.prod(shape)
        format = economical(shape, values) if likely and likely.format else None
        name = getattr(source, "name", "T")
        self.operands.append(Operand(name, shape, working_dtype(dtype), format=format))
        terms = source.terms if isinstance(source, Temporary) else [Term(1, (Factor(source),))]
        own = tuple(replace(term, once=term.once | once) for term in terms)
        self.made[slot] = Made(own, dtype, values, operator)
        return Use(slot, axes)

    def alias(self, use: Use) -> Use:
        """A sparse tensor once more, in a slot that one factor has to itself."""
        slot, copy = len(self.operands), self.copies.get(use.slot)
        self._aliases.add(slot)
        self.operands.append(self.operands[use.slot])
        self.copies[slot], self.patterns[slot] = copy or Copy(use.slot, ()), self.patterns[use.slot]
        return replace(use, slot=slot)

    def in_one_tree(self, use: Use, along: frozenset[Index]) -> Use:
        """A copy of a sparse tensor whose distribution cuts it into trees along these indices."""
        if pattern := self.patterns.get(use.slot):
            levels = zip(self.now.stored_axes(use), pattern.forest.blocks, strict=True)
            if any(index in along and len(starts) > 1 for index, starts in levels):
                return self._copied(use, pattern.forest.format.order)
        return use

    def shares_trees(self, mask: Use, wanted: Forest | None) -> bool:
        """A pattern can be kept only if the target's distribution cuts it into the same trees."""
        if wanted is None or mask.slot in self.made:
            return False
        own = self.patterns[mask.slot].forest
        return own.roots == wanted.roots and own.blocks[: len(wanted.shape)] == wanted.blocks

    def in_order(self, term: Term, loops: Loops) -> Term:
        """With copies of the factors that lie against these loops."""
        return replace(term, factors=tuple(self._in_order(f, term, loops) for f in term.factors))

    def _values(self, use: Use) -> float:
        made = self.made.get(use.slot)
        return made.values if made else self.patterns[use.slot].sizes[-1]

    def _in_order(self, factor: Factor, term: Term, loops: Loops) -> Factor:
        if not isinstance(use := factor.source, Use):
            return factor
        operand, order = self.operands[use.slot], dict(loops.transposed).get(use)
        is_dense = not (operand.format or operand.is_local)
        if is_dense and loops.vector in use.axes[:-1] and use.axes == use.indices:
            sparse = (x for x in term.uses if self.operands[x.slot].format)
            rows = math.prod(operand.shape) / max(self._statement.extents[loops.vector], 1)
            if max(map(self._values, sparse), default=0) >= rows > 0:
                order = tuple(
                    sorted(range(len(use.axes)), key=lambda a: use.axes[a] == loops.vector)
                )
        return factor if order is None else replace(factor, source=self._copied(use, order))

    def _copied(self, use: Use, order: tuple[int, ...]) -> Use:
        """With its axes in this order. A temporary is simply made so."""
        operand, slot = self.operands[use.slot], use.slot
        if operand.format:
            format = economical(operand.shape, self._values(use), order)
            operand = replace(operand, format=format, distribution=None)
        else:
            shape = tuple(operand.shape[axis] for axis in order)
            operand = replace(operand, shape=shape, distribution=None)
            use = replace(use, axes=tuple(use.axes[axis] for axis in order))
        if slot in self.made:
            self.operands[slot] = operand
            return use
        source = self.copies[slot].source if slot in self.copies else slot
        copy = Copy(TARGET if source == self._statement.snapshot else source, order)
        if slot not in self._aliases:
            shared = (n for n, own in self.copies.items() if own == copy and n not in self._aliases)
            if (slot := next(shared, len(self.operands))) in self.copies:
                return replace(use, slot=slot)
            self.operands.append(operand)
        self.operands[slot], self.copies[slot] = operand, copy
        if operand.format:
            forest = Forest.uncut(operand.shape, operand.format)
            self.patterns[slot] = self.patterns[source].repacked(forest)
        return replace(use, slot=slot)
