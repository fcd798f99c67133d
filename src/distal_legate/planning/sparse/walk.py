"""Restates a sparse statement as its leaf walks it, with copies of what lies out of order."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from distal_legate.notation.formats import COO, economical, fitted
from distal_legate.notation.index import Index
from distal_legate.notation.statement import TARGET, Factor, Statement, Term, Use
from distal_legate.planning.frame import Copy
from distal_legate.planning.sparse.ordering import Loops, Ordering, ordering_of, without_beta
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
    target, forests = statement.operands[TARGET], {}
    if target.format:  # it is built anew, so the right side can read the old one
        forests[TARGET] = forest_of(target.shape, target.format, target.distribution)
        statement = replace(statement, snapshot=None)
    copier = _Copier(statement, patterns)
    if len(statement.operands) > len(written.operands):
        copier.copies[len(written.operands)] = Copy(TARGET, ())
        patterns[len(written.operands)] = patterns[TARGET]
    ordering = ordering_of(statement)
    if ordering.mask:  # a pattern is kept only if the target's distribution cuts the same trees
        own, wanted = patterns[ordering.mask.slot].forest, forests[TARGET]
        if own.roots != wanted.roots or own.blocks[: len(target.shape)] != wanted.blocks:
            ordering = ordering_of(statement, may_keep_pattern=False)
    terms = tuple(map(copier.term, statement.terms, ordering.terms))
    statement = replace(statement, operands=tuple(copier.operands), terms=terms)
    forests = {slot: pattern.forest for slot, pattern in patterns.items()} | forests
    return Walk(statement, ordering, forests, copier.copies), patterns


class _Copier:
    def __init__(self, statement: Statement, patterns: dict[int, Summary]) -> None:
        self._statement, self._patterns = statement, patterns
        self.operands, self.copies = list(statement.operands), dict[int, Copy]()

    def term(self, term: Term, loops: Loops) -> Term:
        return replace(term, factors=tuple(self._factor(f, term, loops) for f in term.factors))

    def _factor(self, factor: Factor, term: Term, loops: Loops) -> Factor:
        use, statement = factor.source, self._statement
        if not isinstance(use, Use):
            return factor
        operand, order = self.operands[use.slot], dict(loops.transposed).get(use)
        is_dense = not (operand.format or operand.is_local)
        if is_dense and loops.vector in use.axes[:-1] and use.axes == use.indices:
            sizes = (self._patterns[one.slot].sizes[-1] for one in statement.sparse_uses(term))
            rows = math.prod(operand.shape) / max(statement.extents[loops.vector], 1)
            if max(sizes, default=0) >= rows > 0:
                order = tuple(
                    sorted(range(len(use.axes)), key=lambda a: use.axes[a] == loops.vector)
                )
        return factor if order is None else replace(factor, source=self._copied(use, order))

    def _copied(self, use: Use, order: tuple[int, ...]) -> Use:
        operand = self.operands[use.slot]
        is_old = use.slot == self._statement.snapshot or use.slot in self.copies
        copy = Copy(TARGET if is_old else use.slot, order)
        slot = next((slot for slot, own in self.copies.items() if own == copy), len(self.operands))
        if operand.format:
            pattern = self._patterns[use.slot]
            format = economical(operand.shape, pattern.sizes[-1], order)
            operand = replace(operand, format=format)
            self._patterns.setdefault(slot, pattern.repacked(Forest.uncut(operand.shape, format)))
        else:
            operand = replace(operand, shape=tuple(operand.shape[axis] for axis in order))
            use = replace(use, axes=tuple(use.axes[axis] for axis in order))
        if slot not in self.copies:
            self.copies[slot] = copy
            self.operands.append(replace(operand, distribution=None))
        return replace(use, slot=slot)


def _on_its_diagonal(statement: Statement) -> Statement:
    """For a sparse target that repeats an index, the statement that computes just that part."""
    (target, *others), indices = statement.operands, statement.target.indices
    if not target.format or indices == statement.target.axes:
        return statement
    shape = tuple(statement.extents[index] for index in indices)
    part = replace(target, shape=shape, distribution=None, format=fitted(COO, shape))
    return replace(statement, operands=(part, *others), target=Use(TARGET, indices))
