"""Checks a plan against its statement, element by element."""

import numpy as np

from distal_legate.storage.hardware import respace


def verify(plan):
    _check_coverage(plan)
    for flow in (*plan.reads, *plan.writes):
        _check_flow(plan, flow)


def _box(boxes, row):
    return tuple(map(slice, boxes.lo[row], boxes.hi[row]))


def _check_coverage(plan):
    """The leaf calls cover the iteration space exactly once."""
    statement = plan.statement
    visits = np.zeros([max(extent, 1) for extent in statement.extents.values()], int)
    for row in range(len(plan.calls.step)):
        ranges = (plan.calls.ranges[index].take(row) for index in statement.indices)
        visits[np.ix_(*(start + stride * np.arange(size) for start, size, stride in ranges))] += 1
    assert (visits == 1).all()


def _check_flow(plan, flow):
    """A need's pieces tile it, and each is at the place that the plan takes it from or to."""
    needs, pieces, home = flow.needs, flow.pieces, flow.home
    shape = [plan.statement.extents.get(index, 1) for index in flow.indices]
    places = respace(np.arange(home.points), home.points, plan.places).tolist()
    for need in range(len(needs.point)):
        left = np.zeros(shape, int)
        left[_box(needs.boxes, need)] = 1
        for piece in np.flatnonzero(pieces.need == need):
            left[_box(pieces.boxes, piece)] -= 1
            if (earlier := pieces.passed_on[piece]) >= 0:
                assert _box(pieces.boxes, earlier) == _box(pieces.boxes, piece)
                assert plan.place_of(flow)[earlier] == pieces.holder[piece]
                assert needs.epoch[pieces.need[earlier]] == needs.epoch[need] - 1
            else:
                tile = home.tiles[places.index(pieces.holder[piece])]
                assert (tile.lo <= pieces.boxes.lo[piece, list(flow.axes)]).all()
                assert (tile.hi >= pieces.boxes.hi[piece, list(flow.axes)]).all()
        assert not left.any()
