"""Between the types that tensors hold and those that the kernels compute in."""

import numpy as np

from distal_legate.leaves.dense.product import Labelled, as_element, multiply
from distal_legate.notation.dtypes import Array, DType, working_dtype

#: Up to this many elements, NumPy is done before a kernel would have been looked up.
_SMALL = 4096


def unbroadcast(values: Array) -> Array:
    """With an extent of 1 on the axes along which the values only repeat."""
    return values[(*(slice(None if stride else 1) for stride in values.strides), ...)]


def converted(values: Array, dtype: DType, conjugate: bool) -> Array:
    """Rounded to `dtype` and held in its working type. Broadcast axes are not spelled out."""
    stored = unbroadcast(values)
    with np.errstate(all="ignore"):
        stored = stored.astype(dtype, copy=False).astype(working_dtype(dtype), copy=False)
    return np.broadcast_to(np.conj(stored) if conjugate else stored, values.shape)


def accumulate(out: Array, values: Array | None, beta: complex) -> None:
    """`out = beta * out + values`, converting the values to the type of `out`."""
    if values is None and beta == 1:
        return
    if values is not None and values.dtype == out.dtype != np.float16 and out.size > _SMALL:
        axes = tuple(range(out.ndim))
        multiply(Labelled(out, axes), [Labelled(values, axes)], 1, beta)
        return
    with np.errstate(all="ignore"):
        if beta == 0:
            np.copyto(out, 0 if values is None else values, "unsafe")
            return
        if beta != 1:
            np.multiply(out, as_element(beta, out.dtype), out, casting="unsafe")
        if values is not None:
            # Integers of mixed sign would otherwise be added as floats.
            addend = values.astype(out.dtype) if out.dtype.kind in "biu" else values
            np.add(out, addend, out, casting="unsafe")
