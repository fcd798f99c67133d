"""The `.npz` files of SciPy's and pydata sparse's `save_npz`. Those written here suit both."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from distal_legate.io import blocks, folders, npy
from distal_legate.io.entries import nonzeros_of
from distal_legate.io.together import closing_together, together
from distal_legate.notation.dtypes import Array, DType, is_supported
from distal_legate.notation.formats import COO, fitted
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.runtime import exchange
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.sparse import SparseContents
from distal_legate.storage.sparse.trees import Forest
from distal_legate.tensor.tensor import Tensor

_DAMAGE = (BadZipFile, EOFError, IndexError, OverflowError, TokenError, TypeError, zlib.error)


class Listed(NamedTuple):
    """The arguments of `from_coordinates`."""

    coordinates: Sequence[Array]
    values: Array
    shape: tuple[int, ...]


def read(file: Path, shape: tuple[int, ...] | None) -> Any:
    """`Listed`, or a SciPy array that is stored by rows or by columns."""
    with file.open("rb") as raw:
        try:
            with np.lib.npyio.NpzFile(raw) as arrays:
                found = _contents(arrays, file)
        except KeyError as error:
            raise ValueError(f"it lacks a part of its sparse array: {error.args[0]}.") from None
        except _DAMAGE as error:
            raise ValueError(f"it is truncated, damaged or no .npz file ({error}).") from None
    if shape is not None and shape != found.shape:
        raise ValueError(f"it holds a tensor of shape {found.shape}, not {shape}.")
    return found


def write(draft: Path, tensor: Tensor) -> None:
    """As a list of coordinates in C order, which passes through rank 0 a block at a time."""
    listed, shape = _as_list(tensor), tensor.shape
    columns = [listed.pattern.arrays[depth, "crd"] for depth in range(len(shape))]
    index, count = coordinate_dtype(max(shape)), listed.nnz
    with together():
        if exchange.rank() == 0:
            with draft.open("wb") as raw:
                zero = np.zeros((), listed.dtype)
                np.savez(raw, format="coo", shape=shape, fill_value=zero, _is_array=True)
    _append(draft, "data", (count,), listed.dtype, [listed.values])
    _append(draft, "coords", (len(shape), count), index, columns)
    if len(shape) == 2:  # SciPy before 1.17 knows only these
        _append(draft, "row", (count,), index, columns[:1])
        _append(draft, "col", (count,), index, columns[1:])
    with together():
        folders.sync(draft)


def _append(
    draft: Path, name: str, shape: tuple[int, ...], dtype: DType, vectors: Sequence[Contents]
) -> None:
    with closing_together() as stack:
        with together():
            if exchange.rank() == 0:
                archive = stack.enter_context(ZipFile(draft, "a"))
                member = stack.enter_context(archive.open(f"{name}.npy", "w", force_zip64=True))
                member.write(npy.header_of(shape, dtype))
        for vector in vectors:
            blocks.each_on_first_rank(vector, lambda x, _: member.write(x.astype(dtype).tobytes()))


def _as_list(tensor: Tensor) -> SparseContents:
    forest = Forest.uncut(tensor.shape, fitted(COO, tensor.shape))  # type: ignore[arg-type]
    if tensor.format and tensor.contents.forest == forest:
        return tensor.contents
    parts = tensor.contents.own_entries() if tensor.format else []
    if not tensor.format:
        boxes = blocks.in_c_order(tensor.shape, blocks.ELEMENTS)
        blocks.each_dense(tensor, boxes, lambda *block: parts.append(nonzeros_of(*block)))
    listed = SparseContents(forest, tensor.dtype)
    listed.take_parts(parts)
    return listed


def _contents(arrays: Mapping[str, Array], file: Path) -> Any:
    if not {"data", "shape"} <= arrays.keys():
        raise ValueError(
            f"it holds the arrays {sorted(arrays)[:8]}, and no sparse array of SciPy or pydata "
            "sparse. Pass one of them, from numpy.load, to tensor."
        )
    if "fill_value" in arrays and arrays["fill_value"] != 0:
        raise ValueError(f"its fill value must be 0, not {arrays['fill_value']}.")
    shape = tuple(_whole(arrays["shape"]).tolist())
    if "coords" in arrays or "row" in arrays:
        listed = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
        return Listed(list(map(_whole, listed)), _held(arrays["data"]), shape)
    if "fill_value" in arrays:
        return Listed(_generalised_rows(arrays, shape), _held(arrays["data"]), shape)
    from scipy.sparse import load_npz  # slow to import, and seldom needed

    try:
        matrix = load_npz(file)
    except NotImplementedError as error:
        raise ValueError(str(error)) from None
    _held(matrix.data)
    if hasattr(matrix, "check_format"):  # or bad indices would crash SciPy's conversions
        matrix.check_format(full_check=True)
    if matrix.format in ("csr", "csc"):
        return matrix
    listed = matrix.tocoo()
    return Listed(listed.coords, listed.data, shape)


def _generalised_rows(arrays: Mapping[str, Array], shape: tuple[int, ...]) -> list[Array]:
    """The coordinates of pydata's GCXS, whose rows and columns each run over several axes."""
    indices = _whole(arrays["indices"])
    if len(shape) == 1:
        return [indices]
    outer = _whole(arrays["compressed_axes"]).tolist()
    inner = [axis for axis in range(len(shape)) if axis not in outer]
    counts = np.diff(_whole(arrays["indptr"]).astype(np.int64))
    if (counts < 0).any() or counts.sum() != len(indices):
        raise ValueError(f"its indptr does not describe its {len(indices)} values.")
    found: dict[int, Array] = {}
    for axes, flat in ((outer, np.repeat(np.arange(len(counts)), counts)), (inner, indices)):
        found.update(zip(axes, np.unravel_index(flat, [shape[a] for a in axes]), strict=True))
    return [found[axis] for axis in range(len(shape))]


def _whole(array: Array) -> Array:
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"it has {array.dtype}, of shape {array.shape}, for a list of integers.")
    return array


def _held(values: Array) -> Array:
    if not is_supported(values.dtype):
        raise ValueError(f"it holds {values.dtype} values, which a tensor cannot.")
    return values
