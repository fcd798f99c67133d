"""A compiled schedule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

from distal_legate.notation.expression import Indexable
from distal_legate.notation.statement import TARGET
from distal_legate.planning import array_leaves, devices, gpu_programs
from distal_legate.planning.footprint import working_bytes
from distal_legate.planning.launches import Program
from distal_legate.planning.plan import lower
from distal_legate.planning.program import program_of
from distal_legate.runtime import access, agreement, config, execution, gpus
from distal_legate.runtime.binding import stores_of
from distal_legate.runtime.contents import Contents
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import Home


class Stored(Indexable, Protocol):
    @property
    def contents(self) -> Contents: ...


@dataclass(frozen=True)
class Lowered:
    program: Program
    #: Of the slots that the program uses, other than as scratch.
    homes: dict[int, Home]
    #: What a rank needs while it runs, besides the tensors.
    working_bytes: int


class Kernel:
    """Call it to run the statement on the values that its tensors then have."""

    def __init__(self, nest: Nest, tensors: Sequence[Stored], tune: int = 0) -> None:
        self._nest, self._tensors, self._tune = nest, tensors, tune
        self._lowered = lowered(self._nest, config.hardware())
        self._is_agreed = False

    def __call__(self) -> None:
        """Launches and returns."""
        statement, homes = self._nest.statement, self._lowered.homes
        if not homes:
            return
        access.legate()
        if not self._is_agreed and config.hardware().ranks > 1:
            shapes = [(o.shape, o.dtype, o.distribution) for o in statement.operands]
            agreement.check_same(f"The statement {statement}", (str(statement), self, shapes))
            self._is_agreed = True
        arrays = {slot: (self._tensors[slot].contents, home) for slot, home in homes.items()}
        replaced = [TARGET] * (statement.overwrites and statement.snapshot is None)
        stores = stores_of(arrays, len(self._tensors), replaced, self._lowered.working_bytes)
        execution.run_on_stores(self._lowered.program, stores, self._tune)

    def __repr__(self) -> str:
        return schedule_text(self._nest)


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
    homes = {
        slot: home for slot, home in enumerate(plan.homes) if slot in used - {*program.scratch}
    }
    working = program.scratch_bytes // hardware.ranks
    if hardware.ranks > 1 and homes:
        working = max(working, int(working_bytes(plan).max()))
    if program.demand and not on_gpus:
        working += program.demand.size
    return Lowered(program, homes, working)
