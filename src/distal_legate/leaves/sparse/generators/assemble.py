"""Appends a sum of products to a sparse target, in order. The same code counts and fills."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, Int
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.leaves.sparse.generators.appender import Appender
from distal_legate.leaves.sparse.generators.memory import Words
from distal_legate.leaves.sparse.generators.sums import Sums
from distal_legate.leaves.sparse.generators.totals import Total, cast, widened
from distal_legate.leaves.sparse.generators.walk import Place, Ranges, Walk, merge
from distal_legate.leaves.sparse.generators.workspaces import DenseWorkspace, HashedWorkspace
from distal_legate.leaves.sparse.structure import Assemble, AssembleRecord
from distal_legate.notation.dtypes import DType


def build(dtype: DType, processor: Processor, kernel: Assemble) -> Any:
    module = ir.Module()
    with Emitter(module, "entry", 1) as code:
        assembler = _Assembler(code, dtype, processor.lanes(dtype), kernel)
        walks = [sums.walk for sums in assembler.terms]
        assembler.level([walk.start.given(walk.record.is_active.differs(0)) for walk in walks])
        assembler.appender.close()
    return module


class _Assembler:
    def __init__(self, code: Emitter, dtype: DType, lanes: int, kernel: Assemble) -> None:
        self.code, self.kernel, self.scalars = code, kernel, Vectors(code, dtype, 1)
        words = Words(code.arguments[0])
        self.record, ranges = words.record(AssembleRecord), Ranges(words, kernel.space)
        item = dtype.itemsize * kernel.has_values
        walks = [Walk(code, words, product, ranges, item) for product in kernel.products]
        self.terms = [Sums(walk, dtype, lanes) for walk in walks]
        self.appender = Appender(words, self.record, kernel, self.scalars)

    def level(self, places: Sequence[Place]) -> None:
        axes, depth = self.kernel.target.axes, len(places[0].coordinates)
        above = [places[0].coordinates[index] for index in axes[:depth]]
        if depth == len(axes):
            self._element(places, above)
        elif depth == self.kernel.merged:
            self._gathered(places, above)
        else:
            walks = [(sums.walk, place) for sums, place in zip(self.terms, places, strict=True)]
            with merge(walks, axes[depth]) as inside:
                lives = [place.is_live for place in inside]
                may_skip = None not in lives and depth + 1 < len(axes)
                with self.code.when(reduce(Int.__or__, filter(None, lives)) if may_skip else None):
                    self.level(inside)

    def _element(self, places: Sequence[Place], coordinates: list[Int]) -> None:
        element = Total(self.terms[0].scalar)
        for sums, place in zip(self.terms, places, strict=True):
            if sums.is_complete(place):
                sums.add_if_live(element, place)
                continue
            with self.code.when(place.is_live):
                for _, total in sums.totals(replace(place, is_live=None), ()):
                    element.add_product([sums.scaled(total)], total.is_found)
        with self.code.when(element.is_found):
            self.appender.append(coordinates, *element.values)

    def _gathered(self, places: Sequence[Place], above: list[Int]) -> None:
        kernel, scattered = self.kernel, self.kernel.target.axes[len(above) :]
        kind = HashedWorkspace if kernel.is_hashed else DenseWorkspace
        held = widened(self.scalars) if kernel.has_wide_workspace else self.scalars
        workspace = kind(self.record, held, len(scattered), kernel.has_values)
        for sums, place in zip(self.terms, places, strict=True):
            with self.code.when(place.is_live):
                for inside, total in sums.totals(replace(place, is_live=None), scattered):
                    with self.code.when(total.is_found):
                        key = [inside.coordinates[index] for index in scattered]
                        workspace.add(key, cast(sums.scaled(total)[0], held))
        with workspace.drained() as (key, value):
            self.appender.append([*above, *key], cast(value, self.scalars))
