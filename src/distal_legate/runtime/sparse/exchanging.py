"""Sends each entry to the rank that will sort it, a batch at a time.

A sample of the keys cuts their order into even ranges, one for each rank. Each batch is sorted, and
so falls into a run for each rank.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.runtime import collectives, config, exchange
from distal_legate.runtime.sparse import pages
from distal_legate.runtime.sparse.sorting import sorted_entries
from distal_legate.storage.sparse.entries import BATCH, EntryList, Key
from distal_legate.storage.sparse.packing import key_extents, keyed
from distal_legate.storage.sparse.trees import Forest

#: This many samples for each rank make the ranges even to within a few parts in a hundred.
_SAMPLES, _MOST_SAMPLES = 1 << 12, 1 << 18
#: A batch grows with the ranks, so that each gets about this many entries of it or more.
_LEAST_RUN = 1 << 12
_PURPOSE = "sorting the entries of a sparse tensor"


def exchanged(
    forest: Forest, lists: Sequence[list[EntryList]], total: int, dtype: DType, *, keeps_last: bool
) -> list[EntryList]:
    """This rank's range of all `total` entries, with the columns of their keys.

    The parts are in the order of the lists, and then of the ranks. The lists are emptied.
    """
    size = max(BATCH, _LEAST_RUN * config.rank_count())
    batches: dict[int, tuple[int, EntryList]] = {}
    for at, parts in enumerate(lists):
        own = ((at, batch) for part in parts for batch in part.batches(size))
        batches |= enumerate(own, start=len(batches))
        parts.clear()
    splitters, rounds = _splitters(forest, [batch for _, batch in batches.values()], total)
    # In their own order, all ranks' batches might go to one rank before it has sent any.
    rank, received = exchange.rank(), {}
    for number in np.random.default_rng(rank).permutation(rounds).tolist():
        at, *given = batches.pop(number, (0,))
        given = [keyed(forest, batch) for batch in given]
        run = sorted_entries(given, key_extents(forest), dtype, keeps_last=keeps_last)
        edges = [bisect_left(range(len(run)), key, key=run.key) for key in splitters]
        outgoing = [((at, rank, number), run[lo:hi]) for lo, hi in pairwise([0, *edges, len(run)])]
        for place, part in collectives.all_to_all(_PURPOSE, outgoing):
            if len(part):
                received[place] = pages.copy_of(part)
    return [received[key] for key in sorted(received)]


def _splitters(forest: Forest, batches: Sequence[EntryList], total: int) -> tuple[list[Key], int]:
    """The first key of each rank after the first, and the most batches that any rank has."""
    ranks, numbers = config.rank_count(), np.random.default_rng(exchange.rank())
    share, samples = min(_SAMPLES * ranks, _MOST_SAMPLES) / total, []
    for batch in batches:
        rows = numbers.integers(len(batch), size=int(len(batch) * share) + 1)
        samples.append(np.array(keyed(forest, batch[rows]).columns, np.int64))
    everyones = collectives.all_gather(_PURPOSE, samples)
    keys = np.concatenate([one for own in everyones for one in own], axis=1)
    chosen = np.lexsort(keys[::-1])[np.arange(1, ranks) * keys.shape[1] // ranks]
    return list(map(tuple, keys[:, chosen].T.tolist())), max(map(len, everyones))
