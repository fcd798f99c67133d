"""Arrays that are known by their addresses alone, so that work on them can be recorded."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from distal_legate.notation.dtypes import Array, DType
from distal_legate.storage.views import c_strides


class Located(NamedTuple):
    """It slices and transposes as an array does."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    @classmethod
    def contiguous(cls, address: int, shape: Sequence[int], dtype: DType) -> "Located":
        return cls(address, tuple(shape), c_strides(shape, dtype.itemsize), dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def transpose(self, order: Sequence[int]) -> "Located":
        shape, strides = (tuple(x[axis] for axis in order) for x in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def __getitem__(self, key: Any) -> "Located":  # type: ignore[override]
        """A number or a slice for every axis, and then perhaps an ellipsis."""
        address, shape, strides = self.address, [], []
        for part, extent, stride in zip(key, self.shape, self.strides, strict=False):
            taken = range(extent)[part]
            if isinstance(taken, range):
                shape.append(len(taken))
                strides.append(stride * taken.step)
                taken = taken.start
            address += taken * stride
        return Located(address, tuple(shape), tuple(strides), self.dtype)

    def array_at(self, address: int) -> Array:
        """The array itself, given its real address. Whoever owns the memory must keep it."""
        interface = {
            "data": (address, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))
