"""The leaf of indexing with arrays of integers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.elementwise.accumulation import record_accumulation
from distal_legate.leaves.elementwise.kernel import record_lookup
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.notation.statement import Use
from distal_legate.scheduling.nest import Body


@dataclass(frozen=True)
class Lookup(Body):
    """`target = source[..., positions, ...]`, along the one index that only the source has.

    The positions are int64, and are known to lie within that index's extent.
    """

    @property
    def __name__(self) -> str:  # type: ignore[override]
        return "lookup"

    def record(self, tape: Recorder, arrays: Mapping[Use, Located], extents: Any, _: Any) -> None:
        out, *inputs = (_long_axes(use, array) for use, array in arrays.items())
        positions, source = sorted(inputs, key=lambda x: not {*x.labels} <= {*out.labels})
        (axis,) = (at for at, label in enumerate(source.labels) if label not in out.labels)
        rest = tuple(0 if at == axis else slice(None) for at in range(source.array.ndim))
        first = Labelled(source.array[rest], source.labels[:axis] + source.labels[axis + 1 :])
        stride = source.array.strides[axis]
        if first.array.dtype != np.float16:
            record_lookup(tape, out, positions, first, stride)
            return
        # Halves have no generated code, so they are moved as integers. `out` may be wider.
        with tape.frame():
            found = tape.empty(out.array.shape, first.array.dtype)
            into, bits = (x._replace(dtype=np.dtype(np.uint16)) for x in (found, first.array))
            record_lookup(
                tape, Labelled(into, out.labels), positions, Labelled(bits, first.labels), stride
            )
            record_accumulation(tape, out.array, found, 0)


def _long_axes(use: Use, array: Located) -> Labelled:
    labels = tuple(index for index, n in zip(use.axes, array.shape, strict=True) if n > 1)
    key: Any = [slice(None) if n > 1 else 0 for n in array.shape]
    return Labelled(array[key], labels)
