"""Whole sweeps of examples/dmrg.py on tensors, beside the same functions on NumPy arrays.

Both start from one random state, and take turns. The first sweep also compiles the kernels.
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

import dmrg


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the bond dimension, 400")
    parser.add_argument("--sweeps", type=int, default=3)
    parser.add_argument("--full", type=int, default=7, help="how many bonds have that dimension")
    options = parser.parse_args()
    bond = max(int(400 * options.scale), 2)
    sites = 2 * (bond - 1).bit_length() + options.full - 1
    runs = [dmrg.sweeps(sites, bond, *on) for on in (dmrg.ON_TENSORS, dmrg.ON_ARRAYS)]
    print(f"{sites} sites, bond dimension {bond}")
    print(f"{'sweep':>5}{'energy':>16}{'difference':>12}{'ours, s':>9}{'NumPy, s':>10}{'ratio':>7}")
    for sweep in range(1, options.sweeps + 1):
        (energy, ours), (expected, numpys) = map(timed_sweep, runs)
        times = f"{ours:9.2f}{numpys:10.2f}{numpys / ours:7.2f}"
        print(f"{sweep:5}{energy:16.10f}{energy - expected:12.1e}{times}", flush=True)


def timed_sweep(run):
    start = time.perf_counter()
    return next(run), time.perf_counter() - start


if __name__ == "__main__":
    main()
