"""The blocks of packed and cyclic tensors on a GPU: their room, and the CUDA that copies them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distal_legate.leaves.gpu.fused import CudaLeaf
from distal_legate.leaves.gpu.source import Source, type_name
from distal_legate.leaves.gpu.strided import Strided
from distal_legate.leaves.packed.generators.rule import PUT, Axis, in_order
from distal_legate.leaves.packed.transfer import Box, Held, Transfer, halves, transfer_of
from distal_legate.leaves.packed.workshop import Sizes, Workshop
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.index import Index
from distal_legate.planning.packed.frame import PackedFrame
from distal_legate.storage.packed.orders import Order
from distal_legate.storage.packed.storage import View

#: Each block costs several kernel launches, so none is cut finer than this to save flops.
SMALLEST_BLOCK, NARROWEST_BLOCK = 1 << 22, 256
_WORD, _WIDEST = 8, 16


class CudaWorkshop(Workshop):
    """The blocks share half of an algebra's room evenly, and the dense leaf has the rest."""

    def __init__(self, frame: PackedFrame, held: Mapping[Any, Held], algebra: Strided) -> None:
        self._algebra = algebra
        count = len(frame.weights) + sum(not view.is_slice for view in frame.views.values())
        self._share = max(algebra.room // (2 * count * _WIDEST), 1) * _WIDEST
        dtypes = [operand.dtype for operand in frame.statement.operands]
        dtypes += (one.array.dtype for one in held.values())
        most = self._share // max(dtype.itemsize for dtype in dtypes)
        self._sizes = Sizes(most, most, most, SMALLEST_BLOCK, NARROWEST_BLOCK)
        self._all = algebra.empty((count, self._share), np.dtype(np.uint8))
        self._places: dict[Any, int] = {}

    def sizes(self, blocks: int) -> Sizes:
        return self._sizes

    def block(self, key: Any, shape: Sequence[int], dtype: DType) -> Any:
        place = self._places.setdefault(key, len(self._places))
        room = self._all[place, : math.prod(shape) * dtype.itemsize]
        return room.view(dtype).reshape(tuple(shape))

    def fill(self, block: Any, values: Array) -> None:
        with self._algebra.frame():
            block[...] = self._uploaded(values)

    def transfer(
        self,
        mode: int,
        block: Any,
        held: Held,
        view: View,
        box: Box,
        orders: Mapping[Index, Order],
    ) -> None:
        """In parts, if the lists of its coordinates would crowd the room."""
        indices = view.indices
        listed = (index for x in view.lookups if not x.direct for index, _ in x.members)
        if block.size > 1 and 2 * _WORD * sum(len(box[i]) for i in listed) > self._algebra.room:
            for half, key in halves(box, list(indices), indices):
                self.transfer(mode, block[key], held, view, half, orders)
            return
        with self._algebra.frame():
            self._run(mode, block, held.array, transfer_of(block, held, view, box, orders))

    def leaf(self, *fields: Any) -> CudaLeaf:
        return CudaLeaf(*fields, algebra=self._algebra, room=self._algebra.room)  # type: ignore[misc]

    def _uploaded(self, values: Array) -> Any:
        library = self._algebra.library
        with library.allocating_from(self._algebra):
            return library.xp.asarray(values)

    def _run(self, mode: int, block: Any, stored: Any, transfer: Transfer) -> None:
        """All of its tables go to the device in one copy."""
        address = self._algebra.library.address
        tables = [x.ravel() for x in transfer.arguments if isinstance(x, np.ndarray)]
        uploaded = self._uploaded(np.concatenate([np.zeros(1, np.int64), *tables]))
        starts = itertools.accumulate((x.nbytes for x in tables), initial=address(uploaded) + _WORD)
        words = [next(starts) if isinstance(x, np.ndarray) else x for x in transfer.arguments]
        source = Source(self._algebra.library, np.dtype(np.int64))
        _write(source, mode, block.dtype, transfer, [address(block), address(stored), *words])
        source.run(block.size)


class _Word:
    """A named value in a kernel's text, with what `rule` asks of the emitter's `Int`."""

    def __init__(self, source: Source, text: str) -> None:
        self._source, self._name = source, f"w{len(source.lines)}"
        source.lines.append(f"const Int {self._name} = {text};")

    def __str__(self) -> str:
        return self._name

    def _apply(self, operator: str, other: "_Word | int") -> "_Word":
        return _Word(self._source, f"{self} {operator} {other}")

    def __add__(self, other: "_Word | int") -> "_Word":
        return self._apply("+", other)

    def __mul__(self, other: "_Word | int") -> "_Word":
        return self._apply("*", other)

    def __and__(self, other: "_Word") -> "_Word":
        return self._apply("&", other)

    def __lt__(self, other: "_Word") -> "_Word":
        return self._apply("<", other)

    def __gt__(self, other: "_Word") -> "_Word":
        return self._apply(">", other)

    def differs(self, other: "_Word") -> "_Word":
        return self._apply("!=", other)

    def choose(self, if_true: "_Word", if_false: "_Word") -> "_Word":
        return _Word(self._source, f"{self} ? {if_true} : {if_false}")

    def word(self, index: "_Word | int" = 0) -> "_Word":
        return _Word(self._source, f"((const Int*){self})[{index}]")


def _write(source: Source, mode: int, dtype: DType, transfer: Transfer, values: list[int]) -> None:
    """A thread copies one element of the block. Neighbours go along its last axis."""
    words, numbers = (_Word(source, source.word(x)) for x in values), iter(transfer.structure)
    block, stored = next(words), next(words)
    walks = [(next(words), next(words)) for _ in range(transfer.loops)]
    axes = [Axis(kind, numbers, words) for kind in numbers]
    rest, is_held, is_negated = (_Word(source, text) for text in ("thread", "1", "0"))
    for loop, (extent, stride) in reversed(list(enumerate(walks))):
        counter = rest
        if loop:
            counter, rest = (_Word(source, f"{rest} {sign} {extent}") for sign in "%/")
        block += counter * stride
        for axis in axes:
            axis.enter(loop, counter)
    for axis in axes:
        if len(axis.values) > 1:
            is_held, is_negated = in_order(axis.values, axis.sign, mode, is_held, is_negated)
        stored += axis.position() * axis.stride
    into, out_of = (stored, block) if mode == PUT else (block, stored)
    source.lines += _copy(dtype, into, out_of, is_held, is_negated, clears=mode != PUT)


def _copy(
    dtype: DType, into: _Word, out_of: _Word, is_held: _Word, is_negated: _Word, *, clears: bool
) -> list[str]:
    """On the bits of each part. As in 0 - x, a zero does not become -0.0."""
    parts = 2 if dtype.kind == "c" else 1
    size = dtype.itemsize // parts
    sign = f"((Part)1 << {8 * size - 1})"
    negated = f"(bits & ~{sign} ? bits ^ {sign} : bits)" if dtype.kind in "fc" else "0 - bits"
    return [
        f"typedef {type_name(np.dtype(f'u{size}'))} Part;",
        f"if ({1 if clears else is_held}) for (int part = 0; part < {parts}; ++part) {{",
        f"  const Part bits = {is_held} ? ((const Part*){out_of})[part] : 0;",
        f"  ((Part*){into})[part] = {is_negated} ? {negated} : bits;",
        "}",
    ]
