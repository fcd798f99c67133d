"""Runs a problem's statements, on the caller's arrays."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial

from distal_legate.compiler.addressed import Addressed
from distal_legate.compiler.graph.templates import Placeholder
from distal_legate.compiler.kernel import lowered
from distal_legate.einsum.delegation import repays_gpus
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
from distal_legate.tensor.creation import tensor, zeros
from distal_legate.tensor.tensor import Tensor

_cores = partial(hardware_for, may_use_gpus=False)


def contract_arrays(
    problem: Problem, arrays: Sequence[Array], out: Array, machine: Machine | None
) -> None:
    """Blocks. `out` has the problem's dtype, and overlaps nothing."""
    hardware, may_launch = config.hardware(), access.available()
    is_on_gpus = may_launch and (
        hardware.prefers_gpus(machine.kind, needs_cupy=False)
        if machine
        else repays_gpus(problem, hardware)
    )
    if hardware.ranks > 1 or is_on_gpus:
        _through_tensors(problem, arrays, out, machine, is_on_gpus=is_on_gpus)
        return
    if (machine is not None or settings().delegate_below is not None) and may_launch:
        startup.start()  # its cores are asked for, however little the work
    run = partial(_run, machine=machine)
    with nullcontext() if may_launch else no_forks():
        if machine is not None or not by_halves(problem, arrays, out, run):
            run(problem, arrays, out)


def _through_tensors(
    problem: Problem,
    arrays: Sequence[Array],
    out: Array,
    machine: Machine | None,
    *,
    is_on_gpus: bool,
) -> None:
    def copy_of(array: Array) -> Tensor:
        if not is_on_gpus:
            return tensor(array)
        new = zeros(array.shape, array.dtype)
        new.contents.upload_for_gpus(array)
        return new

    turned = arrays
    if config.rank_count() == 1:  # or the ranks' arrays might lie in different orders
        given = (out, *arrays)
        problem, orders = _in_memory_order(problem, [array.strides for array in given])
        out, *turned = (x.transpose(order) for x, order in zip(given, orders, strict=True))
    distinct = dict(zip(map(id, arrays), turned, strict=True))
    tensors = {key: copy_of(array) for key, array in distinct.items()}
    result = contract_tensors(problem, [tensors[id(a)] for a in arrays], None, machine)
    if (values := result.contents.download(out if out.flags.c_contiguous else None)) is not out:
        out[...] = values


def on_addresses(
    problem: Problem, arrays: Sequence[Array], strides: tuple[int, ...]
) -> Callable[[list[int]], None] | None:
    """For a new result with these strides, and operands laid out like these, if one program does.

    It takes the address of the result, and then those of the operands.
    """
    layouts = ((problem.dtype, strides), *((array.dtype, array.strides) for array in arrays))
    with no_forks():
        slots, orders, programs = _programs(problem, layouts, None, _cores(None))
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
    slots, orders, programs = _programs(problem, layouts, machine, _cores(machine))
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
    problem, orders = _in_memory_order(problem, [strides for _, strides in layouts])
    slots = [
        Placeholder(tuple(problem.sizes[label] for label in term), dtype)
        for term, (dtype, _) in zip((problem.output, *problem.inputs), layouts, strict=True)
    ]
    schedules = schedules_of(problem, slots[1:], slots[0], machine, Placeholder, hardware)
    return slots, orders, [(lowered(s.nest, hardware).program, s.tensors) for s in schedules]


def _in_memory_order(
    problem: Problem, strides: Sequence[tuple[int, ...]]
) -> tuple[Problem, list[list[int]]]:
    """The problem on the result and the operands in the order of memory, and those orders.

    The scheduler assumes that order, and a transfer needs it.
    """
    orders = [sorted(range(len(steps)), key=lambda axis: -abs(steps[axis])) for steps in strides]
    output, *inputs = (
        tuple(term[axis] for axis in order)
        for term, order in zip((problem.output, *problem.inputs), orders, strict=True)
    )
    return replace(problem, output=output, inputs=tuple(inputs)), orders
