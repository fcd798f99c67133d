"""The bytes that a plan holds at each place, if no two places share memory."""

import math

import numpy as np

from distal_legate.planning.flows import Flow, WrittenFlow
from distal_legate.planning.frame import Route
from distal_legate.planning.plan import Plan
from distal_legate.planning.program import needs_snapshot
from distal_legate.planning.reading import is_gathered, route_of
from distal_legate.planning.sparse.listing import ListedFlow
from distal_legate.planning.writing import is_in_place
from distal_legate.storage.boxes import Floats, Ints, first_rows, row_keys, totals
from distal_legate.storage.hardware import respace


def resident_bytes(plan: Plan) -> Floats:
    """The tiles that each place owns."""
    sizes = (
        array.home.tiles.volumes * float(array.dtype.itemsize)
        for slot, array in enumerate(plan.arrays)
        if slot != plan.statement.snapshot
    )
    return sum(
        (_spread(plan, size) for size in sizes),
        _spread(plan, plan.frame.uncounted_bytes(plan.calls)),
    )


def working_bytes(plan: Plan) -> Floats:
    """What each place holds besides its own tiles."""
    held, calls, own = np.zeros(plan.places), plan.calls, plan.writes[0]
    np.maximum.at(
        held, respace(calls.point, plan.points, plan.places), plan.frame.leaf_bytes(calls)
    )
    for flow in plan.flows:
        held += _written(plan, flow) if isinstance(flow, WrittenFlow) else _read(plan, flow)
    if needs_snapshot(plan, is_in_place(own, own.bytes_moved > 0)):
        item = float(plan.arrays[own.array].dtype.itemsize)
        held += _spread(plan, own.home.tiles.volumes * item)
    return held


def exchanged_bytes(plan: Plan) -> int:
    """The most that a place holds besides its tiles, if ranks exchange boxes themselves."""
    held = np.zeros(plan.places)
    for flow in plan.flows:
        pieces = flow.pieces
        far, size = pieces.holder != pieces.place, flow.bytes_of(pieces.boxes.volumes)
        if isinstance(flow, WrittenFlow) and not flow.is_exclusive:
            held += _written(plan, flow)
        elif isinstance(flow, ListedFlow):
            held += flow.held_bytes()
        elif far.any() and not flow.is_in_own_tiles:
            held += _most(flow, pieces.place, size * far if _gets_margins(plan, flow) else size)
    return int(held.max())


def _gets_margins(plan: Plan, flow: Flow) -> bool:
    """Whether only its halo takes room.

    A share is held twice while it is given margins. That is worth it for a stencil, but not for a
    pass over one tensor, of which only the chunks at the edges need be copied.
    """
    large = [x for x in plan.reads if 2 * math.prod(x.home.shape) >= math.prod(flow.home.shape)]
    return flow.is_nearly_at_home and (len(large) > 1 or plan.statement.is_sparse)


def _read(plan: Plan, flow: Flow) -> Floats:
    if isinstance(flow, ListedFlow):
        return flow.held_bytes()
    pieces = flow.pieces
    far, size = pieces.holder != pieces.place, flow.bytes_of(pieces.boxes.volumes)
    route, epoch = route_of(plan, flow, far), flow.needs.epoch[pieces.need]
    if route is Route.STAGED:
        sent = size * first_rows(row_keys([epoch, pieces.holder, *pieces.boxes.columns]))
        held: Floats = np.zeros(plan.places)
        for turn in (epoch % 2 == 0, epoch % 2 == 1):
            held += _most(flow, pieces.holder, sent * turn)
            held += _most(flow, pieces.place, size * (turn & far))
    else:
        held = totals(pieces.place, size * far, plan.places)
    if route is not Route.WHOLE and is_gathered(flow):
        held += _most(flow, pieces.place, size)
    return held


def _written(plan: Plan, flow: WrittenFlow) -> Floats:
    pieces = flow.pieces
    far, size = pieces.holder != pieces.place, flow.bytes_of(pieces.boxes.volumes)
    if is_in_place(flow, bool(far.any())):
        held = totals(pieces.place, size * far, plan.places)
    else:
        held = _most(flow, pieces.place, size) + _most(flow, pieces.holder, size * far)
    if flow.is_widened and not flow.is_carry:
        held += _spread(plan, flow.bytes_of(flow.home.originals.volumes))
    return held


def _spread(plan: Plan, sizes: Floats) -> Floats:
    """From the points of any grid to the places."""
    return totals(respace(np.arange(len(sizes)), len(sizes), plan.places), sizes, plan.places)


def _most(flow: Flow, place: Ints, size: Floats) -> Floats:
    """For each place, its largest total of the pieces' sizes in one epoch."""
    epoch, most = flow.needs.epoch[flow.pieces.need], np.zeros(flow.places)
    keys, row = np.unique(epoch * flow.places + place, return_inverse=True)
    np.maximum.at(most, keys % flow.places, totals(row, size, len(keys)))
    return most
