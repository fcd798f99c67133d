"""Rewrites a statement to read copies of the operands that its loops would walk out of order."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from distal_legate.notation.formats import economical
from distal_legate.notation.statement import TARGET, Factor, Statement, Term, Use
from distal_legate.planning.sparse.ordering import Loops, Ordering


class Copy(NamedTuple):
    source: int
    #: The source's axes, in the order in which the copy stores them.
    order: tuple[int, ...]


def with_copies(
    statement: Statement, ordering: Ordering, stored: Mapping[int, int]
) -> tuple[Statement, dict[int, Copy]]:
    """The statement, and what each new slot holds. `stored` counts each sparse slot's values."""
    operands, slots = list(statement.operands), dict[Copy, int]()

    def copied(use: Use, order: tuple[int, ...]) -> Use:
        operand, copy = operands[use.slot], Copy(use.slot, order)
        if operand.format:
            new = replace(operand, format=economical(operand.shape, stored[use.slot], order))
        else:
            new = replace(operand, shape=tuple(operand.shape[axis] for axis in order))
            use = replace(use, axes=tuple(use.axes[axis] for axis in order))
        if copy not in slots:
            slots[copy] = len(operands)
            operands.append(replace(new, distribution=None))
        return replace(use, slot=slots[copy])

    def rewritten(factor: Factor, term: Term, loops: Loops) -> Factor:
        use = factor.source
        assert isinstance(use, Use)
        operand, order = operands[use.slot], dict(loops.transposed).get(use)
        if not operand.format:
            natural = tuple(range(len(use.axes)))
            visits = max((stored[one.slot] for one in statement.sparse_uses(term)), default=0)
            if loops.vector in use.axes[:-1] and use.axes == use.indices:
                rows = math.prod(operand.shape) / max(statement.extents[loops.vector], 1)
                if visits >= rows > 0:
                    order = tuple(sorted(natural, key=lambda a: use.axes[a] == loops.vector))
            if use.slot == statement.snapshot and order is None:
                order = natural
        return factor if order is None else replace(factor, source=copied(use, order))

    terms = tuple(
        replace(term, factors=tuple(rewritten(factor, term, loops) for factor in term.factors))
        for term, loops in zip(statement.terms, ordering.terms, strict=True)
    )
    copies = {
        slot: copy._replace(source=TARGET) if copy.source == statement.snapshot else copy
        for copy, slot in slots.items()
    }
    return replace(statement, operands=tuple(operands), terms=terms), copies
