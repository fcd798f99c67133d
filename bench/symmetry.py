"""Contractions of packed tensors, beside the same on dense tensors, in NumPy and in PySCF.

python bench/symmetry.py [--scale 0.25] [--only NAME ...]
"""

import argparse
import operator
from functools import partial, reduce
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from rich.console import Console
from rich.table import Table
from timing import interleaved

import distal_legate as dl

S, A = dl.Symmetric, dl.Antisymmetric
PAIRS = [A(0, 1), A(2, 3)]
ORBITALS = {"abcd": 96, "ijkl": 32}

#: The equation, the extents, and the groups of each operand and of the result. None repeats the
#: operand before.
CASES = {
    "ladder": ("abcd,cdij->abij", ORBITALS, [PAIRS] * 3),
    "symmetric ladder": ("abcd,cdij->abij", ORBITALS, [[S(0, 1), S(2, 3)]] * 3),
    "ring": ("acik,cbkj->abij", ORBITALS, [PAIRS, PAIRS, []]),
    "one index of a pair": ("ac,cbij->abij", ORBITALS, [[], PAIRS, [A(2, 3)]]),
    "Gram matrix": ("ik,jk->ij", {"ijk": 3000}, [[], None, [S(0, 1)]]),
    "symmetric times dense": ("ik,kj->ij", {"ijk": 3000}, [[S(0, 1)], [], []]),
    "symmetric squared": ("ik,kj->ij", {"ijk": 3000}, [[S(0, 1)], None, [S(0, 1)]]),
    "order 3 times a matrix": ("abc,ci->abi", {"abci": 300}, [[S(0, 1, 2)], [], [S(0, 1)]]),
    "order 3 over a pair": ("abc,bcd->ad", {"abcd": 300}, [[S(0, 1, 2)], [S(0, 1, 2)], []]),
    "order 4 over a pair": ("abcd,cdef->abef", {"abcdef": 56}, [[A(0, 1, 2, 3)], PAIRS, PAIRS]),
    "order 4 times a matrix": (
        "abcd,di->abci",
        {"abcdi": 72},
        [[S(0, 1, 2, 3)], [], [S(0, 1, 2)]],
    ),
    "inner product": ("abij,abij->", {"abij": 64}, [PAIRS, PAIRS, []]),
    "symmetric times a vector": ("ik,k->i", {"ik": 6000}, [[S(0, 1)], [], []]),
}


def operand(shape, groups, seed):
    values = dl.random(shape, seed=seed)
    for group in groups:
        values = (dl.symmetrize if group.sign > 0 else dl.antisymmetrize)(values, *group.axes)
    return values


def assign(equation, operands, out):
    *inputs, output = (
        tuple(dl.indices(letter)[0] for letter in text)
        for text in equation.replace("->", ",").split(",")
    )
    out[output] = reduce(operator.mul, map(operator.getitem, operands, inputs))
    dl.wait()


def measure(equation, extents, groups, scale):
    sizes = {x: max(round(n * scale), 4) for letters, n in extents.items() for x in letters}
    *shapes, shape = ([sizes[x] for x in text] for text in equation.replace("->", ",").split(","))
    packed, dense, arrays = [], [], []
    for seed, (own, symmetry) in enumerate(zip(shapes, groups, strict=False)):
        packed.append(packed[-1] if symmetry is None else operand(own, symmetry, seed))
        dense.append(dense[-1] if symmetry is None else packed[-1].dense())
        # A copy, or NumPy would find the symmetry of a repeated operand for itself.
        arrays.append(packed[-1].numpy())
    results = dl.zeros(shape, symmetry=groups[-1]), dl.zeros(shape)
    calls = {
        "packed": partial(assign, equation, packed, results[0]),
        "dense": partial(assign, equation, dense, results[1]),
        "NumPy": partial(np.einsum, equation, *arrays, optimize=True),
    }
    expected = [call() for call in calls.values()][-1]
    if find_spec("pyscf"):
        calls["PySCF"] = partial(import_module("pyscf.lib").einsum, equation, *arrays)
    for result in results:
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-10 * np.abs(expected).max())
    return interleaved(calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of every extent")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    others = ["dense", "NumPy", *["PySCF"] * bool(find_spec("pyscf"))]
    table = Table("Case", "Packed, ms", *(f"{other} over packed" for other in others))
    for name in arguments.only:
        times = measure(*CASES[name], arguments.scale)
        ratios = (f"{times[other] / times['packed']:.2f}" for other in others)
        table.add_row(name, f"{1e3 * times['packed']:.1f}", *ratios)
    Console().print(table)


if __name__ == "__main__":
    main()
