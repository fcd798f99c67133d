"""Runs a problem's statements, on the caller's arrays."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial

from distal_legate.compiler.addressed import Addressed
from distal_legate.compiler.graph.templates import Placeholder
from distal_legate.compiler.kernel import lowered
from distal_legate.einsum.mirrored import by_halves
from distal_legate.einsum.on_tensors import contract_tensors
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.steps import hardware_for, schedules_of
from distal_legate.leaves.forking import no_forks
from distal_legate.leaves.llvm.located import Located
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import TARGET
from distal_legate.options import settings
from distal_legate.planning.launches import Program
from distal_legate.runtime import access, config, execution, recycling, startup
from distal_legate.storage.hardware import Hardware
from distal_legate.tensor.creation import tensor


def contract_arrays(
    problem: Problem, arrays: Sequence[Array], out: Array, machine: Machine | None
) -> None:
    """Blocks. `out` has the problem's dtype, and overlaps nothing."""
    hardware, may_launch = config.hardware(), access.available()
    is_on_gpus = may_launch and hardware.prefers_gpus(
        machine.kind if machine else None, needs_cupy=False
    )
    if hardware.ranks > 1 or is_on_gpus:
        tensors = {id(array): tensor(array) for array in {id(a): a for a in arrays}.values()}
        result = contract_tensors(problem, [tensors[id(a)] for a in arrays], None, machine)
        if (values := result.contents.download(out if out.flags.c_contiguous else None)) is not out:
            out[...] = values
        return
    if (machine is not None or settings().delegate_below is not None) and may_launch:
        startup.start()  # its cores are asked for, however little the work
    run = partial(_run, machine=machine)
    with nullcontext() if may_launch else no_forks():
        if machine is not None or not by_halves(problem, arrays, out, run):
            run(problem, arrays, out)


def on_addresses(
    problem: Problem, arrays: Sequence[Array], strides: tuple[int, ...]
) -> Callable[[list[int]], None] | None:
    """For a new result with these strides, and operands laid out like these, if one program does.

    It takes the address of the result, and then those of the operands.
    """
    layouts = ((problem.dtype, strides), *((array.dtype, array.strides) for array in arrays))
    with no_forks():
        slots, orders, programs = _programs(problem, layouts, None, hardware_for(None))
        if len(programs) > 1:
            return None
        ((program, used),) = programs
        places = [slots.index(slot) for slot in used]
        located = [
            Located(
                0,
                slots[at].shape,
                tuple(layouts[at][1][axis] for axis in orders[at]),
                slots[at].dtype,
            )
            for at in places
        ]
        addressed = Addressed(program, range(len(used)), {TARGET})
        phases = addressed.phases(located, [0] * len(program.buffers))
    scratch = program.buffers[len(used) :]

    def run(addresses: list[int]) -> None:
        own = [recycling.empty(buffer.shape, buffer.dtype) for buffer in scratch]
        phases.run([addresses[at] for at in places] + [start for _, start in own])

    return run


def _run(problem: Problem, arrays: Sequence[Array], out: Array, machine: Machine | None) -> None:
    given = (out, *arrays)
    layouts = tuple((array.dtype, array.strides) for array in given)
    slots, orders, programs = _programs(problem, layouts, machine, hardware_for(machine))
    values = {
        slot: array.transpose(order)
        for slot, array, order in zip(slots, given, orders, strict=True)
    }
    for program, (target, *sources) in programs:
        if target not in values:
            values[target] = recycling.empty(target.shape, target.dtype)[0]
        execution.run_on_arrays(program, [values[target], *map(values.pop, sources)])


@lru_cache(maxsize=512)
def _programs(
    problem: Problem,
    layouts: tuple[tuple[DType, tuple[int, ...]], ...],
    machine: Machine | None,
    hardware: Hardware,
) -> tuple[list[Placeholder], list[list[int]], list[tuple[Program, tuple[Placeholder, ...]]]]:
    """Each array is planned with its axes in the order of memory, which the scheduler assumes."""
    orders = [
        sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])) for _, strides in layouts
    ]
    terms = [
        tuple(term[axis] for axis in order)
        for term, order in zip((problem.output, *problem.inputs), orders, strict=True)
    ]
    slots = [
        Placeholder(tuple(problem.sizes[label] for label in term), dtype)
        for term, (dtype, _) in zip(terms, layouts, strict=True)
    ]
    problem = replace(problem, output=terms[0], inputs=tuple(terms[1:]))
    schedules = schedules_of(problem, slots[1:], slots[0], machine, Placeholder)
    return slots, orders, [(lowered(s.nest, hardware).program, s.tensors) for s in schedules]
