"""The leaf for a sparse target whose pattern has to be found: it counts, and later fills."""

from typing import Any

import numpy as np

from distal_legate.leaves.accuracy import wide_dtype
from distal_legate.leaves.dense.records import address, words
from distal_legate.leaves.elementwise.accumulation import accumulate
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.sparse.blocks import Block, Blocks, Turn
from distal_legate.leaves.sparse.operands import Operands
from distal_legate.leaves.sparse.structure import (
    MOST_DENSE_SLOTS,
    Array,
    Assemble,
    AssembleRecord,
    LevelRecord,
)
from distal_legate.planning.sparse.assembly import CAPACITY, POSITION, Assembler, Assembly
from distal_legate.planning.sparse.walk import Walk
from distal_legate.storage.boxes import Ints
from distal_legate.storage.storage import Name

_FIRST_CAPACITY, _GROWTH = 1 << 10, 16


class AssemblyLeaf:
    """It counts, unless it has an assembly. `memory` is the most that a result could take."""

    def __init__(
        self, walk: Walk, assembler: Assembler, assembly: Assembly | None, memory: int
    ) -> None:
        self._walk, self._assembler, self._assembly = walk, assembler, assembly
        self._operands, self._memory = Operands(walk), memory
        self._scattered = [walk.statement.extents[i] for i in walk.stored[walk.ordering.merged :]]
        self._is_hashed = len(self._scattered) > 1 or sum(self._scattered) > MOST_DENSE_SLOTS
        self._capacities: dict[int, int] = {}

    def run(self, turns: list[Turn], blocks: Blocks) -> None:
        target = self._walk.statement.target
        with self._operands.holding(blocks):
            for turn in turns:
                outputs = {
                    name: Block(blocks[(target, name) if name else target].at(box), [box[0].start])
                    for name, box in turn.boxes.items()
                    if box[0]
                }
                if self._assembly:
                    self._fill(turn, self._assembly, outputs)
                else:
                    outputs[None].array[...] = self._count(turn).ravel()

    def _count(self, turn: Turn) -> Ints:
        state = self._assembler.blank_state()
        state[CAPACITY] = self._capacities.get(turn.number, _FIRST_CAPACITY)
        while turn.terms and not self._append(turn, state, {}):
            state[:CAPACITY] = -1
            state[CAPACITY] *= _GROWTH
        self._capacities[turn.number] = int(state[CAPACITY, 0])
        return state

    def _fill(self, turn: Turn, assembly: Assembly, outputs: dict[Name, Block]) -> None:
        """The outputs are the values and, unless it is known, the pattern."""
        values, dtype = outputs[None], self._operands.dtype
        if values.array.dtype != dtype:
            outputs[None] = Block(np.empty(len(values.array), dtype), values.lo)
        if self._assembler.forest.levels[-1].is_full:
            outputs[None].array[...] = 0
        self._append(turn, state := assembly.states[turn.number].copy(), outputs)
        for name, block in outputs.items():
            if name and name[1] == "pos":  # the parents after the last entry have no children
                reached = int(state[POSITION, name[0]])
                block.array[max(reached + 1 - block.lo[0], 0) :] = assembly.sizes[name[0]]
        if values is not outputs[None]:
            accumulate(values.array, outputs[None].array, 0)

    def _append(self, turn: Turn, state: Ints, blocks: dict[Name, Block]) -> bool:
        """Whether the workspace was large enough."""
        operands, call, forest = self._operands, turn.call, self._assembler.forest
        ordering = self._walk.ordering
        assert ordering.merged is not None
        space, arguments = operands.space(call)
        products = [operands.product(call, n, n in turn.terms) for n in range(len(ordering.terms))]
        arguments += [word for _, factors in products for word in factors]
        origins = {name: block.flat_origin for name, block in blocks.items()}
        for depth, extent in enumerate(forest.extents):
            arguments += LevelRecord(extent, *(origins.get((depth, a), 0) for a in ("pos", "crd")))
        kernel = Assemble(
            space,
            tuple(product for product, _ in products),
            Array(operands.numbered(self._walk.stored), forest.levels),
            ordering.merged,
            self._is_hashed,
            any(blocks),
            None in blocks,
            self._walk.drops_zeros,
        )
        entry = native("sparse.generators.assemble", operands.dtype, host(), kernel)
        most = self._memory // operands.statement.operands[0].dtype.itemsize
        held = wide_dtype(operands.dtype) if kernel.has_wide_workspace else operands.dtype
        capacity, workspace = self._workspace(int(state[CAPACITY, 0]), held)
        overflow, root = np.zeros(1, np.int64), self._assembler.roots[turn.number]
        addresses = map(address, (*workspace, overflow))
        record = AssembleRecord(
            address(state), root, most, origins.get(None, 0), capacity, *addresses
        )
        entry(words(*record, *arguments))
        return not overflow[0]

    def _workspace(self, capacity: int, dtype: Any) -> tuple[int, tuple[Any, Any, Any]]:
        """Zeros, whose pages the system gives only when they are touched."""
        if not self._is_hashed:
            capacity = sum(self._scattered)
            marks = np.zeros(MOST_DENSE_SLOTS // 32 * bool(capacity), np.int64)
            return capacity, (np.zeros(capacity, dtype), marks, marks)
        width = len(self._scattered) + 1
        if capacity // _GROWTH * (dtype.itemsize + 8 * (3 + width)) > self._memory:
            raise MemoryError(f"One slice of the result has over {capacity // _GROWTH:,} entries.")
        tables = (np.zeros(capacity * n, np.int64) for n in (3, width))
        return capacity, (np.zeros(capacity, dtype), next(tables), next(tables))
