"""The leaf for a packed matrix times a vector, where unpacking would cost more than the product."""

from collections.abc import Mapping
from itertools import combinations_with_replacement, pairwise

import numpy as np

from distal_legate.leaves.dense.product import as_element
from distal_legate.leaves.dense.records import TriangleRecord, address, words
from distal_legate.leaves.elementwise.accumulation import accumulate
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.packed.transfer import Box, Held
from distal_legate.leaves.scales import coefficient_of
from distal_legate.notation.dtypes import Array, working_dtype
from distal_legate.notation.statement import Use
from distal_legate.planning.packed.frame import PackedFrame


def matrix_and_vector(frame: PackedFrame, held: Mapping[Use, Held]) -> tuple[Use, Use] | None:
    """The two factors, if the frame's statement is such a product and the matrix is one piece."""
    statement, terms = frame.statement, frame.statement.terms
    if frame.nest.method or len(terms) != 1 or len(statement.indices) != 2:
        return None
    if statement.operator is not np.add:
        return None
    sources = (factor.source for factor in terms[0].factors if not factor.conjugate)
    uses = [source for source in sources if isinstance(source, Use) and source in held]
    if not len(uses) == len(terms[0].factors) == 2:
        return None
    vector, matrix = sorted(uses, key=lambda use: len(use.indices))
    orders = [(one.order.members, one.order.pieces) for one in frame.views[matrix].lookups]
    dtypes = {statement.dtype, working_dtype(statement.dtype)}
    fits = (
        orders == [(2, 1)]
        and len(matrix.indices) == 2
        and (*statement.target.indices, *vector.indices) == statement.indices
        and len(vector.indices) == 1
        and frame.views[vector].is_slice
        and all(frame.orders[index].pieces == 1 for index in statement.indices)
        and dtypes == {held[matrix].array.dtype}
        and held[matrix].array.flags.c_contiguous
    )
    return (matrix, vector) if fits else None


def multiply(
    frame: PackedFrame,
    held: Mapping[Use, Held],
    uses: tuple[Use, Use],
    out: Array,
    box: Box,
    beta: complex,
) -> None:
    """The box has no gaps."""
    statement, (matrix, vector) = frame.statement, uses
    (kept, summed), dtype = (box[index] for index in statement.indices), statement.dtype
    (lookup,), values = frame.views[matrix].lookups, held[matrix]
    x = np.ascontiguousarray(held[vector].slice(frame.views[vector], box), dtype)
    below, above = np.zeros((2, len(kept)), dtype)

    def origin(array: Array, first: int) -> int:
        return address(array) - first * dtype.itemsize

    first = -int(values.starts[0][0])
    inputs = origin(values.array, first), origin(x, summed.start)
    outputs = origin(below, kept.start), origin(above, kept.start)
    kernel = native("packed.generators.triangle", dtype, host(), lookup.order.sign > 0)
    spans = pairwise(sorted({kept.start, kept.stop, summed.start, summed.stop}))
    for columns, rows in combinations_with_replacement(spans, 2):
        sums = rows[0] in kept and columns[0] in summed
        scales = rows[0] in summed and columns[0] in kept
        kernel(words(*TriangleRecord(*inputs, *outputs, *rows, *columns, sums, scales)))
    with np.errstate(all="ignore"):
        if lookup.order.sign > 0:
            a = np.arange(max(kept.start, summed.start), min(kept.stop, summed.stop))
            diagonal = values.array[lookup.order.positions([a, a]) - first]
            below[a - kept.start] += diagonal * x[a - summed.start]
            total = below + above
        else:
            total = below - above if lookup.members[0][0] == statement.indices[0] else above - below
        if (coefficient := coefficient_of(statement.terms[0], lambda x: held[x].array)) != 1:
            total *= as_element(coefficient, dtype)
    accumulate(out, total, beta)
