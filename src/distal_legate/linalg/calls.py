"""Checks each factorisation's arguments, and says what its results are. Nothing is computed here.

The parameters have the names of the public functions', so that `cost` can pass them on.
"""

from functools import partial
from typing import Any

import numpy as np

from distal_legate.linalg.call import Call, Form
from distal_legate.linalg.grid import orthogonal, spectral, systems
from distal_legate.linalg.grid.choice import Grid, asked_for
from distal_legate.linalg.operands import floating, matrices, matrix, operand, real_type, squares
from distal_legate.linalg.point import methods as on_point

_SWAP, _ROW = np.dtype(np.int32), np.dtype(np.int64)
_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def cholesky(a: Any, upper: bool, machine: Any, block: Any) -> Call:
    a, form = _one(squares(a))
    methods = on_point.cholesky, systems.cholesky
    return Call(*methods, (bool(upper),), (a,), (form,), (form,), asked_for(machine, block))


def lu(A: Any, machine: Any, pivot: object, block: Any) -> Call:
    A, form = _one(matrix(A))
    (m, n), dtype = form
    results = (((m,), _ROW), ((m, min(m, n)), dtype), ((min(m, n), n), dtype))
    call = Call(on_point.lu, systems.lu, (), (A,), (form,), results, asked_for(machine, block))
    return call if pivots(pivot) else _unpivoted(call)


def lu_factor(a: Any, machine: Any, block: Any, **_: Any) -> Call:
    a, form = _one(matrices(a))
    methods, results = (on_point.lu_factor, systems.lu_factor), (form, ((min(form[0]),), _SWAP))
    return Call(*methods, (), (a,), (form,), results, asked_for(machine, block))


def solve(A: Any, b: Any, machine: Any, pivot: object, block: Any) -> Call:
    operands, given = _system(A, b)
    grid = asked_for(machine, block)
    call = Call(on_point.solve, systems.solve, (), operands, given, given[1:], grid)
    return call if pivots(pivot) else _unpivoted(call)


def lu_solve(lu_and_piv: Any, b: Any, trans: Any, machine: Any, block: Any, **_: Any) -> Call:
    factors, swaps = lu_and_piv
    (factors, b), (square, sides) = _system(factors, b)
    swaps, n = operand(swaps), factors.shape[-1]
    if swaps.dtype.kind not in "iu" or swaps.shape[-1:] != (n,):
        raise ValueError(
            f"The pivots of lu_factor are {n} integers, not {swaps.dtype} of shape {swaps.shape}."
        )
    methods, given = (on_point.lu_solve, systems.lu_solve), (square, ((n,), _ROW), sides)
    options, grid = (_transposition(trans),), asked_for(machine, block)
    return Call(*methods, options, (factors, swaps, b), given, (sides,), grid)


def solve_triangular(
    a: Any, b: Any, trans: Any, lower: bool, unit_diagonal: bool, machine: Any, block: Any, **_: Any
) -> Call:
    operands, given = _system(a, b)
    methods = on_point.solve_triangular, systems.solve_triangular
    options = (bool(lower), bool(unit_diagonal), _transposition(trans))
    return Call(*methods, options, operands, given, given[1:], asked_for(machine, block))


def inv(a: Any, machine: Any, block: Any) -> Call:
    a, form = _one(squares(a))
    return Call(on_point.inv, systems.inv, (), (a,), (form,), (form,), asked_for(machine, block))


def det(a: Any, machine: Any, block: Any) -> Call:
    a, form = _one(squares(a))
    results = (((), form[1]),)
    return Call(on_point.det, systems.det, (), (a,), (form,), results, asked_for(machine, block))


def slogdet(a: Any, machine: Any, block: Any) -> Call:
    call = det(a, machine, block)
    return call._replace(results=(*call.results, ((), real_type(call.given[0][1]))))


def qr(a: Any, mode: str, machine: Any, block: Any) -> Call:
    """R comes first."""
    (a, form), grid = _one(matrices(a)), asked_for(machine, block)
    (m, n), dtype = form
    if mode == "raw":
        results = (((n, m), dtype), ((min(m, n),), dtype))
        return Call(on_point.reflectors, None, (), (a,), (form,), results, grid)
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f'mode is "reduced", "complete", "r" or "raw", not {mode!r}.')
    k = m if mode == "complete" else min(m, n)
    factors = (((k, n), dtype),) if mode == "r" else (((k, n), dtype), ((m, k), dtype))
    return Call(on_point.qr, orthogonal.qr, (), (a,), (form,), factors, grid)


def eigh(a: Any, UPLO: str, machine: Any, block: Any) -> Call:
    a, form = _one(squares(a))
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f'UPLO is "L" or "U", not {UPLO!r}.')
    results, grid = ((form[0][:1], real_type(form[1])), form), asked_for(machine, block)
    return Call(on_point.eigh, spectral.eigh, (UPLO in "Uu",), (a,), (form,), results, grid)


def eigvalsh(a: Any, UPLO: str, machine: Any, block: Any) -> Call:
    call = eigh(a, UPLO, machine, block)
    return call._replace(results=call.results[:1])


def eig(a: Any) -> Call:
    a, form = _one(squares(a))
    dtype = np.result_type(form[1], np.complex64)
    return Call(
        on_point.eig, None, (), (a,), (form,), ((form[0][:1], dtype), (form[0], dtype)), None
    )


def svd(a: Any, full_matrices: bool, compute_uv: bool, machine: Any, block: Any, **_: Any) -> Call:
    """The singular values come first."""
    a, form = _one(matrices(a))
    (m, n), dtype = form
    k = min(m, n)
    results: tuple[Form, ...] = (((k,), real_type(dtype)),)
    if compute_uv:
        results += ((m, m if full_matrices else k), dtype), ((n if full_matrices else k, n), dtype)
    return Call(on_point.svd, spectral.svd, (), (a,), (form,), results, asked_for(machine, block))


def svdvals(x: Any, machine: Any, block: Any) -> Call:
    return svd(x, False, False, machine, block)


def lstsq(a: Any, b: Any, rcond: float | None, machine: Any, block: Any) -> Call:
    """It gives x, the rank and the singular values."""
    a, b = matrix(a), operand(b)
    (m, n), dtype = a.shape, floating(a.dtype, b.dtype)
    if b.ndim not in (1, 2) or b.shape[0] != m:
        raise np.linalg.LinAlgError(f"b must have the shape ({m},) or ({m}, sides), not {b.shape}.")
    epsilon = float(np.finfo(dtype).eps)
    # LAPACK, and so NumPy, takes any other share for the precision.
    share = max(m, n) * epsilon if rcond is None else float(rcond) if 0 < rcond < 1 else epsilon
    results = (((n, *b.shape[1:]), dtype), ((), _SWAP), ((min(m, n),), real_type(dtype)))
    given, grid = ((a.shape, dtype), (b.shape, dtype)), asked_for(machine, block)
    return Call(on_point.lstsq, spectral.lstsq, (share,), (a, b), given, results, grid)


def pivots(pivot: object) -> bool:
    if pivot is not None and not (isinstance(pivot, str) and pivot == "tournament"):
        raise ValueError(f'pivot is "tournament" or None, not {pivot!r}.')
    return pivot is not None


def _one(a: Any) -> tuple[Any, Form]:
    return a, (a.shape[-2:], floating(a.dtype))


def _system(a: Any, b: Any) -> tuple[tuple[Any, Any], tuple[Form, Form]]:
    """As in NumPy, b is a vector only if it has one dimension."""
    a, b = squares(a), operand(b)
    n, sides, dtype = a.shape[-1], b.shape[-2:], floating(a.dtype, b.dtype)
    if sides[:1] != (n,):
        raise ValueError(f"b must have the shape ({n},) or ({n}, sides), not {b.shape}.")
    return (a, b), (((n, n), dtype), (sides, dtype))


def _unpivoted(call: Call) -> Call:
    """LAPACK and cuSOLVER always pivot."""
    assert call.on_grid is not None
    method = partial(call.on_grid, pivots=False)
    return call._replace(on_grid=method, grid=call.grid or Grid(), pivots=False)


def _transposition(trans: Any) -> str:
    if not isinstance(trans, int | str | np.integer) or trans not in _TRANSPOSITIONS:
        raise ValueError(f'trans is 0, 1, 2, "N", "T" or "C", not {trans!r}.')
    return _TRANSPOSITIONS[trans]
