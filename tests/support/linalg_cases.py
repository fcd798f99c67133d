"""Matrices, and each factorisation against its definition. All routes run the same checks.

A check takes an array, a function that makes the operand of it, and the call's keywords.
"""

import numpy as np
import scipy.linalg
from lu_cases import random

from distal_legate import linalg

DTYPES = ["float64", "float32", "complex128", "complex64"]


def adjoint(a):
    return a.conj().mT


def with_values(shape, values, dtype=float, *, is_hermitian=False):
    """A matrix with these singular values, or these eigenvalues."""
    wide = np.result_type(dtype, float)
    left, right = (
        np.linalg.qr(random((n, len(values)), wide, seed))[0] for seed, n in enumerate(shape)
    )
    return (left * values @ adjoint(left if is_hermitian else right)).astype(dtype)


SPECTRA = {
    "even": lambda n: np.linspace(2, 1, n),
    "condition 1e12": lambda n: np.logspace(0, -12, n),
    "deficient": lambda n: np.where(np.arange(n) < n // 3, 1 + np.arange(n), 0.0),
    "repeated": lambda n: 1.0 + np.arange(n) % 2,
    "all equal": np.ones,
    "zero": np.zeros,
}


def assert_small(error, scale, n, dtype):
    """Below 10 n eps times the scale, in every matrix of a stack."""
    sizes = np.linalg.norm(np.asarray(error, np.result_type(error, float)), axis=(-2, -1))
    assert (sizes <= 10 * max(n, 1) * np.finfo(dtype).eps * scale).all(), sizes / scale


def size(a):
    return np.linalg.norm(a.astype(np.result_type(a, float)), axis=(-2, -1))


def assert_product(a, product):
    assert (product.shape, product.dtype) == (a.shape, a.dtype)
    assert_small(product - a, size(a), max(a.shape[-2:]), a.dtype)


def assert_orthonormal(q):
    assert_small(adjoint(q) @ q - np.eye(q.shape[-1]), 1, q.shape[-2], q.dtype)


def assert_solves(a, b, solution):
    x = np.asarray(solution)
    if b.ndim == 1:
        b, x = b[:, None], x[..., None]
    assert x.dtype == np.result_type(a, b)
    assert_small(a @ x - b, size(a) * size(x), a.shape[-1], x.dtype)


def spoiled(a, *, lower):
    """With NaN in the triangle that must not be read."""
    is_read = np.tri(a.shape[-1], dtype=bool)
    return np.where(is_read if lower else is_read.T, a, a.dtype.type(np.nan))


def check_cholesky(a, make=np.asarray, upper=False, **keywords):
    factor = np.asarray(linalg.cholesky(make(spoiled(a, lower=not upper)), upper=upper, **keywords))
    lower = adjoint(factor) if upper else factor
    assert not np.triu(lower, 1).any()
    assert_product(a, lower @ adjoint(lower))


def check_solve(a, b, make=np.asarray, **keywords):
    assert_solves(a, b, linalg.solve(make(a), make(b), **keywords))


def check_lu_solve(a, b, make=np.asarray, trans=0, **keywords):
    factors = linalg.lu_factor(make(a), **keywords)
    turned = (a, a.mT, adjoint(a))[trans]
    assert_solves(turned, b, linalg.lu_solve(factors, make(b), trans, **keywords))
    if a.ndim == 2 and b.size:
        assert_solves(turned, b, scipy.linalg.lu_solve(tuple(map(np.asarray, factors)), b, trans))


def check_triangular(a, b, make=np.asarray, trans=0, lower=False, unit=False, **keywords):
    x = linalg.solve_triangular(
        make(spoiled(a, lower=lower)), make(b), trans, lower, unit, **keywords
    )
    t = np.tril(a) if lower else np.triu(a)
    t = np.where(np.eye(a.shape[-1], dtype=bool) & unit, 1, t)
    assert_solves((t, t.mT, adjoint(t))[trans], b, x)


def check_inv(a, make=np.asarray, **keywords):
    x = np.asarray(linalg.inv(make(a), **keywords))
    errors = [a @ x - np.eye(a.shape[-1]), x @ a - np.eye(a.shape[-1])]
    assert_small(min(errors, key=np.linalg.norm), size(a) * size(x), a.shape[-1], a.dtype)


def check_det(a, make=np.asarray, **keywords):
    sign, logarithm = map(np.asarray, linalg.slogdet(make(a), **keywords))
    expected, rtol = np.linalg.slogdet(a), np.finfo(a.dtype).eps ** 0.5
    assert (sign.dtype, logarithm.dtype) == (expected.sign.dtype, expected.logabsdet.dtype)
    np.testing.assert_allclose(sign, expected.sign, rtol)
    np.testing.assert_allclose(logarithm, expected.logabsdet, rtol, rtol)
    if np.all(expected.logabsdet < 80):
        np.testing.assert_allclose(
            np.asarray(linalg.det(make(a), **keywords)), np.linalg.det(a), rtol
        )


def check_qr(a, make=np.asarray, mode="reduced", **keywords):
    found = linalg.qr(make(a), mode, **keywords)
    r = np.asarray(found if mode == "r" else found.R)
    assert r.shape[-2] == (a.shape[-2] if mode == "complete" else min(a.shape[-2:]))
    assert not np.tril(r, -1).any()
    if mode == "r":
        assert_small(adjoint(r) @ r - adjoint(a) @ a, size(a) ** 2, max(a.shape[-2:]), a.dtype)
        return
    assert_orthonormal(q := np.asarray(found.Q))
    assert_product(a, q @ r)


def check_eigh(a, make=np.asarray, UPLO="L", **keywords):
    found = linalg.eigh(make(spoiled(a, lower=UPLO == "L")), UPLO, **keywords)
    w, v = np.asarray(found.eigenvalues), np.asarray(found.eigenvectors)
    assert (np.diff(w) >= 0).all()
    assert w.dtype == a.real.dtype
    assert_orthonormal(v)
    assert_product(a, v * w[..., None, :] @ adjoint(v))


def check_svd(a, make=np.asarray, full=False, **keywords):
    found = linalg.svd(make(a), full, **keywords)
    (u, s, vh), k = map(np.asarray, (found.U, found.S, found.Vh)), min(a.shape[-2:])
    assert (u.shape[-1], vh.shape[-2]) == (a.shape[-2:] if full else (k, k))
    assert (np.diff(s) <= 0).all()
    assert (s >= 0).all()
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))
    assert_product(a, u[..., :k] * s[..., None, :] @ vh[..., :k, :])


def check_values(a, make=np.asarray, **keywords):
    """Of a Hermitian matrix, both kinds."""
    pairs = [(linalg.svdvals, np.linalg.svdvals)]
    if a.shape == a.mT.shape and np.allclose(a, adjoint(a)):
        pairs.append((linalg.eigvalsh, np.linalg.eigvalsh))
    for ours, numpys in pairs:
        error = np.asarray(ours(make(a), **keywords)) - numpys(a)
        assert_small(error[..., None], size(a), max(a.shape[-2:]), a.dtype)


def check_lstsq(a, b, make=np.asarray, **keywords):
    found, expected = linalg.lstsq(make(a), make(b), **keywords), np.linalg.lstsq(a, b)
    for ours, numpys in zip(map(np.asarray, found), expected, strict=True):
        assert (ours.shape, ours.dtype) == (numpys.shape, numpys.dtype)
        tolerance = np.finfo(a.dtype).eps ** 0.5
        np.testing.assert_allclose(ours, numpys, tolerance, tolerance)


def check_all(shape, dtype, make=np.asarray, seed=0, **keywords):
    """Every factorisation of a random matrix or stack, with options that the seed picks."""
    numbers, a = np.random.default_rng(seed), random(shape, dtype, seed)

    def pick(*choices):
        return choices[numbers.integers(len(choices))]

    check_qr(a, make, pick("reduced", "reduced", "complete", "r"), **keywords)
    check_svd(a, make, pick(False, False, True), **keywords)
    check_values(a, make, **keywords)
    *stack, m, n = shape
    if not stack:
        check_lstsq(a, random((m, *pick((), (2,))), dtype, seed + 1), make, **keywords)
    a, b = random((*stack, n, n), dtype, seed), random(pick((n,), (n, m), (*stack, n, 2)), dtype)
    check_solve(a, b, make, **keywords)
    check_lu_solve(a, b, make, pick(0, 1, 2), **keywords)
    check_inv(a, make, **keywords)
    check_det(a, make, **keywords)
    check_eigh(a + adjoint(a), make, pick("L", "U"), **keywords)
    check_values(a + adjoint(a), make, **keywords)
    eye = np.eye(n, dtype=dtype)
    check_cholesky(a @ adjoint(a) + eye, make, pick(False, True), **keywords)
    options = pick(0, 1, 2), pick(False, True), pick(False, True)
    check_triangular(a / max(n, 1) + 2 * eye, b, make, *options, **keywords)
