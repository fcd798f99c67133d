"""NumPy's `.npy` files. Each point reads or writes its own tile, so all ranks must see the file."""

import math
import os
import secrets
import shutil
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from distal_legate.creation import as_shape
from distal_legate.kernels.slabs import slabs
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import is_supported
from distal_legate.planning.launches import Mode
from distal_legate.runtime import agreement, execution
from distal_legate.tensor import Tensor

_SLAB = 1 << 19


def read(
    path: str | os.PathLike[str],
    shape: int | Sequence[int] | None = None,
    format: None = None,
    distribution: Distribution | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The tensor in a `.npy` file, which must have `shape` if that is given."""
    file = _checked(path)
    stored = _mapped(file)
    if not is_supported(stored.dtype):
        raise ValueError(f"{file} holds {stored.dtype} values, which a tensor cannot.")
    if shape is not None and as_shape(shape) != stored.shape:
        raise ValueError(f"{file} holds a tensor of shape {stored.shape}, not {as_shape(shape)}.")
    agreement.check_same(f"The file {file}", (str(file), stored.shape, stored.dtype))
    result = Tensor(stored.shape, stored.dtype, distribution, name)
    flip = -1 if stored.ndim > 1 and not stored.flags.c_contiguous else 1

    def read_tile(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        # A mapping for each slab, so that pages of the file do not pile up in this process.
        for slab, start in slabs(tile.T if flip < 0 else tile, lo[::flip], _SLAB):
            whole = np.atleast_1d(_mapped(file))
            box = tuple(slice(at, at + n) for at, n in zip(start, slab.shape, strict=True))
            slab[...] = (whole.T if flip < 0 else whole)[box]

    result.contents.visit(Mode.WRITE, read_tile)
    return result


def write(path: str | os.PathLike[str], tensor: Tensor) -> None:
    """Save a tensor as `.npy`. If that fails, a file that was there stays whole."""
    file = _checked(path).resolve()
    if not isinstance(tensor, Tensor):
        raise TypeError(f"write takes a path and then a Tensor, not {type(tensor).__name__}.")
    agreement.check_same(f"The path {file}", str(file))
    draft = file.with_name(f".{execution.gather(secrets.randbits(62))[0]:x}.partial")
    header, shape = BytesIO(), tensor.shape or (1,)
    fields = {"descr": tensor.dtype.str, "fortran_order": False, "shape": tensor.shape}
    npy_format.write_array_header_1_0(header, fields)

    def begin() -> None:
        if not file.parent.is_dir() or file.is_dir():
            raise FileNotFoundError(f"{file} is not a place for a file: check its folder.")
        draft.write_bytes(header.getvalue())

    def write_tile(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        cut = max((axis for axis, n in enumerate(tile.shape) if n < shape[axis]), default=0)
        with draft.open("r+b") as stream:
            for run, start in slabs(tile, lo, min(math.prod(tile.shape[cut:]), _SLAB)):
                position = 0
                for at, extent in zip(start, shape, strict=True):
                    position = position * extent + at
                stream.seek(header.tell() + position * tile.itemsize)
                stream.write(run.tobytes())
            stream.flush()
            os.fsync(stream.fileno())

    def finish() -> None:
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)

    try:
        execution.on_first_rank(begin)
        tensor.contents.visit(Mode.READ, write_tile)
        execution.on_first_rank(finish)
    finally:
        if file.parent.is_dir():
            draft.unlink(missing_ok=True)


def _checked(path: str | os.PathLike[str]) -> Path:
    file = Path(path).absolute()
    if file.suffix.lower() != ".npy":
        raise ValueError(
            f"{file} does not end in .npy, and that is the one format there is so far."
        )
    return file


def _mapped(file: Path) -> NDArray[Any]:
    try:
        with np.errstate(over="ignore"):
            return npy_format.open_memmap(file, mode="r")
    except (ValueError, OverflowError, TypeError, IndexError, SyntaxError, TokenError) as error:
        raise ValueError(f"{file} is not a whole .npy file of numbers: {error}") from None
