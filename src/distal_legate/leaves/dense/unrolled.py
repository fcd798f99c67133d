"""Short loops spelled out in full, inside long ones: the method for batches of tiny tensors.

The code is made for the short loops' extents. Strides, and the long loops, are given at run time.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from distal_legate.leaves.dense import loops, model
from distal_legate.leaves.dense.contraction import Candidate, Contraction, Kernel, Loop, Scalars
from distal_legate.leaves.dense.records import Call, Tables
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.tape import Recorder, Repeat

#: Multiplications of vectors in the body, and its longest loop.
_MOST_PRODUCTS, _LONGEST = 256, 32
#: Fewer do not repay the compilation.
_LEAST_ITERATIONS = 1 << 17
#: The long loops that the generated code has. A tape repeats it for the rest.
LONG_LOOPS = 2
_BODY_CYCLES = 3


class Short(NamedTuple):
    extent: int
    #: Whether the result moves along it, and then each factor.
    moves: tuple[bool, ...]


class Body(NamedTuple):
    shorts: tuple[Short, ...]
    #: Whether the first is contiguous wherever it moves, and so is taken in vectors.
    has_vectors: bool
    is_scaled: bool


def pieces_of(extent: int, lanes: int) -> list[tuple[int, int]]:
    """The start and the width of each vector along a loop. None needs a mask."""
    pieces, start = [], 0
    while start < extent:
        width = min(lanes, 1 << (extent - start).bit_length() - 1)
        pieces.append((start, width))
        start += width
    return pieces


def candidates(contraction: Contraction) -> list[Candidate]:
    summed = [loop for loop in contraction.loops if loop.is_summed]
    if contraction.iterations < _LEAST_ITERATIONS or math.prod(x.extent for x in summed) > _LONGEST:
        return []
    item, lanes = contraction.dtype.itemsize, contraction.lanes
    long = sorted(
        (x for x in contraction.loops if not x.is_summed), key=lambda x: abs(x.strides[0])
    )
    short, products = list(summed), math.prod(loop.extent for loop in summed)
    if not long:
        return []
    first = long[0]
    has_vectors = set(first.strides) <= {0, item} and first.strides[0] == item
    if has_vectors and first.extent > _LONGEST:
        if first.extent % lanes:
            return []
        long[:1] = _cut(first, lanes)
    if has_vectors:
        short.insert(0, long.pop(0))
        products *= len(pieces_of(short[0].extent, lanes))
    # Loops along which a factor stands still come first: its values are loaded once for all.
    for loop in sorted(long, key=lambda x: all(x.strides)):
        is_near = loop is long[0] or not all(loop.strides)
        if is_near and loop.extent <= _LONGEST and products * loop.extent <= _MOST_PRODUCTS:
            short.append(loop)
            long.remove(loop)
            products *= loop.extent
    if not short or products > _MOST_PRODUCTS:
        return []
    shorts = tuple(Short(x.extent, tuple(map(bool, x.strides))) for x in short)
    body = Body(shorts, has_vectors, contraction.is_scaled)
    description = f"unrolled, {'x'.join(str(x.extent) for x in short)}"
    build = partial(_build, contraction, body, short, long)
    return [Candidate(_cycles(contraction, body, products, long), description, build)]


def _cut(loop: Loop, length: int) -> list[Loop]:
    outer = Loop(loop.extent // length, tuple(stride * length for stride in loop.strides))
    return [loop._replace(extent=length), outer]


def _cycles(contraction: Contraction, body: Body, products: int, long: Sequence[Loop]) -> float:
    counts = [short.extent for short in body.shorts]
    if body.has_vectors:
        counts[0] = len(pieces_of(counts[0], contraction.lanes))
    operands = range(contraction.factors + 1)
    accesses = sum(
        math.prod(n for n, short in zip(counts, body.shorts, strict=True) if short.moves[at])
        for at in operands
    )
    multiplying = (
        products * max(contraction.factors - 1, 1) * (3 if contraction.dtype.kind == "c" else 1)
    )
    each = max(0.6 * multiplying, 0.7 * accesses) + _BODY_CYCLES
    inner = min(contraction.loops, key=lambda loop: abs(loop.strides[0]) or math.inf)
    traffic = sum(loops.traffic(contraction, inner, at) * (1 + (at == 0)) for at in operands)
    return float(model.overlapped(each * math.prod(loop.extent for loop in long), traffic))


def _build(contraction: Contraction, body: Body, short: list[Loop], long: list[Loop]) -> Kernel:
    """The record has the extent and the strides of each long loop, and then of each short one."""
    single, tables = Loop(1, (0,) * (contraction.factors + 1)), Tables()
    own = [*long, *[single] * LONG_LOOPS][:LONG_LOOPS]
    record = tables.add([(loop.extent, *loop.strides) for loop in (*own, *short)])
    still = (0,) * len(Call._fields)
    around = [Repeat(loop.extent, (*still, *loop.strides)) for loop in long[LONG_LOOPS:]]
    entry = native("dense.generators.unrolled", contraction.dtype, contraction.processor, body)

    def run(tape: Recorder, scalars: Scalars, addresses: Sequence[int]) -> None:
        tape.call(entry, (*Call(record, 0, *scalars), *addresses), tables, around)

    return run
