"""`out = alpha * product + beta * out`, on arrays whose axes have labels."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distal_legate.leaves.dense.contraction import Contraction, Loop, Scalars, merged
from distal_legate.leaves.dense.methods import kernel_for
from distal_legate.leaves.dense.records import STREAM_ALIGNMENT, address
from distal_legate.leaves.llvm.processor import host
from distal_legate.notation.dtypes import DType


class Labelled(NamedTuple):
    array: NDArray[Any]
    labels: tuple[Hashable, ...]


def multiply(
    out: Labelled,
    factors: Sequence[Labelled],
    alpha: complex = 1,
    beta: complex = 0,
    method: str | None = None,
    tune: int = 0,
) -> None:
    """Labels that `out` lacks are summed. With beta 0, the old contents of `out` are never read.

    All arrays have one dtype, which is not float16. None is empty, and none overlaps `out`.
    """
    dtype = out.array.dtype
    factors = factors or [Labelled(np.ones((), dtype), ())]
    if len(factors) > 1:
        factors = [_summed_first(at, out, factors) for at in range(len(factors))]
    addresses = [address(operand.array) for operand in (out, *factors)]
    contraction = contraction_of_layouts(
        dtype,
        tuple((x.labels, x.array.shape, x.array.strides) for x in (out, *factors)),
        alpha != 1,
        beta == 0 and addresses[0] % STREAM_ALIGNMENT == 0,
    )
    values = np.array([as_element(alpha, dtype), as_element(beta, dtype), 1], dtype)
    start, item = address(values), dtype.itemsize
    scalars = Scalars(start * (alpha != 1), (start + item) * (beta != 0), start + 2 * item)
    kernel_for(contraction, method, tune)(scalars, addresses)


def as_element(scalar: complex, dtype: DType) -> Any:
    """Integers wrap, as the products of an integer tensor do."""
    if dtype.kind in "iu" and isinstance(scalar, int):
        return np.uint64(scalar % 2**64).astype(dtype)
    return scalar


@lru_cache(maxsize=1024)
def contraction_of_layouts(
    dtype: DType,
    layouts: tuple[tuple[tuple[Any, ...], ...], ...],
    is_scaled: bool = False,
    may_stream: bool = False,
) -> Contraction:
    """`layouts` has the labels, shape and strides of the result, and then of each factor."""
    extents: dict[Hashable, int] = {}
    strides: dict[Hashable, list[int]] = {}
    for operand, layout in enumerate(layouts):
        for label, extent, stride in zip(*layout, strict=True):
            extents[label] = extent
            strides.setdefault(label, [0] * len(layouts))[operand] += stride
    loops = merged(Loop(extents[label], tuple(strides[label])) for label in extents)
    # One element is no sum, which would start from 0 and so lose the sign of -0.0.
    loops = loops or (Loop(1, (dtype.itemsize,) * len(layouts)),)
    return Contraction(dtype, len(layouts) - 1, loops, host(), is_scaled, may_stream)


def _summed_first(at: int, out: Labelled, factors: Sequence[Labelled]) -> Labelled:
    """A factor, summed over the labels that no other array has."""
    array, labels = factor = factors[at]
    shared = {label for other in (out, *factors[:at], *factors[at + 1 :]) for label in other.labels}
    kept = {
        label: n for label, n in zip(labels, array.shape, strict=True) if label in shared or n == 1
    }
    if len(kept) == len(set(labels)):
        return factor
    smaller = Labelled(np.empty(tuple(kept.values()), array.dtype), tuple(kept))
    multiply(smaller, [factor])
    return smaller
