"""Runs a statement on tensors in one memory with no plan, if each term has at most one matrix."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distal_legate.compiler.automatic.scheduler import scheduled_for
from distal_legate.compiler.compilation import kernel_of
from distal_legate.compiler.kernel import Kernel
from distal_legate.compiler.schedule import Schedule
from distal_legate.compiler.sparse.whole.scattering import Form, Scattering, scattering_of
from distal_legate.leaves.accuracy import drifts
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.scales import coefficient_of
from distal_legate.leaves.sparse.operands import are_scattered
from distal_legate.notation.dtypes import element
from distal_legate.notation.formats import CSC, CSR
from distal_legate.notation.statement import TARGET, Statement, Term, Use
from distal_legate.planning.launches import Mode
from distal_legate.runtime import pool
from distal_legate.runtime.sparse import Pattern
from distal_legate.runtime.sparse.cores import cores_for
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.views import View, c_strides

#: A row with more than this part of a core's share is cut, which only a plan does.
_LONGEST_ROW = 1 / 4


class ResidentSum:
    """Dense terms, and products of a CSR or CSC matrix with dense tensors, into a dense one."""

    def __init__(self, statement: Statement, layouts: Sequence[View], hardware: Hardware) -> None:
        sparse, dense = _split(statement)
        self._dense = _dense_kernel(statement, dense, hardware) if dense else None
        self._products = [
            _Product(statement, term, layouts, adds=bool(number or dense or statement.beta))
            for number, term in enumerate(sparse)
        ]

    @staticmethod
    def suits(statement: Statement, layouts: Sequence[View]) -> bool:
        """`layouts` are those of its slots, of which none is cyclic or packed."""
        (sparse, dense), target = _split(statement), layouts[TARGET]
        return (
            statement.operator is np.add
            and not (statement.others or statement.temporaries or statement.operands[TARGET].format)
            and statement.snapshot is None
            and (statement.beta in (0, 1) or bool(dense))
            and all(statement.extents.values())
            and target.strides == c_strides(target.shape, statement.dtype.itemsize)
            and bool(sparse)
            and all(_is_plain_product(statement, term) for term in sparse)
        )

    def run(self, contents: Sequence[Any]) -> bool:
        """False, with nothing done, if a matrix's pattern needs a plan."""
        plans = [product.plan_for(contents) for product in self._products]
        if None in plans:
            return False
        if self._dense:
            self._dense(*contents)
        for product, plan in zip(self._products, filter(None, plans), strict=True):
            product.run(plan, contents)
        return True


def _split(statement: Statement) -> tuple[list[Term], list[Term]]:
    """The terms that read a sparse tensor, and the others."""
    sparse, dense = list[Term](), list[Term]()
    for term in statement.terms:
        is_sparse = any(statement.operands[use.slot].format for use in term.uses)
        (sparse if is_sparse else dense).append(term)
    return sparse, dense


def _is_plain_product(statement: Statement, term: Term) -> bool:
    uses: list[Any] = [statement.target, *(factor.source for factor in term.factors)]
    if not all(type(use) is Use and use.axes == use.indices for use in uses):
        return False
    operands = [statement.operands[use.slot] for use in uses]
    return (
        [x.format for x in operands if x.format] in ([CSR], [CSC])
        and all(x.dtype == statement.dtype != np.float16 for x in operands)
        and not any(factor.conjugate for factor in term.factors)
        and {*term.indices, *term.once} == {*statement.indices}
    )


def _dense_kernel(statement: Statement, terms: Sequence[Term], hardware: Hardware) -> Kernel:
    kept = {*statement.target.indices, *(index for term in terms for index in term.indices)}
    alone = replace(
        statement,
        operands=tuple(replace(x, format=None) for x in statement.operands),
        terms=tuple(replace(term, once=term.once & kept) for term in terms),
        sizes=tuple(pair for pair in statement.sizes if pair[0] in kept),
    )
    return kernel_of(
        scheduled_for(Schedule(Nest.of(alone), alone.operands), hardware).nest, hardware
    )


class _Product:
    def __init__(
        self, statement: Statement, term: Term, layouts: Sequence[View], *, adds: bool
    ) -> None:
        self._statement, self._term, self._layouts, self._adds = statement, term, layouts, adds
        (self._sparse,) = statement.sparse_uses(term)
        uses: list[Any] = [factor.source for factor in term.factors]
        self._dense: list[Use] = [use for use in uses if use != self._sparse]
        self._is_scaled = term.coefficient != 1 or bool(term.scales)
        self._last: tuple[weakref.ref[Pattern], Scattering | None] | None = None

    def plan_for(self, contents: Sequence[Any]) -> Scattering | None:
        pattern = contents[self._sparse.slot].pattern
        if self._last is None or self._last[0]() is not pattern:
            self._last = weakref.ref(pattern), self._chosen(pattern)
        return self._last[1]

    def run(self, plan: Scattering, contents: Sequence[Any]) -> None:
        matrix, statement = contents[self._sparse.slot], self._statement
        pool.check_result(plan.spare_bytes, "The statement")
        arrays = matrix.pattern.arrays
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
        out = contents[TARGET].address(Mode.UPDATE if self._adds else Mode.WRITE)
        plan.run(out, sparse, dense, 0 if scale is None else address(scale))

    def _chosen(self, pattern: Pattern) -> Scattering | None:
        statement, count = self._statement, pattern.sizes[-1]
        if not count or pattern.forest.roots > 1:
            return None
        pos, crd = (pattern.arrays[1, name].lent() for name in ("pos", "crd"))
        longest = int(np.diff(pos).max())
        if (cores := cores_for(count)) > 1 and longest > _LONGEST_ROW * count / cores:
            return None
        stored, dtype = statement.stored_axes(self._sparse), statement.dtype
        axes = (statement.target.axes, stored, *(use.axes for use in self._dense))
        output, *inputs = (tuple(map(statement.indices.index, one)) for one in axes)
        is_picked = stored[1:] in axes[2:]
        is_scattering = drifts(dtype) and stored[1] in axes[0] and stored[0] not in axes[0]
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
            adds=self._adds,
            is_scaled=self._is_scaled,
            fullest=(longest, int(np.bincount(crd).max()) if is_scattering else count),
        )
        return scattering_of(form)
