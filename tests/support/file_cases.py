"""Tensors of every storage, for the tests of files on one rank and on several."""

from collections import namedtuple

import numpy as np
from numpy.testing import assert_array_equal

import distal_legate as dl
from distal_legate.storage.sparse.entries import EntryList

Listed = namedtuple("Listed", "coordinates values shape")
D, C, S = dl.Dense, dl.Compressed, dl.Singleton


def numbered(shape, dtype="f8"):
    """No two elements are equal, but for the zeros."""
    values = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape)
    return (values * (values % 3 != 1) * (values % 23 > 6)).astype(dtype)


def packed(shape, symmetry, distribution=None):
    return dl.random(shape, seed=1, symmetry=symmetry, distribution=distribution)


def cut(text, *grid, block=None):
    return dl.Distribution(text, dl.Machine(*grid), block)


def sparse(shape, format, distribution=None, dtype="f8"):
    return dl.tensor(numbered(shape, dtype), format=format, distribution=distribution)


PAIRS = [dl.Antisymmetric(0, 2), dl.Symmetric(1, 3)]
CASES = {
    "scalar": lambda: dl.tensor(2.5),
    "empty": lambda: dl.zeros((0, 3), "i2"),
    "untouched": lambda: dl.zeros((9, 7), distribution=cut("xy->x", 2)),
    "dense": lambda: dl.tensor(numbered((5, 6, 7), "c8")),
    "view": lambda: dl.tensor(numbered((9, 11)))[::-2, 1:].T,
    "tiles": lambda: dl.tensor(numbered((13, 11)), distribution=cut("xy->yx", 4, 3)),
    "replicas": lambda: dl.tensor(numbered((13, 11), "f2"), distribution=cut("xy->*y", 2, 2)),
    "cyclic": lambda: dl.tensor(numbered((13, 11)), distribution=cut("xy->xy", 2, 2, block=2)),
    "packed": lambda: packed((11, 11), dl.Symmetric(0, 1)),
    "packed tiles": lambda: packed((11, 11), dl.Antisymmetric(0, 1), cut("xy->xy", 2, 2)),
    "packed pairs": lambda: packed((5, 4, 5, 4), PAIRS, cut("wxyz->wx", 2, 2, block=1)),
    "packed nothing": lambda: dl.zeros((1, 1), symmetry=dl.Antisymmetric(0, 1)),
    "rows": lambda: sparse((13, 11), dl.CSR, cut("xy->x", 3)),
    "columns": lambda: sparse((13, 11), dl.CSC, dtype="c16"),
    "trees": lambda: sparse((13, 11), dl.DCSR, cut("xy->xy", 2, 2), "?"),
    "list": lambda: sparse((5, 6, 7), dl.COO, cut("xyz->~(xyz)", 3), "f2"),
    "fibres": lambda: sparse((5, 6, 7), dl.CSF, dtype="u8"),
    "runs": lambda: sparse((5, 6, 7, 2), dl.Format(D, C, S, D, order=(2, 0, 1, 3))),
    "vector": lambda: sparse((99,), dl.COO, dtype="i1"),
    "no entries": lambda: dl.zeros((4, 5), format=dl.CSR),
}


def assert_same(found, expected):
    """In storage as well as in values."""
    assert (found.format, found.symmetry) == (expected.format, expected.symmetry)
    assert found.nnz == expected.nnz
    assert_array_equal(found.numpy(), expected.numpy(), strict=True)


def suffixes_for(T):
    """Those of the files, other than checkpoints, that can hold it."""
    holds = {".npy": not T.format, ".mtx": T.ndim == 2, ".tns.gz": T.ndim, ".npz": T.ndim}
    return [suffix for suffix, can in holds.items() if can]


def joined(entries):
    """What `text.read` gives, as one list."""
    nothing = EntryList([np.zeros(0, int)] * len(entries.shape), np.zeros(0))
    whole = EntryList.joined(entries.parts or [nothing])
    return Listed(whole.columns, whole.values.astype(entries.dtype), entries.shape)
