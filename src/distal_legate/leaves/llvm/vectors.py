"""Vectors of one element type. A complex element is two neighbouring lanes."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import I32, Emitter, Int, Operand, raw
from distal_legate.notation.dtypes import DType


class Vectors:
    def __init__(self, code: Emitter, dtype: DType, lanes: int) -> None:
        self.code, self.builder, self.lanes = code, code.builder, lanes
        self.kind = dtype.kind
        self.parts = 2 if dtype.kind == "c" else 1
        self.item, self.bytes = dtype.itemsize, dtype.itemsize * lanes
        self.part_bytes = dtype.itemsize // self.parts
        self.width = lanes * self.parts
        self.is_float = dtype.kind in "fc"
        if self.is_float:
            self.scalar = ir.DoubleType() if self.part_bytes == 8 else ir.FloatType()
        else:
            self.scalar = ir.IntType(8 * self.part_bytes)
        self.type = ir.VectorType(self.scalar, self.width)
        self.zero = ir.Constant(self.type, None)
        self._suffix = f"v{self.width}{'f' if self.is_float else 'i'}{8 * self.part_bytes}"

    def mask(self, count: Operand) -> Any:
        """Selects the first `count` elements."""
        kind = ir.VectorType(I32, self.width)
        numbers = ir.Constant(kind, [lane // self.parts for lane in range(self.width)])
        limit = self._splat(self.builder.trunc(raw(count), I32), kind)
        return self.builder.icmp_signed("<", numbers, limit)

    def load(self, address: Int, mask: Any = None) -> Any:
        if mask is None:
            return self.builder.load(address.pointer, typ=self.type, align=1)
        name = f"llvm.masked.load.{self._suffix}.p0"
        return self.code.intrinsic(name, self.type, address.pointer, I32(1), mask, self.zero)

    def store(self, value: Any, address: Int, mask: Any = None) -> None:
        value = self._canonical(value)
        if mask is None:
            self.builder.store(value, address.pointer, align=1)
        else:
            name = f"llvm.masked.store.{self._suffix}.p0"
            self.code.intrinsic(name, ir.VoidType(), value, address.pointer, I32(1), mask)

    def stream(self, value: Any, address: Int, alignment: int) -> None:
        """Store past the cache, in pieces as large as the address is aligned."""
        size = min(alignment, self.bytes) // self.part_bytes
        value = self._canonical(value)
        hint = self.code.module.add_metadata([I32(1)])
        for start in range(0, self.width, size):
            piece = self.shuffle(value, value, range(start, start + size))
            at = address + start * self.part_bytes
            store = self.builder.store(piece, at.pointer, align=size * self.part_bytes)
            store.set_metadata("nontemporal", hint)

    def broadcast_part(self, address: Int) -> Any:
        """One real number in all lanes."""
        return self._splat(self.builder.load(address.pointer, typ=self.scalar, align=1), self.type)

    def broadcast(self, address: Int) -> Any:
        one = self.builder.load(
            address.pointer, typ=ir.VectorType(self.scalar, self.parts), align=1
        )
        return self.shuffle(one, one, [lane % self.parts for lane in range(self.width)])

    def add(self, a: Any, b: Any) -> Any:
        operation = "fadd" if self.is_float else "or_" if self.kind == "b" else "add"
        return getattr(self.builder, operation)(a, b)

    def add_lanewise_product(self, total: Any, a: Any, b: Any) -> Any:
        if self.is_float:
            return self.code.intrinsic(f"llvm.fmuladd.{self._suffix}", self.type, a, b, total)
        return self.add(total, self._lanewise_product(a, b))

    def multiply(self, a: Any, b: Any) -> Any:
        if self.parts == 1:
            return self._lanewise_product(a, b)
        real, imaginary = (
            self.shuffle(a, a, [lane // 2 * 2 + part for lane in range(self.width)])
            for part in (0, 1)
        )
        return self.add_lanewise_product(self.builder.fmul(real, b), imaginary, self.times_i(b))

    def scale(self, value: Any, factor: Int) -> Any:
        """Times the element at an address. A real one scales each part, as 0 * inf is NaN."""
        product = self.multiply(self.broadcast(factor), value)
        if self.parts == 1:
            return product
        imaginary = self.builder.load((factor + self.part_bytes).pointer, typ=self.scalar, align=1)
        is_real = self.builder.fcmp_ordered("==", imaginary, self.scalar(0))
        by_parts = self.builder.fmul(self.broadcast_part(factor), value)
        return self.builder.select(is_real, by_parts, product)

    def is_nonzero(self, value: Any) -> Int:
        """Whether any element is."""
        builder, lanes = self.builder, ir.IntType(self.width)
        compare = builder.fcmp_unordered if self.is_float else builder.icmp_unsigned
        bits = builder.bitcast(compare("!=", value, self.zero), lanes)
        return Int(self.code, builder.icmp_unsigned("!=", bits, lanes(0)))

    def times_i(self, value: Any) -> Any:
        swapped = self.shuffle(value, value, [lane ^ 1 for lane in range(self.width)])
        picks = [lane + self.width * (lane % 2) for lane in range(self.width)]
        return self.shuffle(self.builder.fneg(swapped), swapped, picks)

    def total(self, value: Any) -> Any:
        """The sum of the elements, as a vector of one element."""
        width = self.width
        while width > self.parts:
            width //= 2
            halves = (self.shuffle(value, value, range(at, at + width)) for at in (0, width))
            value = self.add(*halves)
        return value

    def joined(self, parts: Sequence[Any]) -> Any:
        """Vectors end to end. Their number is a power of two."""
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(a, b, range(2 * a.type.count)) for a, b in pairs]
        return parts[0]

    def transpose(self, rows: list[Any]) -> list[Any]:
        """Swaps ever larger off-diagonal blocks, each round with one shuffle for each row."""
        rows, distance = list(rows), 1
        while distance < self.lanes:
            low = [
                self.lanes + lane - distance if lane & distance else lane
                for lane in range(self.lanes)
            ]
            for row in (row for row in range(self.lanes) if not row & distance):
                a, b = rows[row], rows[row + distance]
                rows[row] = self._pick(a, b, low)
                rows[row + distance] = self._pick(a, b, [lane + distance for lane in low])
            distance *= 2
        return rows

    def update(self, value: Any, address: Int, beta: Int | None, mask: Any = None) -> None:
        """Store `value`, plus the old contents times the element at `beta` if there is one."""
        if beta is not None:
            value = self.add(value, self.scale(self.load(address, mask), beta))
        self.store(value, address, mask)

    def shuffle(self, a: Any, b: Any, lanes: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(
            a, b, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        )

    def _pick(self, a: Any, b: Any, elements: list[int]) -> Any:
        return self.shuffle(a, b, [e * self.parts + p for e in elements for p in range(self.parts)])

    def _lanewise_product(self, a: Any, b: Any) -> Any:
        if self.kind == "b":  # any byte but 0 is true, and 2 & 1 is 0
            return self._least(a, b)
        return self.builder.fmul(a, b) if self.is_float else self.builder.mul(a, b)

    def _canonical(self, value: Any) -> Any:
        """With 1 for true, as NumPy writes it."""
        if self.kind != "b":
            return value
        return self._least(value, ir.Constant(value.type, [1] * value.type.count))

    def _least(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_unsigned("<", a, b), a, b)

    def _splat(self, scalar: Any, kind: Any) -> Any:
        one = self.builder.insert_element(ir.Constant(kind, ir.Undefined), scalar, I32(0))
        return self.shuffle(one, one, [0] * kind.count)
