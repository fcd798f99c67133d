"""Evaluates a statement on one box: its terms, their temporaries, and conversions of type."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.kernels.model import RUN_OVERHEAD
from distal_legate.kernels.processor import host
from distal_legate.kernels.product import Labelled, as_element, multiply
from distal_legate.notation.dtypes import DType
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Factor, Statement, Temporary, Term, Use
from distal_legate.planning.cost import MAX_TEMPORARY_BYTES
from distal_legate.scheduling.nest import Method

Array = NDArray[Any]


@dataclass(frozen=True)
class Leaf:
    statement: Statement
    method: Method | None
    tune: int
    #: Each use's values in this box, with an axis for each of its different indices.
    arrays: Mapping[Use | Temporary, Array]
    extents: Mapping[Index, int]
    #: The indices whose value 0 is in this box.
    at_origin: frozenset[Index]

    @property
    def dtype(self) -> DType:
        """Halves are computed in single precision, as NumPy does."""
        dtype = self.statement.dtype
        return np.dtype(np.float32) if dtype == np.float16 else dtype

    def run(self, beta: complex) -> None:
        target = self.statement.target
        out = self.arrays[target]
        result = out if out.dtype == self.dtype else np.empty(out.shape, self.dtype)
        self._add_terms(
            self.statement.terms, Labelled(result, target.indices), beta * (result is out)
        )
        if result is not out:
            accumulate(out, result, beta)

    def _add_terms(self, terms: tuple[Term, ...], out: Labelled, beta: complex) -> None:
        for term in terms:
            if term.once <= self.at_origin and not self.statement.is_empty(term):
                self._add_in_slices(term, out, beta)
                beta = 1
        if beta != 1:
            accumulate(out.array, None, beta)

    def _add_in_slices(self, term: Term, out: Labelled, beta: complex) -> None:
        """Cut the box along an index of its largest temporary, so that this stays in the cache."""
        temporaries = _temporaries(term)
        largest = max(temporaries, key=self._bytes, default=None)
        cut = largest and self._cut(term, largest)
        if not cut:
            self._add(term, out, beta)
            return
        index, size = cut
        extent = self.extents[index]
        hoisted = {t: self._values(t) for t in temporaries if index not in _all_indices(t)}
        arrays = dict([*self.arrays.items(), *hoisted.items()])
        for start in range(0, extent, size):

            def sliced(array: Array, labels: tuple[Any, ...], start: int = start) -> Array:
                key = (slice(start, start + size) if i == index else slice(None) for i in labels)
                return array[(*key, ...)]

            part = replace(
                self,
                arrays={source: sliced(array, source.indices) for source, array in arrays.items()},
                extents={**self.extents, index: min(size, extent - start)},
                at_origin=self.at_origin - {index} if start else self.at_origin,
            )
            later = start > 0 and index not in out.labels
            part._add_in_slices(term, Labelled(sliced(*out), out.labels), 1 if later else beta)

    def _cut(self, term: Term, largest: Temporary) -> tuple[Index, int] | None:
        """An index to slice and the size of a slice, if the temporary is too large whole.

        Slicing an index that a temporary sums repeats later work, so only memory forces that.
        """
        summed = {i for t in _temporaries(term) for i in _all_indices(t) if i not in t.indices}
        long = [index for index in largest.indices if self.extents[index] > 1]
        free = [index for index in long if index not in summed]
        pieces = math.ceil(self._bytes(largest) / (host().l3 // 2 if free else MAX_TEMPORARY_BYTES))
        if pieces < 2 or not long:
            return None
        read = [
            use
            for part in (term, *(p for t in _temporaries(term) for p in t.terms))
            for use in (f.source for f in part.factors)
            if use in self.arrays
        ]

        def rereading(index: Index) -> float:
            """Operands that lack the index are read for every slice, the others in shorter runs."""
            total = 0.0
            for use in read:
                array, labels = self.arrays[use], use.indices
                run = (
                    index in labels
                    and abs(array.strides[labels.index(index)]) * self.extents[index] / pieces
                )
                total += array.nbytes * (1 + RUN_OVERHEAD / run if run else pieces)
            return total

        index = min(free or long, key=rereading)
        return index, -(-self.extents[index] // pieces)

    def _add(self, term: Term, out: Labelled, beta: complex) -> None:
        factors = [Labelled(self._factor(f), f.source.indices) for f in term.factors]
        if not callable(self.method):
            multiply(out, factors, term.coefficient, beta, self.method, self.tune)
            return
        is_plain = term.coefficient == 1
        total = out.array if is_plain else np.empty_like(out.array)
        accumulate(total, None, beta * is_plain)
        self.method(total, *(np.broadcast_to(array, array.shape) for array, _ in factors))
        if not is_plain:
            multiply(out, [Labelled(total, out.labels)], term.coefficient, beta)

    def _factor(self, factor: Factor) -> Array:
        values = self._values(factor.source)
        return np.conj(values, out=np.empty_like(values)) if factor.conjugate else values

    def _values(self, source: Use | Temporary) -> Array:
        if isinstance(source, Temporary) and source not in self.arrays:
            result = np.empty([self.extents[index] for index in source.indices], self.dtype)
            self._add_terms(source.terms, Labelled(result, source.indices), 0)
            return result
        values = self.arrays[source]
        if values.dtype == self.dtype and (
            isinstance(source, Temporary) or self.dtype == self.statement.dtype
        ):
            return values
        return _converted(values, self.statement.dtype, self.dtype)

    def _bytes(self, temporary: Temporary) -> int:
        if temporary in self.arrays:
            return 0
        return math.prod(self.extents[index] for index in temporary.indices) * self.dtype.itemsize


def accumulate(out: Array, values: Array | None, beta: complex) -> None:
    """`out = beta * out + values`, converting the values to the type of `out`."""
    if values is not None and values.dtype == out.dtype != np.float16 and out.size > 4096:
        axes = tuple(range(out.ndim))
        multiply(Labelled(out, axes), [Labelled(values, axes)], 1, beta)
        return
    with np.errstate(all="ignore"):
        if beta == 0:
            np.copyto(out, 0 if values is None else values, "unsafe")
            return
        if beta != 1:
            np.multiply(out, as_element(beta, out.dtype), out, casting="unsafe")
        if values is not None:
            np.add(
                out,
                values.astype(out.dtype) if out.dtype.kind in "biu" else values,
                out,
                casting="unsafe",
            )


def _converted(values: Array, *dtypes: DType) -> Array:
    """Without spelling out the axes along which the values are only broadcast."""
    stored = values[(*(slice(None if stride else 1) for stride in values.strides), ...)]
    with np.errstate(all="ignore"):
        for dtype in dtypes:
            stored = stored.astype(dtype, copy=False)
    return np.broadcast_to(stored, values.shape)


def _temporaries(term: Term) -> list[Temporary]:
    """All that a term needs, inner ones first."""
    inner = (t for outer in term.temporaries for part in outer.terms for t in _temporaries(part))
    return [*inner, *term.temporaries]


def _all_indices(temporary: Temporary) -> set[Index]:
    terms = [
        part for t in (temporary, *_temporaries(Term(1, (Factor(temporary),)))) for part in t.terms
    ]
    return {*temporary.indices, *(index for part in terms for index in (*part.indices, *part.once))}
