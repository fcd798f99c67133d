"""Generates what is done to one matrix between calls of LAPACK. `calls` gives their words."""

from collections.abc import Hashable, Iterator
from typing import Any

from llvmlite import ir

from distal_legate.leaves.lapack.generators.elimination import multiply_diagonal
from distal_legate.leaves.lapack.generators.fortran_call import load_index, report
from distal_legate.leaves.lapack.generators.numbers import Lanes, Running, Table
from distal_legate.leaves.lapack.matrices import NOT_FINITE, Words
from distal_legate.leaves.llvm.emitter import Emitter, Int
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType

#: The order of the blocks that change places in a transposition.
_BLOCK = 16


def build(dtype: DType, processor: Processor, name: str, *structure: Hashable) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        words = map(code.arguments[0].word, range(len(Words._fields) * 4))
        emit: Any = {"copy": _copy, "transpose": _transpose, "determinant": _determinant}[name]
        emit(Lanes(code, dtype, 1), words, *structure)
    return module


def _table(lanes: Lanes, words: Iterator[Int], *, is_real: bool = False) -> Table:
    own = Words(*(next(words) for _ in Words._fields))
    return Table(lanes, own, lanes.is_complex and not is_real)


def _copy(lanes: Lanes, words: Iterator[Int], conjugates: bool, is_finite: bool) -> None:
    code, target, source = lanes.code, _table(lanes, words), _table(lanes, words)
    least, most, width, height, unit, status = (next(words) for _ in range(6))
    with (
        code.loop(0, target.rows, height) as top,
        code.loop(0, target.columns, width) as left,
        code.loop(top, (top + height).at_most(target.rows)) as i,
    ):
        right = (left + width).at_most(target.columns)
        start = (i + least).at_least(left).at_most(right)
        stop = (i + most + 1).at_least(start).at_most(right)
        with code.loop(start, stop) as j:
            value = source[i, j]
            target[i, j] = value.conj() if conjugates else value
            if is_finite:
                with code.when((~value.is_finite).any()):
                    target[i, j] = 0
                    report(status, NOT_FINITE)
        for ends in ((left, start), (stop, right)):
            with code.loop(*ends) as j:
                target[i, j] = 0
    with code.when(unit.differs(0)), code.loop(0, target.rows.at_most(target.columns)) as i:
        target[i, i] = 1


def _transpose(lanes: Lanes, words: Iterator[Int]) -> None:
    code, a = lanes.code, _table(lanes, words)
    with (
        code.loop(0, a.rows, _BLOCK) as top,
        code.loop(0, top + 1, _BLOCK) as left,
        code.loop(top, (top + _BLOCK).at_most(a.rows)) as i,
        code.loop(left, (left + _BLOCK).at_most(i)) as j,
    ):
        a[i, j], a[j, i] = a[j, i], a[i, j]


def _determinant(lanes: Lanes, words: Iterator[Int], count: int) -> None:
    code, factors, swaps = lanes.code, _table(lanes, words), next(words)
    sign = Running(lanes, 1, is_real=True)
    with code.loop(0, factors.rows) as i, code.when(load_index(swaps + i * 4).differs(i + 1)):
        sign.value = -sign.value
    results = [_table(lanes, words, is_real=n > 0) for n in range(count)]
    multiply_diagonal(factors, sign.value, *results)
