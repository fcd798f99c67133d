"""Generates a call of a Fortran routine.

Its words are the routine, the status or 0, the address of `info`, and the routine's arguments.
"""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import I32, WORD, Emitter, Int
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType

#: All are passed every time. A routine never looks at those that it does not take.
_MOST_ARGUMENTS = 16


def build(dtype: DType, processor: Processor) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        (words,) = code.arguments
        code.call_address(words.word(0), *(words.word(3 + n) for n in range(_MOST_ARGUMENTS)))
        with code.when(words.word(1).differs(0)):
            info = load_index(words.word(2))
            with code.when(info.differs(0)):
                report(words.word(1), info)
    return module


def load_index(address: Int) -> Int:
    builder = address.code.builder
    return Int(address.code, builder.sext(builder.load(address.pointer, typ=I32), WORD))


def report(status: Int, failure: Int | int) -> None:
    """The first failure stays."""
    with status.code.when(status.word().equals(0)):
        status.set_word(0, failure)
