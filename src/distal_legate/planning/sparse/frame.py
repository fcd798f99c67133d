"""The frame of a statement with sparse tensors, for the patterns that those have."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distal_legate.notation.index import Index, distinct
from distal_legate.notation.statement import TARGET, Temporary, Term, Use
from distal_legate.planning.accesses import functions_of
from distal_legate.planning.frame import Copy, Frame, Read, Route, Write
from distal_legate.planning.iterations import UNIT, Iterations
from distal_legate.planning.launches import Calls
from distal_legate.planning.sparse import devices
from distal_legate.planning.sparse.assembly import Assembler, Assembly, assembler_of, laid_out
from distal_legate.planning.sparse.calls import TreeCall, calls_of, ranges_of
from distal_legate.planning.sparse.chunking import chunked_forests, with_formats
from distal_legate.planning.sparse.listing import Touch, listed
from distal_legate.planning.sparse.restating import walk_of
from distal_legate.planning.sparse.walk import Walk
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.positions import recounted
from distal_legate.storage.boxes import Boxes, Floats, Ints, totals
from distal_legate.storage.sparse.homes import forest_of
from distal_legate.storage.sparse.storage import ResultStorage, SparseStorage
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.storage import Name, Storage


def positions_of(name: Name) -> Index:
    """The index whose values are positions in an array of the result. No user's has a blank."""
    return Index(f"in {name}")


@dataclass(frozen=True, eq=False)
class TreeIterations(Iterations):
    each: list[TreeCall]
    #: If the result's pattern has to be found. The calls count it, until they have its assembly.
    assembler: Assembler | None
    assembly: Assembly | None = None

    @property
    def by_point(self) -> Ints:
        """Each call's place when they are in order of point."""
        return np.argsort(np.argsort(self.point, kind="stable"))

    def writing(self, spans: Mapping[Name, list[range]]) -> "TreeIterations":
        """With the range of each of the result's arrays that each call writes."""
        positions = {positions_of(name): ranges_of(rows) for name, rows in spans.items()}
        return replace(self, ranges=self.ranges | positions)

    def filling(self, assembly: Assembly) -> "TreeIterations":
        return replace(self.writing(assembly.spans), assembly=assembly)


@dataclass(frozen=True, eq=False)
class TreeCalls(Calls):
    """Those of the leaf that walks coordinate trees."""

    walk: Walk
    #: The plan's calls, and which of those are these rows.
    table: TreeIterations
    rows: Ints


@dataclass(frozen=True, eq=False)
class SparseFrame(Frame):
    walk: Walk
    patterns: Mapping[int, Summary]

    # The leaf does little for each byte, so a copy of a box would take about as long again.
    mixed_route = Route.WHOLE
    avoids_copies = True
    may_leave_gpus = True

    @property
    def copies(self) -> Mapping[int, Copy]:
        return {n: copy for n, copy in self.walk.copies.items() if n not in self.walk.forests}

    def calls(self, processors: int) -> TreeIterations:
        walk, statement = self.walk, self.statement
        each = calls_of(self.nest, walk, self.patterns, processors)
        step, point = np.array([call[:2] for call in each], np.int64).T
        ranges = {i: ranges_of(call.ranges[i] for call in each) for i in statement.indices}
        ranges[UNIT], grid = ranges_of([range(1)] * len(each)), self.nest.launch_grid(processors)[0]
        assembler = None if walk.ordering.merged is None else assembler_of(walk, each)
        calls = TreeIterations(step, point, ranges, grid, each, assembler)
        if assembler:  # each call writes its state, beside those of its point's other calls
            size, place = assembler.blank_state().size, calls.by_point.tolist()
            return calls.writing({None: [range(at * size, (at + 1) * size) for at in place]})
        if mask := walk.ordering.mask:
            depth = len(walk.stored) - 1
            return calls.writing({None: [range(*call.windows[mask].spans[depth]) for call in each]})
        return calls

    def reads(self, calls: Iterations, in_one_memory: bool) -> Iterator[Read]:
        assert isinstance(calls, TreeIterations)
        found: dict[Use, list[tuple[Ints, Boxes, list[Use]]]] = {}
        for walk, term, _, rows in self._active(calls):
            sparse, indices = walk.stored_uses(term), self.statement.indices
            whole = narrow = calls.boxes((*indices, UNIT))[rows]
            if not in_one_memory and any(use.axes for use in term.uses if use not in sparse):
                narrow = self._narrowed(whole, [calls.each[row] for row in rows], sparse)
            for use in (use for use in term.uses if use not in walk.temporaries):
                columns = [indices.index(index) for index in use.indices] or [-1]
                boxes = (whole if use in sparse else narrow)[:, columns]
                if (is_used := (boxes.hi > boxes.lo).all(axis=1)).any():
                    found.setdefault(use, []).append((rows[is_used], boxes[is_used], sparse))
        for use, parts in found.items():
            rows, lo, hi = map(
                np.concatenate, zip(*((r, b.lo, b.hi) for r, b, _ in parts), strict=True)
            )
            read = Read(use, *self.stored(use), rows, Boxes(lo, hi))
            if not (in_one_memory or use.slot in self.patterns) and use.axes == use.indices:
                touches = self._touches(use, calls, [(rows, sparse) for rows, _, sparse in parts])
                read = read._replace(thinned=partial(listed, touches, calls))
            yield read

    def writes(self, calls: Iterations) -> Iterator[Write]:
        assert isinstance(calls, TreeIterations)
        (own,), operand = self.targets, self.statement.operands[TARGET]
        if not operand.format:
            yield from super().writes(calls)
            return
        for name in calls.assembly.spans if calls.assembly else [None]:
            target, dtype, index = own, operand.dtype, positions_of(name)
            if calls.assembler:  # a call has its positions to itself
                forest, counts = calls.assembler.forest, calls.assembly is None
                dtype = np.dtype(np.int64) if counts else forest.dtype_of(name) if name else dtype
                target = own._replace(dtype=dtype)
            length = int(calls.ranges[index].last.max()) + 1
            yield Write(target, TARGET, ResultStorage(dtype, name, length), (index,))

    def stored(self, use: Use) -> tuple[int, Storage]:
        operand = self.statement.operands[use.slot]
        if not operand.format:
            found = super().stored(use)
            assert found is not None
            return found
        pattern = self.patterns[use.slot]
        where = operand.distribution or dict(self.nest.placed).get(use.slot)
        is_usable = forest_of(operand.shape, pattern.forest.format, where) == pattern.forest
        columns = [use.indices.index(index) for index in self.statement.stored_axes(use)]
        layout = where.layout if where and is_usable else None
        return use.slot, SparseStorage(operand.dtype, pattern, columns, layout)

    def products(self, calls: Iterations) -> Iterator[tuple[Term, Use | Temporary, Floats]]:
        """Exact for one sparse factor. The patterns of several are taken to be independent."""
        assert isinstance(calls, TreeIterations)
        statement = self.statement
        for walk, term, into, rows in self._active(calls):
            count, each = np.zeros(len(calls.step)), [calls.each[row] for row in rows]
            count[rows] = calls.counts(distinct((*into.indices, *term.indices)), float)[rows]
            for use in walk.stored_uses(term):
                stored = statement.stored_axes(use)
                windows, boxes = [c.windows[use] for c in each], [c.box(stored) for c in each]
                counts = self.patterns[use.slot].counts(windows, boxes)
                count[rows] *= counts / calls.counts(stored, float)[rows]
            made = (walk.temporaries[use] for use in term.uses if use in walk.temporaries)
            yield term, into, count * math.prod(one.density for one in made)

    def leaf_bytes(self, calls: Iterations) -> Floats:
        held, (*made, _) = super().leaf_bytes(calls), self.walk.stages
        for use, walk in made:
            held += calls.counts(use.indices, float) * walk.density * _entry_bytes(walk)
        return held

    def uncounted_bytes(self, calls: Iterations) -> Floats:
        """An entry for each product."""
        entries, target = np.zeros(calls.points), self.statement.operands[TARGET]
        for _, into, count in () if self.walk.ordering.merged is None else self.products(calls):
            if into == self.statement.target:
                entries += totals(calls.point, count, calls.points)
        return entries.clip(max=math.prod(target.shape) / calls.points) * _entry_bytes(self.walk)

    def work(self, calls: Iterations, rows: Ints, **fields: Any) -> Calls:
        assert isinstance(calls, TreeIterations)
        return TreeCalls(**fields, walk=self.walk, table=calls, rows=rows)

    def obstacle(self) -> str | None:
        if (
            self.walk.temporaries
            or self.walk.functions
            or self.statement.temporaries
            or any(map(functions_of, self.statement.terms))
        ):
            return "it has temporaries"
        return devices.obstacle_in_statement(self.statement, self.walk.ordering)

    def obstacle_in(self, calls: Iterations) -> str | None:
        assert isinstance(calls, TreeIterations)
        if calls.assembler is None:
            return None
        return devices.obstacle_in_union(self.walk, calls.each, calls.assembler)

    def largest_sequel(self, calls: Iterations) -> Iterations | None:
        """As if no two operands shared a coordinate, since the count comes too late to go back."""
        assert isinstance(calls, TreeIterations)
        if not (assembler := calls.assembler) or not assembler.sequence:
            return None
        counts = (devices.union_entries(call, self.statement) for call in calls.each)
        pairs = zip(calls.each, counts, strict=True)
        states = [devices.union_state(self.walk, call, assembler, count) for call, count in pairs]
        return calls.filling(laid_out(assembler, np.array(states)))

    def room(self, calls: Iterations, most: int) -> int:
        assert isinstance(calls, TreeIterations)
        if not calls.assembler:
            return 0
        return devices.union_room(max(devices.union_entries(c, self.statement) for c in calls.each))

    def _active(self, calls: TreeIterations) -> Iterator[tuple[Walk, Term, Use | Temporary, Ints]]:
        """Each term with its walk, what it adds to, and the calls in which it may add something."""
        for made, walk in self.walk.stages:
            for term, into, once in walk.products():
                is_active = [call.has(walk.statement, term, once) for call in calls.each]
                is_own = into == walk.statement.target
                yield walk, term, made if is_own else into, np.flatnonzero(is_active)

    def _narrowed(self, boxes: Boxes, calls: list[TreeCall], sparse: list[Use]) -> Boxes:
        """To the coordinates that a product's sparse factors store."""
        lo, hi = boxes.lo.copy(), boxes.hi.copy()
        for use in sparse:
            stored = self.patterns[use.slot].bounds([call.windows[use] for call in calls])
            for depth, index in enumerate(self.statement.stored_axes(use)):
                at = self.statement.indices.index(index)
                lo[:, at] = np.maximum(lo[:, at], stored.lo[:, depth])
                hi[:, at] = np.minimum(hi[:, at], stored.hi[:, depth])
        return Boxes(lo, hi)

    def _touches(
        self, dense: Use, calls: TreeIterations, terms: list[tuple[Ints, list[Use]]]
    ) -> dict[int, list[Touch]]:
        """By column, for the indices that a sparse factor compresses in every term that reads it.

        Each term is given by its calls and its sparse factors.
        """
        found = defaultdict[int, list[Touch]](list)
        for rows, sparse in terms:
            levels = {
                index: (use, depth)
                for use in sparse
                for depth, index in enumerate(self.statement.stored_axes(use))
                if index in dense.axes and not self.patterns[use.slot].forest.levels[depth].is_full
            }
            for index, (use, depth) in levels.items():
                spans = [calls.each[row].windows[use].spans[depth] for row in rows]
                found[dense.axes.index(index)] += [
                    Touch(self.patterns[use.slot], depth, rows, spans)
                ]
        return {column: some for column, some in found.items() if len(some) == len(terms)}


def _entry_bytes(walk: Walk) -> int:
    """A value of its target, with a coordinate beside it if that is sparse."""
    target = walk.statement.operands[TARGET]
    return target.dtype.itemsize + (4 if target.format else 0)


def sparse_frame(nest: Nest, patterns: Mapping[int, Summary]) -> SparseFrame:
    if nest.statement.others:
        raise ValueError(f"{nest.statement} has a sparse tensor, so it must have one target.")
    given = dict(patterns)
    walk, patterns = walk_of(nest.statement, given)
    if forests := chunked_forests(nest, walk):
        given |= {slot: given[slot].repacked(forest) for slot, forest in forests.items()}
        nest = with_formats(nest, forests)
        walk, patterns = walk_of(nest.statement, given)
    restated = recounted(
        replace(nest, statement=walk.statement),
        lambda position: patterns[position.use.slot].sizes[len(position.indices) - 1],
    )
    # A copy is communicated where its source is.
    marks = dict(nest.communicated)
    inherited = ((slot, marks[c.source]) for slot, c in walk.copies.items() if c.source in marks)
    return SparseFrame(replace(restated, communicated=(*marks.items(), *inherited)), walk, patterns)
