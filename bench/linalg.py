"""The factorisations in one process, on tensors and on arrays, beside NumPy and SciPy.

    python bench/linalg.py [--sizes 3000 6000] [--only solve qr ...]

The peers have a process of their own, since `linalg` changes how long the BLAS's threads spin.
Matrices are Gaussian, but for "graded svd", whose values fall to 1e-12 and take another method.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from timing import geometric_mean, interleaved

import distal_legate as dl

SIZES, STACK, TALL = (100, 400, 1500), 20_000, (300_000, 48)
timed = partial(interleaved, rounds=2, budget=0.05)


class Case(NamedTuple):
    function: str
    #: What is zero but for rounding. It takes the operands, and then the results.
    error: Callable
    operands: Callable = lambda a: (a,)
    keywords: dict = {}  # noqa: RUF012
    #: SciPy's, where they differ.
    scipys: dict | None = None


def lu_error(a, factors, swaps):
    x = scipy.linalg.lu_solve((factors, swaps), a[..., :1])
    return a @ x - a[..., :1]


def positive(a):
    return (a + a.mT + 10 * np.sqrt(a.shape[-1]) * np.eye(a.shape[-1]),)


def svd_error(a, u, s, vh):
    return u * s[..., None, :] @ vh - a


def graded(a):
    return ((a * np.logspace(0, -12, a.shape[-1])) @ a,)


THIN = {"full_matrices": False}
CASES = {
    "solve": Case("solve", lambda a, b, x: a @ x - b, lambda a: (a, np.sin(a[..., :1]))),
    "lu": Case("lu_factor", lu_error),
    "cholesky": Case("cholesky", lambda a, l: l @ l.mT - a, positive, scipys={"lower": True}),
    "qr": Case("qr", lambda a, q, r: q @ r - a, scipys={"mode": "economic"}),
    "eigh": Case(
        "eigh",
        lambda a, w, v: a @ v - v * w[..., None, :],
        lambda a: (a + a.mT,),
        scipys={"driver": "evd"},
    ),
    "svd": Case("svd", svd_error, keywords=THIN),
    "graded svd": Case("svd", svd_error, graded, THIN),
    "inv": Case("inv", lambda a, x: x @ a - np.eye(a.shape[-1])),
}


def operands_of(name, shape):
    return CASES[name].operands(np.random.default_rng(0).standard_normal(shape))


def peers_times(name, shape):
    case, operands = CASES[name], operands_of(name, shape)
    keywords = (case.scipys or case.keywords) | {"check_finite": False}
    calls = {"SciPy": partial(getattr(scipy.linalg, case.function), *operands, **keywords)}
    if hasattr(np.linalg, case.function):
        calls["NumPy"] = partial(getattr(np.linalg, case.function), *operands, **case.keywords)
    return timed(calls)


def our_times(name, shape):
    case, arrays = CASES[name], operands_of(name, shape)
    function = partial(getattr(dl.linalg, case.function), **case.keywords)
    tensors = list(map(dl.tensor, arrays))
    found = function(*tensors)
    results = map(np.asarray, found if isinstance(found, tuple) else [found])
    assert abs(case.error(*arrays, *results)).max() < 1e-7 * abs(arrays[0]).max()
    del found
    return timed({"tensor": partial(function, *tensors), "array": partial(function, *arrays)})


def problems(options):
    """The shapes of each group, with their cases."""
    sizes = [max(int(n * options.scale), 2) for n in options.sizes]
    rows = max(int(TALL[0] * options.scale), TALL[1])
    stack = (max(int(STACK * options.scale), 1), 4, 4)
    return {
        "square matrices": [(name, (n, n)) for name in CASES for n in sizes],
        "stacks": [(name, stack) for name in CASES if name != "graded svd"],
        "tall matrices": [(name, (rows, TALL[1])) for name in ("qr", "svd")],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="of square matrices")
    parser.add_argument("--scale", type=float, default=1, help="of the sizes, the stack and rows")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    print(f"{'':30}{'The better peer':^18}{'Its time over ours':>20}")
    print(f"{'':30}{'':8}{'ms':>10}{'tensor':>10}{'array':>10}")
    groups = {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peers:
        for group, listed in problems(options).items():
            for name, shape in (one for one in listed if one[0] in options.only):
                theirs = peers.submit(peers_times, name, shape).result()
                best = min(theirs, key=theirs.get)
                ratios = [theirs[best] / time for time in our_times(name, shape).values()]
                groups.setdefault(group, []).append(ratios)
                title = f"{name:12}{' x '.join(map(str, shape)):18}{best:8}"
                print(f"{title}{1e3 * theirs[best]:10.3f}{columns(ratios)}", flush=True)
    groups["all"] = [ratios for rows in groups.values() for ratios in rows]
    for group, rows in groups.items():
        for title, summary in (("Geometric mean", geometric_mean), ("Least", min)):
            print(f"{f'{title} of {group}':48}{columns(map(summary, zip(*rows, strict=True)))}")


def columns(ratios):
    return "".join(f"{ratio:10.2f}" for ratio in ratios)


if __name__ == "__main__":
    main()
