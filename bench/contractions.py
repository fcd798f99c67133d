"""Times the benchmark contractions beside NumPy and other peers, and checks every result."""

import argparse
import math
import os
from itertools import count

import numpy as np
import opt_einsum
from cases import CASES
from peers import PEERS, installed
from timing import geometric_mean, interleaved, seconds

import distal_legate as dl

VARIATIONS = {
    "plain": {},
    "float32": {"dtype": "float32"},
    "complex128": {"dtype": "complex128"},
    "fortran": {"order": "F"},
    "primes": {"resize": lambda n: next(p for p in count(n) if all(p % d for d in range(2, p)))},
    "out": {"has_out": True},
    "kept": {"keeps": True},
}


def operands_of(case, dtype="float64", order="C", resize=int, has_out=False, scale=1):
    sizes = {letter: resize(max(round(n * scale), 2)) for letter, n in case.sizes.items()}
    inputs, output = case.subscripts.split("->")
    numbers = np.random.default_rng(0)

    def filled(term):
        array = np.empty([sizes[letter] for letter in term], dtype, order)
        real = np.finfo(dtype).dtype
        numbers.random(dtype=real, out=array.reshape(-1, order="A").view(real))
        return array

    out = np.empty([sizes[letter] for letter in output], dtype) if has_out else None
    return [filled(term) for term in inputs.split(",")], out


def machine_rates(dtype, scale):
    """The best GEMM rate and read bandwidth that NumPy or this package reaches just now."""
    matrix = np.ones((round(3072 * scale),) * 2, dtype)
    vector = np.ones(round(2**29 * scale**3 / matrix.itemsize), dtype)
    out, other = np.empty_like(matrix), vector.copy()
    dl.matmul(matrix, matrix, out=out)  # the runtime's first launches are slow
    gemm = interleaved({f: lambda f=f: f(matrix, matrix, out=out) for f in (np.matmul, dl.matmul)})
    dot = interleaved({f: lambda f=f: f(vector, other) for f in (np.matmul, dl.matmul)})
    return 2 * len(matrix) ** 3 / min(gemm.values()), 2 * vector.nbytes / min(dot.values())


def agrees(call, out, expected):
    if out is not None:
        out.fill(np.nan)
    result, expected = np.asarray(call()), np.asarray(expected)
    # NumPy's single-precision sums of 10^8 terms lose about half of their digits.
    tolerance = np.finfo(expected.dtype).eps ** 0.35
    slabs = zip(np.atleast_1d(result), np.atleast_1d(expected), strict=True)
    return all(np.all(np.abs(a - b) <= tolerance * np.abs(b)) for a, b in slabs)


def measure(case, peers, rates, rounds, keeps=False, **variation):
    """Our time, that of our first call, each peer's, and the limit that the machine's rates set."""
    arrays, out = operands_of(case, **variation)
    calls = {"ours": lambda: dl.einsum(case.subscripts, *arrays, out=out)}
    first = seconds(calls["ours"])
    calls |= {name: call for name in peers if (call := PEERS[name](case.subscripts, arrays, out))}
    expected = np.array(np.einsum(case.subscripts, *arrays, optimize=True), order="C")
    for name, call in calls.items():
        if not agrees(call, out, expected):
            raise SystemExit(f"{case.name}: the result of {name} differs from NumPy's.")
    size = sum(array.nbytes for array in (expected, *arrays))
    del expected
    path = opt_einsum.contract_path(case.subscripts, *arrays)[1]
    flops = max(float(path.opt_cost), 2.0 * math.prod(arrays[0].shape))
    times = {name: _keeping(call) for name, call in calls.items()} if keeps else None
    limit = max(flops / rates[0], size / rates[1])
    return (times or interleaved(calls, rounds)) | {"limit": limit, "first call": first}


def _keeping(call, count=3):
    """The best time in a loop that keeps its results, once any memory that was dropped is used."""
    results = [call() for _ in range(2)]
    return min(seconds(lambda: results.append(call())) for _ in range(count))


def run(name, cases, peers, rounds, scale):
    variation = VARIATIONS[name]
    rates = machine_rates(variation.get("dtype", "float64"), scale)
    print(
        f"\n{name}: GEMM {rates[0] / 2e9:.0f} G multiply-adds/s, reading {rates[1] / 1e9:.0f} GB/s"
    )
    print("Our time and that over the limit. Then over ours: each peer's, and our first call's.")
    columns = [*peers, "best peer", "first call"]
    print(f"{'':20}{'ms':>9}{'/ limit':>9}" + "".join(f"{column:>13}" for column in columns))
    rows = {}
    for case in cases:
        times = measure(case, peers, rates, rounds, scale=scale, **variation)
        ours, limit = times.pop("ours"), times.pop("limit")
        ratios = {peer: time / ours for peer, time in times.items()}
        best = min(ratios[peer] for peer in peers if peer in ratios)
        rows[case.name] = ratios | {"best peer": best, "limit": ours / limit}
        print(f"{case.name:20}{ours * 1e3:9.1f}{_cells(rows[case.name], columns)}", flush=True)
    found = {c: [row[c] for row in rows.values() if c in row] for c in (*columns, "limit")}
    means = {column: geometric_mean(values) for column, values in found.items() if values}
    print(f"{'geometric mean':29}{_cells(means, columns)}")
    print(f"{'lowest':38}{_cells({c: min(v) for c, v in found.items() if v}, columns)[9:]}")
    return rows


def _cells(row, columns):
    cells = (f"{row[column]:13.2f}" if column in row else f"{'-':>13}" for column in columns)
    return f"{row['limit']:9.2f}{''.join(cells)}"


def plot(rows, peers, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 1.6 + 0.22 * len(rows)), layout="constrained")
    for peer, marker in zip(peers, "os^D", strict=False):
        ratios = [row.get(peer, np.nan) for row in rows.values()]
        axes.plot(ratios, list(rows), marker, label=peer, markersize=5)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xscale="log", xlabel="The peer's time over distal_legate's (right of 1: we are faster)"
    )
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.invert_yaxis()
    axes.margins(y=0.02)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(peers), frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variations", nargs="+", choices=VARIATIONS, default=["plain"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=installed())
    parser.add_argument("--cases", nargs="+", choices=[case.name for case in CASES], metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of every extent")
    parser.add_argument("--plot", metavar="FILE", help="draw the first variation's ratios")
    options = parser.parse_args()
    # cuPyNumeric's freed memory stays in Legate's pool, so the pool must leave room for NumPy.
    os.environ.setdefault("LEGATE_CONFIG", "--sysmem 8000")
    cases = [case for case in CASES if not options.cases or case.name in options.cases]
    settings = (cases, options.peers, options.rounds, options.scale)
    results = [run(name, *settings) for name in options.variations]
    if options.plot:
        plot(results[0], options.peers, options.plot)


if __name__ == "__main__":
    main()
