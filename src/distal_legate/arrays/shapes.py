"""Functions that give views. NumPy's own works each out, on an array whose elements are empty."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distal_legate.arrays.dispatch import Function, array_function
from distal_legate.arrays.operands import DeclinedError, along, as_tensor
from distal_legate.einsum import transpose
from distal_legate.notation.dtypes import Array
from distal_legate.tensor import views
from distal_legate.tensor.elementwise import broadcast_shape


def rearranged(x: Any, change: Callable[[Array], Array]) -> Any:
    """The view that this function would give of an array."""
    return views.viewed(as_tensor(x), change)


def _view(original: Any) -> Function:
    def function(x: Any, /, *args: Any, **keywords: Any) -> Any:
        return rearranged(x, lambda array: original(array, *args, **keywords))

    return array_function(original)(_named(function, original))


def _permutation(*originals: Function) -> Function:
    """As a transposition, which keeps a tensor sparse or packed."""

    def function(x: Any, /, *args: Any, **keywords: Any) -> Any:
        x = as_tensor(x)
        numbered = np.lib.stride_tricks.as_strided(np.empty(0), (0,) * x.ndim, range(x.ndim))
        return transpose(x, originals[0](numbered, *args, **keywords).strides)

    return array_function(*originals)(_named(function, originals[0]))


def _named(function: Function, original: Function) -> Function:
    function.__name__ = function.__qualname__ = original.__name__
    function.__doc__ = f"As `numpy.{original.__name__}`. It gives a view."
    function.__wrapped__ = original  # type: ignore[attr-defined]
    return function


broadcast_to, diagonal, expand_dims = map(_view, (np.broadcast_to, np.diagonal, np.expand_dims))
flip, fliplr, flipud, rot90, squeeze = map(
    _view, (np.flip, np.fliplr, np.flipud, np.rot90, np.squeeze)
)
moveaxis, swapaxes = _permutation(np.moveaxis), _permutation(np.swapaxes)
matrix_transpose = _permutation(np.matrix_transpose)


def permute_dims(x: Any, /, axes: Any) -> Any:
    """With the axes in this order, as a view."""
    return transpose(x, axes)


@array_function(np.reshape)
def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    """The same elements in another shape. It is a view wherever NumPy's is, unless `copy`."""
    x = as_tensor(x)
    if order == "F":
        return reshape(x.T, np.atleast_1d(shape)[::-1].tolist(), copy=copy).T
    if order not in ("C", None):
        raise DeclinedError
    result = views.reshaped(x, shape)
    if result.is_indirect or not result.signature.is_plain:
        return result.copy() if copy else result
    is_view = result.variable is x.variable
    if copy is False and not is_view:
        raise ValueError(f"{x} cannot take the shape {result.shape} without a copy.")
    return views.reshaped(x.copy(), shape) if copy and is_view else result


@array_function(np.ravel)
def ravel(x: Any, /, order: str = "C") -> Any:
    """As a vector. It is a view if the elements lie evenly."""
    if order not in ("C", "F"):
        raise DeclinedError
    return x if (x := as_tensor(x)).ndim == 1 else reshape(x, -1, order)


@array_function(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    """Views that all have one shape."""
    tensors = list(map(as_tensor, arrays))
    shape = broadcast_shape([(), *(x.shape for x in tensors)])
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in tensors)


@array_function(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    """A view for each position along an axis."""
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(part_along(x, axis, at) for at in range(x.shape[axis]))


def part_along(x: Any, axis: int, part: int | slice) -> Any:
    return rearranged(x, lambda array: array[(*along(axis, part), ...)])


def _at_least(original: Any) -> Function:
    def function(*arrays: Any) -> Any:
        tensors = map(as_tensor, arrays)
        found = [x if x.ndim >= original(0).ndim else rearranged(x, original) for x in tensors]
        return found[0] if len(found) == 1 else tuple(found)

    return array_function(original)(_named(function, original))


atleast_1d, atleast_2d = map(_at_least, (np.atleast_1d, np.atleast_2d))


@array_function(np.array_split)
def array_split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Views of the parts between these positions of an axis, or of this many even parts."""
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim)
    if np.ndim(indices_or_sections):
        ends = np.asarray(indices_or_sections).tolist()
    else:
        parts = np.array_split(np.empty(x.shape[axis], np.dtype([])), indices_or_sections)
        ends = np.cumsum([len(part) for part in parts[:-1]], dtype=int).tolist()
    return [part_along(x, axis, part) for part in map(slice, [0, *ends], [*ends, None])]


@array_function(np.split)
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """As `array_split`, but a number of parts must divide the extent."""
    parts = array_split(x, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"Axis {axis} of {x} has no {indices_or_sections} equal parts.")
    return parts
