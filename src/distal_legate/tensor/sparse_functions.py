"""NumPy's ufuncs on sparse tensors."""

from typing import Any

import numpy as np

from distal_legate.notation.formats import economical
from distal_legate.runtime.sparse import Vector
from distal_legate.tensor import sparse_arrays
from distal_legate.tensor.base import CLASSES, Base
from distal_legate.tensor.elementwise import broadcast_shape, elementwise
from distal_legate.tensor.operators import OVERRIDES
from distal_legate.tensor.tensor import Tensor

_IN_INDEX_NOTATION = (np.add, np.subtract, np.multiply, np.negative, np.positive, np.conjugate)


def applied(function: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
    """Sums and products, and whatever maps zero to zero. Anything else would be dense."""
    (out,) = keywords.pop("out", (None,))[:1]
    given = [CLASSES["sparse"].of(x) if sparse_arrays.is_sparse_array(x) else x for x in inputs]
    if method == "__call__" and not keywords and function.nout == 1:
        if function in OVERRIDES:
            return OVERRIDES[function](*given, out=out)
        # As in SciPy, a zero that is not stored stays one whatever it is divided by.
        is_scaled = function is np.divide and not _is_sparse(given[1])
        if (is_scaled or function in _IN_INDEX_NOTATION) and isinstance(out, Tensor | None):
            into = _result_of(function, given) if out is None else out
            if elementwise(function, tuple(given), into) is not None:
                return into
        if (result := _mapped(function, given)) is not None:
            if out is not None:
                out[...] = result
            return result if out is None else out
    raise unsupported(function)


def unsupported(function: Any) -> TypeError:
    return TypeError(
        f"NumPy's {function.__name__} is not supported with these arguments, since it would work "
        "on a sparse tensor's dense form. Use the tensor's .scipy() or .numpy()."
    )


def _shaped(x: Any) -> Any:
    return x if hasattr(x, "dtype") else np.asarray(x)


def _result_of(function: np.ufunc, inputs: list[Any]) -> Any:
    """As in SciPy, a sum with anything dense is dense."""
    shape = broadcast_shape([_shaped(x).shape for x in inputs])
    dtype = function(
        *(x if np.isscalar(x) else np.empty(0, _shaped(x).dtype) for x in inputs)
    ).dtype
    sparse = [x for x in inputs if _is_sparse(x)]
    if not sparse or (len(sparse) < len(inputs) and function not in (np.multiply, np.divide)):
        return Tensor(shape, dtype)
    alike = next((x for x in sparse if x.shape == shape), None)
    if alike is None:
        return CLASSES["sparse"](shape, dtype, economical(shape, sparse[0].nnz))
    return CLASSES["sparse"](shape, dtype, alike.format, alike.distribution)


def _mapped(function: np.ufunc, inputs: list[Any]) -> Any:
    """A function of one sparse tensor and numbers, on its stored values, if it keeps zeros."""
    sparse = [x for x in inputs if _is_sparse(x)]
    if len(sparse) != 1 or any(np.ndim(x) for x in inputs if x is not sparse[0]):
        return None
    (source,) = sparse
    with np.errstate(all="ignore"):
        at_zero = function(*(np.zeros((), source.dtype) if x is source else x for x in inputs))
    if at_zero != 0:
        return None
    result = CLASSES["sparse"](source.shape, at_zero.dtype, source.format, source.distribution)
    old, new = source.contents.values, Vector(source.nnz, result.dtype)
    values = Tensor.around(old)
    function(*(values if x is source else x for x in inputs), out=(Tensor.around(new),))
    result.contents.take(source.contents.pattern, new)
    return result


def _is_sparse(x: Any) -> bool:
    return isinstance(x, Base) and x.format is not None
