"""Cholesky, LU and QR on several ranks of one core each, beside ScaLAPACK.

    python bench/linalg_ranks.py --scalapack PREFIX

Both QRs form Q. ScaLAPACK works in place, on its best grid and block size. Our times include
dealing the tiles out and collecting new results.
"""

import argparse
import json
import subprocess
import sys
from functools import partial

from scalapack import scalapack_seconds
from timing import seconds

import distal_legate as dl

#: The flops of each, over n^3.
ROUTINES = {"cholesky": 1 / 3, "lu_factor": 2 / 3, "qr": 8 / 3}


def our_times(n, machine, block):
    """On every rank."""
    A = dl.random((n, n), seed=0)
    operands = dict.fromkeys(ROUTINES, A) | {"cholesky": A + n * dl.eye(n)}

    def call(name):
        getattr(dl.linalg, name)(operands[name], machine=machine, block=block)
        dl.wait()

    with dl.options(gather="raise", delegate_below=0):
        return {name: min(seconds(partial(call, name)) for _ in range(4)) for name in ROUTINES}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the order, which is 4096")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--grid", type=int, nargs="+", help="ours: rows, columns and layers")
    parser.add_argument("--block", type=int, help="ours")
    parser.add_argument("--scalapack", metavar="PREFIX", help="such as a conda environment")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    n, ranks = max(int(4096 * options.scale), 1), options.ranks
    if options.as_rank:
        times = our_times(n, options.grid and dl.Machine(*options.grid), options.block)
        if dl.rank() == 0:
            print(json.dumps(times))
        return
    launcher = [sys.executable, "-m", "distal_legate", "run", "--ranks", str(ranks), "--cpus", "1"]
    times = json.loads(subprocess.check_output([*launcher, *sys.argv, "--as-rank"]))
    grids = [(rows, ranks // rows) for rows in range(1, ranks + 1) if ranks % rows == 0]
    print(f"n = {n} on {ranks} ranks")
    print(f"{'':12}{'seconds':>9}{'GFLOP/s':>9}{'ScaLAPACK':>11}{'over ours':>11}")
    for name, time in times.items():
        theirs = [scalapack_seconds(options.scalapack, name, n, grid) for grid in grids]
        beside = (
            "  not found" if None in theirs else f"{min(theirs):11.3f}{min(theirs) / time:11.2f}"
        )
        print(f"{name:12}{time:9.3f}{ROUTINES[name] * n**3 / time / 1e9:9.0f}{beside}", flush=True)


if __name__ == "__main__":
    main()
