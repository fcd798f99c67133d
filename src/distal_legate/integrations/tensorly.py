"""Registers TensorLy's back end "distal_legate", whose arrays are tensors.

After importing this, call `tensorly.set_backend("distal_legate")`.
"""

from typing import Any

import numpy as np
import scipy.special
from tensorly.backend import BackendManager
from tensorly.backend.core import Backend, backend_array, backend_basic_math, backend_types

from distal_legate import linalg
from distal_legate.arrays import creation, namespace, pointwise, statistics
from distal_legate.arrays.operands import as_tensor
from distal_legate.einsum import einsum, matmul, tensordot, transpose
from distal_legate.tensor.creation import zeros
from distal_legate.tensor.functions import conj, where
from distal_legate.tensor.tensor import Tensor

_OTHER_NAMES = (
    "nan moveaxis trace copy arange flip kron concatenate max mean sum argmin argmax sign stack "
    "diag log2 argsort sort dot shape ndim"
)


class TensorBackend(Backend, backend_name="distal_legate"):  # type: ignore[misc,call-arg]
    @staticmethod
    def context(tensor: Any) -> dict[str, Any]:
        return {"dtype": tensor.dtype}

    @staticmethod
    def tensor(data: Any, dtype: Any = None, **context: Any) -> Any:
        return creation.array(data, dtype)

    @staticmethod
    def is_tensor(tensor: Any) -> bool:
        return isinstance(tensor, Tensor)

    @staticmethod
    def to_numpy(tensor: Any) -> Any:
        return np.array(tensor)

    @staticmethod
    def clip(tensor: Any, a_min: Any = None, a_max: Any = None) -> Any:
        return pointwise.clip(tensor, a_min, a_max)

    @staticmethod
    def logsumexp(tensor: Any, axis: int = 0) -> Any:
        largest = statistics.max(tensor, axis, keepdims=True)
        shift = where(np.isfinite(largest), largest, 0)
        return np.log(statistics.sum(np.exp(tensor - shift), axis)) + shift.squeeze(axis)

    @staticmethod
    def digamma(x: Any) -> Any:
        return as_tensor(x).map(scipy.special.digamma)


_FUNCTIONS = {f.__name__: f for f in (einsum, matmul, tensordot, transpose, zeros, conj, where)}
_FUNCTIONS |= {name: getattr(linalg, name) for name in ("solve", "qr", "svd", "eigh", "lstsq")}
for _name in {
    *backend_types,
    *backend_basic_math,
    *backend_array,
    *_OTHER_NAMES.split(),
    *_FUNCTIONS,
}:
    TensorBackend.register_method(_name, _FUNCTIONS.get(_name) or getattr(namespace, _name))
BackendManager.available_backend_names.append("distal_legate")
