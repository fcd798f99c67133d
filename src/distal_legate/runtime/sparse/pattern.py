"""A sparse tensor's pattern: a vector for each `pos` and `crd`, read where its ranges lie."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.formats import COO, Format, fitted
from distal_legate.planning.launches import Mode
from distal_legate.runtime import config, exchange
from distal_legate.runtime.contents import host_limit, is_one_memory
from distal_legate.runtime.sparse import building, lending, pages
from distal_legate.runtime.sparse.building import Blueprint, Built
from distal_legate.runtime.sparse.vectors import Run, Vector
from distal_legate.storage.sparse.entries import EntryList
from distal_legate.storage.sparse.pieces import Piece
from distal_legate.storage.sparse.shares import ALONE, Spread
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import ArrayName, Forest, PositionSpan, Trees
from distal_legate.storage.storage import Name

_MARK = np.dtype(bool)


class Pattern:
    """It never changes, so tensors share it, and plans are kept for as long as it lives."""

    def __init__(self, forest: Forest, sizes: list[int], arrays: dict[ArrayName, Vector]) -> None:
        self.forest, self.sizes, self.arrays = forest, sizes, arrays
        #: The same entries in other forests.
        self.repacked: dict[Forest, Pattern] = {}
        #: In one process, for some of those: where here each of their values is.
        self.orders: dict[Forest, NDArray[np.int64]] = {}
        self._tops: dict[Forest, Pattern] = {}
        self._answers: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, trees: Trees, kind: type[Vector] = Vector) -> "Pattern":
        arrays = {
            (depth, name): kind.of(getattr(trees.arrays[depth], name))
            for depth, name in trees.forest.array_names
        }
        return cls(trees.forest, trees.sizes, arrays)

    @classmethod
    def of_built(cls, forest: Forest, built: Built) -> "Pattern":
        return cls(forest, built.sizes, {name: one for name, one in built.vectors.items() if name})

    @property
    def is_spread(self) -> bool:
        """Whether no rank has all of it, and it is too large to gather unasked."""
        vectors = self.arrays.values()
        return any(x.is_spread for x in vectors) and sum(x.nbytes for x in vectors) > host_limit()

    def vectors(self, values: Vector | None) -> dict[Name, Vector]:
        """Its own, and these values if there are any."""
        vectors = dict[Name, Vector](self.arrays.items())
        return vectors | {None: values} if values else vectors

    def trees(self) -> Trees:
        """On several ranks this gathers the pattern, so all must call it."""
        return Trees.of(self.forest, {name: one.read() for name, one in self.arrays.items()})

    def coordinates(self) -> list[NDArray[Any]]:
        """An array for each axis, which must not be changed. It gathers the pattern."""
        columns, order = self.trees().coordinates(0, self.sizes[-1]), self.forest.format.order
        return [columns[order.index(axis)] for axis in range(len(order))]

    def summary(self, values: Vector | None = None) -> Summary:
        """What planning sees of it, and of where these values lie."""
        homes = {name: one.home() for name, one in self.vectors(values).items() if one.is_placed}
        trees, pieces = self._lenders()
        return Summary(
            self.forest,
            self.sizes,
            lending.peers() if self.is_spread else ALONE,
            homes,
            trees,
            pieces,
            lambda forest: self.in_forest(forest).summary(),
            self._distinct,
            self._answers,
        )

    def runs(self, values: Vector | None = None) -> list[Run]:
        """Which rank reads each range of the values: the one that has it, if only one does."""
        if values and values.is_spread:
            return values.runs()
        last = self.arrays[self.forest.array_names[-1]]
        each = self.sizes[-1] // max(last.shape[0], 1)  # there may be dense levels below
        return [Run(rank, lo * each, hi * each) for rank, lo, hi in last.runs() if each]

    @contextmanager
    def pieces(
        self, values: Vector | None = None, runs: list[Run] | None = None
    ) -> Iterator[list[Piece]]:
        """This rank's pieces, in order. All ranks must call it, and use no tensor inside."""
        runs, rank = self.runs(values) if runs is None else runs, exchange.rank()
        spans = self.summary().spans_above([(run.lo, run.hi) for run in runs])
        vectors = self.vectors(values)
        wanted = [
            (vector, [Run(r.rank, *_range_of(name, s)) for r, s in zip(runs, spans, strict=True)])
            for name, vector in vectors.items()
        ]
        with lending.lent(wanted, Mode.READ) as shares:
            own = [one for run, one in zip(runs, spans, strict=True) if run.rank == rank]
            named = (dict(zip(vectors, each, strict=True)) for each in zip(*shares, strict=True))
            yield [
                Piece(Trees.of(self.forest, arrays), one, arrays.get(None))
                for one, arrays in zip(own, named, strict=True)
            ]

    def own_entries(
        self, values: Vector | None = None, change: Callable[[EntryList], EntryList] | None = None
    ) -> list[EntryList]:
        """Copies of this rank's entries, in batches, as `change` makes them. All must call it."""
        with self.pieces(values) as pieces, exchange.failing_together():
            batches = (batch for piece in pieces for batch in piece.batches())
            if change:
                return [pages.copy_of(change(batch)) for batch in batches]
            return [pages.copy_of(batch, self.forest.shape) for batch in batches]

    def top(self, forest: Forest) -> "Pattern":
        """Its first levels, as the pattern of another tensor."""
        if forest == self.forest:
            return self
        if forest not in self._tops:
            depth = len(forest.levels)
            format = Format(*self.forest.levels[:depth], order=forest.format.order)
            own = replace(forest, format=format)
            top = Pattern(own, self.sizes[:depth], {n: self.arrays[n] for n in own.array_names})
            self._tops[forest] = top if own == forest else top.in_forest(forest)
        return self._tops[forest]

    def in_forest(self, forest: Forest) -> "Pattern":
        if forest not in self.repacked:
            built = building.from_parts(Blueprint(forest, _MARK), self.own_entries())
            self.repacked[forest] = Pattern.of_built(forest, built)
        return self.repacked[forest]

    def _lenders(self) -> tuple[Callable[[], Any], Callable[[], Any]]:
        """Of the trees, and of the pieces. A pattern that is at hand is one piece."""
        if self.is_spread:
            return self._lent_trees, self.pieces

        def in_place() -> Trees:
            return Trees.of(self.forest, {name: one.lent() for name, one in self.arrays.items()})

        whole = in_place if is_one_memory() else cache(self.trees)
        if config.rank_count() > 1:  # now, since the ranks may not all have a question left to ask
            whole()
        spans = [(0, size) for size in (self.forest.roots, *self.sizes)]
        return lambda: nullcontext(whole()), lambda: nullcontext([Piece(whole(), spans)])

    @contextmanager
    def _lent_trees(self) -> Iterator[Trees]:
        spread = {name: one for name, one in self.arrays.items() if one.is_spread}
        arrays: dict[ArrayName, Any] = {
            n: x.read() for n, x in self.arrays.items() if n not in spread
        }
        with lending.lent([(one, one.runs()) for one in spread.values()], Mode.READ) as shares:
            peers = lending.peers()
            arrays |= {name: Spread(own, peers) for name, own in zip(spread, shares, strict=True)}
            yield Trees.of(self.forest, arrays)

    def _distinct(self, depths: Sequence[int]) -> int:
        axes = [self.forest.format.order[depth] for depth in depths]
        shape = tuple(self.forest.shape[axis] for axis in axes)
        parts = self.own_entries(None, lambda x: EntryList([x.columns[a] for a in axes], x.values))
        forest = Forest.uncut(shape, fitted(COO, shape))  # type: ignore[arg-type]
        return building.from_parts(Blueprint(forest, _MARK), parts).sizes[-1]


def _range_of(name: Name, spans: Sequence[PositionSpan]) -> PositionSpan:
    """Of an array, given a piece's spans."""
    if name is None or name[1] == "crd":
        return spans[name[0] + 1 if name else -1]
    return spans[name[0]][0], spans[name[0]][1] + 1
