"""One Zarr array, to and from the ranks. Each chunk is written whole, by one rank."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from distal_legate.io import blocks, folders
from distal_legate.io.blocks import Box
from distal_legate.io.together import together
from distal_legate.io.zarr_library import Node, make_array
from distal_legate.notation.dtypes import Array, DType, is_supported
from distal_legate.runtime import exchange
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.sparse.contents import even_share
from distal_legate.storage.packed.orders import Order

#: The most bytes in a chunk that is written, and about what is read at once.
CHUNK = 1 << 22


def write(
    folder: Path,
    contents: Contents,
    *,
    attributes: dict[str, Any] | None = None,
    orders: Sequence[tuple[Order, Order]] = (),
    dtype: DType | None = None,
) -> None:
    """`orders` are as `blocks.each_stored` takes them. A vector may be viewed as another type."""
    shape, dtype = contents.shape, dtype or contents.dtype
    steps, parts = _steps(shape, contents.dtype), contents.dtype.itemsize // dtype.itemsize
    with together():
        if exchange.rank() == 0:
            extents, chunks = (tuple(n * parts for n in one) for one in (shape, steps))
            make_array(folder, extents, chunks, dtype, attributes or {})
    with together():
        array, written = Node(folder, "r+"), list[Path]()

    def write_chunk(values: Array, box: Box) -> None:
        place = (along.start // step for along, step in zip(box, steps or (1,), strict=True))
        written.append(folder / ".".join(map(str, place)))
        box = tuple(slice(along.start * parts, along.stop * parts) for along in box)
        array[box] = values if dtype == values.dtype else values.copy().view(dtype)

    blocks.each_stored(contents, blocks.grid_of(shape or (1,), steps or (1,)), write_chunk, orders)
    with together():
        for file in written:
            folders.sync(file)


def checked(array: Node, *, is_ours: bool) -> Node:
    """If it is an array of numbers, and lacks none of this rank's share of the chunks.

    Others may leave out a chunk that has only the fill value, as Zarr allows.
    """
    if not array.is_array:
        raise ValueError(f"{array.folder.name} is a group, where an array belongs.")
    if not is_supported(array.dtype):
        raise ValueError(f"it holds {array.dtype} values, which a tensor cannot.")
    if min(array.chunks, default=1) < 1 and all(array.shape):
        raise ValueError(f"{array.folder.name} cannot have chunks of shape {array.chunks}.")
    if (is_ours or not array.has_fill_value) and all(array.shape):
        counts = counts_of(array)
        for number in range(math.prod(counts))[even_share(math.prod(counts))]:
            place = [number // math.prod(counts[a + 1 :]) % n for a, n in enumerate(counts)]
            names = [mark.join(map(str, place)) for mark in "./"]
            if not any((array.folder / name).is_file() for name in names):
                raise ValueError(f"the chunk {names[0]} of {array.folder.name} is missing.")
    return array


def counts_of(array: Node) -> list[int]:
    """The chunks along each axis. A scalar has one."""
    pairs = zip(array.shape, array.chunks, strict=True)
    return [-(-extent // max(step, 1)) for extent, step in pairs] or [1]


def reader_of(array: Node) -> Callable[[Array, tuple[int, ...]], None]:
    """For `blocks.fill`."""
    steps = [max(step, 1) for step in array.chunks] or [1]
    for axis in reversed(range(len(steps))):  # small chunks are read several at a time
        most = -(-(array.shape or (1,))[axis] // steps[axis])
        steps[axis] *= max(min(CHUNK // (math.prod(steps) * array.dtype.itemsize), most), 1)

    def read_tile(tile: Array, lo: tuple[int, ...]) -> None:
        for box in blocks.boxes_in(blocks.box_at(lo, tile.shape), steps):
            within = (slice(x.start - at, x.stop - at) for x, at in zip(box, lo, strict=True))
            tile[tuple(within)] = array[box]

    return read_tile


def _steps(shape: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    """Nearly a cube, so that a tile of any distribution reads little that it does not need."""
    steps = [max(extent, 1) for extent in shape]
    while steps and math.prod(steps) * dtype.itemsize > max(CHUNK, dtype.itemsize):
        steps[steps.index(max(steps))] = -(-max(steps) // 2)
    return tuple(steps)
