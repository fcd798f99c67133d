"""The kinds of processor that a statement may run on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distal_legate.notation.functions import converted
from distal_legate.notation.machine import Kind, Machine
from distal_legate.planning.accesses import functions_of
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.substitution import CUPYNUMERIC, beyond_array_libraries
from distal_legate.scheduling.temporaries import precompute_pairs
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.packed.arrangement import is_arranged

#: The most bytes that an array library's temporaries take on a CPU, and on a GPU.
_CPU_ROOM, _GPU_ROOM = 128 << 20, 2 << 30
#: They also take at most one part in this many of a framebuffer.
_FRAMEBUFFER_PARTS = 8
#: Functions that cuPyNumeric is sure to have on GPUs.
_IN_CUPYNUMERIC: set[Any] = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.power}
_IN_CUPYNUMERIC |= {np.square, np.sqrt, np.reciprocal, np.conjugate, np.absolute, converted}
_IN_CUPYNUMERIC |= {np.exp, np.log, np.tanh, np.sin, np.cos, np.minimum, np.maximum}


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
    if not (isinstance(nest.method, str | None) and nest.loops):
        return False
    with_cuda = nest.method != CUPYNUMERIC and not nest.statement.is_sparse
    return not beyond_array_libraries(nest.statement, with_cuda=with_cuda)


def with_default_leaf(nest: Nest, hardware: Hardware) -> Nest:
    """Without CuPy, only cuPyNumeric can put the GPUs to use."""
    if not hardware.gpus or hardware.has_cupy or nest.method or kind_of(nest) == "cpu":
        return nest
    statement = nest.statement
    terms = (term for term, _, _ in statement.products())
    functions = {call.function for term in terms for call in functions_of(term)}
    is_plain = not (statement.is_sparse or any(map(is_arranged, statement.operands)))
    inner = frozenset(nest.inner_loops) - {nest.parallel}
    chosen = replace(nest, leaf=inner, method=CUPYNUMERIC)
    is_possible = is_plain and inner and functions <= _IN_CUPYNUMERIC and may_use_gpus(chosen)
    return precompute_pairs(chosen) if is_possible else nest


def uses_gpus(nest: Nest, hardware: Hardware) -> bool:
    return may_use_gpus(nest) and hardware.prefers_gpus(
        kind_of(nest), needs_cupy=nest.method != CUPYNUMERIC
    )
