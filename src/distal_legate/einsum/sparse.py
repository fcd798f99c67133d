"""Runs an einsum that has sparse operands, a statement at a time."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from distal_legate.compiler.graph.recording import values_of
from distal_legate.einsum.binding import volume
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.steps import Product, access_of, in_steps, product_of
from distal_legate.notation.formats import Format
from distal_legate.notation.machine import Machine
from distal_legate.runtime import config, tasks
from distal_legate.runtime.sparse import Borrowed
from distal_legate.scheduling.paths import (
    Factor,
    most_values,
    paired,
    result_of,
    sampled,
    sparse_steps,
)
from distal_legate.tensor import statements
from distal_legate.tensor.creation import tensor
from distal_legate.tensor.sparse import SparseTensor
from distal_legate.tensor.sparse_arrays import is_sparse_array
from distal_legate.tensor.tensor import Tensor


def held(operands: Sequence[Any], may_borrow: bool) -> list[Tensor]:
    """Each different operand as a tensor. Borrowed arrays are read where they are."""
    may_borrow &= config.hardware().ranks == 1

    def as_tensor(x: Any) -> Tensor:
        if isinstance(x, Tensor):
            return x
        if is_sparse_array(x):
            return SparseTensor.of(x, may_borrow=may_borrow)
        if may_borrow and isinstance(x, np.ndarray) and x.size:
            return Tensor.around(Borrowed.of(np.require(x, x.dtype.newbyteorder("="), ["C", "A"])))
        return tensor(x)

    tensors = {key: as_tensor(x) for key, x in {id(x): x for x in operands}.items()}
    return [tensors[id(x)] for x in operands]


def sparse_products(
    problem: Problem, tensors: Sequence[Tensor], out: Tensor | None
) -> Iterator[Product]:
    """Its statements, in order."""
    sizes, output, factors = problem.sizes, problem.output, _factors(problem, tensors)
    accesses = [access_of(problem, *pair) for pair in zip(tensors, problem.inputs, strict=True)]
    if out is None:  # from the operands, so that its kind does not depend on the order
        out = _tensor(problem, result_of(sizes, factors, output)[0], None)
    problem = in_steps(problem, tensors)
    room = most_values(config.hardware().memory, problem.dtype)
    steps = (
        problem.path[:-1] if problem.is_path_given else sparse_steps(sizes, output, factors, room)
    )
    for number, pair in enumerate(steps, start=1):
        product = paired(sizes, output, factors, pair)[0]
        into = access_of(problem, _tensor(problem, product, f"T{number}"), product.labels)
        yield product_of(problem, into, [accesses[at] for at in pair])
        factors = [*(f for at, f in enumerate(factors) if at not in pair), product]
        accesses = [*(a for at, a in enumerate(accesses) if at not in pair), into]
    yield product_of(problem, access_of(problem, out, problem.output), accesses)


def contract_sparse(
    problem: Problem,
    operands: Sequence[Any],
    out: Tensor | None,
    machine: Machine | None,
    *,
    may_borrow: bool = False,
) -> Tensor:
    """With `may_borrow` it blocks, and the result may share an operand's own arrays."""
    for product in sparse_products(problem, held(operands, may_borrow), out):
        if machine is None:
            statements.assign(*product[:3])
        else:  # a schedule follows the patterns, so each step runs before the next has one
            product.schedule(machine).compile()()
    result: Any = product.left.tensor
    if may_borrow:
        values_of(result.variable)
        if tasks.is_busy():
            tasks.finish()
    return result  # type: ignore[no-any-return]


def is_one_dense_product(problem: Problem, formats: Sequence[Format | None]) -> bool:
    """Whether a sparse operand and a dense one make one dense statement, whatever the pattern."""
    if len(problem.path) > 1 or sorted(map(bool, formats)) != [False, True]:
        return False
    emptiest = [
        Factor(labels, 0, frozenset(labels), format)
        if format
        else Factor(labels, volume(problem, labels))
        for labels, format in zip(problem.inputs, formats, strict=True)
    ]
    return result_of(problem.sizes, emptiest, problem.output)[0].format is None


def _factors(problem: Problem, tensors: Sequence[Any]) -> list[Factor]:
    factors = [
        Factor(labels, x.nnz, frozenset(labels if x.format else ()), x.format)
        for labels, x in zip(problem.inputs, tensors, strict=True)
    ]
    summary = cache(lambda pattern: pattern.summary())
    return sampled(
        problem.output,
        factors,
        lambda at, places: summary(tensors[at].operand().pattern).at(places),
    )


def _tensor(problem: Problem, factor: Factor, name: str | None) -> Tensor:
    shape = tuple(problem.sizes[label] for label in factor.labels)
    if factor.format is None:
        return Tensor(shape, problem.dtype, None, name)
    return SparseTensor(shape, problem.dtype, factor.format, None, name)
