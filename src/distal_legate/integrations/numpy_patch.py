"""Puts `einsum` and `tensordot` in NumPy's place, for code that nobody edits."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import update_wrapper
from inspect import unwrap
from typing import Any

import numpy as np
from numpy import ndarray

from distal_legate.einsum import einsum, originals, tensordot
from distal_legate.einsum.operands import OperandKind, operand_kind
from distal_legate.options import settings

#: If two operands' sizes multiply to less, NumPy is done before we would have looked the call up.
_TINY = 1 << 16


class _StandIn:
    """Runs our function on NumPy's arrays, and leaves any other library's to NumPy's dispatch.

    It equals the function that it replaces, since libraries key their tables of overrides on
    `np.einsum`, some before the patch and some after.
    """

    def __init__(self, original: Callable[..., Any], ours: Callable[..., Any]) -> None:
        update_wrapper(self, original)
        self._original, self._ours, self._plain = original, ours, unwrap(original)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 3 and not keywords:
            first, a, b = arguments
            is_tiny = (
                type(first) is str and type(a) is type(b) is ndarray and a.size * b.size < _TINY
            )
            if is_tiny and settings().delegate_below is None:
                return self._plain(first, a, b)
        for value in (*arguments, *keywords.values()):
            if type(value) not in (np.ndarray, str) and operand_kind(value) is not OperandKind.HOST:
                return self._original(*arguments, **keywords)
        return self._ours(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_numpy, (self.__name__,)


def _in_numpy(name: str) -> Any:
    return getattr(np, name)


_STAND_INS = {
    "einsum": _StandIn(originals.einsum, einsum),
    "tensordot": _StandIn(originals.tensordot, tensordot),
}


def patch_numpy() -> AbstractContextManager[object]:
    """Make `numpy.einsum` and `numpy.tensordot` run large calls on the compiler.

    The patch holds at once, in every thread, and for good. In a `with` statement it ends with the
    block. A name that was bound earlier, by `from numpy import einsum`, stays NumPy's.

    Example:
        >>> with dl.patch_numpy():
        ...     float(np.einsum("i,i", np.ones(3), np.ones(3)))
        3.0
    """
    undo = ExitStack()
    for name, stand_in in _STAND_INS.items():
        undo.callback(setattr, np, name, getattr(np, name))
        setattr(np, name, stand_in)
    return undo
