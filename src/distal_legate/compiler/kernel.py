"""A compiled schedule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

from distal_legate.notation.expression import Indexable
from distal_legate.notation.statement import TARGET
from distal_legate.planning import array_leaves, devices, gpu_programs
from distal_legate.planning.accesses import targets_of
from distal_legate.planning.footprint import working_bytes
from distal_legate.planning.launches import Program
from distal_legate.planning.plan import lower
from distal_legate.planning.program import program_of
from distal_legate.runtime import access, agreement, config, execution, gpus
from distal_legate.runtime.binding import stores_of
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.launcher import LocalValues
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import Home

#: Call it with the contents of each slot. It launches and returns, and holds no tensor.
Kernel: TypeAlias = Callable[..., None]


@dataclass(frozen=True)
class Lowered:
    program: Program
    #: Of the slots that the program uses, other than as scratch.
    homes: dict[int, Home]
    #: The slots that it reads from the host.
    local: list[int]
    #: What a rank needs while it runs, besides the tensors.
    working_bytes: int


class DenseKernel:
    def __init__(self, nest: Nest, tune: int = 0) -> None:
        self._nest, self._tune = nest, tune
        self._lowered = lowered(self._nest, config.hardware())
        self._is_agreed = config.hardware().ranks == 1
        self._replaced = [t.use.slot for t in targets_of(nest.statement) if t.overwrites]
        if nest.statement.snapshot is not None:
            self._replaced = [slot for slot in self._replaced if slot != TARGET]

    def __call__(self, *contents: Contents) -> None:
        statement, homes = self._nest.statement, self._lowered.homes
        if not homes:
            return
        access.legate()
        if not self._is_agreed:
            shapes = [(o.shape, o.dtype, o.distribution) for o in statement.operands]
            description = (str(statement), schedule_text(self._nest), shapes)
            agreement.check_same(f"The statement {statement}", description)
            self._is_agreed = True
        arrays = {slot: (contents[slot], home) for slot, home in homes.items()}
        local = {slot: LocalValues(contents[slot].on_host()) for slot in self._lowered.local}
        stores = stores_of(arrays, len(contents), self._replaced, self._lowered.working_bytes)
        for slot, values in local.items():
            stores[slot] = values
        execution.run_on_stores(self._lowered.program, stores, self._tune)


def current(nest: Nest, tensors: Sequence[Indexable]) -> Nest:
    """The nest, with its operands where they live now."""
    pairs = list(zip(nest.statement.operands, tensors, strict=True))
    if all(operand.distribution == tensor.distribution for operand, tensor in pairs):
        return nest
    operands = tuple(replace(o, distribution=tensor.distribution) for o, tensor in pairs)
    return replace(nest, statement=replace(nest.statement, operands=operands))


@lru_cache(maxsize=256)
def lowered(nest: Nest, hardware: Hardware) -> Lowered:
    gpus.check(devices.kind_of(nest), hardware, nest.method)
    if on_gpus := devices.uses_gpus(nest, hardware):
        plan, program = gpu_programs.for_gpus(nest, hardware)
        gpus.check_fits(program, hardware)
    else:
        plan = lower(nest, hardware.processors)
        program = program_of(plan, hardware)
        if nest.method == CUPYNUMERIC:
            array_leaves.for_cupynumeric(plan, program, hardware)
    used = {region.buffer for launch in program.launches for region in launch.regions}
    slots = [slot for slot in range(len(plan.homes)) if slot in used - {*program.scratch}]
    local = [slot for slot in slots if nest.statement.operands[slot].is_local]
    homes = {slot: plan.homes[slot] for slot in slots if slot not in local}
    working = program.scratch_bytes // hardware.ranks
    if hardware.ranks > 1 and homes:
        working = max(working, int(working_bytes(plan).max()))
    if program.demand and not on_gpus:
        working += program.demand.size
    return Lowered(program, homes, local, working)
