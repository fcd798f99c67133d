"""Builds the arrays of coordinate trees from entries that are in order, each once.

The entries may be one of several lists that follow one another. Given where the lists before it
end, each makes its own range of every array.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.levels import last_sharing
from distal_legate.storage.sparse.entries import BATCH, EntryList, Key
from distal_legate.storage.sparse.shares import Share
from distal_legate.storage.sparse.trees import Forest, PositionSpan
from distal_legate.storage.storage import Name

#: Which entries begin a node: a mask, or `...` if all do.
_Beginnings: TypeAlias = Any


class Progress(NamedTuple):
    """Where some entries end."""

    #: Of the last, if there are any.
    key: Key | None
    #: How many nodes they reach at each level.
    nodes: tuple[int, ...]

    @classmethod
    def at_start(cls, forest: Forest) -> "Progress":
        return cls(None, (0,) * len(forest.levels))

    def positions(self, forest: Forest) -> list[int]:
        """Those of the last entry's root, and of its node at each level."""
        if self.key is None:
            return [-1] * (len(self.nodes) + 1)
        root, *coordinates = self.key if forest.roots > 1 else (0, *self.key)
        path, levels = [root], zip(forest.levels, forest.extents, strict=True)
        for (level, extent), coordinate, count in zip(levels, coordinates, self.nodes, strict=True):
            path.append(path[-1] * extent + coordinate if level.is_full else count - 1)
        return path

    def sizes(self, forest: Forest) -> list[int]:
        """The positions at each level, if no entries follow."""
        sizes = [forest.roots]
        for level, extent, count in zip(forest.levels, forest.extents, self.nodes, strict=True):
            sizes.append(sizes[-1] * extent if level.is_full else count)
        return sizes[1:]


def key_extents(forest: Forest) -> tuple[int, ...]:
    """Entries are ordered by their tree, if there are several, and then level by level."""
    return (forest.roots, *forest.extents) if forest.roots > 1 else forest.extents


def keyed(forest: Forest, entries: EntryList) -> EntryList:
    """With those columns, in place of one for each axis."""
    columns = [entries.columns[axis] for axis in forest.format.order]
    if forest.roots == 1:
        return EntryList(columns, entries.values)
    roots = np.empty(len(entries), np.int32)
    for lo in range(0, len(roots), BATCH):
        part = [column[lo : lo + BATCH].astype(np.int64) for column in columns]
        roots[lo : lo + BATCH] = forest.root_of(part)
    return EntryList([roots, *columns], entries.values)


def counted(forest: Forest, entries: EntryList, before: Progress) -> Progress:
    """Where the entries end."""
    for _, _, _, after in _batches(forest, entries, before):
        before = after
    return before


def spans_of(
    forest: Forest, before: Progress, after: Progress, *, is_last: bool
) -> dict[Name, PositionSpan]:
    """The range of each array that is made by the entries between two places."""
    first, last, spans = before.positions(forest), after.positions(forest), {}
    for name in (*forest.array_names, None):
        depth, array = name or (len(forest.levels) - 1, "crd")
        at = depth + 1 if array == "crd" else depth
        end = forest.length_of(name, after.sizes(forest)) if is_last else last[at] + 1
        spans[name] = first[at] + 1, end
    return spans


def packed(
    forest: Forest,
    entries: EntryList,
    before: Progress,
    spans: dict[Name, PositionSpan],
    zeros: Callable[[int, DType], Array],
) -> dict[Name, Share]:
    """Those ranges of the arrays. A column that is one of them already is not copied."""
    levels, columns = forest.levels, entries.columns[forest.roots > 1 :]
    ready: dict[Name, Array] = {}
    for depth, level in enumerate(levels):
        if not level.is_full and last_sharing(levels, depth) == len(levels) - 1:
            ready |= {(depth, "crd"): columns[depth], None: entries.values}
    shares = {}
    for name, (lo, hi) in spans.items():
        dtype = forest.dtype_of(name) if name else entries.values.dtype
        shares[name] = Share(lo, ready[name] if name in ready else zeros(hi - lo, dtype))
    unfilled, end = {name: shares[name] for name in shares if name not in ready}, before
    for batch, beginnings, start, after in _batches(forest, entries, before):
        _fill(forest, batch, beginnings, start.positions(forest), unfilled)
        end = after
    for depth, array in forest.array_names:
        if array == "pos":
            pos, last_parent = shares[depth, array], end.positions(forest)[depth]
            pos[last_parent + 1 : last_parent + 2][...] = end.nodes[depth]
            if not depth or levels[depth - 1].is_full:
                _fill_forward(pos.array)
    return shares


def _batches(
    forest: Forest, entries: EntryList, before: Progress
) -> Iterator[tuple[EntryList, list[_Beginnings], Progress, Progress]]:
    """With the entries that begin a root and a node of each level, and where it starts and ends."""
    levels = forest.levels
    for batch in entries.batches():
        differs = np.zeros(len(batch), bool)
        differs[0] = before.key is None
        so_far: list[_Beginnings] = [] if forest.roots > 1 else [differs]
        for at, column in enumerate(batch.columns[:-1]):
            differs = differs.copy()
            differs[1:] |= column[1:] != column[:-1]
            differs[0] |= before.key is not None and column[0] != before.key[at]
            so_far.append(differs)
        so_far.append(...)
        begins = [so_far[last_sharing(levels, depth) + 1] for depth in range(len(levels))]
        counts = (len(batch) if one is ... else int(np.count_nonzero(one)) for one in begins)
        after = Progress(batch.key(-1), tuple(map(sum, zip(before.nodes, counts, strict=True))))
        yield batch, [so_far[0], *begins], before, after
        before = after


def _fill(
    forest: Forest,
    batch: EntryList,
    beginnings: list[_Beginnings],
    last: list[int],
    shares: dict[Name, Share],
) -> None:
    """Of `pos` it writes only the start of each run of equal elements."""
    above, *below = beginnings
    roots, columns = batch.columns[0], batch.columns[forest.roots > 1 :]
    # The positions of the nodes that begin in this batch, at the level above.
    parents = roots[above].astype(np.int64) if forest.roots > 1 else np.zeros(int(above[0]), int)
    for depth, (level, begins) in enumerate(zip(forest.levels, below, strict=True)):
        crd, first = columns[depth][begins], last[depth + 1] + 1
        if share := shares.get((depth, "crd")):
            share[first : first + len(crd)][...] = crd
        if level.is_full:
            parent = np.append(last[depth], parents)[np.cumsum(above[begins])]
            parents = parent * forest.extents[depth] + crd
        elif not level.shares_positions:
            pos, earlier = shares[depth, "pos"], np.append(last[depth], parents)[:-1]
            pos.array[earlier + 1 - pos.start] = first + np.flatnonzero(above[begins])
            if begins is ...:
                return
            parents = np.arange(first, first + len(crd))
        above = begins
    shares[None].array[parents - shares[None].start] = batch.values


def _fill_forward(pos: Array) -> None:
    for lo in range(0, len(pos), BATCH):
        np.maximum.accumulate(part := pos[lo : lo + BATCH + 1], out=part)
