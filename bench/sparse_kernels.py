"""Times six sparse kernels beside SciPy, torch, pydata sparse, MKL and GraphBLAS.

It checks every result.
"""

import argparse
import os
import sys
import warnings

import numpy as np
from scipy.sparse import csr_array, issparse
from sparse_cases import KERNELS, PATTERNS, PEERS, is_usable, waited, with_heavy_row
from timing import geometric_mean, interleaved, seconds

import distal_legate as dl

#: A peer is left out if, on a small input, it takes this many times as long as the best one, and
#: would take this many seconds at full size. Waking threads alone can cause the first.
HOPELESS_RATIO, HOPELESS_SECONDS = 5, 4
PROBE_NONZEROS = 500_000
FEWEST_NONZEROS = 100_000


def agrees(result, expected):
    """Inputs are positive, so nothing cancels. Stored zeros make no difference."""
    if issparse(expected):
        result, expected = _canonical(result), _canonical(expected)
        same = all(
            np.array_equal(getattr(result, part), getattr(expected, part))
            for part in ("shape", "indptr", "indices")
        )
        return same and agrees(result.data, expected.data)
    return result.shape == expected.shape and np.allclose(result, expected, rtol=1e-9, atol=0)


def _canonical(matrix):
    matrix = csr_array(matrix)
    if not (matrix.has_sorted_indices and matrix.data.all()):
        matrix = matrix.sorted_indices()  # a copy: the arrays may be an operand's
        matrix.eliminate_zeros()
    return matrix


def probe(kernel, peers, nonzeros):
    """Why each peer that is not worth timing at full size is not."""
    size = min(nonzeros, PROBE_NONZEROS)
    case, times, left_out = KERNELS[kernel]("uniform", size), {}, {}
    for name, peer in peers.items():
        try:
            call, _ = case.in_peer(peer)
            times[name] = min(seconds(call) for _ in range(3))
        except (NotImplementedError, RuntimeError) as error:
            print(f"{name} cannot do {kernel}: {str(error).splitlines()[0]}", file=sys.stderr)
            left_out[name] = "cannot"
    limit = max(HOPELESS_RATIO * min(times.values()), HOPELESS_SECONDS * size / nonzeros)
    return left_out | {name: "slow" for name, time in times.items() if time > limit}


def measure(kernel, pattern, peers, options):
    case = KERNELS[kernel](pattern, options.nonzeros)
    target, ours = case.assigned() if options.assigned else case.compiled()
    ours()
    calls, result = {"ours": ours}, target.numpy() if target.format is None else target.scipy()
    for name, peer in peers.items():
        calls[name], convert = case.in_peer(peer)
        if not agrees(result, convert(calls[name]())):
            raise SystemExit(f"{kernel}, {pattern}: our result differs from that of {name}.")
    del result
    return interleaved(calls, options.rounds)


def compare(options):
    peers = {name: PEERS[name]() for name in dict.fromkeys(["scipy", *options.peers])}
    print(f"{options.nonzeros:,} non-zeros. Times in ms, and the best peer's time over ours.")
    print(
        f"{'':20}"
        + "".join(
            f"{column.removeprefix('sparse_dot_'):>10}" for column in ("ours", *peers, "ratio")
        )
    )
    ratios = []
    for kernel in options.kernels:
        left_out = probe(kernel, peers, options.nonzeros)
        able = {name: peer for name, peer in peers.items() if name not in left_out}
        for pattern in options.patterns:
            times = measure(kernel, pattern, able, options)
            ratios.append(min(times[name] for name in able) / times["ours"])
            cells = (left_out.get(n) or f"{times[n] * 1e3:.1f}" for n in ("ours", *peers))
            row = "".join(f"{cell:>10}" for cell in cells)
            print(f"{kernel:10}{pattern:10}{row}{ratios[-1]:10.2f}", flush=True)
    for label, value in (("geometric mean", geometric_mean(ratios)), ("lowest", min(ratios))):
        print(f"{label:{30 + 10 * len(peers)}}{value:10.2f}")
    print(f"slow: over {HOPELESS_RATIO} times the best peer's time on a small input.\n")


def assembling(options):
    """The first table's sum keeps its result's pattern from call to call, and SciPy's cannot."""
    print("SpAdd3 with its pattern found anew in each call. Times in ms.")
    print(f"{'':20}{'ours':>10}{'scipy':>10}{'ratio':>10}")
    for pattern in options.patterns:
        case = KERNELS["SpAdd3"](pattern, options.nonzeros)
        target, kernel = case.compiled()

        def anew(target=target, kernel=kernel):
            target[...] = 0
            kernel()

        calls = {"ours": anew, "scipy": case.in_peer(PEERS["scipy"]())[0]}
        ours, theirs = interleaved(calls, options.rounds).values()
        print(f"{pattern:20}{ours * 1e3:10.1f}{theirs * 1e3:10.1f}{theirs / ours:10.2f}")


def heavy_rows(options):
    for pattern in ("diagonal", "banded", "uniform"):
        heavy_row(pattern, options)


def heavy_row(pattern, options):
    b, machine = with_heavy_row(pattern, options.nonzeros), dl.Machine(options.pieces)
    vector = np.random.default_rng(0).random(b.shape[1])
    i, j, f, fp, outer, inner = dl.indices("i j f fp outer inner")
    calls, x = {}, dl.tensor(vector)
    for cut in ("rows", "non-zeros", "work"):
        home = dl.Distribution("xy->x" if cut == "rows" else "xy->~(xy)", machine)
        B, y = dl.tensor(b, format=dl.CSR, distribution=home), dl.zeros(b.shape[0])
        schedule, loop = dl.schedule(y[i], B[i, j] * x[j]), i
        if cut != "rows":
            schedule, loop = schedule.fuse(i, j, f).pos(f, fp, B[i, j]), fp
        schedule = schedule.distribute([loop], [outer], [inner], machine)
        calls[cut] = waited((schedule.balance() if cut == "work" else schedule).compile())
        calls[cut]()
        if not agrees(y.numpy(), b @ vector):
            raise SystemExit(f"SpMV in shares of {cut} differs from SciPy's.")
    times = interleaved(calls, options.rounds)
    print(f"SpMV with half of the non-zeros in one row, and the rest {pattern}.")
    print(f"{'even shares of':20}{'ms':>10}{'speed':>10}")
    for cut, time in times.items():
        print(f"{cut:20}{time * 1e3:10.1f}{times['rows'] / time:10.2f}")


def main():
    parts = {"peers": compare, "assembling": assembling, "heavy-row": heavy_rows}
    installed = [name for name in PEERS if is_usable(name)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nonzeros", type=int, default=16_000_000)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    parser.add_argument("--patterns", nargs="+", choices=PATTERNS, default=PATTERNS)
    parser.add_argument(
        "--peers", nargs="+", choices=installed, default=installed, help="SciPy is always one"
    )
    parser.add_argument(
        "--assigned", action="store_true", help="race assignments, and not compiled schedules"
    )
    parser.add_argument("--pieces", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.nonzeros < FEWEST_NONZEROS:
        parser.error(f"--nonzeros must be at least {FEWEST_NONZEROS}")
    # The pool must leave room for the peers.
    os.environ.setdefault("LEGATE_CONFIG", "--sysmem 8000")
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
