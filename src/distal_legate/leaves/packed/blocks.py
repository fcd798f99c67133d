"""Evaluates a frame's statement on one box, unpacking and packing a block at a time."""

import math
from collections.abc import Iterator, Mapping

from distal_legate.leaves.packed import triangle as triangle_leaf
from distal_legate.leaves.packed.generators.rule import EXPAND, PUT, TAKE
from distal_legate.leaves.packed.transfer import Box, Held, halves
from distal_legate.leaves.packed.workshop import Workshop
from distal_legate.notation.dtypes import Array
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.packed.frame import PackedFrame
from distal_legate.storage.packed.orders import multiplicities

#: A block whose values are each used this often may be larger, so that the other operands are gone
#: through less often.
MUCH_REUSE = 512
#: A block of the target is halved until this much of it is unique.
LEAST_SHARE = 0.8


class Blocks:
    def __init__(
        self, frame: PackedFrame, held: Mapping[Use, Held], workshop: Workshop, tune: int
    ) -> None:
        self._frame, self._held, self._workshop, self._tune = frame, held, workshop, tune
        self._statement, self._sizes = frame.statement, workshop.sizes(1)
        self._triangle = workshop.is_on_host and triangle_leaf.matrix_and_vector(frame, held)
        #: The last block of each use, which the next product may need again.
        self._unpacked: dict[Use, tuple[list[range], Array]] = {}

    def run(self, box: Box, beta: complex) -> None:
        """The target's unique part in this box is scaled by beta, and the terms are added."""
        frame, target, workshop = self._frame, self._statement.target, self._workshop
        view, held = frame.views[target], self._held[target]
        if view.is_slice:
            self._compute(held.slice(view, box), box, beta)
            return
        for part in self._target_blocks(box):
            block = workshop.block(target, [len(part[i]) for i in view.indices], held.array.dtype)
            if beta != 0:
                workshop.transfer(TAKE, block, held, view, part, frame.orders)
            self._compute(block.transpose([*map(view.indices.index, target.indices)]), part, beta)
            workshop.transfer(PUT, block, held, view, part, frame.orders)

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
        wide = [index for index in crossed if len(box[index]) > self._sizes.narrowest]
        cuts = [index for index in wide if index not in self._frame.repeating]
        if size > self._sizes.target:
            cuts = cuts or self._cheap_cuts(box, kept) or list(kept)
        elif not cuts or size <= self._sizes.smallest:
            yield box
            return
        for half, _ in halves(box, cuts, ()):
            yield from self._target_blocks(half)

    def _cheap_cuts(self, box: Box, among: tuple[Index, ...]) -> list[Index]:
        """The indices whose halving repeats no product, and leaves none too narrow."""
        free = (index for index in among if index not in self._frame.repeating)
        return [index for index in free if len(box[index]) > self._sizes.narrowest]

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
        sizes = self._workshop.sizes(len(copied))
        if size == 1 or size <= (sizes.reused if is_reused else sizes.operand):
            arrays: dict[Use | Temporary, Array] = {use: self._values(use, box) for use in uses}
            arrays[statement.target] = out
            extents = {index: len(values) for index, values in box.items()}
            method = self._frame.nest.method
            self._workshop.leaf(statement, method, self._tune, arrays, extents, at_origin).run(beta)
            return
        # As a matrix of kept by summed indices the block stays square, which suits the product.
        sides = [i for i in largest if i in kept], [i for i in largest if i not in kept]
        side = tuple(max(sides, key=lambda side: _size(box, tuple(side))))
        cuts = self._cheap_cuts(box, side) or self._cheap_cuts(box, largest) or list(side)
        for half, key in halves(box, cuts, kept):
            part = out[key]
            self._compute(part, half, beta)
            beta = 1 if part.shape == out.shape else beta

    def _values(self, use: Use, box: Box) -> Array:
        frame, workshop = self._frame, self._workshop
        view = frame.views.get(use)
        if view and view.is_slice:
            return self._held[use].slice(view, box)
        indices = view.indices if view else use.indices
        ranges = [box[index] for index in indices]
        if use not in self._unpacked or self._unpacked[use][0] != ranges:
            dtype = self._statement.operands[use.slot].dtype
            block = workshop.block(use, list(map(len, ranges)), dtype)
            if view is None:
                workshop.fill(block, multiplicities(frame.weights[use], ranges[0]))
            elif use in self._held:
                workshop.transfer(EXPAND, block, self._held[use], view, box, frame.orders)
            else:  # an antisymmetric group is all zeros here
                block.fill(0)
            self._unpacked[use] = ranges, block.transpose([*map(indices.index, use.indices)])
        return self._unpacked[use][1]


def _size(box: Box, indices: tuple[Index, ...]) -> int:
    return math.prod(len(box[index]) for index in indices)
