"""Between the types that tensors hold and those that the kernels compute in."""

import numpy as np

from distal_legate.notation.dtypes import Array, DType, working_dtype


def unbroadcast(values: Array) -> Array:
    """With an extent of 1 on the axes along which the values only repeat."""
    return values[(*(slice(None if stride else 1) for stride in values.strides), ...)]


def converted(values: Array, dtype: DType, conjugate: bool) -> Array:
    """Rounded to `dtype` and held in its working type. Broadcast axes are not spelled out."""
    stored = unbroadcast(values)
    with np.errstate(all="ignore"):
        stored = stored.astype(dtype, copy=False).astype(working_dtype(dtype), copy=False)
    return np.broadcast_to(np.conj(stored) if conjugate else stored, values.shape)
