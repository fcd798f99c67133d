"""Stores to and from cuPyNumeric and the other Legate libraries."""

from typing import Any

import numpy as np

from distal_legate.notation.dtypes import DType, storable
from distal_legate.planning.launches import Mode
from distal_legate.runtime import access, config, execution, pool, tasks
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.stores import MAX_DIMENSIONS, Allocation, Store, type_of
from distal_legate.runtime.workarounds import neighbours


class Foreign:
    """The store behind an object that has `__legate_data_interface__`."""

    def __init__(self, source: Any) -> None:
        access.legate()
        pool.has_had_company = True
        self._values: Any = None
        self._is_cupynumerics = type(source).__module__.startswith("cupynumeric.")
        # cuPyNumeric 26.1 aborts if it is asked for the store of a scalar that it has on the host.
        if hasattr(source, "__array__") and source.size <= 1:
            self._values = np.asarray(source)
        else:
            (data,) = source.__legate_data_interface__["data"].values()
            if getattr(data, "nullable", False):
                raise TypeError("A tensor cannot hold an array that has a mask of missing values.")
            self._logical = getattr(data, "data", data)
            if self._logical.has_scalar_storage:  # it is a future, which has no partitions
                self._values = np.array(self._logical.get_physical_store().get_inline_allocation())
        if self._values is None:
            shape, dtype = self._logical.shape, self._logical.type.to_numpy_dtype()
        else:
            shape, dtype = getattr(source, "shape", self._values.shape), self._values.dtype
        self.shape: tuple[int, ...] = tuple(shape)
        self.dtype: DType = storable(dtype)

    def copy_into(self, contents: Contents) -> None:
        if not contents.nbytes:
            return
        if self._values is not None:
            contents.upload(np.broadcast_to(self._values, contents.shape))
            return
        logical = self._logical if self.shape else self._logical.promote(0, 1)
        hardware = config.hardware()
        is_plain = (
            contents.is_untouched and contents.dtype == self.dtype and not logical.transformed
        )
        if self._is_cupynumerics and is_plain and hardware.ranks == 1 and not hardware.gpus:
            self._let_cupynumeric_copy(contents.store(overwritten=True))
            return
        # Cutting it anew may give it a second instance. The account knows only cuPyNumeric's first.
        need = contents.nbytes // hardware.ranks * (2 - self._is_cupynumerics)
        pool.check_room(
            need + contents.unallocated_bytes(), f"Copying an array of shape {self.shape}"
        )
        contents.copy_from(Store(Allocation(logical, size=0), self.shape or (1,)))

    def _let_cupynumeric_copy(self, into: Store) -> None:
        """It cuts the array as it did before, and so makes no second instance."""
        import cupynumeric

        into.allocation.is_scattered = True
        cupynumeric.asarray(into.logical)[...] = cupynumeric.asarray(self._logical)


def is_foreign(value: object) -> bool:
    return hasattr(type(value), "__legate_data_interface__")


def logical_store(contents: Contents, *, is_kept: bool) -> Any:
    """The store itself, in the tensor's own shape. `is_kept`: whether the taker holds on to it."""
    core = access.legate()
    if len(contents.shape) > MAX_DIMENSIONS:
        raise ValueError(
            f"Legate's other libraries take at most {MAX_DIMENSIONS} dimensions, and this tensor "
            f"has shape {contents.shape}. Use .numpy()."
        )
    if not contents.nbytes:
        return core.get_legate_runtime().create_store(type_of(contents.dtype), contents.shape)
    store = contents.store()
    store.allocation.is_shared |= is_kept
    pool.has_had_company |= is_kept
    # Another library would not know that a task had failed, so wait until that is known.
    if store.allocation.is_scattered:  # a visit would fetch the values from the GPUs
        tasks.finish()
        execution.raise_failure(store.health.failure)
    else:
        contents.visit(Mode.READ, lambda tile, lo: None)
    store.allocation.lend(is_written=is_kept)
    return store.logical if contents.shape else store.logical.project(0, 0)


def to_cupynumeric(contents: Contents, *, copy: bool) -> Any:
    """Without `copy`, the array is the store itself."""
    hardware = config.hardware()
    if copy and contents.nbytes and hardware.ranks == 1 and not hardware.gpus:
        # The account then knows where the copy lies.
        source, contents = contents.store(), Contents(contents.shape, contents.dtype, None)
        contents.copy_from(source)
        copy = False
    store = logical_store(contents, is_kept=not copy)
    import cupynumeric

    if not contents.nbytes:
        return cupynumeric.zeros(contents.shape, contents.dtype)
    if not copy:
        neighbours.keep_while_alive(contents, array := cupynumeric.asarray(store))
        return array
    need = contents.nbytes // hardware.ranks
    pool.check_room(need, f"A copy of a tensor of shape {contents.shape}")
    return cupynumeric.asarray(store).copy()
