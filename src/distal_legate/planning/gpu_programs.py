"""Programs for GPUs, and whether they fit in the framebuffers."""

import numpy as np

from distal_legate.planning.array_leaves import calls_of, give_room
from distal_legate.planning.claims import claims_of
from distal_legate.planning.devices import memories_of
from distal_legate.planning.launches import Demand, Mode, Program, Routine
from distal_legate.planning.plan import Plan, lower
from distal_legate.planning.program import program_of
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.hardware import Hardware

#: The leaves' temporaries take at most this many bytes of a framebuffer, and one part in this many.
_MOST_WORKSPACE, _WORKSPACE_PARTS = 2 << 30, 8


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
            launch.on_gpus = calls_of(launch) is not None or not streams
        program.demand = give_room(plan, program, memories, workspace, on_gpus=True)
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
    program.demand = Demand(True, claims_of(program, memories_of(hardware), True), 0)
    return program


def fits(program: Program, hardware: Hardware) -> bool:
    return program.demand is None or program.demand.size <= hardware.framebuffer


def workspace_on_a_gpu(framebuffer: int) -> int:
    return min(framebuffer // _WORKSPACE_PARTS, _MOST_WORKSPACE)
