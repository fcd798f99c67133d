"""From a nest to launches: chooses the processors, plans for them, and writes the program."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from distal_legate.planning.devices import Device, uses_gpus, with_default_leaf
from distal_legate.planning.frame import Frame
from distal_legate.planning.launches import Program
from distal_legate.planning.plan import Plan, frame_of, plan_of, sequel_of
from distal_legate.planning.program import program_of
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import NOWHERE
from distal_legate.storage.shares import shares_of
from distal_legate.storage.sparse.summary import Summary


class Lowering(NamedTuple):
    plan: Plan
    device: Device
    program: Program
    #: The bytes in the fullest framebuffer. Unless the frame may leave the GPUs, it may not fit.
    gpu_bytes: int = 0
    #: Why it runs on CPUs, if it was meant for GPUs.
    obstacle: str | None = None


def lowering_of(
    nest: Nest, hardware: Hardware, patterns: Mapping[int, Summary] | None = None
) -> Lowering:
    nest = with_default_leaf(nest, hardware)
    frame, obstacle = frame_of(nest, patterns or {}), None
    if hardware.gpus and uses_gpus(nest, hardware):
        found = frame.obstacle() or _on_gpus(frame, hardware)
        if isinstance(found, Lowering):
            return found
        obstacle = found
    plan = plan_of(frame, hardware.processors, hardware.ranks == 1)
    if hardware.ranks > 1 and hardware.is_direct and not _has_shares(plan, hardware):
        hardware = replace(hardware, is_direct=False)
    device = Device(hardware)
    return Lowering(plan, device, program_of(plan, device), 0, obstacle)


def _has_shares(plan: Plan, hardware: Hardware) -> bool:
    """Whether each rank has one range of every array of the sparse tensors."""
    homes = (x.home for x in plan.arrays if plan.statement.operands[x.slot].format)
    return all(home is NOWHERE or shares_of(home, hardware) for home in homes)


def _on_gpus(frame: Frame, hardware: Hardware) -> Lowering | str:
    """With the tensors in the framebuffers if they fit there, else streamed from the host."""
    plan, most = plan_of(frame, hardware.gpus, hardware.gpus == 1), hardware.framebuffer
    if obstacle := frame.obstacle_in(plan.calls):
        return obstacle
    sequel = frame.largest_sequel(plan.calls)
    plans = [plan, sequel_of(plan, sequel)] if sequel else [plan]

    def lowering(streams: bool) -> Lowering:
        device = Device.gpus(hardware, streams)
        programs = [program_of(one, device) for one in plans]
        size = max(program.demand.size if program.demand else 0 for program in programs)
        return Lowering(plan, device, programs[0], size)

    found = lowering(streams=False)
    if found.gpu_bytes > most and (plan.steps > 1 or not frame.may_leave_gpus):
        found = lowering(streams=True)
    if found.gpu_bytes > most and frame.may_leave_gpus:
        return f"it needs {found.gpu_bytes:.4g} bytes on a GPU, and a plan may take {most:.4g}"
    return found
