"""What a statement reads, writes and calls, as the planner needs to know it."""

from typing import NamedTuple

import numpy as np

from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.statement import Call, Statement, Term, Use, parts_of
from distal_legate.storage.packed.arrangement import Arrangement


class Target(NamedTuple):
    """One of the results: `use = operator(beta * use, values)`, or the values if beta is 0."""

    use: Use
    operator: np.ufunc
    beta: complex
    #: Of its partial results.
    dtype: DType
    #: If it is the diagonal of a packed or cyclic tensor: that tensor, and the use as written.
    diagonal: tuple[Arrangement, Use] | None = None

    @property
    def overwrites(self) -> bool:
        return self.beta == 0 and self.use.axes == self.use.indices and not self.diagonal


def targets_of(statement: Statement) -> list[Target]:
    """The statement's own is first."""
    dtype = working_dtype(statement.dtype)
    others = (
        Target(use, operator, 0, working_dtype(statement.operands[use.slot].dtype))
        for use, operator in statement.others
    )
    return [Target(statement.target, statement.operator, statement.beta, dtype), *others]


def reads_of(statement: Statement) -> list[Use]:
    """Each use that is read from a home, which a local operand does not have."""
    uses = dict.fromkeys(use for term, _, _ in statement.products() for use in term.uses)
    return [use for use in uses if not statement.operands[use.slot].is_local]


def functions_of(term: Term) -> list[Call]:
    """Each different function that a term calls, other than through its temporaries."""
    parts = (part for factor in term.factors for part in parts_of(factor.source))
    return [part for part in dict.fromkeys(parts) if isinstance(part, Call)]
