"""The sparse leaf on CPUs: each call computes its temporaries, and then its part of the target."""

from collections.abc import Callable

import numpy as np

from distal_legate.leaves.sparse.assemble import AssemblyLeaf
from distal_legate.leaves.sparse.blocks import Block, Blocks, Turn
from distal_legate.leaves.sparse.entries import new_values
from distal_legate.leaves.sparse.scatter import ScatterLeaf
from distal_legate.notation.statement import TARGET, Use
from distal_legate.planning.launches import Key
from distal_legate.planning.sparse.assembly import Assembler, laid_out
from distal_legate.planning.sparse.calls import TreeCall
from distal_legate.planning.sparse.frame import TreeCalls
from distal_legate.planning.sparse.walk import Walk
from distal_legate.storage.sparse.trees import Window
from distal_legate.storage.storage import Name


def sparse_leaf(calls: TreeCalls, turns: list[Turn], memory: int) -> Callable[[Blocks], None]:
    """For one point's turns. `memory` is the most bytes that a result could take."""
    walk, assembler, assembly = calls.walk, calls.table.assembler, calls.table.assembly
    leaf = AssemblyLeaf(walk, assembler, assembly, memory) if assembler else ScatterLeaf(walk)

    def run(blocks: Blocks) -> None:
        if not (walk.temporaries or walk.functions):
            leaf.run(turns, blocks)
            return
        for turn in turns:
            call, held = _with_temporaries(walk, turn.call, blocks, memory)
            leaf.run([turn._replace(call=call, terms=call.terms(walk.statement))], held)
            del held  # before the next call makes its own

    return run


def _with_temporaries(
    walk: Walk, call: TreeCall, blocks: Blocks, memory: int
) -> tuple[TreeCall, Blocks]:
    """The call and its blocks, with those temporaries that its terms need."""
    statement, held = walk.statement, dict(blocks)
    terms = [statement.terms[number] for number in call.terms(statement)]
    empty = {use: Window(0, [(0, 0)] * len(use.axes)) for use in walk.temporaries}
    call = call._replace(windows=call.windows | empty)
    for use in dict.fromkeys(use for term in terms for use in walk.needs(term)):
        if inner := walk.temporaries.get(use):
            own, read = _with_temporaries(inner, call, blocks, memory)
            turn = Turn(0, own, own.terms(inner.statement), 0, {})
            if TARGET in inner.forests:
                call.windows[use], arrays = _assembled(inner, turn, read, memory)
                held |= _keyed(use, arrays)
            else:
                box, target = call.box(use.axes) or [range(1)], inner.statement.target
                held[use] = Block.zeros(box, statement.operands[use.slot].dtype)
                ScatterLeaf(inner).run(
                    [turn._replace(boxes={None: box})], {**read, target: held[use]}
                )
        if use in walk.functions and use in held:
            held[use] = new_values(walk, call, use, held)
    return call, held


def _assembled(
    walk: Walk, turn: Turn, blocks: Blocks, memory: int
) -> tuple[Window, dict[Name, Block]]:
    """A sparse temporary, counted and then filled: all of its positions, and its arrays."""
    forest, target = walk.forests[TARGET], walk.statement.target
    assembler, dtype = Assembler(forest, [0], [0], False), walk.statement.operands[TARGET].dtype
    state = assembler.blank_state()
    counting = turn._replace(boxes={None: [range(state.size)]})
    counted = {**blocks, target: Block(state.reshape(-1), [0])}
    AssemblyLeaf(walk, assembler, None, memory).run([counting], counted)
    assembly, arrays = laid_out(assembler, state[None]), {}
    if assembly.sizes[-1] * dtype.itemsize > memory:
        text = walk.statement.name_of(target)
        raise MemoryError(f"The temporary {text} has too many entries to hold. Leave it out.")
    if assembly.sizes[-1]:
        for name, (span,) in assembly.spans.items():
            arrays[name] = Block(np.empty(len(span), forest.dtype_of(name) if name else dtype), [0])
        filled = {**blocks, **_keyed(target, arrays)}
        AssemblyLeaf(walk, assembler, assembly, memory).run(
            [turn._replace(boxes=assembly.spans)], filled
        )
    return Window(0, [(0, size) for size in assembly.sizes]), arrays


def _keyed(use: Use, arrays: dict[Name, Block]) -> dict[Key, Block]:
    return {(use, name) if name else use: block for name, block in arrays.items()}
