"""Writes the scheduler's choices as the commands that a user would give."""

import itertools
from collections.abc import Iterator

from distal_legate.compiler.automatic.estimates import Estimator
from distal_legate.compiler.automatic.grids import Grid
from distal_legate.compiler.schedule import Schedule
from distal_legate.notation.index import Index
from distal_legate.notation.machine import Machine

_MOST_CHUNKS = 1024


def distributed(schedule: Schedule, grid: Grid) -> Schedule:
    if not grid:
        return schedule
    inner, outers = {index: index for index, _ in grid}, []
    for index, extent in grid:
        outer, rest = new_loops(schedule, inner[index])
        schedule = schedule.divide(inner[index], outer, rest, extent)
        inner[index] = rest
        outers.append(outer)
    others = [loop for loop in schedule.loops if loop not in outers]
    return schedule.reorder(*outers, *others).distribute(outers, Machine(*(n for _, n in grid)))


def chunked(schedule: Schedule, loop: Index | None = None) -> Iterator[Schedule]:
    """The schedule, then with a loop in ever more chunks, which are fetched one at a time.

    By default that is the longest.
    """
    yield schedule
    nest = schedule.nest
    inner = schedule.loops[len(nest.distributed) :]
    loops = [one for one in ([loop] if loop else nest.cuttable) if nest.may_step(one)]
    if not loops:
        return
    loop, estimator = max(loops, key=nest.extents.__getitem__), Estimator(nest.statement)
    uses = (*estimator.writes, *estimator.reads)
    follows = [use.slot for use in uses if nest.moves_along(loop, use)]
    outer, rest = new_loops(schedule, loop)
    for chunks in (4**power for power in itertools.count(1)):
        if chunks > min(_MOST_CHUNKS, 4 * nest.extents[loop]):
            return
        cut = schedule.divide(loop, outer, rest, chunks)
        cut = cut.reorder(outer, *(rest if other == loop else other for other in inner))
        yield cut.communicate([schedule.tensors[slot] for slot in follows], outer)


def parallelized(schedule: Schedule) -> Schedule:
    """On the longest inner loop: one of the target's if any, so that cores need not reduce."""
    nest = schedule.nest
    if not (inner := nest.cuttable):
        return schedule
    written = map(nest.statement.loop_of, nest.statement.target.indices)
    kept = {loop for index in written for loop in nest.descendants(index)}
    return schedule.parallelize(max(inner, key=lambda loop: (loop in kept, nest.extents[loop])))


def new_loops(
    schedule: Schedule, loop: Index, outer: str = "o", inner: str = "i"
) -> tuple[Index, Index]:
    stems = (loop.name + "_" * count for count in itertools.count())
    pairs = ((Index(stem + outer), Index(stem + inner)) for stem in stems)
    return next(pair for pair in pairs if not schedule.nest.extents.keys() & pair)
