"""Finds pairs that rounding could explain, but for what the rest of their rows shows.

A large element gives its row a large scale, and so an excuse for any gap in it. If the row was
really computed at that scale, its other elements are as large or as noisy. If they are small and
agree with their images, it was not, and a gap of their size is a lost value.
"""

import threading
from collections.abc import Sequence

import numpy as np

from distal_legate.compiler.packed.rounding import Gather, Rows
from distal_legate.notation.dtypes import Array
from distal_legate.storage.boxes import Ints

#: A witness is at most this share of its scale.
FAR_BELOW = 2.0**-7
#: A row has at least this many witnesses for each pair that they refute, as one may be chance.
_WITNESSES = 2
#: One gap in a row excuses another that is this many times as large.
_EXCUSED = 256


class Neighbours:
    """A tally by rows. Slabs are added from any threads, and then it is settled on all ranks."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._lock = rows, threading.Lock()
        #: The pairs that have lost half of their digits, those that agree, and the witnesses.
        self._counts = np.zeros((3, rows.count), np.int64)
        #: The largest gap of a pair that is not lost, and the largest witness.
        self._peaks = np.zeros((2, rows.count))
        #: Once settled: a row excuses gaps up to the first, and refutes those above the second.
        self._excused = self._refuted = np.full(rows.count, np.inf)

    def add(
        self, coordinates: Sequence[Ints], marks: Sequence[Array], sizes: Array, gaps: Array
    ) -> None:
        """The marks say which pairs are lost, which agree, and which of those are witnesses."""
        is_lost, _, is_witness = marks
        highest = np.where(is_lost, 0, gaps), np.where(is_witness, sizes, 0)
        with self._lock:
            for count, marked in zip(self._counts, marks, strict=True):
                self._rows.reduce(np.add, count, marked, coordinates)
            for peak, values in zip(self._peaks, highest, strict=True):
                self._rows.reduce(np.maximum, peak, values, coordinates)

    def settle(self, gather: Gather, small: float) -> bool:
        """Whether any row refutes a pair. A gap of `small` times a value is half of its digits."""
        counts, peaks = zip(*gather((self._counts, self._peaks)), strict=True)
        (lost, agreeing, witnesses), (gaps, sizes) = np.sum(counts, axis=0), np.max(peaks, axis=0)
        refutes = (lost > 0) & (witnesses >= np.maximum(_WITNESSES * lost, agreeing / 2))
        self._excused = np.where(agreeing < _WITNESSES * lost, np.inf, _EXCUSED * gaps)
        self._refuted = np.where(refutes, small * sizes, np.inf)
        return bool(refutes.any())

    def explained(self, coordinates: Sequence[Ints]) -> Array:
        """The largest gap that no row refutes, or that some row excuses."""
        rows = self._rows
        return np.maximum(
            rows.combined_at(np.minimum, self._refuted, coordinates),
            rows.combined_at(np.maximum, self._excused, coordinates),
        )
