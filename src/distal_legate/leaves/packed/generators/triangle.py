"""A box of a packed symmetric matrix times a vector, read where it lies.

Row `a` of the triangle is one run of values. Its part below the diagonal is summed into `below[a]`,
or scaled into a run of `above` as its mirror image, or both in one pass.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from llvmlite import ir

from distal_legate.leaves.dense.records import TriangleRecord
from distal_legate.leaves.llvm.emitter import Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.notation.dtypes import DType

#: Memory serves several rows at once faster than one.
_ROWS = 4


def build(dtype: DType, processor: Processor, has_diagonal: bool) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        given = code.arguments[0].record(TriangleRecord)
        vectors, scalars = Vectors(code, dtype, processor.lanes(dtype)), Vectors(code, dtype, 1)

        def multiply(rows: list[Int], lo: Int, hi: Int, sums: bool, scales: bool) -> None:
            item, totals = dtype.itemsize, [Variable(code, vectors.zero) for _ in rows]
            starts = [given.values + (a * (a + 2 * has_diagonal - 1) >> 1) * item for a in rows]
            factors = [vectors.broadcast(given.vector + a * item) for a in rows if scales]
            for at, mask in _runs(vectors, lo, hi):
                values = [vectors.load(start + at, mask) for start in starts]
                if sums:
                    x = vectors.load(given.vector + at, mask)
                    for total, value in zip(totals, values, strict=True):
                        total.set(vectors.add(total.get(), vectors.multiply(value, x)))
                if scales:
                    # The rows are added together first, so that the long sum rounds less often.
                    scaled = reduce(vectors.add, map(vectors.multiply, factors, values))
                    y = vectors.add(vectors.load(given.above + at, mask), scaled)
                    vectors.store(y, given.above + at, mask)
            for a, total in zip(rows, totals, strict=True) if sums else ():
                out = given.below + a * item
                scalars.store(scalars.add(scalars.load(out), vectors.total(total.get())), out)

        grouped = given.row_hi - (given.row_hi - given.row_lo) % _ROWS
        for parts in ((True, False), (False, True), (True, True)):
            is_chosen = given.sums.equals(parts[0]) & given.scales.equals(parts[1])
            with code.when(is_chosen), code.loop(given.row_lo, given.row_hi, _ROWS) as first:
                shared = given.column_hi.at_most(first).at_least(given.column_lo)
                with code.when(first < grouped):
                    multiply([first + n for n in range(_ROWS)], given.column_lo, shared, *parts)
                lo = (first < grouped).choose(shared, given.column_lo)
                with code.loop(first, given.row_hi.at_most(first + _ROWS)) as a:
                    multiply([a], lo, given.column_hi.at_most(a).at_least(lo), *parts)
    return module


def _runs(vectors: Vectors, lo: Int, hi: Int) -> Iterator[tuple[Int, Any]]:
    """Emit loops over a range. Gives each vector's byte offset and mask."""
    whole = hi - (hi - lo) % vectors.lanes
    with vectors.code.loop(lo, whole, vectors.lanes) as start:
        yield start * vectors.item, None
    with vectors.code.when(whole < hi):
        yield whole * vectors.item, vectors.mask(hi - whole)
