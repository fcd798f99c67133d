"""Generates what is done to one matrix between calls of LAPACK. `calls` gives their words."""

from collections.abc import Hashable, Iterator
from typing import Any

from llvmlite import ir

from distal_legate.leaves.lapack.generators.elimination import multiply_diagonal
from distal_legate.leaves.lapack.generators.fortran_call import load_index, report
from distal_legate.leaves.lapack.generators.numbers import Lanes, Running, Table
from distal_legate.leaves.lapack.matrices import NOT_FINITE, Words
from distal_legate.leaves.llvm.emitter import I32, Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.notation.dtypes import DType

#: The order of the blocks that change places in a transposition. It is a multiple of any vector.
_BLOCK = 32


def build(dtype: DType, processor: Processor, name: str, width: int, *structure: Hashable) -> Any:
    """`width` is the number of elements that move at once."""
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        words = map(code.arguments[0].word, range(len(Words._fields) * 4))
        _EMITTERS[name](Lanes(code, dtype, 1), Vectors(code, dtype, width), words, *structure)
    return module


def _table(lanes: Lanes, words: Iterator[Int], *, is_real: bool = False) -> Table:
    own = Words(*(next(words) for _ in Words._fields))
    return Table(lanes, own, lanes.is_complex and not is_real)


def _copy(
    lanes: Lanes,
    vectors: Vectors,
    words: Iterator[Int],
    turns: bool,
    conjugates: bool,
    is_finite: bool,
) -> None:
    """In vectors along the target's rows. If it `turns`, the source's lie along its columns.

    The last vector along an axis overlaps the one before it.
    """
    code, target, source = lanes.code, _table(lanes, words), _table(lanes, words)
    least, most, width, height, unit, status = (next(words) for _ in range(6))
    builder, across, down = code.builder, vectors.lanes, vectors.lanes if turns else 1
    is_spoiled = Variable(code, vectors.mask(0))

    def in_band(values: Any, i: Int, j: Int) -> Any:
        ends = (i + least - j, i + most + 1 - j)
        before, within = (vectors.mask(end.at_least(0).at_most(across)) for end in ends)
        return builder.select(builder.and_(within, builder.not_(before)), values, vectors.zero)

    def write(values: Any, i: Int, j: Int) -> None:
        if conjugates:
            picks = [lane + vectors.width * (lane % 2) for lane in range(vectors.width)]
            values = vectors.shuffle(values, builder.fneg(values), picks)
        if is_finite:  # x - x is 0 or NaN
            is_bad = builder.fcmp_unordered("!=", builder.fsub(values, values), vectors.zero)
            is_spoiled.set(builder.or_(is_spoiled.get(), is_bad))
            values = builder.select(is_bad, vectors.zero, values)
        vectors.store(values, target.places(i, j)[0])

    with (
        code.loop(0, target.rows, height) as top,
        code.loop(0, target.columns, width) as left,
        code.loop(top, (top + height).at_most(target.rows), down) as row,
        code.loop(left, (left + width).at_most(target.columns), across) as column,
    ):
        i, j = row.at_most(target.rows - down), column.at_most(target.columns - across)
        lowest, highest = j - i - (down - 1), j - i + (across - 1)
        for is_outside in code.branches((highest < least) | (lowest > most)):
            if is_outside:
                for n in range(down):
                    vectors.store(vectors.zero, target.places(i + n, j)[0])
                continue
            tile = _turned(vectors, source.T, j, i) if turns else _rows(vectors, source, i, j, 1)
            for is_cut in code.branches((lowest < least) | (highest > most)):
                for n, values in enumerate(tile):
                    write(in_band(values, i + n, j) if is_cut else values, i + n, j)
    bits = builder.bitcast(is_spoiled.get(), ir.IntType(vectors.width))
    with code.when(Int(code, builder.icmp_unsigned("!=", bits, bits.type(0)))):
        report(status, NOT_FINITE)
    with code.when(unit.differs(0)), code.loop(0, target.rows.at_most(target.columns)) as i:
        target[i, i] = 1


def _transpose(lanes: Lanes, vectors: Vectors, words: Iterator[Int]) -> None:
    """In place. The rows are contiguous, and those past the last whole tile go by elements."""
    code, a, step = lanes.code, _table(lanes, words), vectors.lanes
    tiled = a.rows - a.rows % step
    with (
        code.loop(0, tiled, _BLOCK) as top,
        code.loop(0, top + 1, _BLOCK) as left,
        code.loop(top, (top + _BLOCK).at_most(tiled), step) as i,
        code.loop(left, (left + _BLOCK).at_most(i + 1), step) as j,
    ):
        pairs = zip(_turned(vectors, a, i, j), _turned(vectors, a, j, i), strict=True)
        for n, (lower, upper) in enumerate(pairs):
            vectors.store(lower, a.places(j + n, i)[0])
            vectors.store(upper, a.places(i + n, j)[0])
    with code.loop(0, a.rows) as j, code.loop(tiled.at_least(j + 1), a.rows) as i:
        a[i, j], a[j, i] = a[j, i], a[i, j]


def _rows(vectors: Vectors, a: Table, i: Int, j: Int, count: int) -> list[Any]:
    return [vectors.load(a.places(i + n, j)[0]) for n in range(count)]


def _turned(vectors: Vectors, a: Table, i: Int, j: Int) -> list[Any]:
    """The columns of the square tile that begins here."""
    return vectors.transpose(_rows(vectors, a, i, j, vectors.lanes))


def _determinant(lanes: Lanes, _: Vectors, words: Iterator[Int], count: int) -> None:
    code, factors, swaps = lanes.code, _table(lanes, words), next(words)
    sign = Running(lanes, 1, is_real=True)
    with code.loop(0, factors.rows) as i, code.when(load_index(swaps + i * 4).differs(i + 1)):
        sign.value = -sign.value
    results = [_table(lanes, words, is_real=n > 0) for n in range(count)]
    multiply_diagonal(factors, sign.value, *results)


def _count_from_0(lanes: Lanes, _: Vectors, words: Iterator[Int]) -> None:
    """LAPACK's exchanges of rows count from 1."""
    swaps, count, builder = next(words), next(words), lanes.builder
    with lanes.code.loop(swaps, swaps + count * 4, 4) as place:
        builder.store(builder.sub(builder.load(place.pointer, typ=I32), I32(1)), place.pointer)


_EMITTERS: dict[str, Any] = {
    "copy": _copy,
    "transpose": _transpose,
    "determinant": _determinant,
    "count from 0": _count_from_0,
}
