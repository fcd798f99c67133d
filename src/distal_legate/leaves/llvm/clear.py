"""Generates the code that zeroes memory. Its words are an address and a number of bytes."""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        start, size = (code.arguments[0].word(n) for n in range(2))
        values = (start.pointer, ir.IntType(8)(0), size.value, ir.IntType(1)(0))
        code.intrinsic("llvm.memset.p0.i64", ir.VoidType(), *values)
    return module
