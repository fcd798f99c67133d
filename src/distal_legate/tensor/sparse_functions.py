"""Elementwise functions of sparse tensors. The result is sparse if the function keeps zeros."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distal_legate.compiler.graph.signatures import Signature, signature_of
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.notation.dtypes import is_supported
from distal_legate.notation.formats import economical
from distal_legate.notation.functions import resolved
from distal_legate.notation.statement import Call, Use
from distal_legate.planning.sparse.supports import Supports
from distal_legate.tensor import sparse_arrays
from distal_legate.tensor.base import CLASSES, Base, new_tensor
from distal_legate.tensor.elementwise import broadcast_shape, elementwise
from distal_legate.tensor.operators import OVERRIDES

_SUMS, _NUMBERS = (np.add, np.subtract), (int, float, complex)
#: Of a ufunc's keywords. Other libraries spell them out, as cuPyNumeric does for `array @ tensor`.
_DEFAULTS = {"casting": "same_kind", "order": "K", "dtype": None, "where": True, "subok": True}


def applied(function: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
    """A ufunc. It raises where only the dense form of a sparse tensor would do."""
    (out,) = keywords.pop("out", (None,))[:1]
    is_usual = all(
        type(value) in (str, bool, type(None)) and (name, value) in _DEFAULTS.items()
        for name, value in keywords.items()
    )
    if method == "__call__" and is_usual and function.nout == 1:
        if function in OVERRIDES:
            return OVERRIDES[function](*map(_held, inputs), out=out)
        if not function.signature and (result := of_elements(function, inputs, out)) is not None:
            return result
    raise unsupported(function)


def of_elements(function: Any, inputs: Sequence[Any], out: Any = None) -> Any:
    """As `elementwise`. None if the result would be dense, and far larger than its operands."""
    given = list(map(_held, inputs))
    if not all(is_supported(x.dtype) for x in given if hasattr(x, "dtype")):
        return None
    is_dense = isinstance(out, Base) and not out.format
    if not (is_dense or (signature := _result_of(function, given))):
        return None
    if isinstance(out, Base):
        return elementwise(function, given, out)
    assert signature is not None
    result = elementwise(function, given, new_tensor(signature))
    if out is None or result is None:
        return result
    np.copyto(out, np.asarray(result))
    return out


def unsupported(function: Any) -> TypeError:
    return TypeError(
        f"NumPy's {function.__name__} is not supported with these arguments, since it would work "
        "on a sparse tensor's dense form. Use the tensor's .dense(), .scipy() or .numpy()."
    )


def _held(x: Any) -> Any:
    """As a number, a tensor or an array."""
    if sparse_arrays.is_sparse_array(x):
        return CLASSES["sparse"].of(x)
    return x if hasattr(x, "dtype") or type(x) in _NUMBERS else np.asarray(x)


def _result_of(function: Any, inputs: list[Any]) -> Signature | None:
    """As in SciPy, a sum with anything dense is dense, and so is a function of a dense one."""
    shape = broadcast_shape([getattr(x, "shape", ()) for x in inputs])
    hollow = (np.empty(0, x.dtype) if hasattr(x, "dtype") else x for x in inputs)
    if not is_supported(dtype := quietly(function, *hollow).dtype):
        return None
    sparse, dense = ([x for x in inputs if _is_sparse(x) == kind] for kind in (True, False))
    if not sparse or (function in _SUMS and dense):
        return signature_of(shape, dtype)
    if not _keeps_zeros(function, inputs):
        is_as_large = any(getattr(x, "shape", ()) == shape for x in dense)
        return signature_of(shape, dtype) if is_as_large else None
    if alike := [x for x in sparse if x.shape == shape]:
        return signature_of(shape, dtype, alike[0].distribution, alike[0].format)
    return signature_of(shape, dtype, None, economical(shape, sparse[0].nnz))


def _keeps_zeros(function: Any, inputs: list[Any]) -> bool:
    if function is np.divide and _is_sparse(inputs[1]):  # SciPy has NaN where neither stores any
        return False
    kinds = [getattr(x, "dtype", type(x)) for x in inputs]
    call = Call(function, tuple(Use(n, ()) for n in range(len(inputs))), *resolved(function, kinds))

    def keeps_them(numbers: dict[int, Any]) -> bool:
        return bool(Supports(lambda use: _is_sparse(inputs[use.slot]), numbers).of(call))

    scalars = (n for n, x in enumerate(inputs) if not getattr(x, "shape", ()))
    # Reading a scalar tensor waits for it, which a product need not do.
    return keeps_them({}) or keeps_them({n: np.asarray(inputs[n]) for n in scalars})


def _is_sparse(x: Any) -> bool:
    return isinstance(x, Base) and x.format is not None
