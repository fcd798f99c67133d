"""`argmax` and `argmin`: the extreme, and then the least position that has it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distal_legate.arrays.dispatch import array_function
from distal_legate.arrays.joining import concatenate
from distal_legate.arrays.operands import plain, tensors_of
from distal_legate.arrays.positions import BLOCK, POSITION, blocks, positions
from distal_legate.arrays.statistics import reduced
from distal_legate.compiler.graph.eager import is_tiny
from distal_legate.storage.views import c_strides
from distal_legate.tensor.base import at_hand

_NOWHERE = int(np.iinfo(POSITION).max)
#: Rows of this length are worth taking one at a time, even if another axis is longer.
_LONG_ROW = 256
#: NumPy makes one quick pass where we record a dozen operations, so far more counts as tiny.
_FLOPS_PER_ELEMENT = 2


@array_function(np.argmax, gives_number=True)
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The first position of the largest value, or of a NaN. With no axis, it counts in C order."""
    return _position("max", plain(x), axis, keepdims=keepdims)


@array_function(np.argmin, gives_number=True)
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The first position of the smallest value, or of a NaN. With no axis, it counts in C order."""
    return _position("min", plain(x), axis, keepdims=keepdims)


def _position(name: str, x: Any, axis: int | None, *, keepdims: bool) -> Any:
    if not x.ndim:
        return _position(name, x[None], axis, keepdims=False)
    is_small = is_tiny(_FLOPS_PER_ELEMENT * max(x.size, 1)) and not x.signature.base.distribution
    if is_small and (values := at_hand(x)) is not None:
        return tensors_of(getattr(values, f"arg{name}")(axis, keepdims=keepdims))
    if axis is not None:
        axis = normalize_axis_index(axis, x.ndim)
        at = _along(name, x, axis)[1]
        return at if keepdims else at.squeeze(axis)
    # One axis goes first, so that the rest of the work is on a small tensor.
    axis = x.ndim - 1 if x.shape[-1] >= _LONG_ROW else int(np.argmax(x.shape))
    (best, at), steps = _along(name, x, axis), c_strides(x.shape, 1)
    if best.size != 1:
        at = at * steps[axis]
        for other in (other for other, extent in enumerate(best.shape) if extent != 1):
            at = at + positions(x.shape[other], x.ndim - 1 - other) * steps[other]
        at = _first(name, best, at, range(x.ndim))[1]
    return at if keepdims else at.reshape(())


def _along(name: str, x: Any, axis: int) -> tuple[Any, Any]:
    """The extremes and their positions. Both keep the axis, with the extent 1."""
    extent, trailing = x.shape[axis], x.ndim - 1 - axis
    if extent <= BLOCK:
        return _first(name, x, positions(extent, trailing), [axis])
    found = [_along(name, block.of(x, axis), axis + 1) for block in blocks(extent)]
    best, at = (concatenate(parts, axis).squeeze(axis + 1) for parts in zip(*found, strict=True))
    return _first(name, best, at + positions(at.shape[axis], trailing) * BLOCK, [axis])


def _first(name: str, values: Any, places: Any, axes: Sequence[int]) -> tuple[Any, Any]:
    best = reduced(name, values, axes, keepdims=True)
    is_best = (values == best) | np.isnan(values) if values.dtype.kind in "fc" else values == best
    return best, reduced("min", np.where(is_best, places, _NOWHERE), axes, keepdims=True)
