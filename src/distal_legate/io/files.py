"""`read` and `write`: the end of a file's name chooses its kind."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from distal_legate.io import checkpoints, npy, npz, npz_writing, text, text_writing
from distal_legate.io.drafts import draft_of
from distal_legate.io.entries import Entries
from distal_legate.io.together import agreed_size, together
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.formats import Format
from distal_legate.notation.symmetry import Groups
from distal_legate.runtime import agreement, config, execution, gpus, interop
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.storage.sparse.entries import EntryList
from distal_legate.tensor.creation import as_shape
from distal_legate.tensor.creation import tensor as from_array
from distal_legate.tensor.pairs.numbering import ranks_of
from distal_legate.tensor.sparse_creation import of_entries
from distal_legate.tensor.tensor import Tensor

#: The kind of file that each suffix names. A compression's suffix may follow that of a text.
_TEXTS = {".mtx": "mtx", ".mm": "mtx", ".tns": "tns"}
_KINDS = {".npy": "npy", ".npz": "npz", ".zarr": "zarr"} | {
    suffix + packed: kind for suffix, kind in _TEXTS.items() for packed in ("", *text.COMPRESSIONS)
}


def read(
    path: str | os.PathLike[str],
    shape: int | Sequence[int] | None = None,
    format: Format | None = None,
    distribution: Distribution | None = None,
    *,
    name: str | None = None,
    symmetry: Groups = None,
) -> Tensor:
    """The tensor in a `.zarr` checkpoint, or a `.npy`, `.npz`, `.mtx`, `.mm` or `.tns` file.

    Text may be compressed. Without `format`, a checkpoint is stored as it was, a file of
    coordinates gives a sparse tensor, and any other a dense one.
    `shape` sets the shape of a `.tns` file, and is checked against that of the others.
    With `symmetry` the tensor is packed, and values that lack the symmetry raise `ValueError`.

    Example:
        >>> import tempfile
        >>> np.save(path := f"{tempfile.mkdtemp()}/ones.npy", np.ones((2, 3)))
        >>> dl.read(path).shape
        (2, 3)
    """
    file, extents = Path(path).absolute(), None if shape is None else as_shape(shape)
    kind = "zarr" if _is_inside_zarr(file) else _kind(file)
    if isinstance(distribution, Distribution):
        gpus.check_present(distribution.machine.kind, config.hardware())
    if symmetry:
        if format is not None:
            raise ValueError(f"A tensor is sparse or packed, and not both {format} and {symmetry}.")
        # One process packs from the file's own pages. Several ranks first take a share each.
        is_mapped = kind == "npy" and config.rank_count() == 1
        source = npy.checked_map(file, extents) if is_mapped else read(file, extents)
        with _naming(file):
            return from_array(source, distribution=distribution, name=name, symmetry=symmetry)
    if kind == "npy":
        return npy.read(file, extents, format, distribution, name)
    with _naming(file):
        if kind == "zarr":
            return checkpoints.read(file, extents, format, distribution, name)
        if kind != "npz":
            return _of_own(text.read(file, kind, extents), format, distribution, name)
        agreed_size(file)
        with together():
            found, saved_as = npz.read(file, extents)
        if isinstance(found, Entries):
            return _of_own(found, saved_as if format is None else format, distribution, name)
        return from_array(found, format=format, distribution=distribution, name=name)


@one_at_a_time
def write(path: str | os.PathLike[str], tensor: Tensor) -> None:
    """Save a tensor, or a cuPyNumeric array, as `read` takes it.

    If that fails, a file that was there stays whole.

    Example:
        >>> import tempfile
        >>> path = f"{tempfile.mkdtemp()}/identity.mtx"
        >>> dl.write(path, dl.tensor(np.eye(3), format=dl.CSR))
    """
    file = Path(path).absolute()
    kind = _kind(file)
    if interop.is_foreign(tensor) and not isinstance(tensor, Tensor):
        tensor = from_array(tensor)
    _check_holds(file, kind, tensor)
    agreement.check_same(f"The tensor for {file}", tensor.signature)
    if kind == "zarr":
        checkpoints.write(file, tensor)
        return
    with draft_of(file) as draft:
        if kind == "npy":
            npy.write(draft, tensor)
        elif kind == "npz":
            npz_writing.write(draft, tensor)
        else:
            text_writing.write(draft, file, kind, tensor)


def _of_own(
    own: Entries, format: Format | None, distribution: Distribution | None, name: str | None
) -> Tensor:
    parts, shape, dtype, is_dense = own
    if not is_dense:
        count = sum(execution.gather(sum(map(len, parts))))
        described = count, shape, dtype, format, distribution, name
        return of_entries(lambda contents: contents.take_parts(parts), *described)
    if config.rank_count() == 1:
        array = np.zeros(shape, dtype, order="F")
        while parts:
            part = parts.pop()
            array[tuple(part.columns)] = part.values
        return from_array(array, format=format, distribution=distribution, name=name)
    result = Tensor(shape, dtype, None if format else distribution, name)
    nothing = EntryList([np.zeros(0, int)] * len(shape), np.zeros(0, dtype))
    for _ in range(max(execution.gather(len(parts)))):
        part = parts.pop() if parts else nothing
        result.write_pairs(ranks_of(part.columns, shape), part.values.astype(dtype, copy=False))
    if format is None:
        return result
    return from_array(result, format=format, distribution=distribution, name=name)


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    """A fault of the contents leaves the block with the file's name."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot read {file}: {error}") from None


def _is_inside_zarr(folder: Path) -> bool:
    """Whether it is one array of a group, such as `weather.zarr/wind`."""
    return any(x.suffix.lower() == ".zarr" for x in folder.parents) and folder.is_dir()


def _kind(file: Path) -> str:
    for suffix, kind in _KINDS.items():
        if file.name.lower().endswith(suffix):
            return kind
    raise ValueError(
        f"{file} does not end in .zarr, .npy, .npz, or one of {', '.join(_TEXTS)}, which may be "
        f"followed by one of {', '.join(text.COMPRESSIONS)}."
    )


def _check_holds(file: Path, kind: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"write takes a path and then a Tensor, not {type(tensor).__name__}.")
    if kind == "npy" and tensor.format is not None:
        raise ValueError(
            f"{file} would hold every zero of a sparse tensor. Write .zarr, .npz, .tns or .mtx, "
            "or, if it fits, write tensor(T.numpy())."
        )
    if (kind == "mtx" and tensor.ndim != 2) or (kind in ("tns", "npz") and tensor.ndim == 0):
        raise ValueError(
            f"{file} cannot hold a tensor of shape {tensor.shape}: .mtx is for two dimensions, "
            ".tns and .npz for one or more, .npy for any dense tensor, and .zarr for any."
        )
