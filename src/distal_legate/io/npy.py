"""NumPy's `.npy` files. Each point reads or writes its own tile, so all ranks must see the file."""

import math
import os
from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import is_supported
from distal_legate.notation.formats import Format, fitted
from distal_legate.planning.launches import Mode
from distal_legate.runtime import agreement, execution
from distal_legate.tensor.creation import tensor as from_array
from distal_legate.tensor.tensor import Tensor

_SLAB = 1 << 19


def read(
    file: Path,
    shape: tuple[int, ...] | None,
    format: Format | None,
    distribution: Distribution | None,
    name: str | None,
) -> Tensor:
    """The tensor in a `.npy` file, which must have `shape` if that is given."""
    stored = checked_map(file, shape)
    agreement.check_same(f"The file {file}", (str(file), stored.shape, stored.dtype))
    if fitted(format, stored.shape) is not None:
        return from_array(stored, format=format, distribution=distribution, name=name)
    result = Tensor(stored.shape, stored.dtype, distribution, name).dense()
    flip = -1 if stored.ndim > 1 and not stored.flags.c_contiguous else 1

    def read_tile(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        # A mapping for each slab, so that pages of the file do not pile up in this process.
        for slab, start in slabs(tile.T if flip < 0 else tile, lo[::flip], _SLAB):
            whole = np.atleast_1d(_mapped(file))
            box = tuple(slice(at, at + n) for at, n in zip(start, slab.shape, strict=True))
            slab[...] = (whole.T if flip < 0 else whole)[box]

    result.contents.visit(Mode.WRITE, read_tile)
    return result.redistribute(distribution) if distribution and distribution.block else result


def write(draft: Path, tensor: Tensor) -> None:
    """Fill an empty file with a dense tensor."""
    header, shape = BytesIO(), tensor.shape or (1,)
    fields = {"descr": tensor.dtype.str, "fortran_order": False, "shape": tensor.shape}
    npy_format.write_array_header_1_0(header, fields)

    def write_tile(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        cut = max((axis for axis, n in enumerate(tile.shape) if n < shape[axis]), default=0)
        with draft.open("r+b") as stream:
            for run, start in slabs(tile, lo, min(math.prod(tile.shape[cut:]), _SLAB)):
                position = 0  # np.ravel_multi_index refuses 64 dimensions
                for at, extent in zip(start, shape, strict=True):
                    position = position * extent + at
                stream.seek(header.tell() + position * tile.itemsize)
                stream.write(np.ascontiguousarray(run).data)
            stream.flush()
            os.fsync(stream.fileno())

    execution.on_first_rank(lambda: draft.write_bytes(header.getvalue()))
    tensor.dense().contents.visit(Mode.READ, write_tile)


def checked_map(file: Path, shape: tuple[int, ...] | None) -> NDArray[Any]:
    """The file's array, mapped, if a tensor can hold it and it has `shape`."""
    stored = _mapped(file)
    if not is_supported(stored.dtype):
        raise ValueError(f"{file} holds {stored.dtype} values, which a tensor cannot.")
    if shape is not None and shape != stored.shape:
        raise ValueError(f"{file} holds a tensor of shape {stored.shape}, not {shape}.")
    return stored


def _mapped(file: Path) -> NDArray[Any]:
    try:
        with np.errstate(over="ignore"):
            return npy_format.open_memmap(file, mode="r")
    except (ValueError, OverflowError, TypeError, IndexError, SyntaxError, TokenError) as error:
        raise ValueError(f"{file} is not a whole .npy file of numbers: {error}") from None
