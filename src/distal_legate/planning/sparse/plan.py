"""The plan of a sparse statement: its calls, and the box of every array that each point reads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.notation.index import Index
from distal_legate.notation.statement import TARGET, Statement, Use
from distal_legate.planning.plan import home_in, nodes_of
from distal_legate.planning.sparse.calls import Call, calls_of
from distal_legate.planning.sparse.copies import Copy
from distal_legate.planning.sparse.ordering import Ordering
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.homes import Home, home_of, spread_layout
from distal_legate.storage.sparse.homes import array_home, forest_of, owned, slabs_near
from distal_legate.storage.sparse.trees import ArrayName, Forest, Trees


class TensorPart(NamedTuple):
    """One array of the tensor in a slot: a level's, or with no name its values."""

    slot: int
    name: ArrayName | None = None


class HeldArray(NamedTuple):
    home: Home
    dtype: DType


class Read(NamedTuple):
    use: Use
    part: TensorPart
    #: For every point, in the array's own coordinates.
    boxes: Boxes


@dataclass(frozen=True, eq=False)
class SparsePlan:
    statement: Statement
    ordering: Ordering
    grid: tuple[int, ...]
    calls: list[Call]
    #: The dense slots that are filled before the leaves run.
    copies: dict[int, Copy]
    forests: dict[int, Forest]
    reads: list[Read]
    #: Every array that exists before the statement runs, or whose size is known.
    held: dict[TensorPart, HeldArray]
    #: As in a dense plan.
    nodes: int | None

    @property
    def points(self) -> int:
        return math.prod(self.grid)


def lower_sparse(
    nest: Nest,
    ordering: Ordering,
    copies: Mapping[int, Copy],
    trees: Mapping[int, Trees],
    processors: int,
    is_one_memory: bool,
) -> SparsePlan:
    """In one memory nothing is fetched, so the coordinates are not searched for their bounds."""
    statement = nest.statement
    grid, lanes = nest.launch_grid(processors)
    points, target = math.prod(grid), statement.operands[TARGET]
    forests = {slot: one.forest for slot, one in trees.items()}
    if target.format:
        forests[TARGET] = forest_of(target.shape, target.format, target.distribution)
    calls = calls_of(nest, lanes, trees, forests.get(TARGET), ordering.merged is not None)
    reads = _reads(statement, calls, trees, points, is_one_memory)
    slots = {read.part.slot for read in reads}
    dense_copies = {slot: copies[slot] for slot in sorted((slots & copies.keys()) - trees.keys())}

    held: dict[TensorPart, HeldArray] = {}
    for slot in (slots | {TARGET}) - forests.keys():
        shape = statement.operands[slot].shape
        home = home_of(spread_layout(shape, points), shape)
        held[TensorPart(slot)] = HeldArray(
            home if slot in copies else home_in(nest, slot), statement.operands[slot].dtype
        )
    for source in {copy.source for copy in dense_copies.values()} - {part.slot for part in held}:
        operand = statement.operands[source]
        where = operand.distribution or dict(nest.placed).get(source)
        layout = where.layout if where else spread_layout(operand.shape, points)
        held[TensorPart(source)] = HeldArray(home_of(layout, operand.shape), operand.dtype)
    for slot in slots & trees.keys():
        held |= _sparse_homes(nest, slot, trees[slot], reads)
    ordered = dict(sorted(held.items(), key=lambda item: (item[0].slot, item[0].name or (-1, ""))))
    return SparsePlan(
        statement, ordering, grid, calls, dense_copies, forests, reads, ordered, nodes_of(nest)
    )


def boxes_by_point(rows: Sequence[tuple[int, Sequence[range]]], points: int, ndim: int) -> Boxes:
    """For every point, the box around its rows of ranges. A scalar has one axis here."""
    kept = [(point, box or [range(1)]) for point, box in rows if all(box)]
    ends = np.array([[(r.start, r[-1] + 1) for r in box] for _, box in kept], np.int64)
    lo, hi = ends.reshape(len(kept), max(ndim, 1), 2).transpose(2, 0, 1)
    return Boxes(lo, hi).by_point(np.array([point for point, _ in kept], np.int64), points)


def _reads(
    statement: Statement, calls: list[Call], trees: Mapping[int, Trees], points: int, is_whole: bool
) -> list[Read]:
    rows: dict[tuple[Use, TensorPart], list[tuple[int, Sequence[range]]]] = {}
    for call in calls:
        for term in (statement.terms[number] for number in call.terms):
            uses = statement.sparse_uses(term)
            dense = [f.source for f in term.factors if f.source not in uses]
            touched = call.ranges
            if dense and not is_whole:
                touched = _touched(statement, call, uses, trees)
            for use in dense:
                assert isinstance(use, Use)
                box = [touched[index] for index in use.axes]
                rows.setdefault((use, TensorPart(use.slot)), []).append((call.point, box))
            for use in uses:
                window = call.windows[use]
                for name in (None, *trees[use.slot].forest.array_names):
                    span = window.of_array(name)
                    row = call.point, [range(*span)]
                    rows.setdefault((use, TensorPart(use.slot, name)), []).append(row)
    reads = (
        Read(use, part, boxes_by_point(found, points, len(found[0][1])))
        for (use, part), found in rows.items()
    )
    return [read for read in reads if read.boxes.volumes.any()]


def _touched(
    statement: Statement, call: Call, uses: list[Use], trees: Mapping[int, Trees]
) -> dict[Index, range]:
    """The call's ranges, narrowed to the coordinates that a product's sparse factors store."""
    touched = {index: range(r.start, r[-1] + 1) for index, r in call.ranges.items()}
    for use in uses:
        levels = zip(statement.stored_axes(use), trees[use.slot].arrays, strict=True)
        for (index, arrays), (lo, hi) in zip(levels, call.windows[use].spans, strict=True):
            if arrays.crd is not None:
                crd, so_far = arrays.crd[lo:hi], touched[index]
                least, most = int(crd.min()), int(crd.max())
                touched[index] = range(max(so_far.start, least), min(so_far.stop, most + 1))
    return touched


def _sparse_homes(
    nest: Nest, slot: int, trees: Trees, reads: list[Read]
) -> dict[TensorPart, HeldArray]:
    """A tensor that nothing places lies where it is needed."""
    operand = nest.statement.operands[slot]
    where = operand.distribution or dict(nest.placed).get(slot)
    is_usable = forest_of(operand.shape, trees.forest.format, where) == trees.forest
    windows = owned(trees, where.layout) if where and is_usable else None
    held = {}
    for read in (read for read in reads[::-1] if read.part.slot == slot):
        name = read.part.name
        length, dtype = trees.sizes[-1], operand.dtype
        if name:
            array = getattr(trees.arrays[name[0]], name[1])
            length, dtype = len(array), array.dtype
        if where and windows:
            home = array_home(windows, name, length, where.layout)
        else:
            home = slabs_near(read.boxes, (length,))
        held[read.part] = HeldArray(home, dtype)
    return held
