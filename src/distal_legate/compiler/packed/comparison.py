"""Decides whether values and their mirror images differ by rounding alone."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from distal_legate.compiler.packed.neighbours import FAR_BELOW, Neighbours
from distal_legate.compiler.packed.rounding import (
    Gather,
    Rows,
    Scales,
    Slab,
    count_digits,
    magnitudes,
    tolerance,
    two_largest,
)
from distal_legate.notation.dtypes import Array
from distal_legate.notation.index import listed
from distal_legate.notation.symmetry import Symmetry
from distal_legate.storage.boxes import Ints

#: Called with a slab, its mirror image, and what the statement added to the slab if it added.
Compare: TypeAlias = Callable[[Slab, Array, Array | None], None]
#: Makes that call for every slab of this rank, from any threads, and waits.
Walk: TypeAlias = Callable[[Compare], object]
#: Given a slab, its coordinates and what was added: the largest gaps that are rounding.
_Explain: TypeAlias = Callable[[Slab, Sequence[Ints], Array | None], Array]

#: Noise reaches at most this many times the largest gap that is sure to be rounding.
_SPREAD = 16
#: A row may have cancelled to noise if over this share of its elements are in doubt.
_NOISY_SHARE = 1 / 16
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_FINEST = float(np.finfo(_FLOAT64).eps)


class _Fault(NamedTuple):
    gap: float
    where: tuple[int, ...]
    explained: float


class _Noise(NamedTuple):
    #: The largest gap that is sure to be rounding, as a share of its element's scale.
    share: float
    has_doubts: bool
    largest_gap: float
    #: The largest gap in the rows of the two largest elements, and in those of the very largest.
    beside_top: tuple[float, ...]
    #: For each row, whether it may have cancelled to noise, as in a matrix in its eigenbasis. Its
    #: values then say nothing of the size of their terms.
    is_noisy: Array


@dataclass(frozen=True)
class Comparison:
    """Judges one tensor. Each rank has its own slabs of it, and all ranks make the same calls.

    A gap is sure to be rounding if it is small beside the pair itself, or a few roundings of the
    scale of the pair's rows. Those gaps then show how noisy the tensor is, and the rest must be
    like them. Last, the rest of a pair's rows may refute their scale. Each of these steps is a pass
    over the values, made only if the last left a doubt.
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
    #: Whether the slabs hold mirror images too, and not just the unique part.
    has_images: bool = True
    gather: Gather = lambda own: [own]

    def require(self, walk: Walk) -> None:
        """Raise `ValueError` on all ranks, unless every gap is rounding."""
        if self._are_close(walk) or not (fault := self._fault(walk)):
            return
        if self.tolerance == tolerance([_FLOAT64]) and self._was_float32(walk):
            replace(self, tolerance=tolerance([_FLOAT32])).require(walk)
            return
        raise ValueError(
            f"{self.what} lacks the symmetry {listed(self.groups)}: mirror images differ by "
            f"{fault.gap:.3g} at {list(fault.where)}, and rounding explains {fault.explained:.3g}. "
            "If you know that to be noise, project onto the symmetry with dl.symmetrize or "
            "dl.antisymmetrize, which take the mean of the images."
        )

    def _fault(self, walk: Walk) -> _Fault | None:
        noise = self._noise(walk)
        if noise.has_doubts and (fault := self._beyond_noise(walk, noise)):
            return fault
        return self._refuted(walk) if noise.largest_gap > self._small else None

    def _was_float32(self, walk: Walk) -> bool:
        """Whether every value fits in float32, and not just by being a round number."""
        counts = [np.zeros(3, np.int64)]
        walk(lambda slab, image, _: counts.append(count_digits(slab.values) + count_digits(image)))
        short, single, double = np.sum(self.gather(np.sum(counts, axis=0)), axis=0)
        return bool(not double and single > short)

    def _are_close(self, walk: Walk) -> bool:
        found = []

        def compare(slab: Slab, image: Array, added: Array | None) -> None:
            found.append((_gaps(slab.values, image) <= self._by_own_size(slab, added)).all())

        walk(compare)
        return all(self.gather(all(found)))

    def _noise(self, walk: Walk) -> _Noise:
        rows, lock = self._rows, threading.Lock()
        scales_at = self._scales.at
        shares, counts = [0.0], np.zeros((2, rows.count), np.int64)
        # Each row's largest magnitude, and its largest gap.
        peaks = np.zeros((2, rows.count))

        def compare(slab: Slab, image: Array, added: Array | None) -> None:
            gaps, coordinates = _gaps(slab.values, image), slab.coordinates()
            scales = scales_at(coordinates)
            is_sure = gaps <= self._surely_rounding(slab, added, scales)
            with np.errstate(all="ignore"):
                shares.append((gaps / scales).max(initial=0, where=is_sure & (scales > 0)))
            with lock:
                for count, marks in zip(counts, (~is_sure, slab.values != 0), strict=True):
                    rows.reduce(np.add, count, marks, coordinates)
                new = magnitudes(slab.values if added is None else added)
                for peak, sizes in zip(peaks, (new, gaps), strict=True):
                    rows.reduce(np.maximum, peak, sizes, coordinates)

        walk(compare)
        gathered = self.gather((max(shares), counts, peaks))
        all_shares, all_counts, all_peaks = zip(*gathered, strict=True)
        sizes, gaps = np.max(all_peaks, axis=0)
        doubts, filled = np.sum(all_counts, axis=0)
        # One pair alone does not excuse itself, unless it is all that the row has.
        is_noisy = (doubts > np.maximum(1, _NOISY_SHARE * filled)) | (2 * doubts >= filled)
        second, largest = self._top_of_new
        is_noisy |= sizes <= min(_SPREAD * _FINEST * second, self._small)
        is_noisy |= second <= min(self._few * largest, self._small)
        beside_top = tuple(gaps[sizes >= size].max(initial=0) for size in (second, largest))
        return _Noise(max(all_shares), doubts.any(), gaps.max(), beside_top, is_noisy)

    def _beyond_noise(self, walk: Walk, noise: _Noise) -> _Fault | None:
        rows, scales_at = self._rows, self._scales.at
        level, (second, _) = self._noise_level(noise), self._top_of_new

        def explain(slab: Slab, coordinates: Sequence[Ints], added: Array | None) -> Array:
            scales = scales_at(coordinates)
            is_noisy = rows.sum_at(noise.is_noisy, coordinates) > 0
            # Rows that are not noise must keep half of their digits, if those are not negligible.
            by_rows = np.maximum(self._small * scales, _FINEST**2 * second)
            as_noise = np.where(is_noisy, level, by_rows.clip(max=level))
            return np.maximum(self._surely_rounding(slab, added, scales), as_noise)

        return self._worst_fault(walk, explain)

    def _refuted(self, walk: Walk) -> _Fault | None:
        """A witness agrees with its image, and lies far below its scale but above any noise."""
        rows, scales, neighbours = self._rows, self._scales, Neighbours(self._rows)
        is_compared = rows.is_image if self.has_images else rows.has_image

        def harmless(slab: Slab, added: Array | None) -> Array:
            by_digits = self._small * magnitudes(slab.values).clip(min=1)
            return np.maximum(self._by_own_size(slab, added), by_digits)

        def compare(slab: Slab, image: Array, added: Array | None) -> None:
            gaps, coordinates = _gaps(slab.values, image), slab.coordinates()
            sizes = magnitudes(slab.values)
            agrees = (gaps <= self._by_own_size(slab, added)) & (sizes > 0)
            agrees &= is_compared(coordinates)
            is_witness = agrees & (sizes < FAR_BELOW * scales.at(coordinates))
            is_witness &= sizes > self._few * scales.least_at(coordinates)
            marks = gaps > harmless(slab, added), agrees, is_witness
            neighbours.add(coordinates, marks, sizes, gaps)

        def explain(slab: Slab, coordinates: Sequence[Ints], added: Array | None) -> Array:
            return np.maximum(harmless(slab, added), neighbours.explained(coordinates))

        walk(compare)
        is_in_doubt = neighbours.settle(self.gather, self._small)
        return self._worst_fault(walk, explain) if is_in_doubt else None

    def _worst_fault(self, walk: Walk, explain: _Explain) -> _Fault | None:
        faults = []

        def compare(slab: Slab, image: Array, added: Array | None) -> None:
            gaps, coordinates = _gaps(slab.values, image), slab.coordinates()
            explained = explain(slab, coordinates, added)
            at = np.unravel_index(np.where(gaps > explained, gaps, 0).argmax(), gaps.shape)
            if gaps[at] > explained[at]:
                where = tuple(int(np.broadcast_to(x, gaps.shape)[at]) for x in coordinates)
                faults.append(_Fault(gaps[at], where, explained[at]))

        walk(compare)
        return max(filter(None, self.gather(max(faults, default=None))), default=None)

    def _noise_level(self, noise: _Noise) -> float:
        """The largest gap that the rounding of elements in other rows can explain.

        The rows of the two largest elements must show such gaps. Values of order 1 beside one of
        1e16 look just like noise beside 1, so what rests on less than that must also be small as
        a number: noise from a single element, and noise that narrowing hid in those rows.
        """
        second, largest = self._top_of_new
        by_two, by_one = (_SPREAD**2 * gap for gap in noise.beside_top)
        is_narrow = self.tolerance > tolerance([_FLOAT64])
        share = max(noise.share, _FINEST) if is_narrow else noise.share
        of_many = min(min(_SPREAD * share, self.tolerance) * second, max(by_two, self._small))
        return max(of_many, min(by_one, self._few * largest, self._small))

    @property
    def _small(self) -> float:
        """Half of the digits: 1.5e-8 in float64, and 3.5e-4 in float32."""
        return self.tolerance ** (3 / 4)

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
    def _top(self) -> tuple[float, float]:
        return two_largest(self.unique, self.gather)

    @cached_property
    def _top_of_new(self) -> tuple[float, float]:
        return self._top if self.added is None else two_largest(self.added, self.gather)

    @cached_property
    def _scales(self) -> Scales:
        # An element that dwarfs all others is no measure of its neighbours' terms.
        second, _ = self._top
        ceiling = second / self.tolerance if second else math.inf
        return Scales(self.slabs, self._rows, ceiling, self.gather)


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
