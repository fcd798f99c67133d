"""Evaluates a statement on one box: its terms and what they need first, in slices if need be."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Self

from distal_legate.leaves.dense.model import RUN_OVERHEAD
from distal_legate.leaves.dense.product import Labelled
from distal_legate.notation.calls import in_working_type
from distal_legate.notation.dtypes import DType, working_dtype
from distal_legate.notation.index import Index
from distal_legate.notation.statement import (
    Call,
    Constant,
    Factor,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
    parts_of,
)
from distal_legate.scheduling.nest import Method


@dataclass(frozen=True)
class Terms(ABC):
    """A subclass has the arrays, and does the arithmetic."""

    statement: Statement
    method: Method | None
    tune: int
    #: Each use's values in this box, with an axis for each of its different indices.
    arrays: Mapping[Source, Any]
    extents: Mapping[Index, int]
    #: The indices whose value 0 is in this box.
    at_origin: frozenset[Index]

    @property
    def dtype(self) -> DType:
        return working_dtype(self.statement.dtype)

    def run(self, beta: complex) -> None:
        """`target = operator(beta * target, terms)`. With beta 0 the target is not read."""
        target, terms = self.statement.target, self.statement.terms
        out = Labelled(self.arrays[target], target.indices)
        if self._writes_directly(out, beta):
            self._add_terms(terms, out, beta)
        elif (pieces := self._pieces(target, self._limit(is_cached=False))) > 1:
            index = next(index for index in target.indices if self.extents[index] > 1)
            for part, _ in self._slices(index, pieces, out):
                part.run(beta)
        else:
            with self._frame():
                result = Labelled(self._empty(out.array.shape, self.dtype), target.indices)
                self._add_terms(terms, result, 0)
                self._accumulate(out, result, beta)

    @abstractmethod
    def _limit(self, *, is_cached: bool) -> int:
        """The most bytes in one copy."""

    @abstractmethod
    def _frame(self) -> AbstractContextManager[None]:
        """What is made inside it lasts until it ends."""

    @abstractmethod
    def _empty(self, shape: Sequence[int], dtype: DType) -> Any: ...

    @abstractmethod
    def _accumulate(self, out: Labelled, values: Labelled | None, beta: complex) -> None:
        """`out = operator(beta * out, values)`, converting the values."""

    @abstractmethod
    def _needs(self, term: Term, out: Sequence[Any]) -> list[Source]:
        """What must be in memory before a term is added to an array with these labels."""

    @abstractmethod
    def _add(self, term: Term, out: Labelled, beta: complex) -> None: ...

    @abstractmethod
    def _inputs(self, source: Call) -> list[Source]:
        """What must be in memory before a call is evaluated."""

    @abstractmethod
    def _evaluate(self, source: Call, out: Labelled) -> None: ...

    def _writes_directly(self, out: Labelled, beta: complex) -> bool:
        return bool(out.array.dtype == self.dtype)

    def _merged(self, terms: list[Term], out: Sequence[Any]) -> list[Term]:
        """The same sum, in as few terms as can be added at once."""
        return terms

    def _may_keep(self, source: Source) -> bool:
        """Whether something that all slices share may be held whole."""
        return True

    def _room_for(self, source: Source) -> Any:
        return self._empty(
            [self.extents[index] for index in source.indices], self._dtype_of(source)
        )

    def _dtype_of(self, source: Source) -> DType:
        if isinstance(source, Use):
            return self.statement.operands[source.slot].dtype
        return self.dtype if isinstance(source, Temporary) else source.dtype

    def _in_working_type(self, factor: Factor) -> Source:
        return in_working_type(factor, self._dtype_of(factor.source), self.statement.dtype)

    def _values(self, source: Source) -> Labelled:
        if source in self.arrays:
            return Labelled(self.arrays[source], source.indices)
        result = Labelled(self._room_for(source), source.indices)
        with self._frame():
            if isinstance(source, Temporary):
                self._add_terms(source.terms, result, 0)
            else:
                assert isinstance(source, Call)
                self._evaluate(source, result)
        return result

    def _active(self, terms: Sequence[Term], out: Sequence[Any]) -> list[Term]:
        is_empty = self.statement.is_empty
        return self._merged([t for t in terms if t.once <= self.at_origin and not is_empty(t)], out)

    def _add_terms(self, terms: Sequence[Term], out: Labelled, beta: complex) -> None:
        for term in self._active(terms, out.labels):
            self._add_in_slices(term, out, beta)
            beta = 1
        if beta != 1:
            self._accumulate(out, None, beta)

    def _add_in_slices(self, term: Term, out: Labelled, beta: complex) -> None:
        copies = self._copies(self._needs(term, out.labels))
        with self._frame():
            if (cut := self._cut(term, copies)) is None:
                self._add(term, out, beta)
                return
            index, whole = cut[0], self
            for copy in copies:
                if index not in all_indices(copy) and self._may_keep(copy):
                    whole = replace(whole, arrays={**whole.arrays, copy: whole._values(copy).array})
            for part, part_of_out in whole._slices(*cut, out):
                part._add_in_slices(term, part_of_out, beta)
                beta = beta if index in out.labels else 1

    def _copies(self, needs: Sequence[Source]) -> list[Source]:
        """All that must be computed on the way to these, inner ones first."""
        found: list[Source] = []
        for source in needs:
            if isinstance(source, Use | Constant) or source in self.arrays:
                continue
            if isinstance(source, Call):
                inner = self._inputs(source)
            else:
                terms = self._active(source.terms, source.indices)
                inner = [one for term in terms for one in self._needs(term, source.indices)]
            found += [*self._copies(inner), source]
        return list(dict.fromkeys(found))

    def _cut(self, term: Term, copies: list[Source]) -> tuple[Index, int] | None:
        """An index to slice and the number of slices, if the term's largest copy is too large.

        A copy is kept in the cache if that repeats no work, as slicing an index would that a
        temporary sums.
        """
        if not copies:
            return None
        largest = max(copies, key=lambda source: self._pieces(source, 1))
        summed = {i for copy in copies for i in all_indices(copy) if i not in copy.indices}
        long = [index for index in largest.indices if self.extents[index] > 1]
        free = [index for index in long if index not in summed]
        is_reused = self._volume(term.indices) > 4 * self._volume(largest.indices)
        is_cached = bool(free) and (isinstance(largest, Temporary) or not is_reused)
        pieces = self._pieces(largest, self._limit(is_cached=is_cached))
        if pieces < 2:
            return None
        held = [s for s in (self.statement.target, *_all_parts(term)) if s in self.arrays]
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

    def _volume(self, indices: Sequence[Any]) -> int:
        return math.prod(self.extents[index] for index in set(indices))

    def _pieces(self, source: Source, limit: int) -> int:
        """Into how many pieces of this many bytes a copy of the source would fall."""
        if callable(self.method):  # it is promised whole boxes
            return 1
        item = max(self.dtype.itemsize, self._dtype_of(source).itemsize)
        return -(-self._volume(source.indices) * item // limit)

    def _slices(self, index: Index, pieces: int, out: Labelled) -> Iterator[tuple[Self, Labelled]]:
        extent = self.extents[index]
        size = -(-extent // pieces)
        for start in range(0, extent, size):
            key = {index: slice(start, start + size)}
            part = replace(
                self,
                arrays={s: sliced(array, s.indices, key) for s, array in self.arrays.items()},
                extents={**self.extents, index: min(size, extent - start)},
                at_origin=self.at_origin - {index} if start else self.at_origin,
            )
            yield part, Labelled(sliced(*out, key), out.labels)


def sliced(array: Any, labels: tuple[Any, ...], key: Mapping[Index, slice]) -> Any:
    axes: list[Any] = [key.get(label, slice(None)) for label in labels]
    return array[(*axes, ...)]


def all_indices(source: Source) -> set[Index]:
    """With those that its temporaries sum."""
    found = set(source.indices)
    for part in parts_of(source):
        for term in part.terms if isinstance(part, Temporary) else ():
            found.update(term.once, *(all_indices(factor.source) for factor in term.factors))
    return found


def _all_parts(term: Term) -> list[Source]:
    own = [part for factor in term.factors for part in parts_of(factor.source)]
    inner = (t for part in own if isinstance(part, Temporary) for t in part.terms)
    return [*own, *(part for t in inner for part in _all_parts(t))]
