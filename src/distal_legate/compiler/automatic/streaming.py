"""Cuts a schedule into chunks that pass through the framebuffers one after another."""

import math

from distal_legate.compiler.automatic.commands import new_loops
from distal_legate.compiler.automatic.estimates import Cuts, Estimator
from distal_legate.compiler.schedule import Schedule
from distal_legate.notation.index import Index
from distal_legate.planning.devices import Device
from distal_legate.planning.lowering import lowering_of
from distal_legate.storage.hardware import Hardware

#: On one GPU. Each chunk is several launches, all of which are planned beforehand.
_MOST_CHUNKS = 1 << 13


def streamed(schedule: Schedule, cuts: Cuts, hardware: Hardware) -> Schedule:
    """`schedule`, which has these cuts and no others, in the fewest chunks that fit.

    If none do, it is left as it is, and compiling it says how much it needs.
    """
    nest, estimator = schedule.nest, Estimator(schedule.nest.statement)
    room = hardware.framebuffer - Device.gpus(hardware).most_room
    sharing = -(-math.prod(nest.grid) // hardware.gpus)

    def held(chunks: Cuts) -> int:
        """An estimate: a box of the result, and two of each operand, which take turns."""
        total = {index: cuts.get(index, 1) * n for index, n in chunks.items()}
        reads = sum(estimator.box_bytes(use, total) for use in estimator.reads)
        return sharing * (estimator.box_bytes(nest.statement.target, total) + 2 * reads)

    def is_small_enough(candidate: Schedule) -> bool:
        return lowering_of(candidate.nest, hardware).gpu_bytes <= hardware.framebuffer

    chunks = dict.fromkeys(nest.statement.indices, 1)
    if nest.statement.others or is_small_enough(schedule):
        return schedule
    while sharing * math.prod(chunks.values()) < _MOST_CHUNKS:
        long = [i for i in estimator.cuttable if chunks[i] * cuts.get(i, 1) < estimator.extents[i]]
        if not long:
            break
        chunks = min(({**chunks, index: 2 * chunks[index]} for index in long), key=held)
        if held(chunks) <= room and is_small_enough(candidate := _chunked(schedule, chunks)):
            return candidate
    return schedule


def _chunked(schedule: Schedule, chunks: Cuts) -> Schedule:
    """The result's indices come first, so each box of it is finished before it goes back."""
    nest = schedule.nest
    outers: dict[Index, Index] = {}
    for index in (index for index, pieces in chunks.items() if pieces > 1):
        (loop,) = nest.descendants(index) - {*nest.distributed}
        outers[index], inner = new_loops(schedule, loop)
        schedule = schedule.divide(loop, outers[index], inner, chunks[index])
    placed = (*nest.distributed, *outers.values())
    schedule = schedule.reorder(*placed, *(loop for loop in schedule.loops if loop not in placed))
    statement = nest.statement
    followed: dict[int, set[Index]] = {}
    for use in (statement.target, *Estimator(statement).reads):
        slot = statement.target.slot if use.slot == statement.snapshot else use.slot
        followed.setdefault(slot, set()).update(use.indices)
    for slot, indices in followed.items():
        if loops := [outer for index, outer in outers.items() if index in indices]:
            schedule = schedule.communicate(schedule.tensors[slot], loops[-1])
    return schedule
