"""The plan of a frame that is not direct: each box of index values is several boxes of a store."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from distal_legate.notation.index import Index
from distal_legate.notation.statement import TARGET, Use
from distal_legate.planning.accesses import targets_of
from distal_legate.planning.footprint import REUSED_BLOCK_BYTES
from distal_legate.planning.iterations import UNIT, iterations
from distal_legate.planning.packed.frames import Frame, Lookup
from distal_legate.planning.packed.triangles import balanced, recut, unique_calls
from distal_legate.planning.plan import Flow, Needs, Pieces, Plan, nodes_of, reading_rows
from distal_legate.storage.boxes import Boxes, Floats, Ints, Mask, expand, row_keys
from distal_legate.storage.hardware import respace
from distal_legate.storage.homes import Home, home_of, induced_layout, spread_layout
from distal_legate.storage.packed.orders import Order


@dataclass(frozen=True, eq=False)
class Parts:
    """What the points need of one use. A point holds an epoch's parts side by side."""

    #: Each of its needs is one part, a box of the store that lies in one tile.
    flow: Flow
    #: A row for each epoch and point, with the box of the array that holds the parts.
    arrays: Needs
    #: For each stored axis, a row of `Held.starts` for each different box. And each array's row.
    starts: list[Ints]
    box_row: Ints
    #: For each part, its array, and its position there less that in the store.
    array: Ints
    shift: Ints

    def starts_of(self, array: Any) -> list[Ints]:
        return [starts[self.box_row[array]] for starts in self.starts]


@dataclass(frozen=True, eq=False)
class FramePlan:
    frame: Frame
    plan: Plan
    parts: dict[Use, Parts]

    def unpacking_bytes(self) -> Floats:
        """The arrays into which each place gathers its parts, and its blocks."""
        plan, held = self.plan, np.zeros(self.plan.places)
        for use, parts in self.parts.items():
            arrays, most = parts.arrays, np.zeros(plan.places)
            is_gathered = np.bincount(parts.array, minlength=len(arrays.point)) > 1
            size = plan.bytes_of(parts.flow, arrays.boxes.volumes * is_gathered)
            np.maximum.at(most, respace(arrays.point, plan.points, plan.places), size)
            held += most * (parts.flow is not plan.write)
            if not self.frame.views[use].is_slice:
                largest = plan.calls.boxes(use.indices).extents.prod(axis=1, dtype=float)
                item = plan.statement.dtype.itemsize
                held += min(largest.max(initial=0) * item, REUSED_BLOCK_BYTES)
        return held


@lru_cache(maxsize=64)
def plan_of(frame: Frame, processors: int = 1) -> FramePlan:
    nest, statement = frame.nest, frame.nest.statement
    grid, lanes = nest.launch_grid(processors)
    calls = iterations(nest, lanes)
    for index, order in frame.orders.items():
        if order.members == 1 < order.pieces and order.extent:
            calls = recut(calls, index, partial(_at_phases, order))
    for chain in frame.chains if statement.is_automatic else ():
        calls = balanced(calls, chain)
    calls = unique_calls(calls, frame.chains)
    points, steps = math.prod(grid), math.prod(nest.extents[loop] for loop in nest.step_loops)
    homes = tuple(_home(frame, slot) for slot in range(len(statement.operands)))
    places = max(points, *(home.points for home in homes))

    def parts_of(use: Use, rows: Mask) -> Parts:
        view, is_written, period = frame.views[use], use == statement.target, steps
        if not is_written and (at := dict(nest.communicated).get(view.slot)):
            inside = nest.loops[nest.loops.index(at) + 1 :]
            period = math.prod(nest.extents[loop] for loop in nest.step_loops if loop in inside)
        indices, home = use.indices or (UNIT,), homes[view.slot]
        keys = calls.step[rows] // period * points + calls.point[rows]
        keys, boxes = calls.boxes(indices)[rows].bounding(keys)
        epoch, point = np.divmod(keys, points)
        # Many points need the same box, and each box is tried against every piece.
        _, first, box_row = np.unique(row_keys(boxes.columns)[: len(boxes)], True, True)
        spans = [_spans(frame, lookup, use, boxes[first], is_written) for lookup in view.lookups]
        source, boxes, shift = _products(spans or [(boxes.lo[first], boxes.hi[first])])
        array, ordinal = expand(np.bincount(source, minlength=len(first))[box_row])
        row = np.searchsorted(source, box_row[array]) + ordinal
        boxes, shift = boxes[row], shift[row]
        axes, holder = tuple(range(len(home.shape))), array
        if len(array):
            place = respace(point[array], points, places)
            near = None if is_written else home.last_point_at(place, places)
            row, owner, boxes = home.pieces(boxes, axes, near)
            array, shift, holder = array[row], shift[row], respace(owner, home.points, places)
        needs = Needs(epoch[array], point[array], boxes)
        pieces = Pieces(np.arange(len(array)), boxes, holder, np.full(len(array), -1))
        target = targets_of(statement)[0] if is_written else None
        flow = Flow(
            replace(use, slot=view.slot), indices, axes, home, period, needs, pieces, target
        )
        starts = [
            (hi - lo).cumsum(axis=1) - hi + lookup.order.edges[: lo.shape[1]]
            for lookup, (lo, hi) in zip(view.lookups, spans, strict=True)
        ]
        arrays = Needs(epoch, point, boxes.shifted(shift).by_point(array, len(point)))
        return Parts(flow, arrays, starts, box_row, array, shift)

    reads = {
        use: rows for use, rows in reading_rows(statement, calls).items() if use in frame.views
    }
    parts = {use: parts_of(use, rows) for use, rows in reads.items()}
    flows = tuple(part.flow for part in parts.values())
    has_values = np.full(len(calls.step), 0 not in statement.operands[TARGET].shape)
    write = parts[statement.target] = parts_of(statement.target, has_values)
    plan = Plan(
        statement,
        nest.method,
        grid,
        steps,
        places,
        homes,
        calls,
        flows,
        (write.flow,),
        nodes_of(nest),
    )
    return FramePlan(frame, plan, parts)


def _at_phases(order: Order, cuts: Ints) -> Ints:
    """Moves the cuts of even blocks to where phases end, so that no block touches two."""
    piece, rest = np.divmod(cuts, -(-order.extent // order.pieces))
    start, end = (order.edges[np.minimum(piece + n, order.pieces)] for n in (0, 1))
    return np.where(cuts < order.extent, np.minimum(start + rest, end), order.extent)


def _home(frame: Frame, slot: int) -> Home:
    nest, operand = frame.nest, frame.nest.statement.operands[slot]
    slot = TARGET if slot == nest.statement.snapshot else slot
    use = next((use for use, view in frame.views.items() if view.slot == slot), None)
    if use is None:  # a slot for blocks, which has no store
        return home_of(spread_layout((0,), 1), (0,))
    if distribution := operand.distribution or dict(nest.placed).get(slot):
        return home_of(distribution.layout, operand.shape)
    if frame.views[use].is_direct:
        return home_of(induced_layout(nest, use), operand.shape)
    return home_of(spread_layout(operand.shape, math.prod(nest.grid)), operand.shape)


def _spans(
    frame: Frame, lookup: Lookup, use: Use, boxes: Boxes, is_written: bool
) -> tuple[Ints, Ints]:
    """For each box a row of ranges of a stored axis, one in each piece, that hold its values."""
    lo, hi = (dict(zip(use.indices, ends.T, strict=True)) for ends in (boxes.lo, boxes.hi))
    if lookup.direct:
        return lo[lookup.direct][:, None], hi[lookup.direct][:, None]
    bounds = np.array([frame.bounds(m, lo[m[0]], hi[m[0]]) for m in lookup.members])
    # The stored tuple starts with the largest coordinate, which when writing is the first.
    first, end = bounds[:, 0].max(axis=0), bounds[: 1 if is_written else None, 1].max(axis=0)
    order, pieces = lookup.order, np.arange(lookup.order.pieces)
    start, stop = (order.edges[:-1] + order.below(pieces, at[:, None]) for at in (first, end))
    phases = np.unravel_index(pieces, [deal.hands for deal in order.deals])

    def may_be(index: Index, place: int) -> Mask:
        """Whether an index may have the phase that a piece has in this place of its tuples."""
        if (own := frame.orders[index]).pieces == 1 or own != order.member(place):
            return np.ones(start.shape, bool)
        least, most = (own.piece_at(at)[:, None] for at in (lo[index], hi[index] - 1))
        return (least <= phases[place]) & (phases[place] <= most)

    fits = np.array([[may_be(i, at) for at in range(order.members)] for i, _ in lookup.members])
    either_way = fits.any(axis=0).all(axis=0) & fits.any(axis=1).all(axis=0)
    is_used = fits.diagonal().all(axis=-1) if is_written else either_way
    return start, np.where(is_used, np.maximum(start, stop), start)


def _products(spans: list[tuple[Ints, Ints]]) -> tuple[Ints, Boxes, Ints]:
    """Each choice of a range on every axis: its row, its box, and its shift when side by side."""
    row = np.arange(len(spans[0][0]))
    table = np.empty((len(row), 3, 0), np.int64)
    for lo, hi in spans:
        source, piece = np.nonzero((hi > lo)[row])
        row, ends = row[source], (hi - lo).cumsum(axis=1)
        start, stop, end = (values[row, piece] for values in (lo, hi, ends))
        columns = np.stack([start, stop, end - stop], axis=1)
        table = np.concatenate([table[source], columns[:, :, None]], axis=2)
    return row, Boxes(table[:, 0], table[:, 1]), table[:, 2]
