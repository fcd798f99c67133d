"""Generates one piece of a pass that checks compressed rows, and sees whether they are sorted."""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import WORD, Emitter, InMemory, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.sparse.generators.memory import Integers, is_below
from distal_legate.leaves.sparse.structure import Product, Space
from distal_legate.leaves.sparse.whole.opening import Opening
from distal_legate.leaves.sparse.whole.structure import Findings
from distal_legate.notation.dtypes import DType

#: The coordinates of this many rows are compared in vectors, and are then still in the cache.
_ROWS, _LANES = 256, 16


def build(dtype: DType, processor: Processor, space: Space, product: Product) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        opening = Opening(code, space)
        (factor,) = opening.walk(product, 0).factors
        (extent, pos, crd), count = factor.arrays[1], factor.records[1].hi
        falls, longest = Variable(code, 0), Variable(code, 0)
        first, last = opening.rows(factor)
        with code.loop(first, last, _ROWS) as start:
            stop = (start + _ROWS).at_most(last)
            lo, hi = pos[start], pos[stop]
            factor.give_up_if(is_below(count, hi) | is_below(hi, lo))
            with code.when(lo.equals(0) & (hi > 0)):
                factor.give_up_if(~is_below(crd[0], extent))
            lo = lo.at_least(1).at_most(hi)
            rest = hi - (hi - lo) % _LANES
            for begin, end, lanes in ((lo, rest, _LANES), (rest, hi, 1)):
                with code.loop(begin, end, lanes) as at:
                    factor.give_up_if(crd.has_outside(at, lanes, extent))
                    falls.set(falls.get() + _falls(crd, at, lanes))
            with code.loop(start, stop) as row:
                lo, hi = pos[row], pos[row + 1]
                factor.give_up_if(is_below(count, hi) | is_below(hi, lo))
                longest.set(longest.get().at_least(hi - lo))
                with code.when((lo > 0) & (lo < hi)):  # a fall between two rows is none
                    falls.set(falls.get() - (crd[lo] > crd[lo - 1]).choose(0, 1))
        own = opening.words.next() + opening.head.piece * (8 * len(Findings._fields))
        InMemory(own, Findings).set(falls=falls.get(), longest=longest.get())
    return module


def _falls(crd: Integers, at: Int, lanes: int) -> Int:
    code, builder = crd.code, crd.code.builder
    each = builder.icmp_signed("<=", crd.run(at, lanes), crd.run(at - 1, lanes))
    bits = builder.zext(builder.bitcast(each, ir.IntType(lanes)), WORD)
    return Int(code, code.intrinsic("llvm.ctpop.i64", WORD, bits))
