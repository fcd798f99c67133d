"""The leaf whose arrays belong to an `Algebra`, and whose temporaries fit in its room."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.elementwise import interpreted
from distal_legate.leaves.gpu.algebra import Algebra
from distal_legate.leaves.terms import Terms
from distal_legate.notation.calls import in_type
from distal_legate.notation.dtypes import DType, element
from distal_legate.notation.functions import converted
from distal_legate.notation.statement import Call, Constant, Source, Term, Use, parts_of
from distal_legate.planning.footprint import most_copies

_WIDEST = 16


@dataclass(frozen=True)
class ArrayLeaf(Terms):
    algebra: Algebra
    #: The room that the algebra has between calls.
    room: int

    def _limit(self, *, is_cached: bool) -> int:
        """The leaf's own copies take half of the room at most. Its products have the rest."""
        return max(self.room // (2 * most_copies(self.statement)), _WIDEST)

    def _frame(self) -> AbstractContextManager[None]:
        return self.algebra.frame()

    def _may_keep(self, source: Source) -> bool:
        return self._pieces(source, self._limit(is_cached=False)) == 1

    def _empty(self, shape: Sequence[int], dtype: DType) -> Any:
        return self.algebra.empty(shape, dtype)

    def _accumulate(self, out: Labelled, values: Labelled | None, beta: complex) -> None:
        self.algebra.accumulate(out, values, beta)

    def _needs(self, term: Term, out: Sequence[Any]) -> list[Source]:
        return [x for x in map(self._in_working_type, term.factors) if not self._is_number(x)]

    def _add(self, term: Term, out: Labelled, beta: complex) -> None:
        sources = (*term.scales, *map(self._in_working_type, term.factors))
        numbers = (self._number(x).item() for x in sources if self._is_number(x))
        factors = [self._values(x) for x in sources if not self._is_number(x)]
        self.algebra.multiply(out, factors, math.prod(numbers, start=term.coefficient), beta)

    def _inputs(self, source: Call) -> list[Source]:
        return [x for x in self._arguments(source) if not self._is_number(x)]

    def _evaluate(self, source: Call, out: Labelled) -> None:
        arguments = [
            self._number(x)[()] if self._is_number(x) else self._values(x)
            for x in self._arguments(source)
        ]
        if source.function is converted:
            self.algebra.copy(out, arguments[0])
        else:
            self.algebra.apply(source.function.__name__, out, *arguments)

    def _arguments(self, source: Call) -> list[Source]:
        if source.function is converted:
            return list(source.arguments)
        pairs = zip(source.arguments, source.types, strict=True)
        return [in_type(x, self._dtype_of(x), dtype) for x, dtype in pairs]

    def _is_number(self, source: Source) -> bool:
        """Numbers stay on the host."""
        return not source.indices and all(
            isinstance(part, Call | Constant)
            or (isinstance(part, Use) and self.statement.operands[part.slot].is_local)
            for part in parts_of(source)
        )

    def _number(self, source: Source) -> Any:
        if isinstance(source, Constant):
            return element(source.value, source.dtype)
        if not isinstance(source, Call):
            return self.arrays[source]
        result = np.empty((), source.dtype)
        interpreted.quietly(interpreted.apply, source, result, *map(self._number, source.arguments))
        return result
