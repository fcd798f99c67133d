"""SUMMA and Cannon on resident data, a point to a core, beside NumPy, cuPyNumeric and ScaLAPACK."""

import argparse
import math

import numpy as np
from scalapack import scalapack_seconds
from timing import interleaved

import distal_legate as dl
from distal_legate.runtime.config import processor_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=4096)
    parser.add_argument("--scalapack", metavar="PREFIX", help="such as a conda environment")
    options = parser.parse_args()
    n, cores = options.n, processor_count()
    rows = max(d for d in range(1, math.isqrt(cores) + 1) if cores % d == 0)
    machine = dl.Machine(cores // rows, rows)
    tiles = dl.Distribution("xy->xy", machine)
    A, B, C = (dl.random((n, n), distribution=tiles) for _ in range(3))
    a, b, c = A.numpy(), B.numpy(), C.numpy()
    x, y, z = A.cupynumeric(), B.cupynumeric(), C.cupynumeric()
    import cupynumeric

    calls = {
        "numpy": lambda: np.matmul(b, c, out=a),
        "cupynumeric": lambda: (cupynumeric.matmul(y, z, out=x), dl.wait()),
    }
    for algorithm in (dl.algorithms.summa, dl.algorithms.cannon):
        kernel = algorithm(A, B, C, machine).compile()
        A[...] = np.nan
        kernel()
        np.testing.assert_allclose(A.numpy(), b @ c)
        calls[algorithm.__name__] = lambda kernel=kernel: (kernel(), dl.wait())
    times = interleaved(calls, rounds=6)
    if (seconds := scalapack_seconds(options.scalapack, "matmul", n, machine.shape)) is None:
        print("ScaLAPACK was not found, and is left out.")
    else:
        times["scalapack"] = seconds
    print(f"n = {n} on {machine}\n{'':12}{'seconds':>9}{'GFLOP/s':>9}{'of NumPy':>10}")
    for name, time in times.items():
        print(f"{name:12}{time:9.3f}{2 * n**3 / time / 1e9:9.0f}{times['numpy'] / time:10.2f}")


if __name__ == "__main__":
    main()
