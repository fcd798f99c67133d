"""Programs for GPUs, and for the leaf that cuPyNumeric runs on either kind of processor."""

import math
from dataclasses import replace

import numpy as np

from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.machine import Kind, Machine
from distal_legate.planning.boxes import Boxes, Ints, row_keys, totals
from distal_legate.planning.footprint import most_copies
from distal_legate.planning.hardware import Hardware, respace
from distal_legate.planning.iterations import Ranges
from distal_legate.planning.launches import Claim, Demand, Launch, LeafCalls, Mode, Program, Routine
from distal_legate.planning.plan import Plan, lower, machines_of
from distal_legate.planning.program import program_of
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.substitution import CUPYNUMERIC

_MIB = 1 << 20
#: The bytes for the leaves' temporaries: on one CPU, on one GPU, and the least for a point.
_MOST_ON_A_CPU, _MOST_ON_A_GPU, _LEAST = 128 * _MIB, 2048 * _MIB, _MIB // 16
#: The workspace takes no more than one part in this many of a framebuffer.
_WORKSPACE_PARTS = 8
#: A store has six axes, and the last of the workspace is its bytes.
_MOST_SLOT_AXES = 5


def kind_of(nest: Nest, machine: Machine | None = None) -> Kind | None:
    """What the given machine asks for, or else the schedule's, or else an operand's."""
    return next((m.kind for m in (machine, *machines_of(nest)) if m and m.kind), None)


def uses_gpus(nest: Nest, hardware: Hardware) -> bool:
    # A statement of scalars has no loop to distribute, and so no machine to say its kind.
    if callable(nest.method) or not nest.loops:
        return False
    return hardware.prefers_gpus(kind_of(nest), needs_cupy=nest.method != CUPYNUMERIC)


def memories_of(hardware: Hardware) -> Hardware:
    """Each GPU is planned as a memory of its own, as a rank is."""
    return Hardware(hardware.gpus, hardware.gpus)


def for_gpus(nest: Nest, hardware: Hardware) -> tuple[Plan, Program]:
    """With the tensors in the framebuffers if they fit there, else streamed from the host.

    The demand of the second may be too large as well.
    """
    plan = lower(nest, hardware.gpus)
    memories = memories_of(hardware)
    workspace = workspace_on_a_gpu(hardware.framebuffer)
    for streams in (False, True):
        program = program_of(plan, memories, streams=streams)
        for launch in program.launches:
            launch.on_gpus = _calls_of(launch) is not None or not streams
        program.demand = _finish(plan, program, memories, workspace, on_gpus=True)
        if fits(program, hardware):
            break
    if not hardware.has_cupy:
        for launch in program.launches:
            launch.on_gpus &= launch.is_issued_to_cupynumeric or not launch.work
    return plan, program


def sparse_for_gpus(program: Program, hardware: Hardware, rooms: Ints | None = None) -> Program:
    """Adapts a program. With `rooms`, each point's leaf gets that many bytes as a last array."""
    for launch in program.launches:
        launch.on_gpus = True
        if launch.work and isinstance(leaf := launch.work[-1], Routine):
            regions = leaf.regions
            if rooms is not None:
                buffer = program.add_scratch((int(rooms.sum()),), np.dtype(np.uint8))
                ends = np.cumsum(rooms)[:, None]
                regions += (launch.add(buffer, Boxes(ends - rooms[:, None], ends), Mode.WRITE),)
            launch.work[-1] = Routine(regions, leaf.function, takes_library=True)
    program.demand = Demand(True, _claims(program, memories_of(hardware), True), 0)
    return program


def for_cupynumeric(plan: Plan, program: Program, hardware: Hardware) -> None:
    """Adapts a program for CPUs."""
    program.demand = _finish(plan, program, hardware, _MOST_ON_A_CPU, on_gpus=False)


def fits(program: Program, hardware: Hardware) -> bool:
    return program.demand is None or program.demand.size <= hardware.framebuffer


def workspace_on_a_gpu(framebuffer: int) -> int:
    return min(framebuffer // _WORKSPACE_PARTS, _MOST_ON_A_GPU)


def _finish(
    plan: Plan, program: Program, memories: Hardware, most: int, *, on_gpus: bool
) -> Demand:
    """Give the leaves their room, which is `most` bytes on a processor, and count the memory."""
    if not program.launches:
        return Demand(on_gpus, {}, 0)
    room = _room(plan, most // -(-plan.points // memories.processors))
    if plan.method != CUPYNUMERIC:
        _add_workspace(program, plan.grid, room)
        return Demand(on_gpus, _claims(program, memories, on_gpus), 0)
    program.launches = [part for launch in program.launches for part in _apart(launch, room)]
    claims = _claims(program, memories, on_gpus)
    # cuPyNumeric copies a box that is part of a larger instance, and reduces into yet another.
    claims = {n: Claim(key, size * (1 + on_gpus)) for n, (key, size) in claims.items()}
    largest = plan.bytes_of(plan.write, plan.write.needs.boxes.volumes).max()
    return Demand(on_gpus, claims, int(2 * room + largest) * -(-plan.points // memories.ranks))


def _room(plan: Plan, most: int) -> int:
    """A power of two, so that one statement's workspace often serves the next."""
    statement = plan.statement
    boxes = [flow.indices for flow in (*plan.reads, plan.write)]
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
        if calls := _calls_of(launch):
            region = launch.add(buffer, boxes, Mode.WRITE)
            launch.work[-1] = replace(calls, workspace=region, room=room)


def _calls_of(launch: Launch) -> LeafCalls | None:
    return next((work for work in launch.work[-1:] if isinstance(work, LeafCalls)), None)


def _apart(launch: Launch, room: int) -> list[Launch]:
    """No task can call cuPyNumeric, so the moves before its leaves are a launch of their own."""
    if (calls := _calls_of(launch)) is None:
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


def _claims(program: Program, memories: Hardware, on_gpus: bool) -> dict[int, Claim]:
    """Legion keeps an instance for each box that a memory has seen, and grows it for a larger."""
    seen: dict[int, list[Ints]] = {}
    for launch in program.launches:
        if launch.on_gpus if on_gpus else launch.is_issued_to_cupynumeric:
            memory = respace(np.arange(launch.points), launch.points, memories.ranks)
            for region in launch.regions:
                rows = np.column_stack([memory, *region.boxes.columns])
                seen.setdefault(region.buffer, []).append(rows[region.boxes.volumes > 0])
    claims = {}
    for buffer, parts in seen.items():
        rows = np.unique(np.concatenate(parts), axis=0)
        if len(rows):
            lo, hi = np.split(rows[:, 1:], 2, axis=1)
            corners = row_keys([rows[:, 0], *lo.T])
            memory = rows[np.unique(corners, return_index=True)[1], 0]
            held = totals(memory, Boxes(lo, hi).bounding(corners)[1].volumes, memories.ranks)
            size = int(held.max()) * program.buffers[buffer].dtype.itemsize
            claims[buffer] = Claim(hash(rows.tobytes()), size)
    return claims
