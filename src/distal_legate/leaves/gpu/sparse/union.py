"""Adds sparse tensors whose last level alone is compressed, into one of their format.

A thread takes one stored value and searches the other operands for its coordinates. It marks the
value if no earlier operand has them. The marks before a value, in all operands, are its position.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from distal_legate.leaves.gpu.library import Library
from distal_legate.leaves.gpu.source import Source
from distal_legate.leaves.gpu.strided import Strided
from distal_legate.leaves.sparse.blocks import Block, Blocks, Turn
from distal_legate.planning.sparse.assembly import POSITION
from distal_legate.planning.sparse.devices import MARK, union_state
from distal_legate.planning.sparse.frame import TreeCalls


def unite(
    library: Library, calls: TreeCalls, turns: list[Turn], blocks: Blocks, workspace: Any
) -> None:
    """Count or fill, as `AssemblyLeaf` does. The calls take turns in the workspace."""
    walk, assembler, assembly = calls.walk, calls.table.assembler, calls.table.assembly
    assert assembler is not None
    target, depth = walk.statement.target, len(walk.stored) - 1
    for turn in turns:
        union = _Union(Strided(library, workspace), calls, turn, blocks) if turn.terms else None
        if not (assembly and union):
            state = union_state(walk, turn.call, assembler, union.count() if union else 0)
            blocks[target].at(turn.boxes[None])[...] = library.xp.asarray(state.ravel())
            continue
        *_, row_before, position_before = assembly.states[turn.number, POSITION].tolist()
        union.write_entries(
            position_before + 1, blocks[target], blocks.get((target, (depth, "crd")))
        )
        (starts,) = turn.boxes.get((depth, "pos"), [range(0)])
        if own := range(row_before + 1, min(union.rows.stop, starts.stop)):
            union.write_starts(position_before + 1, own, blocks[target, (depth, "pos")])
        if empty := range(union.rows.stop, starts.stop):  # the rows after the last entry
            blocks[target, (depth, "pos")].at([empty]).fill(assembly.sizes[-1])


class _Union:
    """One call's operands, with their marks counted up."""

    def __init__(self, algebra: Strided, calls: TreeCalls, turn: Turn, blocks: Blocks) -> None:
        statement, call = calls.statement, turn.call
        self.library, self.dtype, self.blocks = algebra.library, statement.dtype, blocks
        self.terms = [statement.terms[number] for number in turn.terms]
        uses = [statement.sparse_uses(term)[0] for term in self.terms]
        self.spans = [call.windows[use].spans[-1] for use in uses]
        depth = len(uses[0].axes) - 1
        self.pos, self.crd = ([blocks[use, (depth, x)] for use in uses] for x in ("pos", "crd"))
        self.values = [blocks[use] for use in uses]
        #: The positions of the level above the last, which are the same in all operands.
        self.rows = range(*call.windows[uses[0]].spans[-2]) if depth else range(1)
        #: Where each operand's threads and marks begin.
        *self.offsets, self.threads = accumulate((hi - lo for lo, hi in self.spans), initial=0)
        self.marks = algebra.empty([self.threads + 1], MARK)

        source = self._searching()
        marks = source.vector(Block(self.marks, [0]))
        source.lines += [f"if (!thread) {marks}[0] = 0;", f"{marks}[thread + 1] = is_first;"]
        source.run(self.threads)
        with self.library.allocating_from(algebra):
            self.library.xp.cumsum(self.marks, out=self.marks)

    def count(self) -> int:
        return int(self.marks[-1])

    def write_entries(self, start: int, values: Block, crd: Block | None) -> None:
        source = self._searching()
        position = self._position(source, start, [f"at{n}" for n in range(len(self.terms))])
        source.lines += [
            "if (!is_first) continue;",
            f"const Int into = {position};",
            "T sum = T();",
        ]
        for n, term in enumerate(self.terms):
            value = source.converted(term.factors[0], f"{source.vector(self.values[n])}[at{n}]")
            source.lines.append(
                f"if (has{n}) sum = sum + {source.scaled(term, self.blocks, value)};"
            )
        source.lines.append(f"{source.vector(values)}[into] = sum;")
        if crd:
            source.lines.append(f"{source.vector(crd)}[into] = column;")
        source.run(self.threads)

    def write_starts(self, start: int, rows: range, pos: Block) -> None:
        """The rows may begin before the call's own."""
        source = Source(self.library, self.dtype)
        position = self._position(source, start, [f"{source.vector(p)}[row]" for p in self.pos])
        source.lines += [
            f"const Int row = {source.word(rows.start)} + thread;",
            f"const bool is_inside = row > {source.word(self.rows.start)};",
            f"{source.vector(pos)}[row] = is_inside ? {position} : {source.word(start)};",
        ]
        source.run(len(rows))

    def _searching(self) -> Source:
        """Finds the thread's `row` and `column`, and where each operand has or would have them."""
        source = Source(self.library, self.dtype)
        lines, rows = source.lines, source.words(self.rows.start, self.rows.stop)
        pos, crd = (list(map(source.vector, parts)) for parts in (self.pos, self.crd))
        lines += ["Int row = 0, column = 0;", "int own = 0;"]
        for n, ((lo, _), offset) in reversed(
            list(enumerate(zip(self.spans, self.offsets, strict=True)))
        ):
            lines += [
                f"if (thread >= {source.word(offset)}) {{",
                f"const Int p = thread + {source.word(lo - offset)};",
                f"own = {n}; row = parent({pos[n]}, {rows}, p); column = {crd[n]}[p];",
                "} else" if n else "}",
            ]
        lines.append("bool is_first = true;")
        for n, (lo, hi) in enumerate(self.spans):
            first = f"most({pos[n]}[row], {source.word(lo)})"
            lines += [
                f"const Int end{n} = least({pos[n]}[row + 1], {source.word(hi)});",
                f"const Int at{n} = seek({crd[n]}, {first}, end{n}, column);",
                f"const bool has{n} = at{n} < end{n} && {crd[n]}[at{n}] == column;",
                f"if (has{n} && {n} < own) is_first = false;",
            ]
        return source

    def _position(self, source: Source, start: int, positions: Sequence[str]) -> str:
        """In the result, of what comes after these positions of the operands."""
        marks, text = source.vector(Block(self.marks, [0])), source.word(start)
        for position, (lo, _), offset in zip(positions, self.spans, self.offsets, strict=True):
            text += f" + {marks}[{position} + {source.word(offset - lo)}]"
            text += f" - {marks}[{source.word(offset)}]"
        return text
