"""Making tensors, and saving them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import distal_legate as dl

tiles = dl.Distribution("xy->xy", dl.Machine(2, 3))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex128"])
def test_random_values_are_uniform_and_depend_on_the_seed_alone(dtype):
    x = dl.random((700, 401), dtype, seed=7).numpy()
    assert_array_equal(dl.random((700, 401), dtype, seed=7, distribution=tiles).numpy(), x)
    assert (dl.random((700, 401), dtype, seed=8).numpy() != x).mean() > 0.99
    parts = x.view(x.real.dtype).astype(float).ravel()
    assert 0 <= parts.min() <= parts.max() < 1
    assert np.histogram(parts, 8, (0, 1))[0] == pytest.approx([len(parts) / 8] * 8, rel=0.03)
    assert abs(np.corrcoef(parts[1:], parts[:-1])[0, 1]) < 0.01


def test_unseeded_random_tensors_differ():
    assert (dl.random(9).numpy() != dl.random(9).numpy()).all()


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (700, 401), (2,) * 8])
def test_from_function_matches_numpy(shape):
    def function(*at):
        return sum(n * coordinate for n, coordinate in enumerate(at, start=1)) + 0.5

    expected = np.fromfunction(function, shape, dtype=int)
    assert_array_equal(dl.from_function(function, shape).numpy(), expected, strict=True)


def test_an_exception_in_the_function_is_raised_by_from_function():
    with pytest.raises(KeyError, match="missing"):
        dl.from_function(lambda i: {}["missing"], 4)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: dl.zeros((2, -1)), ValueError, "negative extent"),
        (lambda: dl.zeros((2.5,)), TypeError, "whole numbers"),
        (lambda: dl.zeros((2**40, 2**40)), ValueError, "at most"),
        (lambda: dl.tensor(["a"]), TypeError, "cannot hold <U1"),
        (lambda: dl.tensor(np.ma.masked_equal([1, 2], 1)), TypeError, "mask"),
        (lambda: dl.random(3, int), TypeError, "not int64"),
        (lambda: dl.zeros(3).__setitem__(..., np.ones(4)), ValueError, r"shape \(4,\)"),
        (lambda: dl.zeros(3, int).__setitem__(..., np.ones(3)), TypeError, "float64 values"),
    ],
)
def test_bad_arguments_are_named(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(35.0).reshape(5, 7),
        np.asfortranarray(np.arange(600_000, dtype="int32").reshape(1000, 600)),
        np.arange(6, dtype=">f4").reshape(2, 3),
        np.array(3 + 1j),
        np.zeros((0, 4), bool),
    ],
)
def test_npy_files_round_trip_with_numpy(array, tmp_path):
    np.save(tmp_path / "in.npy", array)
    T = dl.read(tmp_path / "in.npy", distribution=tiles if array.ndim == 2 else None)
    dl.write(tmp_path / "OUT.NPY", T)
    expected = array.astype(array.dtype.name)
    assert_array_equal(T.numpy(), expected, strict=True)
    assert_array_equal(np.load(tmp_path / "OUT.NPY"), expected, strict=True)


def test_a_bad_file_is_named_with_its_fault(tmp_path):
    path = tmp_path / "bad.npy"
    np.save(path, np.ones((10, 10)))
    whole = path.read_bytes()
    with pytest.raises(ValueError, match=r"shape \(10, 10\), not \(5, 20\)"):
        dl.read(path, shape=(5, 20))
    absurd = whole.replace(b"(10, 10), }" + b" " * 22, b"(1000000000000, 1000000000000), }")
    for contents in (whole[:-8], whole[:20], b"", b"1,2,3\n", absurd, whole.replace(b"}", b" ", 1)):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"bad\.npy is not a whole \.npy file"):
            dl.read(path)
    np.save(path, np.array(["text"]))
    with pytest.raises(ValueError, match="holds <U4"):
        dl.read(path)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    np.save(tmp_path / "kept.npy", [1, 2])
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        dl.write(tmp_path / "kept.npy", dl.random(9))
    assert [path.name for path in tmp_path.iterdir()] == ["kept.npy"]
    assert_array_equal(np.load(tmp_path / "kept.npy"), [1, 2])
