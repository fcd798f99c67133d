"""Einsums with sparse operands: which products to fuse, and which results are sparse."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from distal_legate.auto import automatic
from distal_legate.creation import tensor
from distal_legate.einsum.binding import volume
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.steps import access_of, product_of
from distal_legate.notation.formats import CSC, CSR, Format, economical
from distal_legate.notation.machine import Machine
from distal_legate.runtime import access, execution
from distal_legate.runtime.sparse import Borrowed
from distal_legate.schedule import Schedule
from distal_legate.sparse_arrays import is_sparse_array
from distal_legate.sparse_tensor import SparseTensor
from distal_legate.tensor import Tensor

Labels = tuple[int, ...]

#: Storing and rereading a value of an intermediate takes as long as this many products.
_PRODUCTS_PER_VALUE = 8
#: A dense result is kept to this many elements for each product, or to this size.
_ELEMENTS_PER_PRODUCT, _ALWAYS_DENSE = 16, 1 << 24


class _Factor(NamedTuple):
    """An operand or an intermediate, as far as the order of products goes."""

    labels: Labels
    values: float
    #: The labels that it compresses, and its format, if it is sparse.
    sparse: frozenset[int]
    format: Format | None


def held(operands: Sequence[Any], may_borrow: bool) -> list[Tensor]:
    """Each different operand as a tensor. Borrowed arrays are read where they are."""
    may_borrow &= access.hardware().ranks == 1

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


def sparse_schedules(
    problem: Problem, tensors: Sequence[Tensor], out: Tensor | None, machine: Machine | None
) -> Iterator[Schedule]:
    """Yields each step's schedule. A step must run before the next is made from its pattern."""
    factors = [_factor(labels, x) for labels, x in zip(problem.inputs, tensors, strict=True)]
    accesses = [access_of(problem, *pair) for pair in zip(tensors, problem.inputs, strict=True)]
    for number, pair in enumerate(_pairs(problem, factors), start=1):
        product = _paired(problem, factors, pair)[0]
        into = access_of(problem, _tensor(problem, product, f"T{number}"), product.labels)
        yield automatic(product_of(problem, into, [accesses[at] for at in pair]), machine)
        factors = [*(f for at, f in enumerate(factors) if at not in pair), product]
        accesses = [*(a for at, a in enumerate(accesses) if at not in pair), into]
    if out is None:
        out = _tensor(problem, _product(problem, factors, problem.output)[0], None)
    yield automatic(product_of(problem, access_of(problem, out, problem.output), accesses), machine)


def contract_sparse(
    problem: Problem,
    operands: Sequence[Any],
    out: Tensor | None,
    machine: Machine | None,
    *,
    may_borrow: bool = False,
) -> Tensor:
    """With `may_borrow` it blocks, and the result may share an operand's own arrays."""
    for schedule in sparse_schedules(problem, held(operands, may_borrow), out, machine):
        schedule.compile()()
    if may_borrow:
        execution.wait()
    result: Tensor = schedule.tensors[0]
    return result


def _factor(labels: Labels, x: Tensor) -> _Factor:
    return _Factor(labels, x.nnz, frozenset(labels if x.format else ()), x.format)


def _tensor(problem: Problem, factor: _Factor, name: str | None) -> Tensor:
    shape = tuple(problem.sizes[label] for label in factor.labels)
    if factor.format is None:
        return Tensor(shape, problem.dtype, None, name)
    return SparseTensor(shape, problem.dtype, factor.format, None, name)


def _product(problem: Problem, factors: Sequence[_Factor], kept: Labels) -> tuple[_Factor, float]:
    """The result and the number of products, if the patterns are independent."""
    labels = {label for factor in factors for label in factor.labels} | set(kept)
    sizes = [max(volume(problem, set(factor.labels)), 1) for factor in factors]
    logs = [
        math.log(min(max(f.values, 1), n)) - math.log(n)
        for f, n in zip(factors, sizes, strict=True)
    ]
    work = math.exp(min(sum(logs) + math.log(max(volume(problem, labels), 1)), 700))
    # Every stored value is looked at, however few of them meet.
    work = max(work, *(factor.values for factor in factors))
    size, sparse = volume(problem, kept), frozenset(kept) & {n for f in factors for n in f.sparse}
    is_sparse = (
        len(sparse) > 1
        or (sparse and all(factor.format for factor in factors))
        or (sparse and size > max(_ELEMENTS_PER_PRODUCT * work, _ALWAYS_DENSE))
        or any(sparse and factor.sparse == sparse for factor in factors)
    )
    if not is_sparse:
        return _Factor(kept, size, frozenset(), None), work
    shape, values = tuple(problem.sizes[label] for label in kept), min(work, size)
    alike = [f.format for f in factors if f.format and f.labels == kept]
    alike += [f.format for f in factors if f.format == CSR and f.labels[:1] == kept[:1]]
    alike += [f.format for f in factors if f.format == CSC and f.labels[1:] == kept[1:]]
    fitting = (one for one in alike if one.is_open or len(one.levels) == len(kept))
    return _Factor(kept, values, sparse, next(fitting, economical(shape, values))), work


def _paired(
    problem: Problem, factors: Sequence[_Factor], pair: tuple[int, ...]
) -> tuple[_Factor, float]:
    rest = {n for at, factor in enumerate(factors) if at not in pair for n in factor.labels}
    two = sorted((factors[at] for at in pair), key=lambda factor: not factor.format)
    labels = dict.fromkeys(n for factor in two for n in factor.labels)
    kept = tuple(label for label in labels if label in rest or label in problem.output)
    product, work = _product(problem, two, kept)
    return product, work + _PRODUCTS_PER_VALUE * product.values


def _pairs(problem: Problem, factors: Sequence[_Factor]) -> list[tuple[int, ...]]:
    """The cheapest pair each time, for as long as that beats one statement for all the rest."""
    pairs: list[tuple[int, ...]] = []
    spent, totals = 0.0, [_product(problem, factors, problem.output)[1]]
    while len(factors) > 2:
        options = {p: _paired(problem, factors, p) for p in combinations(range(len(factors)), 2)}
        pairs.append(pair := min(options, key=lambda pair: options[pair][1]))
        factors = [*(f for at, f in enumerate(factors) if at not in pair), options[pair][0]]
        spent += options[pair][1]
        totals.append(spent + _product(problem, factors, problem.output)[1])
    return pairs[: totals.index(min(totals))]
