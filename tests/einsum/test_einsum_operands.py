"""Subclasses of ndarray, and arrays that leaves cannot read where they lie."""

import tracemalloc

import numpy as np
import pytest

import distal_legate as dl
from distal_legate.einsum import compiled as compiling
from distal_legate.einsum import unreadable

A = np.arange(9.0).reshape(3, 3)


class Plain(np.ndarray):
    pass


class Noted(np.ndarray):
    __array_priority__ = 1

    def __array_finalize__(self, source):
        self.note = getattr(source, "note", None)


class Tagged(np.ndarray):
    """As PySCF's arrays are: any result drops the tags."""

    def __array_wrap__(self, out, context=None, return_scalar=False):
        return out.view(np.ndarray) if out.ndim else out[()]


CALLS = [
    lambda on, x, y: on.einsum("ij,jk", x, y),
    lambda on, x, y: on.einsum("ij,ij", x, y),
    lambda on, x, y: on.einsum("ij,jk,kl", x, y, y, optimize=True),
    lambda on, x, y: on.tensordot(x, y, 1),
    lambda on, x, y: on.matmul(x, y),
    lambda on, x, y: on.matmul(y[0], x[0]),
]


@pytest.mark.parametrize("threshold", [0, np.inf])
@pytest.mark.parametrize(
    "kinds", [(Plain, np.ndarray), (Tagged, Plain), (Plain, Noted), (np.ndarray, Tagged)]
)
def test_plain_subclasses_are_compiled_and_get_numpys_types(kinds, threshold, monkeypatch):
    x, y = (A.view(kind) for kind in kinds)
    if isinstance(y, Noted):
        y.note = "metres"
    calls, contract = [], compiling.contract_arrays
    monkeypatch.setattr(
        compiling, "contract_arrays", lambda *x, **k: calls.append(contract(*x, **k))
    )
    for call in CALLS:
        with dl.options(delegate_below=threshold):
            found, expected = call(dl, x, y), call(np, x, y)
        np.testing.assert_array_equal(found, expected)
        assert type(found) is type(expected)
        assert getattr(found, "note", None) == getattr(expected, "note", None)
    assert len(calls) == (0 if threshold else len(CALLS))
    assert type(dl.transpose(x)) is type(x)


@pytest.mark.usefixtures("compiled")
def test_a_subclass_with_a_meaning_of_its_own_is_left_to_numpy():
    masked = np.ma.masked_greater(A, 6)
    np.testing.assert_array_equal(dl.matmul(masked, A).mask, np.matmul(masked, A).mask)


@pytest.mark.parametrize("threshold", [0, np.inf])
@pytest.mark.parametrize(("dtype", "offset"), [(">f8", 0), ("<f8", 1)])
def test_a_mapped_file_is_not_converted_whole(dtype, offset, threshold, tmp_path):
    mapped = np.memmap(tmp_path / "values", dtype, "w+", offset, (4096, 2048))
    mapped[::511] = v = np.arange(2048.0)
    with dl.options(delegate_below=threshold):
        dl.einsum("ij,j", mapped, v)
        tracemalloc.start()
        found = dl.einsum("ij,j", mapped, v)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    np.testing.assert_array_equal(found, np.einsum("ij,j", mapped, v))
    assert peak < mapped.nbytes / 3  # two slabs are a quarter


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("dtype", [">f8", ">i2"])
@pytest.mark.parametrize("text", ["ij,jk", "ji,jk", "ij,ij", "ii,ik->k", "ij,jk,kl->li"])
def test_slabs_add_up_to_the_whole(text, dtype, monkeypatch):
    monkeypatch.setattr(unreadable, "SLAB_BYTES", 16 * np.dtype(dtype).itemsize)
    x = (np.arange(49).reshape(7, 7) % 5).astype(dtype)
    operands = [x, x[::-1].T, x][: text.count(",") + 1]
    np.testing.assert_array_equal(dl.einsum(text, *operands), np.einsum(text, *operands))


@pytest.mark.usefixtures("compiled")
def test_slabs_of_float16_are_rounded_once(monkeypatch):
    monkeypatch.setattr(unreadable, "SLAB_BYTES", 4)
    assert dl.einsum("i->", np.array([6e4, 6e4, -6e4, -6e4, 1, 0, 0, 0], ">f2")) == 1
