"""Turns the arguments of array functions into tensors, and makes their results."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from distal_legate.compiler.graph.signatures import signature_of
from distal_legate.notation.dtypes import DType, is_supported, storable
from distal_legate.notation.expression import Expression
from distal_legate.runtime import interop
from distal_legate.tensor.base import holding, new_tensor
from distal_legate.tensor.creation import tensor
from distal_legate.tensor.operators import has_own_meaning
from distal_legate.tensor.sparse import check_dense
from distal_legate.tensor.sparse_arrays import is_sparse_array
from distal_legate.tensor.tensor import Tensor


class DeclinedError(Exception):
    """The call has an operand, a type or an option that only NumPy takes."""


def as_tensor(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, Expression) and x.is_scalar:
        return x.value()
    if not (is_sparse_array(x) or interop.is_foreign(x)):
        is_foreign = not isinstance(x, np.ndarray) and hasattr(x, "__array_function__")
        if is_foreign or has_own_meaning(x):
            raise DeclinedError
        held_type((x := np.asarray(x)).dtype)
    return tensor(x)


def held_type(dtype: DTypeLike) -> DType:
    if not is_supported(np.dtype(dtype)):
        raise DeclinedError
    return storable(dtype)


def plain(x: Any) -> Any:
    """As a dense tensor in its natural order."""
    x = as_tensor(x)
    if x.signature.is_plain:
        return x
    check_dense(x.shape, x)
    return x.dense()


def dense(x: Any) -> Any:
    """As a tensor that is not sparse. A number stays one."""
    if isinstance(x, int | float | complex | np.number | np.bool_):
        return x
    return plain(x) if (x := as_tensor(x)).format else x


def blank(shape: tuple[int, ...], dtype: DType, like: Any = None) -> Any:
    """A result for operations to write. It lives where a tensor of its shape does, if given."""
    is_alike = like is not None and like.shape == shape and like.signature.is_plain
    return new_tensor(signature_of(shape, dtype, like.distribution if is_alike else None))


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The key that has this part on one axis."""
    return (*[slice(None)] * axis, part)


def tensors_of(result: Any) -> Any:
    """NumPy's result, with tensors for the arrays that can be tensors."""
    if type(result) in (list, tuple):
        return type(result)(map(tensors_of, result))
    if isinstance(result, tuple):
        return type(result)(*map(tensors_of, result))
    if type(result) not in (np.ndarray, int, bool) and not isinstance(result, np.generic):
        return result
    if not is_supported((array := np.asarray(result)).dtype):
        return result
    is_new = array.flags.owndata and array.flags.writeable and array.dtype.isnative
    return holding(array) if is_new and array.nbytes <= 1 << 16 else tensor(array)
