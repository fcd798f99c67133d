"""The runner: binds a program's buffers to the arrays of tensors, and launches it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

from distal_legate.compiler.addressed import Addressed
from distal_legate.notation.expression import Indexable
from distal_legate.notation.statement import TARGET
from distal_legate.planning.devices import Device, kind_of, with_default_leaf
from distal_legate.planning.launches import Mode, Program
from distal_legate.planning.lowering import lowering_of
from distal_legate.planning.memory import exchanged_bytes, working_bytes
from distal_legate.planning.plan import Plan
from distal_legate.runtime import access, agreement, config, execution, gpus, pool, ranked
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.launcher import Binding, LocalValues
from distal_legate.runtime.viewed import Viewed
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import NOWHERE, Home

#: Call it with the contents of each slot. It launches and returns, and holds no tensor.
Kernel: TypeAlias = Callable[..., None]
#: Working memory of less than one part in this many of the pool is sure to be there.
_POOL_PARTS = 64


@dataclass(frozen=True)
class Lowered:
    """A program, and what it takes to run it. Its buffers are numbered as the plan's arrays are."""

    program: Program
    #: Of the buffers that are tensors' stores, in the order in which to ask for those.
    homes: dict[int, Home]
    #: The buffers that it reads from the host.
    local: list[int]
    #: Those whose old values are not needed.
    replaced: frozenset[int]
    #: What a rank needs while it runs, besides the tensors.
    working_bytes: int
    #: Only if it is planned to run directly.
    addressed: Addressed | None
    #: If several ranks run it on their shares: how it uses each of its buffers that is not scratch.
    modes: dict[int, Mode] | None = None

    @classmethod
    def of(cls, plan: Plan, device: Device, program: Program) -> "Lowered":
        used = {region.buffer for launch in program.launches for region in launch.regions}
        numbers = sorted(used.difference(program.scratch), reverse=True)
        replaced = frozenset(
            flow.array
            for flow in plan.writes
            if flow.target.overwrites and (flow.array != TARGET or plan.statement.snapshot is None)
        )
        # Targets come last, so that they are untouched if an operand is refused, or is one of them.
        homes = {n: plan.arrays[n].home for n in sorted(numbers, key=replaced.__contains__)}
        local = [number for number, home in homes.items() if home is NOWHERE]
        stored, memories = {n: homes[n] for n in homes if n not in local}, device.memories
        if memories.is_direct and memories.ranks > 1:
            regions = (x for launch in program.launches if launch.work for x in launch.regions)
            written = {region.buffer for region in regions if region.mode is not Mode.READ}
            modes = {
                n: Mode.WRITE if n in replaced else Mode.UPDATE if n in written else Mode.READ
                for n in sorted(homes, key=written.__contains__)
            }
            working = exchanged_bytes(plan) * -(-plan.places // memories.ranks) if homes else 0
            return cls(program, stored, local, replaced, working, None, modes)
        ranks = 1 if memories.is_direct else config.rank_count()
        working = program.scratch_bytes // ranks
        if ranks > 1 and homes:
            working = max(working, int(working_bytes(plan).max()))
        if program.demand and not device.on_gpus:
            working += program.demand.size
        addressed = Addressed(program, list(homes), replaced) if memories.is_direct else None
        return cls(program, stored, local, replaced, working, addressed)

    def run(self, arrays: Sequence[Contents], tune: int = 0) -> None:
        """Launches and returns, once it is sure that all the arrays fit."""
        if not self.homes:
            return
        if self.addressed:
            self.addressed.run(arrays, tune)
            return
        access.legate()
        if self.modes is not None:
            self._run_on_shares(self.modes, arrays, tune)
            return
        new = {id(arrays[n]): arrays[n].unallocated_bytes(home) for n, home in self.homes.items()}
        pool.check_room(sum(new.values()) + self.working_bytes, "The statement")
        bindings: list[Binding | None] = [None] * len(arrays)
        demand = self.program.demand
        on_gpus = demand.claims if demand and demand.on_gpus else {}
        for number in self.local:
            contents = arrays[number]
            is_there = number in on_gpus and contents.host is None and not contents.is_untouched
            bindings[number] = contents.store() if is_there else LocalValues(contents.on_host())
        for number, home in self.homes.items():
            if number in on_gpus and number not in self.replaced:
                arrays[number].start_on_gpus()
            bindings[number] = arrays[number].store(home, overwritten=number in self.replaced)
        execution.run_on_stores(self.program, bindings, tune)
        if TARGET in self.homes:
            arrays[TARGET].note_written_at(self.homes[TARGET])

    def _run_on_shares(self, modes: dict[int, Mode], arrays: Sequence[Contents], tune: int) -> None:
        """Blocks. A small dense result needs no store: every rank gets all of it."""
        if self.working_bytes > pool.usable() // _POOL_PARTS:
            new = (arrays[n].unallocated_bytes(home) for n, home in self.homes.items())
            pool.check_room(sum(new) + self.working_bytes, "The statement")
        bindings: list[Any] = [None] * len(self.program.buffers)
        on_host = []
        for number, mode in modes.items():
            contents, buffer = arrays[number], self.program.buffers[number]
            is_small = contents.stays_on_host and not (buffer.is_sparse and buffer.nbytes)
            if number in self.homes and not is_small:
                bindings[number] = contents.store(
                    self.homes[number], overwritten=mode is Mode.WRITE
                )
                continue
            if mode is not Mode.WRITE or isinstance(contents, Viewed):
                contents.agree()
            bindings[number] = contents.array(mode)
            on_host.append(contents)
        ranked.run(self.program, bindings, tune)
        for contents in on_host:
            contents.trust()


@lru_cache(maxsize=256)
def lowered(nest: Nest, hardware: Hardware) -> Lowered:
    """Of a nest with no sparse tensor."""
    gpus.check(kind_of(nest), hardware, with_default_leaf(nest, hardware).method)
    plan, device, program, gpu_bytes, _ = lowering_of(nest, hardware)
    gpus.check_fits(gpu_bytes, hardware)
    return Lowered.of(plan, device, program)


class FixedKernel:
    """For a nest with no sparse tensor, which has one program whatever its tensors hold."""

    def __init__(self, nest: Nest, hardware: Hardware, tune: int) -> None:
        self._nest, self._tune = nest, tune
        self.lowered = lowered(nest, hardware)
        self._is_agreed = hardware.ranks == 1 or hardware.is_direct

    def __call__(self, *contents: Contents) -> None:
        if not self._is_agreed and self.lowered.homes:
            check_agreed(self._nest)
            self._is_agreed = True
        self.lowered.run(contents, self._tune)


def check_agreed(nest: Nest) -> None:
    """Raise on all ranks unless they have the same nest."""
    if config.hardware().ranks > 1:
        access.legate()
        description = (str(nest.statement), schedule_text(nest), nest.statement.operands)
        agreement.check_same(f"The statement {nest.statement}", description)


def current(nest: Nest, tensors: Sequence[Indexable]) -> Nest:
    """The nest, with its operands where they live now."""
    pairs = list(zip(nest.statement.operands, tensors, strict=True))
    if all(operand.distribution == tensor.distribution for operand, tensor in pairs):
        return nest
    operands = tuple(replace(o, distribution=tensor.distribution) for o, tensor in pairs)
    return replace(nest, statement=replace(nest.statement, operands=operands))
