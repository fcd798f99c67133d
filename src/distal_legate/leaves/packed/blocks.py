"""Evaluates a frame's statement on one box, unpacking and packing a block at a time."""

import math
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from distal_legate.leaves.leaf import Leaf
from distal_legate.leaves.packed import triangle as triangle_leaf
from distal_legate.leaves.packed.generators.pack import EXPAND, PUT, TAKE
from distal_legate.leaves.packed.transfer import Box, Held, transfer
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.footprint import REUSED_BLOCK_BYTES
from distal_legate.planning.packed.frame import PackedFrame
from distal_legate.storage.packed.orders import multiplicities

#: An unpacked block stays in the last cache, unless each of its values is used `MUCH_REUSE` times.
#: It is then larger, so that the other operands are gone through less often.
BLOCK_BYTES, MUCH_REUSE = 8 << 20, 512
#: A block of the target is halved until this much of it is unique, or it is this small or narrow.
LEAST_SHARE, SMALLEST_BLOCK, NARROWEST_BLOCK = 0.8, 1 << 15, 32

_local = threading.local()


class Blocks:
    def __init__(self, frame: PackedFrame, held: Mapping[Use, Held], tune: int) -> None:
        self._frame, self._held, self._tune = frame, held, tune
        self._statement = frame.statement
        self._triangle = triangle_leaf.matrix_and_vector(frame, held)
        #: The last block of each use, which the next product may need again.
        self._unpacked: dict[Use, tuple[list[range], Array]] = {}

    def run(self, box: Box, beta: complex) -> None:
        """The target's unique part in this box is scaled by beta, and the terms are added."""
        frame, target = self._frame, self._statement.target
        view, held = frame.views[target], self._held[target]
        if view.is_slice:
            self._compute(held.slice(view, box), box, beta)
            return
        for part in self._target_blocks(box):
            block = _scratch(0, [len(part[i]) for i in view.indices], held.array.dtype)
            if beta != 0:
                transfer(TAKE, block, held, view, part, frame.orders)
            self._compute(block.transpose([*map(view.indices.index, target.indices)]), part, beta)
            transfer(PUT, block, held, view, part, frame.orders)

    def _target_blocks(self, box: Box) -> Iterator[Box]:
        """Those that hold any of the unique part, and not much besides."""
        kept, chains = self._statement.target.indices, self._frame.chains
        for chain in chains:
            box = chain.tightened(box)
        shares = {chain: chain.share(box) for chain in chains}
        if not all(shares.values()):
            return
        size = _size(box, kept)
        crossed = [i for chain in chains if shares[chain] < LEAST_SHARE for i in chain.indices]
        wide = [index for index in crossed if len(box[index]) > NARROWEST_BLOCK]
        cuts = [index for index in wide if index not in self._frame.repeating]
        if size * self._statement.dtype.itemsize > BLOCK_BYTES:
            cuts = cuts or self._cheap_cuts(box, kept) or list(kept)
        elif not cuts or size <= SMALLEST_BLOCK:
            yield box
            return
        for half in _halves(box, cuts):
            yield from self._target_blocks(half)

    def _cheap_cuts(self, box: Box, among: tuple[Index, ...]) -> list[Index]:
        """The indices whose halving repeats no product, and leaves none too narrow."""
        free = (index for index in among if index not in self._frame.repeating)
        return [index for index in free if len(box[index]) > NARROWEST_BLOCK]

    def _compute(self, out: Array, box: Box, beta: complex) -> None:
        statement = self._statement
        if self._triangle and all(values.step == 1 for values in box.values()):
            triangle_leaf.multiply(self._frame, self._held, self._triangle, out, box, beta)
            return
        at_origin = frozenset(index for index, values in box.items() if values.start == 0)
        uses = dict.fromkeys(
            use
            for term, _, once in statement.products()
            if once <= at_origin and not statement.is_empty(term)
            for use in term.uses
        )
        kept, views = statement.target.indices, self._frame.views
        copied = [use for use in uses if not (use in views and views[use].is_slice)]
        largest = max((use.indices for use in copied), key=lambda x: _size(box, x), default=())
        size = _size(box, largest)
        is_reused = _size(box, statement.indices) >= MUCH_REUSE * size
        limit = (REUSED_BLOCK_BYTES if is_reused else BLOCK_BYTES) // max(len(copied) // 2, 1)
        if size == 1 or size * statement.dtype.itemsize <= limit:
            arrays: dict[Use | Temporary, Array] = {use: self._values(use, box) for use in uses}
            arrays[statement.target] = out
            extents = {index: len(values) for index, values in box.items()}
            Leaf(statement, self._frame.nest.method, self._tune, arrays, extents, at_origin).run(
                beta
            )
            return
        # As a matrix of kept by summed indices the block stays square, which suits the product.
        sides = [i for i in largest if i in kept], [i for i in largest if i not in kept]
        side = tuple(max(sides, key=lambda side: _size(box, tuple(side))))
        cuts = self._cheap_cuts(box, side) or self._cheap_cuts(box, largest) or list(side)
        for half in _halves(box, cuts):
            key: list[Any] = [
                slice(box[i].index(half[i][0]), box[i].index(half[i][-1]) + 1) for i in kept
            ]
            part = out[(*key, ...)]
            self._compute(part, half, beta)
            beta = 1 if part.shape == out.shape else beta

    def _values(self, use: Use, box: Box) -> Array:
        frame, dtype = self._frame, self._statement.operands[use.slot].dtype
        if use in frame.weights:
            return multiplicities(frame.weights[use], box[use.axes[0]]).astype(dtype)
        view = frame.views[use]
        if view.is_slice:
            return self._held[use].slice(view, box)
        ranges = [box[index] for index in view.indices]
        if use not in self._unpacked or self._unpacked[use][0] != ranges:
            block = _scratch([*frame.views].index(use), list(map(len, ranges)), dtype)
            if use in self._held:
                transfer(EXPAND, block, self._held[use], view, box, frame.orders)
            else:  # an antisymmetric group is all zeros here
                block[...] = 0
            self._unpacked[use] = ranges, block.transpose([*map(view.indices.index, use.indices)])
        return self._unpacked[use][1]


def _size(box: Box, indices: tuple[Index, ...]) -> int:
    return math.prod(len(box[index]) for index in indices)


def _halves(box: Box, among: list[Index]) -> list[Box]:
    index = max(among, key=lambda index: len(box[index]))
    middle = -(-len(box[index]) // 2)
    return [{**box, index: half} for half in (box[index][:middle], box[index][middle:])]


def _scratch(number: int, shape: list[int], dtype: DType) -> Array:
    """This thread's buffer of that number, since fresh pages cost more than filling them does."""
    buffers, size = vars(_local), math.prod(shape) * dtype.itemsize
    if len(buffers.get(name := str(number), ())) < size:
        buffers[name] = np.empty(size, np.uint8)
    return buffers[name][:size].view(dtype).reshape(shape)
