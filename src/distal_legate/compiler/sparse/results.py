"""The three ways to a result: in place, on a factor's pattern, or counted and then filled."""

import math
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from distal_legate.compiler.sparse.sources import Sources
from distal_legate.leaves.sparse.assemble import AssemblyLeaf
from distal_legate.leaves.sparse.scatter import ScatterLeaf
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.notation.statement import TARGET
from distal_legate.planning.launches import Buffer, Program
from distal_legate.planning.sparse import program as programs
from distal_legate.planning.sparse.assembly import Assembly, assembler_of, laid_out
from distal_legate.planning.sparse.plan import SparsePlan
from distal_legate.planning.sparse.shares import Shares, shares_of, target_shape
from distal_legate.runtime import execution, pool
from distal_legate.runtime.binding import stores_of
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.sparse import Pattern, SparseContents, Vector
from distal_legate.storage.boxes import Boxes, row_keys
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import Home
from distal_legate.storage.sparse.homes import slabs_near

Outputs: TypeAlias = Sequence[tuple[Buffer, Boxes]]


class _Planned:
    def __init__(self, plan: SparsePlan, hardware: Hardware) -> None:
        self.plan, self.hardware = plan, hardware

    def _launch(
        self, program: Program, sources: Sources, outputs: Sequence[tuple[Contents, Home]]
    ) -> None:
        plan, hardware = self.plan, self.hardware
        arrays = {
            number: (sources.array(part), held.home)
            for number, (part, held) in enumerate(plan.held.items())
            if part.slot not in plan.copies
        } | dict(enumerate(outputs, start=len(plan.held)))
        working = program.scratch_bytes // hardware.ranks
        if hardware.ranks > 1:
            sizes = (
                read.boxes.volumes * plan.held[read.part].dtype.itemsize for read in plan.reads
            )
            working += int(np.max(sum(sizes, np.zeros(1))))
        replaced = list(range(len(plan.held), len(plan.held) + len(outputs)))
        if plan.statement.overwrites and plan.statement.snapshot is None:
            replaced += [n for n, (one, _) in arrays.items() if one is sources.contents[TARGET]]
        stores = stores_of(arrays, len(plan.held) + len(outputs), replaced, working)
        execution.run_on_stores(program, stores, 0)


class Scattered(_Planned):
    def __init__(self, plan: SparsePlan, hardware: Hardware) -> None:
        super().__init__(plan, hardware)
        self.shape = target_shape(plan)
        if 0 not in self.shape:
            shares = shares_of(plan, self.shape)
            self.program = self._scattering(shares)
            self.home = slabs_near(shares.own, self.shape)

    def run(self, sources: Sources, target: Any) -> None:
        mask = self.plan.ordering.mask
        if mask is None:
            self._launch(self.program, sources, [])
            return
        pattern = sources.patterns[mask.slot].top(self.plan.forests[TARGET])
        values = _room_for_values(sources, target, pattern)
        if values.nbytes:
            self._launch(self.program, sources, [(values, self.home)])
        target.take(pattern, values)

    def _scattering(self, shares: Shares) -> Program:
        return programs.scattering(self.plan, shares, ScatterLeaf(self.plan, shares), self.hardware)


class Assembled(_Planned):
    """While the operands' patterns stay, so does the result's, and only its values are computed."""

    def __init__(self, plan: SparsePlan, hardware: Hardware) -> None:
        super().__init__(plan, hardware)
        self.assembler = assembler_of(plan)
        self.leaf = self._leaf()
        self._refill: tuple[weakref.ref[Pattern], Program, Home] | None = None

    def run(self, sources: Sources, target: SparseContents) -> None:
        if not self.assembler.sequence:
            target.clear()
        elif self._refill and (pattern := self._refill[0]()):
            values = _room_for_values(sources, target, pattern)
            self._launch(self._refill[1], sources, [(values, self._refill[2])])
            target.take(pattern, values)
        else:
            self._assemble(sources, target)

    def _leaf(self) -> Any:
        return AssemblyLeaf(self.plan, self.assembler, self.hardware.memory)

    def _writing(self, leaf: programs.Leaf, outputs: Outputs) -> Program:
        return programs.writing(self.plan, leaf, outputs)

    def _assemble(self, sources: Sources, target: SparseContents) -> None:
        plan, forest = self.plan, self.assembler.forest
        _check_broadcasts(plan, sources, self.hardware.memory)
        assembly = laid_out(plan, self.assembler, self._tallies(sources))
        if not assembly.sizes[-1]:
            target.clear()
            return
        arrays, outputs, buffers = {}, [], self._filled(assembly)
        for name, (buffer, spans) in zip(assembly.spans, buffers, strict=True):
            arrays[name] = Vector(buffer.shape[0], buffer.dtype)
            outputs.append((arrays[name], slabs_near(spans, buffer.shape)))
        fill = partial(self.leaf.fill, assembly)
        self._launch(self._writing(fill, buffers), sources, outputs)
        pattern = Pattern(forest, assembly.sizes, {n: one for n, one in arrays.items() if n})
        if self.assembler.is_loose:
            target.take_entries(pattern.coordinates(), arrays[None].read())
            return
        target.take(pattern, arrays[None])
        if not self.leaf.drops_zeros:
            refill = self._writing(fill, buffers[:1])
            self._refill = weakref.ref(pattern), refill, outputs[0][1]

    def _filled(self, assembly: Assembly) -> Outputs:
        """The values, and then the pattern's arrays."""
        buffers, extents = [], self.assembler.forest.extents
        for name, spans in assembly.spans.items():
            dtype = self.plan.statement.operands[TARGET].dtype
            if name:
                is_pos = name[1] == "pos"
                dtype = np.dtype(np.int64) if is_pos else coordinate_dtype(extents[name[0]])
            buffers.append((Buffer((int(spans.hi.max()),), dtype), spans))
        return buffers

    def _counted(self) -> tuple[Buffer, Boxes]:
        """A state for each call."""
        plan, blank = self.plan, self.assembler.blank_states()
        ends = np.searchsorted([call.point for call in plan.calls], np.arange(plan.points + 1))
        spans = Boxes(ends[:-1, None] * blank[0].size, ends[1:, None] * blank[0].size)
        return Buffer((blank.size,), blank.dtype), spans

    def _tallies(self, sources: Sources) -> Any:
        buffer, spans = self._counted()
        tallies = Vector(buffer.shape[0], buffer.dtype)
        program = self._writing(self.leaf.count, [(buffer, spans)])
        self._launch(program, sources, [(tallies, slabs_near(spans, tallies.shape))])
        return tallies.read().reshape(self.assembler.blank_states().shape)


def _check_broadcasts(plan: SparsePlan, sources: Sources, memory: int) -> None:
    """Refuse at once a term that spreads over more coordinates than could ever be stored."""
    statement = plan.statement
    for number in {number for call in plan.calls for number in call.terms}:
        term = statement.terms[number]
        uses, kept = statement.sparse_uses(term), statement.target.indices
        bound = {index for use in uses for index in use.indices}
        size = math.prod(statement.extents[index] for index in kept if index not in bound)
        if len(uses) == 1 and (use := uses[0]).axes == use.indices and not bound >= set(kept):
            pattern = sources.patterns[use.slot]
            size *= statement.operands[TARGET].dtype.itemsize * bool(pattern.sizes[-1])
            if size * pattern.sizes[-1] > memory >= size and bound & set(kept):
                columns = zip(pattern.coordinates(), use.axes, strict=True)
                size *= len(np.unique(row_keys(c for c, index in columns if index in kept)))
        if size > memory:
            pool.check_result(size, f"The term {statement.text_of((term,))}, which is dense,")


def _room_for_values(sources: Sources, target: SparseContents, pattern: Pattern) -> Vector:
    """The target's own store, if it has this pattern and the statement does not read it."""
    if target.has(pattern) and not any(target is one for one in sources.contents[1:]):
        return target.values
    return Vector(pattern.sizes[-1], target.dtype)
