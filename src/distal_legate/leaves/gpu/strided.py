"""The algebra of strided arrays, written to the interface that CuPy and NumPy share."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.gpu.algebra import Algebra, Labels, element
from distal_legate.leaves.gpu.gemms import Gemm, route_of
from distal_legate.notation.dtypes import DType

#: cuBLAS's fastest kernels want the first, and any element is aligned by the second.
_ALIGNMENT, _SMALL_ALIGNMENT = 256, 16


class Library(NamedTuple):
    #: The module, such as `cupy`.
    xp: Any
    address: Callable[[Any], int]
    #: `gemm(arguments, alpha, beta, c, a, b)`, on NumPy scalars and the matrices' addresses.
    gemm: Callable[[Gemm, Any, Any, int, int, int], None]
    #: Inside this, what the library allocates by itself comes from an algebra's workspace.
    allocating_from: "Callable[[Strided], AbstractContextManager[object]]"
    #: `run_kernel(text, threads, arguments)` starts the function `entry` of a CUDA source, whose
    #: one parameter is the structure in a NumPy array.
    run_kernel: Callable[[str, int, Any], None]


class Strided(Algebra):
    """Temporaries are a stack in `workspace`, an array of bytes."""

    def __init__(self, library: Library, workspace: Any = None) -> None:
        super().__init__(0 if workspace is None else workspace.size)
        self.library, self._workspace = library, workspace

    def take(self, size: int) -> Any:
        """That many bytes of the workspace, or None if it has no room for them."""
        alignment = _ALIGNMENT if size >= 16 * _ALIGNMENT else _SMALL_ALIGNMENT
        start = self.room - size
        start -= (self.library.address(self._workspace) + start) % alignment
        if start < 0:
            return None
        self.room = start
        return self._workspace[start : start + size]

    def empty(self, shape: Sequence[int], dtype: DType) -> Any:
        if (taken := self.take(math.prod(shape) * dtype.itemsize)) is None:
            raise MemoryError(f"The leaf's workspace has no room for {dtype} of shape {shape}.")
        return taken.view(dtype).reshape(tuple(shape))

    def fill(self, out: Labelled, value: Any) -> None:
        out.array.fill(value)

    def copy(self, out: Labelled, source: Labelled) -> None:
        self.library.xp.copyto(out.array, aligned(source, out.labels), "unsafe")

    def apply(self, ufunc: str, out: Labelled, *inputs: Any, dtype: DType | None = None) -> None:
        last = inputs[-1]
        if ufunc == "multiply" and isinstance(last, np.complexfloating) and not last.imag:
            # Part by part, since an imaginary 0 times an infinity would be NaN.
            for name in ("real", "imag"):
                parts = {
                    id(x): Labelled(getattr(x.array, name), x.labels) for x in (inputs[0], out)
                }
                self.apply(ufunc, parts[id(out)], parts[id(inputs[0])], last.real)
            return
        arguments = (aligned(x, out.labels) if isinstance(x, Labelled) else x for x in inputs)
        getattr(self.library.xp, ufunc)(*arguments, out=out.array, dtype=dtype, casting="unsafe")

    def sum(self, out: Labelled, source: Labelled) -> None:
        array, labels = source
        axes = tuple(axis for axis, label in enumerate(labels) if label not in out.labels)
        with self.library.allocating_from(self):
            total: Any = array.any(axes) if array.dtype == bool else array.sum(axes, array.dtype)
        self.copy(out, Labelled(total, tuple(label for label in labels if label in out.labels)))

    def contract(self, out: Labelled, x: Labelled, y: Labelled, alpha: Any, beta: Any) -> None:
        dtype, arrays = out.array.dtype, (out, x, y)
        route = route_of(dtype, tuple((a.labels, a.array.shape, a.array.strides) for a in arrays))
        if route.copies:
            # One at a time: what is left is then routed afresh, and more cheaply.
            at, labels = route.copies[0]
            first, rest = (([x, y], []), ([x], [y]), ([y], [x]))[at]
            self.through(labels, out, first, rest, alpha, beta)
            return
        starts = [self.library.address(a.array) for a in ((out, y, x) if route.swaps else arrays)]
        scale, first_beta, one = (element(scalar, dtype) for scalar in (alpha, beta, 1))
        for index in product(*(range(loop.extent) for loop in route.around)):
            steps = list(zip(index, route.around, strict=True))
            c, a, b = (
                start + sum(n * loop.strides[at] for n, loop in steps)
                for at, start in enumerate(starts)
            )
            continues = any(n and loop.is_summed for n, loop in steps)
            self.library.gemm(route.gemm, scale, one if continues else first_beta, c, a, b)


def aligned(x: Labelled, labels: Labels) -> Any:
    """A view that broadcasts against an array with these labels.

    An array that has them already is left as it is: CuPy copies an input that overlaps the output,
    unless the two are one object.
    """
    if x.labels == labels:
        return x.array
    turned = x.array.transpose([x.labels.index(label) for label in labels if label in x.labels])
    return turned[tuple(slice(None) if label in x.labels else None for label in labels)]
