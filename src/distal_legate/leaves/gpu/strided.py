"""The algebra of strided arrays, written to the interface that CuPy and NumPy share."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.elementwise.structure import converts
from distal_legate.leaves.gpu.algebra import Algebra, Labels, element, indexed
from distal_legate.leaves.gpu.elementwise import run_elementwise
from distal_legate.leaves.gpu.gemms import route_of
from distal_legate.leaves.gpu.library import Layout, Library
from distal_legate.notation.dtypes import DType
from distal_legate.notation.identities import identity_of

#: cuBLAS's fastest kernels want the first, and any element is aligned by the second.
_ALIGNMENT, _SMALL_ALIGNMENT = 256, 16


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
        if converts(source.array.dtype, out.array.dtype):
            run_elementwise(self.library, self, out, [source])
        else:
            self.library.xp.copyto(out.array, aligned(source, out.labels), "unsafe")

    def combine(
        self, out: Labelled, values: Labelled | None, beta: complex, operator: np.ufunc
    ) -> None:
        """`accumulate`, by any operator."""
        if operator is np.add or (values and beta == 0):
            self.accumulate(out, values, beta)
        elif values:
            self.apply(operator.__name__, out, out, values)
        elif beta == 0:
            self.fill(out, identity_of(operator, out.array.dtype))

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
        run_elementwise(self.library, self, out, [source])

    def contract(self, out: Labelled, x: Labelled, y: Labelled, alpha: Any, beta: Any) -> None:
        dtype, arrays = out.array.dtype, (out, x, y)
        route = route_of(dtype, layouts := tuple(map(_layout, arrays)))
        if route.halved is not None:
            self.in_slices(route.halved, 2, out, [x, y], alpha, beta)
            return
        if (route.copies or route.around) and self._ran_by_library(layouts, arrays, alpha, beta):
            return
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

    def _ran_by_library(
        self, layouts: tuple[Layout, ...], arrays: Sequence[Labelled], alpha: Any, beta: Any
    ) -> bool:
        contract, address = self.library.contract, self.library.address
        if contract is None:
            return False
        scalars = [element(scalar, arrays[0].array.dtype) for scalar in (alpha, beta)]
        with self.frame():
            # A power of two, so that plans for it are found again.
            size = 1 << self.room.bit_length() >> 2
            start, size = (address(self.take(size)), size) if size >= 16 * _ALIGNMENT else (0, 0)
            addresses = [address(x.array) for x in arrays]
            return contract(layouts, scalars[0], scalars[1], addresses, start, size)


def _layout(x: Labelled) -> Layout:
    return x.labels, x.array.shape, x.array.strides


def aligned(x: Labelled, labels: Labels) -> Any:
    """A view that broadcasts against an array with these labels.

    An array that has them already is left as it is: CuPy copies an input that overlaps the output,
    unless the two are one object.
    """
    if x.labels == labels:
        return x.array
    # Any label that the other array lacks has one value.
    x = indexed(x, {label: 0 for label in x.labels if label not in labels})
    turned = x.array.transpose([x.labels.index(label) for label in labels if label in x.labels])
    return turned[tuple(slice(None) if label in x.labels else None for label in labels)]
