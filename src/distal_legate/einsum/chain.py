"""Runs a problem's statements, on the caller's arrays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from distal_legate.compiler.graph.templates import Placeholder
from distal_legate.compiler.kernel import lowered
from distal_legate.einsum.on_tensors import contract_tensors
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.steps import schedules_of
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.machine import Machine
from distal_legate.options import settings
from distal_legate.planning.launches import Program
from distal_legate.runtime import access, config, execution, startup
from distal_legate.storage.hardware import Hardware
from distal_legate.tensor.creation import tensor


def contract_arrays(
    problem: Problem, arrays: Sequence[Array], out: Array, machine: Machine | None
) -> None:
    """Blocks. `out` has the problem's dtype, and overlaps nothing."""
    hardware = config.hardware()
    is_on_gpus = hardware.prefers_gpus(machine.kind if machine else None) and access.available()
    if hardware.ranks > 1 or is_on_gpus:
        tensors = {id(array): tensor(array) for array in {id(a): a for a in arrays}.values()}
        out[...] = contract_tensors(
            problem, [tensors[id(a)] for a in arrays], None, machine
        ).numpy()
        return
    if (machine is not None or settings().delegate_below is not None) and access.available():
        startup.start()  # its cores are asked for, however little the work
    given = (out, *arrays)
    layouts = tuple((array.dtype, array.strides) for array in given)
    slots, orders, programs = _programs(problem, layouts, machine, hardware)
    values = {
        slot: array.transpose(order)
        for slot, array, order in zip(slots, given, orders, strict=True)
    }
    for program, (target, *sources) in programs:
        if target not in values:
            values[target] = np.empty(target.shape, target.dtype)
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
