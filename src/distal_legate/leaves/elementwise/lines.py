"""The leaf of functions that need whole lines along one axis: running totals, and sorting."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distal_legate.leaves.elementwise.interpreted import convert, quietly
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.notation.dtypes import Array
from distal_legate.notation.statement import Use
from distal_legate.scheduling.nest import Body

_SLAB = 1 << 16
#: From this many lines side by side in memory, a running total takes them all at each step.
_WIDE = 256


@dataclass(frozen=True, repr=False)
class Lines(Body):
    """`function(out, values, *settings)` takes arrays that have the target's `axis` last."""

    function: Callable[..., None]
    settings: tuple[Any, ...]
    axis: int

    @property
    def __name__(self) -> str:  # type: ignore[override]
        return repr(self)

    def __repr__(self) -> str:
        """The same on every rank."""
        return f"{self.function.__name__}{(self.axis, *self.settings)}"

    def record(self, tape: Recorder, arrays: Mapping[Use, Located], extents: Any, _: Any) -> None:
        (target, out), (source, values) = arrays.items()
        strides = dict(zip(source.axes, values.strides, strict=True))
        lined_up = tuple(strides.get(index, 0) for index in target.axes)
        tape.python(self.run, out, values._replace(shape=out.shape, strides=lined_up))

    def run(self, out: Array, values: Array) -> None:
        quietly(
            self.function, *(np.moveaxis(x, self.axis, -1) for x in (out, values)), *self.settings
        )


def accumulate(out: Array, values: Array, operator: np.ufunc) -> None:
    """The running sum or product, in the type of `out`."""
    if out.strides[-1] >= _WIDE * out.itemsize and out.size >= _WIDE * out.shape[-1]:
        out[..., 0] = convert(values[..., 0], out.dtype)
        for at in range(1, out.shape[-1]):
            operator(out[..., at - 1], convert(values[..., at], out.dtype), out=out[..., at])
        return
    if values.dtype != out.dtype:  # NumPy would convert them in a copy
        out[...] = values.real if out.dtype.kind not in "bc" else values
        values = out
    operator.accumulate(values, -1, out.dtype, out)


def sort(out: Array, values: Array, is_stable: bool, is_descending: bool) -> None:
    """A line that descends is sorted from its end, so that equal values keep their order."""
    step = -1 if is_descending else 1
    out[...] = values
    out[..., ::step].sort(stable=is_stable)


def argsort(out: Array, values: Array, is_stable: bool, is_descending: bool) -> None:
    step, length = -1 if is_descending else 1, out.shape[-1]
    out, values = out[None], values[None]
    for some, lo in slabs(out[..., 0], (0,) * (out.ndim - 1), max(_SLAB // length, 1)):
        key = tuple(slice(at, at + n) for at, n in zip(lo, some.shape, strict=True))
        order = values[key][..., ::step].argsort(stable=is_stable)
        out[key][..., ::step] = length - 1 - order if is_descending else order
