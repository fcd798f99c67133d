"""The leaf of a dense statement on a GPU: cuBLAS for products with reuse, else generated CUDA."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.elementwise.structure import Step
from distal_legate.leaves.fusing import REUSE, FusingTerms
from distal_legate.leaves.gpu.elementwise import run_elementwise
from distal_legate.leaves.gpu.leaf import ArrayLeaf
from distal_legate.leaves.gpu.strided import Strided
from distal_legate.notation.statement import Call, Source, Term


@dataclass(frozen=True)
class CudaLeaf(FusingTerms, ArrayLeaf):
    algebra: Strided

    def _values(self, source: Source) -> Labelled:
        if self._is_number(source):
            return Labelled(self._number(source)[()], ())
        return super()._values(source)

    def _accumulate(self, out: Labelled, values: Labelled | None, beta: complex) -> None:
        self.algebra.combine(out, values, beta, self.statement.operator)

    def _is_product(self, term: Term, out: Sequence[Any]) -> bool:
        if self.statement.operator is not np.add or self.dtype.kind not in "fc":
            return False
        largest = max((self._volume(factor.source.indices) for factor in term.factors), default=1)
        return self._has_sum(term, out) and self._volume(term.indices) >= REUSE * largest

    def _factors(self, term: Term, out: Sequence[Any]) -> list[Source]:
        return ArrayLeaf._needs(self, term, out)

    def _multiply(self, term: Term, out: Labelled, beta: complex) -> None:
        ArrayLeaf._add(self, term, out, beta)

    def _arguments_of(self, source: Call) -> list[Source]:
        return ArrayLeaf._inputs(self, source)

    def _interpret(self, source: Call, out: Labelled) -> None:
        ArrayLeaf._evaluate(self, source, out)

    def _loop(
        self,
        out: Labelled,
        inputs: Sequence[Labelled],
        steps: tuple[Step, ...],
        operator: np.ufunc,
        *,
        continues: bool,
    ) -> None:
        algebra = self.algebra
        run_elementwise(algebra.library, algebra, out, inputs, steps, operator, continues=continues)
