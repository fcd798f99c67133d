"""SciPy's sparse arrays as factors, and results as SciPy's arrays, with no copy either way."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from distal_legate.compiler.sparse.whole.diagonals import from_diagonals
from distal_legate.compiler.sparse.whole.entries import Entries, Labelled, index_dtype
from distal_legate.compiler.sparse.whole.regrouping import in_rows
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.formats import CSC, CSR, Format
from distal_legate.runtime.sparse.cores import UnsuitedError
from distal_legate.scheduling.paths import Labels
from distal_legate.tensor.sparse_arrays import as_listed

_NARROW, _WIDE = np.dtype(np.int32), np.dtype(np.int64)


def entries_of(array: Any, dtype: DType) -> Entries:
    """Only the lengths are checked here. Those of a CSC array are the rows of its transpose."""
    scipy = sys.modules.get("scipy.sparse")
    if not (scipy and scipy.issparse(array)):
        raise UnsuitedError
    shape = array.shape
    if array.format == "dia":
        (offsets,), data = _indices([array.offsets], shape), array.data
        if data.ndim != 2 or len(data) != len(offsets) or not data.size:
            raise UnsuitedError
        return from_diagonals(shape, offsets, _plain(data, dtype))
    if array.format in ("csr", "csc") and len(shape) == 2:
        shape = shape if array.format == "csr" else shape[::-1]
        pos, crd = _indices([array.indptr, array.indices], shape)
        if len(pos) != shape[0] + 1 or pos[0] or not 0 < (count := int(pos[-1])) <= len(crd):
            raise UnsuitedError
        columns, values = [crd[:count]], array.data[:count]
    else:
        coordinates, values = as_listed(array)
        pos, columns = None, _indices(coordinates, shape)
        if len(columns) != len(shape) or not values.size:
            raise UnsuitedError
    if any(column.shape != values.shape for column in columns):
        raise UnsuitedError
    return Entries(shape, pos, columns, _plain(values, dtype))


def as_scipy(result: Labelled, output: Labels, format: Format) -> Any:
    """CSR or CSC if that is the format, and else COO. It takes over the result's arrays."""
    import scipy.sparse

    entries: Entries = result.array
    axes = [result.labels.index(label) for label in output]
    shape = tuple(entries.shape[axis] for axis in axes)
    if format not in (CSR, CSC):
        coordinates = entries.coordinates()
        listed = scipy.sparse.coo_array(shape, dtype=entries.dtype)  # given them, it reads them all
        listed.coords, listed.data = tuple(coordinates[n] for n in axes), entries.values
        listed.has_canonical_format = entries.is_sorted
        return listed
    rows, columns = (output[axis] for axis in format.order)
    entries = in_rows(result, (rows,), (columns,))
    kind = scipy.sparse.csr_array if format == CSR else scipy.sparse.csc_array
    return kind((entries.values, entries.columns[0], entries.pos), shape)


def _indices(arrays: Sequence[Array], shape: tuple[int, ...]) -> list[Array]:
    kind = index_dtype(*shape)
    for array in arrays:
        if array.dtype.kind != "i" or array.ndim != 1:
            raise UnsuitedError
        kind = _WIDE if array.itemsize > _NARROW.itemsize else kind
    return [_plain(array, kind) for array in arrays]


def _plain(array: Array, dtype: DType) -> Array:
    flags = array.flags
    is_plain = array.dtype == dtype and flags.c_contiguous and flags.aligned
    return array if is_plain else np.array(array, dtype, order="C")
