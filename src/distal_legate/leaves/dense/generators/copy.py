"""The copy between any two strided layouts: GETT's packing, and the transposes of TTGT."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from distal_legate.leaves.dense.records import Call, CopyEntry, CopyKind, CopyRecord
from distal_legate.leaves.llvm.emitter import Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor) -> Any:
    module = ir.Module()
    copy = emit_copy(module, dtype, processor)
    with Emitter(module, "entry", 1) as code:
        call = code.arguments[0].record(Call)
        target, source = (code.arguments[0].word(len(call) + at) for at in range(2))
        slices = call.record.record(CopyRecord).outer_count
        code.call(copy, call.record, source, target, call.beta, 0, slices)
    return module


def emit_copy(module: Any, dtype: DType, processor: Processor) -> Emitter:
    """`copy(record, source, target, beta, first, end)`: `target = source + beta * target`.

    It copies the slices from `first` to `end`.
    """
    lanes = processor.lanes(dtype)
    tile = _emit_tile(module, dtype, lanes)
    with Emitter(module, "copy", 6) as code:
        address, source, target, beta, first, end = code.arguments
        record = address.record(CopyRecord)
        vectors, scalars = Vectors(code, dtype, lanes), Vectors(code, dtype, 1)
        for kind in CopyKind:
            with code.when(record.kind.equals(kind)):
                for adds in code.branches(beta.differs(0)):
                    scale = beta if adds else None
                    for entry in _entries(record, source, target, first, end):
                        if kind == CopyKind.TRANSPOSED:
                            _strip(vectors, tile, record, entry, scale)
                        else:
                            _run(
                                scalars if kind == CopyKind.SCALAR else vectors,
                                record,
                                entry,
                                scale,
                            )
    return code


def _entries(
    record: CopyRecord, source: Int, target: Int, first: Int, end: Int
) -> Iterator[CopyEntry]:
    """Yields once, inside the loops."""
    code = source.code
    with code.loop(first, end) as i:
        outer = record.outer.record(CopyEntry, i)
        with code.loop(0, record.inner_count) as j:
            inner = record.inner.record(CopyEntry, j)
            yield CopyEntry(
                source + outer.source + inner.source,
                target + outer.target + inner.target,
                outer.width.at_most(inner.width),
            )


def _run(vectors: Vectors, record: CopyRecord, entry: CopyEntry, beta: Int | None) -> None:
    code = vectors.code
    source, target = Variable(code, entry.source), Variable(code, entry.target)
    with code.loop(0, record.length // vectors.lanes):
        vectors.update(vectors.load(source.get()), target.get(), beta)
        source.set(source.get() + record.source_step)
        target.set(target.get() + record.target_step)
    if vectors.lanes > 1:
        with code.when(record.length % vectors.lanes > 0):
            mask = vectors.mask(record.length % vectors.lanes)
            vectors.update(vectors.load(source.get(), mask), target.get(), beta, mask)


def _strip(
    vectors: Vectors, tile: Emitter, record: CopyRecord, entry: CopyEntry, beta: Int | None
) -> None:
    """Whole tiles go through the registers alone. The others pass through the stack."""
    code, size, lanes = vectors.code, vectors.bytes, vectors.lanes
    source, target = Variable(code, entry.source), Variable(code, entry.target)
    direct = code.constant(0)

    def move_on() -> None:
        source.set(source.get() + record.source_step)
        target.set(target.get() + record.target_step)

    if beta is None:
        direct = entry.width.equals(lanes).choose(record.length - record.length % lanes, 0)
        with code.loop(0, direct, lanes):
            _transpose(vectors, source.get(), record.source_x, target.get(), record.target_y)
            move_on()
    stage = code.scratch(lanes * size)
    with code.loop(direct, record.length, lanes) as at:
        length, is_along_x = (record.length - at).at_most(lanes), record.is_along_x.differs(0)
        x, y = is_along_x.choose(length, entry.width), is_along_x.choose(entry.width, length)
        is_whole = x.equals(lanes) & y.equals(lanes)
        for whole in [False] if beta is None else code.branches(is_whole):
            if whole:
                code.call(tile, source.get(), record.source_x, stage, size)
            else:
                with code.loop(0, x) as row:
                    values = vectors.load(source.get() + row * record.source_x, vectors.mask(y))
                    vectors.store(values, stage + row * size)
                code.call(tile, stage, size, stage, size)
            with code.loop(0, y) as row:
                mask = None if whole else vectors.mask(x)
                values = vectors.load(stage + row * size)
                vectors.update(values, target.get() + row * record.target_y, beta, mask)
        move_on()


def _emit_tile(module: Any, dtype: DType, lanes: int) -> Emitter:
    with Emitter(module, "transpose_tile", 4) as code:
        _transpose(Vectors(code, dtype, lanes), *code.arguments)
    return code


def _transpose(
    vectors: Vectors, source: Int, source_row: Int, target: Int, target_row: Int
) -> None:
    rows = [vectors.load(source + source_row * at) for at in range(vectors.lanes)]
    for at, row in enumerate(vectors.transpose(rows)):
        vectors.store(row, target + target_row * at)
