"""Stand-ins for arrays of which this rank has only some ranges, indexed as the whole is."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from distal_legate.notation.dtypes import Array
from distal_legate.storage.boxes import Ints
from distal_legate.storage.hardware import Hardware


@dataclass(frozen=True, eq=False)
class Peers:
    """The ranks that each have a part of a pattern. By default this one has it all."""

    rank: int = 0
    hardware: Hardware = field(default_factory=Hardware)
    all_gather: Callable[[Any], list[Any]] = lambda value: [value]
    all_to_all: Callable[[Sequence[Any]], list[Any]] = list

    def total(self, value: Any) -> Any:
        return np.sum(self.all_gather(value), axis=0)


ALONE = Peers()


@dataclass(frozen=True, eq=False)
class Share:
    """One range of an array, and the position in the whole at which it starts."""

    start: int
    array: Array

    @property
    def stop(self) -> int:
        return self.start + len(self.array)

    def __getitem__(self, positions: Any) -> Any:
        """Of a slice, the part that is here. Other positions must all be."""
        if not isinstance(positions, slice):
            return self.array[positions - self.start]
        lo, hi = (max(end - self.start, 0) for end in (positions.start, positions.stop))
        return self.array[lo:hi]

    def searchsorted(self, values: Any, side: Literal["left", "right"], sorter: None = None) -> Any:
        """For `np.searchsorted`, if the answer is known to be here."""
        return self.start + self.array.searchsorted(values, side)


@dataclass(frozen=True, eq=False)
class Spread:
    """An array whose shares lie on several ranks, each once. All must ask it the same questions."""

    shares: list[Share]
    peers: Peers

    def __getitem__(self, positions: Any) -> Any:
        positions = np.asarray(positions)
        found = np.zeros(positions.shape, np.int64)
        for share in self.shares:
            is_here = (share.start <= positions) & (positions < share.stop)
            found[is_here] = share[positions[is_here]]
        return self.peers.total(found)

    def searchsorted(self, values: Any, side: Literal["left", "right"], sorter: None = None) -> Any:
        below = (share.array.searchsorted(values, side) for share in self.shares)
        return self.peers.total(sum(below, np.zeros(np.shape(values), np.int64)))

    def seek(self, questions: Sequence[tuple[int, int, int]]) -> list[int]:
        """For each sorted range `lo, hi` and value, the first position that is not below that."""
        below = [sum(bisect_left(s[lo:hi], x) for s in self.shares) for lo, hi, x in questions]
        totals = self.peers.total(below).tolist()
        return [lo + total for (lo, _, _), total in zip(questions, totals, strict=True)]


def own_parts(array: Array | Spread, lo: int, hi: int) -> Iterator[Array]:
    """What this rank has of a range."""
    shares: Sequence[Any] = array.shares if isinstance(array, Spread) else [array]
    return (part for share in shares if len(part := share[lo:hi]))


def bisected(lo: Ints, hi: Ints, is_below: Callable[[Ints, Ints], Any], tries: int = 1) -> Ints:
    """Row by row, the first position of a range at which `is_below(rows, positions)` is false.

    Each call of that tries this many positions of a row.
    """
    lo, hi, steps = lo.copy(), hi.copy(), np.arange(1, tries + 1)
    while len(rows := np.flatnonzero(lo < hi)):
        first, end = lo[rows, None], hi[rows, None]
        tried = np.minimum(first + ((end - first) // (tries + 1) + 1) * steps, end) - 1
        goes_up = is_below(rows.repeat(tries), tried.ravel()).reshape(tried.shape)
        lo[rows] = np.where(goes_up, tried + 1, first).max(axis=1)
        hi[rows] = np.where(goes_up, end, tried).min(axis=1)
    return lo
