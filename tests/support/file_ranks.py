"""A program for three ranks, which writes and reads files in the folder that it is given."""

import errno
import os
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse
from counting import MIB, resident_bytes, restart_peak
from file_cases import CASES, assert_same, numbered, suffixes_for
from numpy.testing import assert_array_equal

import distal_legate as dl
from distal_legate.io import blocks, chunks, npz, text_writing
from distal_legate.io.together import together
from distal_legate.runtime import exchange

FOLDER, NAMES = Path(sys.argv[1]), sys.argv[2:]
chunks.CHUNK, blocks.ELEMENTS, text_writing._BATCH = 512, 40, 40


def assert_all_raise(kind, words, call, *arguments):
    with pytest.raises(kind, match=words) as caught:
        call(*arguments)
    assert len(set(exchange.all_gather((caught.type, str(caught.value))))) == 1


def full_on_one_rank(descriptor):
    if dl.rank() == 1:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def once(action, *arguments):
    with together():
        if dl.rank() == 0:
            action(*arguments)


def round_trips(name, T):
    dl.write(path := FOLDER / f"{name}.zarr", T)
    assert_same(dl.read(path, distribution=T.distribution), T)
    for suffix in suffixes_for(T):
        dl.write(FOLDER / f"{name}{suffix}", T)


def failures():
    T = CASES["tiles"]()
    for path in (FOLDER / f"failing.{suffix}" for suffix in ("mtx.gz", "npy", "zarr")):
        dl.write(path, T)
        with patch("os.fsync", full_on_one_rank):
            assert_all_raise(OSError, "No space", dl.write, path, T)
        assert_same(dl.read(path), T)
    for name in ("failing.npy", "failing.mtx.gz"):
        assert_same(dl.read(FOLDER / name, format=dl.CSR), dl.tensor(T.numpy(), format=dl.CSR))
    for name in ("none/t.mtx", "none/t.zarr"):
        assert_all_raise(FileNotFoundError, "its folder", dl.write, FOLDER / name, T)
    assert_all_raise(
        ValueError, r"failing.mtx.gz: .*\(2, 2\)", dl.read, FOLDER / "failing.mtx.gz", (2, 2)
    )
    once((path / "1.1").write_bytes, b"cut")
    assert_all_raise(ValueError, "truncated", dl.read, path)
    once((path / "1.1").unlink)
    assert_all_raise(ValueError, "1.1 of failing.zarr is missing", dl.read, path)


def texts():
    def read(contents):
        once((path := FOLDER / "text.tns").write_text, contents)
        return dl.read(path).numpy()

    rows = "".join(f"{n} 1 {n}\n" for n in range(2, 40))
    symmetric = "%%MatrixMarket matrix coordinate real symmetric\n40 40 39\n"
    for contents, fault in {
        f"{rows}1 1 x\n{rows}1 y 1\n": "line 39 has 'x'",
        f"{symmetric}{rows}": "promises 39 entries, and there are 38",
        f"{symmetric}{rows}1 2 5\n": r"both \(2, 1\) and \(1, 2\)",
    }.items():
        assert_all_raise(ValueError, fault, read, contents)
    (own := Path(f"{dl.rank()}.tns")).write_text(rows)  # as if each node had a copy
    assert dl.read(own).nnz == 38
    own.write_text(f"{rows}1 1 {dl.rank()}\n")
    with pytest.raises(ValueError, match="not the same on rank 1"):
        dl.read(own)
    # The last rank alone sees the zero that sets the base, and the value that needs more bits.
    found = read(f"# dtype: int8\n{rows}0 0 300\n")
    assert (found.shape, found[0, 0], found[39, 1]) == ((40, 2), 300, 39)
    assert read(f"{symmetric}{rows}1 40 5\n")[[0, 39], [38, 0]].tolist() == [39, 5]
    lower = np.zeros((9, 9), int)
    lower.T[np.triu_indices(9, 1)] = range(36)
    skew = "%%MatrixMarket matrix array integer skew-symmetric\n9 9\n"
    assert_array_equal(read(skew + "\n".join(map(str, range(36)))), lower - lower.T, strict=True)


def archives():
    path, matrix = FOLDER / "saved.npz", numbered((12, 10))
    matrix[4:7] = 0
    by_rows = scipy.sparse.csr_array(matrix)
    others = (by_rows.asformat(name) for name in ("csc", "coo", "dia"))
    for array in (by_rows, by_rows.tobsr((3, 2)), scipy.sparse.csr_array(matrix[1]), *others):
        once(scipy.sparse.save_npz, path, array)
        assert_array_equal((T := dl.read(path)).numpy(), array.toarray(), strict=True)
        assert (T.format == dl.CSC) == (array.format == "csc")
    listed = by_rows.tocoo()
    saved = {"shape": matrix.shape, "data": listed.data, "coords": np.asfortranarray(listed.coords)}
    once(lambda: np.savez(path, **saved))
    assert_array_equal(dl.read(path).numpy(), matrix)
    good = {"format": "csr", "shape": (2, 3), "data": [1.0] * 3, "indices": [0, 1, 2]}
    once(lambda: np.savez(path, **good, indptr=[0, 1, 2]))
    assert dl.read(path).tolist() == [[1, 0, 0], [0, 1, 0]]
    for arrays, fault in (
        ({"indptr": [0, 2, 1]}, "does not describe"),
        ({"indptr": [0, 1, 3], "indices": [0, 1, 3]}, "no coordinate 3"),
    ):
        once(lambda: np.savez(path, **good | arrays))  # noqa: B023
        assert_all_raise(ValueError, fault, dl.read, path)

    count = 3_000_000
    pos, crd = np.arange(0, count + 1, 10), np.arange(count) % 10
    once(scipy.sparse.save_npz, path, scipy.sparse.csr_array((np.ones(count), crd, pos)), False)
    before = restart_peak()
    parts = npz.read(path, None).contents.parts
    assert sum(map(len, parts)) == count // 3
    assert resident_bytes("VmHWM") - before < (8 + 8 + 4) * count // 3 + 8 * MIB


with dl.options(gather="raise", delegate_below=0):
    assert_same(dl.read(FOLDER / "alone.zarr"), CASES["runs"]())
    for name in NAMES:
        round_trips(name, CASES[name]())
    failures()
with dl.options(gather="raise"):
    texts()
    archives()
    round_trips("scalar", CASES["scalar"]())
once(lambda: [pytest.fail(f"{path} was left") for path in FOLDER.glob(".*")])
