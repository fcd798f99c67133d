"""Runs a statement on tensors in one memory with no plan, if it is one product with one matrix."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from distal_legate.compiler.sparse.whole.scattering import Form, Scattering, scattering_of
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.scales import coefficient_of
from distal_legate.leaves.sparse.operands import are_scattered
from distal_legate.notation.dtypes import element
from distal_legate.notation.formats import CSC, CSR
from distal_legate.notation.statement import TARGET, Statement, Use
from distal_legate.planning.launches import Mode
from distal_legate.runtime import pool
from distal_legate.runtime.sparse import Pattern
from distal_legate.runtime.sparse.cores import cores_for
from distal_legate.storage.views import View, c_strides

#: A row with more than this part of a core's share is cut, which only a plan does.
_LONGEST_ROW = 1 / 4


class ResidentProduct:
    """Of a CSR or CSC matrix and plain dense tensors, into a dense one."""

    def __init__(self, statement: Statement, layouts: Sequence[View]) -> None:
        self._statement, self._layouts, (self._term,) = statement, layouts, statement.terms
        (self._sparse,) = statement.sparse_uses(self._term)
        uses: list[Any] = [factor.source for factor in self._term.factors]
        self._dense: list[Use] = [use for use in uses if use != self._sparse]
        self._is_scaled = self._term.coefficient != 1 or bool(self._term.scales)
        self._last: tuple[weakref.ref[Pattern], Scattering | None] | None = None

    @staticmethod
    def suits(statement: Statement, layouts: Sequence[View]) -> bool:
        """`layouts` are those of its slots, of which none is cyclic or packed."""
        if len(statement.terms) != 1 or statement.operator is not np.add or statement.others:
            return False
        (term,), target, dtype = statement.terms, layouts[TARGET], statement.dtype
        uses: list[Any] = [statement.target, *(factor.source for factor in term.factors)]
        if not all(type(use) is Use and use.axes == use.indices for use in uses):
            return False
        operands = [statement.operands[use.slot] for use in uses]
        return (
            [x.format for x in operands if x.format] in ([CSR], [CSC])
            and not operands[0].format
            and all(x.dtype == dtype != np.float16 and all(x.shape) for x in operands)
            and not any(factor.conjugate for factor in term.factors)
            and {*term.indices} == {*statement.indices}
            and statement.beta in (0, 1)
            and statement.snapshot is None
            and target.strides == c_strides(target.shape, dtype.itemsize)
        )

    def run(self, contents: Sequence[Any]) -> bool:
        """False, with nothing done, if the matrix's pattern needs a plan."""
        matrix, statement = contents[self._sparse.slot], self._statement
        pattern = matrix.pattern
        if self._last is None or self._last[0]() is not pattern:
            self._last = weakref.ref(pattern), self._chosen(pattern)
        if (plan := self._last[1]) is None:
            return False
        pool.check_result(plan.spare_bytes, "The statement")
        arrays = pattern.arrays
        values, pos, crd = matrix.values, arrays[1, "pos"], arrays[1, "crd"]
        sparse = [
            values.address(Mode.READ),
            matrix.nnz,
            pos.address(Mode.READ),
            crd.address(Mode.READ),
        ]
        dense = [contents[use.slot].address(Mode.READ) for use in self._dense]
        scale = None
        if self._is_scaled:
            number = coefficient_of(self._term, lambda use: contents[use.slot].on_host())
            scale = element(number, statement.dtype)
        out = contents[TARGET].address(Mode.UPDATE if statement.beta else Mode.WRITE)
        plan.run(out, sparse, dense, 0 if scale is None else address(scale))
        return True

    def _chosen(self, pattern: Pattern) -> Scattering | None:
        statement, count = self._statement, pattern.sizes[-1]
        if not count or pattern.forest.roots > 1:
            return None
        pos, crd = (pattern.arrays[1, name].lent() for name in ("pos", "crd"))
        if (cores := cores_for(count)) > 1 and np.diff(pos).max() > _LONGEST_ROW * count / cores:
            return None
        stored, dtype = statement.stored_axes(self._sparse), statement.dtype
        axes = (statement.target.axes, stored, *(use.axes for use in self._dense))
        output, *inputs = (tuple(map(statement.indices.index, one)) for one in axes)
        is_picked = stored[1:] in axes[2:]
        form = Form(
            tuple(inputs),
            output,
            tuple(size for _, size in statement.sizes),
            dtype,
            tuple(self._layouts[use.slot].strides for use in self._dense),
            count,
            (8 * crd.itemsize, 8 * pos.itemsize),
            is_loose=False,
            is_scattered=is_picked
            and are_scattered(crd, pattern.forest.extents[1], dtype.itemsize),
            adds=bool(statement.beta),
            is_scaled=self._is_scaled,
        )
        return scattering_of(form)
