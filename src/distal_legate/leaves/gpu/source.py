"""Writes a CUDA kernel and its arguments together. No size, address or name reaches the text.

Threads share nothing but `atomicAdd`, so any C++ compiler can build the text and run them in turn.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distal_legate.leaves.dense.contraction import Loop
from distal_legate.leaves.gpu.algebra import element
from distal_legate.leaves.gpu.library import Library
from distal_legate.leaves.scales import coefficient_of
from distal_legate.leaves.sparse.blocks import Block, Blocks
from distal_legate.notation.dtypes import DType
from distal_legate.notation.statement import Factor, Term

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_OTHERS = {"?": "bool", "f": "float", "d": "double", "F": "Complex<float>", "D": "Complex<double>"}

_WORDS_AT_A_TIME = 96

_PRELUDE = """
typedef long long Int;

template <class R> struct Complex {
  R re, im;
  __device__ Complex(R re = 0, R im = 0) : re(re), im(im) {}
  template <class S> __device__ Complex(Complex<S> z) : re(z.re), im(z.im) {}
  __device__ Complex operator+(Complex z) const { return Complex(re + z.re, im + z.im); }
  __device__ Complex operator*(Complex z) const {
    return Complex(re * z.re - im * z.im, re * z.im + im * z.re);
  }
  __device__ Complex operator*(R x) const { return Complex(re * x, im * x); }
  __device__ Complex conjugate() const { return Complex(re, -im); }
};

template <class R> __device__ void add(R* into, R value) { atomicAdd(into, value); }
template <class R> __device__ void add(Complex<R>* into, Complex<R> value) {
  atomicAdd(&into->re, value.re);
  atomicAdd(&into->im, value.im);
}

__device__ inline Int least(Int x, Int y) { return x < y ? x : y; }
__device__ inline Int most(Int x, Int y) { return x < y ? y : x; }

__device__ inline bool includes(Int start, Int stop, Int step, Int value) {
  return start <= value && value < stop && (step == 1 || (value - start) % step == 0);
}

// The first position whose element is not below a value.
template <class C> __device__ Int seek(const C* sorted, Int lo, Int hi, Int value) {
  while (lo < hi) {
    const Int middle = (lo + hi) >> 1;
    if (sorted[middle] < value) lo = middle + 1; else hi = middle;
  }
  return lo;
}

// Most often a position has the parent of the one before it, or the next.
__device__ inline Int parent(const Int* pos, Int lo, Int hi, Int position) {
  if (position < pos[lo + 1]) return lo;
  if (position < pos[lo + 2]) return lo + 1;
  return seek(pos, lo + 2, hi, position + 1) - 1;
}
"""

_ENTRY = """
typedef {value} T;
struct Arguments {{ Int word[{words}]; {value} scale[{scales}]; }};

// Moves the addresses of N arrays to one trip of the loops that a table of the words describes.
template <int N> __device__ inline void move(Int* at, const Arguments& a, Int table, Int trip) {{
  for (Int left = a.word[table++]; left--; table += N + 1) {{
    const Int rest = left ? trip / a.word[table] : 0, own = trip - rest * a.word[table];
    for (int n = 0; n < N; ++n) at[n] += own * a.word[table + 1 + n];
    trip = rest;
  }}
}}

extern "C" __global__ void entry(const Arguments a) {{
  const Int start = blockIdx.x * (Int)blockDim.x + threadIdx.x, all = gridDim.x * (Int)blockDim.x;
  for (Int thread = start; thread < {threads}; thread += all) {{
    {body}
  }}
}}
"""


class Source:
    """Its methods give C expressions. `T` is the type of values, and `thread` numbers the work."""

    def __init__(self, library: Library, dtype: DType, prelude: str = "") -> None:
        self.library, self.dtype, self._prelude = library, dtype, prelude
        self._tables: dict[int, list[int]] = {}
        self.lines: list[str] = []
        self._words: list[int] = []
        self._scales: list[Any] = []

    def word(self, value: int) -> str:
        self._words.append(value)
        return f"a.word[{len(self._words) - 1}]"

    def words(self, *values: int) -> str:
        return ", ".join(map(self.word, values))

    def table(self, loops: Sequence[Loop]) -> str:
        """Where `move` finds these loops. The text is the same however many there are."""
        rows = (word for loop in loops for word in (loop.extent, *loop.strides))
        self._tables[len(self._words)] = [len(loops), *rows]
        return self.word(0)

    def number(self, value: complex) -> str:
        self._scales.append(element(value, self.dtype))
        return f"a.scale[{len(self._scales) - 1}]"

    def scaled(self, term: Term, blocks: Blocks, value: str) -> str:
        """A value times a term's coefficient and scales, which are on the host."""
        if term.coefficient == 1 and not term.scales:
            return value
        coefficient = coefficient_of(term, lambda scale: blocks[scale].array)
        # An imaginary 0 times an infinity would be NaN.
        is_real = self.dtype.kind == "c" and not coefficient.imag
        return f"{value} * {self.number(coefficient)}{'.re' if is_real else ''}"

    def vector(self, part: Block) -> str:
        """A pointer to where position 0 would be."""
        origin = self.library.address(part.array) - part.lo[0] * part.array.itemsize
        return f"(({type_name(part.array.dtype)}*){self.word(origin)})"

    def element(self, part: Block, coordinates: Sequence[str]) -> str:
        """Of a dense array. A scalar has no coordinates."""
        strides = part.array.strides
        origin = self.library.address(part.array) - int(np.dot(part.lo, strides))
        steps = (f" + {c} * {self.word(n)}" for c, n in zip(coordinates, strides, strict=False))
        return f"(*({type_name(part.array.dtype)}*)({self.word(origin)}{''.join(steps)}))"

    def converted(self, factor: Factor, value: str) -> str:
        return f"T({value})" + ".conjugate()" * (factor.conjugate and self.dtype.kind == "c")

    def run(self, threads: int) -> None:
        count, scales = self.word(threads), self._scales or [0]
        for at, table in self._tables.items():
            self._words[at] = len(self._words)
            self._words += table
        if self._tables:
            self._words += [0] * (-len(self._words) % _WORDS_AT_A_TIME)
        # Signed integers may not overflow in C, and their unsigned twins wrap to the same bits.
        value = np.dtype(f"u{self.dtype.itemsize}") if self.dtype.kind == "i" else self.dtype
        text = (
            _PRELUDE
            + self._prelude
            + _ENTRY.format(
                value=type_name(value),
                words=len(self._words),
                scales=len(scales),
                threads=count,
                body="\n    ".join(self.lines),
            )
        )
        fields = [("word", np.int64, (len(self._words),)), ("scale", self.dtype, (len(scales),))]
        arguments = np.array([(self._words, scales)], np.dtype(fields, align=True))
        self.library.run_kernel(text, threads, arguments)


def type_name(dtype: DType) -> str:
    if dtype.kind in "iu":
        return f"{'un' * (dtype.kind == 'u')}signed {_INTEGERS[dtype.itemsize]}"
    return _OTHERS[dtype.char]
