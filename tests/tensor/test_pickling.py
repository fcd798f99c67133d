"""Pickles of every format load, with their values and their storage."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import under_python

import distal_legate as dl
from distal_legate.tensor import pickling

FORMAT_1 = Path(__file__).with_name("tensors_format_1.pickle")
A, GRID = np.arange(16.0).reshape(4, 4), dl.Machine(2, 2)
NESTED = dl.Distribution(["xy->x", "xy->0"], dl.Machine(2, each=dl.Machine(2)))
CYCLIC = dl.Distribution("xy->xy", GRID, block=1)
SHARES = dl.Distribution("xy->~(xy)", dl.Machine(2))
STORED = {
    "plain": (A, {"name": "A"}),
    "scalar": (np.int8(3), {}),
    "placed": (A.astype("complex64"), {"distribution": dl.Distribution("xy->x*", GRID)}),
    "nested": (A, {"distribution": NESTED}),
    "cyclic": (A, {"distribution": CYCLIC}),
    "symmetric": (A + A.T, {"symmetry": (dl.Symmetric(0, 1),), "distribution": CYCLIC}),
    "antisymmetric": (A - A.T, {"symmetry": (dl.Antisymmetric(0, 1),)}),
    "csr": (np.triu(A), {"format": dl.CSR, "distribution": SHARES}),
    "csc": (np.triu(A), {"format": dl.CSC}),
    "coo": (np.triu(A), {"format": dl.COO, "name": "S"}),
}


def check(tensor, values, storage):
    assert_array_equal(tensor.numpy(), values, strict=True)
    assert_array_equal((2 * tensor).numpy(), 2 * values)
    for name in ("name", "distribution", "format", "symmetry"):
        assert (getattr(tensor, name) or None) == storage.get(name)


@pytest.mark.parametrize("kind", STORED)
def test_format_1_loads(kind):
    check(pickle.loads(FORMAT_1.read_bytes())[kind], *STORED[kind])


def test_format_1_loads_in_a_program_that_has_not_imported_the_package():
    program = f"import pickle; print(pickle.load(open({str(FORMAT_1)!r}, 'rb'))['coo'].nnz)"
    assert under_python(program).stdout == "9\n"


@pytest.mark.parametrize("kind", STORED)
def test_a_new_pickle_names_the_loader_alone(kind):
    values, storage = STORED[kind]
    stored = pickle.dumps(dl.tensor(values, **storage))
    names = {text for _, text, _ in pickletools.genops(stored) if "distal_legate" in str(text)}
    assert names == {"distal_legate.tensor.pickling"}
    check(pickle.loads(stored), values, storage)


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="format 3"):
        pickling.load(3, {}, None)
