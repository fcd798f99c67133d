"""Index expressions, kept exactly as users write them."""

import math
from collections.abc import Callable
from numbers import Complex, Integral, Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import DType
from distal_legate.notation.formats import Format
from distal_legate.notation.functions import LITERAL_POWERS, OPERATORS, arity, call_text
from distal_legate.notation.index import Index, listed
from distal_legate.notation.scalars import Scalar, meets_array, values_of
from distal_legate.notation.symmetry import Symmetry

#: Tensors, numbers and operations, in all.
MAX_SIZE = 1 << 16


class Indexable(Protocol):
    """What an expression needs to know of a tensor."""

    @property
    def name(self) -> str | None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def distribution(self) -> Distribution | None: ...
    @property
    def format(self) -> Format | None: ...
    @property
    def symmetry(self) -> Symmetry: ...


class Reduction(NamedTuple):
    """What combines a whole right side along the indices that the left side lacks."""

    name: str
    operator: np.ufunc
    #: Whether the values count only as true or false.
    is_logical: bool = False


REDUCTIONS = {
    "sum": Reduction("sum", np.add),
    "prod": Reduction("prod", np.multiply),
    "min": Reduction("min", np.minimum),
    "max": Reduction("max", np.maximum),
    "any": Reduction("any", np.add, is_logical=True),
    "all": Reduction("all", np.multiply, is_logical=True),
}


def _operator(function: Any) -> Callable[["Expression", Any], "Expression"]:
    def method(self: "Expression", other: Any) -> "Expression":
        kind = type(other)
        if kind is float or kind is int:
            return Expression((*self.tokens, kind, function), (*self.operands, other))
        if not isinstance(other, Expression):
            return applied(function, self, other)
        return Expression((*self.tokens, *other.tokens, function), self.operands + other.operands)

    return method


def _reflected(function: Any) -> Callable[["Expression", Any], "Expression"]:
    def method(self: "Expression", other: Any) -> "Expression":
        number = other if type(other) is float else _number(other)
        return Expression((type(number), *self.tokens, function), (number, *self.operands))

    return method


_divided = _operator(np.divide)
#: The reciprocal of a number from this to its own is safe in every type.
_LEAST_DIVISOR = 2.0**-14


def _unary(token: Any) -> Callable[["Expression"], "Expression"]:
    return lambda self: Expression((*self.tokens, token), self.operands)


class Expression(Scalar):
    """Indexed tensors and numbers, joined by operators and by NumPy's elementwise functions.

    `tokens` is its structure, in postfix order: the names of a tensor's indices, a number's type, a
    function, a literal power or a reduction. Expressions with equal tokens share their plans.
    """

    __slots__ = ("operands", "tokens")

    def __init__(self, tokens: tuple[Any, ...], operands: tuple[Any, ...]) -> None:
        if len(tokens) > MAX_SIZE:
            raise ValueError(
                f"The expression has {len(tokens)} tensors, numbers and operations, and the limit "
                f"is {MAX_SIZE}. Assign some of its parts to tensors first."
            )
        self.tokens = tokens
        #: The tensors and the numbers, in the order of their tokens.
        self.operands = operands

    __add__, __radd__ = _operator(np.add), _reflected(np.add)
    __sub__, __rsub__ = _operator(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply), _reflected(np.multiply)
    __rtruediv__ = _reflected(np.divide)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _operator(np.remainder), _reflected(np.remainder)
    __and__, __rand__ = _operator(np.bitwise_and), _reflected(np.bitwise_and)
    __or__, __ror__ = _operator(np.bitwise_or), _reflected(np.bitwise_or)
    __xor__, __rxor__ = _operator(np.bitwise_xor), _reflected(np.bitwise_xor)
    __lshift__, __rlshift__ = _operator(np.left_shift), _reflected(np.left_shift)
    __rshift__, __rrshift__ = _operator(np.right_shift), _reflected(np.right_shift)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __rpow__ = _reflected(np.power)
    __hash__ = object.__hash__
    conj = _unary(np.conjugate)
    real, imag = property(_unary(np.real)), property(_unary(np.imag))
    sum, prod, min, max, any, all = map(_unary, REDUCTIONS.values())

    def __truediv__(self, other: Any) -> "Expression":
        """A factor keeps a term whole, where a divisor would set its sum apart, unpacked."""
        if type(other) in (int, float) and _LEAST_DIVISOR <= abs(other) <= 1 / _LEAST_DIVISOR:
            is_exact = abs(math.frexp(other)[0]) == 0.5
            tensors = [x for x in self.operands if hasattr(x, "symmetry")]
            if is_exact or (len(tensors) > 1 and any(x.symmetry for x in tensors)):
                return self * (1 / other)
        return _divided(self, other)

    def __pow__(self, exponent: Any) -> "Expression":
        return applied(np.power, self, exponent)

    def value(self) -> Any:
        """What NumPy's functions make of its tensors, none of which may have an index."""
        if not self.is_scalar:
            raise TypeError(
                f"{self} has indices, so it is no number, and neither true nor false. Assign it to "
                "a tensor, or use where, & or |."
            )
        values: list[Any] = []
        operands = iter(self.operands)
        for token in self.tokens:
            if type(token) is tuple or isinstance(token, type):
                values.append(next(operands))
            elif isinstance(token, str):
                values.append(values.pop() ** (float if "." in token else int)(token))
            elif isinstance(token, Reduction):
                values.append(getattr(values.pop()[None], token.name)(keepdims=True)[0])
            else:
                values[-arity(token) :] = [token(*values[-arity(token) :])]
        return values[0]

    def __array_ufunc__(
        self, function: np.ufunc, method: str, *inputs: Any, **keywords: Any
    ) -> Any:
        if method != "__call__" or keywords or function.nout != 1 or function.signature:
            if self.is_scalar:
                return getattr(function, method)(*values_of(inputs), **keywords)
            raise TypeError(
                f"An index expression takes {function.__name__} only as a plain call, which gives "
                "one value for each element."
            )
        return applied(function, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        name = {"amin": "min", "amax": "max"}.get(function.__name__, function.__name__)
        count = None if keywords else len(args)
        if name in REDUCTIONS and count == 1:
            return getattr(self, name)()
        if function is np.clip and count == 3:
            return applied(np.minimum, applied(np.maximum, *args[:2]), args[2])
        if function in OPERATORS and count == arity(function):
            return applied(function, *args)
        is_value = self.is_scalar and any(x is self for x in args)
        return function(*values_of(args), **keywords) if is_value else NotImplemented

    def __repr__(self) -> str:
        texts: list[tuple[str, int]] = []
        operands = iter(self.operands)
        for token in self.tokens:
            if type(token) is tuple:
                texts.append((_access_text(next(operands), token), 0))
            elif isinstance(token, type):
                texts.append((str(next(operands)), 0))
            elif isinstance(token, str):
                texts.append(call_text(np.power, [texts.pop(), (token, 0)]))
            elif isinstance(token, Reduction):
                texts.append((f"{token.name}({texts.pop()[0]})", 0))
            else:
                texts[-arity(token) :] = [call_text(token, texts[-arity(token) :])]
        return texts[0][0]


class Access(Expression):
    """A tensor with an index on each dimension, such as `B[i, k]`."""

    __slots__ = ("indices", "tensor")

    def __init__(self, tensor: Indexable, key: Any) -> None:
        indices: tuple[Index, ...] = key if type(key) is tuple else (key,)
        self.tensor, self.indices, self.operands = tensor, indices, (tensor,)
        names = [index.name for index in indices if type(index) is Index]
        self.tokens = (tuple(names),)
        if not len(names) == len(indices) == len(tensor.shape):
            self._refuse()

    def _refuse(self) -> None:
        text = _access_text(self.tensor, tuple(map(repr, self.indices)))
        if strays := [one for one in self.indices if not isinstance(one, Index)]:
            raise TypeError(
                f"{text}: {strays[0]!r} is not an index. Make indices with "
                'i, j = indices("i j") or (i,) = indices("i"). To slice as well, write T[1:][i, j].'
            )
        raise ValueError(
            f"{text} has {len(self.indices)} index(es), but the tensor has "
            f"{len(self.tensor.shape)} dimension(s): its shape is {self.tensor.shape}."
        )


def applied(function: Any, *arguments: Any) -> Expression:
    """A function of expressions and numbers."""
    if meets_array(arguments):
        return function(*values_of(arguments))  # type: ignore[no-any-return]
    if function is np.power and (literal := literal_power(arguments[1])):
        return _unary(literal)(as_expression(arguments[0]))
    parts = list(map(as_expression, arguments))
    tokens = (token for part in parts for token in part.tokens)
    return Expression((*tokens, function), tuple(x for part in parts for x in part.operands))


def literal_power(exponent: Any) -> str | None:
    """The token of an exponent for which there is something quicker than `pow`."""
    return (
        LITERAL_POWERS.get((type(exponent), exponent)) if type(exponent) in (int, float) else None
    )


def as_expression(value: Any) -> Expression:
    if isinstance(value, Expression):
        return value
    number = _number(value)
    return Expression((type(number),), (number,))


def _number(value: Any) -> complex:
    """`value` as a Python number, which never widens the type of a statement."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, Complex):
        return complex(value)
    raise TypeError(
        "An index expression holds numbers and indexed tensors such as B[i, j] or s[()], "
        f"not {type(value).__name__}."
    )


def _access_text(tensor: Indexable, names: tuple[str, ...]) -> str:
    return f"{tensor.name or 'tensor'}[{listed(names) or '()'}]"
