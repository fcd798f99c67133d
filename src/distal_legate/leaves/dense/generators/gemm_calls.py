"""The loops of "loops over GEMM", which call the BLAS without going back to Python."""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.dense.records import BlockLoop, Call, GemmRecord
from distal_legate.leaves.llvm.emitter import WORD, Emitter, Variable, raw
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        call = code.arguments[0].record(Call)
        record = call.record.record(GemmRecord)
        kind = ir.PointerType(ir.FunctionType(ir.VoidType(), [WORD] * 13))
        gemm = code.builder.inttoptr(record.function.value, kind)

        def field(name: str) -> Any:
            """Fortran takes every argument by its address."""
            return call.record + 8 * GemmRecord._fields.index(name)

        with code.loop(0, record.call_count) as number:
            rest, depth = Variable(code, number), Variable(code, 0)
            c, a, b = (Variable(code, code.arguments[0].word(len(call) + n)) for n in range(3))
            with code.loop(0, record.loop_count) as level:
                loop = record.loops.record(BlockLoop, level)
                trip = rest.get() % loop.trips
                rest.set(rest.get() // loop.trips)
                for total, step in ((a, loop.v), (b, loop.s), (c, loop.c), (depth, loop.summed)):
                    total.set(total.get() + trip * step)
            alpha = call.alpha.equals(0).choose(call.one, call.alpha)
            beta = call.beta.equals(0).choose(field("zero"), call.beta)
            arguments = [
                *map(field, ("transpose_a", "transpose_b", "m", "n", "k")),
                *(alpha, a.get(), field("lda"), b.get(), field("ldb")),
                *(depth.get().equals(0).choose(beta, call.one), c.get(), field("ldc")),
            ]
            code.builder.call(gemm, list(map(raw, arguments)))
    return module
