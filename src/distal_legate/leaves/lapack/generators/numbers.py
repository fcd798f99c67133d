"""Arithmetic on real and complex numbers in generated code. Each lane is a problem of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from distal_legate.leaves.lapack.matrices import Words
from distal_legate.leaves.llvm.emitter import Emitter, Int, Operand, Variable
from distal_legate.notation.dtypes import DType

Value: TypeAlias = "Number | float"


class Lanes:
    def __init__(self, code: Emitter, dtype: DType, count: int) -> None:
        self.code, self.builder, self.count = code, code.builder, count
        self.limits, self.is_complex = np.finfo(dtype), dtype.kind == "c"
        self.scalar = ir.DoubleType() if self.limits.bits == 64 else ir.FloatType()
        self.type = ir.VectorType(self.scalar, count)
        #: Of one real number, and of a vector of them.
        self.item = self.limits.bits // 8
        self.bytes = self.item * count

    def number(self, value: Value) -> "Number":
        if isinstance(value, Number):
            return value
        return Number(self, ir.Constant(self.type, [float(value)] * self.count))

    @contextmanager
    def each(self, rows: Operand, columns: Operand) -> Iterator[tuple[Int, Int]]:
        with self.code.loop(0, rows) as i, self.code.loop(0, columns) as j:
            yield i, j


class Mask:
    """A condition in every lane."""

    def __init__(self, lanes: Lanes, value: Any) -> None:
        self.lanes, self.value = lanes, value

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(self.lanes, self.lanes.builder.and_(self.value, other.value))

    def __invert__(self) -> "Mask":
        return Mask(self.lanes, self.lanes.builder.not_(self.value))

    def any(self) -> Int:
        builder, bits = self.lanes.builder, ir.IntType(self.lanes.count)
        packed = builder.bitcast(self.value, bits)
        return Int(self.lanes.code, builder.icmp_unsigned("!=", packed, bits(0)))

    def choose(self, if_true: Value, if_false: Value) -> "Number":
        a, b = map(self.lanes.number, (if_true, if_false))
        pairs = list(zip(a.parts, b.parts, strict=True))[: 1 if a.is_real and b.is_real else 2]
        return Number(self.lanes, *(self.lanes.builder.select(self.value, *x) for x in pairs))


class Number:
    def __init__(self, lanes: Lanes, real: Any, imaginary: Any = None) -> None:
        self.lanes, self.is_real = lanes, imaginary is None
        self.parts = (real, ir.Constant(lanes.type, None) if self.is_real else imaginary)

    @property
    def real(self) -> "Number":
        return Number(self.lanes, self.parts[0])

    @property
    def imag(self) -> "Number":
        return Number(self.lanes, self.parts[1])

    @property
    def squared_size(self) -> "Number":
        real, imag = self.real, self.imag
        return real * real if self.is_real else real * real + imag * imag

    @property
    def rough_size(self) -> "Number":
        """The larger of its parts' sizes, which cannot overflow."""
        return self.apply("fabs") if self.is_real else abs(self.real).at_least(abs(self.imag))

    @property
    def is_finite(self) -> Mask:
        return abs(self) < np.inf if self.is_real else self.real.is_finite & self.imag.is_finite

    @property
    def is_zero(self) -> Mask:
        if self.is_real:
            return self._compare("==", 0)
        return self.real.is_zero & self.imag.is_zero

    @property
    def or_one(self) -> "Number":
        """To divide by."""
        return self.is_zero.choose(1, self)

    def conj(self) -> "Number":
        return self if self.is_real else _joined(self.real, -self.imag)

    def apply(self, function: str) -> "Number":
        """One of LLVM's functions of a real number."""
        lanes = self.lanes
        name = f"llvm.{function}.v{lanes.count}f{lanes.limits.bits}"
        return Number(lanes, lanes.code.intrinsic(name, lanes.type, self.parts[0]))

    def at_least(self, other: Value) -> "Number":
        return (self < other).choose(other, self)

    def __abs__(self) -> "Number":
        if self.is_real:
            return self.apply("fabs")
        scale = self.rough_size
        return scale * (self / scale.or_one).squared_size.apply("sqrt")

    def __neg__(self) -> "Number":
        if self.is_real:
            return Number(self.lanes, self.lanes.builder.fneg(self.parts[0]))
        return _joined(-self.real, -self.imag)

    def __add__(self, other: Value) -> "Number":
        return self._by_parts("fadd", self.lanes.number(other))

    def __sub__(self, other: Value) -> "Number":
        return self._by_parts("fsub", self.lanes.number(other))

    def __mul__(self, value: Value) -> "Number":
        other = self.lanes.number(value)
        if other.is_real:
            return self._scaled("fmul", other)
        if self.is_real:
            return other * self
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return _joined(a * c - b * d, a * d + b * c)

    def __truediv__(self, value: Value) -> "Number":
        """A number over itself is exactly 1, so that equal rows cancel."""
        other = self.lanes.number(value)
        if other.is_real:
            return self._scaled("fdiv", other)
        unit = other / (scale := other.rough_size)
        return self / scale * unit.conj() / unit.squared_size

    def __lt__(self, other: Value) -> Mask:
        return self._compare("<", other)

    def __gt__(self, other: Value) -> Mask:
        return self._compare(">", other)

    def _compare(self, operator: str, other: Value) -> Mask:
        pair = self.parts[0], self.lanes.number(other).parts[0]
        return Mask(self.lanes, self.lanes.builder.fcmp_ordered(operator, *pair))

    def _by_parts(self, operation: str, other: "Number") -> "Number":
        pairs = list(zip(self.parts, other.parts, strict=True))
        count = 1 if self.is_real and other.is_real else 2
        apply = getattr(self.lanes.builder, operation)
        return Number(self.lanes, *(apply(*pair) for pair in pairs[:count]))

    def _scaled(self, operation: str, real: "Number") -> "Number":
        apply, parts = getattr(self.lanes.builder, operation), self.parts[: 2 - self.is_real]
        return Number(self.lanes, *(apply(part, real.parts[0]) for part in parts))


def _joined(real: Number, imaginary: Number) -> Number:
    return Number(real.lanes, real.parts[0], imaginary.parts[0])


class Running:
    """A number that loops may change."""

    def __init__(self, lanes: Lanes, initial: Value, *, is_real: bool = False) -> None:
        parts = lanes.number(initial).parts[: 2 if lanes.is_complex and not is_real else 1]
        self._lanes, self._parts = lanes, [Variable(lanes.code, part) for part in parts]

    @property
    def value(self) -> Number:
        return Number(self._lanes, *(part.get() for part in self._parts))

    @value.setter
    def value(self, new: Number) -> None:
        for variable, part in zip(self._parts, new.parts, strict=False):
            variable.set(part)


class Table:
    """A matrix in memory. An element is a vector of real parts, and then one of imaginary parts."""

    def __init__(self, lanes: Lanes, words: Words, is_complex: bool) -> None:
        self.lanes, self.words, self.is_complex = lanes, words, is_complex
        self.rows, self.columns = words.rows, words.columns

    @property
    def T(self) -> "Table":  # noqa: N802
        address, rows, columns, row_step, column_step = self.words
        words = Words(address, columns, rows, column_step, row_step)
        return Table(self.lanes, words, self.is_complex)

    def places(self, i: Operand, j: Operand) -> list[Int]:
        """Of an element's parts."""
        words, origin = self.words, self.lanes.code.constant(0)
        start = words.address + (origin + i) * words.row_step + (origin + j) * words.column_step
        return [start, start + self.lanes.bytes] if self.is_complex else [start]

    def __getitem__(self, key: tuple[Operand, Operand]) -> Number:
        lanes = self.lanes
        loads = (lanes.builder.load(x.pointer, typ=lanes.type, align=1) for x in self.places(*key))
        return Number(lanes, *loads)

    def __setitem__(self, key: tuple[Operand, Operand], value: Value) -> None:
        for place, part in zip(self.places(*key), self.lanes.number(value).parts, strict=False):
            self.lanes.builder.store(part, place.pointer, align=1)
