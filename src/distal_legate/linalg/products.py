"""The products and diagonals of the `linalg` extension, which work on the last axes."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distal_legate.linalg.operands import operand
from distal_legate.tensor.creation import tensor
from distal_legate.tensor.tensor import Tensor


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The cross products of the vectors of length 3 that lie along an axis."""
    if not (isinstance(x1, Tensor) or isinstance(x2, Tensor)):
        return np.linalg.cross(x1, x2, axis=axis)
    a, b = (operand(x).dense() if isinstance(x, Tensor) else tensor(x) for x in (x1, x2))
    lengths = [x.shape[normalize_axis_index(axis, x.ndim)] for x in (a, b)]
    if lengths != [3, 3]:
        raise ValueError(f"A cross product is of vectors of length 3, not {lengths}.")

    def part(x: Tensor, n: int) -> Any:
        return x[*[slice(None)] * (axis % x.ndim), n % 3, ...]

    parts = [part(a, n + 1) * part(b, n + 2) - part(a, n + 2) * part(b, n + 1) for n in range(3)]
    shape = list(parts[0].shape)
    shape.insert(axis % (len(shape) + 1), 3)
    result = Tensor(tuple(shape), parts[0].dtype)
    for n, values in enumerate(parts):
        part(result, n)[...] = values
    return result
