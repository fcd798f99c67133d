"""The whole of `lu` on a NumPy array and on a tensor, beside SciPy's threaded `lu_factor`."""

import argparse
from functools import partial

import numpy as np
import scipy.linalg
from timing import interleaved

import distal_legate as dl
from distal_legate import linalg


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=6144)
    parser.add_argument("--grid", type=int, nargs="+", help="rows, columns and layers")
    parser.add_argument("--blocks", type=int, nargs="+", default=[], help="others to time")
    options = parser.parse_args()
    n, machine = options.n, options.grid and dl.Machine(*options.grid)
    a = np.random.default_rng(0).standard_normal((n, n))

    perm, l, u = linalg.lu(a, machine)
    residual = np.linalg.norm(a[perm] - l @ u) / (n * np.finfo(float).eps * np.linalg.norm(a))
    assert residual < 10
    del l, u
    calls = {
        "scipy": partial(scipy.linalg.lu_factor, a),
        "array": partial(linalg.lu, a, machine),
        "tensor": partial(linalg.lu, dl.tensor(a), machine),
        **{f"block {b}": partial(linalg.lu, a, machine, block=b) for b in options.blocks},
    }
    times = interleaved(calls, rounds=4)
    print(f"n = {n} on {machine or 'the default machine'}, residual {residual:.2g}")
    print(f"{'':12}{'seconds':>9}{'GFLOP/s':>9}{'of SciPy':>10}")
    for name, time in times.items():
        print(f"{name:12}{time:9.3f}{2 / 3 * n**3 / time / 1e9:9.0f}{times['scipy'] / time:10.2f}")


if __name__ == "__main__":
    main()
