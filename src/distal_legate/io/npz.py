"""The `.npz` files of SciPy's and pydata sparse's `save_npz`. Those written here suit both."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np

from distal_legate.io.entries import Entries
from distal_legate.notation.dtypes import Array, is_supported
from distal_legate.notation.levels import coordinate_dtype

_DAMAGE = (BadZipFile, EOFError, IndexError, OverflowError, TokenError, TypeError, zlib.error)


def read(file: Path, shape: tuple[int, ...] | None) -> Any:
    """`Entries`, or a SciPy array that is stored by rows or by columns."""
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


def write(draft: Path, tensor: Entries | Array) -> None:
    """As a list of coordinates, which pydata sparse takes to be in C order."""
    coordinates, values, shape = tensor if isinstance(tensor, Entries) else Entries.of_dense(tensor)
    listed = np.array(coordinates, coordinate_dtype(max(shape)))
    if not _is_sorted(listed):
        order = np.lexsort(listed[::-1])
        listed, values = listed[:, order], values[order]
    arrays: dict[str, Any] = {"format": "coo", "shape": shape, "data": values, "coords": listed}
    arrays |= {"fill_value": np.zeros((), values.dtype), "_is_array": True}
    if len(shape) == 2:  # SciPy before 1.17 knows only these
        arrays |= {"row": listed[0], "col": listed[1]}
    with draft.open("wb") as raw:
        np.savez(raw, **arrays)
        raw.flush()
        os.fsync(raw.fileno())


def _is_sorted(listed: Array) -> bool:
    steps = np.diff(listed)
    return bool((np.take_along_axis(steps, (steps != 0).argmax(axis=0)[None], axis=0) >= 0).all())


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
        return Entries(list(map(_whole, listed)), _held(arrays["data"]), shape)
    if "fill_value" in arrays:
        return Entries(_generalised_rows(arrays, shape), _held(arrays["data"]), shape)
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
    return Entries(listed.coords, listed.data, shape)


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
