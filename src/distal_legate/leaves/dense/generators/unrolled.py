"""A body of short loops, spelled out, inside two long ones. Each value is loaded once in it."""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import product
from typing import Any

from llvmlite import ir

from distal_legate.leaves.dense.records import Call
from distal_legate.leaves.dense.unrolled import LONG_LOOPS, Body, pieces_of
from distal_legate.leaves.llvm.emitter import Emitter, Int
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, body: Body) -> Any:
    module, operands = ir.Module(), range(len(body.shorts[0].moves))
    with Emitter(module, "entry", 1) as code:
        call = code.arguments[0].record(Call)
        starts = [code.arguments[0].word(len(call) + at) for at in operands]
        rows = [
            [call.record.word(number * (len(operands) + 1) + at) for at in range(len(operands) + 1)]
            for number in range(LONG_LOOPS + len(body.shorts))
        ]
        (inner_trips, *inner), (outer_trips, *outer) = rows[:LONG_LOOPS]
        strides = [row[1:] for row in rows[LONG_LOOPS:]]
        alpha = call.alpha.differs(0).choose(call.alpha, call.one) if body.is_scaled else None
        for adds in code.branches(call.beta.differs(0)):
            with code.loop(0, outer_trips) as far, code.loop(0, inner_trips) as near:
                here = [starts[at] + far * outer[at] + near * inner[at] for at in operands]
                _emit_body(
                    dtype, processor, body, here, strides, alpha, call.beta if adds else None
                )
    return module


def _emit_body(
    dtype: DType,
    processor: Processor,
    body: Body,
    starts: Sequence[Int],
    strides: Sequence[Sequence[Int]],
    alpha: Int | None,
    beta: Int | None,
) -> None:
    code, shorts = starts[0].code, body.shorts
    #: Each loop's positions, with the number of elements that are taken there at once.
    places = [[(at, 1) for at in range(short.extent)] for short in shorts]
    if body.has_vectors:
        places[0] = pieces_of(shorts[0].extent, processor.lanes(dtype))

    def address(operand: int, position: Sequence[int]) -> Int:
        found = starts[operand]
        for number, at in reversed(list(enumerate(position))):
            is_contiguous = body.has_vectors and number == 0
            if at:
                found = found + (
                    at * dtype.itemsize if is_contiguous else strides[number][operand] * at
                )
        return found

    @cache
    def loaded(operand: int, position: tuple[int, ...], width: int) -> Any:
        vectors, at = Vectors(code, dtype, width), address(operand, position)
        is_vector = body.has_vectors and shorts[0].moves[operand]
        return vectors.load(at) if is_vector else vectors.broadcast(at)

    def own(operand: int, place: Sequence[tuple[int, int]]) -> tuple[int, ...]:
        return tuple(
            at * short.moves[operand] for (at, _), short in zip(place, shorts, strict=True)
        )

    totals: dict[tuple[tuple[int, ...], int], Any] = {}
    for backwards in product(*places[::-1]):
        place, width = backwards[::-1], backwards[-1][1]
        vectors, key = Vectors(code, dtype, width), (own(0, place), width)
        *first, last = (loaded(at, own(at, place), width) for at in range(1, len(starts)))
        totals[key] = _added(vectors, totals.get(key), first, last)
        if all(
            short.moves[0] or at == short.extent - 1
            for (at, _), short in zip(place, shorts, strict=True)
        ):
            total = totals.pop(key)
            total = total if alpha is None else vectors.scale(total, alpha)
            vectors.update(total, address(0, key[0]), beta)


def _added(vectors: Vectors, total: Any, first: Sequence[Any], last: Any) -> Any:
    if total is not None and first and vectors.parts == 1:
        return vectors.add_lanewise_product(total, reduce(vectors.multiply, first), last)
    term = reduce(vectors.multiply, (*first, last))
    return term if total is None else vectors.add(total, term)
