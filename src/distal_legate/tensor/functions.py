"""Elementwise functions that take tensors and index expressions alike."""

from typing import Any

import numpy as np


def conj(x: Any, /) -> Any:
    """The complex conjugate of a tensor or of an index expression.

    Example:
        >>> dl.conj(dl.tensor([1 + 2j])).tolist()
        [(1-2j)]
    """
    return np.conjugate(x)


def where(condition: Any, if_true: Any, if_false: Any, /) -> Any:
    """Element by element, `if_true` where the condition holds, and else `if_false`.

    Example: `y[i] = dl.where(x[i] > 0, x[i], 0)`.
    """
    return np.where(condition, if_true, if_false)
