"""Multiplies and sums along a walk. Each factor is applied outside the loops that it lacks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import reduce
from typing import Any

from distal_legate.leaves.llvm.emitter import Int
from distal_legate.leaves.llvm.processor import LINE
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.leaves.sparse.generators.totals import Chunk, LongTotal, Total
from distal_legate.leaves.sparse.generators.walk import Factor, Place, Walk
from distal_legate.notation.dtypes import DType


class Sums:
    def __init__(self, walk: Walk, dtype: DType, lanes: int) -> None:
        self.walk, self.code, self.product = walk, walk.code, walk.product
        self.scalar = Chunk(Vectors(self.code, dtype, 1), [None])
        self._dtype, self._vectors = dtype, Vectors(self.code, dtype, lanes)
        self._total = LongTotal if self.product.gathers_long else Total

    def totals(self, place: Place, kept: Sequence[int]) -> Iterator[tuple[Place, Total]]:
        """Emit the loops down to the last index in `kept`, and in them the sum over the rest."""
        order = [index for index in self.product.order if index not in place.coordinates]
        depth = max((at + 1 for at, index in enumerate(order) if index in kept), default=0)
        with ExitStack() as loops:
            for index in order[:depth]:
                place = loops.enter_context(self.walk.each(place, index))
            is_wide = self.product.vector in kept
            for inside, chunk in self._chunks(place) if is_wide else [(place, self.scalar)]:
                total = self._total(chunk)
                self._add(total, inside, order[depth:], frozenset())
                yield inside, total

    def scaled(self, total: Total) -> list[Any]:
        if not self.product.is_scaled or not self.product.factors:
            return total.values
        vectors, coefficient = total.chunk.vectors, self.walk.record.coefficient
        scaled = (vectors.scale(value, coefficient) for value in total.values)
        return [total.is_found.choose(value, vectors.zero).value for value in scaled]

    def is_complete(self, place: Place) -> bool:
        """Whether no loop is left."""
        return self.product.vector is None and place.coordinates.keys() >= set(self.product.order)

    def add_if_live(self, total: Total, place: Place) -> None:
        """Add the product at a place that has no loop left.

        A choice between two floats would be a branch, so one that is not live reads zeros.
        """
        vectors, zero = self.scalar.vectors, self.code.constant_address(self.scalar.vectors.zero)
        factors = [self._address(n, place) for n in range(len(self.walk.factors))]
        coefficient, *addresses = (
            address if place.is_live is None else place.is_live.pick(address, zero)
            for address in (self.walk.record.coefficient, *factors)
        )
        value = reduce(vectors.multiply, map(vectors.broadcast, addresses or [coefficient]))
        if self.product.is_scaled and addresses:
            value = vectors.scale(value, coefficient)
        total.add_product([[value]], place.is_live)

    def prefetch(self, factor: Factor, place: Place) -> None:
        """The row that a stored coordinate will soon select is one that nothing predicts."""
        if place.ahead and self.walk.item and place.ahead[0] in factor.axes:
            address = offset(factor, place.coordinates | dict([place.ahead]))
            for start in range(0, self.product.unroll * self._vectors.bytes, LINE):
                (address + start).prefetch(level=1)

    def _add(self, total: Total, place: Place, order: Sequence[int], done: frozenset[int]) -> None:
        bound = place.coordinates.keys()
        ready = {n for n, factor in enumerate(self.walk.factors) if bound >= set(factor.axes)}
        own, chunk, vector = sorted(ready - done), total.chunk, self.product.vector
        if len(order) == 1 and not own and self.product.gathers > 1:
            self._add_gathered(total, place, order[0], done)
        elif order and not own:
            with self.walk.each(place, order[0]) as inside:
                self._add(total, inside, order[1:], done)
        elif order:
            inner = self._total(chunk)
            self._add(inner, place, order, done | ready)
            with self.code.when(inner.is_found):
                total.add_product([*(self._load(n, place, chunk) for n in own), inner.values])
        elif vector is not None and vector not in bound:
            rest = [n for n in range(len(self.walk.factors)) if n not in ready]
            inner = self._total(Chunk(self._vectors, [None] * self.product.unroll))
            for inside, run in self._chunks(place):
                inner.add_product([self._load(n, inside, run) for n in rest])
            dot = self._vectors.total(reduce(self._vectors.add, inner.values))
            total.add_product([*(self._load(n, place, chunk) for n in own), [dot]])
        else:
            constant = [chunk.vectors.broadcast(self.walk.record.coefficient)] * len(chunk.masks)
            total.add_product([self._load(n, place, chunk) for n in own] or [constant])

    def _add_gathered(self, total: Total, place: Place, index: int, done: frozenset[int]) -> None:
        """Sum over a node's children in runs. The last reads on into the next node's, masked."""
        walk, code, scalars = self.walk, self.code, self.scalar.vectors
        (number,), runs = (
            walk.iterated(place, index),
            Vectors(code, self._dtype, self.product.gathers),
        )
        factor, (lo, hi) = walk.factors[number], walk.children(place, number)
        for has_room in code.branches(hi + runs.lanes < factor.records[-1].hi):
            if not has_room:
                with walk.each(place, index) as inside:
                    self._add(total, inside, (), done)
                continue
            sums = self._total(Chunk(runs, [None]))
            with code.loop(lo, hi, runs.lanes) as start:
                walk.prefetch_stream(factor, start, runs.bytes)
                if factor.fault:
                    crd, extent = walk.crd(place, number), factor.records[-1].extent
                    factor.give_up_if(crd.has_outside(start, runs.lanes, extent))
                product = runs.load(factor.address + start * runs.item)
                lanes = [walk.crd(place, number)[start + lane] for lane in range(runs.lanes)]
                soon = (start + walk.look_ahead).at_most(factor.records[-1].hi - runs.lanes)
                for dense in (f for n, f in enumerate(walk.factors) if n not in {number, *done}):
                    for lane in range(runs.lanes * self.product.is_scattered):
                        coming = {index: walk.crd(place, number)[soon + lane]}
                        offset(dense, place.coordinates | coming).prefetch(level=2)
                    at = (offset(dense, place.coordinates | {index: lane}) for lane in lanes)
                    product = runs.multiply(product, runs.joined(list(map(scalars.load, at))))
                kept = code.builder.select(
                    runs.mask((hi - start).at_most(runs.lanes)), product, runs.zero
                )
                sums.add_product([[kept]])
            total.add_product([[runs.total(*sums.values)]], lo < hi)

    def _chunks(self, place: Place) -> Iterator[tuple[Place, Chunk]]:
        """Emit a loop over whole chunks of the vector index, and then the rest under masks."""
        vector, unroll, vectors = self.product.vector, self.product.unroll, self._vectors
        assert vector is not None
        (lo, hi, _), size = self.walk.ranges.records[vector], unroll * vectors.lanes
        rest = (hi - lo) % size
        with self.code.loop(lo, hi - rest, size) as start:
            whole = Chunk(vectors, [None] * unroll, self.code.constant(size))
            yield self.walk.bind(place, vector, start), whole
        with self.code.when(rest > 0):
            masks = [vectors.mask(rest - n * vectors.lanes) for n in range(unroll)]
            yield self.walk.bind(place, vector, hi - rest), Chunk(vectors, masks, rest)

    def _load(self, number: int, place: Place, chunk: Chunk) -> list[Any]:
        factor, vectors = self.walk.factors[number], chunk.vectors
        address = self._address(number, place)
        if self.product.is_scattered and place.ahead and not factor.levels:
            offset(factor, place.coordinates | dict([place.ahead])).prefetch(level=2)
        if chunk.length is None or self.product.vector not in factor.axes:
            return [vectors.broadcast(address)] * len(chunk.masks)
        if not factor.levels:
            self.prefetch(factor, place)
        return [vectors.load(address + n * vectors.bytes, m) for n, m in enumerate(chunk.masks)]

    def _address(self, number: int, place: Place) -> Int:
        return address_of(self.walk, number, place, self._vectors.item)


def address_of(walk: Walk, number: int, place: Place, item: int) -> Int:
    """Of a factor's value, at a place that has all of its coordinates."""
    factor = walk.factors[number]
    if factor.levels:
        return factor.address + place.paths[number][-1][0] * item
    return offset(factor, place.coordinates)


def offset(factor: Factor, coordinates: dict[int, Int]) -> Int:
    """The address of an element of a dense array."""
    steps = (coordinates[a] * stride for a, stride in zip(factor.axes, factor.strides, strict=True))
    return reduce(Int.__add__, steps, factor.address)
