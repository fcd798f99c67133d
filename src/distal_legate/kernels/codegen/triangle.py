"""A box of a packed symmetric matrix times a vector, read where it lies.

Row `a` of the triangle is one run of values. It is summed into `out[a]` where the box lies below
the diagonal, and scaled into a run of `out` where it lies above.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from llvmlite import ir

from distal_legate.kernels.codegen.emitter import Emitter, Int, Variable
from distal_legate.kernels.codegen.vectors import Vectors
from distal_legate.kernels.processor import Processor
from distal_legate.kernels.records import TriangleRecord
from distal_legate.notation.dtypes import DType

#: Vectors in one step, each with a sum of its own.
_UNROLL = 4


def build(dtype: DType, processor: Processor, has_diagonal: bool) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        given, item = code.arguments[0].record(TriangleRecord), dtype.itemsize
        vectors, scalars = Vectors(code, dtype, processor.lanes(dtype)), Vectors(code, dtype, 1)

        def row(a: Int) -> Int:
            return given.values + (a * (a + (1 if has_diagonal else -1)) >> 1) * item

        with code.loop(given.kept_lo, given.kept_hi) as a:
            sums = [Variable(code, vectors.zero) for _ in range(_UNROLL)]
            for n, at, mask in _runs(
                vectors, given.summed_lo, given.summed_hi.at_most(a + has_diagonal)
            ):
                pair = (vectors.load(start + at, mask) for start in (row(a), given.vector))
                sums[n].set(vectors.add(sums[n].get(), vectors.multiply(*pair)))
            total = vectors.total(reduce(vectors.add, (one.get() for one in sums)))
            scalars.store(total, given.below + a * item)
        with code.loop(given.summed_lo, given.summed_hi) as a:
            factor = vectors.broadcast(given.vector + a * item)
            for _, at, mask in _runs(vectors, given.kept_lo, given.kept_hi.at_most(a)):
                product = vectors.multiply(factor, vectors.load(row(a) + at, mask))
                total = vectors.add(vectors.load(given.above + at, mask), product)
                vectors.store(total, given.above + at, mask)
    return module


def _runs(vectors: Vectors, lo: Int, hi: Int) -> Iterator[tuple[int, Int, Any]]:
    """Emit loops over a range. Gives each vector's number in its step, byte offset and mask."""
    step, hi = _UNROLL * vectors.lanes, hi.at_least(lo)
    whole = hi - (hi - lo) % step
    with vectors.code.loop(lo, whole, step) as start:
        for n in range(_UNROLL):
            yield n, start * vectors.item + n * vectors.bytes, None
    with vectors.code.loop(whole, hi, vectors.lanes) as start:
        yield 0, start * vectors.item, vectors.mask(hi - start)
