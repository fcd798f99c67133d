"""Between a dense NumPy array and the values of a packed or cyclic store."""

from collections.abc import Iterator, Sequence

import numpy as np

from distal_legate.compiler.packed.comparison import Compare, Comparison
from distal_legate.compiler.packed.rounding import Slab
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.leaves.packed.generators.rule import EXPAND, PUT
from distal_legate.leaves.packed.transfer import Held, transfer
from distal_legate.notation.dtypes import Array
from distal_legate.notation.index import Index
from distal_legate.notation.symmetry import Symmetry
from distal_legate.storage.packed.arrangement import Arrangement
from distal_legate.storage.packed.orders import Order, order_of
from distal_legate.storage.packed.storage import Lookup, View

_SLAB = 1 << 18


def unpacked(values: Array, stored: Arrangement, shape: tuple[int, ...]) -> Array:
    return expanded(values, stored, tuple(slice(0, extent) for extent in shape))


def expanded(values: Array, stored: Arrangement, box: tuple[slice, ...]) -> Array:
    """One box of the dense array."""
    dense = np.zeros([along.stop - along.start for along in box], values.dtype)
    _transfer(EXPAND, dense, [range(along.start, along.stop) for along in box], values, stored)
    return dense


def unpack_into(block: Array, ranges: Sequence[range], values: Array, stored: Arrangement) -> None:
    """Give a dense block the elements that have these coordinates, which may descend."""
    if any(order.sign < 0 for order in stored.orders):
        block[...] = 0
    flips = tuple(slice(None, None, 1 if along.step > 0 else -1) for along in ranges)
    ascending = [along[flip] for along, flip in zip(ranges, flips, strict=True)]
    _transfer(EXPAND, block[flips], ascending, values, stored)


def packed(dense: Array, stored: Arrangement, groups: Symmetry, tolerance: float) -> Array:
    """Raises unless the array is what the result unpacks to."""
    values, origin = np.empty(stored.shape, dense.dtype), (0,) * dense.ndim
    _transfer(PUT, dense, _ranges(dense, origin), values, stored)

    def dense_slabs() -> Iterator[Slab]:
        return (_located(*part) for part in slabs(dense, origin, _SLAB))

    def walk(compare: Compare) -> None:
        for slab, lo in slabs(dense, origin, _SLAB):
            image = np.zeros(slab.shape, slab.dtype)
            _transfer(EXPAND, image, _ranges(slab, lo), values, stored)
            compare(_located(slab, lo), image, None)

    if groups and dense.size:
        unique = [part for part, _ in slabs(values, (0,) * values.ndim, _SLAB)]
        what = f"The array of shape {dense.shape}"
        Comparison(what, dense.shape, groups, tolerance, dense_slabs, unique).require(walk)
    return values


def _located(slab: Array, lo: tuple[int, ...]) -> Slab:
    return Slab(slab, lambda: np.ix_(*(np.arange(x.start, x.stop) for x in _ranges(slab, lo))))


def _ranges(slab: Array, lo: tuple[int, ...]) -> list[range]:
    return [range(at, at + extent) for at, extent in zip(lo, slab.shape, strict=True)]


def _transfer(
    mode: int, block: Array, ranges: Sequence[range], values: Array, stored: Arrangement
) -> None:
    if not values.size:
        return
    box = {Index(str(axis)): along for axis, along in enumerate(ranges)}
    indices, lookups = list(box), []
    orders: dict[Index, Order] = {}
    for axes, order in zip(stored.axes, stored.orders, strict=True):
        lookups.append(Lookup(order, tuple((indices[axis], 0) for axis in axes), None))
        orders |= {indices[axis]: order_of(order.extent) for axis in axes}
    view = View(0, tuple(lookups))
    block = block.transpose([indices.index(index) for index in view.indices])
    transfer(mode, block, Held.box(values, view, [0] * values.ndim), view, box, orders)
