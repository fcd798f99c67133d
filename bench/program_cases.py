"""Whole programs, each written once for NumPy's arrays, for tensors and for JAX.

A case makes its inputs, and gives a step from `(constants, state)` to the next state and a scalar.
`xp` is NumPy, whose functions take tensors too, or `jax.numpy`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse


class Case(NamedTuple):
    step: Callable
    constants: tuple
    state: tuple


def scaled(n, scale, dimensions=1):
    """An extent of which this many make a program `scale` times as large."""
    return max(round(n * scale ** (1 / dimensions)), 4)


def put(x, key, values):
    """JAX's arrays cannot be changed."""
    if hasattr(x, "at"):
        return x.at[key].set(values)
    x[key] = values
    return x


def conjugate_gradients(numbers, scale):
    side = scaled(1000, scale, 2)
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    b = numbers.standard_normal(side * side)

    def step(xp, A, x, r, p, rr):
        Ap = A @ p
        alpha = rr / (p @ Ap)
        x, r = x + alpha * p, r - alpha * Ap
        new = r @ r
        return (x, r, r + (new / rr) * p, new), new

    poisson = scipy.sparse.kronsum(line, line, "csr")
    return Case(step, (poisson,), (np.zeros_like(b), b, b, np.array(b @ b)))


def nonnegative_factorisation(numbers, scale):
    """Multiplicative updates for the Kullback-Leibler divergence."""
    m, n, rank = scaled(3000, scale, 2), scaled(2000, scale, 2), 16

    def step(xp, V, W, H):
        H = H * (W.T @ (V / (W @ H))) / W.sum(axis=0)[:, None]
        W = W * ((V / (W @ H)) @ H.T) / H.sum(axis=1)
        return (W, H), ((V - W @ H) ** 2).sum()

    return Case(
        step, (numbers.random((m, n)),), (numbers.random((m, rank)), numbers.random((rank, n)))
    )


def gaussian_kernel(numbers, scale):
    """Power iteration with a kernel matrix that is made afresh each time."""
    n = scaled(5000, scale, 2)

    def step(xp, X, w):
        squares = (X * X).sum(axis=1)
        y = xp.exp(-0.5 * (squares[:, None] + squares - 2 * (X @ X.T))) @ w
        length = xp.sqrt(y @ y)
        return (y / length,), length

    return Case(step, (numbers.standard_normal((n, 8)) / 2,), (numbers.random(n),))


def density_fitted_mp2(numbers, scale):
    occupied, virtual, auxiliary = (
        scaled(24, scale, 5),
        scaled(160, scale, 5),
        scaled(320, scale, 5),
    )

    def step(xp, B, below, above):
        g = xp.einsum("iaP,jbP->iajb", B, B, optimize=True)
        gaps = below[:, None] - above
        t = g / (gaps[:, :, None, None] + gaps)
        return (), xp.einsum("iajb,iajb->", t, 2 * g - g.transpose(0, 3, 2, 1), optimize=True)

    B = numbers.standard_normal((occupied, virtual, auxiliary)) / auxiliary
    return Case(step, (B, -1 - numbers.random(occupied), numbers.random(virtual)), ())


def cp_gradient(numbers, scale):
    n, rank = scaled(240, scale, 3), 16

    def step(xp, T, A, B, C):
        R = xp.einsum("ir,jr,kr->ijk", A, B, C, optimize=True) - T
        gradients = (
            xp.einsum("ijk,jr,kr->ir", R, B, C, optimize=True),
            xp.einsum("ijk,ir,kr->jr", R, A, C, optimize=True),
            xp.einsum("ijk,ir,jr->kr", R, A, B, optimize=True),
        )
        factors = tuple(x - g / n**2 for x, g in zip((A, B, C), gradients, strict=True))
        return factors, (R * R).sum()

    factors = tuple(numbers.random((n, rank)) / 3 for _ in range(3))
    return Case(step, (numbers.random((n, n, n)),), factors)


def adam(numbers, scale):
    n = scaled(4_000_000, scale)

    def step(xp, goal, x, m, v):
        g = x - goal
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g * g
        return (x - 0.01 * m / (xp.sqrt(v) + 1e-8), m, v), g @ g

    return Case(step, (numbers.random(n),), (numbers.random(n), np.zeros(n), np.zeros(n)))


def attention(numbers, scale):
    heads, n, width = 8, scaled(1024, scale, 2), 64

    def step(xp, K, V, Q):
        scores = Q @ K.transpose(0, 2, 1) / width**0.5
        weights = xp.exp(scores - scores.max(axis=2)[..., None])
        result = weights / weights.sum(axis=2)[..., None] @ V
        return (Q + 0.1 * result,), (result * result).sum()

    K, V, Q = numbers.standard_normal((3, heads, n, width), np.float32)
    return Case(step, (K, V), (Q,))


def stencil_smoother(numbers, scale):
    n, inner = scaled(2500, scale, 2), (slice(1, -1),) * 2

    def step(xp, f, u):
        for _ in range(2):
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            u = put(u, inner, 0.2 * u[inner] + 0.2 * (around + f[inner]))
        return (u,), (u * u).sum()

    return Case(step, (numbers.random((n, n)),), (numbers.random((n, n)),))


def k_means(numbers, scale):
    n, clusters, width = scaled(60_000, scale), 24, 12

    def step(xp, X, centres):
        distances = ((X[:, None, :] - centres) ** 2).sum(axis=2)
        nearest = distances.min(axis=1)
        members = (distances == nearest[:, None]) * 1.0
        return (members.T @ X / members.sum(axis=0)[:, None],), nearest.sum()

    X = numbers.standard_normal((n, width))
    return Case(step, (X,), (X[:clusters].copy(),))


def coupled_cluster(numbers, scale):
    """The linear doubles equations, on blocks of one tensor of integrals."""
    occupied, virtual = scaled(14, scale, 6), scaled(50, scale, 6)
    o, v, n = slice(occupied), slice(occupied, None), occupied + virtual

    def step(xp, G, e, t):
        ring = xp.einsum("kbcj,ikac->ijab", G[o, v, v, o], t, optimize=True)
        ring = ring - ring.transpose(1, 0, 2, 3)
        r = G[o, o, v, v] + ring - ring.transpose(0, 1, 3, 2)
        r = r + 0.5 * xp.einsum("abcd,ijcd->ijab", G[v, v, v, v], t, optimize=True)
        r = r + 0.5 * xp.einsum("klij,klab->ijab", G[o, o, o, o], t, optimize=True)
        t = r / (e[o, None, None, None] + e[o, None, None] - e[v, None] - e[v])
        return (t,), 0.25 * xp.einsum("ijab,ijab->", G[o, o, v, v], t, optimize=True)

    energies = np.concatenate([-1 - numbers.random(occupied), numbers.random(virtual)])
    amplitudes = np.zeros((occupied, occupied, virtual, virtual))
    return Case(step, (numbers.standard_normal((n,) * 4) / n**1.5, energies), (amplitudes,))


def tucker(numbers, scale):
    """A sweep of higher-order orthogonal iteration."""
    n = scaled(260, scale, 3)
    rank = min(12, n // 2)

    def step(xp, T, B, C):
        def leading(Y):
            return xp.linalg.svd(Y.reshape(n, -1), full_matrices=False)[0][:, :rank]

        A = leading(xp.einsum("ijk,jb,kc->ibc", T, B, C, optimize=True))
        B = leading(xp.einsum("ijk,ia,kc->jac", T, A, C, optimize=True))
        Y = xp.einsum("ijk,ia,jb->kab", T, A, B, optimize=True)
        C = leading(Y)
        core = xp.einsum("kab,kc->abc", Y, C, optimize=True)
        return (B, C), (core * core).sum()

    start = np.linalg.qr(numbers.standard_normal((2, n, rank))).Q
    return Case(step, (numbers.standard_normal((n, n, n)),), tuple(start))


def lanczos(numbers, scale, bond=96):
    """A step on the two-site wave function of DMRG."""
    bond, links = scaled(bond, scale, 3), 5

    def step(xp, L, W, R, previous, v, beta):
        w = xp.tensordot(L, v, (2, 0))
        w = xp.tensordot(w, W, ((1, 2), (0, 3)))
        w = xp.tensordot(w, W, ((3, 1), (0, 3)))
        w = xp.tensordot(w, R, ((1, 3), (2, 1)))
        alpha = xp.tensordot(w, v, 4)
        w = w - alpha * v - beta * previous
        beta = xp.sqrt(xp.tensordot(w, w, 4))
        return (v, w / beta, beta), beta

    L, R = numbers.standard_normal((2, bond, links, bond))
    v = numbers.standard_normal((bond, 2, 2, bond))
    constants = (L, numbers.standard_normal((links, links, 2, 2)), R)
    return Case(step, constants, (np.zeros_like(v), v / np.linalg.norm(v), np.array(0.0)))


#: Those that the geometric means are of.
STATEMENTS = (
    conjugate_gradients,
    nonnegative_factorisation,
    gaussian_kernel,
    density_fitted_mp2,
    cp_gradient,
    adam,
)
WITH_VIEWS = (attention, stencil_smoother, k_means, coupled_cluster, tucker)
