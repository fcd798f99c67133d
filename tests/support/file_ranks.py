"""A program for three ranks, which writes and reads files in the folder that it is given."""

import errno
import os
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from file_cases import CASES, assert_same

import distal_legate as dl
from distal_legate.io import chunks
from distal_legate.runtime import exchange, execution

FOLDER = Path(sys.argv[1])
chunks.CHUNK = 256


def assert_all_raise(kind, words, call, *arguments):
    with pytest.raises(kind, match=words) as caught:
        call(*arguments)
    assert len(set(exchange.all_gather((caught.type, str(caught.value))))) == 1


def full_on_one_rank(descriptor):
    if dl.rank() == 1:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def checkpoints(name, T):
    dl.write(path := FOLDER / f"{name}.zarr", T)
    assert_same(dl.read(path, distribution=T.distribution), T)


def failures():
    assert_same(dl.read(FOLDER / "alone.zarr"), CASES["runs"]())
    T, path = CASES["tiles"](), FOLDER / "failing.zarr"
    dl.write(path, T)
    with patch("os.fsync", full_on_one_rank):
        assert_all_raise(OSError, "No space", dl.write, path, T + 1)
    assert_same(dl.read(path), T)
    assert_all_raise(FileNotFoundError, "its folder", dl.write, FOLDER / "none" / "t.zarr", T)
    execution.on_first_rank(lambda: (path / "1.1").write_bytes(b"cut"))
    assert_all_raise(ValueError, "truncated", dl.read, path)
    execution.on_first_rank((path / "1.1").unlink)
    assert_all_raise(ValueError, "1.1 of failing.zarr is missing", dl.read, path)


with dl.options(gather="raise", delegate_below=0):
    for name, case in CASES.items():
        checkpoints(name, case())
    failures()
checkpoints("small", dl.tensor([1.0, 2.0]))
assert not list(FOLDER.glob(".*"))
