"""A tree of functions, with the reduction at its end, as one CUDA kernel.

A thread takes one element of the result, and every so-many-th of its terms. If several share an
element, their totals go to a temporary that is reduced in turn, so the order is always the same.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distal_legate.leaves.accuracy import wide_dtype
from distal_legate.leaves.dense.contraction import Loop
from distal_legate.leaves.dense.product import Labelled, loops_of
from distal_legate.leaves.elementwise.structure import Step
from distal_legate.leaves.gpu.algebra import Algebra
from distal_legate.leaves.gpu.functions import PRELUDE, applied, converted
from distal_legate.leaves.gpu.library import Library
from distal_legate.leaves.gpu.source import Source, type_name
from distal_legate.notation.dtypes import DType

#: So many threads keep a GPU busy, and each should have this many terms.
_BUSY_THREADS, _LEAST_TERMS = 1 << 18, 64
#: A transposition goes in tiles of up to this many elements each way.
_TILE = 16
_PART = object()


def run_elementwise(
    library: Library,
    algebra: Algebra,
    out: Labelled,
    inputs: Sequence[Labelled],
    steps: tuple[Step, ...] = (),
    operator: np.ufunc = np.add,
    *,
    continues: bool = False,
) -> None:
    """As `record_elementwise`. An input may be a NumPy scalar, which is passed by value."""
    if any(0 in x.array.shape for x in (out, *inputs)):
        return
    arrays = [x for x in inputs if not isinstance(x.array, np.generic)]
    loops = loops_of([(x.labels, x.array.shape, x.array.strides) for x in (out, *arrays)])
    terms = math.prod(loop.extent for loop in loops if loop.is_summed)
    value = np.dtype(steps[-1].dtype) if steps else inputs[0].array.dtype
    total = wide_dtype(value) if terms > 1 and operator is np.add and value.kind in "fc" else value
    size = out.array.size
    parts = min(
        _BUSY_THREADS // size, terms // _LEAST_TERMS, algebra.room // (4 * size * total.itemsize)
    )
    if parts < 2:
        _Kernel(library, out, inputs, 1).run(steps, operator, total, continues=continues)
        return
    with algebra.frame():
        totals = Labelled(algebra.empty((parts, *out.array.shape), total), (_PART, *out.labels))
        _Kernel(library, totals, inputs, parts).run(steps, operator, total, continues=False)
        run_elementwise(library, algebra, out, [totals], (), operator, continues=continues)


class _Kernel:
    def __init__(
        self, library: Library, out: Labelled, inputs: Sequence[Labelled], parts: int
    ) -> None:
        """With several parts, the first axis of `out` has a total for each."""
        self._source = Source(library, np.dtype(np.int64), PRELUDE)
        self._inputs, self._parts = [x.array for x in inputs], parts
        self._part_stride = out.array.strides[0] if parts > 1 else 0
        if parts > 1:
            out = Labelled(out.array[0, ...], out.labels[1:])
        given = [out, *(x for x in inputs if not isinstance(x.array, np.generic))]
        self._arrays = [x.array for x in given]
        loops = loops_of([(x.labels, x.array.shape, x.array.strides) for x in given])
        # Neighbouring threads go along the largest array.
        largest = max(range(len(given)), key=lambda n: self._arrays[n].size)
        loops = tuple(sorted(loops, key=lambda loop: abs(loop.strides[largest]) or math.inf))
        self._runs_along_sum = bool(loops) and loops[0].is_summed
        self._kept = _in_tiles([loop for loop in loops if not loop.is_summed])
        self._summed = [loop for loop in loops if loop.is_summed]

    def run(
        self, steps: Sequence[Step], operator: np.ufunc, total: DType, *, continues: bool
    ) -> None:
        source, lines, out = self._source, self._source.lines, self._arrays[0]
        size, terms = (math.prod(x.extent for x in loops) for loops in (self._kept, self._summed))
        starts = ", ".join(source.word(source.library.address(x)) for x in self._arrays)
        parts, count = source.word(self._parts), len(self._arrays)
        element, part = "thread", "0"
        if self._parts > 1 and self._runs_along_sum:
            element, part = f"thread / {parts}", f"thread % {parts}"
        elif self._parts > 1:
            element, part = (f"thread {sign} {source.word(size)}" for sign in "%/")
        lines.append(f"const Int part = {part}; Int start[{count}] = {{{starts}}};")
        lines.append(f"move<{count}>(start, a, {source.table(self._kept)}, {element});")
        lines.append(f"{type_name(total)} total = {{}};")
        lines.append(f"for (Int term = part; term < {source.word(terms)}; term += {parts}) {{")
        lines.append(f"Int at[{count}] = {{{', '.join(f'start[{n}]' for n in range(count))}}};")
        lines.append(f"move<{count}>(at, a, {source.table(self._summed)}, term);")
        value = self._declare(converted(*self._value(steps), total), total)
        combined = applied(operator.__name__, ("total", value), total)
        lines += [f"total = term == part ? {value} : ({type_name(total)})({combined});", "}"]
        target = f"start[0] + part * {source.word(self._part_stride)}"
        if continues:
            old = self._declare(converted(_loaded(target, out.dtype), out.dtype, total), total)
            lines.append(f"total = {applied(operator.__name__, (old, 'total'), total)};")
        lines.append(
            f"*({type_name(out.dtype)}*)({target}) = {converted('total', total, out.dtype)};"
        )
        source.run(size * self._parts)

    def _value(self, steps: Sequence[Step]) -> tuple[str, DType]:
        places, values = iter(range(1, len(self._arrays))), []
        for x in self._inputs:
            text = (
                self._number(x)
                if isinstance(x, np.generic)
                else _loaded(f"at[{next(places)}]", x.dtype)
            )
            values.append((self._declare(text, x.dtype), x.dtype))
        for function, numbers, types, name, constant in steps:
            dtype, kinds = np.dtype(name), list(map(np.dtype, types))
            if constant is None:
                given = [
                    converted(*values[n], kind) for n, kind in zip(numbers, kinds, strict=True)
                ]
                text = applied(function, given, kinds[-1])
            else:
                text = self._number(np.array(constant).astype(dtype)[()])
            values.append((self._declare(text, dtype), dtype))
        return values[-1]

    def _declare(self, text: str, dtype: DType) -> str:
        name = f"v{len(self._source.lines)}"
        self._source.lines.append(f"const {type_name(dtype)} {name} = {text};")
        return name

    def _number(self, value: Any) -> str:
        if value.dtype.kind in "biu":
            return self._source.word(int(value.astype(np.int64)))
        numbers = (value.real, value.imag) if value.dtype.kind == "c" else (value,)
        words = (self._source.word(int(np.float64(x).view(np.int64))) for x in numbers)
        return f"{type_name(value.dtype)}({', '.join(f'from_bits({word})' for word in words)})"


def _loaded(address: str, dtype: DType) -> str:
    """Any byte but 0 is true."""
    if dtype.kind == "b":
        return f"(*(const char*)({address}) != 0)"
    return f"(*(const {type_name(dtype)}*)({address}))"


def _in_tiles(loops: list[Loop]) -> list[Loop]:
    """If some array runs along a later loop, neighbouring threads cover a piece of both."""
    if len(loops) < 2:
        return loops
    moving = [n for n, stride in enumerate(loops[0].strides) if stride]
    runs = (min(loops, key=lambda loop, n=n: abs(loop.strides[n]) or math.inf) for n in moving)  # type: ignore[misc]
    if not (other := next((loop for loop in runs if loop is not loops[0]), None)):
        return loops
    inner, outer = [], []
    for extent, strides in (loops[0], other):
        length = max(n for n in range(1, _TILE + 1) if extent % n == 0)
        length = length if length > 3 else extent
        inner.append(Loop(length, strides))
        outer.append(Loop(extent // length, tuple(length * stride for stride in strides)))
    rest = (loop for loop in (*outer, *loops[1:]) if loop is not other and loop.extent > 1)
    return [*inner, *rest]
