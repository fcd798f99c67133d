"""The kinds of processor that a statement may run on."""

from dataclasses import dataclass

from distal_legate.notation.machine import Kind, Machine
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.substitution import CUPYNUMERIC, beyond_array_libraries
from distal_legate.storage.hardware import Hardware

#: The most bytes that an array library's temporaries take on a CPU, and on a GPU.
_CPU_ROOM, _GPU_ROOM = 128 << 20, 2 << 30
#: They also take at most one part in this many of a framebuffer.
_FRAMEBUFFER_PARTS = 8


@dataclass(frozen=True)
class Device:
    """Where a plan's launches run."""

    #: Its ranks are the memories. Each GPU is one.
    memories: Hardware
    most_room: int = _CPU_ROOM
    on_gpus: bool = False
    has_cupy: bool = False
    #: Whether the tensors stay on the host, and all that the leaves touch passes through scratch.
    streams: bool = False

    @classmethod
    def gpus(cls, hardware: Hardware, streams: bool = False) -> "Device":
        room = min(hardware.framebuffer // _FRAMEBUFFER_PARTS, _GPU_ROOM)
        return cls(Hardware(hardware.gpus, hardware.gpus), room, True, hardware.has_cupy, streams)


def machines_of(nest: Nest) -> list[Machine]:
    """The schedule's, then those that its operands live on."""
    homes = (*(o.distribution for o in nest.statement.operands), *(d for _, d in nest.placed))
    return list(filter(None, [nest.machine, *(home.machine for home in homes if home)]))


def kind_of(nest: Nest, machine: Machine | None = None) -> Kind | None:
    """What the given machine asks for, or else the schedule's, or else an operand's."""
    return next((m.kind for m in (machine, *machines_of(nest)) if m and m.kind), None)


def may_use_gpus(nest: Nest) -> bool:
    """A statement of scalars has no loop to distribute, and so no machine to say its kind."""
    has_leaf = isinstance(nest.method, str | None) and not beyond_array_libraries(nest.statement)
    return has_leaf and bool(nest.loops)


def uses_gpus(nest: Nest, hardware: Hardware) -> bool:
    return may_use_gpus(nest) and hardware.prefers_gpus(
        kind_of(nest), needs_cupy=nest.method != CUPYNUMERIC
    )
