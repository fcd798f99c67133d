"""Three contractions from quantum chemistry and data analysis, beside NumPy."""

import argparse

import numpy as np
from timing import interleaved

import distal_legate as dl

WORKLOAD = {
    "An integral transformation": (
        "pqrs,pi,qa,rj,sb->iajb",
        dict.fromkeys("pqrs", 80) | {"i": 24, "j": 24, "a": 56, "b": 56},
    ),
    "A term of CCSD(T)": (
        "dika,bcjd->abcijk",
        dict.fromkeys("abcd", 24) | dict.fromkeys("ijk", 16),
    ),
    "MTTKRP, the core of CP decomposition": (
        "ijk,jr,kr->ir",
        dict.fromkeys("ijk", 384) | {"r": 48},
    ),
}


def show(title, subscripts, sizes, scale):
    numbers = np.random.default_rng(0)
    terms = subscripts.split("->")[0].split(",")
    arrays = [numbers.random([round(scale * sizes[letter]) for letter in term]) for term in terms]
    print(f"\n{title}: {subscripts}\n\n{dl.explain(subscripts, *arrays)}\n")
    expected = np.einsum(subscripts, *arrays, optimize=True)
    error = np.abs(dl.einsum(subscripts, *arrays) - expected).max() / np.abs(expected).max()
    ours, numpys = interleaved(
        {
            "ours": lambda: dl.einsum(subscripts, *arrays),
            "numpy": lambda: np.einsum(subscripts, *arrays, optimize=True),
        }
    ).values()
    print(f"Relative error {error:.1e}. {ours * 1e3:.1f} ms against NumPy's {numpys * 1e3:.1f} ms:")
    print(f"{numpys / ours:.1f} times as fast.")
    return error < 1e-12


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of every extent")
    scale = parser.parse_args().scale
    if not all(show(title, *problem, scale) for title, problem in WORKLOAD.items()):
        raise SystemExit("A result differs from NumPy's.")
