"""Vectors in the function being emitted, with Python's operators on them."""

from typing import Any

import numpy as np
from llvmlite import ir

from distal_legate.leaves.llvm.emitter import I32, Emitter, Int
from distal_legate.notation.dtypes import DType

BOOL = np.dtype(bool)


def scalar_type(dtype: DType) -> Any:
    """Of a real type. A boolean is one bit."""
    if dtype.kind == "f":
        return ir.DoubleType() if dtype.itemsize == 8 else ir.FloatType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


def _binary(on_floats: str, on_integers: str, on_booleans: str = "") -> Any:
    def method(self: "Lanes", other: Any) -> "Lanes":
        name = {"f": on_floats, "b": on_booleans or on_integers}.get(self.dtype.kind, on_integers)
        return self._new(getattr(self.builder, name)(self.value, self.like(other).value))

    return method


def _comparison(operator: str) -> Any:
    def method(self: "Lanes", other: Any) -> "Lanes":
        on_floats = "fcmp_unordered" if operator == "!=" else "fcmp_ordered"
        name = {"f": on_floats, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        compare = getattr(self.builder, name)
        return self._new(compare(operator, self.value, self.like(other).value), BOOL)

    return method


class Lanes:
    """A vector of real numbers or of booleans. A Python number beside it takes its type."""

    def __init__(self, code: Emitter, value: Any, dtype: DType) -> None:
        self.code, self.builder, self.value, self.dtype = code, code.builder, value, dtype

    @classmethod
    def constant(cls, code: Emitter, number: Any, dtype: DType, count: int) -> "Lanes":
        plain = float(dtype.type(number)) if dtype.kind == "f" else int(number)
        return cls(code, ir.VectorType(scalar_type(dtype), count)([plain] * count), dtype)

    @classmethod
    def splat(cls, code: Emitter, scalar: Any, dtype: DType, count: int) -> "Lanes":
        one = ir.VectorType(scalar.type, 1)(ir.Undefined)
        return cls(code, code.builder.insert_element(one, scalar, I32(0)), dtype).pick([0] * count)

    @property
    def count(self) -> int:
        return int(self.value.type.count)

    @property
    def suffix(self) -> str:
        """As in the names of LLVM's intrinsics."""
        return f"v{self.count}{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"

    def like(self, other: Any) -> "Lanes":
        if isinstance(other, Lanes):
            return other
        return Lanes.constant(self.code, other, self.dtype, self.count)

    def _new(self, value: Any, dtype: DType | None = None) -> "Lanes":
        return Lanes(self.code, value, dtype or self.dtype)

    __add__ = _binary("fadd", "add", "or_")
    __sub__ = _binary("fsub", "sub")
    __mul__ = _binary("fmul", "mul", "and_")
    __truediv__ = _binary("fdiv", "")
    __and__, __or__, __xor__ = (_binary("", name) for name in ("and_", "or_", "xor"))
    __lshift__ = _binary("", "shl")
    __lt__, __le__, __gt__, __ge__, equals, differs = map(
        _comparison, ("<", "<=", ">", ">=", "==", "!=")
    )

    def __rshift__(self, count: Any) -> "Lanes":
        shift = self.builder.lshr if self.dtype.kind == "u" else self.builder.ashr
        return self._new(shift(self.value, self.like(count).value))

    def __neg__(self) -> "Lanes":
        negate = self.builder.fneg if self.dtype.kind == "f" else self.builder.neg
        return self._new(negate(self.value))

    def __invert__(self) -> "Lanes":
        return self ^ (1 if self.dtype.kind == "b" else -1)

    def __abs__(self) -> "Lanes":
        if self.dtype.kind == "f":
            return self.intrinsic("fabs")
        return (self < 0).choose(-self, self) if self.dtype.kind == "i" else self

    def choose(self, if_true: Any, if_false: Any) -> "Lanes":
        """Lane by lane. One of the two may be a Python number."""
        model: Lanes = if_true if isinstance(if_true, Lanes) else if_false
        values = (model.like(x).value for x in (if_true, if_false))
        return model._new(self.builder.select(self.value, *values))

    def first(self) -> Int:
        """The first of these words."""
        return Int(self.code, self.builder.extract_element(self.value, I32(0)))

    def any(self) -> Int:
        """Whether any of these booleans is true."""
        bits = self.builder.bitcast(self.value, ir.IntType(self.count))
        return Int(self.code, self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def intrinsic(self, name: str, *others: Any) -> "Lanes":
        values = (self.value, *(self.like(other).value for other in others))
        return self._new(
            self.code.intrinsic(f"llvm.{name}.{self.suffix}", self.value.type, *values)
        )

    def times_plus(self, factor: Any, addend: Any) -> "Lanes":
        """With one rounding, if the processor has that."""
        return self.intrinsic("fmuladd", factor, addend)

    def pick(self, lanes: Any, other: "Lanes | None" = None) -> "Lanes":
        """These lanes, of this vector and the other end to end."""
        chosen = ir.VectorType(I32, len(lanes))(list(lanes))
        return self._new(self.builder.shuffle_vector(self.value, (other or self).value, chosen))

    def bits_as(self, dtype: DType) -> "Lanes":
        kind = ir.VectorType(scalar_type(dtype), self.count)
        return self._new(self.builder.bitcast(self.value, kind), dtype)

    def converted(self, dtype: DType) -> "Lanes":
        """As NumPy casts, other than from a float to an integer."""
        old = self.dtype
        if dtype == old:
            return self
        if dtype.kind == "b":
            return self.differs(0)
        if dtype.kind == "f":
            wider = "fpext" if dtype.itemsize > old.itemsize else "fptrunc"
            name = {"f": wider, "i": "sitofp"}.get(old.kind, "uitofp")
        elif old.kind != "b" and dtype.itemsize <= old.itemsize:
            name = "trunc"
        else:
            name = "sext" if old.kind == "i" else "zext"
        kind = ir.VectorType(scalar_type(dtype), self.count)
        return self._new(getattr(self.builder, name)(self.value, kind), dtype)
