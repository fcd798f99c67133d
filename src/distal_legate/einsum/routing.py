"""Runs a checked call that has no `out` or `machine`, and keeps the way for the next like it."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from distal_legate.einsum.compiled import contract, on_leaves
from distal_legate.einsum.delegation import is_delegated, is_middling, is_small
from distal_legate.einsum.network import in_pairs
from distal_legate.einsum.on_scipy import in_place
from distal_legate.einsum.on_tensors import on_tensors
from distal_legate.einsum.operands import OperandKind
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.repeats import Shortcut, keep_shortcut, shortcut_for
from distal_legate.notation.dtypes import Array
from distal_legate.options import settings


class Request(NamedTuple):
    #: Says all about the call but its operands.
    name: Hashable
    problem: Problem
    work: int
    #: Gives NumPy's way for arrays like these.
    by_numpy: Callable[[Sequence[Array]], Shortcut]
    order: str = "C"
    core_axes: int = 0
    #: What runs each product, if a chain may be taken apart.
    einsum: Callable[..., Any] | None = None


def result_of(request: Request, kind: OperandKind, operands: Sequence[Any]) -> Any:
    name, problem, work, by_numpy, order, core_axes, einsum = request
    if shortcut := shortcut_for(name, operands):
        return shortcut(*operands)
    if kind is OperandKind.TENSOR:
        shortcut = on_tensors(problem, work, operands, by_numpy)
    elif kind is OperandKind.SPARSE:
        shortcut = in_place(problem, operands, order, partial(_in_general, request, kind))
    elif kind is OperandKind.HOST:
        if is_small(problem, work, operands, None):
            shortcut = by_numpy(operands)
        elif einsum and settings().delegate_below is None:
            shortcut = in_pairs(problem, operands, einsum)
        if not shortcut and is_delegated(problem, work, operands, None, None):
            return by_numpy(operands)(*operands)
        if not shortcut and is_middling(work):
            shortcut = on_leaves(problem, work, operands, order, core_axes)
    if not shortcut:
        return _in_general(request, kind, *operands)
    keep_shortcut(name, operands, shortcut)
    return shortcut(*operands)


def _in_general(request: Request, kind: OperandKind, *operands: Any) -> Any:
    return contract(request.problem, kind, operands, None, None, request.order, request.core_axes)
