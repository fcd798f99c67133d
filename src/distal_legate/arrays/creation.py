"""Tensors of constants, ranges and patterns. They are recorded, so they may never be stored."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distal_legate.arrays.datatypes import astype
from distal_legate.arrays.dispatch import Function, array_function
from distal_legate.arrays.joining import concatenate
from distal_legate.arrays.operands import as_tensor, held_type, plain, tensors_of
from distal_legate.arrays.positions import BLOCK, of_positions, positions
from distal_legate.arrays.shapes import broadcast_arrays, diagonal, ravel, rearranged
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import storable
from distal_legate.notation.expression import as_expression
from distal_legate.notation.symmetry import Groups
from distal_legate.tensor import statements
from distal_legate.tensor.base import check_device, new_tensor
from distal_legate.tensor.creation import as_shape, tensor, zeros
from distal_legate.tensor.sparse import check_dense
from distal_legate.tensor.tensor import Tensor

empty = zeros


def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> Any:
    """A tensor of these values. A tensor that has the type is returned itself, unless `copy`."""
    check_device(device)
    is_same = isinstance(obj, Tensor) and (dtype is None or obj.dtype == dtype)
    if copy is False and not is_same:
        raise ValueError("Only a tensor, in its own type, can be taken without a copy.")
    if isinstance(obj, Tensor):
        return astype(obj, obj.dtype if dtype is None else storable(dtype), copy=bool(copy))
    if isinstance(obj, list | tuple) and _holds_tensors(obj):
        return concatenate([asarray(x, dtype)[None] for x in obj])
    return tensor(obj, dtype)


def _holds_tensors(items: Any) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, Tensor) for kind in kinds):
        return True
    return bool(kinds & {list, tuple}) and any(
        _holds_tensors(x) for x in items if type(x) in (list, tuple)
    )


def array(obj: Any, /, dtype: DTypeLike | None = None, *, copy: bool | None = True) -> Any:
    """As `asarray`, but by default a copy."""
    return asarray(obj, dtype, copy=copy)


@array_function(np.copy)
def copy(x: Any, /) -> Any:
    """A tensor with its own values."""
    return as_tensor(x).copy()


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Any:
    """A tensor of another library's array on the CPU. It is a copy, unless that is a tensor."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    if copy is False:
        raise BufferError("A tensor cannot share another library's memory.")
    return asarray(np.from_dlpack(x), device=device)


def full(
    shape: Any,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    distribution: Distribution | None = None,
    name: str | None = None,
    symmetry: Groups = None,
) -> Any:
    """A tensor with this value everywhere. An array or a tensor is broadcast."""
    value = fill_value if isinstance(fill_value, Tensor) else np.asarray(fill_value)
    dtype = storable(value.dtype if dtype is None else dtype)
    model = zeros(
        shape, dtype, distribution=distribution, name=name, symmetry=symmetry, device=device
    )
    if isinstance(value, Tensor) or value.ndim or symmetry:
        model[...] = asarray(fill_value, dtype)
        return model
    result = new_tensor(model.signature)
    result.name = name
    number = np.full((), fill_value, dtype).item()
    statements.assign(statements.whole(result), as_expression(number), dtype)
    return result


def ones(
    shape: Any, dtype: DTypeLike | None = None, *, device: str | None = None, **placing: Any
) -> Any:
    """A tensor of ones. It takes the `distribution`, `name` and `symmetry` of `full`."""
    return full(shape, 1, np.dtype(dtype), device=device, **placing)


def _like(x: Any, dtype: DTypeLike | None, shape: Any) -> dict[str, Any]:
    shape = x.shape if shape is None else as_shape(shape)
    return {
        "shape": shape,
        "dtype": x.dtype if dtype is None else held_type(dtype),
        "distribution": x.distribution if len(shape) == x.ndim else None,
    }


@array_function(np.zeros_like, np.empty_like)
def zeros_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Any = None, device: str | None = None
) -> Any:
    """Zeros with a tensor's shape, type, distribution and format, but not its symmetry."""
    x = as_tensor(x)
    return zeros(
        **_like(x, dtype, shape), format=x.format if shape is None else None, device=device
    )


empty_like = zeros_like


@array_function(np.full_like)
def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    *,
    shape: Any = None,
    device: str | None = None,
) -> Any:
    """A dense tensor of one value, with a tensor's shape, type and distribution."""
    like = _like(x := as_tensor(x), dtype, shape)
    check_dense(like["shape"], x)
    like |= {"distribution": None} if x.format else {}
    return full(fill_value=fill_value, device=device, **like)


@array_function(np.ones_like)
def ones_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Any = None, device: str | None = None
) -> Any:
    """A dense tensor of ones, with a tensor's shape, type and distribution."""
    return full_like(x, 1, dtype, shape=shape, device=device)


def _placed(x: Any, dtype: DTypeLike, device: str | None, placing: dict[str, Any]) -> Any:
    check_device(device)
    x = astype(x, storable(dtype), copy=False)
    return tensor(x, **placing) if placing else x


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    **placing: Any,
) -> Any:
    """Evenly spaced values up to, and without, `stop`. It takes `distribution` and `name` too."""
    ends = (0, start) if stop is None else (start, stop)
    start, stop, step = given = [
        x.item() if isinstance(x, Tensor | np.generic) else x for x in (*ends, step)
    ]
    dtype = storable(np.result_type(*map(type, given), int) if dtype is None else dtype)
    are_whole = all(isinstance(x, int) for x in given)
    count = -((start - stop) // step) if are_whole else math.ceil((stop - start) / step)
    if count <= BLOCK or dtype.kind == "b":
        return _placed(tensors_of(np.arange(start, stop, step, dtype)), dtype, device, placing)
    zeros(count, dtype)  # it refuses a size that no tensor has
    # As in NumPy, the step is the difference of the first two values, in their type.
    first, second = np.array([start, start + step], dtype).tolist()
    result = of_positions(lambda at: at * (second - first) + first, count, dtype)
    return _placed(result, dtype, device, placing)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    **placing: Any,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`. It takes `distribution` and `name` too."""
    ends = [np.asarray(x) if isinstance(x, Tensor) else x for x in (start, stop)]
    if operator.index(num) <= BLOCK or any(map(np.ndim, ends)):
        values = np.linspace(ends[0], ends[1], num, endpoint, dtype=dtype)
        return _placed(tensors_of(values), values.dtype, device, placing)
    first, last = (pair := np.linspace(ends[0], ends[1], 2)).tolist()
    step = (last - first) / (num - 1 if endpoint else num)
    result = of_positions(lambda at: at * step + first, num, pair.dtype)
    if endpoint:
        result[-1] = last
    dtype = np.dtype(pair.dtype if dtype is None else dtype)
    return _placed(np.floor(result) if dtype.kind in "iu" else result, dtype, device, placing)


def _compared(comparison: Function, rows: int, columns: int, k: int) -> Any:
    """Of each element's column, and its row plus k."""
    rows, columns = zeros((rows, columns), bool).shape
    k = max(-rows, min(operator.index(k), columns))
    return comparison(positions(columns), positions(rows, 1) + k)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    **placing: Any,
) -> Any:
    """Ones on the diagonal `k` above the main one. It takes `distribution` and `name` too."""
    return _placed(
        _compared(np.equal, N, N if M is None else M, k), np.dtype(dtype), device, placing
    )


def identity(n: int, dtype: DTypeLike | None = None) -> Any:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def _masked(x: Any, comparison: Function, k: int) -> Any:
    if not (x := plain(x)).ndim:
        raise ValueError(f"{x} has no triangles.")
    rows, columns = (*x.shape, *x.shape)[-2:]
    return np.where(_compared(comparison, rows, columns, k), x, x.dtype.type(0))


@array_function(np.tril)
def tril(x: Any, /, k: int = 0) -> Any:
    """With zeros above the diagonal that is `k` above the main one."""
    return _masked(x, np.less_equal, k)


@array_function(np.triu)
def triu(x: Any, /, k: int = 0) -> Any:
    """With zeros below the diagonal that is `k` above the main one."""
    return _masked(x, np.greater_equal, k)


@array_function(np.diag)
def diag(x: Any, /, k: int = 0) -> Any:
    """A matrix's diagonal, as a view, or the matrix that has a vector on this diagonal."""
    if (x := as_tensor(x)).ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not {x}.")
    check_dense((x.size + abs(k),) * 2, x)
    by_row = concatenate([x, zeros(abs(k), x.dtype)][:: 1 if k > 0 else -1]) if k else plain(x)
    return _masked(
        rearranged(by_row, lambda v: np.broadcast_to(v[:, None], v.shape * 2)), np.equal, k
    )


@array_function(np.meshgrid)
def meshgrid(
    *arrays: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    """For each vector, a tensor that has its values along one axis of their common grid."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing is "xy" or "ij", not {indexing!r}.')
    axes = list(range(len(arrays)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    keys = (tuple(slice(None) if at == axis else None for at in range(len(axes))) for axis in axes)
    grids = tuple(ravel(plain(x))[key] for x, key in zip(arrays, keys, strict=True))
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(x.copy() for x in grids) if copy else grids
