"""All that planning may ask of a sparse pattern."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from distal_legate.notation.distribution import Layout
from distal_legate.notation.dtypes import Array
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Home
from distal_legate.storage.sparse.entries import BATCH
from distal_legate.storage.sparse.homes import owned
from distal_legate.storage.sparse.pieces import Piece, spans_above
from distal_legate.storage.sparse.shares import ALONE, Peers, bisected, own_parts
from distal_legate.storage.sparse.trees import Forest, LevelBox, PositionSpan, Trees, Window
from distal_legate.storage.storage import Name

Answer = TypeVar("Answer")

#: A pattern keeps this many answers, if they took the other ranks or a pass over it.
_MOST_KEPT = 32
#: Coordinates are marked in a table, and not sorted, if it has at most this many places for each.
_PLACES_PER_MARK = 16


@dataclass(frozen=True, eq=False)
class Summary:
    """Questions come in batches, and an answer's size follows the question and not the pattern.

    Each rank works out its part of an answer from its own ranges, so all must ask the same.
    """

    forest: Forest
    #: The positions at each level.
    sizes: list[int]
    peers: Peers
    #: Of the arrays that lie on particular ranks already.
    homes: Mapping[Name, Home]
    #: These two lend the arrays, one loan at a time.
    trees: Callable[[], AbstractContextManager[Trees]]
    pieces: Callable[[], AbstractContextManager[list[Piece]]]
    #: The same entries in another forest.
    repacked: "Callable[[Forest], Summary]"
    #: How many different coordinates the values have at some levels.
    distinct: Callable[[Sequence[int]], int]
    #: The pattern's own, from the least recently used on.
    answers: dict[Hashable, Any]

    def windows(self, boxes: Sequence[LevelBox]) -> list[Window]:
        """The positions that each box covers. All may leave out the same lowest levels."""

        def answer(trees: Trees) -> list[Window]:
            return trees.windows(list(map(self.forest.root_at, boxes)), boxes)

        if self.peers is not ALONE and boxes:
            return self._kept(("windows", *map(tuple, boxes)), answer)
        return self._asked(answer) if boxes else []

    def owned(self, layout: Layout) -> list[Window]:
        """The positions that each point of a distribution has."""
        return self._kept(layout, lambda trees: owned(trees, layout))

    def counts(self, windows: Sequence[Window], boxes: Sequence[LevelBox]) -> list[int]:
        """The values that each box stores, given its window."""
        counts = [len(range(*window.spans[-1])) for window in windows]
        if rough := [at for at, window in enumerate(windows) if counts[at] and not window.is_exact]:
            asked = tuple((windows[at].spans[-1], tuple(boxes[at])) for at in rough)
            found = self._remembered(("counts", asked), lambda: self._counted(asked))
            for at, count in zip(rough, found, strict=True):
                counts[at] = count
        return counts

    def bounds(self, windows: Sequence[Window]) -> Boxes:
        """Level by level, a range around the coordinates in each window. None may be empty."""

        def answer(trees: Trees) -> Boxes:
            whole = Boxes.whole(self.forest.extents, len(windows))
            least, ends = whole.hi, whole.lo
            for depth, (extent, _, crd) in enumerate(trees.arrays):
                if crd is None:
                    least[:, depth], ends[:, depth] = 0, extent
                    continue
                for row, window in enumerate(windows):
                    for part in own_parts(crd, *window.spans[depth]):
                        least[row, depth] = min(least[row, depth], part.min())
                        ends[row, depth] = max(ends[row, depth], part.max() + 1)
            lows, highs = zip(*self.peers.all_gather((least, ends)), strict=True)
            return Boxes(np.min(lows, axis=0), np.max(highs, axis=0))

        return self._kept(("bounds", *(tuple(window.spans) for window in windows)), answer)

    def touched(self, depth: int, asked: Sequence[tuple[PositionSpan, range]]) -> list[Array]:
        """For ranges of a level, the different coordinates that this rank has there, in order.

        Each range comes with coordinates to leave out.
        """

        def answer(trees: Trees) -> list[Array]:
            crd, dtype = trees.arrays[depth].crd, self.forest.dtype_of((depth, "crd"))
            extent = self.forest.extents[depth]
            return [
                _different(list(own_parts(crd, *span)), skipped, extent).astype(dtype)
                for span, skipped in asked
            ]

        return self._kept(("touched", depth, *asked), answer)

    def keys(self, depth: int, ordinals: Ints) -> Ints:
        """The coordinates, down to a level, of the nodes that have these places in their order."""

        def answer(trees: Trees) -> Ints:
            if self.forest.roots == 1:
                return trees.keys(depth, ordinals)
            return _keys_among_trees(trees, depth, ordinals)

        if not len(ordinals):
            return np.zeros((0, depth + 1), np.int64)
        return self._kept(("keys", depth, ordinals.tobytes()), answer)

    def at(self, positions: Ints) -> Ints:
        """The coordinates of some of the values, with a row for each axis."""
        levels = self._asked(lambda trees: trees.keys(len(self.sizes) - 1, positions)).T
        return levels[np.argsort(self.forest.format.order)]

    def spans_above(self, runs: Sequence[PositionSpan]) -> list[list[PositionSpan]]:
        """For each run of values, the range of its roots and of its nodes at each level."""
        return self._kept(("above", *runs), lambda trees: spans_above(trees, runs)) if runs else []

    def _asked(self, answer: Callable[[Trees], Answer]) -> Answer:
        with self.trees() as trees:
            return answer(trees)

    def _kept(self, question: Hashable, answer: Callable[[Trees], Answer]) -> Answer:
        return self._remembered(question, lambda: self._asked(answer))

    def _remembered(self, question: Hashable, answer: Callable[[], Answer]) -> Answer:
        """What this rank answered alone is kept apart, since it may be the only one that asked."""
        key, answers = (question, self.peers is ALONE), self.answers
        found: Answer = answers.pop(key) if key in answers else answer()
        answers[key] = found
        if len(answers) > _MOST_KEPT:
            del answers[next(iter(answers))]
        return found

    def _counted(self, asked: Sequence[tuple[PositionSpan, LevelBox]]) -> list[int]:
        counts = np.zeros(len(asked), np.int64)
        with self.pieces() as pieces:
            for piece in pieces:
                for row, ((lo, hi), box) in enumerate(asked):
                    counts[row] += piece.trees.count(max(lo, piece.start), min(hi, piece.stop), box)
        return list(map(int, self.peers.total(counts)))


def _different(parts: Sequence[Array], skipped: range, extent: int) -> Array:
    batches = (part[lo : lo + BATCH] for part in parts for lo in range(0, len(part), BATCH))
    kept = (one[(one < skipped.start) | (one >= skipped.stop)] for one in batches)
    if extent > _PLACES_PER_MARK * sum(map(len, parts)):
        return np.unique(np.concatenate([np.zeros(0, np.int32), *kept]))
    is_marked = np.zeros(extent, bool)
    for coordinates in kept:
        is_marked[coordinates] = True
    return np.flatnonzero(is_marked)


def _keys_among_trees(trees: Trees, depth: int, ordinals: Ints) -> Ints:
    """The trees' nodes interleave. A key is the greatest that so few nodes come before."""
    ordinals, back = np.unique(ordinals, return_inverse=True)
    keys, roots = np.zeros((len(ordinals), depth + 1), np.int64), trees.forest.roots

    def positions(rows: Ints) -> Ints:
        """Summed over the trees, where each key is or would be."""
        boxes = [[range(c, c + 1) for c in key] for key in rows.tolist() for _ in range(roots)]
        windows = trees.windows([*range(roots)] * len(rows), boxes)
        totals: Ints = np.reshape([one.spans[depth][0] for one in windows], (-1, roots)).sum(axis=1)
        return totals

    wanted = ordinals + positions(keys[:1])
    for level, extent in enumerate(trees.forest.extents[: depth + 1]):

        def is_reached(rows: Ints, coordinates: Ints, level: int = level) -> Any:
            tried = keys[rows]
            tried[:, level] = coordinates
            return positions(tried) <= wanted[rows]

        keys[:, level] = (
            bisected(np.ones_like(wanted), np.full_like(wanted, extent), is_reached) - 1
        )
    return keys[back]
