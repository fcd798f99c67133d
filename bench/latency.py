"""The time to a first result in a new process, and the time that planning takes."""

import argparse
import os
import subprocess
import sys
import tempfile

from timing import seconds

import distal_legate as dl

FIRST_CALL = """
import time
start = time.perf_counter()
import numpy as np
import distal_legate as dl
x = np.ones((256, 256))
assert dl.einsum("ik,kj->ij", x, x)[0, 0] == 256
print(time.perf_counter() - start)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=64, help="of the grid to plan for")
    side = parser.parse_args().side
    square, deep = (side, side), (side // 2, side // 2, 4)
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"DISTAL_CACHE_DIR": cache, "DISTAL_DELEGATE_BELOW": "0"}
        for state in ("empty", "warm"):
            output = subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment)
            print(f"Import and a first 256^3 product, {state} cache: {float(output):.2f} s")
    A, B, C = (dl.zeros((2**16, 2**16)) for _ in range(3))
    for name, grid in [("summa", square), ("cannon", square), ("solomonik", deep)]:
        schedule = getattr(dl.algorithms, name)(A, B, C, dl.Machine(*grid))
        print(f"cost() of {name} on {side**2:,} points: {seconds(schedule.cost):.2f} s")
    B, C = (T.redistribute(dl.Distribution("xy->xy", dl.Machine(*square))) for T in (B, C))
    choosing = seconds(lambda: dl.explain("ik,kj->ij", B, C))
    print(f"Choosing a schedule on {side**2:,} points: {choosing:.2f} s")


if __name__ == "__main__":
    main()
