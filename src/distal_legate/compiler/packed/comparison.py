"""Decides whether values and their mirror images differ by rounding alone."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from distal_legate.compiler.packed.rounding import (
    Gather,
    Rows,
    Slab,
    magnitudes,
    row_scales,
    second_largest,
    tolerance,
)
from distal_legate.notation.dtypes import Array
from distal_legate.notation.index import listed
from distal_legate.notation.symmetry import Symmetry

#: Called with a slab, its mirror image, and what the statement added to the slab if it added.
Compare: TypeAlias = Callable[[Slab, Array, Array | None], None]
#: Makes that call for every slab of this rank, from any threads, and waits.
Walk: TypeAlias = Callable[[Compare], object]

#: Noise reaches at most this many times the largest gap that is sure to be rounding.
_SPREAD = 16
#: A row may have cancelled to noise if over this share of its elements are in doubt.
_NOISY_SHARE = 1 / 16
_FLOAT64 = np.dtype(np.float64)
_FINEST = float(np.finfo(_FLOAT64).eps)


class _Fault(NamedTuple):
    gap: float
    where: tuple[int, ...]
    explained: float


class _Noise(NamedTuple):
    #: The largest gap that is sure to be rounding, as a share of its element's scale.
    share: float
    has_doubts: bool
    #: For each row, whether it may have cancelled to noise, as in a matrix in its eigenbasis. Its
    #: values then say nothing of the size of their terms.
    is_noisy: Array


@dataclass(frozen=True)
class Comparison:
    """Judges one tensor. Each rank has its own slabs of it, and all ranks make the same calls.

    A gap is sure to be rounding if it is small beside the pair itself, or a few roundings of the
    scale of the pair's rows. Those gaps then show how noisy the tensor is, and the rest must be
    like them. Each of these steps is a pass over the values, made only if the last left a doubt.
    """

    what: str
    shape: tuple[int, ...]
    groups: Symmetry
    tolerance: float
    slabs: Callable[[], Iterable[Slab]]
    #: The values in parts, without their mirror images.
    unique: Sequence[Array]
    #: The same of what the statement added, so that large old values hide no fault in that.
    added: Sequence[Array] | None = None
    gather: Gather = lambda own: [own]

    def require(self, walk: Walk) -> None:
        """Raise `ValueError` on all ranks, unless every gap is rounding."""
        if self._are_close(walk) or not (noise := self._noise(walk)).has_doubts:
            return
        if fault := self._worst_fault(walk, noise):
            raise ValueError(
                f"{self.what} lacks the symmetry {listed(self.groups)}: mirror images differ by "
                f"{fault.gap:.3g} at {list(fault.where)}, and rounding explains "
                f"{fault.explained:.3g}. To project onto it, use symmetrize or antisymmetrize."
            )

    def _are_close(self, walk: Walk) -> bool:
        found = []

        def compare(slab: Slab, image: Array, added: Array | None) -> None:
            found.append((_gaps(slab.values, image) <= self._by_own_size(slab, added)).all())

        walk(compare)
        return all(self.gather(all(found)))

    def _noise(self, walk: Walk) -> _Noise:
        rows, row_scales, lock = self._rows, self._row_scales, threading.Lock()
        shares, counts = [0.0], np.zeros((2, rows.count), np.int64)

        def compare(slab: Slab, image: Array, added: Array | None) -> None:
            gaps, coordinates = _gaps(slab.values, image), slab.coordinates()
            scales = _powers(rows.sum_at(row_scales, coordinates))
            is_sure = gaps <= self._surely_rounding(slab, added, scales)
            with np.errstate(all="ignore"):
                shares.append((gaps / scales).max(initial=0, where=is_sure & (scales > 0)))
            with lock:
                for count, marks in zip(counts, (~is_sure, slab.values != 0), strict=True):
                    rows.reduce(np.add, count, marks, coordinates)

        walk(compare)
        all_shares, all_counts = zip(*self.gather((max(shares), counts)), strict=True)
        doubts, filled = np.sum(all_counts, axis=0)
        # One pair alone does not excuse itself, unless it is all that the row has.
        is_noisy = (doubts > np.maximum(1, _NOISY_SHARE * filled)) | (2 * doubts >= filled)
        return _Noise(max(all_shares), doubts.any(), is_noisy)

    def _worst_fault(self, walk: Walk, noise: _Noise) -> _Fault | None:
        rows, row_scales, faults = self._rows, self._row_scales, []
        # Values that were narrowed keep noise that their larger neighbours are too coarse to show.
        is_narrow = self.tolerance > tolerance([_FLOAT64])
        share = max(noise.share, _FINEST) if is_narrow else noise.share
        largest = self._largest if self.added is None else second_largest(self.added, self.gather)
        level = min(_SPREAD * share, self.tolerance) * largest

        def compare(slab: Slab, image: Array, added: Array | None) -> None:
            gaps, coordinates = _gaps(slab.values, image), slab.coordinates()
            scales = _powers(rows.sum_at(row_scales, coordinates))
            is_noisy = rows.sum_at(noise.is_noisy, coordinates) > 0
            # Rows that are not noise must keep half of their digits, if those are not negligible.
            by_rows = np.maximum(self.tolerance ** (3 / 4) * scales, _FINEST**2 * largest)
            as_noise = np.where(is_noisy, level, by_rows.clip(max=level))
            explained = np.maximum(self._surely_rounding(slab, added, scales), as_noise)
            at = np.unravel_index(np.where(gaps > explained, gaps, 0).argmax(), gaps.shape)
            if gaps[at] > explained[at]:
                where = tuple(int(np.broadcast_to(x, gaps.shape)[at]) for x in coordinates)
                faults.append(_Fault(gaps[at], where, explained[at]))

        walk(compare)
        return max(filter(None, self.gather(max(faults, default=None))), default=None)

    @property
    def _few(self) -> float:
        """A few roundings: 400 in float64, and 14 in float32."""
        return self.tolerance ** (5 / 4)

    def _surely_rounding(self, slab: Slab, added: Array | None, scales: Array) -> Array:
        return np.maximum(self._by_own_size(slab, added), self._few * scales)

    def _by_own_size(self, slab: Slab, added: Array | None) -> Array:
        sizes = magnitudes(slab.values)
        if added is None:
            return self.tolerance * sizes
        return np.maximum(self.tolerance * magnitudes(added), self._few * sizes)

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.shape, self.groups)

    @cached_property
    def _largest(self) -> float:
        """But for the very largest, so that no single element loosens the test of the others."""
        return second_largest(self.unique, self.gather)

    @cached_property
    def _row_scales(self) -> Array:
        # An element that dwarfs all others is no measure of its neighbours' terms.
        ceiling = self._largest / self.tolerance if self._largest else math.inf
        return row_scales(self.slabs, self._rows, ceiling, self.gather)


def _powers(logarithms: Array) -> Array:
    return np.exp2(logarithms.clip(max=np.finfo(float).maxexp - 1))


def _gaps(a: Array, b: Array) -> Array:
    """As float64. Infinity or NaN against anything but itself is infinitely far."""
    with np.errstate(all="ignore"):
        if a.dtype.kind not in "fc":
            return np.where(a == b, 0, np.abs(a.astype(float) - b).clip(min=1))
        gaps = np.abs(a - b).astype(np.float64, copy=False)
    if np.isfinite(gaps.max()):
        return gaps
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf))
