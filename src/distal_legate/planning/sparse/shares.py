"""How points share out a target whose positions are known: each has a box, and perhaps a carry.

A point writes its own box in place. What it adds outside that box, such as the part of a row that
the next point finishes, goes to its carry, which the owners add afterwards in a fixed order.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from distal_legate.notation.statement import TARGET
from distal_legate.planning.sparse.calls import Call
from distal_legate.planning.sparse.plan import SparsePlan, boxes_by_point
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.sparse.homes import Slabs, slabs_near

_MOST_COMPARED = 16


@dataclass(frozen=True, eq=False)
class Shares:
    """Boxes have a column for each of the target's indices, or one of positions if it is sparse."""

    own: Boxes
    carry: Boxes
    #: The own boxes as a home, if there are carries.
    slabs: Slabs | None
    #: For each call, its box, and whether that is in the carry.
    boxes: list[list[range]]
    is_carried: list[bool]
    #: The calls that apply beta. A point whose calls do not tile a box scales that box apart.
    is_first: list[bool]


def shares_of(plan: SparsePlan, shape: tuple[int, ...]) -> Shares:
    calls, boxes = plan.calls, [_box(plan, call) for call in plan.calls]
    rows = [(call.point, box) for call, box in zip(calls, boxes, strict=True)]
    own, slabs = boxes_by_point(rows, plan.points, len(shape)), None
    is_carried = [False] * len(calls)
    if int(own.volumes.sum()) != math.prod(shape):
        options = [slabs_near(own, shape, axis) for axis in range(len(shape))]
        slabs = min(options, key=lambda slabs: _carry(slabs, rows)[1].volumes.sum())
        own, is_carried = slabs.tiles, _carry(slabs, rows)[0]
    carried = [row for row, is_out in zip(rows, is_carried, strict=True) if is_out]
    carry = boxes_by_point(carried, plan.points, len(shape))

    groups: dict[tuple[int, bool], dict[tuple[range, ...], int]] = {}
    for number, (point, box) in enumerate(rows):
        if all(box):
            groups.setdefault((point, is_carried[number]), {}).setdefault(tuple(box), number)
    is_first, volumes = np.zeros(len(calls), bool), (own.volumes, carry.volumes)
    for (point, is_out), firsts in groups.items():
        if _tile(list(firsts), int(volumes[is_out][point])):
            is_first[list(firsts.values())] = True
    return Shares(own, carry, slabs, boxes, is_carried, is_first.tolist())


def target_shape(plan: SparsePlan) -> tuple[int, ...]:
    """Of the boxes in `Shares`."""
    if plan.ordering.mask:
        return (max(_box(plan, call)[0].stop for call in plan.calls),)
    return tuple(plan.statement.extents[i] for i in plan.statement.target.indices) or (1,)


def _box(plan: SparsePlan, call: Call) -> list[range]:
    if mask := plan.ordering.mask:
        return [range(*call.windows[mask].spans[len(plan.forests[TARGET].levels) - 1])]
    return call.box(plan.statement.target.indices) or [range(1)]


def _carry(slabs: Slabs, rows: list[tuple[int, list[range]]]) -> tuple[list[bool], Boxes]:
    is_out = []
    for point, box in rows:
        (lo, hi), values = slabs.spans[point], box[slabs.axis]
        is_out.append(bool(values) and not lo <= values.start <= values[-1] < hi)
    carried = [row for row, out in zip(rows, is_out, strict=True) if out]
    return is_out, boxes_by_point(carried, slabs.points, len(slabs.shape))


def _tile(boxes: list[tuple[range, ...]], volume: int) -> bool:
    def are_apart(one: tuple[range, ...], other: tuple[range, ...]) -> bool:
        return any(a[-1] < b.start or b[-1] < a.start for a, b in zip(one, other, strict=True))

    return (
        len(boxes) <= _MOST_COMPARED
        and sum(math.prod(map(len, box)) for box in boxes) == volume
        and all(are_apart(*pair) for pair in combinations(boxes, 2))
    )
