"""Checks a plan of any storage against its statement, element by element."""

import itertools

import numpy as np

from distal_legate.compiler.packed.checking import check_of, needs_check
from distal_legate.compiler.sparse.patterns import summaries_for
from distal_legate.compiler.unpacking import unpacked
from distal_legate.planning.cost import bytes_moved, messages_of
from distal_legate.planning.iterations import as_range
from distal_legate.planning.packed.frame import PackedFrame
from distal_legate.planning.plan import lower
from distal_legate.planning.sparse.frame import SparseFrame
from distal_legate.storage.hardware import respace


def verify_schedule(schedule, processors=1):
    """Each plan that the schedule runs."""
    patterns, nests = summaries_for(schedule.nest.statement, schedule.tensors), [schedule.nest]
    for nest in nests:
        if copies := unpacked(nest):
            nests += filter(None, [copies.nest, *copies.before.values(), copies.after])
        elif needs_check(nest.statement, nest.method):
            for part in check_of(nest).nests:
                verify(lower(part, processors))
        else:
            verify(lower(nest, processors, patterns))


def verify(plan):
    _check_coverage(plan)
    for flow in plan.flows:
        _check_pieces(plan, flow)
    assert bytes_moved(plan) == sum(messages.size.sum() for messages in messages_of(plan))
    if len(plan.writes[0].rows):
        _check_reads(plan)
        _check_writes(plan)


def _box(boxes, row):
    return tuple(map(slice, boxes.lo[row], boxes.hi[row]))


def _ranges(plan, row):
    ranges = plan.calls.ranges.items()
    return {index: as_range([int(column[row]) for column in own]) for index, own in ranges}


def _grid(ranges, indices):
    """The values of each index, at all their combinations."""
    columns = np.meshgrid(*(np.array(ranges[index]) for index in indices), indexing="ij")
    return {index: column.ravel() for index, column in zip(indices, columns, strict=True)}


def _check_coverage(plan):
    """The calls cover the iteration space exactly once, though they may skip mirror images."""
    statement = plan.statement
    whole = {index: range(max(extent, 1)) for index, extent in statement.sizes}
    visits = np.zeros([len(values) for values in whole.values()], int)
    for row in range(len(plan.calls.step)):
        ranges = _ranges(plan, row)
        visits[np.ix_(*(ranges[index] for index in whole))] += 1
    assert (visits <= 1).all()
    if not isinstance(plan.frame, PackedFrame):
        assert visits.all()
    elif all(statement.extents.values()):
        is_stored, _ = _positions(plan, statement.target, _grid(whole, list(whole)), True)
        assert visits.ravel()[is_stored].all()


def _positions(plan, use, values, is_written):
    """Which of these elements of a dense or packed use are stored, and where on each axis."""
    frame, count = plan.frame, len(next(iter(values.values()), [0]))
    is_stored, positions = np.ones(count, bool), []
    if not isinstance(frame, PackedFrame):
        return is_stored, [values[index] for index in use.axes]
    for lookup in frame.views[use].lookups:
        members = np.array([frame.orders[i].coordinates(values[i])[at] for i, at in lookup.members])
        if lookup.direct or not is_written:
            members = np.sort(members, axis=0)[::-1]
        is_stored &= (np.diff(members, axis=0) < (1 if lookup.order.sign > 0 else 0)).all(axis=0)
        positions.append(lookup.order.positions(list(members)))
    return is_stored, positions


def _assert_held(plan, flows, row, positions):
    """The call's point has these positions of the array, at the call's step."""
    positions = np.array(positions or [[0]]).T
    is_held = np.zeros(len(positions), bool)
    for flow in flows:
        needs, step, point = flow.needs, plan.calls.step[row], plan.calls.point[row]
        boxes = needs.boxes[(needs.epoch == step // flow.period) & (needs.point == point)]
        for lo, hi in zip(boxes.lo[:, flow.axes], boxes.hi[:, flow.axes], strict=True):
            is_held |= ((lo <= positions) & (positions < hi)).all(axis=1)
    assert is_held.all()


def _check_reads(plan):
    """A call has every value that takes part in one of its products."""
    statement, frame, trees = plan.statement, plan.frame, {}
    if isinstance(frame, SparseFrame):
        for slot, pattern in frame.patterns.items():
            with pattern.trees() as whole:
                trees[slot] = whole
    stored = {}
    for slot, own in trees.items():
        stored[slot] = np.full(own.forest.extents, -1)
        stored[slot][tuple(own.coordinates(0, own.sizes[-1]))] = np.arange(own.sizes[-1])
    walks = [walk for _, walk in frame.walk.stages] if isinstance(frame, SparseFrame) else []
    made = {use for walk in walks for use in walk.temporaries}.union(getattr(frame, "weights", ()))
    products = [x for one in [w.statement for w in walks] or [statement] for x in one.products()]
    for row, (term, _, once) in itertools.product(range(len(plan.calls.step)), products):
        ranges = _ranges(plan, row)
        if statement.is_empty(term) or any(ranges[index].start for index in once):
            continue
        values = _grid(ranges, term.indices)
        nodes = {
            use: stored[use.slot][tuple(values[index] for index in statement.stored_axes(use))]
            for use in statement.sparse_uses(term)
            if use not in made
        }
        meets = np.all([at >= 0 for at in nodes.values()], axis=0) if nodes else ...
        for use in term.uses if meets is ... or meets.any() else ():
            flows = [flow for flow in (*plan.reads, *plan.local) if flow.use == use]
            if use in nodes:
                _check_nodes(plan, flows, row, trees[use.slot], nodes[use][meets])
            elif use not in made:
                own = {index: values[index][meets] for index in use.indices}
                is_stored, positions = _positions(plan, use, own, False)
                _assert_held(plan, flows, row, [axis[is_stored] for axis in positions])


def _check_nodes(plan, flows, row, trees, positions):
    """It has these values of a sparse tensor, and all that leads to them."""
    path = trees.preimage(len(trees.sizes) - 1, positions)
    wanted = {None: positions}
    for depth, array in trees.forest.array_names:
        is_pos = array == "pos"
        wanted[depth, array] = (
            np.append(path[depth], path[depth] + 1) if is_pos else path[depth + 1]
        )
    for name, at in wanted.items():
        _assert_held(plan, [flow for flow in flows if flow.name == name], row, [at])


def _check_writes(plan):
    """A call has room for what it computes, and boxes that are written in place do not overlap."""
    for flow in plan.writes:
        is_sparse = plan.statement.operands[flow.array].format
        for row in flow.rows:
            values = _grid(_ranges(plan, row), flow.indices)
            is_stored, positions = (
                _positions(plan, flow.use, values, True)
                if not is_sparse
                else (..., list(values.values()))
            )
            _assert_held(plan, [flow], row, [axis[is_stored] for axis in positions])
        if flow.is_kept or flow.is_exclusive:
            writers, (_, boxes) = (
                np.zeros(flow.shape, int),
                flow.needs.boxes.bounding(flow.needs.point),
            )
            for row in range(len(boxes)):
                writers[_box(boxes, row)] += 1
            assert (writers == 1).all()


def _check_pieces(plan, flow):
    """A need's pieces tile it, and each is at the place that the plan takes it from or to."""
    needs, pieces, home = flow.needs, flow.pieces, flow.home
    places = respace(np.arange(home.points), home.points, plan.places).tolist()
    assert needs.gathered.volumes.sum() == needs.boxes.volumes.sum()
    for need in range(len(needs.point)):
        own = pieces.boxes.shifted(-needs.boxes.lo[need])
        left = np.ones(needs.boxes.extents[need], int)
        assert own.volumes[pieces.need == need].sum() == left.size
        for piece in np.flatnonzero(pieces.need == need):
            left[_box(own, piece)] -= 1
            if (earlier := pieces.passed_on[piece]) >= 0:
                assert _box(pieces.boxes, earlier) == _box(pieces.boxes, piece)
                assert pieces.place[earlier] == pieces.holder[piece]
                assert needs.epoch[pieces.need[earlier]] == needs.epoch[need] - 1
            else:
                tile = home.tiles[places.index(pieces.holder[piece])]
                assert (tile.lo <= pieces.boxes.lo[piece, list(flow.axes)]).all()
                assert (tile.hi >= pieces.boxes.hi[piece, list(flow.axes)]).all()
        assert not left.any()
