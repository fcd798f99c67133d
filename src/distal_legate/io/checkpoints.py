"""`.zarr` checkpoints: any tensor in its own storage, whatever the ranks and the distribution.

docs/checkpoints.md gives the format. What is written under one number must read for ever.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import lt
from pathlib import Path
from typing import Any

from distal_legate.io import binsparse, blocks, chunks, folders
from distal_legate.io.together import together
from distal_legate.io.zarr_library import Node, make_group
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.formats import Format, fitted
from distal_legate.notation.levels import Compressed, Dense, Singleton
from distal_legate.notation.symmetry import Antisymmetric, Symmetric
from distal_legate.runtime import agreement, exchange
from distal_legate.runtime.sparse import SparseContents
from distal_legate.storage.sparse.trees import Forest
from distal_legate.tensor.creation import tensor as converted
from distal_legate.tensor.sparse_creation import of_entries
from distal_legate.tensor.tensor import Tensor

FORMAT = 1

_KEY = "distal_legate"
_GROUPS = {"symmetric": Symmetric, "antisymmetric": Antisymmetric}
_LEVELS = {"dense": Dense, "compressed": Compressed, "singleton": Singleton, "...": ...}
_METADATA = {".zarray", ".zattrs", ".zgroup", ".zmetadata"}
_CHUNK_NAME = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*))*")


def write(path: Path, tensor: Tensor) -> None:
    with folders.draft_of(path, _check_replaceable) as draft:
        if tensor.format:
            _write_sparse(draft, tensor.contents, tensor.format)
            return
        natural = Tensor(tensor.shape, tensor.dtype, symmetry=tensor.symmetry).arrangement
        orders = list(zip(tensor.arrangement.orders, natural.orders, strict=True))
        if not tensor.symmetry:
            chunks.write(draft, tensor.contents, attributes=_marked("dense"), orders=orders)
            return
        groups = [{"kind": type(x).__name__.lower(), "axes": x.axes} for x in tensor.symmetry]
        _begin_group(draft, _marked("packed", shape=tensor.shape, symmetry=groups))
        chunks.write(draft / "values", tensor.contents, orders=orders)


def read(
    path: Path,
    shape: tuple[int, ...] | None,
    format: Format | None,
    distribution: Distribution | None,
    name: str | None,
) -> Tensor:
    """A checkpoint, or an array or a binsparse group that another program wrote."""
    with together(), _well_formed():
        identity = _identity(folder := folders.current(path))
        root = Node(folder)
        mark = _mark_of(root)
        stored, fields = _opened(root, mark)
        if shape is not None and shape != fields["shape"]:
            raise ValueError(f"it holds a tensor of shape {fields['shape']}, not {shape}.")
    agreement.check_same(f"The checkpoint {path}", (str(path), fields))
    if isinstance(stored, Node):
        result = _read_dense(stored, fields, None if format else distribution, name)
    else:
        with together():
            parts = stored.own_entries()
        described = stored.count, stored.shape, stored.dtype, format or fields["format"]
        result = of_entries(lambda x: x.take_parts(parts), *described, distribution, name)
    with together():
        if _identity(folder) != identity:
            raise ValueError("another program replaced it while it was being read.")
    if format and isinstance(stored, Node):
        return converted(result, format=format, distribution=distribution, name=name)
    return result


def _marked(storage: str, **fields: Any) -> dict[str, Any]:
    return {_KEY: {"format": FORMAT, "storage": storage, **fields}}


def _begin_group(draft: Path, attributes: dict[str, Any]) -> None:
    with together():
        if exchange.rank() == 0:
            make_group(draft, attributes)


def _write_sparse(draft: Path, contents: SparseContents, format: Format) -> None:
    if contents.forest.roots > 1:  # the distribution has cut it into several trees
        whole = SparseContents(Forest.uncut(contents.shape, contents.forest.format), contents.dtype)
        whole.take_parts(contents.own_entries())
        contents = whole
    levels = [repr(level).lower() for level in format.levels]
    mark = _marked("sparse", levels=[*levels, "..."] if format.is_open else levels)
    _begin_group(draft, mark | {"binsparse": binsparse.descriptor_of(contents)})
    binsparse.write_arrays(draft, contents)


def _check_replaceable(folder: Path) -> None:
    """Only a checkpoint is ever deleted, and only if it holds nothing else."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        is_ours = _KEY in (root := Node(folder)).attributes
    except ValueError:
        is_ours = False
    if not is_ours:
        raise FileExistsError(f"{folder} is not a checkpoint. Delete it, or choose another name.")
    if stray := next(_strays_in_array(folder) if root.is_array else _strays_in_group(root), None):
        raise FileExistsError(
            f"{stray} is no part of the checkpoint, and would be deleted with it. Move it out, or "
            "choose another name."
        )


def _strays_in_group(group: Node) -> Iterator[Path]:
    arrays = {"values", *group.attributes.get("binsparse", {}).get("data_types", ())}
    for path in group.folder.iterdir():
        if path.name in arrays and path.is_dir():
            yield from _strays_in_array(path)
        elif path.name not in _METADATA:
            yield path


def _strays_in_array(folder: Path) -> Iterator[Path]:
    """If its metadata is damaged, any name of numbers passes for a chunk's."""
    counts = None
    with suppress(ValueError):
        counts = chunks.counts_of(array) if (array := Node(folder)).is_array else []

    def is_chunk(name: str) -> bool:
        if not _CHUNK_NAME.fullmatch(name):
            return False
        place = list(map(int, name.split(".")))
        return counts is None or (len(place) == len(counts) and all(map(lt, place, counts)))

    for entry in list(os.scandir(folder)):
        if entry.is_dir() or not (entry.name in _METADATA or is_chunk(entry.name)):
            yield Path(entry)


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_ino, status.st_mtime_ns


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise ValueError(f"its attributes are damaged ({error!r}).") from None


def _mark_of(root: Node) -> dict[str, Any] | None:
    if (mark := root.attributes.get(_KEY)) is not None and mark["format"] not in range(
        1, FORMAT + 1
    ):
        raise ValueError(
            f"it has format {mark['format']}, and this version reads formats up to {FORMAT}. "
            "Upgrade distal_legate."
        )
    return mark


def _opened(
    root: Node, mark: dict[str, Any] | None
) -> tuple[Node | binsparse.Stored, dict[str, Any]]:
    """What has the values, and the fields of the tensor."""
    if root.is_array:
        chunks.checked(root, is_ours=mark is not None)
        return root, {"shape": root.shape, "dtype": root.dtype, "symmetry": ()}
    if mark and mark["storage"] == "packed":
        values = chunks.checked(Node(root.folder / "values"), is_ours=True)
        shape = binsparse.checked_shape(mark["shape"])
        groups = [_GROUPS[group["kind"]](*group["axes"]) for group in mark["symmetry"]]
        if values.shape != Tensor(shape, values.dtype, symmetry=groups).arrangement.shape:
            raise ValueError(
                f"its values, of shape {values.shape}, do not fit {shape} and {groups}."
            )
        return values, {"shape": shape, "dtype": values.dtype, "symmetry": groups}
    if not mark and "binsparse" not in root.attributes:
        inside = sorted(one.name for one in root.folder.iterdir() if one.is_dir())
        raise ValueError(f"it is a group, and no tensor. Add one of {inside[:8]} to the path.")
    stored = binsparse.Stored(root, is_ours=mark is not None)
    format = stored.format
    if mark and "..." in mark["levels"]:
        format = Format(*(_LEVELS[level] for level in mark["levels"]))
    if fitted(format, stored.shape) != stored.format:
        raise ValueError(f"its attributes give two formats: {format} and {stored.format}.")
    return stored, {"shape": stored.shape, "count": stored.count, "format": format}


def _read_dense(
    values: Node, fields: dict[str, Any], distribution: Distribution | None, name: str | None
) -> Tensor:
    result, natural = (
        Tensor(**fields, distribution=where, name=name) for where in (distribution, None)
    )
    if distribution is None or result.arrangement.orders == natural.arrangement.orders:
        blocks.fill(result.contents, chunks.reader_of(values))
        return result
    blocks.fill(natural.contents, chunks.reader_of(values))
    return natural.redistribute(distribution)
