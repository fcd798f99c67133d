"""Generates one piece of a scatter."""

from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter
from distal_legate.leaves.llvm.processor import LINE, Processor
from distal_legate.leaves.sparse.generators.scatter import scatter
from distal_legate.leaves.sparse.generators.sums import Sums
from distal_legate.leaves.sparse.generators.walk import Factor
from distal_legate.leaves.sparse.structure import Array
from distal_legate.leaves.sparse.whole.opening import Opening, clear
from distal_legate.leaves.sparse.whole.structure import CopiesRecord, Shared
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, shared: Shared) -> Any:
    module, kernel = ir.Module(), shared.scatter
    with Emitter(module, "entry", 1) as code:
        opening = Opening(code, kernel.space)
        walk, piece = opening.walk(kernel.product, dtype.itemsize), opening.head.piece
        target = Array(kernel.target if kernel.mask is None else ())
        out = Factor(opening.words, target, kernel.space)
        if shared.is_private:
            copies = opening.words.record(CopiesRecord)
            out.address = (piece > 0).choose(copies.second + (piece - 1) * copies.step, out.address)
            if not kernel.replaces:
                clear(out.address, copies.size)
        if shared.cuts_vector:
            assert kernel.product.vector is not None
            extent, each = opening.extents[kernel.product.vector], LINE // dtype.itemsize
            lines = opening.share((extent + each - 1) // each)
            opening.narrow(kernel.product.vector, *((n * each).at_most(extent) for n in lines))
        else:
            opening.cut(walk)
        scatter(Sums(walk, dtype, processor.lanes(dtype)), kernel, out)
    return module
