"""Reads a range of an array in a zip archive, and holds little of what it passes over."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format

from distal_legate.notation.dtypes import Array
from distal_legate.runtime import exchange
from distal_legate.runtime.sparse import pages

_CHUNK = 1 << 18


class Member:
    """One `.npy` file of an archive. Raises `KeyError` if there is none of this name."""

    def __init__(self, archive: ZipFile, name: str) -> None:
        self._archive, self._info = archive, archive.getinfo(f"{name}.npy")
        with archive.open(self._info) as stream:
            is_first = npy_format.read_magic(stream) == (1, 0)
            header: Any = (
                npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
            )
            self.shape, self._is_fortran, self.dtype = header(stream)
            self._start = stream.tell()
        if self.dtype.hasobject or not self.dtype.itemsize:
            raise ValueError(f"its {name} holds {self.dtype} values, which a tensor cannot.")
        size = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or self._start + size > self._info.file_size:
            raise EOFError(f"{name} is too short for the shape {self.shape}")

    def whole(self) -> Array:
        with self._from(0) as stream:
            values: Array = npy_format.read_array(stream)
        return values

    def part(self, span: slice, axis: int = 0) -> Array:
        """A range of one axis."""
        flip = -1 if self._is_fortran else 1
        shape, axis = self.shape[::flip], range(len(self.shape))[::flip][axis]
        count, inner = span.stop - span.start, math.prod(shape[axis + 1 :]) * self.dtype.itemsize
        own = (*shape[:axis], count, *shape[axis + 1 :])
        # Such pages can be given back a range at a time, if the columns do not interleave.
        zeros = np.zeros if self._is_fortran else pages.zeros
        part = zeros(math.prod(own), self.dtype).reshape(own)
        runs = part.reshape(math.prod(shape[:axis]), -1).view(np.uint8) if part.size else ()
        with self._from(self._start) as stream:
            for number, run in enumerate(runs):
                _skip(stream, (shape[axis] - count if number else span.start) * inner)
                for at in range(0, len(run), _CHUNK):
                    piece = run[at : at + _CHUNK]
                    piece[...] = np.frombuffer(_read(stream, len(piece)), np.uint8)
        return part.T if self._is_fortran else part

    def chunks(self) -> Iterator[Array]:
        """Of a vector, in order."""
        step, item = _CHUNK // self.dtype.itemsize, self.dtype.itemsize
        with self._from(self._start) as stream:
            for at in range(0, self.shape[0], step):
                yield np.frombuffer(_read(stream, min(step, self.shape[0] - at) * item), self.dtype)

    @contextmanager
    def _from(self, start: int) -> Iterator[IO[bytes]]:
        """The last rank then reads on to the end, since only there is the checksum checked."""
        with self._archive.open(self._info) as stream:
            _skip(stream, start)
            yield stream
            if exchange.rank() == exchange.rank_count() - 1:
                _skip(stream, self._info.file_size - stream.tell())


def _skip(stream: IO[bytes], size: int) -> None:
    """`seek` takes larger steps, or leaves the checksum unchecked."""
    for at in range(0, size, _CHUNK):
        _read(stream, min(_CHUNK, size - at))


def _read(stream: IO[bytes], size: int) -> bytes:
    if len(found := stream.read(size)) < size:
        raise EOFError("an array ends early")
    return found
