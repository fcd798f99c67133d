"""Loads and stores vectors of any element type, in runs or with a stride."""

from typing import Any

import numpy as np
from llvmlite import ir

from distal_legate.leaves.dense.records import STREAM_ALIGNMENT
from distal_legate.leaves.elementwise.generators.functions import Value, converted, joined, parts
from distal_legate.leaves.elementwise.generators.lanes import BOOL, Lanes, scalar_type
from distal_legate.leaves.elementwise.structure import Walk
from distal_legate.leaves.llvm.emitter import I32, POINTER, Emitter, Int
from distal_legate.notation.dtypes import DType

_WORD = np.dtype(np.int64)


class Memory:
    """An array along the vector loop. With a mask, only its true lanes are touched."""

    def __init__(self, code: Emitter, dtype: DType, walk: Walk, stride: Int, lanes: int) -> None:
        self._code, self._builder, self.dtype, self.walk = code, code.builder, dtype, walk
        self._lanes, self._parts = lanes, 2 if dtype.kind == "c" else 1
        self._part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
        self._part = np.dtype(np.uint8) if dtype.kind == "b" else self._part
        self.stride = code.constant(dtype.itemsize) if walk in (Walk.RUN, Walk.STREAMED) else stride

    def load(self, address: Int, mask: Lanes | None = None, moves: Lanes | None = None) -> Value:
        """`moves` are bytes to add to the address of each lane."""
        numbers = range(self._parts)
        if self.walk is Walk.COUNTED:
            return self._addresses(address).bits_as(np.dtype(np.uint64))
        if self.walk is Walk.STRIDED or moves is not None:
            found = [self._gather(address + n * self._part.itemsize, mask, moves) for n in numbers]
        elif self.walk is Walk.STILL:
            found = [self._splat(address + n * self._part.itemsize) for n in numbers]
        else:
            run = self._run(address, mask)
            found = [run.pick(range(n, run.count, self._parts)) for n in numbers]
        return converted(joined(found), self.dtype)

    def store(self, value: Value, address: Int, mask: Lanes | None = None) -> None:
        values = [part.converted(self._part) for part in parts(converted(value, self.dtype))]
        if self.walk is Walk.STRIDED:
            for n, part in enumerate(values):
                self._scatter(part, address + n * self._part.itemsize, mask)
            return
        order = [at + n * self._lanes for at in range(self._lanes) for n in range(self._parts)]
        run = values[0].pick(order, values[-1])
        if mask is not None:
            self._masked(f"store.{run.suffix}.p0", run, address.pointer, self._by_part(mask))
        elif self.walk is Walk.STREAMED:
            stored = self._builder.store(run.value, address.pointer, align=STREAM_ALIGNMENT)
            stored.set_metadata("nontemporal", self._code.module.add_metadata([I32(1)]))
        else:
            self._builder.store(run.value, address.pointer, align=1)

    def _splat(self, address: Int) -> Lanes:
        one = self._builder.load(address.pointer, typ=scalar_type(self._part), align=1)
        return Lanes.splat(self._code, one, self._part, self._lanes)

    def _run(self, address: Int, mask: Lanes | None) -> Lanes:
        zero = Lanes.constant(self._code, 0, self._part, self._lanes * self._parts)
        if mask is None:
            value = self._builder.load(address.pointer, typ=zero.value.type, align=1)
            return Lanes(self._code, value, self._part)
        return self._fetched(f"load.{zero.suffix}.p0", address.pointer, self._by_part(mask), zero)

    def _gather(self, address: Int, mask: Lanes | None, moves: Lanes | None) -> Lanes:
        zero = Lanes.constant(self._code, 0, self._part, self._lanes)
        if mask is None and moves is None:  # one by one is quicker than the instruction for it
            value = zero.value
            for lane, at in enumerate(self._places(address)):
                one = self._builder.load(at, typ=scalar_type(self._part), align=1)
                value = self._builder.insert_element(value, one, I32(lane))
            return Lanes(self._code, value, self._part)
        name = f"gather.{zero.suffix}.v{self._lanes}p0"
        return self._fetched(name, self._pointers(address, moves), mask or self._all(), zero)

    def _scatter(self, values: Lanes, address: Int, mask: Lanes | None) -> None:
        if mask is not None:
            name = f"scatter.{values.suffix}.v{self._lanes}p0"
            self._masked(name, values, self._pointers(address), mask)
            return
        for lane, at in enumerate(self._places(address)):
            self._builder.store(self._builder.extract_element(values.value, I32(lane)), at, align=1)

    def _places(self, address: Int) -> list[Any]:
        return [(address + self.stride * lane).pointer for lane in range(self._lanes)]

    def _fetched(self, name: str, where: Any, mask: Lanes, zero: Lanes) -> Lanes:
        arguments = (where, I32(1), mask.value, zero.value)
        value = self._code.intrinsic(f"llvm.masked.{name}", zero.value.type, *arguments)
        return Lanes(self._code, value, self._part)

    def _masked(self, name: str, value: Lanes, where: Any, mask: Lanes) -> None:
        arguments = (value.value, where, I32(1), mask.value)
        self._code.intrinsic(f"llvm.masked.{name}", ir.VoidType(), *arguments)

    def _addresses(self, address: Int) -> Lanes:
        start, stride = (
            Lanes.splat(self._code, x.value, _WORD, self._lanes) for x in (address, self.stride)
        )
        return start + stride * numbered(self._code, self._lanes, _WORD)

    def _pointers(self, address: Int, moves: Lanes | None = None) -> Any:
        words = self._addresses(address) + (0 if moves is None else moves)
        return self._builder.inttoptr(words.value, ir.VectorType(POINTER, self._lanes))

    def _all(self) -> Lanes:
        return Lanes.constant(self._code, 1, BOOL, self._lanes)

    def _by_part(self, mask: Lanes) -> Lanes:
        return mask.pick([at for at in range(self._lanes) for _ in range(self._parts)])


def numbered(code: Emitter, lanes: int, dtype: DType) -> Lanes:
    return Lanes(code, ir.VectorType(scalar_type(dtype), lanes)(list(range(lanes))), dtype)


def first_lanes(code: Emitter, count: Int, lanes: int) -> Lanes:
    """The mask of this many lanes."""
    narrow = np.dtype(np.int32)
    limit = Lanes.splat(code, code.builder.trunc(count.value, I32), narrow, lanes)
    return numbered(code, lanes, narrow) < limit
