"""Statements that take each route through an array library's leaf, with NumPy's answers."""

import itertools

import numpy as np

import distal_legate as dl
from distal_legate.notation.index import Index

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
#: A GEMM, a batch of them, a matrix by a vector, dot products, sums, a diagonal and a transpose.
PRODUCTS = ["ik,kj->ij", "bik,bjk->bji", "ik,k->i", "k,k->", "ik,ik->i", "ijk->j", "ij->"]
PRODUCTS += ["ii,ij->j", "ij,j->ji"]
#: More labels than cuPyNumeric has axes, and more axes than a store has.
WIDE = ["aged,cbfg->fedcba", "abcdefg,gfh->habcde", "abcdefgh->hgfedcba", "abcdefg,gfedcba->"]
WIDE += ["abcd,efg->gafbecd", "abcdefg->da"]


def contraction(subscripts, dtype, *, adds=False, into=None, machine=None):
    """A schedule that is distributed along its first loop, its target, and the expected values."""
    inputs, output = subscripts.split("->")
    terms, numbers = [output, *inputs.split(",")], np.random.default_rng(0)
    letters = sorted(set("".join(terms)))
    sizes = {x: 2 + n % 2 if len(letters) > 4 else 5 + n for n, x in enumerate(letters)}
    arrays = []
    for term in terms:
        real, imaginary = numbers.integers(0, 3, (2, *(sizes[x] for x in term)))
        values = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
        arrays.append(np.asarray(values).astype(dtype if arrays else into or dtype))
    tensors = [dl.tensor(array) for array in arrays]
    left, right, *more = (t[tuple(map(Index, x))] for t, x in zip(tensors, terms, strict=True))
    for factor in more:
        right = right * factor
    schedule = dl.schedule(left, left + right if adds else right)
    outer, inner = dl.indices("outer inner")
    schedule = schedule.distribute(schedule.loops[:1], [outer], [inner], machine or dl.Machine(2))
    product = np.einsum(subscripts, *(x.astype(np.result_type(*arrays)) for x in arrays[1:]))
    return schedule, tensors[0], np.asarray(arrays[0] + product if adds else product, into or dtype)


def check_contraction(subscripts, dtype, leaf=None, **options):
    schedule, target, expected = contraction(subscripts, dtype, **options)
    if leaf is not None:
        schedule = schedule.substitute(schedule.loops[1:], leaf)
    schedule.compile()()
    np.testing.assert_array_equal(target.numpy(), expected, f"{subscripts} {dtype}", strict=True)


_SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-40, -1e-310, 1e30, 1e300]
_SPECIAL += [np.inf, -np.inf, np.nan]


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        pairs = itertools.product([0.0, 1.0, -2.5, 1e-30, 1e30], repeat=2)
        return np.array([complex(*pair) for pair in pairs], dtype)
    if dtype.kind in "iu":
        return np.array([0, 1, 2, 3, 7, np.iinfo(dtype).max], dtype)
    with np.errstate(all="ignore"):
        return np.array(_SPECIAL).astype(dtype)
