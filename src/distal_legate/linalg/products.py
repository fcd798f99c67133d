"""The products and diagonals of the `linalg` extension, which work on the last axes."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distal_legate.arrays import joining, products, shapes
from distal_legate.arrays.operands import as_tensor
from distal_legate.tensor.tensor import Tensor


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The cross products of the vectors of length 3 that lie along an axis.

    Example:
        >>> dl.linalg.cross(dl.tensor([1, 0, 0]), dl.tensor([0, 1, 0])).numpy()
        array([0, 0, 1])
    """
    if not _has_tensor(x1, x2):
        return np.linalg.cross(x1, x2, axis=axis)
    a, b = (shapes.unstack(as_tensor(x), axis=axis) for x in (x1, x2))
    if (len(a), len(b)) != (3, 3):
        raise ValueError(f"A cross product is of vectors of length 3, not {len(a)} and {len(b)}.")
    return joining.stack([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], axis)


def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """The diagonal of each matrix, or the one that is `offset` above it.

    Example:
        >>> dl.linalg.diagonal(dl.tensor([[1, 2], [3, 4]]), offset=1).numpy()
        array([2])
    """
    return np.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Any:
    """The sum of each matrix's diagonal, or of the one that is `offset` above it.

    Example:
        >>> dl.linalg.trace(dl.ones((2, 3, 3))).numpy()
        array([3., 3.])
    """
    return (products.trace if _has_tensor(x) else np.trace)(x, offset, -2, -1, dtype)


def matrix_transpose(x: Any, /) -> Any:
    """The transpose of each matrix.

    Example:
        >>> dl.linalg.matrix_transpose(dl.zeros((5, 2, 3))).shape
        (5, 3, 2)
    """
    return np.matrix_transpose(x)


def outer(x1: Any, x2: Any, /) -> Any:
    """The matrix of all products of the elements of two vectors.

    Example:
        >>> dl.linalg.outer(dl.ones(2), dl.ones(3)).shape
        (2, 3)
    """
    if (np.ndim(x1), np.ndim(x2)) != (1, 1):
        raise ValueError(f"outer takes vectors, and not shapes {np.shape(x1)} and {np.shape(x2)}.")
    return np.expand_dims(x1, 1) * x2  # a contraction would lose the sign of a zero


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The sum of `conj(x1) * x2` along an axis. The other axes broadcast.

    Example:
        >>> dl.linalg.vecdot(dl.ones((2, 3)), dl.ones(3)).numpy()
        array([3., 3.])
    """
    function: Any = products.vecdot if _has_tensor(x1, x2) else np.vecdot
    return function(x1, x2, axis=axis)


def _has_tensor(*operands: Any) -> bool:
    return any(isinstance(x, Tensor) for x in operands)
