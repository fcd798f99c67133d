"""CuPy's solvers, done by NumPy and SciPy. They refuse what CuPy's would get wrong."""

import threading
import warnings
from contextlib import contextmanager

import numpy as np
import scipy.linalg
import scipy.linalg.lapack

_local = threading.local()


@contextmanager
def errstate(*, linalg):
    _local.raises = linalg == "raise"
    try:
        yield
    finally:
        _local.raises = False


def _solver(function):
    def call(a, *arguments):
        assert a.dtype.char in "fdFD"
        assert np.isfinite(a).all(), "cuSOLVER might not return"
        assert getattr(_local, "raises", False), "CuPy would ignore a failure"
        found = function(a, *arguments)
        return tuple(found) if isinstance(found, tuple) else found

    return call


def _solve(a, b):
    assert b.ndim == 1 or a.shape[:-1] == b.shape[:-1]
    return np.linalg.solve(a, b)


def _lu_factor(a, *, check_finite):
    assert a.ndim == 2
    factors, swaps, info = scipy.linalg.lapack.get_lapack_funcs("getrf", [a])(a)
    if info:
        warnings.warn(f"Diagonal number {info} is exactly zero.", RuntimeWarning, stacklevel=2)
        factors[info:, info - 1 :] = np.nan
    return factors, swaps


def _lu_solve(both, b, trans, *, check_finite):
    factors, swaps = both
    assert (factors.ndim, swaps.dtype, trans in (0, 1, 2)) == (2, np.int32, True)
    assert 0 <= swaps.min() <= swaps.max() < len(swaps), "an illegal address"
    return scipy.linalg.lu_solve(both, b, trans, check_finite=check_finite)


def _solve_triangular(a, b, trans, lower, unit, *, check_finite):
    assert a.shape[:-1] == b.shape[: a.ndim - 1]
    assert unit or a.diagonal(0, -2, -1).all(), "cuBLAS would divide by zero"
    x = np.empty_like(b)
    for at in np.ndindex(a.shape[:-2]):
        x[at] = scipy.linalg.solve_triangular(a[at], b[at], trans, lower, unit, False, check_finite)
    return x


LINALG = {
    name: _solver(getattr(np.linalg, name))
    for name in ["cholesky", "eigh", "eigvalsh", "qr", "svd"]
} | {
    "solve": _solver(_solve),
    "det": _solver(lambda a: np.linalg.det(a.mT)),
    "slogdet": _solver(lambda a: np.linalg.slogdet(a.mT)),
}
SCIPY = {"lu_factor": _lu_factor, "lu_solve": _lu_solve, "solve_triangular": _solve_triangular}
