"""The leaf whose arrays belong to an `Algebra`, and whose temporaries fit in its room."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.gpu.algebra import Algebra
from distal_legate.leaves.leaf import Leaf
from distal_legate.notation.statement import Temporary, Term
from distal_legate.planning.footprint import most_copies


@dataclass(frozen=True)
class ArrayLeaf(Leaf):
    algebra: Algebra
    #: The room that the algebra has between calls.
    room: int

    def run(self, beta: complex) -> None:
        with self.algebra.frame():
            super().run(beta)

    def _add_in_slices(self, term: Term, out: Labelled, beta: complex) -> None:
        with self.algebra.frame():
            super()._add_in_slices(term, out, beta)

    def _limit(self, *, is_cached: bool = False) -> int:
        """The leaf's own copies take half of the room at most. Its products have the rest."""
        return max(self.room // (2 * most_copies(self.statement)), self.dtype.itemsize)

    def _may_keep(self, temporary: Temporary) -> bool:
        return self._pieces(temporary, self._limit()) == 1

    def _empty(self, shape: Sequence[int]) -> Any:
        return self.algebra.empty(shape, self.dtype)

    def _room_for(self, temporary: Temporary) -> Any:
        return self._empty([self.extents[index] for index in temporary.indices])

    def _accumulate(self, out: Labelled, values: Labelled | None, beta: complex) -> None:
        self.algebra.accumulate(out, values, beta)

    def _add(self, term: Term, out: Labelled, beta: complex) -> None:
        factors = [Labelled(self._factor(f), f.source.indices) for f in term.factors]
        self.algebra.multiply(out, factors, term.coefficient, beta)

    def _converted(self, values: Any, conjugate: bool) -> Any:
        algebra, axes = self.algebra, tuple(range(len(values.shape)))
        source, result = Labelled(values, axes), Labelled(self._empty(values.shape), axes)
        with algebra.frame():
            if self.statement.dtype not in (values.dtype, self.dtype):
                rounded = Labelled(algebra.empty(values.shape, self.statement.dtype), axes)
                algebra.copy(rounded, source)
                source = rounded
            algebra.copy(result, source)
        if conjugate and self.dtype.kind == "c":
            algebra.apply("conjugate", result, result)
        return result.array
