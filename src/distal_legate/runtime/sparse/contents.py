"""A sparse tensor's contents: a pattern, and a vector of values."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.distribution import Layout
from distal_legate.notation.dtypes import DType
from distal_legate.planning.launches import Mode
from distal_legate.runtime import config, exchange
from distal_legate.runtime.sparse import building, lending
from distal_legate.runtime.sparse.building import Blueprint, Built
from distal_legate.runtime.sparse.pattern import Pattern
from distal_legate.runtime.sparse.vectors import Run, Vector
from distal_legate.storage.sparse.entries import EntryList
from distal_legate.storage.sparse.pieces import Piece
from distal_legate.storage.sparse.shares import Share
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import Coordinates, Forest
from distal_legate.storage.storage import Name


class SparseContents:
    """On several ranks, all must call each method that builds or reads it."""

    def __init__(self, forest: Forest, dtype: DType, layout: Layout | None = None) -> None:
        self.forest, self.shape, self.dtype, self.layout = forest, forest.shape, dtype, layout
        self._held: tuple[Pattern, Vector] | None = None
        self._copies: dict[Forest, SparseContents] = {}

    @property
    def pattern(self) -> Pattern:
        return self._now()[0]

    @property
    def values(self) -> Vector:
        return self._now()[1]

    @property
    def nnz(self) -> int:
        return self._held[0].sizes[-1] if self._held else 0

    @property
    def nbytes(self) -> int:
        return sum(vector.nbytes for vector in (self.values, *self.pattern.arrays.values()))

    def has(self, pattern: Pattern) -> bool:
        return self._held is not None and self._held[0] is pattern

    def summary(self, base: "SparseContents | None" = None) -> Summary:
        """A plan that needs the pattern in another forest will need the values there too.

        Those come from `base`, if these are a copy of it.
        """
        source = base or self
        return replace(
            self.pattern.summary(self.values),
            repacked=lambda forest: source.in_forest(forest).summary(source),
        )

    def take(self, pattern: Pattern, values: Vector) -> None:
        self._held, self._copies = (pattern, values), {}

    def clear(self) -> None:
        self._held, self._copies = None, {}

    def take_entries(self, coordinates: Coordinates, values: NDArray[Any]) -> None:
        """Entries in any order, the same on all ranks. Duplicates add up."""
        entries, wanted = EntryList(coordinates, values), self._blueprint()
        if building.is_held_whole(self.forest, self.dtype, len(entries)):
            self._take_built(building.from_all(wanted, [entries]))
        else:
            self.take_parts([entries[even_share(len(entries))]])

    def take_parts(self, parts: list[EntryList], *, keeps_last: bool = False) -> None:
        """Each rank's own entries, with a column for each axis, in any order.

        Duplicates add up, unless the last of the last rank is kept. The list is emptied as it is
        read, so parts that nothing else holds are freed one by one.
        """
        self._build(parts, keeps_last=keeps_last)

    def update(self, parts: list[EntryList], *, keeps_last: bool = False) -> None:
        """The same, after the entries that it has. If none is new, the pattern stays."""
        self._build(self.own_entries(), parts, keeps_last=keeps_last, known=self.pattern)

    def take_shares(self, shares: dict[Name, Share]) -> None:
        """The arrays, unchecked: one range of each from each rank, and every element once."""
        self._take_built(building.from_shares(self._blueprint(), shares))

    def pieces(self, runs: list[Run] | None = None) -> AbstractContextManager[list[Piece]]:
        """This rank's runs of entries, in order. Every entry is in one piece of one rank.

        They are valid only inside the block, where no tensor may be used.
        """
        return self.pattern.pieces(self.values, runs)

    @contextmanager
    def shares(self) -> Iterator[dict[Name, list[Share]]]:
        """This rank's ranges of each array. Every element is in one share of one rank.

        They are valid only inside the block, where no tensor may be used.
        """
        vectors = self.pattern.vectors(self.values)
        with lending.lent([(one, one.runs()) for one in vectors.values()], Mode.READ) as shares:
            yield dict(zip(vectors, shares, strict=True))

    def own_entries(
        self, change: Callable[[EntryList], EntryList] | None = None
    ) -> list[EntryList]:
        """Copies of this rank's entries, for `take_parts`. `change` is applied to each batch."""
        return self.pattern.own_entries(self.values, change)

    def entries(self) -> tuple[list[NDArray[Any]], NDArray[Any]]:
        """All of them, gathered. The arrays must not be changed."""
        return self.pattern.coordinates(), self.values.read()

    def in_forest(self, forest: Forest) -> "SparseContents":
        """A copy that is kept until the values change. Its pattern is kept while this one stays."""
        if forest == self.forest:
            return self
        if forest not in self._copies:
            copy, known = SparseContents(forest, self.dtype), self.pattern.repacked.get(forest)
            if known and config.rank_count() == 1 and not forest.levels[-1].is_full:
                order = self._order_in(forest)
                copy.take(known, Vector.of(self.values.lent()[order]))
            else:
                copy._build(self.own_entries(), known=known)
            self.pattern.repacked[forest], self._copies[forest] = copy.pattern, copy
        return self._copies[forest]

    def _order_in(self, forest: Forest) -> NDArray[np.int64]:
        """It is found once the values have changed, since they may well do so again."""
        pattern = self.pattern
        if forest not in pattern.orders:
            positions = Vector.of(np.arange(self.nnz))
            wanted = Blueprint(forest, positions.dtype)
            built = building.from_all(wanted, pattern.own_entries(positions))
            pattern.orders[forest] = built.vectors[None].read()
        return pattern.orders[forest]

    def _build(
        self, *lists: list[EntryList], keeps_last: bool = False, known: Pattern | None = None
    ) -> None:
        """The entries include those of a `known` pattern, so it is theirs if they are as many."""
        size = known.sizes[-1] if known else None
        wanted = self._blueprint()._replace(keeps_last=keeps_last, known_size=size)
        built = building.from_parts(wanted, *lists)
        if known and built.sizes[-1] == size:
            self.take(known, built.vectors[None])
        else:
            self._take_built(built)

    def _blueprint(self) -> Blueprint:
        return Blueprint(self.forest, self.dtype, self.layout)

    def _take_built(self, built: Built) -> None:
        self.take(Pattern.of_built(self.forest, built), built.vectors[None])

    def _now(self) -> tuple[Pattern, Vector]:
        if self._held is None:
            self._take_built(building.from_all(self._blueprint(), []))
        assert self._held is not None
        return self._held


def even_share(count: int) -> slice:
    """This rank's, of something that all have."""
    rank, ranks = exchange.rank(), config.rank_count()
    return slice(count * rank // ranks, count * (rank + 1) // ranks)
