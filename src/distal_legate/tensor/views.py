"""Makes views. NumPy works out their strides, on an array whose elements are empty.

Those of sparse, packed and cyclic tensors are left to `indirect`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.compiler.graph.signatures import Signature, view_signature
from distal_legate.leaves.dense.records import address
from distal_legate.notation.dtypes import Array
from distal_legate.storage.views import View, c_strides, diagonal_of
from distal_legate.tensor.base import CLASSES, Base

_NOTHING = np.empty(1, np.dtype([]))
_BASIC = (slice, int, np.integer, type(None), type(Ellipsis))


def viewed(tensor: Base, change: Callable[[Array], Array]) -> Any:
    """The view that this function would give of an array."""
    if tensor.is_indirect or not tensor.signature.is_plain:
        return CLASSES["indirect"].viewed(tensor, change)
    own, stand_in, start = _stand_in(tensor.signature)
    new = change(stand_in)
    if not new.size:
        return _with(tensor, View.whole(new.shape, own.dtype))
    axes = zip(new.shape, new.strides, c_strides(new.shape, own.dtype.itemsize), strict=True)
    strides = tuple([usual if extent == 1 else stride for extent, stride, usual in axes])
    return _with(tensor, View(new.shape, strides, own.offset + address(new) - start, own.dtype))


def is_basic(key: tuple[Any, ...]) -> bool:
    return all(isinstance(part, _BASIC) and type(part) is not bool for part in key)


def indexed(tensor: Base, key: tuple[Any, ...]) -> Any:
    """By a basic key. Unlike NumPy's, a single element is a view too."""
    return viewed(tensor, lambda x: x[key if Ellipsis in key else (*key, ...)])


def relabelled(tensor: Base, columns: Sequence[int]) -> Any:
    """Each axis goes to its column. Axes that share one give their diagonal."""
    return viewed(
        tensor,
        lambda x: (
            diagonal_of(x, columns)
            if len({*columns}) < len(columns)
            else x.transpose(sorted(range(x.ndim), key=columns.__getitem__))
        ),
    )


def reshaped(tensor: Any, shape: Any) -> Any:
    """A view if NumPy's would be one, and else a view of a copy."""
    if tensor.is_indirect or not tensor.signature.is_plain:
        return CLASSES["indirect"].reshaped(tensor, shape)
    stand_in = _stand_in(tensor.signature)[1]
    shape = stand_in.reshape(shape).shape
    try:
        stand_in.reshape(shape, copy=False)
    except ValueError:
        tensor = tensor.copy()
    return viewed(tensor, lambda x: x.reshape(shape, copy=False))


def part_of(tensor: Base, *, is_imaginary: bool) -> Any:
    """The real or the imaginary part of complex values."""
    if tensor.is_indirect or not tensor.signature.is_plain:
        return CLASSES["indirect"].part_of(tensor, is_imaginary=is_imaginary)
    own, half = _stand_in(tensor.signature)[0], np.finfo(tensor.dtype).dtype
    offset = own.offset + half.itemsize if is_imaginary and own.size else own.offset
    return _with(tensor, own._replace(offset=offset, dtype=half))


@lru_cache(maxsize=1024)
def _stand_in(signature: Signature) -> tuple[View, Array, int]:
    own = signature.view or View.whole(signature.shape, signature.dtype)
    array = np.lib.stride_tricks.as_strided(_NOTHING, own.shape, own.strides)
    return own, array, address(array)


def _with(tensor: Base, view: View) -> Any:
    result = object.__new__(CLASSES["view"])
    result.variable, result.name = tensor.variable, tensor.name
    result.signature = view_signature(tensor.variable.signature, view)
    if not tensor.is_writable or 0 in view.strides:
        result.is_writable = False
    return result
