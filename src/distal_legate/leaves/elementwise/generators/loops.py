"""The loops of an elementwise kernel: a tree of functions on each element, perhaps reduced."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from distal_legate.leaves.elementwise.generators import functions
from distal_legate.leaves.elementwise.generators.functions import Value, converted, joined, parts
from distal_legate.leaves.elementwise.generators.lanes import Lanes
from distal_legate.leaves.elementwise.generators.memory import Memory, first_lanes
from distal_legate.leaves.elementwise.structure import Array, Structure, Trips, Walk
from distal_legate.leaves.llvm.emitter import Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType
from distal_legate.notation.identities import identity_of


def build(dtype: DType, processor: Processor, structure: Structure) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        loops = _Loops(code, structure)
        with code.loop(0, loops.trips.outer) as row:
            out, *starts = (array.address + row * array.outer for array in loops.arrays)
            [loops.map, loops.rows, loops.columns, loops.lookup][structure.mode](out, starts)
        if structure.arrays[0][1] is Walk.STREAMED:
            code.builder.fence("seq_cst")  # such stores are not ordered otherwise
    return module


class _Loops:
    def __init__(self, code: Emitter, structure: Structure) -> None:
        self._code, self._structure, (words,) = code, structure, code.arguments
        self.trips = words.record(Trips)
        table = words + 8 * len(self.trips)
        self.arrays = [table.record(Array, n) for n in range(len(structure.arrays))]
        self._out, *self._inputs = (
            Memory(code, np.dtype(name), walk, array.vector, structure.lanes)
            for (name, walk), array in zip(structure.arrays, self.arrays, strict=True)
        )

    def map(self, out: Int, starts: Sequence[Int]) -> None:
        still = self._still(starts)
        for at, mask in self._vectors():
            self._out.store(self._value(starts, still, at, mask), out + at * self._out.stride, mask)

    def rows(self, out: Int, starts: Sequence[Int]) -> None:
        total = _Total(self._code, self._structure)
        with self._code.loop(0, self.trips.middle) as middle:
            moved = self._moved(starts, middle)
            still = self._still(moved)
            for at, mask in self._vectors():
                total.take(self._value(moved, still, at, mask), mask)
        one = Memory(self._code, self._out.dtype, Walk.RUN, self._out.stride, 1)
        self._finish(total, total.across_lanes(), one, out, None)

    def columns(self, out: Int, starts: Sequence[Int]) -> None:
        for at, mask in self._vectors():
            total = _Total(self._code, self._structure)
            with self._code.loop(0, self.trips.middle) as middle:
                moved = self._moved(starts, middle)
                total.take(self._value(moved, self._still(moved), at, mask), None)
            self._finish(total, total.get(), self._out, out + at * self._out.stride, mask)

    def lookup(self, out: Int, starts: Sequence[Int]) -> None:
        (positions, _, source), (first, stride, start) = self._inputs, starts
        step = self._inputs[1].load(stride)
        for at, mask in self._vectors():
            read = positions.load(first + at * positions.stride, mask)
            moves = functions.applied("multiply", read, step)
            address = start + at * source.stride
            if positions.walk is Walk.STILL:
                value = source.load(address + moves.first(), mask)
            else:
                value = source.load(address, mask, moves)
            self._out.store(value, out + at * self._out.stride, mask)

    def _finish(
        self, total: "_Total", value: Value, out: Memory, address: Int, mask: Lanes | None
    ) -> None:
        for continues in self._code.branches(self.trips.continues.differs(0)):
            result = total.combined(out.load(address, mask), value) if continues else value
            out.store(result, address, mask)

    def _vectors(self) -> Iterator[tuple[Int, Lanes | None]]:
        """Where each whole vector starts, and then the rest with its mask."""
        code, length, lanes = self._code, self.trips.vector, self._structure.lanes
        whole = length - length % lanes
        with code.loop(0, whole, lanes) as at:
            yield at, None
        if lanes > 1:
            with code.when(whole < length):
                yield whole, first_lanes(code, length - whole, lanes)

    def _moved(self, starts: Sequence[Int], middle: Int) -> list[Int]:
        return [x + middle * array.middle for x, array in zip(starts, self.arrays[1:], strict=True)]

    def _still(self, starts: Sequence[Int]) -> dict[int, Value]:
        pairs = enumerate(zip(self._inputs, starts, strict=True))
        return {n: one.load(start) for n, (one, start) in pairs if one.walk is Walk.STILL}

    def _value(
        self, starts: Sequence[Int], still: dict[int, Value], at: Int, mask: Lanes | None
    ) -> Value:
        inputs = [
            still[n] if n in still else one.load(start + at * one.stride, mask)
            for n, (one, start) in enumerate(zip(self._inputs, starts, strict=True))
        ]
        return functions.evaluated(self._structure.steps, inputs)


class _Total:
    """A vector of running reductions."""

    def __init__(self, code: Emitter, structure: Structure) -> None:
        self._code, self._operator = code, structure.operator
        self._dtype = np.dtype(structure.total)
        start = identity_of(getattr(np, structure.operator), self._dtype)
        numbers = (start.real, start.imag) if self._dtype.kind == "c" else (start,)
        self._identity = [Lanes.constant(code, x, x.dtype, structure.lanes) for x in numbers]
        self._variables = [Variable(code, part.value) for part in self._identity]

    def get(self) -> Value:
        pairs = zip(self._variables, self._identity, strict=True)
        return joined([Lanes(self._code, one.get(), like.dtype) for one, like in pairs])

    def take(self, value: Value, mask: Lanes | None) -> None:
        result = self.combined(old := self.get(), value)
        result = result if mask is None else functions.chosen(mask, result, old)
        for variable, part in zip(self._variables, parts(result), strict=True):
            variable.set(part.value)

    def combined(self, a: Value, b: Value) -> Value:
        return functions.applied(self._operator, *(converted(x, self._dtype) for x in (a, b)))

    def across_lanes(self) -> Value:
        value = self.get()
        while (half := parts(value)[0].count // 2) > 0:
            halves = (range(half), range(half, 2 * half))
            value = self.combined(*(joined([x.pick(own) for x in parts(value)]) for own in halves))
        return value
