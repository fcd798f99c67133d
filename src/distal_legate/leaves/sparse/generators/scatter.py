"""Adds a product to a dense target, or to the values of one that keeps a factor's pattern."""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.dense.records import STREAM_ALIGNMENT
from distal_legate.leaves.llvm.emitter import Emitter, Int
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.sparse.generators.memory import Words
from distal_legate.leaves.sparse.generators.sums import Sums, offset
from distal_legate.leaves.sparse.generators.totals import Chunk, cast, widened
from distal_legate.leaves.sparse.generators.walk import Factor, Ranges, Walk
from distal_legate.leaves.sparse.structure import Array, Scatter
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, kernel: Scatter) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        words = Words(code.arguments[0])
        walk = Walk(code, words, kernel.product, Ranges(words, kernel.space), dtype.itemsize)
        out = Factor(words, Array(kernel.target if kernel.mask is None else ()), kernel.space)
        scatter(Sums(walk, dtype, processor.lanes(dtype)), kernel, out)
    return module


def scatter(sums: Sums, kernel: Scatter, out: Factor) -> None:
    code, walk = sums.code, sums.walk
    for place, total in sums.totals(walk.start, kernel.target):
        if kernel.mask is None:
            address = offset(out, place.coordinates)
        else:
            position = place.paths[kernel.mask][len(kernel.target)][0]
            address = out.address + position * walk.item
        values, chunk, scalar = sums.scaled(total), total.chunk, sums.scalar
        if kernel.product.scatters_long:
            chunk, scalar = (x._replace(vectors=widened(x.vectors)) for x in (chunk, scalar))
            values = [cast(value, chunk.vectors) for value in values]
        with code.when(None if kernel.replaces else total.is_found):
            if chunk.length is None:
                _store(kernel, chunk, values, address)
            elif kernel.is_contiguous:
                sums.prefetch(out, place)
                _store(kernel, chunk, values, address)
            else:
                stride = out.strides[kernel.target.index(kernel.product.vector)]
                _store_apart(kernel, chunk, scalar, values, address, stride)
    if kernel.streams:
        code.builder.fence("seq_cst")


def _store(kernel: Scatter, chunk: Chunk, values: list[Any], address: Int) -> None:
    vectors = chunk.vectors
    for n, (value, mask) in enumerate(zip(values, chunk.masks, strict=True)):
        at = address + n * vectors.bytes
        if kernel.streams and chunk.length is not None and mask is None:
            vectors.stream(value, at, STREAM_ALIGNMENT)
        else:
            new = value if kernel.replaces else vectors.add(vectors.load(at, mask), value)
            vectors.store(new, at, mask)


def _store_apart(
    kernel: Scatter, chunk: Chunk, scalar: Chunk, values: list[Any], address: Int, stride: Int
) -> None:
    vectors, code = chunk.vectors, chunk.vectors.code
    spilled = code.scratch(len(values) * vectors.bytes)
    for n, value in enumerate(values):
        vectors.store(value, spilled + n * vectors.bytes)
    assert chunk.length is not None
    with code.loop(0, chunk.length) as lane:
        value = scalar.vectors.load(spilled + lane * vectors.item)
        _store(kernel, scalar, [value], address + lane * stride)
