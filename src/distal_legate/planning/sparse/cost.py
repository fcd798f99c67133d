"""What a sparse plan costs. Flops are exact for a product with one sparse factor."""

import math
from collections.abc import Mapping

import numpy as np

from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.statement import TARGET, Statement, Term
from distal_legate.planning.cost import Cost, Messages, Usage, priced
from distal_legate.planning.network import Network
from distal_legate.planning.sparse.calls import Call
from distal_legate.planning.sparse.plan import SparsePlan, TensorPart
from distal_legate.planning.sparse.program import copied_windows, target_axes
from distal_legate.planning.sparse.shares import shares_of, target_shape
from distal_legate.storage.boxes import Boxes, Floats, Ints, row_keys, totals
from distal_legate.storage.hardware import respace
from distal_legate.storage.homes import Home
from distal_legate.storage.sparse.trees import Trees


def products_of(statement: Statement, term: Term, call: Call, trees: Mapping[int, Trees]) -> float:
    """How many products a term has in a box, if its sparse factors' patterns are independent."""
    count = math.prod(
        float(len(call.ranges[i])) for i in {*statement.target.indices, *term.indices}
    )
    for use in statement.sparse_uses(term):
        box = call.box(statement.stored_axes(use))
        count *= trees[use.slot].count(call.windows[use], box) / math.prod(map(len, box))
    return count


def ledger_of(plan: SparsePlan, trees: Mapping[int, Trees]) -> "Ledger":
    statement, ledger = plan.statement, Ledger(plan)
    for call in plan.calls:
        for number in call.terms:
            term = statement.terms[number]
            count = products_of(statement, term, call, trees)
            adds = (
                number > 0 or statement.beta or not {*term.indices} <= {*statement.target.indices}
            )
            ledger.flops[call.point] += count * (max(len(term.factors) - 1, 0) + bool(adds))
            ledger.products[call.point] += count

    for home, dtype in plan.held.values():
        ledger.hold(np.arange(home.points), home.points, home.tiles.volumes * dtype.itemsize)
    for slot, copy in plan.copies.items():
        windows, (home, dtype) = copied_windows(plan, slot, 0), plan.held[TensorPart(copy.source)]
        ledger.move(home, windows.point, windows.boxes, windows.axes, dtype.itemsize)
    for read in plan.reads:
        home, dtype = plan.held[read.part]
        point, axes = np.flatnonzero(read.boxes.volumes), tuple(range(len(home.shape)))
        ledger.move(home, point, read.boxes[point], axes, dtype.itemsize)
    _write(plan, ledger)
    return ledger


def cost_of_sparse(plan: SparsePlan, trees: Mapping[int, Trees], network: Network) -> Cost:
    ledger = ledger_of(plan, trees)
    usage = Usage(ledger.flops, ledger.touched, ledger.held, ledger.traffic)
    return priced(usage, plan.nodes, network)


class Ledger:
    """What each point computes and touches, what each place holds, and the messages."""

    def __init__(self, plan: SparsePlan) -> None:
        self.points = plan.points
        self.places = max([plan.points, *(held.home.points for held in plan.held.values())])
        self.flops, self.products, self.touched = np.zeros((3, plan.points))
        self.held = np.zeros(self.places)
        self.traffic: list[Messages] = []

    def hold(self, point: Ints, points: int, size: Floats | Ints) -> None:
        self.held += totals(respace(point, points, self.places), size, self.places)

    def move(
        self,
        home: Home,
        point: Ints,
        boxes: Boxes,
        axes: tuple[int, ...],
        item: int,
        is_written: bool = False,
    ) -> None:
        """Each point's box, between the point and the box's owners."""
        if not len(point):
            return
        place = respace(point, self.points, self.places)
        near = None if is_written else home.last_point_at(place, self.places)
        row, owner, pieces = home.pieces(boxes, axes, near)
        holder, place = respace(owner, home.points, self.places), place[row]
        far, size = holder != place, pieces.volumes * float(item)
        group = row_keys(column[far] for column in (holder, *pieces.columns))
        ends = (place[far], holder[far]) if is_written else (holder[far], place[far])
        self.traffic.append(Messages(*ends, size[far], group, is_written))
        self.hold(place[far], self.places, size[far])
        self.touched += totals(point[row], size, self.points)


def _write(plan: SparsePlan, ledger: Ledger) -> None:
    """A sparse result stays where it is computed. One that is assembled has an entry a product."""
    target, everyone = plan.statement.operands[TARGET], np.arange(plan.points)
    if plan.ordering.merged is not None:
        entries = ledger.products.clip(max=math.prod(target.shape) / plan.points)
        ledger.hold(everyone, plan.points, entries * (target.dtype.itemsize + 4))
    elif 0 not in (shape := target_shape(plan)):
        shares, item = shares_of(plan, shape), target.dtype.itemsize
        if shares.slabs:
            point, columns = np.flatnonzero(shares.carry.volumes), tuple(range(len(shape)))
            wide = working_dtype(plan.statement.dtype).itemsize
            ledger.move(shares.slabs, point, shares.carry[point], columns, wide, is_written=True)
        if target.format:
            ledger.hold(everyone, plan.points, shares.own.volumes * item)
        else:
            home, point = plan.held[TensorPart(TARGET)].home, np.flatnonzero(shares.own.volumes)
            ledger.move(home, point, shares.own[point], target_axes(plan), item, is_written=True)
