"""The tables by which GETT fetches a block, and packs it a slice at a time between other tiles."""

import numpy as np

from distal_legate.leaves.dense.copying import Table, Walk
from distal_legate.leaves.dense.records import MOST_LINES, Tables, Transfer
from distal_legate.leaves.llvm.processor import LINE

#: A slice's lines wait in the first cache, and a stride may put all its rows in one set.
SLICE_BYTES = 32 * LINE


def transfer_record(
    walk: Walk, tables: Tables, *, copies: bool, far: str | None, depth: int
) -> int:
    """`far` is "source" or "target", if that side's lines are to be fetched ahead."""
    copy = walk.record(tables) if copies else 0
    if far is None:
        return tables.add(Transfer(copy, len(walk.outer), 0, 0, 0))
    within = _lines(walk, far)
    lines = np.add.outer(walk.outer[:, int(far == "target")], within).ravel()
    # The last tile takes a whole share, and goes on fetching for all of its depth.
    padded = tables.add(np.pad(lines, (0, MOST_LINES + depth), "edge"))
    return tables.add(Transfer(copy, len(walk.outer), padded, len(lines), len(within)))


def _lines(walk: Walk, side: str) -> Table:
    """An offset in each line of the first slice, wherever in a line that starts."""
    offsets = np.unique(walk.slice_offsets(side))
    starts_line = np.diff(offsets // LINE, prepend=offsets[0] // LINE - 1) > 0
    ends_run = np.diff(offsets, append=offsets[-1] + LINE) >= LINE
    chosen: Table = offsets[starts_line | ends_run]
    return chosen
