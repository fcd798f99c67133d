"""Trees of functions, evaluated by NumPy: those that have no generated code, and tiny ones."""

from collections.abc import Hashable, Sequence
from contextvars import Context
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import Array
from distal_legate.notation.statement import Call

_QUIET = Context()
_QUIET.run(np.seterr, all="ignore")


def quietly(function: Any, *arguments: Any) -> Any:
    """Call a function without NumPy's floating-point warnings. `np.errstate` takes longer."""
    return _QUIET.copy().run(function, *arguments)


def apply(call: Call, out: Array, *arguments: Array) -> None:
    """One function, on arrays that broadcast to `out`."""
    given = [convert(x, kind) for x, kind in zip(arguments, call.types, strict=True)]
    if isinstance(call.function, np.ufunc) and out.dtype == call.dtype:
        call.function(*given, out=out)
    else:
        out[...] = convert(call.function(*given), out.dtype)


def convert(values: Any, dtype: Any) -> Any:
    """As `astype`, with no warning for an imaginary part that is dropped."""
    if values.dtype.kind == "c" and dtype.kind not in "bc":
        values = values.real
    return values.astype(dtype, copy=False)


def line_up(labels: Sequence[Hashable], wanted: Sequence[Hashable]) -> tuple[list[int], Any]:
    """The transposition, and then the key, that give an array an axis for each wanted label."""
    order = [labels.index(label) for label in wanted if label in labels]
    return order, (*(slice(None) if label in labels else None for label in wanted), ...)
