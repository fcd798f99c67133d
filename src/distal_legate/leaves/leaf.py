"""Evaluates a statement on one box: its terms and their temporaries, in slices if need be."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distal_legate.leaves.dense.blas_threads import one_thread
from distal_legate.leaves.dense.conversion import accumulate, converted
from distal_legate.leaves.dense.model import RUN_OVERHEAD
from distal_legate.leaves.dense.product import Labelled, multiply
from distal_legate.leaves.llvm.processor import host
from distal_legate.notation.dtypes import Array, DType, working_dtype
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Factor, Statement, Temporary, Term, Use
from distal_legate.planning.footprint import MAX_TEMPORARY_BYTES
from distal_legate.scheduling.nest import Method
from distal_legate.scheduling.substitution import UfuncLeaf

Source = Use | Temporary


@dataclass(frozen=True)
class Leaf:
    statement: Statement
    method: Method | None
    tune: int
    #: Each use's values in this box, with an axis for each of its different indices.
    arrays: Mapping[Source, Array]
    extents: Mapping[Index, int]
    #: The indices whose value 0 is in this box.
    at_origin: frozenset[Index]

    @property
    def dtype(self) -> DType:
        return working_dtype(self.statement.dtype)

    def run(self, beta: complex) -> None:
        target, terms = self.statement.target, self.statement.terms
        out = Labelled(self.arrays[target], target.indices)
        if out.array.dtype == self.dtype:
            self._add_terms(terms, out, beta)
        elif (pieces := self._pieces(target, self._limit())) > 1:
            index = next(index for index in target.indices if self.extents[index] > 1)
            for part, _ in self._slices(index, pieces, out):
                part.run(beta)
        else:
            result = Labelled(self._empty(out.array.shape), target.indices)
            self._add_terms(terms, result, 0)
            self._accumulate(out, result, beta)

    def _limit(self, *, is_cached: bool = False) -> int:
        """The most bytes in one copy."""
        return host().l3 // 2 if is_cached else MAX_TEMPORARY_BYTES

    def _may_keep(self, temporary: Temporary) -> bool:
        """Whether a temporary that all slices share may be held whole."""
        return True

    def _empty(self, shape: Sequence[int]) -> Array:
        return np.empty(shape, self.dtype)

    def _room_for(self, temporary: Temporary) -> Array:
        order = memory_order(temporary, {s: array.strides for s, array in self.arrays.items()})
        values = self._empty([self.extents[index] for index in order])
        return values.transpose([order.index(index) for index in temporary.indices])

    def _accumulate(self, out: Labelled, values: Labelled | None, beta: complex) -> None:
        accumulate(out.array, values.array if values else None, beta)

    def _converted(self, values: Array, conjugate: bool) -> Array:
        return converted(values, self.statement.dtype, conjugate)

    def _add_terms(self, terms: tuple[Term, ...], out: Labelled, beta: complex) -> None:
        for term in terms:
            if term.once <= self.at_origin and not self.statement.is_empty(term):
                self._add_in_slices(term, out, beta)
                beta = 1
        if beta != 1:
            self._accumulate(out, None, beta)

    def _add_in_slices(self, term: Term, out: Labelled, beta: complex) -> None:
        cut = self._cut(term)
        if cut is None:
            self._add(term, out, beta)
            return
        index, whole = cut[0], self
        for temporary in _temporaries(term):
            if index not in _all_indices(temporary) and self._may_keep(temporary):
                whole = replace(whole, arrays={**whole.arrays, temporary: whole._values(temporary)})
        for part, part_of_out in whole._slices(*cut, out):
            part._add_in_slices(term, part_of_out, beta)
            beta = beta if index in out.labels else 1

    def _cut(self, term: Term) -> tuple[Index, int] | None:
        """An index to slice and the number of slices, if the term's largest copy is too large.

        A temporary is kept in the cache if that repeats no work, as slicing an index would that
        another temporary sums.
        """
        factors = _all_factors(term)
        copied = [factor.source for factor in factors if self._is_copied(factor)]
        if not copied:
            return None
        largest = max(copied, key=lambda source: self._pieces(source, 1))
        summed = {i for t in _temporaries(term) for i in _all_indices(t) if i not in t.indices}
        long = [index for index in largest.indices if self.extents[index] > 1]
        free = [index for index in long if index not in summed]
        is_cached = bool(free) and isinstance(largest, Temporary)
        pieces = self._pieces(largest, self._limit(is_cached=is_cached))
        if pieces < 2:
            return None
        held = [
            s for s in (self.statement.target, *(f.source for f in factors)) if s in self.arrays
        ]
        return min(free or long, key=lambda index: self._traffic(held, index, pieces)), pieces

    def _traffic(self, sources: list[Source], index: Index, pieces: int) -> float:
        """Arrays that lack the index are walked for every slice, and the others in shorter runs."""
        total = 0.0
        for source in sources:
            array = self.arrays[source]
            stride = dict(zip(source.indices, array.strides, strict=True)).get(index, 0)
            run = abs(stride) * self.extents[index] / pieces
            total += array.nbytes * (1 + RUN_OVERHEAD / run if run else pieces)
        return total

    def _pieces(self, source: Source, limit: int) -> int:
        """Into how many pieces of this many bytes a copy of the source would fall."""
        if callable(self.method):  # it is promised whole boxes
            return 1
        size = math.prod(self.extents[index] for index in source.indices) * self.dtype.itemsize
        return -(-size // limit)

    def _slices(
        self, index: Index, pieces: int, out: Labelled
    ) -> Iterator[tuple["Leaf", Labelled]]:
        extent = self.extents[index]
        size = -(-extent // pieces)
        for start in range(0, extent, size):
            key = {index: slice(start, start + size)}
            part = replace(
                self,
                arrays={s: _sliced(array, s.indices, key) for s, array in self.arrays.items()},
                extents={**self.extents, index: min(size, extent - start)},
                at_origin=self.at_origin - {index} if start else self.at_origin,
            )
            yield part, Labelled(_sliced(*out, key), out.labels)

    def _add(self, term: Term, out: Labelled, beta: complex) -> None:
        factors = [Labelled(self._factor(f), f.source.indices) for f in term.factors]
        if not callable(self.method):
            multiply(out, factors, term.coefficient, beta, self.method, self.tune)
            return
        is_plain = term.coefficient == 1
        total = out.array if is_plain else np.empty_like(out.array)
        accumulate(total, None, beta * is_plain)
        if isinstance(self.method, UfuncLeaf):
            self.method(total, *(_lined_up(factor, out.labels) for factor in factors))
        else:
            _call(self.method, total, [x for x, _ in factors])
        if not is_plain:
            multiply(out, [Labelled(total, out.labels)], term.coefficient, beta)

    def _is_copied(self, factor: Factor) -> bool:
        if isinstance(factor.source, Temporary):
            return factor.source not in self.arrays
        dtypes = {self.statement.operands[factor.source.slot].dtype, self.statement.dtype}
        return factor.source in self.arrays and (factor.conjugate or dtypes != {self.dtype})

    def _factor(self, factor: Factor) -> Array:
        values = self._values(factor.source)
        if isinstance(factor.source, Use) and self._is_copied(factor):
            return self._converted(values, factor.conjugate)
        return values

    def _values(self, source: Source) -> Array:
        if isinstance(source, Use) or source in self.arrays:
            return self.arrays[source]
        result = self._room_for(source)
        self._add_terms(source.terms, Labelled(result, source.indices), 0)
        return result


def memory_order(temporary: Temporary, strides: Mapping[Source, Sequence[int]]) -> list[Index]:
    """As its factors lie, so that computing it transposes nothing."""
    longest = dict.fromkeys(temporary.indices, 0)
    for source in (factor.source for term in temporary.terms for factor in term.factors):
        for index, stride in zip(source.indices, strides.get(source, ()), strict=False):
            longest[index] = max(abs(stride), longest.get(index, 0))
    return sorted(temporary.indices, key=lambda index: -longest[index])


def _call(kernel: Callable[..., object], out: Array, factors: list[Array]) -> None:
    """Numba's written signatures take no read-only array, and may take no strided one."""
    if getattr(kernel, "_can_compile", True):
        into, factors = out, [np.broadcast_to(x, x.shape) for x in factors]
    else:
        into, factors = np.asarray(out, order="C"), [x.copy() for x in factors]
    with one_thread():
        returned = kernel(into, *factors)
    if isinstance(returned, np.ndarray) and not np.may_share_memory(returned, into):
        raise TypeError("The kernel returned a new array. It must add its product to `out`.")
    if into is not out:
        out[...] = into


def _lined_up(factor: Labelled, labels: tuple[Any, ...]) -> Array:
    """With an axis for each label, so that it broadcasts. Its other axes have extent 1."""
    array = factor.array[(*(slice(None) if n in labels else 0 for n in factor.labels), ...)]
    own = [label for label in factor.labels if label in labels]
    array = array.transpose([own.index(label) for label in labels if label in own])
    return np.expand_dims(array, [at for at, label in enumerate(labels) if label not in own])


def _sliced(array: Array, labels: tuple[Any, ...], key: Mapping[Index, slice]) -> Array:
    axes: list[Any] = [key.get(label, slice(None)) for label in labels]
    return array[(*axes, ...)]


def _temporaries(term: Term) -> list[Temporary]:
    """All that a term needs, inner ones first."""
    inner = (t for outer in term.temporaries for part in outer.terms for t in _temporaries(part))
    return [*inner, *term.temporaries]


def _all_factors(term: Term) -> list[Factor]:
    inner = (
        f for temporary in _temporaries(term) for part in temporary.terms for f in part.factors
    )
    return [*term.factors, *inner]


def _all_indices(temporary: Temporary) -> set[Index]:
    found = set(temporary.indices)
    for term in temporary.terms:
        found.update(term.indices, term.once, *map(_all_indices, term.temporaries))
    return found
