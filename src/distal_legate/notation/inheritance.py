"""The symmetry that a new result takes over from its operands."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import DType
from distal_legate.notation.proofs import holds
from distal_legate.notation.statement import Statement, Use
from distal_legate.notation.symmetry import (
    Antisymmetric,
    Group,
    Symmetric,
    Symmetry,
    has_sign,
    symmetry_as,
)

_LINEAR = (np.add, np.subtract, np.negative, np.positive, np.conjugate)


def product_symmetry(statement: Statement) -> Symmetry:
    """The operands' groups, as far as the target keeps their indices and is sure to have them."""
    kept = statement.target.axes
    sources = (factor.source for term in statement.terms for factor in term.factors)
    candidates = dict.fromkeys(
        (kind, tuple(sorted({kept.index(use.axes[a]) for a in group.axes if use.axes[a] in kept})))
        for use in sources
        if isinstance(use, Use)
        for group in statement.operands[use.slot].symmetry
        # A diagonal whose terms only cancel is NaN if they are infinite, so it must be stored.
        for kind in ((Symmetric, type(group)) if has_sign(statement.dtype) else (Symmetric,))
    )
    groups = (kind(*axes) for kind, axes in candidates if len(axes) > 1)
    return _disjoint(group for group in groups if holds(statement, group))


def elementwise_symmetry(
    function: np.ufunc, inputs: Sequence[Any], shape: tuple[int, ...], dtype: DType
) -> Symmetry:
    """The groups of the inputs, which may be numbers or arrays too, that the result has."""

    def groups_of(x: Any) -> Symmetry:
        return symmetry_as(x.symmetry, x.dtype, dtype) if hasattr(x, "symmetry") else ()

    def sign_in(x: Any, axes: tuple[int, ...]) -> int:
        own = tuple(axis - len(shape) + len(getattr(x, "shape", ())) for axis in axes)
        if all(axis < 0 or x.shape[axis] == 1 for axis in own):
            return 1
        return sum(group.sign for group in groups_of(x) if {*own} <= {*group.axes})

    def sign_of(axes: tuple[int, ...]) -> int:
        signs = [sign_in(x, axes) for x in inputs]
        if function is np.multiply or (function is np.divide and signs[1] > 0):
            return math.prod(signs)
        return signs[0] * (len({*signs}) == 1 and (signs[0] > 0 or function in _LINEAR))

    candidates = (
        tuple(axis + len(shape) - len(x.shape) for axis in group.axes)
        for x in inputs
        for group in groups_of(x)
    )
    return _disjoint(
        Symmetric(*axes) if sign > 0 else Antisymmetric(*axes)
        for axes in candidates
        if len({shape[axis] for axis in axes}) == 1 and (sign := sign_of(axes))
    )


def _disjoint(groups: Iterable[Group]) -> Symmetry:
    chosen: list[Group] = []
    for group in sorted(groups, key=lambda group: -len(group.axes)):
        if not any({*group.axes} & {*other.axes} for other in chosen):
            chosen.append(group)
    return tuple(chosen)
