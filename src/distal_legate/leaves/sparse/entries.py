"""New values for the entries of a use: a function's, or those of a reduction with an operator."""

import math

import numpy as np

from distal_legate.leaves.dense.conversion import converted
from distal_legate.leaves.dense.records import address, words
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.leaves.leaf import Leaf
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.sparse.blocks import Block, Blocks
from distal_legate.leaves.sparse.operands import Operands
from distal_legate.leaves.sparse.structure import Entries, EntriesRecord, Product, ProductRecord
from distal_legate.notation.dtypes import DType
from distal_legate.notation.identities import identity_of
from distal_legate.notation.index import distinct
from distal_legate.notation.statement import Use
from distal_legate.planning.sparse.calls import TreeCall
from distal_legate.planning.sparse.functions import ENTRY, Folded, Sampled
from distal_legate.planning.sparse.walk import Walk


def new_values(walk: Walk, call: TreeCall, use: Use, blocks: Blocks) -> Block:
    """For one of the walk's functions. The blocks have the use's old values, and the inputs."""
    operands, function = Operands(walk), walk.functions[use]
    operands.blocks = blocks
    if isinstance(function, Folded):
        return quietly(_folded, operands, call, use, function)  # type: ignore[no-any-return]
    return _sampled(operands, call, use, function)


def _sampled(operands: Operands, call: TreeCall, use: Use, function: Sampled) -> Block:
    blocks, statement, span = operands.blocks, function.statement, _span(call, use)
    result = np.empty(len(span), statement.dtype)
    if not span:
        return blocks[use]
    arrays = {statement.target: result}
    for number, other in enumerate(function.inputs):
        slot, dtype = 2 * number + 1, statement.operands[2 * number + 1].dtype
        if not other.axes:
            arrays[Use(slot, ())] = blocks[other].at([])
        elif other == use:
            arrays[Use(slot, (ENTRY,))] = blocks[use].at([span])
            arrays[Use(slot + 1, (ENTRY,))] = np.broadcast_to(True, len(span))
        else:
            values, is_stored = (Block.zeros([span], kind) for kind in (dtype, np.dtype(bool)))
            if _has_values(operands, call, other):
                record = EntriesRecord(values.flat_origin, is_stored.flat_origin)
                _run(operands, call, {use: blocks[use], other: blocks[other]}, dtype, None, record)
            arrays[Use(slot, (ENTRY,))], arrays[Use(slot + 1, (ENTRY,))] = (
                values.array,
                is_stored.array,
            )
    Leaf(statement, None, 0, arrays, {ENTRY: len(span)}, frozenset([ENTRY])).run(0)
    return Block(result, [span.start])


def _folded(operands: Operands, call: TreeCall, use: Use, function: Folded) -> Block:
    ((source,), operator), old, dtype = function, operands.blocks[use], operands.dtype
    result = Block(np.full(old.array.shape, identity_of(operator, dtype)), old.lo)
    counts = np.zeros(old.array.shape, np.int64)
    if _has_values(operands, call, source):
        span = _span(call, source)
        values = Block(converted(operands.blocks[source].at([span]), dtype, False), [span.start])
        if not use.axes and source.axes == source.indices and call.windows[source].is_exact:
            result.array[...], counts[...] = operator.reduce(values.array, dtype=dtype), len(span)
        else:
            record = EntriesRecord(address(result.array), address(counts))
            _run(operands, call, {source: values, use: result}, dtype, operator, record)
    volume = math.prod(len(call.ranges[i]) for i in source.indices if i not in use.indices)
    has_zero, zero = counts < min(volume, np.iinfo(np.int64).max), np.zeros((), dtype)
    # A zero that is not stored annihilates.
    result.array[has_zero] = (
        zero if operator is np.multiply else operator(result.array[has_zero], zero)
    )
    return result


def _span(call: TreeCall, use: Use) -> range:
    return range(*call.windows[use].spans[-1])


def _has_values(operands: Operands, call: TreeCall, use: Use) -> bool:
    return use in operands.blocks and (use not in call.windows or bool(_span(call, use)))


def _run(
    operands: Operands,
    call: TreeCall,
    factors: dict[Use, Block],
    dtype: DType,
    operator: np.ufunc | None,
    record: EntriesRecord,
) -> None:
    """The loops follow the first factor."""
    space, ranges = operands.space(call)
    arrays, own = zip(*(operands.factor(call, *pair) for pair in factors.items()), strict=True)
    order = operands.numbered(distinct(operands.statement.stored_axes(next(iter(factors)))))
    kernel = Entries(space, Product(arrays, order, None, 1, False), operator and operator.__name__)
    entry = native("sparse.generators.entries", dtype, host(), kernel)
    entry(words(*record, *ranges, *ProductRecord(True, 0), *own[0], *own[1]))
