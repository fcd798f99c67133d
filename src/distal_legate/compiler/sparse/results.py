"""The three ways to a result: in place, on a factor's pattern, or counted and then filled."""

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distal_legate.compiler.kernel import Lowered
from distal_legate.notation.statement import TARGET
from distal_legate.planning.lowering import lowering_of
from distal_legate.planning.plan import Plan, sequel_of
from distal_legate.planning.program import program_of
from distal_legate.planning.sparse.assembly import POSITION, Assembler, Assembly, laid_out
from distal_legate.planning.sparse.frame import SparseFrame, TreeIterations
from distal_legate.runtime import pool
from distal_legate.runtime.sparse import Pattern, SparseContents, Vector
from distal_legate.runtime.sparse.building import Built
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.boxes import Ints, totals
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.storage import Name

#: Lists of up to this many entries in all are always merged at once.
_LEAST_MERGED = 1 << 20


class Planned:
    """A sparse statement's programs, for some patterns. It keeps none of those alive."""

    def __init__(self, nest: Nest, patterns: Mapping[int, Summary], hardware: Hardware) -> None:
        plan, self._device, program, self.gpu_bytes, self.obstacle = lowering_of(
            nest, hardware, patterns
        )
        frame, calls = plan.frame, plan.calls
        assert isinstance(frame, SparseFrame)
        assert isinstance(calls, TreeIterations)
        self.walk, self._calls = frame.walk, calls
        self._lowered = Lowered.of(plan, self._device, program)
        self._plan = replace(plan, frame=replace(frame, patterns={}))
        self._too_large = _too_large(frame, calls, hardware.memory) if calls.assembler else None
        #: While the result's pattern lives, only its values are computed.
        self._refill: tuple[weakref.ref[Pattern], Lowered] | None = None

    def run(self, contents: Sequence[Any], target: SparseContents) -> None:
        """`target` stands in for the first of the contents as a sparse result."""
        sources, mask = self._sources(contents), self.walk.ordering.mask
        if self._calls.assembler:
            self._assemble(self._calls.assembler, sources, target)
        elif mask:
            pattern = sources[mask.slot].pattern.top(self.walk.forests[TARGET])
            self._run_for_values(self._lowered, pattern, sources, target)
        else:
            self._lowered.run(_arrays(self._plan, sources, {None: target}))

    def _sources(self, contents: Sequence[Any]) -> list[Any]:
        """The contents of each of the walk's slots."""
        sources = [*contents, *[None] * (len(self.walk.statement.operands) - len(contents))]
        for slot, forest in self.walk.forests.items():
            source = self.walk.copies[slot].source if slot in self.walk.copies else slot
            if slot != TARGET and source < len(contents):
                sources[slot] = contents[source].in_forest(forest)
        return sources

    def _run_for_values(
        self, lowered: Lowered, pattern: Pattern, sources: Sequence[Any], target: SparseContents
    ) -> None:
        """Into the target's own store, if it has this pattern and is not read."""
        is_free = target.has(pattern) and not any(target is one for one in sources[1:])
        values = target.values if is_free else Vector(pattern.sizes[-1], target.dtype)
        lowered.run(_arrays(self._plan, sources, {None: values}))
        target.take(pattern, values)

    def _assemble(
        self, assembler: Assembler, sources: Sequence[Any], target: SparseContents
    ) -> None:
        if self._refill and (pattern := self._refill[0]()):
            self._run_for_values(self._refill[1], pattern, sources, target)
            return
        if self._too_large:
            pool.check_result(*self._too_large)
        tallies = self._counted(assembler, sources) if assembler.sequence else None
        if tallies is None or not (assembly := laid_out(assembler, tallies)).sizes[-1]:
            target.clear()
        elif assembler.is_loose:
            target.take(*self._merged(assembler, tallies, sources, target))
        else:
            pattern, values = self._filled(assembler, assembly, sources)
            target.take(pattern, values)
            if not self.walk.drops_zeros:
                refill = self._filling(replace(assembly, spans={None: assembly.spans[None]}))[1]
                self._refill = weakref.ref(pattern), refill

    def _counted(self, assembler: Assembler, sources: Sequence[Any]) -> Ints:
        """The state in which each call ends, if it begins from nothing."""
        flow, shape = self._plan.writes[0], assembler.blank_state().shape
        tallies = Vector(flow.home.shape[0], flow.dtype)
        self._lowered.run(_arrays(self._plan, sources, {None: tallies}))
        found: Ints = tallies.read().reshape(-1, *shape)[self._calls.by_point]
        return found

    def _filled(
        self, assembler: Assembler, assembly: Assembly, sources: Sequence[Any]
    ) -> tuple[Pattern, Vector]:
        plan, lowered = self._filling(assembly)
        outputs = {flow.name: Vector(flow.home.shape[0], flow.dtype) for flow in plan.writes}
        lowered.run(_arrays(plan, sources, outputs))
        return Pattern.of_built(assembler.forest, Built(assembly.sizes, outputs)), outputs[None]

    def _merged(
        self, assembler: Assembler, tallies: Ints, sources: Sequence[Any], like: SparseContents
    ) -> tuple[Pattern, Vector]:
        """The sum of the calls' lists, taken some steps at a time.

        Every step may reach the whole result. So the lists that are held at once are no longer
        than the result so far, or than the operands, which are sent again for each batch of steps.
        """
        result, step = SparseContents(like.forest, like.dtype, like.layout), self._calls.step
        done = np.append(0, totals(step, tallies[:, POSITION, -1] + 1, 0).cumsum())
        stored = sum(one.nnz for one in sources[1:] if isinstance(one, SparseContents))
        first = 0
        while done[first] < done[-1]:
            room = max(result.nnz, stored, _LEAST_MERGED)
            end = max(np.searchsorted(done, done[first] + room, "right") - 1, first + 1)
            some = replace(
                assembler, sequence=[n for n in assembler.sequence if first <= step[n] < end]
            )
            if done[end] > done[first]:
                pattern, values = self._filled(some, laid_out(some, tallies), sources)
                parts = pattern.own_entries(values)
                del pattern, values  # the result may need their room
                (result.update if result.nnz else result.take_parts)(parts)
            first = int(end)
        return result.pattern, result.values

    def _filling(self, assembly: Assembly) -> tuple[Plan, Lowered]:
        plan = sequel_of(self._plan, self._calls.filling(assembly))
        return plan, Lowered.of(plan, self._device, program_of(plan, self._device))


def _arrays(plan: Plan, sources: Sequence[Any], outputs: Mapping[Name, Any]) -> list[Any]:
    arrays = []
    for slot, name, _, _ in plan.arrays:
        if slot == TARGET:
            arrays.append(outputs[name])
        elif isinstance(source := sources[slot], SparseContents):
            arrays.append(source.pattern.arrays[name] if name else source.values)
        else:
            arrays.append(source)
    return arrays


def _too_large(frame: SparseFrame, calls: TreeIterations, memory: int) -> tuple[int, str] | None:
    """The bytes and the name of a term that spreads over more than could ever be stored."""
    statement = frame.statement
    for number in sorted({number for call in calls.each for number in call.terms(statement)}):
        term = statement.terms[number]
        uses, kept = statement.sparse_uses(term), statement.target.indices
        bound = {index for use in uses for index in use.indices}
        size = math.prod(statement.extents[index] for index in kept if index not in bound)
        is_plain = len(uses) == 1 and (use := uses[0]).axes == use.indices
        if is_plain and use.slot in frame.patterns and not bound >= set(kept):
            pattern, stored = frame.patterns[use.slot], statement.stored_axes(use)
            size *= statement.operands[TARGET].dtype.itemsize
            if size * pattern.sizes[-1] > memory >= size and bound & set(kept):
                size *= pattern.distinct([at for at, index in enumerate(stored) if index in kept])
        if size > memory:
            return size, f"The term {statement.text_of((term,))}, which is dense,"
    return None
