"""SUMMA with the "cupynumeric" leaf, a point to a processor, beside cuPyNumeric's own matmul."""

import argparse
import math

import numpy as np
from timing import interleaved

import distal_legate as dl
from distal_legate.runtime.config import hardware


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=4096)
    n, points = parser.parse_args().n, hardware().gpus or hardware().processors
    rows = max(d for d in range(1, math.isqrt(points) + 1) if points % d == 0)
    machine = dl.Machine(points // rows, rows)
    A, B, C = (dl.random((n, n), distribution=dl.Distribution("xy->xy", machine)) for _ in range(3))
    x, y, z = A.cupynumeric(), B.cupynumeric(), C.cupynumeric()
    import cupynumeric

    summa = dl.algorithms.summa(A, B, C, machine)
    kernel = summa.substitute(summa.loops[-3:], "cupynumeric").compile()
    times = interleaved(
        {
            "matmul": lambda: (cupynumeric.matmul(y, z, out=x), dl.wait()),
            "summa": lambda: (kernel(), dl.wait()),
        },
        rounds=5,
    )
    np.testing.assert_allclose(A.numpy(), np.asarray(x))
    print(f"n = {n} on {machine}\n{'':8}{'seconds':>9}{'GFLOP/s':>9}{'of matmul':>11}")
    for name, time in times.items():
        print(f"{name:8}{time:9.3f}{2 * n**3 / time / 1e9:9.0f}{times['matmul'] / time:11.2f}")


if __name__ == "__main__":
    main()
