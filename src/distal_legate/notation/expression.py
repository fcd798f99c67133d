"""Index expressions as users write them, kept expanded into a sum of products."""

from dataclasses import dataclass
from numbers import Complex, Integral, Real
from typing import Any, Protocol

import numpy as np

from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import DType
from distal_legate.notation.formats import Format
from distal_legate.notation.index import Index, listed
from distal_legate.notation.symmetry import Symmetry

MAX_PRODUCTS = 4096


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


@dataclass(frozen=True, eq=False)
class Product:
    coefficient: complex
    #: Each access, and whether it is conjugated.
    factors: "tuple[tuple[Access, bool], ...]"


class Expression:
    """A sum of products of accesses and scalars."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the methods below

    def __init__(self, products: tuple[Product, ...]) -> None:
        _check_count(len(products))
        self._products = products

    @property
    def products(self) -> tuple[Product, ...]:
        return self._products

    def __add__(self, other: "Expression | complex") -> "Expression":
        return Expression(self.products + as_expression(other).products)

    def __radd__(self, other: complex) -> "Expression":
        return as_expression(other) + self

    def __sub__(self, other: "Expression | complex") -> "Expression":
        return self + -as_expression(other)

    def __rsub__(self, other: complex) -> "Expression":
        return as_expression(other) - self

    def __neg__(self) -> "Expression":
        return self * -1

    def __pos__(self) -> "Expression":
        return self

    def __mul__(self, other: "Expression | complex") -> "Expression":
        right = as_expression(other).products
        _check_count(len(self.products) * len(right))
        return Expression(
            tuple(
                Product(a.coefficient * b.coefficient, a.factors + b.factors)
                for a in self.products
                for b in right
            )
        )

    def __rmul__(self, other: complex) -> "Expression":
        return as_expression(other) * self

    def __truediv__(self, other: complex) -> "Expression":
        if isinstance(other, Expression):
            raise TypeError(f"An index expression can be divided by a number, but not by {other}.")
        return self * (1 / _scalar(other))

    def conj(self) -> "Expression":
        """The complex conjugate."""
        return Expression(
            tuple(
                Product(p.coefficient.conjugate(), tuple((a, not conj) for a, conj in p.factors))
                for p in self.products
            )
        )

    def __repr__(self) -> str:
        return sum_text(
            [
                (p.coefficient, [f"conj({a})" if conj else str(a) for a, conj in p.factors])
                for p in self.products
            ]
        )


class Access(Expression):
    """A tensor with an index on each dimension, such as `B[i, k]`."""

    def __init__(self, tensor: Indexable, key: object) -> None:
        self.tensor = tensor
        self.indices: tuple[Index, ...] = key if isinstance(key, tuple) else (key,)
        if strays := [one for one in self.indices if not isinstance(one, Index)]:
            raise TypeError(
                f"{self}: {strays[0]!r} is not an index. Make indices with "
                'i, j = indices("i j") or (i,) = indices("i"), or read values with .numpy().'
            )
        if len(self.indices) != len(tensor.shape):
            raise ValueError(
                f"{self} has {len(self.indices)} index(es), but the tensor has "
                f"{len(tensor.shape)} dimension(s): its shape is {tensor.shape}."
            )

    @property
    def products(self) -> tuple[Product, ...]:
        # Built on demand: storing it would put the tensor, and its memory, in a reference cycle.
        return (Product(1, ((self, False),)),)

    def __repr__(self) -> str:
        return f"{self.tensor.name or 'tensor'}[{listed(map(repr, self.indices)) or '()'}]"


def conj(expression: Expression) -> Expression:
    """The complex conjugate of an index expression."""
    return as_expression(expression).conj()


def as_expression(value: object) -> Expression:
    return value if isinstance(value, Expression) else Expression((Product(_scalar(value), ()),))


def sum_text(products: list[tuple[complex, list[str]]]) -> str:
    """Coefficients and their factors, written as a user would."""
    text = ""
    for coefficient, factors in products:
        negative = not isinstance(coefficient, complex) and coefficient < 0
        size = -coefficient if negative else coefficient
        words = factors if factors and size == 1 else [str(size), *factors]
        text += (" - " if negative else " + ") if text else "-" * negative
        text += " * ".join(words)
    return text or "0"


def _scalar(value: Any) -> complex:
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


def _check_count(products: int) -> None:
    if products > MAX_PRODUCTS:
        raise ValueError(
            f"The expression expands to {products} products, and the limit is {MAX_PRODUCTS}. "
            "Assign some of its sums to tensors first."
        )
