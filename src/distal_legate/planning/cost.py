"""What a plan costs, read from its calls and its flows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.index import distinct
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.boxes import Boxes, Ints, first_rows, row_keys
from distal_legate.planning.hardware import respace
from distal_legate.planning.iterations import UNIT, iterations
from distal_legate.planning.network import Network
from distal_legate.planning.plan import Flow, Plan, homes_of, reading_rows
from distal_legate.planning.writing import is_exclusive
from distal_legate.scheduling.nest import Nest

Floats = NDArray[np.floating[Any]]

#: A leaf works in slices to keep each temporary below this.
MAX_TEMPORARY_BYTES = 32 << 20


@dataclass(frozen=True)
class Cost:
    flops: int
    #: In total, between different points of the grid.
    bytes_moved: int
    messages: int
    #: The most that one point holds: its own tiles, fetched boxes, staging and temporaries.
    peak_bytes: int
    #: A model, not a measurement. See `Network`.
    seconds: float
    #: The flops of the busiest point.
    peak_flops: int

    def __str__(self) -> str:
        return (
            f"{self.flops:.4g} flops, {self.bytes_moved:.4g} bytes moved in {self.messages} "
            f"messages, {self.peak_bytes:.4g} bytes on the fullest point, "
            f"{self.seconds:.3g} s by the model"
        )


@dataclass(frozen=True, eq=False)
class Messages:
    """Transfers between different places. Those of a group carry the same box."""

    source: Ints
    destination: Ints
    size: Floats
    group: Ints
    reduces: bool = False


def cost_of(plan: Plan, network: Network) -> Cost:
    flops = point_flops(plan)
    traffic = messages_of(plan)
    computing = np.maximum(
        flops / network.flop_rate, _touched_bytes(plan) / network.memory_bandwidth
    )
    seconds = computing.max() + sum(
        network.seconds(m.source, m.destination, m.size, m.group, m.reduces) for m in traffic
    )
    return Cost(
        flops=round(flops.sum()),
        bytes_moved=sum(round(messages.size.sum()) for messages in traffic),
        messages=sum(len(messages.size) for messages in traffic),
        peak_bytes=round((resident_bytes(plan) + working_bytes(plan)).max()),
        seconds=float(seconds),
        peak_flops=round(flops.max()),
    )


def point_flops(plan: Plan) -> Floats:
    """Multiplications and additions of elements, at each point."""
    statement, calls = plan.statement, plan.calls
    flops = np.zeros(len(calls.step))
    started: set[Use | Temporary] = {statement.target} if statement.beta else set()
    for term, into, once in statement.products():
        indices = distinct((*into.indices, *term.indices))
        adds = into in started or len(indices) > len(into.indices)
        started.add(into)
        if all(statement.extents[index] for index in indices):
            each = max(len(term.factors) - 1, 0) + adds
            flops += each * calls.at_origin(once) * calls.counts(indices, np.float64)
    return _total(calls.point, flops, plan.points)


def messages_of(plan: Plan) -> list[Messages]:
    found = []
    for flow in (*plan.reads, plan.write):
        pieces, place = flow.pieces, plan.place_of(flow)
        far = pieces.holder != place
        epoch = flow.needs.epoch[pieces.need]
        group = row_keys(c[far] for c in (epoch, pieces.holder, *pieces.boxes.columns))
        ends = (place[far], pieces.holder[far])
        size = _bytes(plan, flow, pieces.boxes.volumes[far])
        writes = flow is plan.write
        found.append(Messages(*(ends if writes else ends[::-1]), size, group, writes))
    home = plan.write.home
    copy = np.flatnonzero((home.tiles.volumes > 0) & ~home.is_original)
    original, replica = (respace(p, home.points, plan.places) for p in (home.original(copy), copy))
    size = home.tiles.volumes[copy] * float(plan.statement.operands[0].dtype.itemsize)
    return [*found, Messages(original, replica, size, original)]


def resident_bytes(plan: Plan) -> Floats:
    """The tiles that each place owns."""
    held = np.zeros(plan.places)
    for home, operand in zip(plan.homes, plan.statement.operands, strict=True):
        places = respace(np.arange(home.points), home.points, plan.places)
        held[places] += home.tiles.volumes * float(operand.dtype.itemsize)
    return held


def working_bytes(plan: Plan) -> Floats:
    """What each place holds besides its own tiles, if no two places share memory."""
    held = np.zeros(plan.places)
    for flow in (*plan.reads, plan.write):
        needs, pieces, place = flow.needs, flow.pieces, plan.place_of(flow)
        far, epoch = pieces.holder != place, needs.epoch[pieces.need]
        size = _bytes(plan, flow, pieces.boxes.volumes)
        if flow is plan.write:
            if far.any() or not is_exclusive(plan):
                held += _most(plan, epoch, place, size) + _most(
                    plan, epoch, pieces.holder, size * far
                )
        elif flow.period == plan.steps:
            held += _total(place, size, plan.places) * (_total(place, far, plan.places) > 0)
        elif far.any():
            sent = size * first_rows(row_keys([epoch, pieces.holder, *pieces.boxes.columns]))
            for turn in (epoch % 2 == 0, epoch % 2 == 1):
                held += _most(plan, epoch, pieces.holder, sent * turn)
                held += _most(plan, epoch, place, size * (turn & far))
            held += _most(plan, epoch, place, size) * (len(pieces.need) > len(needs.point))

    calls = plan.calls
    temporaries = np.zeros(plan.places)
    np.maximum.at(
        temporaries, respace(calls.point, plan.points, plan.places), temporary_bytes(plan)
    )
    return held + temporaries


def temporary_bytes(plan: Plan) -> Floats:
    """The most that each call's temporaries take."""
    temporaries = plan.statement.temporaries
    item = plan.statement.dtype.itemsize
    sizes = (item * plan.calls.counts(temporary.indices, np.float64) for temporary in temporaries)
    return sum(
        (size.clip(max=MAX_TEMPORARY_BYTES) for size in sizes), np.zeros(len(plan.calls.step))
    )


def _touched_bytes(plan: Plan) -> Floats:
    """What each point's leaves read and write at the least."""
    return sum(
        (
            _total(flow.needs.point, _bytes(plan, flow, flow.needs.boxes.volumes), plan.points)
            for flow in (*plan.reads, plan.write)
        ),
        np.zeros(plan.points),
    )


def _bytes(plan: Plan, flow: Flow, volumes: Ints) -> Floats:
    statement = plan.statement
    dtype = statement.dtype if flow is plan.write else statement.operands[flow.use.slot].dtype
    return volumes * float(dtype.itemsize)


def _total(keys: Ints, values: NDArray[Any], length: int) -> Floats:
    return np.bincount(keys, values, length).astype(np.float64)


def _most(plan: Plan, epoch: Ints, place: Ints, size: Floats) -> Floats:
    """For each place, its largest total in one epoch."""
    keys, row = np.unique(epoch * plan.places + place, return_inverse=True)
    most = np.zeros(plan.places)
    np.maximum.at(most, keys % plan.places, _total(row, size, len(keys)))
    return most


def launch_traffic(nest: Nest) -> float:
    """`bytes_moved` for a nest with no steps, less the replicas. Much quicker than a whole plan."""
    statement, calls = nest.statement, iterations(nest, 1)
    homes = homes_of(nest)
    points = math.prod(nest.grid)
    places = max(points, *(home.points for home in homes))
    total = 0.0
    everywhere = {statement.target: calls.at_origin(frozenset())}
    for use, rows in (everywhere | reading_rows(statement, calls)).items():
        home, indices = homes[use.slot], use.indices or (UNIT,)
        boxes, place = calls.boxes(indices)[rows], respace(calls.point[rows], points, places)
        near = home.last_point_at(place, places)
        tiles = (home.originals if use == statement.target else home.tiles)[near]
        lo, hi = boxes.lo.copy(), boxes.hi.copy()
        for axis, column in enumerate(tuple(map(indices.index, use.axes)) or (0,)):
            np.maximum(lo[:, column], tiles.lo[:, axis], out=lo[:, column])
            np.minimum(hi[:, column], tiles.hi[:, axis], out=hi[:, column])
        own = Boxes(lo, hi).volumes * (respace(near, home.points, places) == place)
        total += (
            float((boxes.volumes - own).sum(dtype=float))
            * statement.operands[use.slot].dtype.itemsize
        )
    return total
