"""Writes `.npz` files that the `load_npz` of both SciPy and pydata sparse take."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from distal_legate.io import blocks, folders, npy
from distal_legate.io.entries import nonzeros_of
from distal_legate.io.together import closing_together, together
from distal_legate.notation.dtypes import DType
from distal_legate.notation.formats import COO, fitted
from distal_legate.notation.levels import coordinate_dtype
from distal_legate.runtime import exchange
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.sparse import SparseContents
from distal_legate.storage.sparse.trees import Forest
from distal_legate.tensor.tensor import Tensor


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
