"""Sorts one rank's entries and combines their duplicates, in little more memory than they take.

One pass counts the entries for each bucket of keys, and a second copies them there. Each bucket is
then sorted in the cache. The cores share all three.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves.accuracy import drifts, wide_dtype
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.llvm.tape import Entry, Recorder
from distal_legate.leaves.sparse import sorting
from distal_legate.leaves.sparse.sorting import Findings, Sort, Step
from distal_legate.leaves.sparse.whole.structure import StartsRecord
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.runtime import config
from distal_legate.runtime.sparse import pages
from distal_legate.runtime.sparse.cores import cores_for, kernel_for
from distal_legate.runtime.team import Phases
from distal_legate.storage.boxes import Ints
from distal_legate.storage.sparse.entries import EntryList

#: NumPy sorts up to this many entries, in less time than it takes to call generated loops.
_FEW = 1 << 11
#: The entries that a bucket should have, and the most that it may.
_BUCKET, _LONGEST_BUCKET = 1 << 14, 1 << 16
#: With more buckets, the lines that are being written no longer stay in the cache.
_MOST_BUCKET_BITS = 11
_WORTH_A_CORE = 1 << 17
_NATIVE = np.dtype(np.int32), np.dtype(np.int64)


class OutsideError(ValueError):
    """A coordinate is not inside its extent. The lists are as they were given."""


def sorted_entries(
    parts: list[EntryList], extents: Sequence[int], dtype: DType, *, keeps_last: bool = False
) -> EntryList:
    """New arrays with the entries of all parts, in order and each once.

    Duplicates add up, unless the last is kept. `dtype` is not a half. The list is emptied as it is
    read, so a part that nothing else holds gives its memory to the result.
    """
    if sum(map(len, parts)) <= _FEW:
        return _few_sorted(parts, extents, dtype, keeps_last)
    return _Sorter(extents, dtype, keeps_last).sorted(parts)


def row_starts(rows: Array, extent: int, dtype: DType) -> Array:
    """Where each row begins and the last ends, given the entries' rows, which are in order."""
    if len(rows) + extent <= _FEW:
        return np.searchsorted(rows, np.arange(extent + 1)).astype(dtype)
    rows, pos = np.ascontiguousarray(rows), np.empty(extent + 1, dtype)
    pos[0] = 0
    cores = cores_for((len(rows) + extent) / 2)
    record = StartsRecord(address(rows), len(rows), extent, address(pos))
    kernel_for("starts", rows.dtype, 8 * dtype.itemsize).run(cores, record)
    return pos


def _few_sorted(
    parts: list[EntryList], extents: Sequence[int], dtype: DType, keeps_last: bool
) -> EntryList:
    nothing = EntryList([np.zeros(0, np.int64)] * len(extents), np.zeros(0, dtype))
    entries = EntryList.joined([_native(part, dtype) for part in parts] or [nothing])
    pairs = list(zip(entries.columns, extents, strict=True))
    if len(entries) and any(c.min() < 0 or c.max() >= extent for c, extent in pairs):
        raise OutsideError
    parts.clear()
    order = np.lexsort(entries.columns[::-1])
    columns = [column[order].astype(coordinate_dtype(n), copy=False) for column, n in pairs]
    values, is_tie = entries.values[order], np.all([c[1:] == c[:-1] for c in columns], axis=0)
    if not is_tie.any():
        return EntryList(columns, values)
    firsts = np.flatnonzero(np.append(True, ~is_tie))
    if keeps_last:
        values = values[np.append(firsts[1:], len(values)) - 1]
    else:
        with np.errstate(all="ignore"):
            wide = wide_dtype(dtype) if drifts(dtype) else dtype
            values = np.add.reduceat(values, firsts, dtype=wide).astype(dtype, copy=False)
    return EntryList([column[firsts] for column in columns], values)


def _native(part: EntryList, dtype: DType) -> EntryList:
    """In the types that the loops read."""
    columns = [c if c.dtype in _NATIVE else c.astype(np.int64) for c in part.columns]
    return EntryList(columns, part.values.astype(dtype, copy=False))


class _Call(NamedTuple):
    step: Step
    record: Sequence[int]
    lists: Sequence[EntryList]
    leading: int = 0


class _Survey(NamedTuple):
    is_sorted: bool
    has_ties: bool
    #: For each word of the keys.
    least: Ints
    greatest: Ints


class _Sorter:
    def __init__(self, extents: Sequence[int], dtype: DType, keeps_last: bool) -> None:
        self._extents, self._dtype, self._keeps_last = extents, dtype, keeps_last
        self._widths = sorting.widths_of(extents)
        self._words = sorting.words_of(self._widths)

    def sorted(self, parts: list[EntryList]) -> EntryList:
        count, is_one = sum(map(len, parts)), len(parts) == 1
        lanes = _in_lanes([_native(part, self._dtype) for part in parts])
        survey = self._survey(lanes)
        parts.clear()
        new: Any = np.empty if is_one else pages.in_order if survey.is_sorted else pages.zeros
        columns = [new(count, coordinate_dtype(extent)) for extent in self._extents]
        entries = EntryList(columns, new(count, self._dtype))
        if not survey.is_sorted:
            return self._finished(entries, self._bucketed(lanes, survey, entries), _LONGEST_BUCKET)
        start = 0
        for lane in lanes:
            while lane:
                for into, array in zip(entries.arrays, (part := lane.pop(0)).arrays, strict=True):
                    into[start : start + len(part)] = array
                start += len(part)
        return self._finished(entries, np.array([0, count]), 0) if survey.has_ties else entries

    def _survey(self, lanes: list[list[EntryList]]) -> _Survey:
        parts, width = [part for lane in lanes for part in lane], len(Findings._fields)
        table = np.zeros((len(parts), width + 2 * (self._words[-1] + 1)), np.int64)
        rows = map(address, table)
        self._run([[_Call(Step.SURVEY, (len(x), next(rows)), [x]) for x in lane] for lane in lanes])
        found, joints = Findings(*table[:, :width].sum(axis=0)), list(pairwise(parts))
        if found.outside:
            raise OutsideError
        return _Survey(
            not found.falls and all(a.key(-1) <= b.key(0) for a, b in joints),
            found.ties or any(a.key(-1) == b.key(0) for a, b in joints),
            table[:, width::2].min(axis=0),
            table[:, width + 1 :: 2].max(axis=0),
        )

    def _bucketed(self, lanes: list[list[EntryList]], survey: _Survey, into: EntryList) -> Ints:
        """Move the entries to buckets that are short or in order, and give the edges of those."""
        leading = int(np.argmax(survey.least < survey.greatest))
        least, spread = int(survey.least[leading]), int((survey.greatest - survey.least)[leading])
        bits = min((len(into) // _BUCKET).bit_length() + 1, _MOST_BUCKET_BITS)
        shift = max(spread.bit_length() - bits, 0)
        table = np.zeros((len(lanes), (spread >> shift) + 1), np.int64)

        def call(step: Step, lane: int, *lists: EntryList) -> _Call:
            return _Call(step, (len(lists[0]), least, shift, address(table[lane])), lists, leading)

        self._run([[call(Step.COUNT, n, part) for part in lane] for n, lane in enumerate(lanes)])
        edges = np.append(0, table.sum(axis=0).cumsum())
        table[...] = edges[:-1] + table.cumsum(axis=0) - table
        while any(lanes):  # a part of each lane at a time, which can then be freed
            busy = [number for number, lane in enumerate(lanes) if lane]
            self._run([[call(Step.SCATTER, n, lanes[n].pop(0), into)] for n in busy])
        finer = [edges]
        for at in np.flatnonzero(np.diff(edges) > _LONGEST_BUCKET):
            bucket = into[edges[at] : edges[at + 1]]
            if not (own := self._survey(_in_lanes([bucket]))).is_sorted:
                copies = _in_lanes([pages.copy_of(part) for part in bucket.batches(_WORTH_A_CORE)])
                for array in bucket.arrays:
                    pages.release(array)
                finer.append(edges[at] + self._bucketed(copies, own, bucket))
        return np.unique(np.concatenate(finer))

    def _finished(self, entries: EntryList, edges: Ints, longest: int) -> EntryList:
        """Buckets of more than `longest` entries are in order."""
        longest, lanes = min(longest, int(np.diff(edges).max())), _lanes_for(len(entries))
        cuts = np.unique(np.searchsorted(edges, np.arange(lanes + 1) * len(entries) // lanes))
        size = 2 * longest * sorting.record_bytes(self._words, self._dtype.itemsize)
        scratch = np.empty((len(cuts) - 1, size + (4 << sorting.MOST_DIGIT_BITS)), np.uint8)
        ends, calls = np.zeros(len(scratch), np.int64), []
        for lane, (first, last) in enumerate(pairwise(cuts.tolist())):
            buckets, room = (address(edges[first:]), last - first, longest), address(scratch[lane])
            record = sorting.FinishRecord(*buckets, room, room + size, address(ends[lane:]))
            calls.append([_Call(Step.FINISH, record, [entries])])
        self._run(calls)
        count = 0
        for start, end in zip(edges[cuts[:-1]].tolist(), ends.tolist(), strict=True):
            for array in entries.arrays if start > count else ():
                array[count : count + end - start] = array[start:end]
            count += end - start
        *columns, values = (_shortened(array, count) for array in entries.arrays)
        return EntryList(columns, values)

    def _run(self, lanes: Sequence[Sequence[_Call]]) -> None:
        """The lanes run side by side, and the calls of each in order."""
        tapes = []
        for calls in lanes:
            tape = Recorder()
            for call in calls:
                arrays = (array for entries in call.lists for array in entries.arrays)
                places = (word for array in arrays for word in (address(array), array.strides[0]))
                table = np.array([*call.record, *self._widths, *self._extents, *places], np.int64)
                tape.call(self._loops(call), [address(table)], table)
            tapes.append(tape.finish())
        Phases([tapes], 0, may_start=False).run(())

    def _loops(self, call: _Call) -> Entry:
        """What a step does not look at is left out of its key, so that fewer are compiled."""
        sizes = tuple(tuple(column.itemsize for column in x.columns) for x in call.lists)
        keeps_last = self._keeps_last and call.step is Step.FINISH
        dtype = self._dtype if call.step in (Step.SCATTER, Step.FINISH) else np.dtype(np.uint8)
        kernel = Sort(call.step, self._words, sizes, call.leading, keeps_last)
        return native("sparse.generators.sorting", dtype, host(), kernel)


def _lanes_for(count: int) -> int:
    return min(config.hardware().direct.processors, max(count // _WORTH_A_CORE, 1))


def _in_lanes(parts: Sequence[EntryList]) -> list[list[EntryList]]:
    """Even shares for the cores, in order."""
    count = sum(map(len, parts))
    lanes = [list[EntryList]() for _ in range(_lanes_for(count))]
    share, done = -(-count // len(lanes)), 0
    for part in parts:
        start = 0
        while start < len(part):
            lanes[done // share].append(taken := part[start : start + share - done % share])
            start, done = start + len(taken), done + len(taken)
    return lanes


def _shortened(array: Array, count: int) -> Array:
    if array.base is None:
        array.resize(count, refcheck=False)
        return array
    pages.release(array[count:])
    return array[:count]
