"""An index's own value as an operand: a small vector, or for a long axis the sum of two."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from distal_legate.arrays.operands import along, blank
from distal_legate.compiler.graph.signatures import signature_of
from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.expression import Expression
from distal_legate.notation.index import indices
from distal_legate.runtime import config
from distal_legate.runtime.contents import Contents
from distal_legate.tensor import statements, views
from distal_legate.tensor.base import new_tensor

POSITION = np.dtype(np.int64)
#: The longest vector of positions that is made on the host.
BLOCK = 1 << 15


class Block(NamedTuple):
    """A stretch of a long axis, seen as rows of one length."""

    start: int
    rows: int
    length: int

    def of(self, tensor: Any, axis: int) -> Any:
        """The view that has these rows, and their length, in place of the axis."""
        key = along(axis, slice(self.start, self.start + self.rows * self.length))
        shape = (*tensor.shape[:axis], self.rows, self.length, *tensor.shape[axis + 1 :])
        return views.viewed(tensor, lambda x: x[key].reshape(shape, copy=False))


def blocks(extent: int) -> list[Block]:
    """The whole rows, and what is left."""
    rows, rest = divmod(extent, BLOCK)
    return [x for x in (Block(0, rows, BLOCK), Block(rows * BLOCK, 1, rest)) if x.rows * x.length]


def positions(extent: int, trailing: int = 0) -> Any:
    """0, 1, 2 and so on, with this many axes of extent 1 after theirs."""
    if extent > BLOCK:
        return of_positions(lambda at: at, extent, POSITION)[(..., *[None] * trailing)]
    return _small(np.arange(extent).reshape(extent, *[1] * trailing))


def of_positions(function: Callable[[Expression], Expression], extent: int, dtype: DType) -> Any:
    """The vector of `function(position)`, computed in its own type."""
    result, working, (t, i, j) = blank((extent,), dtype), working_dtype(dtype), indices("t i j")
    if extent <= BLOCK:
        statements.assign(result[i], function(positions(extent)[i]), working)
        return result
    # Each row stays within a tile, so that its owner writes it in place. The last tile is shortest.
    tile = -(-extent // config.hardware().processors) if config.rank_count() > 1 else extent
    others, last = divmod(extent - 1, tile)
    for tiles, lo, hi in ((others + 1, 0, last + 1), (others, last + 1, tile)):
        for block in blocks(hi - lo):
            corners = lo + block.start + tile * np.arange(tiles)[:, None]
            starts = _small(corners + BLOCK * np.arange(block.rows))
            right = function(starts[t, i] + positions(block.length)[j])
            statements.assign(block.of(_of_tiles(result, tile, lo, hi), 1)[t, i, j], right, working)
    return result


def _of_tiles(vector: Any, tile: int, lo: int, hi: int) -> Any:
    """The view whose rows are this range of each tile that has it."""
    return views.viewed(vector, lambda x: sliding_window_view(x[lo:], hi - lo)[::tile])


def _small(values: Any) -> Any:
    return new_tensor(
        signature_of(values.shape, POSITION), Contents.holding(values, is_agreed=True)
    )
