"""The peak memory of sparse work and of files on the fullest of 1, 2 and 4 ranks.

Each case runs in a job of its own. Growth is counted from a process that has already done the same
work on a small tensor, and includes building the operands. The total has the interpreter, Legate
and the compiled leaves too. The files that are read are made by another process. Needs the cluster
extra.
"""

import argparse
import ctypes
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.io import mmwrite
from scipy.sparse import coo_array

import distal_legate as dl
from distal_legate.runtime.execution import gather

PER_ROW, FACTORS, WARM_UP = 10, 16, 400_000
i, j, k, r = dl.indices("i j k r")


def matrix(entries):
    rows = entries // PER_ROW
    return dl.random((rows, rows), format=dl.CSR, density=PER_ROW / rows, seed=0)


def own_entries(entries):
    """Those of this rank's block of rows, in no order."""
    rows, numbers = entries // PER_ROW, np.random.default_rng(dl.rank())
    lo, hi = (rows * (dl.rank() + n) // dl.rank_count() for n in (0, 1))
    count = (hi - lo) * PER_ROW
    return numbers.integers(lo * rows, hi * rows, count), numbers.random(count), (rows, rows)


def write_pairs(entries):
    ranks, values, shape = own_entries(entries)
    A = dl.zeros(shape, format=dl.CSR)
    A.write_pairs(ranks, values)
    return A


def from_coordinates(entries):
    rows, numbers = entries // PER_ROW, np.random.default_rng(dl.rank())
    coordinates = numbers.integers(rows, size=(2, entries // dl.rank_count()), dtype=np.int32)
    values = numbers.random(coordinates.shape[1])
    return dl.from_coordinates(coordinates, values, (rows, rows), format=dl.CSR, local=True)


def transpose(entries):
    A = matrix(entries)
    B = dl.zeros(A.shape, format=dl.CSR)
    B[i, j] = A[j, i]
    dl.wait()
    return B


def plus_transpose(entries):
    A = matrix(entries)
    S = A + A.T
    dl.wait()
    return S


def mttkrp(entries):
    n = entries // 1000
    X = dl.random((n, n, n), format=dl.CSF, density=entries / n**3, seed=0)
    U, V, W = dl.random((n, FACTORS)), dl.random((n, FACTORS)), dl.zeros((n, FACTORS))
    W[k, r] = X[i, j, k] * U[i, r] * V[j, r]
    dl.wait()
    return X


def read_mtx(entries):
    return dl.read(f"{entries}.mtx", format=dl.CSR)


def read_tns(entries):
    return dl.read(f"{entries}.tns", format=dl.CSR)


def write_packed(entries):
    """It has 3.6 values for each entry of the other cases."""
    n = math.isqrt(entries * 72 // 10)
    P = dl.random((n, n), symmetry=dl.Symmetric(0, 1))
    dl.write("packed.npy", P)
    return P


def checkpoint_packed(entries):
    n = math.isqrt(entries * 72 // 10)
    dl.write("packed.zarr", dl.random((n, n), symmetry=dl.Symmetric(0, 1)))
    return dl.read("packed.zarr")


def restart(entries):
    """Read a matrix, add its transpose, save that, restore it and multiply by it."""
    A = read_mtx(entries)
    A = A + A.T
    dl.write("sum.zarr", A)
    del A
    A = dl.read("sum.zarr")
    float((A @ dl.ones(A.shape[1])).sum())
    return A


SPARSE = write_pairs, from_coordinates, transpose, plus_transpose, mttkrp
FILES = read_mtx, read_tns, write_packed, checkpoint_packed, restart
CASES = {f.__name__: f for f in (*SPARSE, *FILES)}
INPUTS = {"read_mtx": "mtx", "read_tns": "tns", "restart": "mtx"}


def make_inputs(name, entries, folder):
    """In no order, which is the harder case."""
    for count in (min(WARM_UP, entries // 2), entries) if name in INPUTS else ():
        if (path := Path(folder, f"{count}.{INPUTS[name]}")).exists():
            continue
        rows, numbers = count // PER_ROW, np.random.default_rng(0)
        where = numbers.integers(rows, size=(2, count), dtype=np.int32)
        with path.open("wb") as file:
            mmwrite(file, coo_array((numbers.random(count), where), (rows, rows)))
        if path.suffix == ".tns":  # the same lines, without the banner and the size
            path.write_bytes(path.read_bytes().split(b"\n", 3)[3])


def resident_bytes(field):
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return next(int(words[1]) << 10 for words in lines if words[0] == field)


def measure(name, entries):
    with dl.options(delegate_below=0):  # Legate takes memory of its own at the first launch
        float(dl.random(1000).sum())
    with dl.options(gather="raise"):
        CASES[name](min(WARM_UP, entries // 2))
        dl.wait()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        before = resident_bytes("VmRSS:")
        stored = CASES[name](entries).nbytes
    peak = resident_bytes("VmHWM:")
    found = stored, max(gather(peak - before)), max(gather(peak))
    if dl.rank() == 0:
        print(json.dumps([size / 2**20 for size in found]))


def on_ranks(ranks, name, entries, folder):
    launcher = ["-m", "distal_legate", "run", "--ranks", str(ranks), "--cpus", "1"]
    arguments = [Path(__file__).resolve(), name, "--entries", str(entries), "--here"]
    command = [sys.executable, *(launcher if ranks > 1 else ()), *arguments]
    return json.loads(subprocess.check_output(command, cwd=folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = [case.__name__ for case in SPARSE]
    parser.add_argument("cases", nargs="*", default=default, help=", ".join(CASES))
    parser.add_argument("--files", action="store_true", help="the cases that use files")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the entries")
    parser.add_argument("--entries", type=int, default=10**7)
    parser.add_argument("--here", action="store_true", help="measure the first case in this job")
    options = parser.parse_args()
    if options.here:
        measure(options.cases[0], options.entries)
        return
    titles = ["stored", "growth 1", "2", "4", "4 over 1", "total 1", "2", "4", "4 over 1"]
    print(f"{'MiB':18}" + "".join(f"{title:>10}" for title in titles), flush=True)
    entries = int(options.entries * options.scale)
    with tempfile.TemporaryDirectory() as folder:
        for name in [case.__name__ for case in FILES] if options.files else options.cases:
            make_inputs(name, entries, folder)
            stored, *rows = zip(
                *(on_ranks(n, name, entries, folder) for n in (1, 2, 4)), strict=True
            )
            cells = (
                "".join(f"{x:10.0f}" for x in row) + f"{row[2] / row[0]:10.2f}" for row in rows
            )
            print(f"{name:18}{stored[0]:10.0f}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
