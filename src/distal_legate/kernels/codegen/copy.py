"""The copy between any two strided layouts: GETT's packing, and the transposes of TTGT."""

from typing import Any

from llvmlite import ir

from distal_legate.kernels.codegen.emitter import Emitter, Int, Variable
from distal_legate.kernels.codegen.vectors import Vectors
from distal_legate.kernels.processor import Processor
from distal_legate.kernels.records import Call, CopyEntry, CopyKind, CopyRecord
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor) -> Any:
    module = ir.Module()
    copy = emit_copy(module, dtype, processor)
    with Emitter(module, "entry", 1) as code:
        call = code.arguments[0].record(Call)
        target, source = (code.arguments[0].word(len(call) + at) for at in range(2))
        code.call(copy, call.record, source, target, call.beta)
    return module


def emit_copy(module: Any, dtype: DType, processor: Processor) -> Emitter:
    """`copy(record, source, target, beta)`: `target = source + beta * target`."""
    lanes = processor.lanes(dtype)
    tile = _emit_tile(module, dtype, lanes)
    with Emitter(module, "copy", 4) as code:
        address, source, target, beta = code.arguments
        record = address.record(CopyRecord)
        vectors, scalars = Vectors(code, dtype, lanes), Vectors(code, dtype, 1)
        for kind in CopyKind:
            with code.when(record.kind.equals(kind)):
                for adds in code.branches(beta.differs(0)):
                    scale = beta if adds else None
                    with (
                        code.loop(0, record.outer_count) as i,
                        code.loop(0, record.inner_count) as j,
                    ):
                        outer = record.outer.record(CopyEntry, i)
                        inner = record.inner.record(CopyEntry, j)
                        entry = CopyEntry(
                            source + outer.source + inner.source,
                            target + outer.target + inner.target,
                            outer.x.at_most(inner.x),
                            outer.y.at_most(inner.y),
                        )
                        if kind == CopyKind.STRAIGHT:
                            _run(vectors, entry, vectors.bytes, record.target_x, scale)
                        elif kind == CopyKind.SCALAR:
                            _run(scalars, entry, record.source_x, record.target_x, scale)
                        else:
                            _transposed(vectors, tile, record, entry, scale)
    return code


def _run(
    vectors: Vectors, entry: CopyEntry, source_step: Int | int, target_step: Int, beta: Int | None
) -> None:
    code = vectors.code
    source, target = Variable(code, entry.source), Variable(code, entry.target)
    with code.loop(0, entry.x // vectors.lanes):
        vectors.update(vectors.load(source.get()), target.get(), beta)
        source.set(source.get() + source_step)
        target.set(target.get() + target_step)
    if vectors.lanes > 1:
        with code.when(entry.x % vectors.lanes > 0):
            mask = vectors.mask(entry.x % vectors.lanes)
            vectors.update(vectors.load(source.get(), mask), target.get(), beta, mask)


def _transposed(
    vectors: Vectors, tile: Emitter, record: CopyRecord, entry: CopyEntry, beta: Int | None
) -> None:
    """A whole tile goes through the registers alone. A short one passes through the stack."""
    code, size = vectors.code, vectors.bytes
    stage = code.scratch(vectors.lanes * size)
    is_whole = entry.x.equals(vectors.lanes) & entry.y.equals(vectors.lanes)
    for whole in code.branches(is_whole):
        if whole and beta is None:
            code.call(tile, entry.source, record.source_x, entry.target, record.target_y)
            continue
        if whole:
            code.call(tile, entry.source, record.source_x, stage, size)
        else:
            with code.loop(0, entry.x) as x:
                row = vectors.load(entry.source + x * record.source_x, vectors.mask(entry.y))
                vectors.store(row, stage + x * size)
            code.call(tile, stage, size, stage, size)
        with code.loop(0, entry.y) as y:
            mask = None if whole else vectors.mask(entry.x)
            row = vectors.load(stage + y * size)
            vectors.update(row, entry.target + y * record.target_y, beta, mask)


def _emit_tile(module: Any, dtype: DType, lanes: int) -> Emitter:
    with Emitter(module, "transpose_tile", 4) as code:
        source, source_step, target, target_step = code.arguments
        vectors = Vectors(code, dtype, lanes)
        rows = [vectors.load(source + source_step * at) for at in range(lanes)]
        for at, row in enumerate(vectors.transpose(rows)):
            vectors.store(row, target + target_step * at)
    return code
