"""The leaf for a sparse target whose pattern has to be found: it counts, and later fills."""

from typing import Any

import numpy as np

from distal_legate.leaves.accuracy import wide_dtype
from distal_legate.leaves.dense.conversion import accumulate
from distal_legate.leaves.dense.records import address, words
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.sparse.operands import Block, Operands
from distal_legate.leaves.sparse.structure import (
    MOST_DENSE_SLOTS,
    Array,
    Assemble,
    AssembleRecord,
    LevelRecord,
)
from distal_legate.planning.sparse.assembly import POSITION, Assembler, Assembly
from distal_legate.planning.sparse.plan import SparsePlan
from distal_legate.storage.sparse.trees import ArrayName

_FIRST_CAPACITY, _GROWTH = 1 << 10, 16


class AssemblyLeaf:
    """`memory` is the most bytes that a result or a workspace could have."""

    def __init__(self, plan: SparsePlan, assembler: Assembler, memory: int) -> None:
        self.plan, self.assembler, self.memory = plan, assembler, memory
        statement = plan.statement
        self._stored = statement.stored_axes(statement.target)
        self._scattered = [statement.extents[i] for i in self._stored[plan.ordering.merged :]]
        self._is_hashed = len(self._scattered) > 1 or sum(self._scattered) > MOST_DENSE_SLOTS
        #: A dense term reaches every coordinate, and only the values say which to store.
        self.drops_zeros = not all(map(statement.sparse_uses, statement.terms))
        self._numbers: dict[int, list[int]] = {}
        for number in assembler.sequence:
            self._numbers.setdefault(plan.calls[number].point, []).append(number)
        self._capacities: dict[int, int] = {}

    def count(self, point: int, *arrays: Any) -> None:
        """The last array takes a state for each of the point's calls."""
        if (tallies := arrays[-1]) is None:
            return
        operands, states = Operands(self.plan, point, arrays), self.assembler.blank_states()
        for number in self._numbers.get(point, []):
            self._run(operands, number, states[number], {})
        own = [call.point == point for call in self.plan.calls]
        tallies[...] = states[own].reshape(tallies.shape)

    def fill(self, assembly: Assembly, point: int, *arrays: Any) -> None:
        """The last arrays are the values and then, unless it is known, the pattern."""
        operands, forest = Operands(self.plan, point, arrays), self.assembler.forest
        outputs = zip(assembly.spans.items(), arrays[len(self.plan.reads) :], strict=False)
        blocks = {
            name: Block(array, spans.lo[point].tolist(), [0])
            for (name, spans), array in outputs
            if array is not None
        }
        values = blocks.get(None)
        if values and values.array.dtype != operands.dtype:
            blocks[None] = Block(np.empty(len(values.array), operands.dtype), values.lo, [0])
        if values and forest.levels[-1].is_full:
            blocks[None].array[...] = 0
        state = None
        for number in self._numbers.get(point, []):
            state = assembly.states[number].copy()
            self._run(operands, number, state, blocks)
        for name, block in blocks.items():
            if name and name[1] == "pos":  # the parents after the last entry have no children
                reached = -1 if state is None else int(state[POSITION, name[0]])
                block.array[max(reached + 1 - block.lo[0], 0) :] = assembly.sizes[name[0]]
        if values and values is not blocks[None]:
            accumulate(values.array, blocks[None].array, 0)

    def _run(
        self, operands: Operands, number: int, state: Any, blocks: dict[ArrayName | None, Block]
    ) -> None:
        call, forest = self.plan.calls[number], self.assembler.forest
        ordering = self.plan.ordering
        assert ordering.merged is not None
        space, arguments = operands.space(call)
        products = [operands.product(call, term) for term in range(len(ordering.terms))]
        arguments += [word for _, factors in products for word in factors]
        origins = {name: block.flat_origin for name, block in blocks.items()}
        for depth, extent in enumerate(forest.extents):
            arguments += LevelRecord(extent, *(origins.get((depth, a), 0) for a in ("pos", "crd")))
        kernel = Assemble(
            space,
            tuple(product for product, _ in products),
            Array(operands.numbered(self._stored), forest.levels),
            ordering.merged,
            self._is_hashed,
            any(blocks),
            None in blocks,
            self.drops_zeros,
        )
        entry = native("sparse.generators.assemble", operands.dtype, host(), kernel)
        most = self.memory // self.plan.statement.operands[0].dtype.itemsize
        held = wide_dtype(operands.dtype) if kernel.has_wide_workspace else operands.dtype
        while True:
            capacity, workspace = self._workspace(number, held)
            overflow = np.zeros(1, np.int64)
            record = AssembleRecord(
                address(state),
                self.assembler.roots[number],
                most,
                origins.get(None, 0),
                capacity,
                *map(address, (*workspace, overflow)),
            )
            entry(words(*record, *arguments))
            if not overflow[0]:
                return
            state[...] = -1  # only counting overflows, since filling has the size that it found
            self._capacities[number] = capacity * _GROWTH

    def _workspace(self, number: int, dtype: Any) -> tuple[int, tuple[Any, Any, Any]]:
        """Zeros, whose pages the system gives only when they are touched."""
        if not self._is_hashed:
            capacity = sum(self._scattered)
            marks = np.zeros(MOST_DENSE_SLOTS // 32 * bool(capacity), np.int64)
            return capacity, (np.zeros(capacity, dtype), marks, marks)
        capacity, width = self._capacities.get(number, _FIRST_CAPACITY), len(self._scattered) + 1
        if capacity // _GROWTH * (dtype.itemsize + 8 * (3 + width)) > self.memory:
            raise MemoryError(f"One slice of the result has over {capacity // _GROWTH:,} entries.")
        tables = (np.zeros(capacity * n, np.int64) for n in (3, width))
        return capacity, (np.zeros(capacity, dtype), next(tables), next(tables))
