"""NumPy's elementwise functions on vectors, with its special values."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.leaves.elementwise.generators import transcendental
from distal_legate.leaves.elementwise.generators.lanes import BOOL, Lanes
from distal_legate.leaves.elementwise.structure import COSTLY, Step
from distal_legate.notation.dtypes import DType


class Complex(NamedTuple):
    real: Lanes
    imag: Lanes


Value: TypeAlias = Lanes | Complex


def evaluated(steps: Sequence[Step], inputs: Sequence[Value]) -> Value:
    """The value of the last step, or else the last input."""
    values, model = list(inputs), parts(inputs[0])[0]
    for function, numbers, types, dtype, value in steps:
        if value is not None:
            values.append(Lanes.constant(model.code, value, np.dtype(dtype), model.count))
            continue
        arguments = (converted(values[n], np.dtype(t)) for n, t in zip(numbers, types, strict=True))
        values.append(applied(function, *arguments))
    return values[-1]


def applied(function: str, *arguments: Any) -> Any:
    table = _ON_COMPLEX if isinstance(arguments[-1], Complex) else _ON_REAL
    return table[function](*arguments)


def converted(value: Value, dtype: DType) -> Any:
    if dtype.kind == "c":
        part = np.finfo(dtype).dtype
        if isinstance(value, Complex):
            return Complex(*(x.converted(part) for x in value))
        return Complex(real := value.converted(part), real.like(0))
    if not isinstance(value, Complex):
        return value.converted(dtype)
    if dtype.kind == "b":
        return value.real.converted(BOOL) | value.imag.converted(BOOL)
    return value.real.converted(dtype)


def parts(value: Value) -> tuple[Lanes, ...]:
    return value if isinstance(value, Complex) else (value,)


def joined(lanes: Sequence[Lanes]) -> Value:
    return Complex(*lanes) if len(lanes) == 2 else lanes[0]


def chosen(condition: Lanes, if_true: Value, if_false: Value) -> Value:
    return joined(list(map(condition.choose, parts(if_true), parts(if_false))))


def _is_nan(x: Lanes) -> Lanes:
    return x.differs(x)


def _extreme(wins: Callable[[Any, Any], Lanes]) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda a, b: (wins(a, b) | _is_nan(a)).choose(a, b)


def _ignoring_nan(wins: Callable[[Any, Any], Lanes]) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda a, b: (wins(a, b) | _is_nan(b)).choose(a, b)


def _logical(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    return lambda *arguments: function(*(x.converted(BOOL) for x in arguments))


def _intrinsic(name: str) -> Callable[..., Lanes]:
    return lambda x, *others: x.intrinsic(name, *others)


def _same(x: Any) -> Any:
    return x


def _sign(x: Lanes) -> Lanes:
    negative = x if x.dtype.kind == "u" else (x < 0).choose(-1, x)
    return (x > 0).choose(1, x.equals(0).choose(0, negative))


def _shift(function: Callable[[Lanes, Lanes], Lanes]) -> Callable[[Lanes, Lanes], Lanes]:
    """By the type's width or more, all bits are shifted out. LLVM leaves that undefined."""

    def shift(x: Lanes, count: Lanes) -> Lanes:
        width = 8 * x.dtype.itemsize
        fits = count.bits_as(np.dtype(f"u{x.dtype.itemsize}")) < width
        return fits.choose(function(x, count), function(function(x, x.like(width - 1)), x.like(1)))

    return shift


_ON_REAL: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: x.like(1) / x,
    "sign": _sign,
    "minimum": _extreme(operator.lt),
    "maximum": _extreme(operator.gt),
    "fmin": _ignoring_nan(operator.lt),
    "fmax": _ignoring_nan(operator.gt),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Lanes.equals,
    "not_equal": Lanes.differs,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": _shift(operator.lshift),
    "right_shift": _shift(operator.rshift),
    "invert": operator.invert,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "isnan": _is_nan,
    "isinf": lambda x: abs(x).equals(np.inf),
    "isfinite": lambda x: abs(x) < np.inf,
    "signbit": lambda x: x.bits_as(np.dtype(f"i{x.dtype.itemsize}")) < 0,
    "where": chosen,
    "imag": lambda x: x.like(0),
    **dict.fromkeys(("positive", "conjugate", "real", "converted"), _same),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    **{function.__name__: getattr(transcendental, function.__name__) for function in COSTLY},
}


def _complex_product(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _complex_quotient(a: Complex, b: Complex) -> Value:
    """Smith's method, which divides by the larger part of b and so does not overflow."""
    is_wide = abs(b.real) >= abs(b.imag)
    large, small = is_wide.choose(b.real, b.imag), is_wide.choose(b.imag, b.real)
    ratio = small / large
    scale = large.like(1) / (large + small * ratio)
    real = is_wide.choose(a.real + a.imag * ratio, a.real * ratio + a.imag)
    imag = is_wide.choose(a.imag - a.real * ratio, a.imag * ratio - a.real)
    by_zero = Complex(a.real / abs(large), a.imag / abs(large))
    return chosen(b.real.equals(0) & b.imag.equals(0), by_zero, Complex(real * scale, imag * scale))


def _complex_magnitude(z: Complex) -> Lanes:
    a, b = abs(z.real), abs(z.imag)
    large, small = (a > b).choose(a, b), (a > b).choose(b, a)
    ratio = (large.equals(0) & small.equals(0)).choose(0, small / large)
    magnitude = ratio.times_plus(ratio, 1).intrinsic("sqrt") * large
    return (a.equals(np.inf) | b.equals(np.inf)).choose(np.inf, magnitude)


def _complex_extreme(wins: Callable[[Any, Any], Lanes]) -> Callable[[Complex, Complex], Value]:
    """By the real parts, and then by the imaginary ones."""

    def extreme(a: Complex, b: Complex) -> Value:
        is_first = wins(a.real, b.real) | (a.real.equals(b.real) & wins(a.imag, b.imag))
        is_first &= ~_is_nan(b.imag)
        return chosen(is_first | _is_nan(a.real) | _is_nan(a.imag), a, b)

    return extreme


_ON_COMPLEX: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: Complex(a.real + b.real, a.imag + b.imag),
    "subtract": lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    "multiply": _complex_product,
    "divide": _complex_quotient,
    "square": lambda z: _complex_product(z, z),
    "negative": lambda z: Complex(-z.real, -z.imag),
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "absolute": _complex_magnitude,
    "minimum": _complex_extreme(operator.lt),
    "maximum": _complex_extreme(operator.gt),
    "equal": lambda a, b: a.real.equals(b.real) & a.imag.equals(b.imag),
    "not_equal": lambda a, b: a.real.differs(b.real) | a.imag.differs(b.imag),
    "where": chosen,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    **dict.fromkeys(("positive", "converted"), _same),
}
