"""An antisymmetric tensor stores no diagonal, so what a statement puts there must be zero."""

import itertools

import numpy as np

from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.dtypes import Array
from distal_legate.notation.index import listed
from distal_legate.notation.symmetry import Symmetry
from distal_legate.planning.launches import Mode
from distal_legate.runtime import exchange
from distal_legate.runtime.contents import Contents
from distal_legate.storage.packed.arrangement import Arrangement

_SLAB = 1 << 16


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
