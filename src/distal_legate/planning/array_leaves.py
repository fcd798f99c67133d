"""Adapts a program to leaves that an array library runs: CuPy, or cuPyNumeric."""

import math
from dataclasses import replace

import numpy as np

from distal_legate.notation.dtypes import working_dtype
from distal_legate.planning.claims import claims_of
from distal_legate.planning.footprint import most_copies
from distal_legate.planning.iterations import Ranges
from distal_legate.planning.launches import Claim, Demand, Launch, LeafCalls, Mode, Program
from distal_legate.planning.plan import Plan
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.boxes import Boxes, row_keys
from distal_legate.storage.hardware import Hardware

_MIB = 1 << 20
#: The bytes for the leaves' temporaries: the most on one CPU, and the least for a point.
_MOST_ON_A_CPU, _LEAST = 128 * _MIB, _MIB // 16
#: A store has six axes, and the last of the workspace is its bytes.
_MOST_SLOT_AXES = 5


def for_cupynumeric(plan: Plan, program: Program, hardware: Hardware) -> None:
    """Adapts a program for CPUs."""
    program.demand = give_room(plan, program, hardware, _MOST_ON_A_CPU, on_gpus=False)


def give_room(
    plan: Plan, program: Program, memories: Hardware, most: int, *, on_gpus: bool
) -> Demand:
    """Give the leaves their room, which is `most` bytes on a processor, and count the memory."""
    if not program.launches:
        return Demand(on_gpus, {}, 0)
    room = _room(plan, most // -(-plan.points // memories.processors))
    if plan.method != CUPYNUMERIC:
        _add_workspace(program, plan.grid, room)
        return Demand(on_gpus, claims_of(program, memories, on_gpus), 0)
    program.launches = [part for launch in program.launches for part in _apart(launch, room)]
    claims = claims_of(program, memories, on_gpus)
    # cuPyNumeric copies a box that is part of a larger instance, and reduces into yet another.
    claims = {n: Claim(key, size * (1 + on_gpus)) for n, (key, size) in claims.items()}
    largest = plan.bytes_of(plan.write, plan.write.needs.boxes.volumes).max()
    return Demand(on_gpus, claims, int(2 * room + largest) * -(-plan.points // memories.ranks))


def _room(plan: Plan, most: int) -> int:
    """A power of two, so that one statement's workspace often serves the next."""
    statement = plan.statement
    boxes = [flow.indices for flow in (*plan.reads, *plan.writes)]
    boxes += [temporary.indices for temporary in statement.temporaries]
    largest = max(plan.calls.counts(indices, np.float64).max() for indices in boxes)
    wanted = 2 * most_copies(statement) * int(largest) * working_dtype(statement.dtype).itemsize
    if statement.dtype.kind not in "fc":  # with no GEMM, products are spelled out and then summed
        wanted = max(wanted, int(plan.calls.counts(statement.indices, np.float64).max()) * 16)
    return max(min(1 << (wanted - 1).bit_length(), 1 << most.bit_length() >> 1), _LEAST)


def _add_workspace(program: Program, grid: tuple[int, ...], room: int) -> None:
    """With an axis for each of the grid's, its slots are a tiling, and so allow one launch."""
    slots = grid if len(grid) <= _MOST_SLOT_AXES else (math.prod(grid),)
    buffer = program.add_scratch((*slots, room), np.dtype(np.uint8))
    lo = np.indices((*slots, 1)).reshape(len(slots) + 1, -1).T
    boxes = Boxes(lo, lo + np.array([*(1 for _ in slots), room]))
    for launch in program.launches:
        if calls := calls_of(launch):
            region = launch.add(buffer, boxes, Mode.WRITE)
            launch.work[-1] = replace(calls, workspace=region, room=room)


def calls_of(launch: Launch) -> LeafCalls | None:
    return next((work for work in launch.work[-1:] if isinstance(work, LeafCalls)), None)


def _apart(launch: Launch, room: int) -> list[Launch]:
    """No task can call cuPyNumeric, so the moves before its leaves are a launch of their own."""
    if (calls := calls_of(launch)) is None:
        return [launch]
    moves = replace(launch, work=launch.work[:-1])
    return [*[moves] * bool(moves.work), replace(launch, work=[replace(_joined(calls), room=room)])]


def _joined(calls: LeafCalls) -> LeafCalls:
    """A point's calls that continue one another's sum, as one: each has passes over the result."""
    if not len(calls.point):
        return calls
    rows = np.argsort(calls.point, kind="stable")
    point, first = calls.point[rows], calls.first[rows]
    ranges = {index: own.take(rows) for index, own in calls.ranges.items()}
    for index in reversed(calls.statement.indices[len(calls.statement.target.indices) :]):
        start, size, stride = ranges[index]
        others = row_keys([point, *(x for i, own in ranges.items() if i != index for x in own)])
        is_adjacent = (start[1:] == (start + size)[:-1]) & (stride[1:] * stride[:-1] == 1)
        heads = np.flatnonzero(np.append(True, ~is_adjacent | (others[1:] != others[:-1])))
        point, first = point[heads], first[heads]
        ranges = {i: own.take(heads) for i, own in ranges.items()}
        ranges[index] = Ranges(start[heads], np.add.reduceat(size, heads), stride[heads])
    return replace(calls, point=point, first=first, ranges=ranges)
