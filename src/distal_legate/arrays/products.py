"""NumPy's products other than `matmul` and `tensordot`, as contractions."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from distal_legate.arrays.dispatch import array_function
from distal_legate.arrays.joining import paired
from distal_legate.arrays.operands import as_tensor, plain
from distal_legate.arrays.shapes import diagonal, moveaxis, ravel, reshape
from distal_legate.arrays.statistics import reduced, total_type
from distal_legate.einsum import einsum, tensordot
from distal_legate.tensor.sparse import check_dense


def _conjugate(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


@array_function(np.dot, gives_number=True)
def dot(a: Any, b: Any, /) -> Any:
    """The sum over the last axis of `a` and the last but one of `b`, or its only one."""
    a, b = as_tensor(a), as_tensor(b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


@array_function(np.inner, gives_number=True)
def inner(a: Any, b: Any, /) -> Any:
    """The sum over the last axes of both."""
    a, b = as_tensor(a), as_tensor(b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@array_function(np.vdot, gives_number=True)
def vdot(a: Any, b: Any, /) -> Any:
    """The sum of `conj(a) * b` over all elements, taken in C order."""
    a, b = as_tensor(a), as_tensor(b)
    return tensordot(_conjugate(a), b if b.shape == a.shape else reshape(b, a.shape), a.ndim)


@array_function(np.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The sum of `conj(x1) * x2` along an axis. The other axes broadcast."""
    a, b = (x if axis == -1 else moveaxis(x, axis, -1) for x in map(as_tensor, (x1, x2)))
    if not a.ndim or a.shape[-1:] != b.shape[-1:]:
        raise ValueError(f"vecdot needs one extent on axis {axis}, which {x1} and {x2} lack.")
    return einsum("...i,...i->...", _conjugate(a), b)


@array_function(np.outer)
def outer(a: Any, b: Any, /) -> Any:
    """The matrix of all products of the elements of two vectors."""
    return tensordot(ravel(as_tensor(a)), ravel(as_tensor(b)), 0)


@array_function(np.kron)
def kron(a: Any, b: Any, /) -> Any:
    """The Kronecker product: a copy of `b` for each element of `a`, times that element."""
    a, b = as_tensor(a), as_tensor(b)
    once = (1,) * max(a.ndim, b.ndim)
    outer, inner = (once[x.ndim :] + x.shape for x in (a, b))
    check_dense(shape := tuple(map(operator.mul, outer, inner)), a, b)
    product = plain(a).reshape(paired(outer, once)) * plain(b).reshape(paired(once, inner))
    return product.reshape(shape)


@array_function(np.trace, at_once=True, gives_number=True)
def trace(
    x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Any:
    """The sum along a diagonal."""
    x = as_tensor(x)
    axes = normalize_axis_tuple((axis1, axis2), x.ndim)
    if x.signature.is_plain or offset or x.shape[axis1] != x.shape[axis2]:
        return reduced("sum", diagonal(x, offset, axis1, axis2), -1, dtype)
    labels = [axes[0] if axis in axes else axis for axis in range(x.ndim)]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    kind = total_type("sum", x.dtype) if dtype is None else dtype
    return einsum(x, labels, kept, dtype=kind, casting="unsafe")
