"""NumPy's elementwise functions as CUDA expressions, with its special values."""

from collections.abc import Sequence

import numpy as np

from distal_legate.leaves.gpu.source import type_name
from distal_legate.notation.dtypes import DType

#: CUDA has each in double precision, and with an "f" in single.
MATHEMATICS = (
    *("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "sqrt"),
    *("floor", "ceil", "trunc", "rint", "fabs", "copysign", "hypot"),
)

#: Smith's method divides by the larger part, and so does not overflow.
PRELUDE = """
typedef unsigned long long Bits;

template <class R> __device__ R magnitude(R x) { return x < 0 ? -x : x + R(0); }

template <class R> __device__ Complex<R> quotient(Complex<R> a, Complex<R> b) {
  if (b.re == 0 && b.im == 0) return Complex<R>(a.re / magnitude(b.re), a.im / magnitude(b.re));
  if (magnitude(b.re) >= magnitude(b.im)) {
    const R ratio = b.im / b.re, scale = 1 / (b.re + b.im * ratio);
    return Complex<R>((a.re + a.im * ratio) * scale, (a.im - a.re * ratio) * scale);
  }
  const R ratio = b.re / b.im, scale = 1 / (b.im + b.re * ratio);
  return Complex<R>((a.re * ratio + a.im) * scale, (a.im * ratio - a.re) * scale);
}

__device__ inline double from_bits(Int word) {
  union { Int word; double value; } both = {word};
  return both.value;
}
"""

# The arguments are `x`, `y` and `z`. `T` is the type of the last, and `F` ends a function's name.
_ON_ALL = {
    "where": "{x} ? {y} : {z}",
    **dict.fromkeys(("positive", "converted"), "{x}"),
}
_ON_REAL = _ON_ALL | {
    "less": "{x} < {y}",
    "less_equal": "{x} <= {y}",
    "greater": "{x} > {y}",
    "greater_equal": "{x} >= {y}",
    "equal": "{x} == {y}",
    "not_equal": "{x} != {y}",
    "minimum": "{x} < {y} || {x} != {x} ? {x} : {y}",
    "maximum": "{x} > {y} || {x} != {x} ? {x} : {y}",
    "logical_and": "{x} && {y}",
    "logical_or": "{x} || {y}",
    "logical_xor": "!{x} != !{y}",
    "logical_not": "!{x}",
    "sign": "{x} > 0 ? 1 : {x} == 0 ? 0 : {x} == {x} ? -1 : {x}",
    "imag": "0",
    **dict.fromkeys(("conjugate", "real"), "{x}"),
}
_ON_FLOATS = _ON_REAL | {
    "add": "{x} + {y}",
    "subtract": "{x} - {y}",
    "multiply": "{x} * {y}",
    "divide": "{x} / {y}",
    "negative": "-{x}",
    "square": "{x} * {x}",
    "reciprocal": "1 / {x}",
    "absolute": "fabs{F}({x})",
    "fmin": "{x} < {y} || {y} != {y} ? {x} : {y}",
    "fmax": "{x} > {y} || {y} != {y} ? {x} : {y}",
    "isnan": "{x} != {x}",
    "isinf": "{x} == {x} && {x} - {x} != 0",
    "isfinite": "{x} - {x} == 0",
    "signbit": "copysign{F}({T}(1), {x}) < 0",
    **{name: name + "{F}({x})" for name in MATHEMATICS},
    "copysign": "copysign{F}({x}, {y})",
}
# Signed integers may not overflow in C, and their unsigned twins wrap to the same bits.
_ON_INTEGERS = _ON_REAL | {
    "add": "Bits({x}) + Bits({y})",
    "subtract": "Bits({x}) - Bits({y})",
    "multiply": "Bits({x}) * Bits({y})",
    "negative": "0 - Bits({x})",
    "square": "Bits({x}) * Bits({x})",
    "absolute": "{x} > 0 ? Bits({x}) : 0 - Bits({x})",
    "bitwise_and": "{x} & {y}",
    "bitwise_or": "{x} | {y}",
    "bitwise_xor": "{x} ^ {y}",
    "invert": "~{x}",
    "left_shift": "Bits({y}) < 8 * sizeof({T}) ? Bits({x}) << {y} : 0",
    "right_shift": "Bits({y}) < 8 * sizeof({T}) ? {x} >> {y} : {x} >> (8 * sizeof({T}) - 1) >> 1",
}
_ON_UNSIGNED = _ON_INTEGERS | {"absolute": "{x}"}
_ON_BOOLEANS = _ON_INTEGERS | {"absolute": "{x}", "invert": "!{x}"}


def _extreme(wins: str) -> str:
    """By the real parts, and then by the imaginary ones."""
    is_first = f"{{x}}.re {wins} {{y}}.re || ({{x}}.re == {{y}}.re && {{x}}.im {wins} {{y}}.im)"
    has_nan = "{x}.re != {x}.re || {x}.im != {x}.im"
    return f"(({is_first}) && {{y}}.im == {{y}}.im) || {has_nan} ? {{x}} : {{y}}"


_ON_COMPLEX = _ON_ALL | {
    "add": "{x} + {y}",
    "subtract": "{T}({x}.re - {y}.re, {x}.im - {y}.im)",
    "multiply": "{x} * {y}",
    "divide": "quotient({x}, {y})",
    "square": "{x} * {x}",
    "negative": "{T}(-{x}.re, -{x}.im)",
    "conjugate": "{x}.conjugate()",
    "absolute": "hypot{F}({x}.re, {x}.im)",
    "minimum": _extreme("<"),
    "maximum": _extreme(">"),
    "equal": "{x}.re == {y}.re && {x}.im == {y}.im",
    "not_equal": "{x}.re != {y}.re || {x}.im != {y}.im",
    "real": "{x}.re",
    "imag": "{x}.im",
}
_BY_KIND = {"b": _ON_BOOLEANS, "i": _ON_INTEGERS, "u": _ON_UNSIGNED, "f": _ON_FLOATS}
_BY_KIND["c"] = _ON_COMPLEX


def applied(function: str, arguments: Sequence[str], dtype: DType) -> str:
    """`dtype` is that of the last argument. The result has yet to be given its own type."""
    names = dict(zip("xyz", arguments, strict=False))
    suffix = "f" if dtype.char in "fF" else ""
    return _BY_KIND[dtype.kind][function].format(**names, T=type_name(dtype), F=suffix)


def converted(value: str, own: DType, dtype: DType) -> str:
    if own == dtype:
        return value
    if own.kind == "c" and dtype.kind != "c":
        value = f"{value}.re || {value}.im" if dtype.kind == "b" else f"{value}.re"
    elif own.kind != "c" and dtype.kind == "c":
        value = converted(value, own, np.finfo(dtype).dtype)
    return f"(({type_name(dtype)})({value}))"
