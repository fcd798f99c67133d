"""Counts a candidate's traffic from where the operands live, without listing its messages."""

import math

import numpy as np

from distal_legate.planning.accesses import targets_of
from distal_legate.planning.iterations import UNIT, iterations
from distal_legate.planning.plan import homes_of, reading_rows
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.hardware import respace


def launch_traffic(nest: Nest) -> float:
    """`bytes_moved` for a nest with no steps, less the replicas. Much quicker than a whole plan."""
    statement, calls = nest.statement, iterations(nest, 1)
    homes = homes_of(nest)
    points = math.prod(nest.grid)
    places = max(points, *(home.points for home in homes))
    total = 0.0
    everywhere = {target.use: calls.at_origin(frozenset()) for target in targets_of(statement)}
    for use, rows in (everywhere | reading_rows(statement, calls)).items():
        home, indices = homes[use.slot], use.indices or (UNIT,)
        boxes, place = calls.boxes(indices)[rows], respace(calls.point[rows], points, places)
        near = home.last_point_at(place, places)
        tiles = (home.originals if use in everywhere else home.tiles)[near]
        lo, hi = boxes.lo.copy(), boxes.hi.copy()
        for axis, column in enumerate(use.columns):
            np.maximum(lo[:, column], tiles.lo[:, axis], out=lo[:, column])
            np.minimum(hi[:, column], tiles.hi[:, axis], out=hi[:, column])
        own = Boxes(lo, hi).volumes * (respace(near, home.points, places) == place)
        total += (
            float((boxes.volumes - own).sum(dtype=float))
            * statement.operands[use.slot].dtype.itemsize
        )
    return total
