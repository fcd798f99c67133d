"""Makes a sparse tensor's arrays from its entries. On several ranks, none holds more than its part.

Each rank sorts one range of the keys, and makes its range of every array. Those then move to the
points that own them.
"""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from distal_legate.notation.distribution import Layout
from distal_legate.notation.dtypes import Array, DType, working_dtype
from distal_legate.notation.formats import CSR
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.planning import placement
from distal_legate.planning.launches import Mode
from distal_legate.runtime import collectives, config, exchange, execution, pool
from distal_legate.runtime.contents import host_limit
from distal_legate.runtime.sparse import lending, pages
from distal_legate.runtime.sparse.exchanging import exchanged
from distal_legate.runtime.sparse.sorting import OutsideError, row_starts, sorted_entries
from distal_legate.runtime.sparse.vectors import Vector, in_turns
from distal_legate.storage.homes import Home
from distal_legate.storage.sparse import packing
from distal_legate.storage.sparse.entries import EntryList, outside
from distal_legate.storage.sparse.homes import homes_for
from distal_legate.storage.sparse.packing import Progress, key_extents, keyed
from distal_legate.storage.sparse.shares import Share, Spread
from distal_legate.storage.sparse.trees import Forest, PositionSpan, Trees
from distal_legate.storage.storage import Name

#: The most elements of an array that go from one rank to another at a time.
_MOVED_AT_ONCE = 1 << 17
_PURPOSE = "building a sparse tensor"


class Blueprint(NamedTuple):
    """What is built."""

    forest: Forest
    dtype: DType
    #: With none, it is shared out evenly.
    layout: Layout | None = None
    #: Whether the last of some duplicates replaces the others. Otherwise they add up.
    keeps_last: bool = False
    #: If it turns out to have this many values, its pattern is known, and only they are wanted.
    known_size: int | None = None


class Built(NamedTuple):
    #: The positions at each level.
    sizes: list[int]
    vectors: dict[Name, Vector]


def is_held_whole(forest: Forest, dtype: DType, count: int) -> bool:
    """Whether every rank may as well have a tensor of this many entries on its host."""
    if config.rank_count() == 1 or not count:
        return True
    slots = Progress(None, (count,) * len(forest.levels)).sizes(forest)
    each = dtype.itemsize + sum(coordinate_dtype(extent).itemsize for extent in forest.shape)
    return max(count * each, 8 * max(slots)) <= host_limit()


def from_parts(wanted: Blueprint, *lists: list[EntryList]) -> Built:
    """From each rank's own entries, in lists that are emptied as they are read.

    Duplicates count as given in the order of the lists, and within each in that of the ranks.
    """
    forest, order = wanted.forest, wanted.forest.format.order
    if config.rank_count() == 1:
        return from_all(wanted, [parts.pop(0) for parts in lists for _ in range(len(parts))])
    with exchange.failing_together():
        by_level = ([x.columns[axis] for axis in order] for parts in lists for x in parts)
        if error := _outside(forest, by_level):
            raise error
    total = sum(collectives.all_gather(_PURPOSE, sum(len(x) for parts in lists for x in parts)))
    if is_held_whole(forest, wanted.dtype, total):
        by_list = zip(*collectives.all_gather(_PURPOSE, lists), strict=True)
        return from_all(wanted, [x for by_rank in by_list for parts in by_rank for x in parts])
    dtype = working_dtype(wanted.dtype)
    received = exchanged(forest, lists, total, dtype, keeps_last=wanted.keeps_last)
    return from_shares(wanted, _own_shares(wanted, received))


def from_all(wanted: Blueprint, parts: list[EntryList]) -> Built:
    """On the host, from all the entries. The list is emptied as it is read."""
    forest, zeros = wanted.forest, np.zeros if len(parts) < 2 else pages.zeros
    parts[:] = (keyed(forest, part) for part in parts)
    try:
        entries = _sorted(wanted, parts)
    except OutsideError as error:
        raise _outside(forest, (x.columns[forest.roots > 1 :] for x in parts)) or error from None
    if forest.roots == 1 and forest.levels == CSR.levels:
        return _in_rows(forest, entries)
    end = packing.counted(forest, entries, start := Progress.at_start(forest))
    spans = _checked(packing.spans_of(forest, start, end, is_last=True))
    shares = packing.packed(forest, entries, start, spans, zeros)
    return Built(end.sizes(forest), {name: Vector.of(one.array) for name, one in shares.items()})


def from_shares(wanted: Blueprint, shares: dict[Name, Share]) -> Built:
    """From one range of each array on each rank. Together they have every element once.

    The dictionary is emptied, and arrays from `pages` give back their memory, as they are read.
    """
    forest, peers = wanted.forest, lending.peers()
    spans = peers.all_gather({name: (share.start, share.stop) for name, share in shares.items()})
    lengths = {name: max(own[name][1] for own in spans) for name in shares}
    sizes = forest.sizes_of(lengths)
    if config.rank_count() == 1:
        return Built(sizes, {name: Vector.of(shares.pop(name).array) for name in list(shares)})
    spread = {name: Spread([share], peers) for name, share in shares.items() if name}
    homes = homes_for(Trees.of(forest, spread), sizes, wanted.layout, peers.hardware.processors)
    del spread
    names = [None] if sizes[-1] == wanted.known_size else [*forest.array_names, None]
    vectors = {name: Vector(lengths[name], shares[name].array.dtype) for name in names}
    need = sum(vector.unallocated_bytes(homes[name]) for name, vector in vectors.items())
    pool.check_room(need, f"A sparse tensor of {sizes[-1]:,} values")
    for name, vector in vectors.items():
        _settle(vector, homes[name], shares.pop(name), [own[name] for own in spans])
    return Built(sizes, vectors)


def _sorted(wanted: Blueprint, parts: list[EntryList]) -> EntryList:
    extents, dtype = key_extents(wanted.forest), wanted.dtype
    entries = sorted_entries(parts, extents, working_dtype(dtype), keeps_last=wanted.keeps_last)
    with np.errstate(over="ignore"):
        return EntryList(entries.columns, entries.values.astype(dtype, copy=False))


def _in_rows(forest: Forest, entries: EntryList) -> Built:
    """Compressed rows, all of whose arrays but one the sort has made."""
    (rows, crd), extent = entries.columns, forest.extents[0]
    _checked({(1, "pos"): (0, extent + 1)})
    pos = row_starts(rows, extent, forest.dtype_of((1, "pos")))
    arrays: dict[Name, Array] = {(1, "pos"): pos, (1, "crd"): crd, None: entries.values}
    return Built([extent, len(crd)], {name: Vector.of(one) for name, one in arrays.items()})


def _own_shares(wanted: Blueprint, received: list[EntryList]) -> dict[Name, Share]:
    """Given this rank's range of the keys."""
    forest, rank = wanted.forest, exchange.rank()
    with exchange.failing_together():
        entries = _sorted(wanted, received)
    lasts = collectives.all_gather(_PURPOSE, entries.key(-1) if len(entries) else None)
    previous = next(filter(None, reversed(lasts[:rank])), None)
    own = packing.counted(forest, entries, Progress.at_start(forest)._replace(key=previous))
    nodes = np.cumsum([[0] * len(own.nodes), *collectives.all_gather(_PURPOSE, own.nodes)], axis=0)
    before = Progress(previous, tuple(nodes[rank].tolist()))
    after = Progress(own.key, tuple(nodes[rank + 1].tolist()))
    with exchange.failing_together():
        spans = _checked(packing.spans_of(forest, before, after, is_last=rank + 1 == len(lasts)))
        return packing.packed(forest, entries, before, spans, pages.zeros)


def _settle(vector: Vector, home: Home, own: Share, spans: Sequence[PositionSpan]) -> None:
    """Fill a new vector from each rank's share."""
    if not vector.nbytes:
        return
    store, rank = vector.store(home, overwritten=True), exchange.rank()
    for turn in in_turns(vector.runs()):
        moves = {
            (sender, run.rank): range(max(lo, run.lo), min(hi, run.hi))
            for sender, (lo, hi) in enumerate(spans)
            for run in turn
            if lo < run.hi and run.lo < hi
        }
        with lending.lent([(vector, turn)], Mode.WRITE) as (tiles,):
            for done in range(0, max(map(len, moves.values())), _MOVED_AT_ONCE):
                now = {pair: all_[done : done + _MOVED_AT_ONCE] for pair, all_ in moves.items()}
                sent = (now.get((rank, to), range(0)) for to in range(len(spans)))
                outgoing = [own[one.start : one.stop] for one in sent]
                for sender, part in enumerate(collectives.all_to_all(_PURPOSE, outgoing)):
                    if positions := now.get((sender, rank)):
                        tiles[0][positions.start : positions.stop][...] = part
                for part in outgoing:
                    pages.release(part)
    execution.launch([placement.recall(home, 0), *placement.replicate(home, 0)], [store])


def _outside(forest: Forest, lists: Iterable[Sequence[Array]]) -> ValueError | None:
    """The error for a coordinate that is not inside the shape, given columns level by level."""
    for columns in lists:
        for axis, column in sorted(
            zip(forest.format.order, columns, strict=True), key=itemgetter(0)
        ):
            if error := outside(column, axis, forest.shape[axis]):
                return error
    return None


def _checked(spans: dict[Name, PositionSpan]) -> dict[Name, PositionSpan]:
    """Each position of a dense level takes a word below it."""
    longest = max(hi - lo for name, (lo, hi) in spans.items() if not name or name[1] == "pos")
    pool.check_result(8 * longest, "A dense level of this format")
    return spans
