"""Nested loops: any number of factors, any strides. The method for whatever has no reuse."""

import math
from functools import partial
from typing import NamedTuple

from distal_legate.leaves.accuracy import LONGEST_CHAIN, drifts
from distal_legate.leaves.dense import long_sums, model
from distal_legate.leaves.dense.contraction import (
    Candidate,
    Contraction,
    Kernel,
    Loop,
    Part,
    in_parts,
)
from distal_legate.leaves.dense.native_kernel import NativeKernel
from distal_legate.leaves.dense.records import Tables
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import LINE

MAX_LOOPS = 66  # every loop at least doubles the iterations, and blocking adds one
#: The rows, or the chains of additions, that the generated loops take at once.
UNROLL = 4
_MOST_VECTOR_FACTORS = 4
_STRIDED_BLOCK = 128
#: A lane adds up this many terms before it starts afresh, which keeps long sums accurate.
_SUMMED_BLOCK = 8192
_STREAMED_RUN = 16 * LINE


class Variant(NamedTuple):
    """What the innermost loop does."""

    sums: bool
    #: How many of the factors, which come first, are read as vectors. None: any strides.
    moving: int | None
    #: Whether the result is written past the cache, which saves reading it first.
    streams: bool = False


def variants(factors: int) -> list[Variant]:
    moving = [None, *range(factors + 1 if factors <= _MOST_VECTOR_FACTORS else 0)]
    plain = [Variant(sums, count) for sums in (False, True) for count in moving]
    return plain + [Variant(False, count, streams=True) for count in moving[1:]]


def candidates(contraction: Contraction, calls: int = 1) -> list[Candidate]:
    """One for each choice of the innermost loop. It will add to one result in `calls` calls."""
    single = Loop(1, (0,) * (contraction.factors + 1))
    return [
        Candidate(
            _cycles(contraction, inner),
            f"loops, with number {at + 1}, of extent {inner.extent}, innermost"
            + ", streamed" * _variant(contraction, inner).streams,
            partial(_build, contraction, at, calls),
        )
        for at, inner in enumerate(contraction.loops or (single,))
    ]


def cheapest(contraction: Contraction, calls: int = 1) -> Candidate:
    return min(candidates(contraction, calls), key=lambda candidate: candidate.cycles)


def _variant(contraction: Contraction, inner: Loop) -> Variant:
    item = contraction.dtype.itemsize
    if contraction.factors <= _MOST_VECTOR_FACTORS and set(inner.strides) <= {0, item}:
        is_once = not any(x.is_summed or x.strides[0] % item for x in contraction.loops)
        streams = contraction.should_stream and is_once and inner.extent * item >= _STREAMED_RUN
        return Variant(inner.is_summed, inner.strides[1:].count(item), streams)
    return Variant(inner.is_summed, None)


def _cycles(contraction: Contraction, inner: Loop) -> float:
    variant = _variant(contraction, inner)
    lanes = 1 if variant.moving is None else contraction.lanes
    accesses = sum(stride != 0 for stride in inner.strides[1:]) + 2 * (not variant.sums)
    far = sum(abs(stride) >= LINE for stride in inner.strides)
    step = (0.5 * accesses + 4 * far) * (2 if contraction.dtype.kind == "c" else 1)
    row = (16 if variant.sums else 8) + -(-inner.extent // lanes) * max(step, 1)
    writing, *reading = (traffic(contraction, inner, n) for n in range(contraction.factors + 1))
    waiting = sum(reading)
    waiting += contraction.size(0) * model.STREAMED_BYTE if variant.streams else 2 * writing
    return float(model.overlapped(contraction.iterations / inner.extent * row, waiting))


def traffic(contraction: Contraction, inner: Loop, operand: int) -> float:
    """An operand is walked in the runs that the inner loops make, while their lines are cached."""
    near, trips = [], 1
    for loop in (inner, *(loop for loop in contraction.loops if loop is not inner)):
        if loop.strides[operand] and trips <= _STRIDED_BLOCK:
            near.append((abs(loop.strides[operand]), loop.extent))
            trips *= min(loop.extent, _STRIDED_BLOCK)
    run = contraction.dtype.itemsize
    for stride, extent in sorted(near):
        run *= extent if stride <= run else 1
    size = contraction.size(operand)
    return float(model.traffic_cycles(contraction.processor, size, max(run, LINE)))


def _build(contraction: Contraction, innermost: int, calls: int) -> Kernel:
    loops = list(contraction.loops)
    loops[:0] = [loops.pop(innermost)] if loops else []
    parts = [Part(tuple(loops), (0,) * (contraction.factors + 1))]
    if loops:
        parts = parts[0].blocked(0, *_block(contraction, loops))
    chain = _chain(contraction, parts[0].loops)
    if chain > 1 and long_sums.is_too_long(contraction, chain * calls):
        return long_sums.in_pieces(contraction, chain, cheapest)
    return in_parts(parts, partial(_build_part, contraction))


def _block(contraction: Contraction, loops: list[Loop]) -> tuple[int, int]:
    """The length of the inner loop's blocks, and the place of the loop over them."""
    inner, dtype = loops[0], contraction.dtype
    is_strided, most = _variant(contraction, inner).moving is None, inner.extent
    if inner.is_summed:
        # A loop shorter than two blocks is left whole.
        terms = LONGEST_CHAIN // 2 if drifts(dtype) else _SUMMED_BLOCK
        most = terms * (1 if is_strided else contraction.lanes)
    if len(loops) == 1:
        return most, 1
    # Block the inner loop if the next one comes back to its lines.
    if is_strided:
        return _STRIDED_BLOCK, 2
    if any(a and not b for a, b in zip(inner.strides, loops[1].strides, strict=True)):
        return min(contraction.processor.l2 // 8 // dtype.itemsize, most), 2
    return most, 1


def _chain(contraction: Contraction, loops: tuple[Loop, ...]) -> int:
    """How often the loops add to one element of the result."""
    trips = math.prod(loop.extent for loop in loops[1:] if loop.is_summed)
    if trips == 1:
        return 1
    variant = _variant(contraction, loops[0])
    adds_rows_first = loops[1].is_summed and variant.moving and not variant.sums
    return trips // UNROLL if adds_rows_first else trips


def _build_part(contraction: Contraction, loops: tuple[Loop, ...]) -> Kernel:
    factors = contraction.factors
    loops += (Loop(1, (0,) * (factors + 1)),) * max(2 - len(loops), 0)
    order = [0, *sorted(range(1, factors + 1), key=lambda factor: loops[0].strides[factor] == 0)]
    rows = [word for loop in loops for word in (loop.extent, *(loop.strides[n] for n in order))]
    tables = Tables()
    record = tables.add(
        [variants(factors).index(_variant(contraction, loops[0])), len(loops), *rows]
    )
    entry = native("dense.generators.loops", contraction.dtype, contraction.processor, factors)
    return NativeKernel(entry, record, tables, order)
