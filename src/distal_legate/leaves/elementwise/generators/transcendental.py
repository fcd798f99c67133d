"""Exponentials, logarithms, sines and cosines in vectors, within 4 units in the last place.

Each reduces its argument by a power of two or a multiple of pi / 2, and sums a series for the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from distal_legate.leaves.elementwise.generators.lanes import Lanes
from distal_legate.leaves.llvm.emitter import Variable
from distal_legate.notation.dtypes import DType


class _Precision(NamedTuple):
    integer: DType
    fraction_bits: int
    bias: int
    #: ln 2 in two parts. The first is short, so that its product with an exponent is exact.
    ln2_high: float
    ln2_low: float
    #: The last power in the series of exp, and the number of terms in that of log.
    exp_degree: int
    log_terms: int

    @property
    def rounder(self) -> float:
        """Added to a number, it leaves the nearest integer in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits


_PRECISIONS = {
    8: _Precision(np.dtype("i8"), 52, 1023, 0.6931471803691238, 1.9082149292705877e-10, 13, 10),
    4: _Precision(np.dtype("i4"), 23, 127, 0.693145751953125, 1.4286068203094173e-06, 7, 4),
}
#: Its parts. All but the last are so short that their multiples up to the largest angle are exact.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
_LARGEST_ANGLE = 2.0**20


def exp(x: Lanes) -> Lanes:
    p = _PRECISIONS[x.dtype.itemsize]
    # Past these the result is 0 or infinite. A product that underflows is slow on some processors.
    vanishes = x < -(p.bias + p.fraction_bits + 0.5) * math.log(2)
    exponent, rest = _reduced(_at_most(vanishes.choose(0, x), (p.bias + 2) * math.log(2)), p)
    half = exponent >> 1
    value = (rest + 1) * _power_of_two(half, x, p) * _power_of_two(exponent - half, x, p)
    return vanishes.choose(0, value)


def expm1(x: Lanes) -> Lanes:
    p = _PRECISIONS[x.dtype.itemsize]
    least = -(p.fraction_bits + 3) * math.log(2)
    clamped = _at_most((x < least).choose(least, x), (p.bias + 2) * math.log(2))
    exponent, rest = _reduced(clamped, p)
    # A large power of two is applied in two steps, since it may overflow where the result does not.
    spare = (exponent > p.fraction_bits + 3).choose(exponent.like(2), 0)
    scale = _power_of_two(exponent - spare, x, p)
    value = rest.times_plus(scale, scale - 1) * _power_of_two(spare, x, p)
    return x.equals(0).choose(x, value)


def tanh(x: Lanes) -> Lanes:
    p = _PRECISIONS[x.dtype.itemsize]
    exponent, rest = _reduced(_at_most(abs(x) * 2, (p.fraction_bits + 4) * math.log(2)), p)
    scale = _power_of_two(exponent, x, p)
    less_one = rest.times_plus(scale, scale - 1)
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def log(x: Lanes) -> Lanes:
    p = _PRECISIONS[x.dtype.itemsize]
    is_tiny, lift = x < np.finfo(x.dtype).tiny, p.fraction_bits + 2
    bits = is_tiny.choose(x * 2.0**lift, x).bits_as(p.integer)
    # x = 2^exponent (1 + f), with 1 + f between the square roots of a half and of two.
    exponent = (bits - int(x.dtype.type(math.sqrt(0.5)).view(p.integer))) >> p.fraction_bits
    f = (bits - (exponent << p.fraction_bits)).bits_as(x.dtype) - 1
    exponent = is_tiny.choose(exponent - lift, exponent)
    k = exponent.converted(np.dtype(np.int32)).converted(x.dtype)
    s, half_square = f / (f + 2), f * f * 0.5
    series = _polynomial(s * s, [2 / (2 * n + 3) for n in range(p.log_terms)]) * (s * s)
    value = k.times_plus(
        p.ln2_high, f - (half_square - s.times_plus(half_square + series, k * p.ln2_low))
    )
    special = x.equals(0).choose(-np.inf, (x < 0).choose(np.nan, x))
    return ((x > 0) & (x < np.inf)).choose(value, special)


def log1p(x: Lanes) -> Lanes:
    """What rounding took from 1 + x is put back, to first order."""
    whole = x + 1
    lost = ((whole > 0) & (whole < np.inf)).choose((x - (whole - 1)) / whole, 0)
    return x.equals(0).choose(x, log(whole) + lost)


def sin(x: Lanes) -> Lanes:
    return x.equals(0).choose(x, _sine(x, "sin", 0))


def cos(x: Lanes) -> Lanes:
    return _sine(x, "cos", 1)


def _sine(given: Lanes, name: str, quarters: int) -> Lanes:
    """Of an angle that is so many quarter turns further on. Singles are taken in double."""
    x, p = given.converted(np.dtype(np.float64)), _PRECISIONS[8]
    shifted = x.times_plus(2 / math.pi, p.rounder)
    k, r = shifted - p.rounder, x
    for part in _HALF_PI:
        r = k.times_plus(-part, r)
    square, terms = r * r, 9 if given.dtype == x.dtype else 5
    odd, even = (
        _polynomial(
            square, [(-1) ** n / math.factorial(2 * n + first) for n in range(1, terms + 1)]
        )
        for first in (1, 0)
    )
    quarter = shifted.bits_as(p.integer) + quarters
    value = (
        (quarter & 1).equals(0).choose((r * square).times_plus(odd, r), square.times_plus(even, 1))
    )
    result = Variable(x.code, (quarter & 2).equals(0).choose(value, -value).value)
    with x.code.when((abs(x) > _LARGEST_ANGLE).any()):  # the C library reduces those exactly
        near = Lanes(x.code, result.get(), x.dtype)
        result.set((abs(x) > _LARGEST_ANGLE).choose(x.intrinsic(name), near).value)
    return Lanes(x.code, result.get(), x.dtype).converted(given.dtype)


def _reduced(x: Lanes, p: _Precision) -> tuple[Lanes, Lanes]:
    """An integer k and a small r, such that exp(x) = 2^k (1 + r)."""
    shifted = x.times_plus(1 / math.log(2), p.rounder)
    k = shifted - p.rounder
    t = k.times_plus(-p.ln2_low, k.times_plus(-p.ln2_high, x))
    series = _polynomial(t, [1 / math.factorial(n) for n in range(2, p.exp_degree + 1)])
    exponent = shifted.bits_as(p.integer) - x.like(p.rounder).bits_as(p.integer)
    return exponent, (t * t).times_plus(series, t)


def _polynomial(x: Lanes, coefficients: list[float]) -> Lanes:
    """From the constant term up. Even and odd powers are two chains, which run side by side."""
    square, halves = x * x, []
    for own in (coefficients[::2], coefficients[1::2]):
        value = x.like(own[-1])
        for coefficient in own[-2::-1]:
            value = value.times_plus(square, coefficient)
        halves.append(value)
    return halves[1].times_plus(x, halves[0])


def _power_of_two(exponent: Lanes, like: Lanes, p: _Precision) -> Lanes:
    return ((exponent + p.bias) << p.fraction_bits).bits_as(like.dtype)


def _at_most(x: Lanes, limit: float) -> Lanes:
    """NaN stays."""
    return (x > limit).choose(limit, x)
