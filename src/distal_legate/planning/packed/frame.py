"""The frame of a statement that unpacks blocks of packed or cyclic tensors."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from distal_legate.notation.index import Index, distinct
from distal_legate.notation.statement import Use
from distal_legate.planning.accesses import Target
from distal_legate.planning.footprint import REUSED_BLOCK_BYTES
from distal_legate.planning.frame import Frame, Route
from distal_legate.planning.iterations import Iterations
from distal_legate.planning.launches import Calls
from distal_legate.planning.packed.triangles import Chain, balanced, in_shells, recut, unique_calls
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.boxes import Floats, Ints
from distal_legate.storage.packed.arrangement import Arrangement
from distal_legate.storage.packed.orders import Order, order_of
from distal_legate.storage.packed.storage import Lookup, PackedStorage, View
from distal_legate.storage.storage import DenseStorage, Storage


@dataclass(frozen=True, eq=False)
class PackedFrame(Frame):
    """Its nest is dense. A use that is not direct has a slot of its own, filled block by block."""

    #: The coordinates that the values of each index stand for.
    orders: dict[Index, Order]
    views: dict[Use, View]
    #: The vectors that say how often each value of a summed bundle counts.
    weights: dict[Use, Order]
    #: The target as the user wrote it, if that repeats an index.
    diagonal: tuple[Arrangement, Use] | None

    #: Points want different parts of one tile, and each would take a slot of an outbox.
    mixed_route = Route.IN_PIECES
    adds_repeatedly = True
    is_delegated = False
    may_leave_gpus = True

    @cached_property
    def chains(self) -> list[Chain]:
        """The target's groups that the loops walk in full."""
        found = []
        for lookup in self.views[self.statement.target].lookups:
            single = distinct(i for i, _ in lookup.members if self.orders[i].members == 1)
            if len(single) > 1:
                orders = tuple(self.orders[index] for index in single)
                found.append(Chain(single, orders, lookup.order.sign < 0))
        return found

    @cached_property
    def shell(self) -> tuple[Index, ...]:
        """The indices of an operand's group, if no other tensor is as large along those."""
        operands = self.statement.operands
        groups = [
            (math.prod(operands[use.slot].shape), tuple(index for index, _ in lookup.members))
            for use, view in self.views.items()
            for lookup in view.lookups
            if len({i for i, _ in lookup.members if self.orders[i] == _natural(lookup)})
            == lookup.order.members
            > 1
        ]
        members = max(groups, key=lambda group: group[0], default=(0, ()))[1]
        for view in self.views.values():
            is_packed = any({i for i, _ in one.members} == {*members} for one in view.lookups)
            if not is_packed and {*members} <= {*view.indices}:
                return ()
        return () if self.chains else members

    @cached_property
    def repeating(self) -> set[Index]:
        """The indices that some product lacks, so that it is repeated for each part of them."""
        statement = self.statement
        spaces = (
            {*into.indices, *term.indices, *once} for term, into, once in statement.products()
        )
        return {index for space in spaces for index in statement.indices if index not in space}

    def calls(self, processors: int) -> Iterations:
        calls = super().calls(processors)
        for index, order in self.orders.items():
            if order.members == 1 < order.pieces and order.extent:
                calls = recut(calls, index, partial(_at_phases, order))
        for chain in self.chains if self.nest.is_balanced else ():
            calls = balanced(calls, chain)
        if self.nest.is_balanced and self.shell:
            calls = in_shells(calls, self.shell, self.statement.extents[self.shell[0]])
        return unique_calls(calls, self.chains)

    @property
    def targets(self) -> list[Target]:
        own, *others = super().targets
        return [own._replace(diagonal=self.diagonal), *others]

    def stored(self, use: Use) -> tuple[int, Storage] | None:
        if use in self.weights:
            return None
        view, dtype = self.views[use], self.statement.operands[use.slot].dtype
        home, is_written = self.home(view.slot), use == self.statement.target
        if view.is_slice:
            return view.slot, DenseStorage(dtype, use.columns, home)
        return view.slot, PackedStorage(dtype, view, use.indices, self.orders, is_written, home)

    def leading_use(self, slot: int) -> Use | None:
        use = next(use for use, view in self.views.items() if view.slot == slot)
        return use if self.views[use].is_direct else None

    def leaf_bytes(self, calls: Iterations) -> Floats:
        held, item = super().leaf_bytes(calls), self.statement.dtype.itemsize
        for use in (use for use, view in self.views.items() if not view.is_slice):
            block = calls.boxes(use.indices).extents.prod(axis=1, dtype=float)
            held += np.minimum(block * item, REUSED_BLOCK_BYTES)
        return held

    def work(self, calls: Iterations, rows: Ints, **fields: Any) -> Calls:
        return BlockCalls(**fields, frame=self)

    def obstacle(self) -> str | None:
        return "cuPyNumeric cannot unpack blocks" if self.nest.method == CUPYNUMERIC else None


@dataclass(frozen=True, eq=False)
class BlockCalls(Calls):
    """Those of the leaf that unpacks and packs blocks for the dense one."""

    frame: PackedFrame


def _natural(lookup: Lookup) -> Order:
    return order_of(lookup.order.extent)


def _at_phases(order: Order, cuts: Ints) -> Ints:
    """Moves the cuts of even blocks to where phases end, so that no block touches two."""
    piece, rest = np.divmod(cuts, -(-order.extent // order.pieces))
    start, end = (order.edges[np.minimum(piece + n, order.pieces)] for n in (0, 1))
    return np.where(cuts < order.extent, np.minimum(start + rest, end), order.extent)
