"""Compares values with their mirror images."""

import itertools
from collections.abc import Iterable

import numpy as np

from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.index import listed
from distal_legate.notation.symmetry import Symmetry
from distal_legate.planning.launches import Mode
from distal_legate.runtime import execution
from distal_legate.runtime.contents import Contents
from distal_legate.storage.packed.arrangement import Arrangement

_SLAB = 1 << 16


def tolerance(dtypes: Iterable[DType]) -> float:
    """How far mirror images may differ, as a share of the largest finite magnitude."""
    return max((float(np.finfo(d).eps) ** (2 / 3) for d in dtypes if d.kind in "fc"), default=0)


class Comparison:
    """The largest difference between values and their mirror images, and the largest value."""

    def __init__(self) -> None:
        self._seen = [(0.0, 0.0)]

    def add(self, values: Array, image: Array, sign: int = 1) -> None:
        origin = (0,) * values.ndim
        pairs = zip(slabs(values, origin, _SLAB), slabs(image, origin, _SLAB), strict=True)
        with np.errstate(all="ignore"):
            self._seen += [_gap_and_size(a, b if sign > 0 else -b) for (a, _), (b, _) in pairs]

    def add_stores(self, values: Contents, image: Contents, sign: int) -> None:
        """Each point compares its tiles. This waits for it."""
        values.visit_with(image, Mode.READ, lambda a, b: self.add(a, b, sign))
        self.share()

    def add_diagonals(self, values: Contents, stored: Arrangement, groups: Symmetry) -> None:
        """NaN and the least integer equal their own images, but are not the zeros that are due."""
        pairs = [pair for g in groups if g.sign < 0 for pair in itertools.combinations(g.axes, 2)]

        def compare_diagonals(tile: Array, origin: tuple[int, ...]) -> None:
            for slab, lo in slabs(tile, origin, _SLAB):
                if (is_suspect := _is_own_negative(slab)).any():
                    at = stored.coordinates(lo, slab.shape)
                    for a, b in pairs:
                        if len(wrong := slab[is_suspect & (at[a] == at[b])]):
                            self.add(wrong, np.zeros_like(wrong))

        if pairs:
            values.visit(Mode.READ, compare_diagonals)
            self.share()

    def share(self) -> None:
        """Let every rank know what all have seen."""
        # Numbers that are not negative are ordered as their bits are.
        own = np.max(self._seen, axis=0).view(np.int64)
        gap, size = np.array([max(execution.gather(int(bits))) for bits in own]).view(np.float64)
        self._seen = [(gap, size)]

    def require(self, what: str, groups: Symmetry, share: float) -> None:
        gap, size = np.max(self._seen, axis=0)
        if gap > share * size:
            raise ValueError(
                f"{what} lacks the symmetry {listed(groups)}: mirror images differ by {gap:.3g}, "
                f"and rounding explains {share * size:.3g}. To project onto it, use symmetrize or "
                "antisymmetrize."
            )


def _is_own_negative(values: Array) -> Array:
    """Zero aside."""
    return np.isnan(values) if values.dtype.kind in "fc" else values == np.iinfo(values.dtype).min


def _gap_and_size(a: Array, b: Array) -> tuple[float, float]:
    if a.dtype.kind not in "fc":
        differs = a != b
        gaps = np.abs(a[differs].astype(float) - b[differs]).clip(min=1)
        return float(gaps.max(initial=0)), 0
    gap, size = np.abs(a - b).max(), np.abs(a).max()
    if not np.isfinite(gap):
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        gap = np.nan_to_num(np.abs(a - b)[differs].max(initial=0), nan=np.inf, posinf=np.inf)
        size = np.abs(a[np.isfinite(a)]).max(initial=0)
    return float(gap), float(min(size, np.finfo(a.dtype).max))
