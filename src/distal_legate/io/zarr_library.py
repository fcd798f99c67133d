"""The zarr package, as one interface to its two lines. Legate 26.1 requires version 2.

Version 3 works through threads, which a forked child lacks and an exit handler cannot use. So its
coroutines run here on a loop of our own, in the calling thread.
"""

import json
from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import Array, DType

with suppress(RuntimeError):  # zarr needs this module, which an exit handler cannot import
    import concurrent.futures.thread  # noqa: F401

#: At level 0 it compresses nothing. It adds a checksum, and every reader of Zarr knows it.
_COMPRESSOR = {"id": "zlib", "level": 0}


class Node:
    """An array or a group that is on the disk. Faults of its contents are `ValueError`."""

    def __init__(self, folder: Path, mode: str = "r") -> None:
        import zarr  # slow to import, and seldom needed

        self.folder = folder
        if not any((folder / name).exists() for name in (".zarray", ".zgroup")):
            if not (folder / "zarr.json").exists():
                raise ValueError(f"{folder.name} has no .zarray, .zgroup or zarr.json.")
            if _is_version_2():
                raise ValueError(
                    f"it has Zarr's format 3, which needs zarr 3, and {zarr.__version__} is "
                    "installed. Save it with zarr_format=2."
                )
        with _faults(f"the metadata of {folder.name}"):
            _refuse_pickles(folder)
            if _is_version_2():
                self._own = zarr.open(zarr.DirectoryStore(folder), mode)
            else:
                store = zarr.storage.LocalStore(folder, read_only=mode == "r")
                with zarr.config.set({"array.write_empty_chunks": True}):
                    self._own = _awaited(zarr.api.asynchronous.open(store=store, mode=mode))
            self.attributes: dict[str, Any] = dict(self._own.attrs)
        self.is_array = hasattr(self._own, "shape")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._own.shape)

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(self._own.chunks)

    @property
    def dtype(self) -> DType:
        return np.dtype(self._own.dtype)

    @property
    def has_fill_value(self) -> bool:
        return (self._own if _is_version_2() else self._own.metadata).fill_value is not None

    def __getitem__(self, box: tuple[slice, ...]) -> Array:
        box = box[: len(self.shape)]
        with _faults(f"a chunk of {self.folder.name} from {[along.start for along in box]}"):
            return np.asarray(
                self._own[box] if _is_version_2() else _awaited(self._own.getitem(box))
            )

    def __setitem__(self, box: tuple[slice, ...], values: Array) -> None:
        if not self.shape:
            box, values = (), values.reshape(())
        if _is_version_2():
            self._own[box] = values
        else:
            _awaited(self._own.setitem(box, values))


def make_group(folder: Path, attributes: dict[str, Any]) -> None:
    import zarr

    if _is_version_2():
        zarr.group(zarr.DirectoryStore(folder)).attrs.put(attributes)
    else:
        store, create = zarr.storage.LocalStore(folder), zarr.api.asynchronous.create_group
        _awaited(create(store=store, zarr_format=2, attributes=attributes))


def make_array(
    folder: Path,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: DType,
    attributes: dict[str, Any],
) -> None:
    """With no chunk yet, and no fill value to stand in for one."""
    import numcodecs
    import zarr

    codec = numcodecs.get_codec(_COMPRESSOR)
    fields = {"shape": shape, "chunks": chunks, "dtype": dtype, "fill_value": None, "order": "C"}
    if _is_version_2():
        store = zarr.DirectoryStore(folder)
        zarr.create(store=store, compressor=codec, **fields).attrs.put(attributes)
    else:
        store, create = zarr.storage.LocalStore(folder), zarr.api.asynchronous.create_array
        _awaited(create(store, compressors=codec, zarr_format=2, attributes=attributes, **fields))


def _is_version_2() -> bool:
    import zarr

    return bool(zarr.__version__.startswith("2."))


def _refuse_pickles(folder: Path) -> None:
    if (file := folder / ".zarray").exists():
        fields = json.loads(file.read_bytes())
        codecs = [fields.get("compressor"), *(fields.get("filters") or ())]
        if any(codec and codec.get("id") == "pickle" for codec in codecs):
            raise ValueError("its chunks are pickles, and reading one could run any code")


@contextmanager
def _faults(what: str) -> Iterator[None]:
    """Each codec has exceptions of its own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise ValueError(f"{what} is truncated, damaged or not supported ({error}).") from None


def _awaited(work: Coroutine[Any, Any, Any]) -> Any:
    import asyncio
    from concurrent.futures import Future, ThreadPoolExecutor

    class InThisThread(ThreadPoolExecutor):
        def submit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
            done = Future[Any]()
            done.set_result(function(*args, **keywords))
            return done

    def run() -> Any:
        with closing(asyncio.new_event_loop()) as loop:
            loop.set_default_executor(InThisThread())
            return loop.run_until_complete(work)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook, and a thread can run only one
        with ThreadPoolExecutor(1) as other:
            return other.submit(run).result()
    return run()
