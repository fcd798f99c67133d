"""Models the time of operations that run together, and chooses their points and their tiles."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from distal_legate.compiler.automatic.estimates import worthwhile_points
from distal_legate.compiler.automatic.grids import primes
from distal_legate.compiler.graph import whereabouts
from distal_legate.compiler.graph.operations import Operation, Program, lives_on_host
from distal_legate.leaves.llvm.processor import host
from distal_legate.notation.distribution import Layout, Partitioned
from distal_legate.notation.index import Index
from distal_legate.planning.footprint import MAX_TEMPORARY_BYTES, most_exchanged
from distal_legate.storage.hardware import Hardware

# One core's seconds. Only their proportions decide anything.
_FLOP = 1.2e-11
#: For a byte: in the second cache, in the third, in memory, and from another rank.
_NEAR, _CACHED, _FAR, _REMOTE = 1.5e-11, 3e-11, 7e-11, 1e-9
#: For a byte: to pack it for a product, and to touch it in a page that is new.
_PACKING, _FRESH = 3e-11, 1e-10
#: To call an elementwise kernel, and a product's.
_CALL, _PRODUCT_CALL = 1e-7, 1.5e-6
#: A run of consecutive bytes takes as long as this many more.
_RUN_BYTES = 512
#: Pages of a smaller result have mostly been used before.
_RECYCLED_BYTES = 64 << 20
#: Ranks must make one plan, though their processors may differ.
_COMMON_CACHES = 1 << 20, 16 << 20
#: Tiles are multiples of this, which suits vectors and the micro-kernel's rows.
_GRAIN = 48

#: The values that are spread over several ranks, each with its layout if that is known.
Spread: TypeAlias = Mapping[int, Layout | None]


class Tiling(NamedTuple):
    seconds: float
    #: Into how many points each index is cut, and its extent in one tile.
    cuts: dict[Index, int]
    tile: dict[Index, int]


class _Array(NamedTuple):
    #: For each axis, its index if that may be cut, and its extent.
    axes: tuple[tuple[Index | None, int], ...]
    item: int

    def bytes_in(self, tile: Mapping[Index, int]) -> int:
        return self.item * math.prod(tile[index] if index else n for index, n in self.axes)

    def run_in(self, tile: Mapping[Index, int]) -> int:
        run = self.item
        for index, extent in reversed(self.axes):
            run *= tile[index] if index else extent
            if index and tile[index] < extent:
                break
        return run

    def pieces(self, cuts: Mapping[Index, int]) -> tuple[int, ...]:
        return tuple(cuts.get(index, 1) if index else 1 for index, _ in self.axes)

    def lacks(self, index: Index) -> bool:
        return all(own != index for own, _ in self.axes)


class Model:
    """Of operations that all have the `common` indices. `stored` results outlive them."""

    def __init__(
        self,
        program: Program,
        operations: Sequence[Operation],
        common: Sequence[Index],
        stored: set[int],
        hardware: Hardware,
        spread: Spread,
    ) -> None:
        self._hardware, self._operations = hardware, operations
        self._l2, self._l3 = (host().l2, host().l3) if hardware.ranks == 1 else _COMMON_CACHES
        self._extents = {index: operations[0].extents[index] for index in common}
        made = {program.result(operation) for operation in operations}
        #: Each array that an operation touches, and whether that packs it.
        self._touches: list[tuple[_Array, bool]] = []
        self._all: dict[tuple[int, _Array], None] = {}
        for operation in operations:
            for use in (operation.target, *operation.uses):
                axes = tuple((i if i in common else None, operation.extents[i]) for i in use.axes)
                array = _Array(axes, program.dtype_of(use).itemsize)
                self._touches.append((array, operation.has_reuse))
                self._all[use.slot, array] = None
        values = [(program.places[slot].value, array) for slot, array in self._all]
        self._inputs = [array for value, array in values if value not in made]
        self._outputs = [array for value, array in values if value in made & stored]
        self._passing = [array for value, array in values if value in made - stored]
        #: Those that are stored on several ranks, with the pieces of each axis if they are settled.
        self._spread: list[tuple[_Array, tuple[int, ...] | None]] = []
        for slot, array in self._all:
            value, _ = place = program.places[slot]
            if value in spread and value not in made - stored:
                lying = None if value in made else spread[value]
                layout = whereabouts.layout_at(place, program.signatures[value], lying, hardware)
                self._spread.append((array, _pieces(layout, len(array.axes)) if layout else None))

    @cached_property
    def best(self) -> Tiling:
        cuts = self._cuts()
        box = {index: -(-n // cuts.get(index, 1)) for index, n in self._extents.items()}
        tile, options = box, [(self._seconds(cuts, box, box), box)]
        while len(self._operations) > 1 and self._held(tile) > self._l2 // 2:
            halved = [tile | {index: _half(n)} for index, n in tile.items() if n > 1]
            if not halved:
                break
            last, held = options[-1][0], self._held(tile)
            tried = [(self._seconds(cuts, box, one), one) for one in halved]
            # The least added time for what it takes out of the cache.
            options.append(
                min(tried, key=lambda x: (x[0] - 0.9 * last) / (held - self._held(x[1]) + 1))
            )
            tile = options[-1][1]
        fitting = [x for x in options if self._passing_bytes(x[1]) <= MAX_TEMPORARY_BYTES]
        seconds, tile = min(fitting or options[-1:], key=lambda option: option[0])
        return Tiling(seconds + self._hardware.launch_seconds, cuts, tile)

    def _cuts(self) -> dict[Index, int]:
        whole, hardware, cuts = self._extents, self._hardware, dict[Index, int]()
        points = hardware.processors
        if hardware.ranks == 1:
            points = worthwhile_points(self._seconds({}, whole, whole), hardware)

        def seconds(option: dict[Index, int]) -> float:
            box = {index: -(-n // option.get(index, 1)) for index, n in whole.items()}
            return self._seconds(option, box, box)

        for prime in primes(points) if whole else ():
            cuts = min((cuts | {i: cuts.get(i, 1) * prime} for i in whole), key=seconds)
        return cuts

    def _seconds(
        self, cuts: Mapping[Index, int], box: Mapping[Index, int], tile: Mapping[Index, int]
    ) -> float:
        """At one point."""
        tiles = math.prod(-(-box[index] // tile[index]) for index in box)
        share = math.prod(box[index] / self._extents[index] for index in box)
        inner, outside = self._rate(self._held(tile)), (*self._inputs, *self._outputs)
        outer = self._rate(sum(array.bytes_in(box) for array in outside))
        seconds = sum(
            2 * _FLOP * share * one.volume(one.extents)
            + tiles * (_PRODUCT_CALL if one.has_reuse else _CALL)
            for one in self._operations
        )
        repeats = math.prod(box[index] / tile[index] for index in box)
        for array, is_packed in self._touches:
            seconds += repeats * array.bytes_in(tile) * (inner + (_PACKING if is_packed else 0))
        for array in outside:
            seconds += array.bytes_in(box) * (outer * (1 + _RUN_BYTES / array.run_in(tile)) - inner)
        return seconds + self._keeping(cuts, box) + self._fetching(cuts, box)

    def _keeping(self, cuts: Mapping[Index, int], box: Mapping[Index, int]) -> float:
        """What the results cost beyond their writing: new pages, and the adding of partial ones."""
        seconds = 0.0
        for array in self._outputs:
            size = array.bytes_in(self._extents)
            if size > _RECYCLED_BYTES:
                seconds += array.bytes_in(box) * _FRESH
            if size > self._hardware.memory / 4:
                seconds += size
            if any(array.lacks(index) for index in cuts):
                seconds += (
                    3 * array.bytes_in(box) * self._rate(size) + self._hardware.launch_seconds / 4
                )
        return seconds

    def _fetching(self, cuts: Mapping[Index, int], box: Mapping[Index, int]) -> float:
        """On several ranks. A group cannot fetch in chunks, so it must not hold much for that."""
        moved, held = 0.0, 0
        for array, pieces in self._spread:
            if any(map(array.lacks, cuts)) or (pieces is not None and pieces != array.pieces(cuts)):
                own = array.bytes_in(self._extents) / math.prod(cuts.values())
                overlap = math.prod(map(max, array.pieces(cuts), pieces or array.pieces(cuts)))
                size, whole = array.bytes_in(box), array.bytes_in(self._extents)
                moved, held = moved + size - min(own, whole / overlap), held + size
        largest = max((array.bytes_in(self._extents) for array, _ in self._spread), default=0)
        room = most_exchanged(largest, self._hardware.processors)
        room = max(room, self._passing_bytes(box) // 4)
        return _REMOTE * moved + (held if len(self._operations) > 1 and held > room else 0)

    def _rate(self, size: int) -> float:
        """For a byte, among this many that are in use."""
        l2, l3 = self._l2, self._l3
        sizes = np.log([0.6 * l2, 1.5 * l2, max(l3, 2 * l2), max(3 * l3, 3 * l2)])
        return float(np.interp(math.log(size + 1), sizes, [_NEAR, _CACHED, _CACHED, _FAR]))

    def _held(self, tile: Mapping[Index, int]) -> int:
        return sum(array.bytes_in(tile) for _, array in self._all)

    def _passing_bytes(self, tile: Mapping[Index, int]) -> int:
        return sum(array.bytes_in(tile) for array in self._passing)


def foreseen(
    program: Program, hardware: Hardware, host_limit: int, lying: Mapping[int, Layout]
) -> Spread:
    """Where the values will lie, if each operation runs by itself. `lying` has the inputs."""
    if not whereabouts.matters(hardware):
        return {}
    spread = {
        value: lying.get(value)
        for value, signature in enumerate(program.signatures)
        if value not in program.numbers and not lives_on_host(signature, host_limit)
    }
    for one in program.operations:
        if (value := program.result(one)) not in spread:
            continue
        if one.updates and one.old is not None:
            spread[value] = spread[one.old]
        elif program.is_plain(one) and program.is_whole(one.target) and all(one.extents.values()):
            common = [index for index, n in one.extents.items() if n > 1 and index not in one.uncut]
            cuts = Model(program, [one], common, {value}, hardware, spread).best.cuts
            if cuts and cuts.keys() <= {*one.target.axes}:
                rules = tuple(Partitioned(one.target.axes.index(index)) for index in cuts)
                spread[value] = Layout(tuple(cuts.values()), rules)
    return spread


def _pieces(layout: Layout, ndim: int) -> tuple[int, ...]:
    """Into how many it cuts each axis."""
    pairs = [
        (x.axis, n)
        for x, n in zip(layout.rules, layout.grid, strict=True)
        if isinstance(x, Partitioned)
    ]
    return tuple(math.prod(n for cut, n in pairs if cut == axis) for axis in range(ndim))


def _half(extent: int) -> int:
    half = -(-extent // 2)
    grain = _GRAIN if half > 2 * _GRAIN else 8 if half > 8 else 1
    return min(-(-half // grain) * grain, extent - 1)
