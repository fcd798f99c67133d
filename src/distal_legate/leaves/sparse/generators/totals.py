"""Sums in registers, and the double precision that keeps long ones accurate."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves.accuracy import PIECE
from distal_legate.leaves.llvm.emitter import Int, Variable
from distal_legate.leaves.llvm.vectors import Vectors


class Chunk(NamedTuple):
    """The values that are handled at once: a scalar, or a few vectors with their masks."""

    vectors: Vectors
    masks: Sequence[Any]
    #: The elements in it, if it is a run of the vector index.
    length: Int | None = None


def widened(vectors: Vectors) -> Vectors:
    """As many elements, in double precision."""
    return Vectors(vectors.code, np.dtype(complex if vectors.parts == 2 else float), vectors.lanes)


def cast(value: Any, to: Vectors) -> Any:
    """From one precision to another, or to the same."""
    if value.type == to.type:
        return value
    convert = to.builder.fpext if to.part_bytes == 8 else to.builder.fptrunc
    return convert(value, to.type)


class Total:
    """A sum, and whether it has a term. One with none is a zero that annihilates."""

    def __init__(self, chunk: Chunk) -> None:
        self.chunk, code = chunk, chunk.vectors.code
        self._sums = [Variable(code, chunk.vectors.zero) for _ in chunk.masks]
        self._found = Variable(code, 0)

    @property
    def values(self) -> list[Any]:
        return [variable.get() for variable in self._sums]

    @property
    def is_found(self) -> Int:
        found: Int = self._found.get().differs(0)
        return found

    def add_product(self, factors: Sequence[Sequence[Any]], is_found: Int | None = None) -> None:
        """The product must be zero unless `is_found` holds."""
        vectors = self.chunk.vectors
        for total, (*firsts, last) in zip(self._sums, zip(*factors, strict=True), strict=True):
            if firsts and vectors.parts == 1:
                product = reduce(vectors.multiply, firsts)
                total.set(vectors.add_lanewise_product(total.get(), product, last))
            else:
                total.set(vectors.add(total.get(), reduce(vectors.multiply, (*firsts, last))))
        self._found.set(1 if is_found is None else self._found.get() | is_found.pick(1, 0))


class LongTotal(Total):
    """A sum in single precision, which moves to a wide one on the stack after every `PIECE` terms.

    A sum with fewer terms pays only for counting them.
    """

    def __init__(self, chunk: Chunk) -> None:
        super().__init__(chunk)
        code, self._wide = chunk.vectors.code, widened(chunk.vectors)
        self._count = Variable(code, 0)
        self._moved = [code.scratch(self._wide.bytes) for _ in chunk.masks]

    @property
    def values(self) -> list[Any]:
        vectors, wide = self.chunk.vectors, self._wide
        results = [Variable(vectors.code, total.get()) for total in self._sums]
        with self._seldom(self._count.get() > PIECE - 1):
            for result, moved in zip(results, self._moved, strict=True):
                result.set(cast(wide.add(wide.load(moved), cast(result.get(), wide)), vectors))
        return [result.get() for result in results]

    def add_product(self, factors: Sequence[Sequence[Any]], is_found: Int | None = None) -> None:
        super().add_product(factors, is_found)
        wide, count = self._wide, self._count.get() + 1
        self._count.set(count)
        with self._seldom((count % PIECE).equals(0)):
            for total, moved in zip(self._sums, self._moved, strict=True):
                earlier = (count > PIECE).choose(wide.load(moved), wide.zero).value
                wide.store(wide.add(earlier, cast(total.get(), wide)), moved)
                total.set(self.chunk.vectors.zero)

    def _seldom(self, condition: Int) -> Any:
        return self._wide.builder.if_then(condition.value, likely=False)
