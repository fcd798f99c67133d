"""Runs an einsum of SciPy's and NumPy's arrays where they lie, in one memory, a step at a time."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.compiler.sparse.whole.entries import Entries, Labelled, index_dtype
from distal_legate.compiler.sparse.whole.products import chain_of, contracted, multiplied
from distal_legate.compiler.sparse.whole.regrouping import in_rows
from distal_legate.compiler.sparse.whole.scattering import scattered
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.repeats import Shortcut
from distal_legate.einsum.scipy_arrays import as_scipy, entries_of
from distal_legate.einsum.sparse import is_one_dense_product
from distal_legate.leaves.dense.conversion import unbroadcast
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.formats import CSC, Format, economical
from distal_legate.options import settings
from distal_legate.runtime import config, direct
from distal_legate.runtime.sparse.cores import UnsuitedError
from distal_legate.scheduling import paths
from distal_legate.scheduling.paths import Factor, Labels
from distal_legate.tensor.sparse_arrays import natural_format


def contract_in_place(problem: Problem, operands: Sequence[Any], *, is_dense: bool) -> Any:
    """A NumPy or SciPy array, or None if the call is to be planned on tensors.

    So is one with a bad index, which is named there.
    """
    if not _is_possible(problem):
        return None
    try:
        return _Contraction(problem, operands).result(is_dense)
    except UnsuitedError:
        return None


def in_place(
    problem: Problem, operands: Sequence[Any], order: str, in_general: Shortcut
) -> Shortcut | None:
    """For a sparse operand and a dense one like these, if their product is surely dense."""
    formats = [None if isinstance(x, np.ndarray) else natural_format(x) for x in operands]
    if not (_is_possible(problem) and is_one_dense_product(problem, formats)):
        return None
    at, output, dtype = int(formats[0] is None), problem.output, problem.dtype
    labels, others = problem.inputs[at][:: -1 if formats[at] is CSC else 1], problem.inputs[1 - at]

    def shortcut(*given: Any) -> Any:
        try:
            sparse = Labelled(labels, entries_of(given[at], dtype))
            dense = Labelled(others, _converted(given[1 - at], dtype))
            result = scattered(sparse, [dense], output, problem.sizes)
        except UnsuitedError:
            return in_general(*given)
        return in_order(result, order) if output else result[()]

    return shortcut


def in_order(result: Array, order: str) -> Array:
    return np.asarray(result, order="C") if order == "C" else result


def _is_possible(problem: Problem) -> bool:
    return settings().delegate_below != 0 and direct.is_possible() and _is_plain(problem)


@lru_cache(maxsize=1024)
def _is_plain(problem: Problem) -> bool:
    """With no diagonal, no empty axis, no label that only the output has, and no halves."""
    return (
        all(len({*labels}) == len(labels) for labels in problem.inputs)
        and {*problem.output} <= {label for labels in problem.inputs for label in labels}
        and all(problem.sizes)
        and problem.dtype != np.float16
    )


@lru_cache(maxsize=1024)
def _result_of(problem: Problem, counts: tuple[tuple[int, Format | None], ...]) -> Factor:
    return paths.result_of(problem.sizes, _factors(problem, counts), problem.output)[0]


def _factors(problem: Problem, counts: Sequence[tuple[int, Format | None]]) -> list[Factor]:
    return [
        Factor(labels, count, frozenset(labels if format else ()), format)
        for labels, (count, format) in zip(problem.inputs, counts, strict=True)
    ]


class _Contraction:
    def __init__(self, problem: Problem, operands: Sequence[Any]) -> None:
        self._problem, self._sizes = problem, problem.sizes
        self._held: list[Labelled] = []
        self._counts: list[tuple[int, Format | None]] = []
        self._given: dict[int, Entries] = {}
        for labels, x in zip(problem.inputs, operands, strict=True):
            if isinstance(x, np.ndarray):
                self._held.append(Labelled(labels, _converted(x, problem.dtype)))
                self._counts.append((x.size, None))
                continue
            if id(x) not in self._given:
                self._given[id(x)] = entries_of(x, problem.dtype)
            entries, format = self._given[id(x)], natural_format(x)
            self._held.append(Labelled(labels[::-1] if format is CSC else labels, entries))
            self._counts.append((entries.count, format))

    def result(self, is_dense: bool) -> Any:
        problem, output = self._problem, self._problem.output
        wanted = _result_of(problem, tuple(self._counts))
        format, held = None if is_dense else wanted.format, self._held
        if len(held) > 2 or (len(held) == 2 and _has_own_sums(problem)):
            held = self._in_steps()
        result = self._product(held, output, format)
        return result.array if format is None else as_scipy(result, output, format)

    def _in_steps(self) -> list[Labelled]:
        """The factors of the last product."""
        problem, sizes, output, held = self._problem, self._sizes, self._problem.output, self._held
        factors = _factors(problem, self._counts)
        if problem.is_path_given:
            steps = list(problem.path[:-1])
        elif _is_one_product(held, output):
            return held
        else:
            steps = list(paths.sparse_steps(sizes, output, factors, self._room()))
            if _joins_sparse(self._problem, factors, steps):  # else no crowded row matters
                factors = paths.sampled(output, factors, self._draw)
                steps = list(paths.sparse_steps(sizes, output, factors, self._room()))
        while steps or _needs_step(held, output):
            step = steps.pop(0) if steps else paths.cheapest_pair(sizes, output, factors)
            product = paths.paired(sizes, output, factors, step)[0]
            if product.values > self._room():
                raise UnsuitedError
            made = self._product([held[at] for at in step], product.labels, product.format)
            product = product._replace(values=made.array.count) if made.is_sparse else product
            factors = [*(one for at, one in enumerate(factors) if at not in step), product]
            held = [*(one for at, one in enumerate(held) if at not in step), made]
        return held

    def _room(self) -> float:
        return paths.most_values(config.hardware().memory, self._problem.dtype)

    def _draw(self, number: int, positions: Array) -> Array:
        labels, entries = self._held[number]
        columns = [column[positions] for column in entries.columns]
        if (pos := entries.pos) is not None:
            columns.insert(0, pos.searchsorted(positions.astype(pos.dtype), "right") - 1)
        return np.array([columns[labels.index(label)] for label in self._problem.inputs[number]])

    def _product(self, held: Sequence[Labelled], kept: Labels, format: Format | None) -> Labelled:
        """A dense one has its axes in the order of `kept`."""
        sparse, dense = [x for x in held if x.is_sparse], [x for x in held if not x.is_sparse]
        if not sparse:
            if format:
                raise UnsuitedError
            return Labelled(kept, _converted(_dense_product(dense, kept), self._problem.dtype))
        if len(sparse) > 1:
            made = _of_sparse(held, kept[::-1] if format == CSC else kept)
            is_done = format and len(made.labels) == len(kept)
            return made if is_done else self._product([made], kept, format)
        if not format:
            return Labelled(kept, scattered(sparse[0], dense, kept, self._sizes))
        if len(kept) == 1 and kept[0] in sparse[0].labels:
            return Labelled(kept, self._vector(sparse[0], dense, kept))
        if len(kept) != 2 or {*kept} != {*sparse[0].labels}:
            raise UnsuitedError
        stored = kept[::-1] if format == CSC else kept
        pattern = Labelled(stored, in_rows(sparse[0], stored[:1], stored[1:]).canonical())
        values = scattered(pattern, dense, stored, self._sizes, keeps_pattern=True)
        pos, (crd,) = pattern.array.pos, pattern.array.columns
        if pattern.array in self._given.values():
            pos, crd = pos.copy(), crd.copy()
        return Labelled(stored, Entries(pattern.array.shape, pos, [crd], values, is_sound=True))

    def _vector(self, sparse: Labelled, dense: Sequence[Labelled], kept: Labels) -> Entries:
        """Computed as a dense one. It has the coordinates at which the factor has entries."""
        entries, axis = sparse.array, sparse.labels.index(kept[0])
        shape = (size := entries.shape[axis],)
        if not economical((size, 1), entries.count).levels[0].is_full:
            raise UnsuitedError
        values, kind = scattered(sparse, dense, kept, self._sizes), index_dtype(size)
        if entries.pos is not None and not axis:
            is_stored = entries.pos[1:] != entries.pos[:-1]
        elif not (is_stored := values != 0).all():
            is_stored[entries.columns[axis - len(entries.shape)]] = True
        if is_stored.all():
            crd = np.arange(size, dtype=kind)
        else:
            places = np.flatnonzero(is_stored)
            crd, values = places.astype(kind), values[places]
        return Entries(shape, None, [crd], values, is_sound=True, is_sorted=True)


def _of_sparse(held: Sequence[Labelled], kept: Labels) -> Labelled:
    """A product with several sparse factors. It may have a mask's labels, of which to sum some."""
    if order := _order_of(held, kept):
        return Labelled((order[0], order[-1]), multiplied(held, order, _matmul))
    if len(held) != 2 or not kept:
        raise UnsuitedError
    return Labelled(kept, contracted(held[0], held[1], kept, _matmul))


def _order_of(held: Sequence[Labelled], kept: Labels) -> Labels | None:
    """The chain of the sparse factors, if the dense ones have no other labels."""
    sparse = [one.labels for one in held if one.is_sparse]
    masks = (labels for labels in sparse if len(labels) == 2 and {*kept} < {*labels})
    for ends in [kept] if len(kept) == 2 else masks:
        order = chain_of(sparse, *ends)
        if order and all({*one.labels} <= {*order} for one in held):
            return order
    return None


def _is_one_product(held: Sequence[Labelled], kept: Labels) -> bool:
    """Whether several sparse factors are a short chain, or a long one with nothing else."""
    count = sum(one.is_sparse for one in held)
    order = _order_of(held, kept) if count > 1 else None
    return order is not None and (len(order) < 4 or len(order) > len(held))


def _needs_step(held: Sequence[Labelled], kept: Labels) -> bool:
    has_several = sum(one.is_sparse for one in held) > 1
    return has_several and len(held) > 2 and not _is_one_product(held, kept)


def _joins_sparse(problem: Problem, factors: Sequence[Factor], steps: Sequence[Labels]) -> bool:
    """Whether a step, or the product that they leave, has several sparse factors."""
    for step in steps:
        if sum(bool(factors[at].format) for at in step) > 1:
            return True
        product = paths.paired(problem.sizes, problem.output, factors, step)[0]
        factors = [*(one for at, one in enumerate(factors) if at not in step), product]
    return sum(bool(one.format) for one in factors) > 1


@lru_cache(maxsize=1024)
def _has_own_sums(problem: Problem) -> bool:
    first, second = problem.inputs
    return not {*first} ^ {*second} <= {*problem.output}


def _converted(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype and array.flags.aligned:
        return array
    return np.broadcast_to(np.array(unbroadcast(array), dtype), array.shape)


def _dense_product(factors: Sequence[Labelled], kept: Labels) -> Array:
    from distal_legate.einsum.summation import einsum

    labels = list({label for one in factors for label in one.labels})
    pairs = ((one.array, [*map(labels.index, one.labels)]) for one in factors)
    return np.asarray(einsum(*(x for pair in pairs for x in pair), [*map(labels.index, kept)]))


def _matmul(left: Array, right: Array) -> Array:
    return _dense_product([Labelled((0, 1), left), Labelled((1, 2), right)], (0, 2))
