"""What the functions take and give: arrays, tensors and cuPyNumeric's arrays."""

from functools import cache
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from distal_legate.einsum.operands import OperandKind, is_sparse, operand_kind
from distal_legate.notation.dtypes import Array, DType, storable, working_dtype
from distal_legate.planning import placement
from distal_legate.planning.launches import Launch
from distal_legate.runtime import config
from distal_legate.tensor.creation import random, tensor
from distal_legate.tensor.tensor import Tensor


def operand(values: Any) -> Any:
    """Something dense that has a shape and a dtype."""
    if type(values) is np.ndarray or (isinstance(values, Tensor) and not values.signature.format):
        return values
    if is_sparse(values):
        raise TypeError(
            "LU is dense, as all factorisations are. If the sparse operand fits, pass "
            "tensor(A).dense()."
        )
    if np.ma.is_masked(values):
        raise TypeError("A matrix with a mask of missing values cannot be factored.")
    return values if operand_kind(values) is OperandKind.CUPYNUMERIC else np.asarray(values)


def matrices(values: Any) -> Any:
    if (a := operand(values)).ndim < 2:
        raise LinAlgError(f"A must be a matrix or a stack of them, and it has shape {a.shape}.")
    return a


def matrix(values: Any) -> Any:
    if (a := operand(values)).ndim != 2:
        raise LinAlgError(f"A must be a matrix, and it has shape {a.shape}.")
    return a


def squares(values: Any) -> Any:
    if len(shape := (a := operand(values)).shape) < 2 or shape[-1] != shape[-2]:
        matrices(a)
        raise LinAlgError(f"The last 2 dimensions of A must be square, and it has shape {shape}.")
    return a


@cache
def floating(*dtypes: DType) -> DType:
    """The type in which values of these types are factored."""
    own = map(storable, dtypes)
    return np.result_type(*(working_dtype(x) if x.kind in "fc" else np.float64 for x in own))


@cache
def real_type(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def adjoint(a: Any) -> Any:
    """The conjugate transpose of each matrix."""
    return a.mT.conj() if a.dtype.kind == "c" else a.mT


def converted(a: Any, dtype: DType) -> Any:
    """It may be `a` itself. A tensor is dense, and in its natural order."""
    return (a.dense() if isinstance(a, Tensor) else a).astype(dtype, copy=False)


def random_like(a: Any, shape: tuple[int, ...], seed: int) -> Any:
    """Real values around 0, of the kind and the precision of `a`."""
    dtype = real_type(a.dtype)
    if isinstance(a, Tensor):
        return random(shape, dtype, seed=seed) - 0.5
    return np.random.default_rng(seed).random(shape, dtype) - 0.5  # type: ignore[arg-type]


def as_given(values: Array, stack: tuple[int, ...], core: tuple[int, ...], dtype: DType) -> Array:
    """As LAPACK takes an operand: in its type, and with every axis of the stack."""
    if values.dtype != dtype or not values.flags.aligned:
        values = values.astype(dtype)
    return values if values.shape == stack + core else np.broadcast_to(values, stack + core)


def stored(values: Any) -> Tensor:
    """A tensor whose contents are its elements, in their own order."""
    if not isinstance(values, Tensor):
        return tensor(values)
    return values.copy() if values.signature.view else values.dense()


def settled(values: Tensor, buffer: int) -> list[Launch]:
    """Launches that leave a tensor at home, and nowhere else, after others have used any boxes."""
    home = values.contents.home()
    if config.rank_count() == 1:
        return []
    return [placement.recall(home, buffer), *placement.replicate(home, buffer)]
