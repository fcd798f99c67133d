"""The value that a reduction starts from."""

from typing import Any

import numpy as np

from distal_legate.notation.dtypes import DType


def identity_of(operator: np.ufunc, dtype: DType) -> Any:
    """The element that add, multiply, minimum or maximum combines with any other to give that."""
    if operator.identity is not None:
        return dtype.type(operator.identity)
    is_greatest = operator is np.minimum
    if dtype.kind == "b":
        return np.bool_(is_greatest)
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max if is_greatest else np.iinfo(dtype).min)
    end = np.inf if is_greatest else -np.inf
    return dtype.type(complex(end, end) if dtype.kind == "c" else end)
