"""Writes and reads (global rank, value) pairs. Each process gives its own, and all must call."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distal_legate.notation.dtypes import given_dtype
from distal_legate.runtime import agreement, exchange
from distal_legate.storage.boxes import Ints
from distal_legate.tensor.pairs import dense as dense_pairs
from distal_legate.tensor.pairs import sparse as sparse_pairs
from distal_legate.tensor.pairs.numbering import Pairs


def write(tensor: Any, ranks: ArrayLike, values: ArrayLike, *, add: bool) -> None:
    kind = _kind(tensor, f"write_pairs(add={bool(add)})")
    with exchange.failing_together():
        ranks = _checked_ranks(tensor, ranks)
        values = _checked_values(tensor, values, ranks.shape)
    if tensor.size:
        kind.write(tensor, ranks.ravel(), values.ravel(), add=add)


def read(tensor: Any, ranks: ArrayLike) -> NDArray[Any]:
    kind = _kind(tensor, "read_pairs()")
    with exchange.failing_together():
        ranks = _checked_ranks(tensor, ranks)
    values = kind.read(tensor, ranks.ravel()) if tensor.size else np.zeros(0, tensor.dtype)
    return values.reshape(ranks.shape)


def local(tensor: Any) -> Pairs:
    kind = _kind(tensor, "local_pairs()")
    if not tensor.nnz:
        return np.zeros(0, np.int64), np.zeros(0, tensor.dtype)
    return kind.local(tensor)


def _kind(tensor: Any, call: str) -> Any:
    """The module that serves this tensor, once all processes are seen to make the same call."""
    description = (tensor.shape, tensor.dtype, tensor.format, tensor.symmetry, tensor.distribution)
    agreement.check_same(f"The call {call} on a tensor", (call, description))
    if tensor.size > np.iinfo(np.int64).max:
        raise ValueError(
            f"The shape {tensor.shape} has more elements than int64 can number, so they have no "
            "global ranks. Use from_coordinates and .coordinates()."
        )
    return sparse_pairs if tensor.format else dense_pairs


def _checked_ranks(tensor: Any, given: ArrayLike) -> Ints:
    ranks = np.asarray(given)
    if ranks.size and ranks.dtype.kind not in "iu":
        raise TypeError(f"Global ranks are whole numbers of up to 64 bits, not {ranks.dtype}.")
    for rank in map(int, (ranks.min(), ranks.max()) if ranks.size else ()):
        if not 0 <= rank < tensor.size:
            raise ValueError(
                f"The shape {tensor.shape} has {tensor.size} elements, and no global rank {rank}."
            )
    return ranks.astype(np.int64, copy=False)


def _checked_values(tensor: Any, given: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    values = np.asarray(given)
    if values.shape not in ((), shape):
        raise ValueError(
            f"Give one value, or one for each global rank. The ranks have the shape {shape}, and "
            f"the values {values.shape}."
        )
    dtype = given_dtype(given, values, tensor.dtype)
    if values.size and not np.can_cast(dtype, tensor.dtype, "same_kind"):
        raise TypeError(f"{tensor} cannot take {dtype} values.")
    return np.broadcast_to(np.asarray(given, tensor.dtype), shape)
