"""Pairs of a sparse tensor. They go to the processes that have their entries, a batch at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.runtime import collectives, exchange
from distal_legate.runtime.sparse import pages
from distal_legate.runtime.sparse.vectors import Run, runs_of
from distal_legate.storage.boxes import Ints
from distal_legate.storage.sparse.entries import BATCH, EntryList
from distal_legate.storage.sparse.pieces import Piece
from distal_legate.storage.sparse.shares import bisected
from distal_legate.storage.sparse.trees import Forest
from distal_legate.tensor.pairs.numbering import Pairs, combined, coordinates_of, ranks_of
from distal_legate.tensor.stored import sparse_home

_PURPOSE = "reading pairs of a sparse tensor"


def write(tensor: Any, ranks: Ints, values: NDArray[Any], *, add: bool) -> None:
    shape, parts = tensor.shape, []
    for pairs in EntryList([ranks], values).batches():
        entries = EntryList(coordinates_of(pairs.columns[0], shape), pairs.values)
        parts.append(pages.copy_of(entries, shape))
    tensor.contents.update(parts, keeps_last=not add)


def read(tensor: Any, ranks: Ints) -> NDArray[Any]:
    result, contents = np.zeros(len(ranks), tensor.dtype), tensor.contents
    if not contents.nnz:
        return result
    forest, runs = contents.forest, contents.pattern.runs(contents.values)
    starts = contents.pattern.summary().at(np.array([run.lo for run in runs]))
    firsts, longest = _keys(forest, list(starts)), max(collectives.all_gather(_PURPOSE, len(ranks)))
    with contents.pieces(runs) as pieces:
        for lo in range(0, longest, BATCH):
            keys = _keys(forest, coordinates_of(ranks[lo : lo + BATCH], tensor.shape))
            owners = _owners(runs, firsts, keys)
            rows = [np.flatnonzero(owners == rank) for rank in range(exchange.rank_count())]
            asked = collectives.all_to_all(_PURPOSE, [keys[:, own] for own in rows])
            found = [_values_at(pieces, some, tensor.dtype) for some in asked]
            for own, values in zip(rows, collectives.all_to_all(_PURPOSE, found), strict=True):
                result[lo + own] = values
    return result


def local(tensor: Any) -> Pairs:
    with tensor.contents.pieces(runs_of(sparse_home(tensor).originals)) as pieces:
        count, done = sum(piece.stop - piece.start for piece in pieces), 0
        ranks, values = np.empty(count, np.int64), np.empty(count, tensor.dtype)
        for batch in (batch for piece in pieces for batch in piece.batches()):
            rows = slice(done, done := done + len(batch))
            ranks[rows], values[rows] = ranks_of(batch.columns, tensor.shape), batch.values
    return combined(ranks, values)


def _keys(forest: Forest, coordinates: list[Ints]) -> Ints:
    """A row for the roots, and one for each level."""
    levels = [coordinates[axis] for axis in forest.format.order]
    return np.stack([forest.root_of(levels), *levels])


def _owners(runs: list[Run], firsts: Ints, keys: Ints) -> Ints:
    """The process whose run would have each key, given the first key of each run."""

    def has_begun(rows: Ints, run: Ints) -> Any:
        ahead = keys[:, rows] - firsts[:, run]
        return ahead[np.argmax(ahead != 0, axis=0), np.arange(len(rows))] >= 0

    after_first = np.ones(keys.shape[1], np.int64)
    following = bisected(after_first, after_first * len(runs), has_begun)
    return np.array([run.rank for run in runs])[following - 1]


def _values_at(pieces: list[Piece], keys: Ints, dtype: Any) -> NDArray[Any]:
    values = np.zeros(keys.shape[1], dtype)
    for piece in pieces:
        assert piece.values is not None
        rows, positions = piece.find(keys[0], list(keys[1:]))
        values[rows] = piece.values[positions]
    return values
