"""Runs a problem's statements, on the caller's arrays or on tensors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from distal_legate.compiler.kernel import lowered
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.steps import Placeholder, schedules_of, symmetry_of
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.machine import Machine
from distal_legate.planning.launches import Program
from distal_legate.runtime import config, execution, gpus
from distal_legate.storage.hardware import Hardware
from distal_legate.tensor.creation import tensor, zeros
from distal_legate.tensor.tensor import Tensor


def contract_tensors(
    problem: Problem, tensors: Sequence[Tensor], out: Tensor | None, machine: Machine | None
) -> Tensor:
    """Launches and returns."""
    if machine is not None:
        gpus.check(machine.kind, config.hardware())
    if out is None:
        shape = [problem.sizes[label] for label in problem.output]
        out = zeros(shape, problem.dtype, symmetry=symmetry_of(problem, tensors))
    schedules = schedules_of(problem, tensors, out, machine, zeros)[::-1]
    while schedules:  # each intermediate is dropped after its last use
        schedules.pop().compile()()
    return out


def contract_arrays(
    problem: Problem, arrays: Sequence[Array], out: Array, machine: Machine | None
) -> None:
    """Blocks. `out` has the problem's dtype, and overlaps nothing."""
    hardware = config.hardware()
    if hardware.ranks > 1 or hardware.prefers_gpus(machine.kind if machine else None):
        tensors = {id(array): tensor(array) for array in {id(a): a for a in arrays}.values()}
        out[...] = contract_tensors(
            problem, [tensors[id(a)] for a in arrays], None, machine
        ).numpy()
        return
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
