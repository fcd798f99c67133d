"""Projects a tensor onto a symmetry."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from distal_legate.notation.index import Index
from distal_legate.notation.symmetry import (
    Antisymmetric,
    Group,
    Symmetric,
    checked_symmetry,
    images,
    symmetry_as,
)
from distal_legate.tensor.creation import tensor
from distal_legate.tensor.tensor import Tensor


def symmetrize(values: Any, *axes: Any) -> Tensor:
    """The mean over all orders of these dimensions, by default all, as a packed tensor.

    Several groups are given as tuples: `symmetrize(T, (0, 1), (2, 3))`.

    Example:
        >>> dl.symmetrize([[1.0, 2.0], [4.0, 5.0]]).tolist()
        [[1.0, 3.0], [3.0, 5.0]]
    """
    return _projected(values, Symmetric, axes)


def antisymmetrize(values: Any, *axes: Any) -> Tensor:
    """The antisymmetric part of a tensor or an array, as a packed tensor.

    It takes the arguments of `symmetrize`, and subtracts the odd orders of the dimensions.

    Example:
        >>> dl.antisymmetrize([[1.0, 2.0], [4.0, 5.0]]).tolist()
        [[0.0, -1.0], [1.0, 0.0]]
    """
    return _projected(values, Antisymmetric, axes)


def _projected(values: Any, kind: type[Group], axes: tuple[Any, ...]) -> Tensor:
    source = values if isinstance(values, Tensor) else tensor(values)
    given = axes if axes and all(map(np.iterable, axes)) else [axes or range(source.ndim)]
    dtype = source.dtype if source.dtype.kind in "fc" else np.dtype(np.float64)
    groups = checked_symmetry([kind(*group) for group in given], source.shape, dtype)
    taken = {axis for group in groups for axis in group.axes}
    inherited = symmetry_as(source.symmetry, source.dtype, dtype)
    rests = ((type(g), set(g.axes) - taken) for g in inherited)
    kept = [same(*rest) for same, rest in rests if len(rest) > 1]
    result = Tensor(source.shape, dtype, source.distribution, symmetry=[*groups, *kept])
    indices = [Index(f"i{axis}") for axis in range(source.ndim)]
    orders = images(groups, source.ndim)
    parts = (
        (1 / len(orders) * source[tuple(indices[n] for n in order)], sign) for order, sign in orders
    )
    result[tuple(indices)] = reduce(operator.add, (x if sign > 0 else -x for x, sign in parts))
    return result
