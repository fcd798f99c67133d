"""Decides what one generated loop computes of a term, and what goes to the kernels for products."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.elementwise.structure import (
    COSTLY,
    Step,
    converts,
    is_generated,
    steps_of,
)
from distal_legate.leaves.terms import Terms
from distal_legate.notation.calls import call, spelled_out, tree_of
from distal_legate.notation.statement import Call, Factor, Source, Temporary, Term, parts_of

#: The most values in one generated loop. A larger tree is computed in parts.
_MOST_FUSED = 128
#: A factor is worth a copy if each of its values is used this often.
REUSE = 4


class FusingTerms(Terms):
    @abstractmethod
    def _is_product(self, term: Term, out: Sequence[Any]) -> bool:
        """Whether the kernels for products take the term, with copies of factors if need be."""

    @abstractmethod
    def _factors(self, term: Term, out: Sequence[Any]) -> list[Source]:
        """As those kernels take them."""

    @abstractmethod
    def _multiply(self, term: Term, out: Labelled, beta: complex) -> None: ...

    @abstractmethod
    def _interpret(self, source: Call, out: Labelled) -> None:
        """A function that has no generated code."""

    def _arguments_of(self, source: Call) -> list[Source]:
        """What `_interpret` needs in memory."""
        return list(source.arguments)

    @abstractmethod
    def _loop(
        self,
        out: Labelled,
        inputs: Sequence[Labelled],
        steps: tuple[Step, ...],
        operator: np.ufunc,
        *,
        continues: bool,
    ) -> None:
        """As `record_elementwise`."""

    def _writes_directly(self, out: Labelled, beta: complex) -> bool:
        """One pass converts as it stores."""
        if out.array.dtype == self.dtype:
            return True
        terms = self._active(self.statement.terms, out.labels)
        is_one_pass = beta == 0 and len(terms) == 1 and not self._has_sum(terms[0], out.labels)
        return is_one_pass and not callable(self.method) and converts(self.dtype, out.array.dtype)

    def _merged(self, terms: list[Term], out: Sequence[Any]) -> list[Term]:
        plain = [term for term in terms if not self._has_sum(term, out)]
        if len(plain) < 2 or callable(self.method):
            return terms
        whole = Term(1, (Factor(self._tree(plain)),))
        return [whole, *(term for term in terms if self._has_sum(term, out))]

    def _needs(self, term: Term, out: Sequence[Any]) -> list[Source]:
        if self._is_product(term, out):
            return self._factors(term, out)
        tree = self._tree([term])
        return self._inputs(tree) if self._is_fused(tree) else [tree]

    def _add(self, term: Term, out: Labelled, beta: complex) -> None:
        if self._is_product(term, out.labels) and out.array.dtype == self.dtype:
            self._multiply(term, out, beta)
            return
        tree, operator = self._tree([term]), self.statement.operator
        if self._has_sum(term, out.labels) or operator is not np.add:
            if beta not in (0, 1):
                self._accumulate(out, None, beta)
            self._generate(tree, out, operator, continues=beta != 0)
        elif beta != 0:
            old = Temporary("", out.labels, ())  # type: ignore[arg-type]
            total = call(
                np.add, self.dtype, spelled_out([Term(beta, (Factor(old),))], self.dtype), tree
            )
            self._generate(total, out, known={old: out})
        elif isinstance(tree, Call):
            self._evaluate(tree, out)
        else:
            self._generate(tree, out)

    def _has_sum(self, term: Term, kept: Sequence[Any]) -> bool:
        return any(index not in kept and self.extents[index] > 1 for index in term.indices)

    def _tree(self, terms: Sequence[Term]) -> Source:
        return tree_of(terms, self.statement.dtype, self._dtype_of)

    def _is_fused(self, source: Source) -> bool:
        """Whether it is computed inside the loop that uses it."""
        is_call = isinstance(source, Call) and source not in self.arrays
        return is_call and is_generated(source, self._dtype_of)  # type: ignore[arg-type]

    def _frontier(self, tree: Source) -> set[Source]:
        """The parts of a tree that its loop reads from memory."""
        volume, sizes, costly = self._volume(tree.indices), dict[Source, int](), set[Source]()
        read: set[Source] = set()
        for part in parts_of(tree, lambda part: not self._is_fused(part)):
            sizes[part] = 1
            if not isinstance(part, Call) or not self._is_fused(part):
                read.add(part)
                continue
            if part.function in COSTLY or costly.intersection(part.arguments):
                costly.add(part)
            is_reused = part.indices and REUSE * self._volume(part.indices) <= volume
            size = 1 + sum(sizes[argument] for argument in part.arguments)
            if part is not tree and (size > _MOST_FUSED // 2 or (is_reused and part in costly)):
                read.add(part)
            else:
                sizes[part] = size
        return read

    def _inputs(self, source: Any) -> list[Source]:
        if self._is_fused(source):
            return steps_of(source, self._frontier(source))[0]
        return self._arguments_of(source)

    def _evaluate(self, source: Call, out: Labelled) -> None:
        if self._is_fused(source) or source in self.arrays:
            self._generate(source, out)
        else:
            self._interpret(source, out)

    def _generate(
        self,
        tree: Source,
        out: Labelled,
        operator: np.ufunc = np.add,
        *,
        continues: bool = False,
        known: Mapping[Source, Labelled] | None = None,
    ) -> None:
        inputs, steps = steps_of(tree, self._frontier(tree))
        arrays = [known[x] if known and x in known else self._values(x) for x in inputs]
        self._loop(out, arrays, steps, operator, continues=continues)
