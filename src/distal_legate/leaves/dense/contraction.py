"""A product of strided arrays, summed into another, with no labels or addresses left."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.notation.dtypes import DType


class Loop(NamedTuple):
    extent: int
    #: In bytes: the result's, then each factor's. The loop is summed if the result's is 0.
    strides: tuple[int, ...]

    @property
    def is_summed(self) -> bool:
        return self.strides[0] == 0


@dataclass(frozen=True)
class Contraction:
    dtype: DType
    factors: int
    loops: tuple[Loop, ...]
    processor: Processor
    #: Whether alpha is other than 1.
    is_scaled: bool = False
    #: Whether the result can be written past the cache: beta is 0, and its address is aligned.
    may_stream: bool = False

    @property
    def lanes(self) -> int:
        return self.processor.lanes(self.dtype)

    @property
    def iterations(self) -> int:
        return math.prod(loop.extent for loop in self.loops)

    @property
    def should_stream(self) -> bool:
        return self.may_stream and self.size(0) > self.processor.l3

    def size(self, operand: int) -> int:
        """The bytes of the result (operand 0) or of a factor."""
        extents = (loop.extent for loop in self.loops if loop.strides[operand])
        return math.prod(extents) * self.dtype.itemsize

    def copy_along(self, loops: Iterable[Loop]) -> "Contraction":
        """A plain copy of such elements. Each loop has the target's stride, then the source's."""
        return replace(self, factors=1, loops=merged(loops), is_scaled=False)


class Scalars(NamedTuple):
    """The addresses that a kernel takes. See `records.Call`."""

    alpha: int
    beta: int
    one: int

    @property
    def continued(self) -> "Scalars":
        """For a later contribution to elements that beta has been applied to."""
        return self._replace(beta=self.one)


#: Records `result = alpha * product + beta * result`, on the result's and the factors' addresses.
Kernel: TypeAlias = Callable[[Recorder, Scalars, Sequence[int]], None]


class Candidate(NamedTuple):
    """One way to compute a contraction, with the model's estimate of its time."""

    cycles: float
    description: str
    build: Callable[[], Kernel]


def merged(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """The fewest loops that walk the same elements, those of small strides first."""
    result: list[Loop] = []
    for loop in sorted((x for x in loops if x.extent > 1), key=lambda x: sum(map(abs, x.strides))):
        for at, inner in enumerate(result):
            if loop.strides == tuple(stride * inner.extent for stride in inner.strides):
                result[at] = Loop(inner.extent * loop.extent, inner.strides)
                break
        else:
            result.append(loop)
    return tuple(result)


class Part(NamedTuple):
    """Some of a contraction's iterations."""

    loops: tuple[Loop, ...]
    offsets: tuple[int, ...]
    #: Whether an earlier part has added to the same elements.
    continues: bool = False

    def blocked(self, at: int, size: int, place: int) -> "list[Part]":
        """Cut a loop into blocks, with the loop over them at `place`. What is left over follows."""
        loop, loops = self.loops[at], list(self.loops)
        blocks, rest = divmod(loop.extent, size)
        if blocks < 2:
            return [self]
        loops[at] = Loop(rest, loop.strides)
        moved = (o + s * size * blocks for o, s in zip(self.offsets, loop.strides, strict=True))
        remainder = Part(tuple(loops), tuple(moved), self.continues or loop.is_summed)
        loops[at] = Loop(size, loop.strides)
        loops.insert(place, Loop(blocks, tuple(stride * size for stride in loop.strides)))
        return [self._replace(loops=tuple(loops)), *[remainder] * (rest > 0)]

    def first_touches(self) -> "list[Part]":
        """The trips that are first to touch their elements of the result, and then the others."""
        summed = [at for at, loop in enumerate(self.loops) if loop.is_summed and loop.extent > 1]
        if self.continues or not summed:
            return [self]
        loop, loops = self.loops[summed[-1]], list(self.loops)
        loops[summed[-1]] = loop._replace(extent=1)
        first = self._replace(loops=tuple(loops))
        loops[summed[-1]] = loop._replace(extent=loop.extent - 1)
        moved = tuple(o + s for o, s in zip(self.offsets, loop.strides, strict=True))
        return [*first.first_touches(), Part(tuple(loops), moved, True)]


def in_parts(parts: Sequence[Part], build: Callable[[tuple[Loop, ...]], Kernel]) -> Kernel:
    kernels = [build(part.loops) for part in parts]

    def run(tape: Recorder, scalars: Scalars, addresses: Sequence[int]) -> None:
        for part, kernel in zip(parts, kernels, strict=True):
            moved = [a + offset for a, offset in zip(addresses, part.offsets, strict=True)]
            kernel(tape, scalars.continued if part.continues else scalars, moved)

    return kernels[0] if len(parts) == 1 else run
