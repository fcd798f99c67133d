"""The functions of single elements that expressions can hold: their types, and how they print."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import DType, is_supported

#: Exponents that are part of an expression's structure, by their types and values.
LITERAL_POWERS = {(type(n), n): repr(n) for n in (2, 3, 4, -1, 2.0, 3.0, 4.0, -1.0, 0.5)}
COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)

#: The symbol of each infix function, and how loosely it binds.
_INFIX: dict[Any, tuple[str, int]] = {
    np.power: ("**", 1),
    np.multiply: ("*", 3),
    np.divide: ("/", 3),
    np.floor_divide: ("//", 3),
    np.remainder: ("%", 3),
    np.add: ("+", 4),
    np.subtract: ("-", 4),
    np.bitwise_and: ("&", 5),
    np.bitwise_or: ("|", 6),
    **{
        f: (symbol, 7)
        for f, symbol in zip(COMPARISONS, ("<", "<=", ">", ">=", "==", "!="), strict=True)
    },
}
_NEGATIVE, SUM = 2, 4


def converted(values: Any) -> Any:
    """The function of a call that only changes the type."""
    return values


#: The functions that are not ufuncs, with their numbers of arguments.
OPERATORS: dict[Any, int] = {np.where: 3, np.real: 1, np.imag: 1, converted: 1}


def arity(function: Any) -> int:
    return OPERATORS.get(function) or function.nin


def resolved(function: Any, given: Sequence[DType | type]) -> tuple[tuple[DType, ...], DType]:
    """What NumPy converts the arguments to, and its result. A Python number is just its type."""
    if function is np.where:
        common = np.result_type(*(x() if isinstance(x, type) else x for x in given[1:]))
        return (np.dtype(bool), common, common), common
    if function in OPERATORS:
        dtype = np.dtype(given[0])
        return (dtype,), function(np.empty(0, dtype)).dtype
    if function in COMPARISONS and all(x is int or np.dtype(x).char in "?bBhHiIl" for x in given):
        # A number outside a small integer's range can still be compared with it.
        given = [np.dtype(np.int64) if x is int else x for x in given]
    *types, dtype = function.resolve_dtypes((*given, None))
    if not all(map(is_supported, (*types, dtype))):
        raise TypeError(f"{function.__name__} gives {dtype} here, which a tensor cannot hold.")
    return tuple(types), dtype


def call_text(function: Any, arguments: Sequence[tuple[str, int]]) -> tuple[str, int]:
    """A call as a user would write it. Each text comes with how loosely its operator binds."""

    def within(argument: tuple[str, int], loosest: int) -> str:
        return f"({argument[0]})" if argument[1] > loosest else argument[0]

    if function is np.negative:
        return f"-{within(arguments[0], _NEGATIVE)}", _NEGATIVE
    if function in _INFIX:
        (symbol, level), (left, right) = _INFIX[function], arguments
        chains = function is not np.power and function not in COMPARISONS
        return (
            f"{within(left, level if chains else level - 1)} {symbol} {within(right, level - 1)}",
            level,
        )
    name = "conj" if function is np.conjugate else function.__name__
    return f"{name}({', '.join(text for text, _ in arguments)})", 0
