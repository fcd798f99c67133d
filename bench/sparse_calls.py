"""Times single calls on SciPy's arrays beside SciPy, MKL and GraphBLAS, and checks every result.

Nothing is kept between calls. SciPy, MKL and we take and give SciPy's and NumPy's arrays. GraphBLAS
has its own, which are made beforehand and are not converted back, unless --convert is given.
"""

import argparse
import operator
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io
import scipy.sparse as sp
from sparse_cases import is_usable, square
from sparse_kernels import agrees
from timing import geometric_mean, interleaved

import distal_legate as dl

#: Non-zeros at a scale of 1: for a pass over a matrix, and for products of two.
STREAMED, MULTIPLIED = 4_000_000, 1_000_000
#: A graph's square has far more products for each non-zero.
GRAPH_MULTIPLIED = 120_000
COLUMNS = 16
PATTERNS = ("mesh", "graph", "uniform")


def positive(pattern):
    """A CSR array with that pattern, and values that cannot cancel."""
    pattern = sp.csr_array(pattern)
    values = np.random.default_rng(0).random(pattern.nnz) + 0.5
    indices, starts = (x.astype(np.int32) for x in (pattern.indices, pattern.indptr))
    return sp.csr_array((values, indices, starts), pattern.shape)


def mesh(nonzeros):
    """The seven-point stencil on a cube."""
    side = max(round((nonzeros / 7) ** (1 / 3)), 3)
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    return positive(sp.kronsum(sp.kronsum(line, line), line))


def graph(nonzeros):
    """An undirected R-MAT graph with Graph500's parameters, and its vertices in random order."""
    numbers, edges = np.random.default_rng(0), nonzeros // 2
    levels = max(int(np.log2(nonzeros / 12)), 3)
    row, column = np.zeros((2, edges), np.int64)
    for _ in range(levels):
        quadrant = np.searchsorted([0.57, 0.76, 0.95], numbers.random(edges))
        row, column = 2 * row + quadrant // 2, 2 * column + quadrant % 2
    names = numbers.permutation(1 << levels)
    half = sp.coo_array((np.ones(edges), (names[row], names[column])), (len(names),) * 2)
    return positive(half + half.T)


@cache
def matrix(pattern, nonzeros):
    makers = {"mesh": mesh, "graph": graph, "uniform": partial(square, "uniform")}
    return makers[pattern](max(nonzeros, 1000))


def streamed(pattern, scale):
    return matrix(pattern, int(STREAMED * scale))


def multiplied(pattern, scale):
    sizes = {"mesh": MULTIPLIED, "graph": GRAPH_MULTIPLIED, "uniform": MULTIPLIED // 2}
    return matrix(pattern, int(sizes[pattern] * scale))


def dense(*shape):
    return np.random.default_rng(1).random(shape) + 0.5


class Case(NamedTuple):
    operands: tuple
    ours: Callable
    scipy: Callable
    #: Each takes its module, and then the operands. A peer that has no such call has None.
    mkl: Callable | None = None
    graphblas: Callable | None = None


def product(*operands):
    """From the right, which is the quicker order for R A P."""

    def chain(multiply):
        return lambda *given: reduce(lambda right, left: multiply(left, right), given[::-1])

    ours = dl.matmul if len(operands) == 2 else partial(dl.einsum, "ij,jk,kl->il")
    return Case(
        operands,
        ours,
        chain(operator.matmul),
        lambda mkl, *given: chain(mkl.dot_product_mkl)(*given),
        lambda _, *given: chain(lambda left, right: (left @ right).new())(*given),
    )


def spmv(pattern, scale):
    return product(a := streamed(pattern, scale), dense(a.shape[1]))


def transposed_spmv(pattern, scale):
    return Case(
        (a := streamed(pattern, scale), dense(a.shape[0])),
        partial(dl.einsum, "ij,i->j"),
        lambda a, x: a.T @ x,
        lambda mkl, a, x: mkl.dot_product_mkl(a.T, x),
        lambda _, a, x: (x @ a).new(),
    )


def row_sums(pattern, scale):
    return Case(
        (streamed(pattern, scale),),
        partial(dl.einsum, "ij->i"),
        lambda a: a.sum(axis=1),
        lambda mkl, a: mkl.dot_product_mkl(a, np.ones(a.shape[1])),
        lambda _, a: a.reduce_rowwise("plus").new(),
    )


def spmm(pattern, scale):
    return product(a := streamed(pattern, scale), dense(a.shape[1], COLUMNS))


def squared(pattern, scale):
    if pattern == "30% full":
        side = max(int(1000 * scale ** (1 / 3)), 20)
        a = positive(sp.random_array((side, side), density=0.3, rng=0))
    else:
        a = multiplied(pattern, scale)
    return product(a, a)


def galerkin(pattern, scale):
    """R A P, where P joins runs of four unknowns and, on a mesh, is then smoothed."""
    a = multiplied(pattern, scale)
    fine = np.arange(a.shape[0])
    p = sp.coo_array((np.ones(len(fine)), (fine, fine // 4)))
    p = positive(a @ p if pattern == "mesh" else p).sorted_indices()
    return product(sp.csr_array(p.T), a, p)


def masked(pattern, scale):
    """The triangles on each edge, from the lower triangle."""
    a = matrix(pattern, int(MULTIPLIED * scale / (2 if pattern == "graph" else 1)))
    if pattern == "mesh":  # whose stencil has no triangles
        a = positive(a @ a)
    return Case(
        (sp.tril(a, -1, "csr"),),
        lambda a: dl.einsum("ij,ik,kj->ij", a, a, a),
        lambda a: a * (a @ a),
        lambda mkl, a: a * sp.csr_array(mkl.dot_product_mkl(a, a)),
        lambda _, a: a.ewise_mult((a @ a).new(mask=a.S), "times").new(),
    )


def shuffled(a):
    listed, order = a.tocoo(), np.random.default_rng(2).permutation(a.nnz)
    return listed.data[order], listed.row[order], listed.col[order]


def building(pattern, scale):
    shape = (a := streamed(pattern, scale / 2)).shape
    return Case(
        (shuffled(a),),
        lambda x: computed(dl.from_coordinates(x[1:], x[0], shape, format=dl.CSR)),
        lambda x: sp.coo_array((x[0], x[1:]), shape).tocsr(),
        None,
        lambda gb, x: gb.Matrix.from_coo(
            *x[1:], x[0], nrows=shape[0], ncols=shape[1], dup_op="plus"
        ),
    )


def reading(pattern, scale):
    folder = tempfile.TemporaryDirectory()
    scipy.io.mmwrite(path := Path(folder.name, "a.mtx"), streamed(pattern, scale / 4))
    return Case(
        (folder,),  # which keeps it
        lambda _: computed(dl.read(path, format=dl.CSR)),
        lambda _: scipy.io.mmread(path, spmatrix=False).tocsr(),
    )


def diagonals(_, scale):
    side = max(int(MULTIPLIED * scale), 10)
    a = sp.dia_array((dense(3, side), [-1, 0, 1]), (side, side))
    return product(a, a)._replace(mkl=None)


def batched(_, scale):
    side, count = max(int(4000 * scale), 10), max(int(200_000 * scale), 100)
    coordinates = np.random.default_rng(0).integers(0, [[8], [side], [side]], (3, count), np.int32)
    a = sp.coo_array((dense(count), tuple(coordinates)), (8, side, side))
    return Case((a, a), dl.matmul, operator.matmul)


def computed(tensor):
    _ = tensor.nnz
    return tensor


CALLS = {
    "SpMV": (spmv, PATTERNS),
    "SpMV-T": (transposed_spmv, PATTERNS),
    "row-sums": (row_sums, PATTERNS[:2]),
    "SpMM": (spmm, PATTERNS),
    "A@A": (squared, (*PATTERNS, "30% full")),
    "RAP": (galerkin, PATTERNS[:2]),
    "masked": (masked, PATTERNS[:2]),
    "COO-to-CSR": (building, PATTERNS[:2]),
    "read": (reading, PATTERNS[:1]),
    "DIA": (diagonals, ["3 diagonals"]),
    "batched": (batched, PATTERNS[2:]),
}


def into_graphblas(gb, x):
    if sp.issparse(x):
        return gb.io.from_scipy_sparse(x)
    if isinstance(x, np.ndarray):
        return (gb.Vector if x.ndim == 1 else gb.Matrix).from_dense(x)
    return x


def out_of_graphblas(gb, x, is_sparse):
    return gb.io.to_scipy_sparse(x) if is_sparse else x.to_dense(0)


def contenders(case, expected, peers, converts):
    """For each, a call and what makes its result comparable."""
    found = {"ours": (partial(case.ours, *case.operands), comparable)}
    found["scipy"] = partial(case.scipy, *case.operands), comparable
    if case.mkl and (mkl := peers.get("mkl")):
        found["mkl"] = partial(case.mkl, mkl, *case.operands), comparable
    if case.graphblas and (gb := peers.get("graphblas")):
        back = partial(out_of_graphblas, gb, is_sparse=sp.issparse(expected))

        def converted():
            made = {id(x): x for x in case.operands}
            made = {key: into_graphblas(gb, x) for key, x in made.items()}
            return [made[id(x)] for x in case.operands]

        if converts:
            found["graphblas"] = lambda: back(case.graphblas(gb, *converted())), comparable
        else:
            call = partial(case.graphblas, gb, *converted())
            found["graphblas"] = call, lambda result: comparable(back(result))
    return found


def comparable(result):
    """A NumPy array, or a sparse matrix."""
    result = result.scipy() if isinstance(result, dl.Tensor) else result
    if not sp.issparse(result):
        return result
    return result.toarray() if result.ndim == 1 else result.reshape(-1, result.shape[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the numbers of non-zeros")
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--convert", action="store_true", help="time GraphBLAS's conversions too")
    parser.add_argument("--rounds", type=int, default=2, help="with 0, results are only checked")
    options = parser.parse_args()
    os.environ.setdefault("LEGATE_CONFIG", "--sysmem 8000")
    modules = {"mkl": "sparse_dot_mkl", "graphblas": "graphblas"}
    peers = {name: __import__(module) for name, module in modules.items() if is_usable(module)}
    names, ratios = ("ours", "scipy", *peers), []
    dl.start()  # which a program's first short calls would do without
    print("Times in ms, and the best peer's time over ours.")
    print(f"{'':24}" + "".join(f"{column:>10}" for column in (*names, "ratio")))
    for title in options.calls:
        for pattern in CALLS[title][1]:
            case = CALLS[title][0](pattern, options.scale)
            expected = comparable(case.scipy(*case.operands))
            calls = contenders(case, expected, peers, options.convert)
            for name, (call, convert) in calls.items():
                if name != "scipy" and not agrees(convert(call()), expected):
                    raise SystemExit(f"{title}, {pattern}: the result of {name} is not SciPy's.")
            if not options.rounds:
                print(f"{title:12}{pattern:12}  right", flush=True)
                continue
            budget = 0.1 * min(options.scale, 1)
            times = interleaved({n: call for n, (call, _) in calls.items()}, options.rounds, budget)
            ratios.append(min(times[name] for name in times if name != "ours") / times["ours"])
            row = "".join(f"{times[n] * 1e3:10.2f}" if n in times else f"{'':10}" for n in names)
            print(f"{title:12}{pattern:12}{row}{ratios[-1]:10.2f}", flush=True)
    if ratios:
        for label, value in (("geometric mean", geometric_mean(ratios)), ("lowest", min(ratios))):
            print(f"{label:{24 + 10 * len(names)}}{value:10.2f}")


if __name__ == "__main__":
    main()
