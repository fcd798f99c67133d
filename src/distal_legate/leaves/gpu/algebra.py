"""Breaks any product into what array libraries have: ufuncs, sums and products of two arrays."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from distal_legate.leaves.dense.product import Labelled, as_element
from distal_legate.notation.dtypes import DType

Labels: TypeAlias = tuple[Hashable, ...]


class Algebra(ABC):
    """Works within `room` bytes of temporaries, in slices if need be.

    Arrays need a shape, a dtype and basic indexing. A subclass does all else to them.
    """

    def __init__(self, room: int) -> None:
        self.room = room

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: DType) -> Any:
        """A temporary that lasts until the innermost `frame` ends. It takes from `room`."""

    @abstractmethod
    def fill(self, out: Labelled, value: Any) -> None: ...

    @abstractmethod
    def copy(self, out: Labelled, source: Labelled) -> None:
        """Converts, and broadcasts along the labels that the source lacks."""

    @abstractmethod
    def apply(self, ufunc: str, out: Labelled, *inputs: Any, dtype: DType | None = None) -> None:
        """On labelled arrays, of which `out` may be one, and scalars."""

    @abstractmethod
    def sum(self, out: Labelled, source: Labelled) -> None:
        """Over the labels that `out` lacks. It may take a temporary of the size of `out`."""

    @abstractmethod
    def contract(self, out: Labelled, x: Labelled, y: Labelled, alpha: Any, beta: Any) -> None:
        """Floating or complex. Each label is on two or three of the arrays, and one is summed."""

    @contextmanager
    def frame(self) -> Iterator[None]:
        room = self.room
        try:
            yield
        finally:
            self.room = room

    def accumulate(self, out: Labelled, values: Labelled | None, beta: complex) -> None:
        """`out = beta * out + values`, converting the values. It takes no temporary."""
        dtype = out.array.dtype
        if beta == 0:
            self.copy(out, values) if values else self.fill(out, dtype.type(0))
            return
        self.scale(out, beta)
        if values:
            # Integers of mixed sign would otherwise be added as floats.
            common = dtype if dtype.kind in "biu" else np.result_type(dtype, values.array.dtype)
            self.apply("add", out, out, values, dtype=common)

    def scale(self, out: Labelled, factor: complex) -> None:
        if factor != 1:
            self.apply("multiply", out, out, element(factor, out.array.dtype))

    def multiply(
        self, out: Labelled, factors: Sequence[Labelled], alpha: complex = 1, beta: complex = 0
    ) -> None:
        """As `product.multiply`."""
        out, *factors = map(_squeezed, (out, *factors))
        if len(factors) > 1:
            for at, factor in enumerate(factors):
                rest = [*factors[:at], *factors[at + 1 :]]
                if (kept := _needed([factor], [out, *rest])) != factor.labels:
                    self.through(kept, out, [factor], rest, alpha, beta)
                    return
        if len(factors) > 2:
            self._pair_first(out, factors, alpha, beta)
        elif factors:
            self._combine(out, factors, alpha, beta)
        elif beta == 0:
            self.fill(out, element(alpha, out.array.dtype))
        else:
            self.scale(out, beta)
            self.apply("add", out, out, element(alpha, out.array.dtype))

    def through(
        self,
        labels: Labels,
        out: Labelled,
        first: Sequence[Labelled],
        rest: Sequence[Labelled],
        alpha: complex,
        beta: complex,
    ) -> None:
        """Multiply the `first` factors into a temporary with these labels, then go on with it."""
        if self._ran_in_slices(labels, out, [*first, *rest], alpha, beta):
            return
        extents = extents_of(first)
        # Scaling on the way out would take a temporary of its own.
        scales_first = not rest and set(labels) <= set(out.labels)
        with self.frame():
            between = Labelled(self.empty([extents[n] for n in labels], out.array.dtype), labels)
            self.multiply(between, first, alpha if scales_first else 1)
            self.multiply(out, [between, *rest], 1 if scales_first else alpha, beta)

    def _pair_first(
        self, out: Labelled, factors: list[Labelled], alpha: complex, beta: complex
    ) -> None:
        """Begin with the two factors that give the smallest temporary."""
        extents, options = extents_of(factors), []
        for pair in combinations(range(len(factors)), 2):
            rest = [factor for at, factor in enumerate(factors) if at not in pair]
            first = [factors[at] for at in pair]
            options.append((_needed(first, [out, *rest]), first, rest))
        labels, first, rest = min(options, key=lambda x: math.prod(extents[n] for n in x[0]))
        self.through(labels, out, first, rest, alpha, beta)

    def _combine(
        self, out: Labelled, factors: list[Labelled], alpha: complex, beta: complex
    ) -> None:
        """One or two factors."""
        dtype, extents = out.array.dtype, extents_of(factors)
        kept = tuple(label for label in out.labels if label in extents)
        is_summed, is_pair = len(kept) < len(extents), len(factors) == 2
        is_product = is_pair and is_summed
        if not is_summed and not is_pair and alpha == 1:
            self.accumulate(out, factors[0], beta)
        elif is_product and not suits_gemm(dtype, kept, factors[0].labels, factors[1].labels):
            self.through(tuple(extents), out, factors, [], alpha, beta)
        elif (is_summed and kept != out.labels) or (beta != 0 and not is_product):
            self.through(kept, out, factors, [], alpha, beta)
        elif is_product:
            self.contract(out, factors[0], factors[1], alpha, beta)
        elif is_pair:
            self.apply("multiply", out, *factors)
            self.scale(out, alpha)
        elif not is_summed:
            self.apply("multiply", out, factors[0], element(alpha, dtype))
        elif not self._ran_in_slices(kept, out, factors, alpha, beta):
            with self.frame():
                self.sum(out, factors[0])
            self.scale(out, alpha)

    def _ran_in_slices(
        self, labels: Labels, out: Labelled, factors: list[Labelled], alpha: complex, beta: complex
    ) -> bool:
        """If a temporary with these labels would leave no room for those that follow it."""
        extents = extents_of(factors)
        size = math.prod(extents[label] for label in labels) * out.array.dtype.itemsize
        pieces = -(-size // max(self.room // max(len(factors), 2), 1))
        if pieces < 2 or not labels:
            return False
        self.in_slices(max(labels, key=extents.__getitem__), pieces, out, factors, alpha, beta)
        return True

    def in_slices(
        self,
        label: Hashable,
        pieces: int,
        out: Labelled,
        factors: list[Labelled],
        alpha: complex,
        beta: complex,
    ) -> None:
        extent = extents_of(factors)[label]
        for start in range(0, extent, step := -(-extent // pieces)):
            part, *parts = (
                indexed(x, {label: slice(start, start + step)}) for x in (out, *factors)
            )
            self.multiply(part, parts, alpha, beta if label in out.labels or not start else 1)


def suits_gemm(dtype: DType, kept: Labels, left: Labels, right: Labels) -> bool:
    """Not a batch of dot products, which would leave a GEMM's tiles all but empty."""
    return dtype.kind in "fc" and not (kept and {*kept} <= {*left} & {*right})


def element(scalar: complex, dtype: DType) -> Any:
    return np.array(as_element(scalar, dtype), dtype)[()]


def extents_of(arrays: Iterable[Labelled]) -> dict[Hashable, int]:
    return {label: n for x in arrays for label, n in zip(x.labels, x.array.shape, strict=True)}


def _needed(arrays: Sequence[Labelled], others: Sequence[Labelled]) -> Labels:
    wanted = extents_of(others)
    return tuple(label for label in extents_of(arrays) if label in wanted)


def _squeezed(x: Labelled) -> Labelled:
    units = {label: 0 for label, extent in extents_of([x]).items() if extent == 1}
    return indexed(x, units) if units else x


def indexed(x: Labelled, key: dict[Hashable, Any]) -> Labelled:
    axes = [key.get(label, slice(None)) for label in x.labels]
    kept = (label for label, axis in zip(x.labels, axes, strict=True) if isinstance(axis, slice))
    return Labelled(x.array[(*axes, ...)], tuple(kept))
