"""CP decomposition of a dense tensor by alternating least squares, checked against TensorLy.

The tensor and its factors stay in Legate. The same code runs on NumPy's arrays.
"""

import argparse
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
from arguments import at_least
from rich.console import Console
from rich.progress import track
from tensorly.decomposition import parafac

import distal_legate as dl

Array = dl.Tensor | np.ndarray
Factors = list[Array]


def sweeps(X: Array, start: Factors, einsum: Callable[..., Array] = dl.einsum) -> Iterator[float]:
    """Updates the three factors in `start` for ever, giving the fit after each sweep."""
    A, B, C = start
    squared_norm = float(einsum("ijk,ijk->", X, X))
    while True:
        # C is the same for the first two updates, so they share one pass over X.
        XC = einsum("ijk,kr->ijr", X, C)
        A[...] = solved(einsum("ijr,jr->ir", XC, B), B, C)
        B[...] = solved(einsum("ijr,ir->jr", XC, A), A, C)
        projected = einsum("ijk,ir,jr->kr", X, A, B)
        C[...] = solved(projected, A, B)
        yield fit_of(squared_norm, projected, start)


def gram(factors: Iterable[Array]) -> Array:
    """That of the factors' Khatri-Rao product."""
    return math.prod(factor.T @ factor for factor in factors)


def solved(projected: Array, *others: Array) -> Array:
    """The least-squares factor, given the others and the tensor's projection on them."""
    return projected @ np.linalg.inv(gram(others))


def fit_of(squared_norm: float, projected: Array, factors: Factors) -> float:
    """1 - |X - model| / |X|, given the projection that the last factor was solved from."""
    error = squared_norm - 2 * np.vdot(projected, factors[-1]) + gram(factors).sum()
    return 1 - math.sqrt(abs(error) / squared_norm)


def last_fit(fits: Iterator[float], count: int) -> float:
    """After this many sweeps, with a bar on a terminal."""
    console = Console(stderr=True)
    shown = track(
        islice(fits, count), "Sweeps", count, console=console, disable=not console.is_terminal
    )
    return list(shown)[-1]


def noisy_problem(size: int, rank: int) -> tuple[np.ndarray, Factors]:
    """A cube of this rank with a tenth as much noise, and factors to start from."""
    numbers = np.random.default_rng(0)
    hidden, start = numbers.standard_normal((2, 3, size, rank))
    x = np.einsum("ir,jr,kr->ijk", *hidden, optimize=True, order="C")
    x += numbers.normal(scale=0.1 * np.sqrt(rank), size=x.shape)
    return np.ascontiguousarray(x), list(start)


def tensorly_fit(x: np.ndarray, start: Factors, count: int) -> float:
    rank = start[0].shape[1]
    init = np.ones(rank), [factor.copy() for factor in start]
    return 1 - parafac(x, rank, count, init=init, tol=0, return_errors=True)[1][-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=at_least(2), default=200)
    parser.add_argument("--rank", type=at_least(1), default=16)
    parser.add_argument("--sweeps", type=at_least(1), default=20)
    options = parser.parse_args()

    x, start = noisy_problem(options.size, options.rank)
    expected = tensorly_fit(x, start, options.sweeps)
    fit = last_fit(sweeps(dl.tensor(x), list(map(dl.tensor, start))), options.sweeps)
    print(f"Fit {fit:.10f}, and TensorLy's {expected:.10f}")
    if not abs(fit - expected) < 1e-8:
        raise SystemExit("The fits differ.")


if __name__ == "__main__":
    main()
