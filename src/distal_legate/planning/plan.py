"""The plan: what each point computes at each step, and the boxes that move for it."""

import math
from dataclasses import dataclass

import numpy as np

from distal_legate.notation.index import Index
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import Statement, Use
from distal_legate.planning.accesses import Target, reads_of, targets_of
from distal_legate.planning.iterations import UNIT, Iterations, iterations
from distal_legate.scheduling.nest import Method, Nest
from distal_legate.scheduling.relations import Rotate
from distal_legate.storage.boxes import Boxes, Floats, Ints, Mask, row_keys
from distal_legate.storage.hardware import respace
from distal_legate.storage.homes import NOWHERE, Home, home_of, induced_layout


@dataclass(frozen=True, eq=False)
class Needs:
    """The box that a point reads or writes in one epoch, in order of epoch, then point."""

    epoch: Ints
    point: Ints
    boxes: Boxes


@dataclass(frozen=True, eq=False)
class Pieces:
    """The needs cut along the home's tiles, each piece with the place at its other end."""

    need: Ints
    boxes: Boxes
    #: Where the piece is read from, or written to.
    holder: Ints
    #: The piece of the previous epoch that its holder passes on, or -1 if it comes from home.
    passed_on: Ints


@dataclass(frozen=True, eq=False)
class Flow:
    """The traffic of one use of a tensor. Boxes have a column for each of `indices`."""

    use: Use
    indices: tuple[Index, ...]
    #: For each axis of the tensor, its column.
    axes: tuple[int, ...]
    home: Home
    #: The steps in an epoch, which is one iteration of the loop at which it is communicated.
    period: int
    needs: Needs
    pieces: Pieces
    #: If it is written.
    target: Target | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    statement: Statement
    method: Method | None
    grid: tuple[int, ...]
    steps: int
    #: The largest of the grids in play. The points of all of them are spread over this many places.
    places: int
    homes: tuple[Home, ...]
    calls: Iterations
    reads: tuple[Flow, ...]
    writes: tuple[Flow, ...]
    #: Of a nested machine, the points of its outermost level. The places are spread over them.
    nodes: int | None

    @property
    def points(self) -> int:
        return math.prod(self.grid)

    @property
    def write(self) -> Flow:
        """That of the statement's own target."""
        return self.writes[0]

    def bytes_of(self, flow: Flow, volumes: Ints) -> Floats:
        """Results travel in the type that they are computed in."""
        return volumes * float(
            (flow.target or self.statement.operands[flow.use.slot]).dtype.itemsize
        )

    def place_of(self, flow: Flow) -> Ints:
        """The place that needs each piece of a flow."""
        return respace(flow.needs.point[flow.pieces.need], self.points, self.places)


def lower(nest: Nest, processors: int = 1) -> Plan:
    """`processors` matters only to a parallel loop, which takes a point's share of them."""
    statement = nest.statement
    if statement.others and 0 in statement.extents.values():
        raise ValueError(f"{statement} has further targets, so none of its indices may be empty.")
    grid, lanes = nest.launch_grid(processors)
    calls = iterations(nest, lanes)
    homes = homes_of(nest)
    points = math.prod(grid)
    places = max(points, *(home.points for home in homes))

    def flow(use: Use, rows: Mask, target: Target | None = None) -> Flow:
        indices = use.indices or (UNIT,)
        axes = use.columns
        outside = _loops_around(nest, use.slot)
        period = math.prod(nest.extents[loop] for loop in nest.step_loops if loop not in outside)
        keys = calls.step[rows] // period * points + calls.point[rows]
        keys, boxes = calls.boxes(indices)[rows].bounding(keys)
        needs = Needs(*np.divmod(keys, points), boxes)
        place = respace(needs.point, points, places)
        pieces = _pieces(needs, homes[use.slot], axes, place, places, bool(target))
        if not target and _is_rotated(nest, outside):
            pieces = _pass_on(needs, pieces, place[pieces.need])
        return Flow(use, indices, axes, homes[use.slot], period, needs, pieces, target)

    steps = math.prod(nest.extents[loop] for loop in nest.step_loops)
    reads = tuple(flow(use, rows) for use, rows in reading_rows(statement, calls).items())
    everywhere = np.full(len(calls.step), 0 not in statement.operands[0].shape)
    writes = tuple(flow(target.use, everywhere, target) for target in targets_of(statement))
    return Plan(
        statement, nest.method, grid, steps, places, homes, calls, reads, writes, nodes_of(nest)
    )


def nodes_of(nest: Nest) -> int | None:
    return next((math.prod(machine.grid) for machine in machines_of(nest) if machine.each), None)


def machines_of(nest: Nest) -> list[Machine]:
    """The schedule's, then those that its operands live on."""
    homes = (*(o.distribution for o in nest.statement.operands), *(d for _, d in nest.placed))
    return list(filter(None, [nest.machine, *(home.machine for home in homes if home)]))


def homes_of(nest: Nest) -> tuple[Home, ...]:
    return tuple(home_in(nest, slot) for slot in range(len(nest.statement.operands)))


def reading_rows(statement: Statement, calls: Iterations) -> dict[Use, Mask]:
    """The calls that read each use, for the uses that any call reads."""
    read: dict[Use, Mask] = {}
    for term, _, once in statement.products():
        if not statement.is_empty(term) and 0 not in statement.operands[0].shape:
            for use in term.uses:
                if not statement.operands[use.slot].is_local:
                    read[use] = calls.at_origin(once) | read.get(use, False)
    return read


def home_in(nest: Nest, slot: int) -> Home:
    statement = nest.statement
    if slot == statement.snapshot:
        return home_in(nest, statement.target.slot)
    operand = statement.operands[slot]
    if operand.is_local:
        return NOWHERE
    if distribution := operand.distribution or dict(nest.placed).get(slot):
        return home_of(distribution.layout, operand.shape)
    uses = (*(target.use for target in targets_of(statement)), *reads_of(statement))
    use = next(use for use in uses if use.slot == slot)
    return home_of(induced_layout(nest, use), operand.shape)


def _loops_around(nest: Nest, slot: int) -> tuple[Index, ...]:
    """The loops down to the one at which a slot is communicated. By default it is fetched once."""
    at = dict(nest.communicated).get(slot)
    return nest.loops[: nest.loops.index(at) + 1] if at else ()


def _is_rotated(nest: Nest, loops: tuple[Index, ...]) -> bool:
    rotations = (relation for relation in nest.relations if isinstance(relation, Rotate))
    return any(nest.descendants(r.rotated).intersection(loops) for r in rotations)


def _pieces(
    needs: Needs, home: Home, axes: tuple[int, ...], place: Ints, places: int, written: bool
) -> Pieces:
    if not len(place):
        return Pieces(place, needs.boxes, place, place)
    near = None if written else home.last_point_at(place, places)
    need, owner, boxes = home.pieces(needs.boxes, axes, near)
    return Pieces(need, boxes, respace(owner, home.points, places), np.full(len(need), -1))


def _pass_on(needs: Needs, pieces: Pieces, place: Ints) -> Pieces:
    """Take each piece from the point that used it an epoch ago: a rotation becomes a shift."""
    epochs = int(needs.epoch.max()) + 2
    identity = np.unique(row_keys(pieces.boxes.columns), return_inverse=True)[1]
    keys = identity * epochs + needs.epoch[pieces.need]
    known, first = np.unique(keys, return_index=True)
    at = np.searchsorted(known, keys - 1)
    earlier = first[at]
    shifts = (known[at] == keys - 1) & (pieces.holder != place) & (place[earlier] != place)
    holder = np.where(shifts, place[earlier], pieces.holder)
    return Pieces(pieces.need, pieces.boxes, holder, np.where(shifts, earlier, -1))
