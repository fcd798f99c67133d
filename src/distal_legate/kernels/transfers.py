"""The tables by which GETT fetches a block, and packs it a slice at a time between other tiles."""

from collections.abc import Sequence

import numpy as np

from distal_legate.kernels.copying import Axis, Table, Walk, walk_of
from distal_legate.kernels.processor import LINE
from distal_legate.kernels.records import Tables, Transfer

#: A slice's lines wait in the first cache, and a stride may put all its rows in one set.
_SLICE_BYTES = 32 * LINE


def transfer_record(
    axes: Sequence[Axis], item: int, lanes: int, tables: Tables, *, copies: bool, far: str | None
) -> int:
    """`far` is "source" or "target", if that side's lines are to be fetched ahead."""
    walk = walk_of(axes, item, lanes, _SLICE_BYTES)
    copy = walk.record(tables) if copies else 0
    if far is None:
        return tables.add(Transfer(copy, len(walk.outer), 0, 0, 0))
    within = _lines(walk, far)
    lines = np.add.outer(walk.outer[:, int(far == "target")], within)
    return tables.add(Transfer(copy, len(walk.outer), tables.add(lines), lines.size, len(within)))


def _lines(walk: Walk, side: str) -> Table:
    """An offset in each line of the first slice, wherever in a line that starts."""
    offsets = np.unique(walk.slice_offsets(side))
    starts_line = np.diff(offsets // LINE, prepend=offsets[0] // LINE - 1) > 0
    ends_run = np.diff(offsets, append=offsets[-1] + LINE) >= LINE
    chosen: Table = offsets[starts_line | ends_run]
    return chosen
