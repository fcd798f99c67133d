"""Adds products with at most one sparse factor to a dense target, or to one on its pattern.

A thread takes a run of stored positions, and one value of the target's other indices. It sums for
as long as the target's element stays the same, and then adds to that atomically.
"""

import math

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.gpu.library import Library
from distal_legate.leaves.gpu.source import Source
from distal_legate.leaves.gpu.sparse.text import Starts, Text
from distal_legate.leaves.gpu.strided import Strided
from distal_legate.leaves.sparse.blocks import Block, Blocks, Turn
from distal_legate.notation.index import Index
from distal_legate.notation.levels import LevelArrays
from distal_legate.notation.statement import Factor, Term, Use
from distal_legate.planning.sparse.calls import TreeCall
from distal_legate.planning.sparse.walk import Walk

#: The positions in a run. It is longer where a whole warp shares it, and so reads side by side.
_RUN, _SHARED_RUN, _WARP = 8, 32, 32


def scatter(library: Library, walk: Walk, turns: list[Turn], blocks: Blocks) -> None:
    out = blocks[walk.statement.target]
    for turn in turns:
        part = out.at(turn.boxes[None])
        Strided(library).accumulate(Labelled(part, tuple(range(part.ndim))), None, turn.beta)
        for term in (walk.statement.terms[number] for number in turn.terms):
            # A dense factor is left unread if no stored coordinate is in the call's box.
            if all(use in blocks for use in term.uses):
                _Product(library, walk, turn.call, blocks).add(term, out)


class _Product:
    def __init__(self, library: Library, walk: Walk, call: TreeCall, blocks: Blocks) -> None:
        self.walk, self.statement, self.call, self.blocks = walk, walk.statement, call, blocks
        self.source = Source(library, walk.statement.dtype)
        self.names = {index: f"i{number}" for number, index in enumerate(walk.statement.indices)}

    def add(self, term: Term, out: Block) -> None:
        source, lines, kept = self.source, self.source.lines, self.statement.target.indices
        sparse = next(iter(self.statement.sparse_uses(term)), None)
        bound = sparse.indices if sparse else ()
        spread = [index for index in kept if index not in bound]
        lanes = math.prod(len(self.call.ranges[index]) for index in spread)
        lo, hi = self.call.windows[sparse].spans[-1] if sparse else (0, 1)
        run = _SHARED_RUN if lanes >= _WARP else _RUN

        lines.append("Int rest = thread;")
        for index in reversed(spread):
            values = self.call.ranges[index]
            start, count, step = map(source.word, (values.start, len(values), values.step))
            lines.append(f"const Int {self.names[index]} = {start} + rest % {count} * {step};")
            lines.append(f"rest /= {count};")
        lines.append(f"const Int first = {source.word(lo)} + rest * {source.word(run)};")
        lines.append(f"const Int end = least(first + {source.word(run)}, {source.word(hi)});")
        for depth, span in enumerate(self.call.windows[sparse].spans if sparse else []):
            lines.append(f"Int p{depth} = {source.word(span[0])};")
        flush = f"if (into) add(into, {source.scaled(term, self.blocks, 'sum')});"
        lines += ["T sum = T(), *into = 0;", "for (Int p = first; p < end; ++p) {"]
        if sparse:
            self._find_coordinates(sparse)
        lines.append(f"T* const here = (T*)&{self._target(out)};")
        lines.append(f"if (here != into) {{ {flush} into = here; sum = T(); }}")
        lines += (self._loop(index) for index in term.indices if index not in (*kept, *bound))
        lines.append(f"sum = sum + {' * '.join(map(self._factor, term.factors)) or 'T(1)'};")
        lines += ["}", flush]
        source.run(-(-(hi - lo) // run) * lanes)

    def _find_coordinates(self, use: Use) -> None:
        """Climb from position `p` to the root, and skip it unless it is in the call's box."""
        source, lines, forest = self.source, self.source.lines, self.walk.forests[use.slot]
        spans, stored = self.call.windows[use].spans, self.statement.stored_axes(use)
        lines.append(f"p{len(stored) - 1} = p;")
        for depth, level in reversed(list(enumerate(forest.levels))):
            here, above, name = f"p{depth}", f"p{depth - 1}", self.names[stored[depth]]
            arrays = {"extent": Text(source.word(forest.extents[depth]))}
            if "crd" in level.arrays:
                arrays["crd"] = Text(source.vector(self.blocks[use, (depth, "crd")]))
            if depth and "pos" in level.arrays:
                pos = source.vector(self.blocks[use, (depth, "pos")])
                arrays["pos"] = Starts(pos, above, source.word(spans[depth - 1][1]))
            coordinate = level.coordinate(LevelArrays(**arrays), Text(here))
            if stored[depth] in stored[depth + 1 :]:
                lines.append(f"if ({name} != {coordinate}) continue;")
            else:
                values = self.call.ranges[stored[depth]]
                limits = source.words(values.start, values[-1] + 1, values.step)
                lines.append(f"const Int {name} = {coordinate};")
                lines.append(f"if (!includes({limits}, {name})) continue;")
            if depth:
                lines.append(f"{above} = {level.parent(LevelArrays(**arrays), Text(here))};")

    def _target(self, out: Block) -> str:
        kept = self.statement.target.indices
        if self.walk.ordering.mask:
            return f"{self.source.vector(out)}[p{len(kept) - 1}]"
        return self.source.element(out, [self.names[index] for index in kept])

    def _loop(self, index: Index) -> str:
        name, values = self.names[index], self.call.ranges[index]
        start, stop, step = map(self.source.word, (values.start, values[-1] + 1, values.step))
        return f"for (Int {name} = {start}; {name} < {stop}; {name} += {step})"

    def _factor(self, factor: Factor) -> str:
        source, use = self.source, factor.source
        assert isinstance(use, Use)
        part = self.blocks[use]
        if use.slot in self.walk.forests:
            return source.converted(factor, f"{source.vector(part)}[p]")
        if self.statement.operands[use.slot].is_local and not use.axes:
            return source.converted(factor, source.number(part.array.item()))
        return source.converted(factor, source.element(part, [self.names[i] for i in use.indices]))
