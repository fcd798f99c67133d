"""Cuts a tile into parts that are small enough for NumPy's temporaries not to matter."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray


def slabs(
    tile: NDArray[Any], lo: tuple[int, ...], most: int
) -> Iterator[tuple[NDArray[Any], tuple[int, ...]]]:
    """Views of at most `most` elements, each with the position of its first, in C order."""
    if tile.size <= most:
        yield tile, lo
        return
    axis = next(axis for axis, extent in enumerate(tile.shape) if extent > 1)
    step = max(most * tile.shape[axis] // tile.size, 1)
    for at in range(0, tile.shape[axis], step):
        part = tile[(*[slice(None)] * axis, slice(at, at + step))]
        yield from slabs(part, (*lo[:axis], lo[axis] + at, *lo[axis + 1 :]), most)
