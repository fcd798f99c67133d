"""What an elementwise kernel is generated from. No name or size is part of it."""

import enum
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np

from distal_legate.notation.functions import COMPARISONS, converted
from distal_legate.notation.statement import Call, Constant, Source, parts_of


class Step(NamedTuple):
    """One function. Values are numbered: first the inputs, then the steps' results."""

    function: str
    arguments: tuple[int, ...]
    types: tuple[str, ...]
    dtype: str
    #: Of the function "constant", which has no arguments.
    value: Any = None


class Walk(enum.IntEnum):
    """How an array moves along the loop that runs in vectors."""

    STILL = 0
    RUN = 1
    STRIDED = 2
    #: A run that is written past the cache.
    STREAMED = 3
    #: It has no memory. The value of an element is its address, as a uint64.
    COUNTED = 4


class Mode(enum.IntEnum):
    MAP = 0
    #: The vector loop is reduced, and so is the middle one.
    ROWS = 1
    #: The middle loop alone is reduced.
    COLUMNS = 2
    #: The inputs are positions, a stride and a source, whose reads are moved by their product.
    LOOKUP = 3


class Structure(NamedTuple):
    """Three loops: an outer one that is kept, a middle one that is reduced, and one in vectors.

    Its words are a `Trips`, and then an `Array` for the result and for each input.
    """

    #: The type and the walk of the result, and then of each input.
    arrays: tuple[tuple[str, Walk], ...]
    #: The value of an element is that of the last step, or else of the only input.
    steps: tuple[Step, ...]
    lanes: int
    mode: Mode
    #: The operator of a reduction, and the type that it works in.
    operator: str
    total: str


class Trips(NamedTuple):
    #: Unless it is 0, a reduction goes on from the old values of the result.
    continues: Any
    vector: Any
    middle: Any
    outer: Any


class Array(NamedTuple):
    address: Any
    vector: Any
    middle: Any
    outer: Any


_ON_ALL: set[Any] = {
    np.add,
    np.multiply,
    np.equal,
    np.not_equal,
    np.minimum,
    np.maximum,
    np.absolute,
}
_ON_ALL |= {np.where, np.real, np.imag, converted}
_ON_NUMBERS = {np.subtract, np.negative, np.positive, np.square, np.conjugate}
_LOGICAL = {np.logical_and, np.logical_or, np.logical_xor, np.logical_not}
_BITWISE = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert}
_ON_FLOATS = {np.divide, np.reciprocal, np.sqrt, np.fabs, np.fmin, np.fmax, np.copysign, np.sign}
_ON_FLOATS |= {np.floor, np.ceil, np.trunc, np.rint, np.isnan, np.isinf, np.isfinite, np.signbit}
#: These take tens of instructions.
COSTLY = {np.exp, np.log, np.tanh, np.expm1, np.log1p, np.sin, np.cos}
_ON_INTEGERS = {*_ON_ALL, *_ON_NUMBERS, *COMPARISONS, *_LOGICAL, *_BITWISE, np.sign}
_ON_INTEGERS |= {np.left_shift, np.right_shift}
GENERATED: dict[str, set[Any]] = {
    "b": {*_ON_ALL, *COMPARISONS, *_LOGICAL, *_BITWISE},
    "i": _ON_INTEGERS,
    "u": _ON_INTEGERS,
    "f": {*_ON_ALL, *_ON_NUMBERS, *COMPARISONS, *_LOGICAL, *_ON_FLOATS, *COSTLY},
    "c": {*_ON_ALL, *_ON_NUMBERS, np.divide},
}


def is_generated(call: Call, dtype_of: Callable[[Source], Any]) -> bool:
    """Whether there is code for a function and for its conversions. NumPy has the others."""
    kinds = {kind.kind for kind in (call.types[1:] if call.function is np.where else call.types)}
    given = list(map(dtype_of, call.arguments))
    return (
        len(kinds) == 1
        and call.function in GENERATED[kinds.pop()]
        and all(map(converts, given, call.types))
        and call.dtype != np.float16
    )


def converts(source: Any, target: Any) -> bool:
    """What a float past an integer's range turns into is NumPy's to say."""
    is_truncated = source.kind in "fc" and target.kind in "iu"
    return not (is_truncated or np.float16 in (source, target))


def steps_of(tree: Source, read: Container[Source]) -> tuple[list[Source], tuple[Step, ...]]:
    """A tree's inputs, which are those of its parts that are `read` from memory, and its steps."""
    parts = parts_of(tree, read.__contains__)
    inputs = [part for part in parts if part in read]
    calls = [part for part in parts if isinstance(part, Call) and part not in read]
    constants = [part for part in parts if isinstance(part, Constant) and part not in read]
    number = {part: at for at, part in enumerate([*inputs, *constants, *calls])}
    given = (Step("constant", (), (), one.dtype.name, one.value) for one in constants)
    steps = (
        Step(
            call.function.__name__,
            tuple(number[argument] for argument in call.arguments),
            tuple(kind.name for kind in call.types),
            call.dtype.name,
        )
        for call in calls
    )
    return inputs, (*given, *steps)
