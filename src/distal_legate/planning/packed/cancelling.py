"""Finds the antisymmetric groups of a target whose diagonals must be computed, to be checked."""

import itertools

import numpy as np

from distal_legate.notation.functions import converted
from distal_legate.notation.index import Index
from distal_legate.notation.statement import (
    TARGET,
    Constant,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
)
from distal_legate.notation.symmetry import Symmetry

#: Functions that give zero if all their arguments are zero.
_LINEAR = (np.add, np.subtract, np.negative, np.positive, np.conjugate, np.real, np.imag, converted)


def cancelling(statement: Statement) -> Symmetry:
    """The target's antisymmetric groups whose diagonal is zero only as terms cancel, if at all.

    Infinite terms then leave NaN there. A term with an unstored zero as a factor leaves nothing.
    """
    target, axes = statement.operands[TARGET], statement.target.axes
    if target.dtype.kind not in "fc" or statement.dtype.kind not in "fc":
        return ()
    return tuple(
        group
        for group in target.symmetry
        if group.sign < 0
        and not all(
            _all_vanish(statement, statement.terms, {axes[a], axes[b]})
            for a, b in itertools.combinations(group.axes, 2)
        )
    )


def _all_vanish(statement: Statement, terms: tuple[Term, ...], equal: set[Index]) -> bool:
    return all(any(_vanishes(statement, f.source, equal) for f in term.factors) for term in terms)


def _vanishes(statement: Statement, source: Source, equal: set[Index]) -> bool:
    """Whether it is an unstored zero wherever these two indices are equal."""
    if isinstance(source, Use):
        groups = statement.operands[source.slot].symmetry
        return any(g.sign < 0 and equal <= {source.axes[a] for a in g.axes} for g in groups)
    if isinstance(source, Temporary):
        return _all_vanish(statement, source.terms, equal)
    if isinstance(source, Constant):
        return False
    zeros = [_vanishes(statement, argument, equal) for argument in source.arguments]
    if source.function is np.multiply:
        return any(zeros)
    return source.function in _LINEAR and all(zeros)
