"""`out = alpha * product + beta * out`, on arrays whose axes have labels."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from distal_legate.leaves.dense.contraction import Contraction, Loop, Scalars, merged
from distal_legate.leaves.dense.methods import kernel_for
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.playing import play
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.notation.dtypes import DType, element


class Labelled(NamedTuple):
    #: Any kind of array that the leaf at hand works on.
    array: Any
    labels: tuple[Hashable, ...]


def multiply(
    out: Labelled,
    factors: Sequence[Labelled],
    alpha: complex = 1,
    beta: complex = 0,
    method: str | None = None,
    tune: int = 0,
) -> None:
    """`record_product`, played at once on NumPy arrays."""
    arrays, labels = zip(out, *factors, strict=True)
    play(_record, arrays, (labels, alpha, beta, method, tune), is_kept=tune < 2)


def _record(tape: Recorder, arrays: Sequence[Located], may_stream: bool, *settings: Any) -> None:
    labels, alpha, beta, method, tune = settings
    out, *factors = map(Labelled, arrays, labels)
    scale = None if alpha == 1 else tape.constant(alpha, out.array.dtype)
    record_product(tape, out, factors, scale, beta, method=method, tune=tune, may_stream=may_stream)


def record_product(
    tape: Recorder,
    out: Labelled,
    factors: Sequence[Labelled],
    alpha: Located | None = None,
    beta: complex = 0,
    *,
    method: str | None = None,
    tune: int = 0,
    may_stream: bool = False,
) -> None:
    """Record a product. Labels that `out` lacks are summed. With beta 0, `out` is never read.

    All arrays have one dtype, which is not float16. None is empty, and none overlaps `out`.
    `may_stream` says that `out` is aligned, and may be written past the cache.
    """
    dtype = out.array.dtype
    with tape.frame():
        if len(factors) > 1:
            factors = [_summed_first(tape, at, out, factors) for at in range(len(factors))]
        layouts = tuple((x.labels, x.array.shape, x.array.strides) for x in (out, *factors))
        is_scaled = alpha is not None
        contraction = contraction_of_layouts(dtype, layouts, is_scaled, may_stream and beta == 0)
        scalars = Scalars(
            0 if alpha is None else alpha.address,
            0 if beta == 0 else tape.constant(beta, dtype).address,
            tape.constant(1, dtype).address,
        )
        addresses = [operand.array.address for operand in (out, *factors)]
        kernel_for(contraction, method, tune)(tape, scalars, addresses)


def as_element(scalar: complex, dtype: DType) -> Any:
    return element(scalar, dtype)[()]


@lru_cache(maxsize=1024)
def contraction_of_layouts(
    dtype: DType,
    layouts: tuple[tuple[tuple[Any, ...], ...], ...],
    is_scaled: bool = False,
    may_stream: bool = False,
) -> Contraction:
    """`layouts` has the labels, shape and strides of the result, and then of each factor."""
    # One element is no sum, which would start from 0 and so lose the sign of -0.0.
    loops = loops_of(layouts) or (Loop(1, (dtype.itemsize,) * len(layouts)),)
    return Contraction(dtype, len(layouts) - 1, loops, host(), is_scaled, may_stream)


def loops_of(layouts: Sequence[tuple[tuple[Any, ...], ...]]) -> tuple[Loop, ...]:
    """The fewest loops over all the labels, with a stride for each array."""
    extents: dict[Hashable, int] = {}
    strides: dict[Hashable, list[int]] = {}
    for operand, layout in enumerate(layouts):
        for label, extent, stride in zip(*layout, strict=True):
            extents[label] = extent
            strides.setdefault(label, [0] * len(layouts))[operand] += stride
    return merged(Loop(extents[label], tuple(strides[label])) for label in extents)


def _summed_first(tape: Recorder, at: int, out: Labelled, factors: Sequence[Labelled]) -> Labelled:
    """A factor, summed over the labels that no other array has."""
    array, labels = factor = factors[at]
    shared = {label for other in (out, *factors[:at], *factors[at + 1 :]) for label in other.labels}
    kept = {
        label: n for label, n in zip(labels, array.shape, strict=True) if label in shared or n == 1
    }
    if len(kept) == len(set(labels)):
        return factor
    smaller = Labelled(tape.empty(tuple(kept.values()), array.dtype), tuple(kept))
    record_product(tape, smaller, [factor])
    return smaller
