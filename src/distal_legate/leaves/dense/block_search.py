"""GETT's search: ranks the roles of the factors, block shapes and loop orders by a model.

Every combination of the groups' block shapes is costed at once, on arrays with an axis for each.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from distal_legate.leaves.dense import model
from distal_legate.leaves.dense.blocking import (
    Blocking,
    C,
    S,
    V,
    group_of,
    members,
    oriented,
    packed_s_loop,
)
from distal_legate.leaves.dense.contraction import Contraction, Loop
from distal_legate.leaves.dense.records import STREAM_ALIGNMENT
from distal_legate.leaves.llvm.processor import LINE

_GROUPS = "VSKB"
_GROUPS_OF = {C: "VSB", V: "VKB", S: "SKB"}
#: The groups' loops over blocks, from the outside in. Batch loops go around them all.
_ORDERS = ("SKV", "VKS", "VSK")
#: To start and to store a tile, and more if it goes through the stack.
_TILE_CYCLES, _EDGE_CYCLES = 60, 70
_BLOCK_CYCLES = 400
_WAYS, _PAGE = 16, 4096
#: How much slower tiles are each time that S, in place, overfills its sets of a cache twofold.
_CROWDED = 0.1
#: Streaming parts of lines is slow, so a tile's row must hold a whole one wherever it starts.
_STREAMED_ROW = 2 * LINE


def ranked(contraction: Contraction, count: int) -> list[tuple[float, Blocking]]:
    """The best `count` blockings of each kind, with their estimated cycles."""
    found: dict[object, tuple[float, Blocking]] = {}
    for swaps in (False, True):
        shapes = _Shapes(oriented(contraction, swaps))
        for (order, *rest), cycles in shapes.costs():
            flat = cycles.ravel()
            for best in np.argsort(flat)[:count] if count > 1 else [flat.argmin()]:
                sizes = shapes.sizes_at(np.unravel_index(best, cycles.shape))
                # The place in the order of a group that has one block makes no difference.
                pairs = zip(shapes.loops, sizes, strict=True)
                cut = {group_of(loop) for loop, size in pairs if size < loop.extent}
                key = (swaps, sizes, *filter(cut.__contains__, order), *rest)
                if flat[best] < found.get(key, (math.inf,))[0]:
                    found[key] = (float(flat[best]), Blocking(swaps, sizes, order, *rest))
    return sorted(found.values(), key=lambda pair: pair[0])


def _doublings(ratio: Any) -> Any:
    return np.log2(np.maximum(ratio, 1))


def _grown(
    loops: Sequence[Loop], order: list[int], sizes: dict[int, int], cap: int, unit: int
) -> None:
    """Give the loops, in order, what room is left. A cut loop gets even blocks of whole units."""
    for at in order:
        extent = loops[at].extent
        room = cap // (math.prod(sizes.values()) // sizes[at])
        if room >= extent:
            sizes[at] = extent
        elif room > sizes[at]:
            step = next(
                step for step in (unit, math.gcd(unit, 16), math.gcd(unit, 4), 1) if step <= room
            )
            even = -(-extent // -(-extent // (room - room % step)))
            sizes[at] = -(-even // step) * step
            unit = 1
        unit //= math.gcd(unit, sizes[at])


class _Shapes:
    """The block shapes worth trying, and the model's cost of each combination."""

    def __init__(self, contraction: Contraction) -> None:
        self.contraction, self.loops = contraction, contraction.loops
        self.processor, self.item = contraction.processor, contraction.dtype.itemsize
        self.lanes = contraction.lanes
        self.choices = {group: self._choices(group) for group in _GROUPS}
        self.size: dict[int, Any] = {}
        for axis, choices in enumerate(self.choices.values()):
            shape = [-1 if n == axis else 1 for n in range(len(_GROUPS))]
            for at in choices[0]:
                self.size[at] = np.array([sizes[at] for sizes in choices], float).reshape(shape)
        one = np.ones((1,) * len(_GROUPS))
        self.extent, self.block, self.trips = {}, {}, {}
        for group, (own, *_) in self.choices.items():
            self.extent[group] = math.prod(self.loops[at].extent for at in own)
            self.block[group] = math.prod((self.size[at] for at in own), start=one)
            trips = (np.ceil(self.loops[at].extent / self.size[at]) for at in own)
            self.trips[group] = math.prod(trips, start=one)

    def sizes_at(self, position: Sequence[Any]) -> tuple[int, ...]:
        sizes: dict[int, int] = {}
        for choices, at in zip(self.choices.values(), position, strict=True):
            sizes |= choices[at]
        return tuple(sizes[at] for at in range(len(self.loops)))

    def _choices(self, group: str) -> list[dict[int, int]]:
        """Blocks that follow one tensor's layout, after giving another's first loop a run."""
        (height, width), lanes = self.processor.tile, self.lanes
        depth = self.processor.l1 // (2 * height * self.item)
        unit, caps = {
            "V": (width * lanes, [width * lanes << n for n in range(8)]),
            "S": (height, [height << n for n in (2, 4, 6, 8, 10)]),
            "K": (lanes, [depth // 12, depth // 6, depth // 3, 2 * depth // 3, depth]),
            "B": (lanes, [1, lanes, 8 * lanes, 64 * lanes]),
        }[group]
        orders = [members(self.loops, group, t) for t in (C, V, S) if group in _GROUPS_OF[t]]
        found = {}
        for cap, lead, rest in product(caps, orders, orders):
            for share in (cap,) if lead[:1] == rest[:1] else (lanes, unit, 4 * unit):
                sizes = dict.fromkeys(sorted(rest), 1)
                _grown(self.loops, lead[:1], sizes, min(share, cap), unit)
                _grown(self.loops, rest, sizes, cap, unit if lead[:1] == rest[:1] else lanes)
                found[tuple(sizes.values())] = sizes
        return list(found.values())

    def _bytes(self, tensor: int) -> Any:
        return math.prod(self.block[group] for group in _GROUPS_OF[tensor]) * self.item

    def _run(self, tensor: int, sizes: dict[int, Any]) -> Any:
        """The consecutive bytes in which a block lies in a tensor."""
        run: Any = np.float64(self.item)
        expected, is_open = self.item, np.True_
        for at in members(self.loops, _GROUPS_OF[tensor], tensor):
            extent, strides = self.loops[at]
            if abs(strides[tensor]) != expected:
                break
            run = run * np.where(is_open, sizes[at], 1)
            expected, is_open = expected * extent, is_open & (sizes[at] == extent)
        return run

    def _passes(self, tensor: int, order: str) -> Any:
        """How often each block of a tensor is visited."""
        absent = next(group for group in order if group not in _GROUPS_OF[tensor])
        inside = math.prod(self.trips[group] for group in order.partition(absent)[2])
        return np.where(inside > 1, self.trips[absent], 1)

    def _unit(self, tensor: int) -> int | None:
        first = members(self.loops, _GROUPS_OF[tensor], tensor)[:1]
        return first[0] if first and self.loops[first[0]].strides[tensor] == self.item else None

    def _copy(self, tensor: int, packed: int | None) -> Any:
        """One pass of copying between a tensor and a block whose contiguous loop is `packed`."""
        own = self._unit(tensor)
        target, source = (1 if at is None else self.size[at] for at in (packed, own))
        each = model.copy_cycles(self.lanes, target, source, own is not None and own == packed)
        return each * math.prod(self.extent[group] for group in _GROUPS_OF[tensor])

    def _multiplying(self, lane_loop: int | None, is_padded: bool) -> tuple[Any, Any]:
        """The micro-kernel's cycles, and the bytes of a packed block of V."""
        (height, width), block = self.processor.tile, self.block
        run = self.size[lane_loop] if is_padded and lane_loop is not None else block["V"]
        vectors = np.ceil(run / self.lanes) * block["V"] / run
        across, down = np.ceil(vectors / width), np.ceil(block["S"] / height)
        parts = 2 if self.contraction.dtype.kind == "c" else 1
        step = parts * np.maximum(vectors / across * height / 2, (vectors / across + height) * 0.7)
        tiles = (
            across * down * math.prod(self.extent[g] / block[g] for g in "VS") * self.extent["B"]
        )
        # Blocks that do not divide their loops leave short ones, with short tiles.
        short = math.prod(1 + 0.3 * (self.trips[g] * block[g] / self.extent[g] - 1) for g in "VS")
        v_bytes = vectors * self.lanes * self.item * block["K"] * block["B"]
        # Rows of S that do not stay in the second cache arrive late for their first tile.
        step = step * (1 + 0.25 / across * (self._bytes(S) + v_bytes > self.processor.l2 * 0.6))
        edges = (block["S"] % height > 0) / down + (run % self.lanes > 0) * block[
            "V"
        ] / run / across
        overhead = _TILE_CYCLES + _EDGE_CYCLES * np.minimum(edges + self.contraction.is_scaled, 1)
        cycles = tiles * short * (self.extent["K"] * step + self.trips["K"] * overhead)
        cycles = cycles + _BLOCK_CYCLES * math.prod(self.trips.values())
        return cycles, v_bytes

    def _in_place(self) -> Any:
        """How much slower tiles are when they read S where it lies."""
        unit = self._unit(S)
        group = "B" if unit is None else group_of(self.loops[unit])
        if self.contraction.size(S) <= self.processor.l1:
            return 1.0
        slowdown = {"K": 1.03, "S": 1.18, "B": 2.0}[group]
        rows, panel = np.float64(self.processor.tile[0]), dict(self.size)
        for at in members(self.loops, "S", S if group == "S" else C):
            panel[at] = np.minimum(self.size[at], rows)
            rows = np.ceil(rows / panel[at])
        panel |= dict.fromkeys(members(self.loops, "B", S), 1)
        first = self._crowding(S, panel, self.processor.l1, _PAGE)
        second = self._second_crowding(S)
        return slowdown + _CROWDED * (_doublings(first) + _doublings(second))

    def _crowding(self, tensor: int, sizes: dict[int, Any], capacity: int, way: int) -> Any:
        """How many times a box overfills the sets of a cache that its lines fall in."""
        run = self._run(tensor, sizes)
        lines = covered = run + LINE
        for at in members(self.loops, _GROUPS_OF[tensor], tensor):
            stride = abs(self.loops[at].strides[tensor])
            places = np.minimum(sizes[at], way // math.gcd(stride, way))
            covered = covered * np.where(stride >= run, places, 1)
            lines = lines * np.where(stride >= run, sizes[at], 1)
        return lines / (np.minimum(covered, way) * capacity / way)

    def _second_crowding(self, tensor: int) -> Any:
        return self._crowding(tensor, self.size, self.processor.l2, self.processor.l2 // _WAYS)

    def _traffic(self, tensor: int) -> Any:
        cycles = model.traffic_cycles(
            self.processor, self.contraction.size(tensor), self._run(tensor, self.size)
        )
        return cycles * (1 + 0.25 * _doublings(self._second_crowding(tensor)))

    def _results(self) -> list[tuple[bool, bool]]:
        """The ways in which tiles can reach C: whether through a buffer, and whether streamed."""
        contraction, unit = self.contraction, self._unit(C)
        if unit is None or group_of(self.loops[unit]) != "V":
            return [(True, False)]
        # Ordinary stores to an edge would share lines with streamed ones, which is slow.
        can_stream = (
            contraction.should_stream
            and self.processor.tile[1] * self.lanes * self.item >= _STREAMED_ROW
            and self.loops[unit].extent % self.lanes == 0
            and all(
                x.strides[C] % STREAM_ALIGNMENT == 0
                for x in self.loops
                if x is not self.loops[unit]
            )
        )
        return [(False, False), (True, False), *[(False, True)] * can_stream]

    def costs(self) -> Iterator[tuple[tuple[str, bool, bool, bool], Any]]:
        """The cycles of every block shape, for each choice of the other fields of `Blocking`."""
        processor, loops = self.processor, self.loops
        traffic = {tensor: self._traffic(tensor) for tensor in (C, V, S)}
        passes = {order: {t: self._passes(t, order) for t in (C, V, S)} for order in _ORDERS}
        s_bytes, c_bytes = self._bytes(S), self._bytes(C)
        s_copy = self._copy(S, packed_s_loop(loops, self.item, self.lanes))
        in_place = self._in_place()
        for buffers_c, streams_c in self._results():
            lane_loop = next(iter(members(loops, "V", V if buffers_c else C)), None)
            multiplying, v_bytes = self._multiplying(lane_loop, is_padded=not buffers_c)
            v_copy = self._copy(V, lane_loop)
            c_copy = self._copy(C, lane_loop) if buffers_c else 0
            fits = (v_bytes + c_bytes * buffers_c <= processor.l2 * 0.55) & (
                s_bytes <= processor.l3
            )
            writing = 2 * traffic[C]
            if streams_c:
                fits = (
                    fits
                    & (self.trips["K"] == 1)
                    & (self.size[self._unit(C) or 0] % self.lanes == 0)
                )
                writing = self.contraction.size(C) * model.STREAMED_BYTE
                writing = writing * (1 + model.RUN_OVERHEAD / self._run(C, self.size))
            for order, count in passes.items():
                # A block of C that does not stay in the cache is fetched again for each block of K.
                c_passes = np.where(c_bytes > processor.l2 / 2, self.trips["K"], count[C])
                waiting = c_passes * writing + count[V] * traffic[V] + count[S] * traffic[S]
                # What is fetched ahead shares the cache with the blocks in use.
                held = (1 + (self.trips["V"] > 1)) * v_bytes + c_bytes * (1 + buffers_c - streams_c)
                held = held + s_bytes * (1 + (self.trips["V"] * (order == "SKV") < 2))
                spilling = 0.3 * np.clip(held / processor.l2 - 0.6, 0, 0.75) * waiting
                rest = np.where(fits, spilling + count[V] * v_copy + count[C] * c_copy, np.inf)
                for packs_s in (False, True):
                    cycles = model.overlapped(multiplying * (1 if packs_s else in_place), waiting)
                    kind = (order, packs_s, buffers_c, streams_c)
                    yield kind, cycles + rest + count[S] * s_copy * packs_s
