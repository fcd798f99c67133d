"""An antisymmetric tensor stores no diagonal, so what a statement puts there must be zero."""

import itertools

import numpy as np

from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.dtypes import Array
from distal_legate.notation.index import Index, listed
from distal_legate.notation.statement import (
    TARGET,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
    converted,
)
from distal_legate.notation.symmetry import Symmetry
from distal_legate.planning.launches import Mode
from distal_legate.runtime import exchange
from distal_legate.runtime.contents import Contents
from distal_legate.storage.packed.arrangement import Arrangement

_SLAB = 1 << 16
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


def require_zeros(what: str, values: Contents, stored: Arrangement, groups: Symmetry) -> None:
    """Raise on all ranks if a diagonal of these groups has a value that rounding cannot explain.

    Comparing mirror images misses NaN and the least integer, which equal their own negatives.
    """
    pairs = [pair for g in groups if g.sign < 0 for pair in itertools.combinations(g.axes, 2)]
    found: list[str] = []

    def search_diagonals(tile: Array, origin: tuple[int, ...]) -> None:
        for slab, lo in slabs(tile, origin, _SLAB):
            is_inexact = slab.dtype.kind in "fc"
            is_suspect = ~np.isfinite(slab) if is_inexact else slab == np.iinfo(slab.dtype).min
            if is_suspect.any():
                at = stored.coordinates(lo, slab.shape)
                for a, b in pairs:
                    found.extend(map(str, slab[is_suspect & (at[a] == at[b])][:1]))

    if not pairs:
        return
    values.visit(Mode.READ, search_diagonals)
    if wrong := max(exchange.all_gather(max(found, default=""), "checking a diagonal")):
        raise ValueError(
            f"{what} lacks the symmetry {listed(groups)}: it has {wrong} on a diagonal that must "
            "be zero. Assign it to a dense tensor, or mend the operands' values."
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
    zeros = [_vanishes(statement, argument, equal) for argument in source.arguments]
    if source.function is np.multiply:
        return any(zeros)
    return source.function in _LINEAR and all(zeros)
