"""The plan: what each point computes at each step, and the boxes that move for it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distal_legate.notation.distribution import Layout, Partitioned
from distal_legate.notation.dtypes import DType
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Statement, Use
from distal_legate.planning.flows import Flow, Needs, WrittenFlow
from distal_legate.planning.frame import Frame, Read, Write
from distal_legate.planning.iterations import Iterations
from distal_legate.planning.packed.frames import packed_frame
from distal_legate.planning.sparse.frame import sparse_frame
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.relations import Rotate
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import NOWHERE, Home, home_of, slabs_near, spread_layout
from distal_legate.storage.packed.arrangement import is_arranged
from distal_legate.storage.packed.storage import PackedStorage
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.storage import Cover, DenseStorage, Name, Storage


class StoredArray(NamedTuple):
    slot: int
    name: Name
    dtype: DType
    home: Home


@dataclass(frozen=True, eq=False)
class Plan:
    frame: Frame
    calls: Iterations
    steps: int
    #: The largest of the grids in play. The points of all of them are spread over this many places.
    places: int
    #: The values of each slot, and then the levels' arrays.
    arrays: tuple[StoredArray, ...]
    #: What fills each slot that is a copy of another.
    copies: dict[int, Flow]
    #: Those of local operands, which have no traffic.
    local: tuple[Flow, ...]
    reads: tuple[Flow, ...]
    writes: tuple[WrittenFlow, ...]

    @property
    def statement(self) -> Statement:
        return self.frame.statement

    @property
    def grid(self) -> tuple[int, ...]:
        return self.calls.grid

    @property
    def points(self) -> int:
        return self.calls.points

    @property
    def homes(self) -> list[Home]:
        return [array.home for array in self.arrays]

    @property
    def flows(self) -> tuple[Flow, ...]:
        """All that may have traffic."""
        return (*self.copies.values(), *self.reads, *self.writes)


def lower(nest: Nest, processors: int = 1, patterns: Mapping[int, Summary] | None = None) -> Plan:
    """The plan for points that each have a memory. `patterns` has those of the sparse slots."""
    return plan_of(frame_of(nest, patterns or {}), processors, in_one_memory=False)


def frame_of(nest: Nest, patterns: Mapping[int, Summary]) -> Frame:
    statement = nest.statement
    if statement.others and 0 in statement.extents.values():
        raise ValueError(f"{statement} has further targets, so none of its indices may be empty.")
    if statement.is_sparse:
        return sparse_frame(nest, patterns)
    return packed_frame(nest) if any(map(is_arranged, statement.operands)) else Frame(nest)


def plan_of(frame: Frame, processors: int, in_one_memory: bool) -> Plan:
    """In one memory nothing is fetched, so a frame need not work to make its boxes small."""
    nest, operands, calls = frame.nest, frame.statement.operands, frame.calls(processors)
    placed = dict(nest.placed)
    homes = (o.distribution or placed.get(slot) for slot, o in enumerate(operands))
    places = max([calls.points, *(home.machine.size for home in homes if home)])
    steps = math.prod(nest.extents[loop] for loop in nest.step_loops)
    unused = tuple(StoredArray(slot, None, o.dtype, NOWHERE) for slot, o in enumerate(operands))
    planner = _Planner(Plan(frame, calls, steps, places, unused, {}, (), (), ()))
    writes = planner.writes()
    found = frame.reads(calls, in_one_memory) if len(writes[0].rows) else ()
    flows = [flow for read in found for flow in planner.read(read) if len(flow.needs.point)]
    local = tuple(flow for flow in flows if flow.home is NOWHERE)
    reads = tuple(flow for flow in flows if flow.home is not NOWHERE)
    copies = {flow.array: planner.copy(flow) for flow in reads if flow.array in frame.copies}
    return Plan(frame, calls, steps, places, tuple(planner.arrays), copies, local, reads, writes)


def sequel_of(plan: Plan, calls: Iterations) -> Plan:
    """The same reads again, by the same calls with other things to write."""
    first, *others = plan.arrays
    plan = replace(plan, calls=calls, arrays=(first._replace(home=NOWHERE), *others))
    planner = _Planner(plan)
    return replace(plan, writes=planner.writes(), arrays=tuple(planner.arrays))


class _Planner:
    """Makes flows, and notes each array when a flow first reaches it."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._frame, self._calls = plan, plan.frame, plan.calls
        self.arrays = list(plan.arrays)

    def read(self, read: Read) -> Iterator[Flow]:
        nest = self._frame.nest
        period, around = self._epochs(read.slot)
        rotations = (relation for relation in nest.relations if isinstance(relation, Rotate))
        is_rotated = any(nest.descendants(r.rotated).intersection(around) for r in rotations)
        covers = read.storage.covers(self._groups(read.rows, period), read.boxes)
        for name, cover in covers.items():
            fields = self._fields(read.use, read.slot, name, read.storage, cover)
            yield read.thinned(Flow(**fields, period=period, is_passed_on=is_rotated))

    def copy(self, read: Flow) -> Flow:
        """Each point fills its tile of a copy."""
        (slot, order), tiles = self._frame.copies[read.array], read.home.tiles
        point, axes = np.flatnonzero(tiles.volumes), tuple(np.argsort(order).tolist())
        storage = DenseStorage(read.dtype, axes, self._frame.home(slot))
        fields = self._fields(
            read.use, slot, None, storage, storage.covers(point, tiles[point])[None]
        )
        return Flow(**fields, period=self._plan.steps, is_passed_on=False)

    def writes(self) -> tuple[WrittenFlow, ...]:
        return tuple(flow for one in self._frame.writes(self._calls) for flow in self._write(one))

    def _write(self, write: Write) -> list[WrittenFlow]:
        target, slot, storage, indices = write
        boxes, (period, _) = self._calls.boxes(indices), self._epochs(slot)
        has_values = 0 not in self._frame.statement.operands[slot].shape
        rows = np.flatnonzero((boxes.hi > boxes.lo).all(axis=1) & has_values)
        ((name, cover),) = storage.covers(self._groups(rows, period), boxes[rows]).items()
        fields = self._fields(target.use, slot, name, storage, cover)
        fields["dtype"] = target.dtype
        flow = WrittenFlow(
            **fields,
            period=period,
            is_passed_on=False,
            target=target,
            rows=rows,
            indices=indices,
            is_dense=not isinstance(storage, PackedStorage),
            is_widened=self._is_rounded_early(write, cover.dtype),
        )
        is_plain = len(rows) and len(set(flow.axes)) == len(flow.axes)
        if not (self._frame.avoids_copies and is_plain and period == self._plan.steps):
            return [flow]
        kept = replace(flow, is_kept=True, dtype=target.dtype if flow.is_widened else cover.dtype)
        return [kept] if flow.is_exclusive else self._with_carries(kept, boxes[rows])

    def _with_carries(self, flow: WrittenFlow, boxes: Boxes) -> list[WrittenFlow]:
        """Each point gets a slab to write in place. Its calls outside that slab go to its carry.

        So a point that ends in the middle of a row carries only that row, to the next point.
        """
        calls, point, options = self._calls, self._calls.point[flow.rows], []
        for axis in flow.axes:
            layout = Layout(calls.grid, (Partitioned(axis),) * len(calls.grid))
            slabs = slabs_near(boxes.by_point(point, calls.points), flow.shape, axis, layout)
            own = slabs.tiles[point]
            is_out = ((boxes.lo < own.lo) | (boxes.hi > own.hi)).any(axis=1)
            options.append((slabs, is_out, *boxes[is_out].bounding(point[is_out])))
        slabs, is_out, carriers, carries = min(options, key=lambda option: option[3].volumes.sum())

        def needs(point: Ints, boxes: Boxes) -> Needs:
            return Needs(np.zeros_like(point), point, boxes, -boxes.lo)

        owners = np.flatnonzero(slabs.tiles.volumes)
        return [
            replace(flow, needs=needs(owners, slabs.tiles[owners]), rows=flow.rows[~is_out]),
            replace(
                flow,
                needs=needs(carriers, carries),
                rows=flow.rows[is_out],
                home=slabs,
                dtype=flow.target.dtype,
                target=flow.target._replace(beta=1),
                is_kept=False,
                is_carry=True,
            ),
        ]

    def _is_rounded_early(self, write: Write, stored: DType) -> bool:
        """Whether parts of a sum would be rounded to the target's narrower type before adding."""
        statement, target, ranges = self._frame.statement, write.target, self._calls.ranges
        # Integers that wrap early have the same sum.
        if stored == target.dtype or (stored.kind not in "fc" and target.operator is np.add):
            return False
        return any(
            self._frame.adds_repeatedly or (ranges[index].size < statement.extents[index]).any()
            for index in statement.indices
            if index not in target.use.indices
        )

    def _epochs(self, slot: int) -> tuple[int, tuple[Index, ...]]:
        """The steps in an epoch of a slot, and the loops around one. By default there is one."""
        nest = self._frame.nest
        at = dict(nest.communicated).get(slot)
        around = nest.loops[: nest.loops.index(at) + 1] if at else ()
        return math.prod(nest.extents[x] for x in nest.step_loops if x not in around), around

    def _groups(self, rows: Ints, period: int) -> Ints:
        return self._calls.step[rows] // period * self._calls.points + self._calls.point[rows]

    def _fields(
        self, use: Use, slot: int, name: Name, storage: Storage, cover: Cover
    ) -> dict[str, Any]:
        points, operand = self._calls.points, self._frame.statement.operands[slot]
        needs = Needs(*np.divmod(cover.group, points), cover.boxes, cover.shift)
        if (slot, name) not in (known := [array[:2] for array in self.arrays]):
            known.append((slot, name))
            self.arrays.append(StoredArray(slot, name, cover.dtype, NOWHERE))
        number = known.index((slot, name))
        if self.arrays[number].home is NOWHERE and (operand.format or not operand.is_local):
            if slot in self._frame.copies:
                home = home_of(spread_layout(operand.shape, points), operand.shape)
            else:
                home = storage.home(name, needs.boxes.by_point(needs.point, points))
            self.arrays[number] = StoredArray(slot, name, cover.dtype, home)
        return {
            "use": use,
            "name": name,
            "array": number,
            "axes": cover.axes,
            "dtype": cover.dtype,
            "home": self.arrays[number].home,
            "needs": needs,
            "points": points,
            "places": self._plan.places,
        }
