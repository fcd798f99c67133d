"""What the leaf of packed tensors asks of a kind of processor, and a CPU's answers."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves.leaf import Leaf
from distal_legate.leaves.packed.transfer import Box, Held, transfer
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Use
from distal_legate.planning.footprint import REUSED_BLOCK_BYTES
from distal_legate.planning.packed.frame import PackedFrame
from distal_legate.storage.packed.orders import Order
from distal_legate.storage.packed.storage import View

#: An unpacked block stays in the last cache, unless its values are used very often.
BLOCK_BYTES = 8 << 20
SMALLEST_BLOCK, NARROWEST_BLOCK = 1 << 15, 32

_local = threading.local()


class Sizes(NamedTuple):
    """Of blocks, in elements."""

    #: The most in a block of the target, in one of an operand, and in one that is much reused.
    target: int
    operand: int
    reused: int
    #: A block that is this small, or this narrow, is not halved to leave out mirror images.
    smallest: int
    narrowest: int


class Workshop(ABC):
    """Holds the blocks, copies them from and to the stores, and has a dense leaf for them."""

    #: Whether its arrays are NumPy's, so that generated CPU code can read them.
    is_on_host = False

    @abstractmethod
    def sizes(self, blocks: int) -> Sizes:
        """While this many operands are unpacked at once."""

    @abstractmethod
    def block(self, key: Use, shape: Sequence[int], dtype: DType) -> Any:
        """Room for a block of a use, in place of its last one."""

    @abstractmethod
    def fill(self, block: Any, values: Array) -> None:
        """From the host."""

    @abstractmethod
    def transfer(
        self,
        mode: int,
        block: Any,
        held: Held,
        view: View,
        box: Box,
        orders: Mapping[Index, Order],
    ) -> None:
        """As the function `transfer`."""

    @abstractmethod
    def leaf(self, *fields: Any) -> Any:
        """The dense leaf, given the fields of `Terms`."""


class HostWorkshop(Workshop):
    is_on_host = True

    def __init__(self, frame: PackedFrame) -> None:
        self._uses, self._item = [*frame.views, *frame.weights], frame.statement.dtype.itemsize

    def sizes(self, blocks: int) -> Sizes:
        cached, reused = (max(n // self._item, 1) for n in (BLOCK_BYTES, REUSED_BLOCK_BYTES))
        pairs = max(blocks // 2, 1)
        return Sizes(cached, cached // pairs, reused // pairs, SMALLEST_BLOCK, NARROWEST_BLOCK)

    def block(self, key: Use, shape: Sequence[int], dtype: DType) -> Array:
        """In a buffer of this thread's, since fresh pages cost more than filling them does."""
        buffers, size = vars(_local), math.prod(shape) * dtype.itemsize
        if len(buffers.get(name := str(self._uses.index(key)), ())) < size:
            buffers[name] = np.empty(size, np.uint8)
        return buffers[name][:size].view(dtype).reshape(shape)

    def fill(self, block: Array, values: Array) -> None:
        block[...] = values

    transfer = staticmethod(transfer)

    def leaf(self, *fields: Any) -> Leaf:
        return Leaf(*fields)
