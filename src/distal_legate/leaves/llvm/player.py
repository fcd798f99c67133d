"""Generates the code that plays a tape. Its words are the tape, the scratch and the addresses.

Each call on the tape is a function, its numbers of words and of loops, the words, and for each loop
its trips and a step for each word. A 0 ends the tape.
"""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.tape import MAX_LOOPS, MAX_WORDS, TAG_SHIFT
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        (arguments,) = code.arguments
        trips, words = code.scratch(8 * MAX_LOOPS), code.scratch(8 * MAX_WORDS)
        position = Variable(code, arguments.word())
        with code.repeat() as go_on:
            call = position.get()
            go_on(call.word().differs(0))
            count, depth = call.word(1), call.word(2)
            loops = call + 24 + count * 8
            position.set(loops + depth * (count + 1) * 8)
            with code.loop(0, count) as at:
                words.set_word(at, _relocated(call.word(at + 3), arguments))
            with code.loop(0, depth) as level:
                trips.set_word(level, 0)
            with code.repeat() as go_round:
                code.call_address(call.word(), words)
                go_round(_advance(code, words, count, loops, depth, trips))
    return module


def _relocated(word: Int, arguments: Int) -> Int:
    tag = (word > 0).choose((word + (1 << TAG_SHIFT - 1)) >> TAG_SHIFT, 0)
    return tag.equals(0).choose(word, word - (tag << TAG_SHIFT) + arguments.word(tag))


def _advance(code: Emitter, words: Int, count: Int, loops: Int, depth: Int, trips: Int) -> Int:
    """Move the words on to the next trip, and say whether there is one."""
    stop = Variable(code, depth)
    with code.loop(0, stop) as level:
        loop = loops + level * (count + 1) * 8
        wraps = (trips.word(level) + 1).equals(loop.word())
        move = wraps.choose(code.constant(1) - loop.word(), 1)
        trips.set_word(level, trips.word(level) + move)
        with code.loop(0, count) as at:
            words.set_word(at, words.word(at) + move * loop.word(at + 1))
        stop.set(wraps.choose(depth, -1))
    return stop.get() < 0
