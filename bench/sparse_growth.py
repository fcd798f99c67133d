"""The time and peak memory of building, reading and each sparse kernel, at two sizes."""

import argparse
import ctypes
import gc
import json
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import mmwrite
from scipy.sparse import coo_array
from sparse_cases import KERNELS, PATTERNS, Fibres, square, waited
from timing import seconds

import distal_legate as dl
from distal_legate.io import frostt
from distal_legate.storage.sparse.entries import EntryList

GROWTH = 10
FEWEST_NONZEROS = 100_000


# A step makes its input. It returns a function that makes tensors and gives the call to time.
def building(pattern, nonzeros, folder):
    b = square(pattern, nonzeros).tocoo()
    order = np.random.default_rng(0).permutation(b.nnz)
    shuffled = coo_array((b.data[order], (b.row[order], b.col[order])), shape=b.shape)
    return lambda: partial(dl.tensor, shuffled, format=dl.CSR)


def reading(suffix, pattern, nonzeros, folder):
    path = folder / f"{nonzeros}{suffix}"
    # Not through a tensor: reading would reuse its pages of Legate's pool, and seem to need none.
    if suffix == ".tns":
        coordinates, values, shape = Fibres.of(pattern, nonzeros).listed()
        spelling = frostt.Spelling(shape, values.dtype, len(values))
        with path.open("wb") as file:
            file.write(spelling.heading)
            file.writelines(map(spelling.lines, EntryList(coordinates, values).batches()))
    else:
        mmwrite(path, square(pattern, nonzeros), symmetry="general")
    return lambda: partial(dl.read, path)


def computing(kernel, pattern, nonzeros, folder):
    case = KERNELS[kernel](pattern, nonzeros)
    return lambda: case.compiled()[1]


STEPS = {
    "build": building,
    ".mtx": partial(reading, ".mtx"),
    ".tns": partial(reading, ".tns"),
    **{kernel: partial(computing, kernel) for kernel in KERNELS},
}


def _bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _settle():
    """Give freed memory back, so that using it again counts."""
    dl.wait()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def measure(step, pattern, small, nonzeros):
    """The best time, and how far the first call's peak is above the process without tensors."""
    with tempfile.TemporaryDirectory() as folder:
        # What is compiled once must not count. The result is kept, so its pages are not reused.
        warm_up = STEPS[step](pattern, small, Path(folder))()
        _kept = warm_up()
        prepare = STEPS[step](pattern, nonzeros, Path(folder))
        _settle()
        before = _bytes("VmRSS")
        call = waited(prepare())
        _settle()
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        times = [seconds(call)]
        peak = _bytes("VmHWM") - before
        while len(times) < 2 or (sum(times) < 3 and len(times) < 20):
            times.append(seconds(call))
    return min(times), peak


def in_fresh_process(step, nonzeros):
    arguments = [*sys.argv[1:], "--steps", step, "--once", str(nonzeros)]
    command = [sys.executable, __file__, *arguments]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nonzeros", type=int, default=1_600_000, help="the smaller size")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--pattern", choices=PATTERNS, default="uniform")
    parser.add_argument("--once", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.nonzeros < FEWEST_NONZEROS:
        parser.error(f"--nonzeros must be at least {FEWEST_NONZEROS}")
    os.environ.setdefault("LEGATE_CONFIG", "--sysmem 8000")
    if options.once:
        print(
            json.dumps(measure(options.steps[0], options.pattern, options.nonzeros, options.once))
        )
        return
    sizes = options.nonzeros, GROWTH * options.nonzeros
    print(f"{options.pattern}: {sizes[0]:,} non-zeros, then {sizes[1]:,}.")
    print(f"{'':10}" + "".join(f"{c:>10}" for c in ("ms", "ms", "ratio", "MB", "MB", "ratio")))
    for step in options.steps:
        times, peaks = zip(*(in_fresh_process(step, n) for n in sizes), strict=True)
        cells = (
            f"{small * unit:10.1f}{large * unit:10.1f}{large / max(small, 1e-9):10.1f}"
            for (small, large), unit in ((times, 1e3), (peaks, 1e-6))
        )
        print(f"{step:10}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
