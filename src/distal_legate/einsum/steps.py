"""Turns a problem's order of products into statements: one for each product, or one for all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from distal_legate.compiler.automatic.estimates import Estimator
from distal_legate.compiler.automatic.scheduler import scheduled_for
from distal_legate.compiler.graph.templates import Placeholder
from distal_legate.compiler.schedule import Schedule
from distal_legate.einsum.binding import volume
from distal_legate.einsum.problem import Problem
from distal_legate.notation.binding import bind
from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.expression import Access, Expression
from distal_legate.notation.index import Index
from distal_legate.notation.inheritance import product_symmetry
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import Statement
from distal_legate.notation.symmetry import Symmetry
from distal_legate.runtime import config, direct
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.paths import Path, follow
from distal_legate.scheduling.relations import Split
from distal_legate.scheduling.temporaries import pair_up, unused_names
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.packed.arrangement import is_arranged

Labels = tuple[int, ...]

#: Operands in one statement, and in one whose intermediates would not fit in memory otherwise.
#: Slicing a longer chain reads its large operands again for each slice, which costs more.
_MOST_FUSED, _MOST_SLICED = 3, 64
_CACHED_ELEMENTS = 1 << 16
#: A chain is one statement unless its points would then repeat more than this much of its work.
_REPEATED_WORK = 1.1


class Product(NamedTuple):
    """A statement of one term."""

    left: Access
    right: Expression
    dtype: DType
    #: The order of its factors, if their intermediates are temporaries that stay in the cache.
    path: Path | None = None

    def paired(self, statement: Statement) -> Statement:
        if self.path is None:
            return statement
        names, kept = unused_names(statement), statement.target.indices
        terms = tuple(pair_up(term, kept, self.path, names) for term in statement.terms)
        return replace(statement, terms=terms)

    def schedule(self, machine: Machine | None, hardware: Hardware | None = None) -> Schedule:
        statement, tensors = bind(self.left, self.right, self.dtype)
        start = Schedule(Nest.of(self.paired(statement)), tensors)
        return scheduled_for(start, hardware or hardware_for(machine), machine)


def hardware_for(machine: Machine | None, *, may_use_gpus: bool = True) -> Hardware:
    hardware = config.hardware()
    is_direct = machine is None and direct.is_possible() and not (hardware.gpus and may_use_gpus)
    return hardware.direct if is_direct else hardware


def is_one_statement(problem: Problem) -> bool:
    """For arrays."""
    shapes = (tuple(problem.sizes[n] for n in term) for term in (problem.output, *problem.inputs))
    result, *operands = (Placeholder(shape, problem.dtype) for shape in shapes)
    hardware = hardware_for(None, may_use_gpus=False)
    return len(_products(problem, operands, result, None, Placeholder, hardware)) == 1


def schedules_of(
    problem: Problem,
    operands: Sequence[Any],
    result: Any,
    machine: Machine | None,
    intermediate: Callable[..., Any],
    hardware: Hardware | None = None,
) -> list[Schedule]:
    products = _products(problem, operands, result, machine, intermediate, hardware)
    return [product.schedule(machine, hardware) for product in products]


def _products(
    problem: Problem,
    operands: Sequence[Any],
    result: Any,
    machine: Machine | None,
    intermediate: Callable[..., Any],
    hardware: Hardware | None,
) -> list[Product]:
    """A short chain is one statement, if that repeats little. Nothing else would fuse it."""

    def is_better_whole(chain: Product) -> bool:
        return _repetition(chain.schedule(machine, hardware).nest) <= _REPEATED_WORK

    return products_of(problem, operands, result, intermediate, is_better_whole)


def products_of(
    problem: Problem,
    operands: Sequence[Any],
    result: Any,
    intermediate: Callable[..., Any],
    is_better_whole: Callable[[Product], bool] = lambda _: False,
) -> list[Product]:
    """In order. `intermediate(shape, dtype, name=)` makes the tensors that pass between them."""
    accesses = [access_of(problem, *pair) for pair in zip(operands, problem.inputs, strict=True)]
    target = access_of(problem, result, problem.output)
    if len(problem.path) == 1:
        return [product_of(problem, target, accesses)]
    steps = list(follow(problem.inputs, problem.output, problem.path))
    largest = max(math.prod(problem.sizes[n] for n in step.kept) for step in steps[:-1])
    stepwise = in_steps(problem, operands)
    must_slice = largest * stepwise.dtype.itemsize > config.hardware().memory / 4
    if any(map(is_arranged, (*operands, result))):
        # One statement shows the whole of the result's symmetry, and keeps intermediates in blocks.
        if must_slice or result.symmetry:
            return [product_of(problem, target, accesses)]
    elif len(operands) <= (_MOST_SLICED if must_slice or _has_batch(problem) else _MOST_FUSED):
        fused = product_of(problem, target, accesses)._replace(path=problem.path)
        if must_slice or is_better_whole(fused):
            return [fused]

    labels, products = list(problem.inputs), []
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
        products.append(product_of(stepwise, into, factors))
    return products


def _has_batch(problem: Problem) -> bool:
    """Whether slices of one label keep all intermediates in the cache, and read little again."""
    steps = list(follow(problem.inputs, problem.output, problem.path))
    for label in frozenset.intersection(*(step.kept for step in steps)):
        lacking = sum(volume(problem, term) for term in problem.inputs if label not in term)
        largest = max(volume(problem, step.kept) for step in steps)
        if largest > _CACHED_ELEMENTS >= lacking + largest / max(problem.sizes[label], 1):
            return True
    return False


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
    return product_symmetry(bind(*product[:3])[0])


def access_of(problem: Problem, tensor: Any, labels: Labels) -> Access:
    return Access(tensor, tuple(Index(problem.names[label]) for label in labels))


def product_of(problem: Problem, target: Access, factors: Sequence[Any]) -> Product:
    return Product(target, reduce(mul, factors), problem.dtype)


def _repetition(nest: Nest) -> float:
    """The flops over all points, if each were as busy as the busiest, for each that is needed."""
    estimator = Estimator(nest.statement)
    splits = [r for r in nest.relations if isinstance(r, Split) and r.outer in nest.distributed]
    cuts = {
        index: math.prod(r.pieces for r in splits if r.outer in nest.descendants(index))
        for index in nest.statement.indices
    }
    return estimator.flops(cuts) * math.prod(nest.grid) / estimator.flops({})
