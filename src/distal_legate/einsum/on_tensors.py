"""Contractions of dense tensors."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from distal_legate.compiler.graph.eager import is_tiny
from distal_legate.compiler.graph.templates import Template
from distal_legate.einsum.binding import result_shape
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.repeats import Shortcut, key_of
from distal_legate.einsum.sparse import is_one_dense_product
from distal_legate.einsum.steps import products_of, schedules_of, symmetry_of
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.notation.machine import Machine
from distal_legate.runtime import config, gpus
from distal_legate.tensor import statements
from distal_legate.tensor.base import Base, at_hand, holding, new_tensor
from distal_legate.tensor.creation import zeros

#: Each statement, with the places of its factors among the operands and the earlier results.
_Steps = list[tuple[Template, list[int]]]
_steps: dict[Hashable, _Steps] = {}


def on_tensors(
    problem: Problem, work: float, tensors: Sequence[Any], by_numpy: Callable[[Any], Shortcut]
) -> Shortcut | None:
    """For a new result from tensors like these, or None unless their signatures settle the steps.

    `by_numpy` gives the same call on arrays.
    """
    if not all(isinstance(x, Base) for x in tensors):
        return None
    is_settled = is_one_dense_product(problem, [x.format for x in tensors])
    if not _are_plain([x for x in tensors if not (is_settled and x.format)], None):
        return None
    is_eager = is_tiny(work) and not any(x.signature.base.distribution or x.format for x in tensors)
    steps: _Steps = []
    on_numpy: Shortcut | None = None

    def shortcut(*operands: Any) -> Any:
        nonlocal steps, on_numpy
        if is_eager:
            arrays = list(map(at_hand, operands))
            if all([array is not None for array in arrays]):  # noqa: C419 (it is quicker)
                on_numpy = on_numpy or by_numpy(arrays)
                return holding(quietly(on_numpy, *arrays))
        steps = steps or _steps_of(problem, operands, None)
        return _recorded(steps, operands, None)

    return shortcut


def contract_tensors(
    problem: Problem, tensors: Sequence[Any], out: Any, machine: Machine | None
) -> Any:
    """Records its statements, or with a machine, launches them."""
    if machine is None:
        return _recorded(_steps_of(problem, tensors, out), tensors, out)
    gpus.check_present(machine.kind, config.hardware())
    out = _result(problem, tensors) if out is None else out
    schedules = schedules_of(problem, tensors, out, machine, zeros)[::-1]
    while schedules:  # each intermediate is dropped after its last use
        schedules.pop().compile()()
    return out


def _recorded(steps: _Steps, tensors: Sequence[Any], out: Any) -> Any:
    values = list(tensors)
    for template, places in steps:
        is_given = out is not None and places is steps[-1][1]
        values.append(out if is_given else new_tensor(template.result))
        statements.run(template, [values[at] for at in places], values[-1])
        for at in places:
            values[at] = values[at] if at < len(tensors) else None
    return values[-1]


def _steps_of(problem: Problem, tensors: Sequence[Any], out: Any) -> _Steps:
    is_plain = _are_plain(tensors, out)
    same = None if is_plain else tuple(statements.coincidences(tensors))
    key = key_of((problem, same, out is None), tensors if out is None else (*tensors, out))
    if key not in _steps:
        # A plain tensor that is given twice may be two tensors the next time.
        values = [statements.alias_of(x) if is_plain else x for x in tensors]
        steps, out = [], _result(problem, tensors) if out is None else out
        for product in products_of(problem, values, out, zeros):
            places = [
                next(n for n, x in enumerate(values) if x is f) for f in product.right.operands
            ]
            template = statements.template_for(*product[:3])
            steps.append((replace(template, statement=product.paired(template.statement)), places))
            values.append(product.left.tensor)
        statements.remember(_steps, key, steps)
        return steps
    return _steps[key]


def _result(problem: Problem, tensors: Sequence[Any]) -> Any:
    return zeros(result_shape(problem), problem.dtype, symmetry=symmetry_of(problem, tensors))


def _are_plain(tensors: Sequence[Any], out: Any) -> bool:
    return all(x.signature.is_plain for x in tensors) and (out is None or out.signature.is_plain)
