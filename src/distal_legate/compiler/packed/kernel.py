"""Costs and runs a schedule that has packed or cyclic tensors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

from distal_legate.compiler.kernel import DenseKernel, Kernel
from distal_legate.compiler.packed.checking import checked_cost, needs_check, run_checked
from distal_legate.compiler.packed.launching import program_of
from distal_legate.notation.statement import TARGET
from distal_legate.planning.cost import Cost, cost_of
from distal_legate.planning.footprint import working_bytes
from distal_legate.planning.launches import Program
from distal_legate.planning.network import Network
from distal_legate.planning.packed.frames import Frame, frame_of, with_bundles
from distal_legate.planning.packed.plan import plan_of
from distal_legate.planning.plan import lower
from distal_legate.runtime import access, agreement, config, execution
from distal_legate.runtime.binding import stores_of
from distal_legate.runtime.contents import Contents
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.printing import schedule_text
from distal_legate.storage.hardware import Hardware


def arranged_cost(nest: Nest, network: Network) -> Cost:
    if needs_check(nest.statement, nest.method):
        return checked_cost(nest, partial(_frame_cost, network=network))
    return _frame_cost(with_bundles(nest), network)


def _frame_cost(nest: Nest, network: Network) -> Cost:
    if (frame := frame_of(nest)).is_direct:
        return cost_of(lower(frame.nest), network)
    planned = plan_of(frame)
    found = cost_of(planned.plan, network)
    return replace(found, peak_bytes=found.peak_bytes + round(planned.unpacking_bytes().max()))


def arranged_kernel(nest: Nest, tune: int) -> Kernel:
    if not needs_check(nest.statement, nest.method):
        return _kernel(with_bundles(nest), tune)

    def run(part: Nest, tensors: Sequence[Any]) -> None:
        _kernel(part, tune)(*(tensor.contents for tensor in tensors))

    return lambda *contents: run_checked(nest, [SimpleNamespace(contents=x) for x in contents], run)


def _kernel(nest: Nest, tune: int) -> Kernel:
    frame = frame_of(nest)
    return DenseKernel(frame.nest, tune) if frame.is_direct else _BlockKernel(nest, frame, tune)


class _BlockKernel:
    def __init__(self, nest: Nest, frame: Frame, tune: int) -> None:
        hardware = config.hardware()
        self._nest, self._frame, self._tune = nest, frame, tune
        self._program, self._working_bytes = _lowered(frame, hardware, tune)
        self._homes = plan_of(frame, hardware.processors).plan.homes
        regions = (region for launch in self._program.launches for region in launch.regions)
        used = {region.buffer for region in regions if region.boxes.volumes.any()}
        self._slots = used.intersection(range(len(nest.statement.operands)))
        self._is_agreed = hardware.ranks == 1

    def __call__(self, *contents: Contents) -> None:
        if not self._slots:
            return
        access.legate()
        statement = self._nest.statement
        if not self._is_agreed:
            description = (schedule_text(self._nest), statement.operands)
            agreement.check_same(f"The statement {statement}", description)
            self._is_agreed = True
        arrays = {slot: (contents[slot], self._homes[slot]) for slot in self._slots}
        replaced = [TARGET] * (self._frame.overwrites and statement.snapshot is None)
        stores = stores_of(arrays, len(self._homes), replaced, self._working_bytes)
        # A region with no values in it still needs a binding.
        stores = [store or stores[TARGET] for store in stores]
        execution.run_on_stores(self._program, stores, self._tune)


@lru_cache(maxsize=256)
def _lowered(frame: Frame, hardware: Hardware, tune: int) -> tuple[Program, int]:
    planned = plan_of(frame, hardware.processors)
    program = program_of(planned, hardware, tune)
    working = program.scratch_bytes // hardware.ranks
    if hardware.ranks > 1 and program.launches:
        working = max(working, int(working_bytes(planned.plan).max()))
    return program, working
