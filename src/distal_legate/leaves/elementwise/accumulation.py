"""`out = operator(beta * out, values)`: copies, conversions, fills and sums of partial results."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from distal_legate.leaves.dense.product import Labelled, record_product
from distal_legate.leaves.elementwise.interpreted import convert, quietly
from distal_legate.leaves.elementwise.kernel import record_elementwise
from distal_legate.leaves.elementwise.structure import Step, converts
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.playing import play
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.notation.dtypes import Array, element
from distal_legate.notation.identities import identity_of

#: Up to this many elements, NumPy is done before a tape would have been looked up.
_SMALL = 4096


def accumulate(
    out: Array, values: Array | None, beta: complex, operator: np.ufunc = np.add
) -> None:
    """On NumPy arrays. A beta of 0 stands for the operator's identity, and so does None."""
    if values is None and beta == 1:
        return
    if values is None or out.size <= _SMALL or values.shape != out.shape:
        quietly(_with_numpy, beta, operator, out, values)
    else:
        play(_record, (out, values), (beta, operator))


def record_accumulation(
    tape: Recorder,
    out: Located,
    values: Located | None,
    beta: complex,
    operator: np.ufunc = np.add,
    *,
    may_stream: bool = False,
) -> None:
    if (values is None and beta == 1) or 0 in out.shape:
        return
    axes, dtype, own = tuple(range(out.ndim)), out.dtype, (values or out).dtype
    into, common = Labelled(out, axes), _common_type(dtype, own)
    if not all(converts(*pair) for pair in ((own, dtype), (own, common), (common, dtype))):
        given = [] if values is None else [values]
        tape.python(partial(quietly, _with_numpy, beta, operator), out, *given)
    elif values is None and beta == 0:
        start = tape.constant(identity_of(operator, dtype).item(), dtype)
        record_elementwise(tape, into, [Labelled(start, ())], (), may_stream=may_stream)
    elif values is None:
        step = Step("multiply", (0, 1), (dtype.name,) * 2, dtype.name)
        record_elementwise(tape, into, [into, Labelled(tape.constant(beta, dtype), ())], (step,))
    elif own == dtype and (beta == 0 or operator is np.add):
        record_product(tape, into, [Labelled(values, axes)], None, beta, may_stream=may_stream)
    elif beta == 0:
        record_elementwise(tape, into, [Labelled(values, axes)], (), may_stream=may_stream)
    else:
        record_accumulation(tape, out, None, beta)
        step = Step(operator.__name__, (0, 1), (common.name,) * 2, common.name)
        record_elementwise(tape, into, [into, Labelled(values, axes)], (step,))


def _record(tape: Recorder, arrays: Sequence[Located], may_stream: bool, *settings: Any) -> None:
    record_accumulation(tape, arrays[0], arrays[1], *settings, may_stream=may_stream)


def _common_type(target: Any, source: Any) -> Any:
    """Integers of mixed sign would otherwise be added as floats."""
    return target if target.kind in "biu" else np.result_type(target, source)


def _with_numpy(beta: complex, operator: np.ufunc, out: Array, values: Array | None = None) -> None:
    if beta == 0:
        out[...] = (
            identity_of(operator, out.dtype) if values is None else convert(values, out.dtype)
        )
        return
    if beta != 1:
        factor = element(beta, out.dtype) if out.dtype.kind in "biu" else beta
        np.multiply(out, factor, out, casting="unsafe")
    if values is not None:
        addend = convert(values, _common_type(out.dtype, values.dtype))
        operator(out, addend, out=out, casting="unsafe")
