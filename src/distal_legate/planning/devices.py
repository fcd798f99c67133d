"""Chooses between CPUs and GPUs for a statement."""

from distal_legate.notation.machine import Kind, Machine
from distal_legate.planning.plan import machines_of
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.hardware import Hardware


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
