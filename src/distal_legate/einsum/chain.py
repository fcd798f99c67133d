"""Runs a problem's statements, on the caller's arrays or on tensors."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.compiler.graph.eager import is_tiny
from distal_legate.compiler.graph.templates import Placeholder, Template
from distal_legate.compiler.kernel import lowered
from distal_legate.einsum.binding import result_shape
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.steps import products_of, schedules_of, symmetry_of
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.machine import Machine
from distal_legate.options import settings
from distal_legate.planning.launches import Program
from distal_legate.runtime import access, config, execution, gpus, startup
from distal_legate.storage.hardware import Hardware
from distal_legate.tensor import statements
from distal_legate.tensor.base import at_hand, new_tensor
from distal_legate.tensor.creation import tensor, zeros
from distal_legate.tensor.tensor import Tensor

#: Each statement of a problem, with the places of its factors among the operands and its results.
_recorded: dict[Hashable, list[tuple[Template, list[int]]]] = {}


def contract_tensors(
    problem: Problem, tensors: Sequence[Tensor], out: Tensor | None, machine: Machine | None
) -> Any:
    """Records its statements, or with a machine, launches them."""
    if machine is not None:
        gpus.check(machine.kind, config.hardware())
        out = _result(problem, tensors) if out is None else out
        schedules = schedules_of(problem, tensors, out, machine, zeros)[::-1]
        while schedules:  # each intermediate is dropped after its last use
            schedules.pop().compile()()
        return out
    key: list[Any] = [problem, None if out is None else (out.signature, out.name)]
    for x in tensors:
        key += x.signature, x.name
    if not _are_plain(tensors, out):
        key += statements.coincidences(tensors)
    if (steps := _recorded.get(known := tuple(key))) is None:
        steps = _steps(problem, tensors, _result(problem, tensors) if out is None else out)
        statements.remember(_recorded, known, steps)
    values: list[Any] = list(tensors)
    for template, places in steps:
        is_last = places is steps[-1][1]
        factors = [values[at] for at in places]
        values.append(out if is_last and out is not None else new_tensor(template.result))
        statements.run(template, factors, values[-1])
        for at in places:
            values[at] = values[at] if at < len(tensors) else None
    return values[-1]


def tiny_arrays(operands: Sequence[Any], work: float) -> list[Array] | None:
    """The values of tensors and arrays, if NumPy is to do a call on them."""
    if not is_tiny(work):
        return None
    arrays = []
    for x in operands:
        array = x if type(x) is np.ndarray else None
        if isinstance(x, Tensor) and x.signature.is_plain and not x.signature.base.distribution:
            array = at_hand(x)
        if array is None:
            return None
        arrays.append(array)
    return arrays


def _result(problem: Problem, tensors: Sequence[Tensor]) -> Tensor:
    return zeros(result_shape(problem), problem.dtype, symmetry=symmetry_of(problem, tensors))


def _steps(
    problem: Problem, tensors: Sequence[Tensor], out: Tensor
) -> list[tuple[Template, list[int]]]:
    """A plain tensor that is given twice may be two tensors the next time."""
    values = [statements.alias_of(x) if _are_plain(tensors, out) else x for x in tensors]
    steps = []
    for product in products_of(problem, values, out, zeros):
        places = [next(n for n, x in enumerate(values) if x is f) for f in product.right.operands]
        template = statements.template_for(*product[:3])
        steps.append((replace(template, statement=product.paired(template.statement)), places))
        values.append(product.left.tensor)
    return steps


def _are_plain(tensors: Sequence[Tensor], out: Tensor | None) -> bool:
    return all(x.signature.is_plain for x in tensors) and (out is None or out.signature.is_plain)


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
