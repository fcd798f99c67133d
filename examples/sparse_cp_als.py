"""CP decomposition of a sparse tensor by alternating least squares, checked against TensorLy.

It takes a FROSTT file, and otherwise makes a random tensor. Each mode's product with the other
factors is compiled once.
"""

import argparse
import operator
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import numpy as np
import sparse
from arguments import at_least, read_or_exit
from cp_als import Factors, fit_of, last_fit, solved
from tensorly.contrib.sparse.decomposition import parafac

import distal_legate as dl


def sweeps(X: dl.Tensor, start: Factors) -> Iterator[float]:
    """Updates a copy of the factors for ever, giving the fit after each sweep."""
    r, *modes = dl.indices(" ".join(["r", *(f"i{mode}" for mode in range(X.ndim))]))
    factors = [dl.tensor(factor) for factor in start]
    projections = [dl.zeros(factor.shape) for factor in factors]
    kernels = []
    for index, projection in zip(modes, projections, strict=True):
        others = (F[i, r] for F, i in zip(factors, modes, strict=True) if i != index)
        product = reduce(operator.mul, others, X[*modes])
        kernels.append(dl.automatic(dl.schedule(projection[index, r], product)).compile())

    squared_norm = float(dl.einsum(X, range(X.ndim), X, range(X.ndim), []))
    while True:
        for mode, kernel in enumerate(kernels):
            kernel()
            factors[mode][...] = solved(projections[mode], *factors[:mode], *factors[mode + 1 :])
        yield fit_of(squared_norm, projections[-1], factors)


def random_cube(size: int, entries: int) -> dl.Tensor:
    """A cube of counts, in which a few slices have most."""
    coordinates = (size * np.random.default_rng(0).random((3, entries)) ** 3).astype(int)
    return dl.from_coordinates(coordinates, np.ones(entries), (size,) * 3)


def start_for(X: dl.Tensor, rank: int) -> Factors:
    numbers = np.random.default_rng(1)
    return [numbers.random((extent, rank)) for extent in X.shape]


def pydata_array(X: dl.Tensor) -> sparse.COO:
    coordinates, values = X.coordinates()
    return sparse.COO(np.array(coordinates), values.astype(float), X.shape)


def tensorly_fit(x: sparse.COO, start: Factors, count: int) -> float:
    rank = start[0].shape[1]
    init = np.ones(rank), [factor.copy() for factor in start]
    return 1 - float(parafac(x, rank, count, init=init, tol=0, return_errors=True)[1][-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path)
    parser.add_argument("--size", type=at_least(2), default=300, help="of the random tensor")
    parser.add_argument("--entries", type=at_least(1), default=200_000, help="of the random tensor")
    parser.add_argument("--rank", type=at_least(1), default=16)
    parser.add_argument("--sweeps", type=at_least(1), default=10)
    parser.add_argument("--no-check", action="store_true", help="TensorLy needs far more memory")
    options = parser.parse_args()

    if options.path is None:
        X = random_cube(options.size, options.entries)
    elif (X := read_or_exit(options.path)).ndim < 2:
        raise SystemExit(f"A decomposition needs two or more modes, and {options.path} has one.")
    fit = last_fit(sweeps(X, start_for(X, options.rank)), options.sweeps)
    print(f"Fit {fit:.10f} to {X.nnz:,} values in the shape {X.shape}")
    if not options.no_check:
        expected = tensorly_fit(pydata_array(X), start_for(X, options.rank), options.sweeps)
        print(f"TensorLy's is {expected:.10f}")
        if not abs(fit - expected) < 1e-8:
            raise SystemExit("The fits differ.")


if __name__ == "__main__":
    main()
