"""The memory that Legion's instances of a program's buffers take."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from distal_legate.planning.devices import Device
from distal_legate.planning.launches import Claim, Demand, Program, Region
from distal_legate.planning.plan import Plan
from distal_legate.storage.boxes import Boxes, Ints, row_keys, totals
from distal_legate.storage.hardware import Hardware, respace
from distal_legate.storage.views import View


def demand_of(plan: Plan, program: Program, device: Device, room: int) -> Demand:
    """Of a program that runs on GPUs or through cuPyNumeric, with this room at each point."""
    on_gpus, claims = device.on_gpus, claims_of(program, device.memories, device.on_gpus)
    if not plan.frame.is_delegated:
        return Demand(on_gpus, claims, 0)
    # cuPyNumeric copies a box that is part of a larger instance, and reduces into yet another.
    claims = {n: x._replace(size=2 * x.size) if on_gpus else x for n, x in claims.items()}
    largest = max(flow.bytes_of(flow.needs.boxes.volumes).max() for flow in plan.writes)
    return Demand(
        on_gpus, claims, int(2 * room + largest) * -(-plan.points // device.memories.ranks)
    )


def demand_with_views(
    program: Program, views: Mapping[int, tuple[View, View]], hardware: Hardware
) -> tuple[Demand, list[int]]:
    """Given the buffers that are views, each with its base. Also those that must be copied first.

    Legion's instance of a view is the base's box around it, which may be far larger than the plan
    took it to be. cuPyNumeric knows nothing of views.
    """
    planned = program.demand
    assert planned is not None
    if any(launch.is_issued_to_cupynumeric for launch in program.launches):
        return planned, list(views)

    def around(region: Region) -> Region:
        if region.buffer not in views:
            return region
        view, base = views[region.buffer]
        return replace(region, boxes=view.boxes_in(base, region.boxes))

    launches = [replace(x, regions=list(map(around, x.regions))) for x in program.launches]
    buffers = [
        replace(buffer, dtype=views[number][1].dtype) if number in views else buffer
        for number, buffer in enumerate(program.buffers)
    ]
    memories = Device.gpus(hardware).memories
    claims = claims_of(Program(buffers, launches=launches), memories, on_gpus=True)
    if (demand := replace(planned, claims=claims)).size <= hardware.framebuffer:
        return demand, []
    copied = [number for number in views if claims[number].size > planned.claims[number].size]
    return replace(planned, claims=claims | {n: planned.claims[n] for n in copied}), copied


def claims_of(program: Program, memories: Hardware, on_gpus: bool) -> dict[int, Claim]:
    """Legion keeps an instance for each box that a memory has seen, and grows it for a larger."""
    seen: dict[int, list[Ints]] = {}
    for launch in program.launches:
        if launch.on_gpus if on_gpus else launch.is_issued_to_cupynumeric:
            memory = respace(np.arange(launch.points), launch.points, memories.ranks)
            for region in launch.regions:
                if program.buffers[region.buffer].is_on_host:
                    continue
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
            claims[buffer] = Claim(hash(rows.tobytes()), size, int(np.bincount(memory).max()))
    return claims
