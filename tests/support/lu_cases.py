"""LU against its definition. One process and several ranks run the same checks."""

import numpy as np
import scipy.linalg

from distal_legate import linalg


def random(shape, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def graded(n):
    """Its singular values fall evenly from 1 to 1e-14."""
    left, right = (np.linalg.qr(random((n, n), seed=seed))[0] for seed in (1, 2))
    return left * np.logspace(0, -14, n) @ right


MATRICES = {
    "random": lambda n: random((n, n)),
    "graded": graded,
    "hilbert": scipy.linalg.hilbert,
    "zero diagonal": lambda n: random((n, n)) * (1 - np.eye(n)),
    "reversal": lambda n: np.eye(n)[::-1],
    "tiny corner": lambda n: random((n, n)) * np.logspace(-30, 0, n)[:, None],
}


def check_factors(a, perm, L, U):
    l, u, rank = np.asarray(L), np.asarray(U), min(a.shape)
    assert sorted(perm) == list(range(len(a)))
    assert (l.shape, u.shape) == ((a.shape[0], rank), (rank, a.shape[1]))
    np.testing.assert_array_equal(np.triu(l), np.eye(*l.shape))
    assert not np.tril(u, -1).any()
    bound = max(a.shape) * np.finfo(l.dtype).eps * np.linalg.norm(a)
    assert np.linalg.norm(a[perm] - l @ u) <= bound


def check_lu(a, *arguments, **options):
    factors = linalg.lu(a, *arguments, **options)
    check_factors(a, *factors)
    return factors


def check_solution(a, b, solution):
    x = np.asarray(solution)
    assert x.shape == b.shape
    bound = len(a) * np.finfo(x.dtype).eps * np.linalg.norm(a) * np.linalg.norm(x)
    assert np.linalg.norm(a @ x - b) <= bound
