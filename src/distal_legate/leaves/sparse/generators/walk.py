"""Walks the coordinate trees of a product's factors: iteration, intersection, union and search."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

from distal_legate.leaves.llvm.emitter import Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import LINE
from distal_legate.leaves.sparse.generators.memory import Integers, Words, is_below
from distal_legate.leaves.sparse.structure import (
    Array,
    IndexRecord,
    LevelRecord,
    Product,
    ProductRecord,
    Space,
)
from distal_legate.notation.levels import LevelArrays, last_sharing

#: How many positions ahead the rows of dense operands are prefetched, and a tree's own arrays.
_ROWS_AHEAD, _ELEMENTS_AHEAD, _STREAM_AHEAD = 12, 64, 256


class Ranges:
    def __init__(self, words: Words, space: Space) -> None:
        self.space, self.records = space, [words.record(IndexRecord) for _ in space.bits]

    def includes(self, index: int, coordinate: Int) -> Int | None:
        lo, _, step = self.records[index]
        return ((coordinate - lo) % step).equals(0) if self.space.is_strided[index] else None


class Factor:
    def __init__(self, words: Words, array: Array, space: Space) -> None:
        self.axes, self.levels, self.address = array.axes, array.levels, words.next()
        self.strides = [] if self.levels else [words.next() for _ in self.axes]
        for axis, stride in enumerate(array.unit_strides):
            self.strides[axis] = (
                self.address.code.constant(stride) if stride else self.strides[axis]
            )
        self.is_cut = array.is_cut
        self.root = words.next() if self.levels else self.address.code.constant(0)
        self.fault = words.next() if array.is_loose else None
        self.records = [words.record(LevelRecord) for _ in self.levels]
        self.arrays = [
            LevelArrays(
                record.extent,
                Integers(record.pos, space.position_bits),
                Integers(record.crd, space.bits[axis]),
            )
            for record, axis in zip(self.records, self.axes, strict=False)
        ]

    def give_up_if(self, is_bad: Int) -> None:
        """A loose factor's fault ends the kernel, before anything is reached through it."""
        assert self.fault is not None
        builder = is_bad.code.builder
        with builder.if_then(is_bad.value, likely=False):
            self.fault.set_word(0, 1)
            builder.ret_void()


#: A node's positions: one, unless its level repeats a coordinate.
Node = tuple[Int, Int]


@dataclass(frozen=True)
class Place:
    """Where a walk stands."""

    coordinates: dict[int, Int]
    #: For each factor, its root and the nodes below that have been reached.
    paths: tuple[tuple[Node, ...], ...]
    #: Whether all those nodes exist. None if they surely do.
    is_live: Int | None = None
    #: The innermost loop's index, and a coordinate that it will have soon.
    ahead: tuple[int, Int] | None = None

    def below(self, factor: int, node: Node) -> "Place":
        paths = list(self.paths)
        paths[factor] += (node,)
        return replace(self, paths=tuple(paths))

    def given(self, condition: Int | None) -> "Place":
        if condition is None or self.is_live is None:
            return replace(self, is_live=self.is_live or condition)
        return replace(self, is_live=self.is_live & condition)


class Walk:
    """One product's trees."""

    def __init__(
        self, code: Emitter, words: Words, product: Product, ranges: Ranges, item: int
    ) -> None:
        """`item` is the size of a value, or 0 if the values will not be read."""
        self.code, self.product, self.ranges, self.item = code, product, ranges, item
        self.look_ahead = _ELEMENTS_AHEAD if product.is_scattered else _ROWS_AHEAD
        self.record = words.record(ProductRecord)
        self.factors = [Factor(words, array, ranges.space) for array in product.factors]
        self.start = Place({}, tuple(((f.root, f.root + 1),) for f in self.factors))

    @contextmanager
    def each(self, place: Place, index: int) -> Iterator[Place]:
        """Loop over the coordinates of an index at which the product may be non-zero."""
        stored = self.iterated(place, index)
        if not stored:
            with self.code.loop(*self.ranges.records[index]) as coordinate:
                yield from self._if_live(self.bind(place, index, coordinate))
        elif len(stored) == 1 and not self.repeats(place, number := stored[0]):
            factor, depth = self.factors[number], len(place.paths[number]) - 1
            level, arrays = factor.levels[depth], factor.arrays[depth]
            lo, hi = self.children(place, number)
            self._prefetch_children(place, number, lo)
            with self.code.loop(lo, hi) as position:
                coordinate = level.coordinate(arrays, position)
                if factor.fault:
                    factor.give_up_if(~is_below(coordinate, arrays.extent))
                inside = place.below(number, (position, position + 1))
                inside = inside.given(self.ranges.includes(index, coordinate))
                soon = (position + self.look_ahead).at_most(factor.records[depth].hi - 1)
                ahead = index, level.coordinate(arrays, soon)
                yield from self._if_live(replace(self.bind(inside, index, coordinate), ahead=ahead))
        else:
            with merge([(self, place)], index) as (inside,):
                yield from self._if_live(inside)

    def bind(self, place: Place, index: int, coordinate: Int) -> Place:
        """Give an index its value, and go down every level whose index now has one."""
        coordinates = place.coordinates | {index: coordinate}
        is_inner = index != self.product.vector
        place = replace(place, coordinates=coordinates, ahead=None if is_inner else place.ahead)
        for number, factor in enumerate(self.factors):
            for depth in range(len(place.paths[number]) - 1, len(factor.levels)):
                if factor.axes[depth] not in coordinates:
                    break
                place = self._located(place, number, depth, coordinates[factor.axes[depth]])
        return place

    def iterated(self, place: Place, index: int) -> list[int]:
        """The factors whose next level stores some coordinates of an index."""
        return [
            number
            for number, (factor, path) in enumerate(zip(self.factors, place.paths, strict=True))
            if len(path) <= len(factor.levels)
            and factor.axes[len(path) - 1] == index
            and not factor.levels[len(path) - 1].is_full
        ]

    def repeats(self, place: Place, number: int) -> bool:
        """Whether a coordinate's positions make one node. In a loose list each is its own."""
        factor, depth = self.factors[number], len(place.paths[number]) - 1
        return not factor.fault and last_sharing(factor.levels, depth) > depth

    def crd(self, place: Place, number: int) -> Integers:
        crd: Integers = self.factors[number].arrays[len(place.paths[number]) - 1].crd
        return crd

    def children(self, place: Place, number: int) -> Node:
        """The positions under a factor's node that are in the call's range."""
        code, factor, path = self.code, self.factors[number], place.paths[number]
        depth, lo, hi = len(path) - 1, Variable(code, 0), Variable(code, 0)
        record, arrays = factor.records[depth], factor.arrays[depth]
        with code.when(place.is_live):
            first, end = factor.levels[depth].children(arrays, *path[-1])
            if factor.fault and "pos" in factor.levels[depth].arrays:
                factor.give_up_if(is_below(record.hi, end))
                factor.give_up_if(is_below(end, first))
            lo.set(first)
            hi.set(end)
            if factor.is_cut[depth]:
                wanted, end = self.ranges.records[factor.axes[depth]], end.at_most(record.hi)
                lo.set(arrays.crd.seek(first.at_least(record.lo), end, wanted.lo))
                hi.set(arrays.crd.seek(lo.get(), end, wanted.hi))
        return lo.get(), hi.get()

    def prefetch_stream(
        self, factor: Factor, position: Int, size: int, ahead: int = _STREAM_AHEAD
    ) -> None:
        """A last level's coordinates, and `size` bytes of values, some way past a position.

        The processor's own prefetching falls behind when short loops end unforeseen.
        """
        crd, soon = factor.arrays[-1].crd, position + ahead
        (crd.address + soon * crd.size).prefetch(level=1)
        for start in range(0, size * bool(self.item), LINE):
            (factor.address + soon * self.item + start).prefetch(level=1)

    def _prefetch_children(self, place: Place, number: int, first: Int) -> None:
        """Those of a later node of the last level but one."""
        factor, depth = self.factors[number], len(place.paths[number]) - 1
        is_listed = factor.fault and factor.levels[depth].shares_positions
        if is_listed or not 0 < depth == len(factor.levels) - 1:
            return
        if self.product.fetches_rows is None or not place.ahead or place.ahead[0] != factor.axes[0]:
            self.prefetch_stream(factor, first, 2 * LINE)
        elif self.product.fetches_rows:
            self.prefetch_stream(factor, factor.arrays[1].pos[place.ahead[1]], 2 * LINE, ahead=0)

    def _located(self, place: Place, number: int, depth: int, coordinate: Int) -> Place:
        factor = self.factors[number]
        level, arrays = factor.levels[depth], factor.arrays[depth]
        if level.is_full:
            position = level.children(arrays, *place.paths[number][-1])[0] + coordinate
            return place.below(number, (position, position + 1))
        lo, hi = self.children(place, number)
        position = arrays.crd.seek(lo, hi, coordinate)
        repeats = self.repeats(place, number)
        end = arrays.crd.seek(position, hi, coordinate + 1) if repeats else position + 1
        is_there = arrays.crd.head(position, hi).equals(coordinate)
        return place.below(number, (position, end)).given(is_there)

    def _if_live(self, place: Place) -> Iterator[Place]:
        with self.code.when(place.is_live):
            yield replace(place, is_live=None)


class _Cursor:
    """It loads its next coordinate before it knows whether to step, so that no step waits."""

    def __init__(self, walk: Walk, place: Place, number: int) -> None:
        self.factor, self.crd = number, walk.crd(place, number)
        start, self.stop = walk.children(place, number)
        self.position = Variable(walk.code, start)
        self.head = Variable(walk.code, self.crd.head(start, self.stop))

    def seek(self, start: Int, coordinate: Int) -> None:
        self.position.set(self.crd.seek(start, self.stop, coordinate))
        self.head.set(self.crd.head(self.position.get(), self.stop))

    def advance(self, coordinate: Int, may_lag: bool, repeats: bool) -> tuple[Node, Int]:
        """Move past a coordinate. Gives its node, and whether that exists."""
        if may_lag:
            with coordinate.code.when(self.head.get() < coordinate):
                self.seek(self.position.get() + 1, coordinate)
        start, head = self.position.get(), self.head.get()
        is_there = head.equals(coordinate)
        if repeats:
            self.seek(start, coordinate + 1)
            return (start, self.position.get()), is_there
        self.head.set(is_there.pick(self.crd.head(start + 1, self.stop), head))
        self.position.set(start + is_there.pick(1, 0))
        return (start, start + 1), is_there


@contextmanager
def merge(walks: Sequence[tuple[Walk, Place]], index: int) -> Iterator[list[Place]]:
    """Loop over the union of several products' coordinates, each the intersection of its factors'.

    Which products are present is decided as the loop runs, so the code grows with their number and
    not with their combinations.
    """
    code, ranges = walks[0][0].code, walks[0][0].ranges
    wanted, end = ranges.records[index], 2 ** (ranges.space.bits[index] - 1) - 1
    groups = [
        [_Cursor(walk, place, number) for number in walk.iterated(place, index)]
        for walk, place in walks
    ]
    following = Variable(code, wanted.lo)  # for the products that have every coordinate
    with code.repeat() as go_on:
        heads, candidates = [[cursor.head.get() for cursor in group] for group in groups], []
        for (_, place), own in zip(walks, heads, strict=True):
            if own:
                candidates.append(reduce(lambda a, b: (a > b).pick(a, b), own))
            else:
                has_more = place.given(following.get() < wanted.hi).is_live
                assert has_more is not None
                candidates.append(has_more.choose(following.get(), end))
        coordinate = reduce(lambda a, b: (a < b).pick(a, b), candidates)
        go_on(coordinate < end)
        following.set(coordinate + 1)
        places = []
        for (walk, above), group in zip(walks, groups, strict=True):
            # A cursor that is not live is empty, so being present implies that it is.
            place = replace(above, is_live=None) if group else above
            for cursor in group:
                repeats = walk.repeats(above, cursor.factor)
                node, is_there = cursor.advance(coordinate, len(group) > 1, repeats)
                place = place.below(cursor.factor, node).given(is_there)
            place = place.given(ranges.includes(index, coordinate))
            places.append(walk.bind(place, index, coordinate))
        yield places
