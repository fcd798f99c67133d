"""The runner: binds a program's buffers to the arrays of tensors, and launches it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from distal_legate.leaves.dense.records import STREAM_ALIGNMENT
from distal_legate.leaves.llvm.located import Located
from distal_legate.notation.expression import Indexable
from distal_legate.notation.statement import TARGET
from distal_legate.planning.devices import Device, kind_of
from distal_legate.planning.launches import Mode, Program
from distal_legate.planning.lowering import lowering_of
from distal_legate.planning.memory import working_bytes
from distal_legate.planning.plan import Plan
from distal_legate.runtime import access, agreement, config, execution, gpus, pool, recycling
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.direct import Replay
from distal_legate.runtime.launcher import Binding, LocalValues
from distal_legate.runtime.work import Tile
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import NOWHERE, Home
from distal_legate.storage.views import c_strides

_SURE_TO_FIT = 1 << 20

#: Call it with the contents of each slot. It launches and returns, and holds no tensor.
Kernel: TypeAlias = Callable[..., None]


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
    replay: Replay | None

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
        ranks = 1 if device.memories.is_direct else config.rank_count()
        working = program.scratch_bytes // ranks
        if ranks > 1 and homes:
            working = max(working, int(working_bytes(plan).max()))
        if program.demand and not device.on_gpus:
            working += program.demand.size
        stored = {n: homes[n] for n in homes if n not in local}
        replay = Replay() if device.memories.is_direct else None
        return cls(program, stored, local, replaced, working, replay)

    def run(self, arrays: Sequence[Contents], tune: int = 0) -> None:
        """Launches and returns, once it is sure that all the arrays fit."""
        if not self.homes:
            return
        if self.replay:
            self._run_directly(self.replay, arrays, tune)
            return
        access.legate()
        new = {id(arrays[n]): arrays[n].unallocated_bytes(home) for n, home in self.homes.items()}
        pool.check_room(sum(new.values()) + self.working_bytes, "The statement")
        bindings: list[Binding | None] = [None] * len(arrays)
        for number in self.local:
            bindings[number] = LocalValues(arrays[number].on_host())
        for number, home in self.homes.items():
            bindings[number] = arrays[number].store(home, overwritten=number in self.replaced)
        execution.run_on_stores(self.program, bindings, tune)

    def _run_directly(self, replay: Replay, arrays: Sequence[Contents], tune: int) -> None:
        program, (reads, writes, is_large) = self.program, self._accesses
        if is_large:
            self._check_room(arrays)
        addresses = [0] * len(program.buffers)
        for number in reads:
            addresses[number] = arrays[number].address(Mode.READ)
        # A target that is also read may move to new memory, and the old must last until the end.
        kept = [arrays[number].host for number in reads]
        for number, mode in writes:
            addresses[number] = arrays[number].address(mode)
        for number in program.scratch:
            buffer = program.buffers[number]
            scratch, addresses[number] = recycling.empty(buffer.shape, buffer.dtype)
            kept.append(scratch)

        def tiles() -> list[Tile | None]:
            known: dict[int, Any] = {n: arrays[n] for n in (*self.local, *self.homes)}
            known |= {number: program.buffers[number] for number in program.scratch}
            return [known.get(n) and _tile(known[n], at) for n, at in enumerate(addresses)]

        key: list[Any] = [(arrays[n].strides, addresses[n] % STREAM_ALIGNMENT) for n, _ in writes]
        key += [arrays[number].strides for number in reads]
        replay.phases(program.launches, tuple(key), tiles, tune).run(addresses)

    @cached_property
    def _accesses(self) -> tuple[list[int], list[tuple[int, Mode]], bool]:
        """The buffers that it only reads, those that it writes, and whether they may not fit."""
        regions = (region for launch in self.program.launches for region in launch.regions)
        written = {region.buffer for region in regions if region.mode is not Mode.READ}
        reads = [number for number in (*self.local, *self.homes) if number not in written]
        modes = [(n, Mode.WRITE if n in self.replaced else Mode.UPDATE) for n in self.homes]
        is_large = sum(buffer.nbytes for buffer in self.program.buffers) > _SURE_TO_FIT
        return reads, [one for one in modes if one[0] in written], is_large

    def _check_room(self, arrays: Sequence[Contents]) -> None:
        new = {id(x): x for x in (arrays[number] for number in self.homes) if x.unallocated_bytes()}
        stored = sum(x.unallocated_bytes() for x in new.values() if not x.stays_on_host)
        if stored:
            pool.check_room(stored + self.working_bytes, "The statement")
        else:
            unmade = sum(x.unallocated_bytes() for x in new.values() if x.host is None)
            pool.check_result(unmade + self.working_bytes, "The statement")


def _tile(buffer: Any, address: int) -> Tile:
    shape, strides = buffer.shape or (1,), getattr(buffer, "strides", None)
    strides = strides or c_strides(shape, buffer.dtype.itemsize)
    return Tile(
        Located(address % STREAM_ALIGNMENT, shape, strides, buffer.dtype), (0,) * len(shape)
    )


@lru_cache(maxsize=256)
def lowered(nest: Nest, hardware: Hardware) -> Lowered:
    """Of a nest with no sparse tensor."""
    gpus.check(kind_of(nest), hardware, nest.method)
    plan, device, program, gpu_bytes, _ = lowering_of(nest, hardware)
    gpus.check_fits(gpu_bytes, hardware)
    return Lowered.of(plan, device, program)


class FixedKernel:
    """For a nest with no sparse tensor, which has one program whatever its tensors hold."""

    def __init__(self, nest: Nest, hardware: Hardware, tune: int) -> None:
        self._nest, self._tune = nest, tune
        self._lowered, self._is_agreed = lowered(nest, hardware), hardware.ranks == 1

    def __call__(self, *contents: Contents) -> None:
        if not self._is_agreed and self._lowered.homes:
            check_agreed(self._nest)
            self._is_agreed = True
        self._lowered.run(contents, self._tune)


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
