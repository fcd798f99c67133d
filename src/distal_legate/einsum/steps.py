"""Turns a problem's order of products into statements: one for each product, or one for all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from distal_legate.compiler.automatic.estimates import Estimator
from distal_legate.compiler.automatic.scheduler import automatic
from distal_legate.compiler.schedule import Schedule
from distal_legate.einsum.problem import Problem
from distal_legate.notation.binding import bind
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.expression import Access
from distal_legate.notation.formats import Format
from distal_legate.notation.index import Index
from distal_legate.notation.inheritance import product_symmetry
from distal_legate.notation.machine import Machine
from distal_legate.notation.symmetry import Symmetry
from distal_legate.runtime import config
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.paths import follow
from distal_legate.scheduling.relations import Split
from distal_legate.scheduling.temporaries import pair_up, unused_names
from distal_legate.storage.packed.arrangement import is_arranged

Labels = tuple[int, ...]

#: Operands in one statement, and in one whose intermediates would not fit in memory otherwise.
#: Slicing a longer chain reads its large operands again for each slice, which costs more.
_MOST_FUSED, _MOST_SLICED = 3, 64
#: A chain is one statement unless its points would then repeat more than this much of its work.
_REPEATED_WORK = 1.1


@dataclass(frozen=True, eq=False)
class Placeholder:
    """A tensor as far as planning goes."""

    shape: tuple[int, ...]
    dtype: DType
    distribution: Distribution | None = None
    name: str | None = None
    format: Format | None = None
    symmetry: Symmetry = ()


def schedules_of(
    problem: Problem,
    operands: Sequence[Any],
    result: Any,
    machine: Machine | None,
    intermediate: Callable[..., Any],
) -> list[Schedule]:
    """In order. `intermediate(shape, dtype, name=)` makes the tensors that pass between them."""
    accesses = [access_of(problem, *pair) for pair in zip(operands, problem.inputs, strict=True)]
    target = access_of(problem, result, problem.output)
    if len(problem.path) == 1:
        return [automatic(product_of(problem, target, accesses), machine)]
    steps = list(follow(problem.inputs, problem.output, problem.path))
    largest = max(math.prod(problem.sizes[n] for n in step.kept) for step in steps[:-1])
    stepwise = in_steps(problem, operands)
    must_slice = largest * stepwise.dtype.itemsize > config.hardware().memory / 4
    if any(map(is_arranged, (*operands, result))):
        # One statement shows the whole of the result's symmetry, and keeps intermediates in blocks.
        if must_slice or result.symmetry:
            return [automatic(product_of(problem, target, accesses), machine)]
    elif len(operands) <= (_MOST_SLICED if must_slice else _MOST_FUSED):
        fused = automatic(_fused(problem, target, accesses), machine)
        estimator = Estimator(fused.nest.statement)
        if must_slice or _flops(fused, estimator) <= _REPEATED_WORK * estimator.flops({}):
            return [fused]

    labels, schedules = list(problem.inputs), []
    for number, step in enumerate(steps, start=1):
        factors = [accesses.pop(at) for at in step.positions][::-1]
        sources = [labels.pop(at) for at in step.positions]
        into = target
        if number < len(steps):
            # Laid out like its largest factor, so that both are walked in runs.
            sources.sort(key=lambda term: -math.prod(problem.sizes[n] for n in term))
            labels.append(
                tuple(dict.fromkeys(n for term in sources for n in term if n in step.kept))
            )
            shape = tuple(problem.sizes[label] for label in labels[-1])
            into = access_of(
                problem, intermediate(shape, stepwise.dtype, name=f"T{number}"), labels[-1]
            )
            accesses.append(into)
        schedules.append(automatic(product_of(stepwise, into, factors), machine))
    return schedules


def in_steps(problem: Problem, operands: Sequence[Any]) -> Problem:
    """Intermediates of float16 would overflow, where NumPy's single loop does not."""
    rounds_operands = not all(np.can_cast(operand.dtype, problem.dtype) for operand in operands)
    return problem if rounds_operands else replace(problem, dtype=working_dtype(problem.dtype))


def symmetry_of(problem: Problem, operands: Sequence[Any]) -> Symmetry:
    """What a new result inherits from packed operands."""
    if not any(operand.symmetry for operand in operands):
        return ()
    result = Placeholder(tuple(problem.sizes[label] for label in problem.output), problem.dtype)
    accesses = [access_of(problem, *pair) for pair in zip(operands, problem.inputs, strict=True)]
    product = product_of(problem, access_of(problem, result, problem.output), accesses)
    return product_symmetry(product.nest.statement)


def access_of(problem: Problem, tensor: Any, labels: Labels) -> Access:
    return Access(tensor, tuple(Index(problem.names[label]) for label in labels))


def product_of(problem: Problem, target: Access, factors: Sequence[Any]) -> Schedule:
    statement, tensors = bind(target, reduce(mul, factors), problem.dtype)
    return Schedule(Nest.of(statement), tensors)


def _fused(problem: Problem, target: Access, factors: Sequence[Access]) -> Schedule:
    """The whole chain with its intermediates as temporaries, which then stay in the cache."""
    whole = product_of(problem, target, factors)
    statement = whole.nest.statement
    names, kept = unused_names(statement), statement.target.indices
    terms = tuple(pair_up(term, kept, problem.path, names) for term in statement.terms)
    return Schedule(Nest.of(replace(statement, terms=terms)), whole.tensors)


def _flops(schedule: Schedule, estimator: Estimator) -> int:
    """Over all points, if each were as busy as the busiest."""
    nest = schedule.nest
    splits = [r for r in nest.relations if isinstance(r, Split) and r.outer in nest.distributed]
    cuts = {
        index: math.prod(r.pieces for r in splits if r.outer in nest.descendants(index))
        for index in nest.statement.indices
    }
    return estimator.flops(cuts) * math.prod(nest.grid)
