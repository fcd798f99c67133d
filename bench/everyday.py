"""Everyday `einsum` calls, beside the better of NumPy's and what an expert would write.

Calls have no `out=`, and each result is dropped before the next call.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from timing import geometric_mean, interleaved

import distal_legate as dl


class Case(NamedTuple):
    subscripts: str
    #: Letters, with the extent of each. The first is scaled.
    extents: dict[str, int]
    expert: Callable | None = None
    #: A character for each operand's dtype, or "=" for the first operand again.
    types: str = "ddddd"


def _gate(gate, state):
    return np.moveaxis(np.tensordot(gate, state, ((2, 3), (1, 3))), (0, 1), (1, 3))


def _interpolation(u, x, y, z):
    e, n = u.shape[:2]
    return (x @ (y @ (u @ z.T)).reshape(e, n, -1)).reshape(e, *[len(x)] * 3)


def _transformed(g, c1, c2, c3, c4):
    for c in (c1, c2, c3, c4):
        g = np.tensordot(g, c, (0, 0))
    return g


def _row_dots(a, b):
    return np.vecdot(a, b)


CASES = {
    "Gram matrix": Case("ki,kj->ij", {"k": 6000, "ij": 1500}, lambda a, b: a.T @ b, "d="),
    "Gram matrix, tall": Case("ki,kj->ij", {"k": 400_000, "ij": 40}, lambda a, b: a.T @ b, "d="),
    "real times complex": Case(
        "ik,kj->ij", {"i": 1400, "jk": 1100}, lambda a, b: (a @ b.view(float)).view(complex), "dD"
    ),
    "complex times real": Case("ijk,kl->ijl", {"i": 300, "j": 200, "kl": 60}, np.matmul, "Dd"),
    "single times double": Case("ik,kj->ij", {"i": 100_000, "k": 100, "j": 30}, np.matmul, "fd"),
    "batches of 3 x 3": Case("bik,bkj->bij", {"b": 700_000, "ijk": 3}, np.matmul),
    "batches of 6 x 6": Case("bik,bkj->bij", {"b": 150_000, "ijk": 6}, np.matmul),
    "batches of 20 x 20": Case("bik,bkj->bij", {"b": 12_000, "ijk": 20}, np.matmul),
    "complex 2 x 2": Case("bik,bkj->bij", {"b": 500_000, "ijk": 2}, np.matmul, "DD"),
    "rotating vectors": Case("bij,bj->bi", {"b": 1_000_000, "ij": 3}, np.matvec),
    "stress from strain": Case(
        "ijkl,ekl->eij",
        {"e": 600_000, "ijkl": 3},
        lambda c, x: (x.reshape(-1, 9) @ c.reshape(9, 9).T).reshape(x.shape),
    ),
    "element stiffness": Case(
        "eqia,eqja,eq->eij",
        {"e": 20_000, "qij": 8, "a": 3},
        lambda x, y, w: ((x * w[:, :, None, None]) @ y.mT).sum(1),
    ),
    "element Jacobians": Case(
        "ena,qnb->eqab", {"e": 60_000, "nq": 8, "ab": 3}, lambda x, d: x.mT[:, None] @ d
    ),
    "spectral elements": Case(
        "eijk,ai,bj,ck->eabc", {"e": 6000, "ijk": 8, "abc": 10}, _interpolation
    ),
    "quadratic forms": Case(
        "ni,ij,nj->n", {"n": 300_000, "ij": 24}, lambda x, a, y: _row_dots(x @ a, y)
    ),
    "one for each sample": Case(
        "ni,nij,nj->n", {"n": 100_000, "ij": 9}, lambda x, a, y: _row_dots(x, np.matvec(a, y))
    ),
    "row by row dots": Case("ij,ij->i", {"i": 200_000, "j": 50}, _row_dots),
    "trace of a product": Case("ij,ji->", {"i": 2500, "j": 2700}, lambda a, b: (a * b.T).sum()),
    "sum of the outer axes": Case(
        "ijk->j", {"i": 250, "j": 300, "k": 200}, lambda a: a.sum((0, 2))
    ),
    "outer products": Case(
        "bi,bj->bij", {"b": 30_000, "ij": 18}, lambda a, b: a[:, :, None] * b[:, None]
    ),
    "one-qubit gate": Case("xy,ayb->axb", {"a": 4096, "b": 512, "xy": 2}, np.matmul, "DD"),
    "two-qubit gate": Case(
        "wxyz,aybzc->awbxc", {"a": 512, "b": 128, "c": 16, "wxyz": 2}, _gate, "DD"
    ),
    "attention scores": Case(
        "bqhd,bkhd->bhqk",
        {"b": 6, "h": 8, "qk": 400, "d": 64},
        lambda q, k: q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1),
        "ff",
    ),
    "attention values": Case(
        "bhqk,bkhd->bqhd",
        {"b": 6, "h": 8, "qk": 400, "d": 64},
        lambda p, v: (p @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3),
        "ff",
    ),
    "four-index transform": Case(
        "pqrs,pi,qj,rk,sl->ijkl", {"p": 50, "qrs": 50, "ijkl": 44}, _transformed
    ),
    "ring term, 0.2 ms": Case("iakc,kjcb->ijab", {"i": 7, "jk": 7, "abc": 26}),
    "ring term, 2 ms": Case("iakc,kjcb->ijab", {"i": 10, "jk": 10, "abc": 44}),
    "MPS transfer": Case("awb,bsc,wstv->atvc", {"a": 90, "bc": 90, "wv": 5, "st": 2}, types="DDD"),
    "permuted, 0.3 ms": Case("abcd,dbe->ace", {"a": 26, "bcd": 22, "e": 14}),
}


def operands_of(case, scale):
    sizes = {letter: n for letters, n in case.extents.items() for letter in letters}
    first = next(iter(sizes))
    sizes[first] = max(round(sizes[first] * scale), 2)
    numbers, arrays = np.random.default_rng(0), []
    for term, kind in zip(case.subscripts.split("->")[0].split(","), case.types, strict=False):
        if kind == "=":
            arrays.append(arrays[0])
            continue
        arrays.append(np.empty([sizes[letter] for letter in term], kind))
        real = np.finfo(kind).dtype
        numbers.random(dtype=real, out=arrays[-1].reshape(-1).view(real))
    return arrays


def measure(case, scale, rounds):
    arrays = operands_of(case, scale)
    calls = {
        "ours": lambda: dl.einsum(case.subscripts, *arrays),
        "NumPy": lambda: np.einsum(case.subscripts, *arrays, optimize=True),
    }
    if case.expert:
        calls["expert"] = lambda: case.expert(*arrays)
    expected = calls["NumPy"]()
    for name, call in calls.items():
        if not np.allclose(call(), expected, np.finfo(expected.dtype).eps ** 0.5, 1e-9):
            raise SystemExit(f"{case.subscripts}: the result of {name} differs from NumPy's.")
    del expected
    return interleaved(calls, rounds, budget=0.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, metavar="NAME")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print(f"{'Their time over ours':24}{'our ms':>9}{'NumPy':>8}{'expert':>8}{'better':>8}")
    ratios = []
    for name in options.cases:
        times = measure(CASES[name], options.scale, options.rounds)
        ours = times.pop("ours")
        ratios.append(min(times.values()) / ours)
        cells = (
            f"{times[x] / ours:8.2f}" if x in times else f"{'-':>8}" for x in ("NumPy", "expert")
        )
        print(f"{name:24}{ours * 1e3:9.2f}{''.join(cells)}{ratios[-1]:8.2f}", flush=True)
    print(f"Geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
