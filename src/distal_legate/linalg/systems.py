"""Cholesky and LU, and what follows from them: solutions, inverses and determinants."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distal_legate.arrays import creation
from distal_legate.linalg import calls
from distal_legate.linalg.call import Call
from distal_legate.linalg.operands import converted, squares
from distal_legate.linalg.routes import computed
from distal_legate.notation.machine import Machine
from distal_legate.tensor.tensor import Tensor


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def cholesky(
    a: Any, /, *, upper: bool = False, machine: Machine | None = None, block: int | None = None
) -> Any:
    """The lower triangular L with `a == L @ L.conj().T`, or with `upper` its adjoint.

    Only that triangle of `a` is read. Raises `LinAlgError` unless `a` is positive definite.

    Example:
        >>> dl.linalg.cholesky(dl.tensor([[4.0, 2.0], [2.0, 10.0]])).numpy()
        array([[2., 0.],
               [1., 3.]])
    """
    return computed(calls.cholesky(a, upper, machine, block))[0]


def lu(
    A: Any,
    machine: Machine | None = None,
    pivot: str | None = "tournament",
    *,
    block: int | None = None,
) -> tuple[NDArray[np.int64], Any, Any]:
    """The LU factorisation: `perm, L, U` with `A[perm] == L @ U`, where L has a unit diagonal.

    Args:
        A: One matrix, which may be singular.
        machine: Rows x columns x layers.
        pivot: "tournament", or None to take the diagonal in order. Then a zero pivot, other than
            in the last row, raises `LinAlgError`.
        block: The order of the blocks that are dealt to the machine.

    Example:
        >>> dl.linalg.lu(np.array([[1.0, 2.0], [2.0, 4.0]]))[2]
        array([[2., 4.],
               [0., 0.]])
    """
    perm, L, U = computed(calls.lu(A, machine, pivot, block))
    return np.asarray(perm), L, U


def lu_factor(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = False,
    *,
    machine: Machine | None = None,
    block: int | None = None,
) -> tuple[Any, Any]:
    """L and U in one matrix, and the exchanges of rows, as `scipy.linalg.lu_factor` gives them.

    `a` is never overwritten. With `check_finite`, infinity or NaN in it raises `ValueError`.

    Example:
        >>> factors = dl.linalg.lu_factor(np.array([[0.0, 2.0], [4.0, 0.0]]))
        >>> dl.linalg.lu_solve(factors, np.array([1.0, 1.0]))
        array([0.25, 0.5 ])
    """
    factors, swaps = _checked(calls.lu_factor(a, machine, block), check_finite)
    return factors, swaps


def lu_solve(
    lu_and_piv: tuple[Any, Any],
    b: Any,
    trans: int | str = 0,
    overwrite_b: bool = False,
    check_finite: bool = False,
    *,
    machine: Machine | None = None,
    block: int | None = None,
) -> Any:
    """The x of `a @ x == b`, given `lu_factor(a)`. Raises `LinAlgError` if `a` is singular.

    With a `trans` of 1 or 2, the matrix is the transpose or the adjoint of `a`.

    Example:
        >>> factors = dl.linalg.lu_factor(dl.tensor([[4.0, 0.0], [0.0, 1.0]]))
        >>> dl.linalg.lu_solve(factors, dl.ones(2)).numpy()
        array([0.25, 1.  ])
    """
    return _checked(calls.lu_solve(lu_and_piv, b, trans, machine, block), check_finite)[0]


def solve(
    A: Any,
    b: Any,
    machine: Machine | None = None,
    pivot: str | None = "tournament",
    *,
    block: int | None = None,
) -> Any:
    """The x of `A @ x == b`, where b is a vector, or matrices. The other arguments are `lu`'s.

    Raises `LinAlgError` if a pivot is exactly zero.

    Example:
        >>> dl.linalg.solve(np.array([[2.0, 0.0], [1.0, 4.0]]), np.array([2.0, 9.0]))
        array([1., 2.])
    """
    call = calls.solve(A, b, machine, pivot, block)
    A, b = call.operands
    if b.ndim <= 2 or A.ndim > 2 or not b.size:
        return computed(call)[0]
    # One matrix is factored once, for all the right sides.
    sides = np.moveaxis(converted(b, b.dtype), -2, 0)
    x = solve(A, sides.reshape(len(A), -1), machine, pivot, block=block)
    return np.moveaxis(x.reshape(sides.shape), 0, -2).copy()


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = False,
    *,
    machine: Machine | None = None,
    block: int | None = None,
) -> Any:
    """The x of `a @ x == b` for a triangle of `a`, as `scipy.linalg.solve_triangular` gives it.

    Args:
        trans: 1 or "T" for the transpose of the triangle, and 2 or "C" for its adjoint.
        lower: Whether it is the lower triangle that is read.
        unit_diagonal: Whether to take the diagonal for ones. Otherwise a zero there raises
            `LinAlgError`.
        overwrite_b: `b` is left as it is in any case.
        check_finite: Whether infinity or NaN in an operand raises `ValueError`.

    Example:
        >>> dl.linalg.solve_triangular(dl.tensor([[1.0, 1.0], [0.0, 2.0]]), dl.ones(2)).numpy()
        array([0.5, 0.5])
    """
    call = calls.solve_triangular(a, b, trans, lower, unit_diagonal, machine, block)
    return _checked(call, check_finite)[0]


def inv(a: Any, *, machine: Machine | None = None, block: int | None = None) -> Any:
    """The inverse. Raises `LinAlgError` if a pivot is exactly zero.

    Example:
        >>> dl.linalg.inv(dl.tensor([[4.0, 0.0], [0.0, 1.0]])).diagonal().numpy()
        array([0.25, 1.  ])
    """
    return computed(calls.inv(a, machine, block))[0]


def det(a: Any, *, machine: Machine | None = None, block: int | None = None) -> Any:
    """The determinant. That of a large matrix may overflow, where `slogdet` does not.

    Example:
        >>> round(float(dl.linalg.det(dl.tensor([[4.0, 0.0], [0.0, 1.0]]))))
        4
    """
    return computed(calls.det(a, machine, block))[0]


def slogdet(a: Any, *, machine: Machine | None = None, block: int | None = None) -> SlogdetResult:
    """The determinant's sign and the logarithm of its size: 0 and -inf for a singular matrix.

    Example:
        >>> float(dl.linalg.slogdet(dl.tensor([[4.0, 0.0], [0.0, 1.0]])).sign)
        1.0
    """
    return SlogdetResult(*computed(calls.slogdet(a, machine, block)))


def matrix_power(a: Any, n: int) -> Any:
    """The product of `n` copies of a square matrix, or of `-n` copies of its inverse.

    Example:
        >>> dl.linalg.matrix_power(dl.tensor([[4.0, 0.0], [0.0, 1.0]]), -2).diagonal().numpy()
        array([0.0625, 1.    ])
    """
    a = squares(a)
    try:
        n = operator.index(n)
    except TypeError:
        raise TypeError(f"The exponent must be an integer, not {n!r}.") from None
    if n == 0:
        eye: Any = creation.eye if isinstance(a, Tensor) else np.eye
        return np.broadcast_to(eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    square = result = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ square if bit == "1" else result @ result
    return result.copy() if result is a else result


def _checked(call: Call, check_finite: bool) -> list[Any]:
    if check_finite and not all(np.isfinite(x).all() for x in call.operands):
        raise ValueError("An operand has infinity or NaN in it.")
    return computed(call)
