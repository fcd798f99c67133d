"""`random`, `from_function` and `read` make packed tensors."""

import numpy as np
import pytest

import distal_legate as dl

PAIR = dl.Antisymmetric(0, 1)
CYCLIC = dl.Distribution("xy->xy", dl.Machine(2, 2), block=1)
SKEW = np.subtract.outer(np.arange(7.0) ** 2, np.arange(7.0) ** 2)


@pytest.mark.parametrize("distribution", [None, CYCLIC])
def test_random_mirrors_the_lower_triangle(distribution):
    lower = np.tril(dl.random((7, 7), seed=1).numpy(), -1)
    packed = dl.random((7, 7), seed=1, symmetry=PAIR, distribution=distribution)
    assert packed.symmetry == (PAIR,)
    np.testing.assert_array_equal(packed.numpy(), lower - lower.T)


def test_from_function_checks_the_symmetry():
    packed = dl.from_function(lambda i, j: i**2 - j**2, (7, 7), symmetry=PAIR)
    assert packed.nnz == 21
    np.testing.assert_array_equal(packed.numpy(), SKEW)
    with pytest.raises(ValueError, match="is not Antisymmetric"):
        dl.from_function(lambda i, j: i + j, (7, 7), symmetry=PAIR)


@pytest.mark.parametrize(
    ("name", "format"), [("a.npy", None), ("a.mtx", None), ("a.mtx", dl.CSR), ("a.npz", dl.CSR)]
)
def test_read_packs_and_checks(name, format, tmp_path):
    dl.write(path := tmp_path / name, dl.tensor(SKEW, format=format))
    packed = dl.read(path, symmetry=PAIR, distribution=CYCLIC, name="A")
    assert (packed.symmetry, packed.distribution, packed.name) == ((PAIR,), CYCLIC, "A")
    np.testing.assert_array_equal(packed.numpy(), SKEW)
    with pytest.raises(ValueError, match=name):
        dl.read(path, symmetry=dl.Symmetric(0, 1))
    with pytest.raises(ValueError, match="sparse or packed"):
        dl.read(path, format=dl.CSR, symmetry=PAIR)
