"""The most memory that a rank takes in one factorisation, beside the cost report's peak.

    python -m distal_legate run --ranks 4 bench/linalg_peak.py cholesky 4096

Pages that a rank has touched stay with it, so each factorisation needs a job of its own.
"""

import argparse
import math
import re
from pathlib import Path

import distal_legate as dl
from distal_legate import linalg
from distal_legate.runtime.exchange import all_gather

MIB = 1 << 20


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def operands(name, shape):
    """For Cholesky, the lower triangle is that of a positive definite matrix."""
    count = dl.rank_count()
    rows = max(d for d in range(1, math.isqrt(count) + 1) if count % d == 0)
    tiles = dl.Distribution("xy->xy", dl.Machine(count // rows, rows))
    home = tiles if shape[0] == shape[1] else None

    A = dl.random(shape, seed=0, distribution=home)
    if name == "cholesky":
        i = dl.indices("i")[0]
        A[i, i] = A[i, i] + shape[0]
    return (A, A) if name.startswith("solve") else (A,)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("function", help="such as cholesky, lu, qr, eigh or svd")
    parser.add_argument("rows", type=int)
    parser.add_argument("columns", type=int, nargs="?")
    options = parser.parse_args()
    name, shape = options.function, (options.rows, options.columns or options.rows)
    function, keywords = getattr(linalg, name), {"full_matrices": False} if name == "svd" else {}
    # Libraries, generated code and the BLAS's buffers are no part of the matrix's memory.
    with dl.options(delegate_below=0):
        function(*operands(name, (40 * shape[0] // shape[1], 40)), **keywords)
    Path("/proc/self/clear_refs").write_text("5")
    before, code, given = resident("VmRSS"), resident("RssFile"), operands(name, shape)
    with dl.options(gather="raise"):
        function(*given, **keywords)
    code = resident("RssFile") - code
    peaks = all_gather(resident("VmHWM") - before - code)
    if dl.rank() == 0:
        report = linalg.cost(function, *given, **keywords).peak_bytes
        print(
            f"{name} of {shape[0]} x {shape[1]}: {[round(x / MIB) for x in peaks]} MiB, and "
            f"{report / MIB:.0f} in the report, a ratio of {max(peaks) / report:.2f}"
        )


if __name__ == "__main__":
    main()
