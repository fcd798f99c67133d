"""The memory that a plan takes at each place."""

import numpy as np

from distal_legate.notation.statement import Statement
from distal_legate.planning.accesses import functions_of
from distal_legate.planning.plan import Plan
from distal_legate.planning.reading import needs_staging
from distal_legate.planning.writing import is_exclusive, is_rounded_early
from distal_legate.storage.boxes import Floats, Ints, first_rows, row_keys, totals
from distal_legate.storage.hardware import respace

#: A leaf works in slices to keep each temporary below this.
MAX_TEMPORARY_BYTES = 32 << 20
#: The largest block of a packed tensor that a leaf unpacks.
REUSED_BLOCK_BYTES = 24 << 20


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
    for flow in (*plan.reads, *plan.writes):
        needs, pieces, place = flow.needs, flow.pieces, plan.place_of(flow)
        far, epoch = pieces.holder != place, needs.epoch[pieces.need]
        size = plan.bytes_of(flow, pieces.boxes.volumes)
        if flow.target:
            if far.any() or not is_exclusive(plan, flow):
                held += _most(plan, epoch, place, size) + _most(
                    plan, epoch, pieces.holder, size * far
                )
        elif not needs_staging(plan, flow, far):
            held += totals(place, size, plan.places) * (totals(place, far, plan.places) > 0)
        elif far.any():
            sent = size * first_rows(row_keys([epoch, pieces.holder, *pieces.boxes.columns]))
            for turn in (epoch % 2 == 0, epoch % 2 == 1):
                held += _most(plan, epoch, pieces.holder, sent * turn)
                held += _most(plan, epoch, place, size * (turn & far))
            held += _most(plan, epoch, place, size) * (len(pieces.need) > len(needs.point))

    for flow in plan.writes:
        if is_rounded_early(plan, flow):
            places = respace(np.arange(flow.home.points), flow.home.points, plan.places)
            held[places] += plan.bytes_of(flow, flow.home.originals.volumes)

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


def most_copies(statement: Statement) -> int:
    """How many a leaf may hold at once: of each factor and argument, and two of the result."""
    terms = [term for term, _, _ in statement.products()]
    arguments = sum(len(call.arguments) for term in terms for call in functions_of(term))
    return sum(len(term.factors) for term in terms) + arguments + 2


def _most(plan: Plan, epoch: Ints, place: Ints, size: Floats) -> Floats:
    """For each place, its largest total in one epoch."""
    keys, row = np.unique(epoch * plan.places + place, return_inverse=True)
    most = np.zeros(plan.places)
    np.maximum.at(most, keys % plan.places, totals(row, size, len(keys)))
    return most
