"""The element types that a Legate store can hold."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 float32 float64 complex64 complex128"
)
_SUPPORTED = frozenset(np.dtype(name) for name in _NAMES.split())


def is_supported(dtype: DType) -> bool:
    """Whether a store can hold these values, in whichever byte order they come."""
    return dtype.kind in "biufc" and dtype.newbyteorder("=") in _SUPPORTED


def working_dtype(dtype: DType) -> DType:
    """Halves are computed in single precision, as NumPy does."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def storable(dtype: DTypeLike) -> DType:
    """The native form of `dtype`, or a TypeError if a store cannot hold it."""
    wanted = np.dtype(dtype)
    if not is_supported(wanted):
        raise TypeError(f"A tensor cannot hold {wanted}. It can hold: {', '.join(_NAMES.split())}.")
    return np.dtype(wanted.name)


def element(number: complex, dtype: DType) -> Array:
    """A number as an array with no axes. Integers wrap, as the products of an integer tensor do."""
    if dtype.char in "dD":
        return np.array(number, dtype)
    if dtype.kind in "iu" and isinstance(number, int):
        return np.array(number % 2**64, np.uint64).astype(dtype)
    with np.errstate(all="ignore"):
        return np.array(number, dtype)


def given_dtype(value: object, array: Array, target: DType) -> DType:
    """The type of `array`, made from `value`. Python's integers have a kind but no size."""
    is_weak = not isinstance(value, np.ndarray | np.generic) and array.dtype.kind in "iu"
    if is_weak and target.kind == "b" and np.isin(array, (0, 1)).all():
        return target
    return np.result_type(0, target) if is_weak else array.dtype
