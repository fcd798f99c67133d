"""Adds sparse tensors whose last level alone is compressed, into one of their format.

A thread takes one stored value and searches the other operands for its coordinates. It marks the
value if no earlier operand has them. The marks before a value, in all operands, are its position.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from distal_legate.leaves.gpu.sparse.source import Part, Parts, Source, parts_read
from distal_legate.leaves.gpu.strided import Library, Strided
from distal_legate.planning.sparse.assembly import FIRST, POSITION, PREVIOUS, Assembler, Assembly
from distal_legate.planning.sparse.calls import Call
from distal_legate.planning.sparse.plan import SparsePlan
from distal_legate.storage.boxes import Ints

_MARK = np.dtype(np.int64)
#: Besides the marks, their scan takes a word for every few hundred, and some for alignment.
_MARKS_PER_SCAN_BYTE, _SPARE_BYTES = 16, 1 << 16


class GpuUnionLeaf:
    """As `AssemblyLeaf`, with a workspace of `rooms[point]` bytes as the last array."""

    drops_zeros = False

    def __init__(self, plan: SparsePlan, assembler: Assembler) -> None:
        self.plan, self.assembler = plan, assembler
        #: For each call, the values that its operands store. Its result has at most as many.
        self.entries = [sum(hi - lo for lo, hi in _spans(plan, call)) for call in plan.calls]
        self.rooms = np.zeros(plan.points, np.int64)
        self._numbers: dict[int, list[int]] = {}
        for number in assembler.sequence:
            point, marks = plan.calls[number].point, self.entries[number] + 1
            room = marks * _MARK.itemsize + marks // _MARKS_PER_SCAN_BYTE + _SPARE_BYTES
            self.rooms[point] = max(self.rooms[point], room)
            self._numbers.setdefault(point, []).append(number)

    def states(self, counts: dict[int, int]) -> Ints:
        """Where calls end that append so many entries. Each takes all the rows of its box."""
        states, statement = self.assembler.blank_states(), self.plan.statement
        for number, count in counts.items():
            box = self.plan.calls[number].box(statement.stored_axes(statement.target))
            states[number, POSITION, -1] = count - 1
            states[number, FIRST] = [0, *(values[0] for values in box)]
            states[number, PREVIOUS] = [0, *(values[-1] for values in box)]
        return states

    def count(self, library: Library, point: int, *arrays: Any) -> None:
        if (tallies := arrays[-2]) is not None:
            counts = {n: union.count() for n, union in self._unions(library, point, arrays)}
            own = [call.point == point for call in self.plan.calls]
            tallies[...] = library.xp.asarray(self.states(counts)[own].ravel())

    def fill(self, assembly: Assembly, library: Library, point: int, *arrays: Any) -> None:
        outputs = zip(assembly.spans.items(), arrays[len(self.plan.reads) : -1], strict=False)
        out = {
            name[1] if name else "values": Part(array, spans.lo[point].tolist())
            for (name, spans), array in outputs
            if array is not None
        }
        pos, row = out.get("pos"), -1
        for number, union in self._unions(library, point, arrays):
            *_, row_before, position_before = assembly.states[number, POSITION].tolist()
            union.write_entries(position_before + 1, out["values"], out.get("crd"))
            row = union.rows[-1]
            if pos and row > row_before:
                union.write_starts(position_before + 1, range(row_before + 1, row + 1), pos)
        if pos:  # the rows after the last entry are empty
            pos.array[max(row + 1 - pos.lo[0], 0) :].fill(assembly.sizes[-1])

    def _unions(
        self, library: Library, point: int, arrays: Sequence[Any]
    ) -> Iterator[tuple[int, "_Union"]]:
        """They take turns in the workspace."""
        parts = parts_read(self.plan, point, arrays)
        for number in self._numbers.get(point, []):
            algebra = Strided(library, arrays[-1])
            yield number, _Union(algebra, self.plan, self.plan.calls[number], parts)


def _spans(plan: SparsePlan, call: Call) -> list[tuple[int, int]]:
    terms = (plan.statement.terms[number] for number in call.terms)
    return [call.windows[plan.statement.sparse_uses(term)[0]].spans[-1] for term in terms]


class _Union:
    """One call's operands, with their marks counted up."""

    def __init__(self, algebra: Strided, plan: SparsePlan, call: Call, parts: Parts) -> None:
        self.library, self.dtype, self.spans = (
            algebra.library,
            plan.statement.dtype,
            _spans(plan, call),
        )
        self.terms = [plan.statement.terms[number] for number in call.terms]
        uses = [plan.statement.sparse_uses(term)[0] for term in self.terms]
        depth = len(uses[0].axes) - 1
        self.pos, self.crd, self.values = (
            [parts[use, name] for use in uses] for name in ((depth, "pos"), (depth, "crd"), None)
        )
        #: The positions of the level above the last, which are the same in all operands.
        self.rows = range(*call.windows[uses[0]].spans[-2]) if depth else range(1)
        #: Where each operand's threads and marks begin.
        *self.offsets, self.threads = accumulate((hi - lo for lo, hi in self.spans), initial=0)
        self.marks = algebra.empty([self.threads + 1], _MARK)

        source = self._searching()
        marks = source.vector(Part(self.marks, [0]))
        source.lines += [f"if (!thread) {marks}[0] = 0;", f"{marks}[thread + 1] = is_first;"]
        source.run(self.threads)
        with self.library.allocating_from(algebra):
            self.library.xp.cumsum(self.marks, out=self.marks)

    def count(self) -> int:
        return int(self.marks[-1])

    def write_entries(self, start: int, values: Part, crd: Part | None) -> None:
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
                f"if (has{n}) sum = sum + {source.scaled(term.coefficient, value)};"
            )
        source.lines.append(f"{source.vector(values)}[into] = sum;")
        if crd:
            source.lines.append(f"{source.vector(crd)}[into] = column;")
        source.run(self.threads)

    def write_starts(self, start: int, rows: range, pos: Part) -> None:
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
        marks, text = source.vector(Part(self.marks, [0])), source.word(start)
        for position, (lo, _), offset in zip(positions, self.spans, self.offsets, strict=True):
            text += f" + {marks}[{position} + {source.word(offset - lo)}]"
            text += f" - {marks}[{source.word(offset)}]"
        return text
