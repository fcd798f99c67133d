"""SUMMA and Cannon on resident data, a point to a core, beside NumPy, cuPyNumeric and ScaLAPACK."""

import argparse
import math
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from timing import interleaved

import distal_legate as dl
from distal_legate.runtime.config import processor_count


def scalapack_seconds(prefix, n, grid):
    """PDGEMM's best time on a rank for each core, or None if `prefix` has no ScaLAPACK and MPI."""
    compiler = shutil.which("mpicc", path=prefix and f"{prefix}/bin")
    if compiler is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "pdgemm"), Path(__file__).with_name("pdgemm.c")
        library = Path(compiler).parent.parent / "lib"
        for name in ("scalapack", "scalapack-openmpi"):
            build = [compiler, "-O2", source, "-o", program, f"-L{library}", f"-l{name}"]
            built = subprocess.run(["env", "OMPI_CC=cc", *build], capture_output=True, check=False)
            if built.returncode == 0:
                run = [
                    Path(compiler).with_name("mpirun"),
                    "--allow-run-as-root",
                    "-n",
                    math.prod(grid),
                ]
                single = [
                    "env",
                    "OPENBLAS_NUM_THREADS=1",
                    "OMP_NUM_THREADS=1",
                    "OMPI_MCA_btl=self,sm",
                ]
                command = map(str, [*single, *run, program, n, *grid])
                return float(subprocess.check_output(list(command)))
    return None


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
    if (seconds := scalapack_seconds(options.scalapack, n, machine.shape)) is None:
        print("ScaLAPACK was not found, and is left out.")
    else:
        times["scalapack"] = seconds
    print(f"n = {n} on {machine}\n{'':12}{'seconds':>9}{'GFLOP/s':>9}{'of NumPy':>10}")
    for name, time in times.items():
        print(f"{name:12}{time:9.3f}{2 * n**3 / time / 1e9:9.0f}{times['numpy'] / time:10.2f}")


if __name__ == "__main__":
    main()
