"""A user's Python or Numba function as the leaf."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from distal_legate.leaves.dense.blas_threads import one_thread
from distal_legate.leaves.dense.product import Labelled, record_product
from distal_legate.leaves.elementwise.accumulation import record_accumulation
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.notation.dtypes import Array


def record(
    tape: Recorder,
    kernel: Callable[..., object],
    out: Labelled,
    factors: Sequence[Labelled],
    alpha: Located | None,
    beta: complex,
) -> None:
    """`out = alpha * (what the kernel adds) + beta * out`."""
    total = out.array if alpha is None else tape.empty(out.array.shape, out.array.dtype)
    record_accumulation(tape, total, None, beta if alpha is None else 0)
    tape.python(partial(_call, kernel), total, *(factor.array for factor in factors))
    if alpha is not None:
        record_product(tape, out, [Labelled(total, out.labels)], alpha, beta)


def _call(kernel: Callable[..., object], out: Array, *given: Array) -> None:
    """Numba's written signatures take no read-only array, and may take no strided one."""
    if getattr(kernel, "_can_compile", True):
        into, factors = out, [np.broadcast_to(x, x.shape) for x in given]
    else:
        into, factors = np.asarray(out, order="C"), [x.copy() for x in given]
    with one_thread():
        returned = kernel(into, *factors)
    if isinstance(returned, np.ndarray) and not np.may_share_memory(returned, into):
        raise TypeError("The kernel returned a new array. It must add its product to `out`.")
    if into is not out:
        out[...] = into
