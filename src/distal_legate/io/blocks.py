"""Passes a dense, cyclic or packed tensor to and from a file, a small block at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from distal_legate.io.together import together
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode
from distal_legate.runtime import collectives, config, exchange
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.fetching import Fetch, at_hand, fetching
from distal_legate.runtime.sparse.contents import even_share
from distal_legate.storage.packed.arrangement import Arrangement
from distal_legate.storage.packed.orders import Order
from distal_legate.tensor import packed
from distal_legate.tensor.tensor import Tensor

Box: TypeAlias = tuple[slice, ...]
#: Takes a block's values, and its place in the whole.
Action: TypeAlias = Callable[[Array, Box], object]

#: A rank takes about this many at a time.
ELEMENTS = 1 << 18


def boxes_in(whole: Box, steps: Sequence[int]) -> Iterator[Box]:
    """A box, cut at every multiple of the steps, in C order."""
    cuts = (
        [slice(max(at, x.start), min(at + n, x.stop)) for at in range(x.start // n * n, x.stop, n)]
        for x, n in zip(whole, steps, strict=True)
    )
    return product(*cuts)


def box_at(lo: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple(slice(at, at + extent) for at, extent in zip(lo, shape, strict=True))


def grid_of(shape: Sequence[int], steps: Sequence[int]) -> list[Box]:
    """The blocks of a whole array, in C order."""
    return list(boxes_in(box_at([0] * len(shape), shape), steps)) if all(shape) else []


def in_c_order(shape: Sequence[int], most: int) -> list[Box]:
    """Blocks of at most `most` elements, each of which is one run of the array."""
    steps: list[int] = []
    for extent in reversed(shape):
        steps.insert(0, max(min(extent, most // math.prod(steps)), 1))
    return grid_of(shape, steps)


def each_dense(tensor: Tensor, boxes: Sequence[Box], action: Action) -> None:
    """Act on these blocks of a tensor's dense form. Each rank takes one run of the list."""
    contents, stored, own = tensor.contents, tensor.arrangement, boxes[even_share(len(boxes))]
    if stored.is_plain:
        each_stored(contents, boxes, action)
    elif (whole := at_hand(contents)) is not None and not contents.is_untouched:
        _in_rounds(own, lambda box: box and packed.expanded(whole, stored, box), action)
    else:
        with fetching(contents) as fetch:
            _in_rounds(own, partial(_expanded, fetch, tensor), action)


def each_stored(
    contents: Contents,
    boxes: Sequence[Box],
    action: Action,
    orders: Sequence[tuple[Order, Order]] = (),
) -> None:
    """The same for stored values. `orders` has each axis's own order, and that of the boxes."""

    def positions(box: Box) -> list[Any]:
        return [
            along if held == wanted else held.positions(wanted.coordinates(np.r_[along]))
            for along, (held, wanted) in zip(box, orders, strict=True)
        ]

    own = boxes[even_share(len(boxes))]
    with fetching(contents) as fetch:
        _in_rounds(own, lambda box: fetch(positions(box) if box and orders else box), action)


def each_on_first_rank(contents: Contents, action: Action) -> None:
    """Rank 0 acts on all the blocks, in C order."""
    boxes = in_c_order(contents.shape, ELEMENTS) if exchange.rank() == 0 else []
    with fetching(contents) as fetch:
        _in_rounds(boxes, fetch, action)


def fill(contents: Contents, fill_tile: Callable[[Array, tuple[int, ...]], None]) -> None:
    """Call `fill_tile(tile, lo)` where each tile lives. If it fails, all ranks raise that."""
    errors: list[Exception] = []

    def read_tile(tile: Array, lo: tuple[int, ...]) -> None:
        try:
            fill_tile(tile, lo)
        except Exception as error:
            errors.append(error)

    if config.rank_count() > 1 and contents.stays_on_host and contents.nbytes:
        read_tile(whole := np.atleast_1d(contents.writable()), (0,) * whole.ndim)
    else:
        contents.visit(Mode.WRITE, read_tile)
    with together():
        if errors:
            raise errors.pop()


def _in_rounds(own: Sequence[Box], get: Callable[[Any], Any], action: Action) -> None:
    for number in range(max(collectives.all_gather("writing a file", len(own)))):
        block = get(own[number] if number < len(own) else None)
        with together():
            if block is not None:
                action(block, own[number])


def _expanded(fetch: Fetch, tensor: Tensor, box: Box | None) -> Array | None:
    """A block of the dense form, from wherever its values and their mirror images are stored."""
    stored = tensor.arrangement
    if box is None:
        return fetch(None)
    if not tensor.nnz:
        return np.zeros([along.stop - along.start for along in box], tensor.dtype)
    positions, signs = [], []
    for axes, order in zip(stored.axes, stored.orders, strict=True):
        members = [x.ravel() for x in np.meshgrid(*(np.r_[box[a]] for a in axes), indexing="ij")]
        alone = Arrangement((tuple(range(len(axes))),), (order,), None)
        (found,), sign = alone.positions(members)
        positions.append(found.clip(0, order.size - 1))  # a diagonal of zeros lies nowhere
        signs.append(sign)
    values = fetch(positions)
    if any(order.sign < 0 for order in stored.orders):
        sign = reduce(np.multiply.outer, signs)
        values = np.where(sign == 0, values.dtype.type(0), np.where(sign < 0, -values, values))
    axes = tuple(axis for group in stored.axes for axis in group)
    return values.reshape([box[a].stop - box[a].start for a in axes]).transpose(np.argsort(axes))
