"""NumPy's `.npy` files. Each rank reads or writes its own share, so all must see the file."""

import math
import os
from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from distal_legate.io import blocks
from distal_legate.io.together import closing_together, together
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import DType, is_supported
from distal_legate.notation.formats import Format, fitted
from distal_legate.runtime import agreement, exchange
from distal_legate.runtime.workarounds.allocator import c_function
from distal_legate.storage.views import c_strides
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
    with together():
        stored = checked_map(file, shape)
    agreement.check_same(f"The file {file}", (str(file), stored.shape, stored.dtype))
    if fitted(format, stored.shape) is not None:
        # One process reads the file's own pages. Several ranks first take a share each.
        source = stored if exchange.rank_count() == 1 else read(file, shape, None, None, None)
        return from_array(source, format=format, distribution=distribution, name=name)
    result = Tensor(stored.shape, stored.dtype, distribution, name).dense()
    flip = -1 if stored.ndim > 1 and not stored.flags.c_contiguous else 1

    def read_tile(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        # A mapping for each slab, so that pages of the file do not pile up in this process.
        for slab, start in slabs(tile.T if flip < 0 else tile, lo[::flip], _SLAB):
            whole = np.atleast_1d(_mapped(file))
            box = tuple(slice(at, at + n) for at, n in zip(start, slab.shape, strict=True))
            slab[...] = (whole.T if flip < 0 else whole)[box]

    blocks.fill(result.contents, read_tile)
    return result.redistribute(distribution) if distribution and distribution.block else result


def write(draft: Path, tensor: Tensor) -> None:
    """Fill an empty file with a tensor's dense form."""
    header, shape = header_of(tensor.shape, tensor.dtype), tensor.shape or (1,)
    strides = c_strides(shape, tensor.dtype.itemsize)

    def write_run(run: NDArray[Any], box: blocks.Box) -> None:
        stream.seek(len(header) + sum(x.start * n for x, n in zip(box, strides, strict=True)))
        stream.write(np.ascontiguousarray(run).ravel().view(np.uint8).data)

    with closing_together() as stack:
        with together():
            stream = stack.enter_context(draft.open("r+b"))
            if exchange.rank() == 0:
                # Blocks that are set aside at once fill quicker. If none can be, no harm is done.
                size = len(header) + math.prod(shape) * tensor.dtype.itemsize
                c_function("fallocate", 4)(stream.fileno(), 0, 0, size)
                stream.write(header)
        blocks.each_dense(tensor, blocks.in_c_order(shape, blocks.ELEMENTS), write_run)
        with together():
            stream.flush()
            os.fsync(stream.fileno())


def header_of(shape: tuple[int, ...], dtype: DType) -> bytes:
    header, fields = BytesIO(), {"descr": dtype.str, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header, fields)
    return header.getvalue()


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
