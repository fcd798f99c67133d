"""GETT: packs sub-tensors into cache-sized blocks and multiplies them with a micro-kernel.

This module writes the tables for one blocking. The loops that read them are in `generators`.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from distal_legate.leaves.dense import long_sums
from distal_legate.leaves.dense.block_search import ranked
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
from distal_legate.leaves.dense.contraction import Candidate, Contraction, Kernel
from distal_legate.leaves.dense.copying import Axis, Table, simplified, walk_of
from distal_legate.leaves.dense.loops import cheapest
from distal_legate.leaves.dense.native_kernel import NativeKernel
from distal_legate.leaves.dense.records import BlockLoop, GettBlock, GettRecord, Tables
from distal_legate.leaves.dense.transfers import SLICE_BYTES, transfer_record
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import LINE


def candidates(contraction: Contraction, count: int = 1) -> list[Candidate]:
    if contraction.factors != 2:
        return []
    return [
        Candidate(cycles, str(blocking), partial(build, contraction, blocking))
        for cycles, blocking in ranked(contraction, count)
    ]


def build(contraction: Contraction, blocking: Blocking) -> Kernel:
    pairs = zip(contraction.loops, blocking.sizes, strict=True)
    chain = math.prod(-(-loop.extent // size) for loop, size in pairs if loop.is_summed)
    if long_sums.is_too_long(contraction, chain):
        return long_sums.in_pieces(contraction, chain, _best)
    blocks = _Blocks(oriented(contraction, blocking.swaps), blocking)
    record, size, v_bytes = blocks.record()
    entry = native("dense.generators.gett", contraction.dtype, contraction.processor)
    order = (C, S, V) if blocking.swaps else (C, V, S)
    return NativeKernel(entry, record, blocks.tables, order, size, v_bytes)


def _best(contraction: Contraction) -> Candidate:
    return next(iter(candidates(contraction)), None) or cheapest(contraction)


class _Layout:
    """A packed block: a stride for each loop. The first loop may lie in separate vectors."""

    def __init__(self, item: int) -> None:
        self.strides: dict[int, int] = {}
        self.chunks: dict[int, int] = {}
        self.bytes = item

    def extend(self, loops: Sequence[int], sizes: Sequence[int]) -> None:
        for at in loops:
            self.strides[at] = self.bytes
            self.bytes *= sizes[at]

    def pad(self) -> int:
        """To an odd number of lines, so what lies this far apart uses all the cache's sets."""
        self.bytes = (-(-self.bytes // LINE) | 1) * LINE
        return self.bytes


class _Blocks:
    def __init__(self, contraction: Contraction, blocking: Blocking) -> None:
        self.contraction, self.blocking, self.loops = contraction, blocking, contraction.loops
        self.item, self.lanes = contraction.dtype.itemsize, contraction.lanes
        self.processor = contraction.processor
        self.tables = Tables()
        self._known: dict[object, int] = {}
        self.space = {C: 0, V: 0, S: 0}
        self.lane_loops = members(self.loops, "V", V if blocking.buffers_c else C)
        self.depth_loops = members(self.loops, "K", S)
        self.batch_loops = members(self.loops, "B", C)
        row_lead = S if members(self.loops, "SK", S)[:1] == members(self.loops, "S", S)[:1] else C
        self.row_loops = members(self.loops, "S", row_lead)

    def record(self) -> tuple[int, int, int]:
        """The record's address, the bytes of workspace that it needs, and how many are V's."""
        loops, sizes, size = self.loops, self.blocking.sizes, self.contraction.size
        walked = []
        for group in ("B" + self.blocking.order)[::-1]:
            largest = max(
                (t for t in (C, V, S) if t != {"K": C, "S": V, "V": S}.get(group)), key=size
            )
            walked += [at for at in members(loops, group, largest) if sizes[at] < loops[at].extent]
        ragged = [at for at in walked if loops[at].extent % sizes[at]]
        outer = [
            BlockLoop(
                -(-loops[at].extent // sizes[at]),
                loops[at].strides[V] * sizes[at],
                loops[at].strides[S] * sizes[at],
                loops[at].strides[C] * sizes[at],
                1 << ragged[::-1].index(at) if at in ragged else 0,
                loops[at].is_summed,
            )
            for at in walked
        ]
        options = [[(at, sizes[at]), (at, loops[at].extent % sizes[at])] for at in ragged]
        shapes = [tuple((dict(enumerate(sizes)) | dict(cut)).values()) for cut in product(*options)]
        blocks = [self._block(shape) for shape in shapes]
        buffers, ends = [], [0]
        for tensor in (V, S, C):
            room = -(-self.space[tensor] // LINE) * LINE
            buffers += [ends[-1], ends[-1] + room * self._is_fetched(tensor)]
            ends.append(buffers[-1] + room)
        record = GettRecord(
            self.tables.add(outer),
            len(outer),
            self.tables.add(blocks),
            math.prod(loop.trips for loop in outer),
            self._rows_inside(),
            not (self.blocking.buffers_c or self.blocking.streams_c or self._is_fetched(C)),
            self.blocking.streams_c,
            self.blocking.packs_s,
            self.blocking.buffers_c,
            *buffers,
        )
        return self.tables.add(record), ends[-1], ends[1]

    def _rows_inside(self) -> bool:
        """Whether C continues down the rows where a tile's vectors end."""
        order = members(self.loops, "VS", C)
        return (
            not self.blocking.buffers_c
            and len(order) > 1
            and group_of(self.loops[order[1]]) == "S"
            and self.loops[order[0]].extent <= self.processor.tile[1] * self.lanes
        )

    def _block(self, sizes: Sequence[int]) -> GettBlock:
        blocking, lanes, (height, width) = self.blocking, self.lanes, self.processor.tile
        v, vector_stride, depth_stride = self._v_layout(sizes)
        s = self._s_layout(sizes) if blocking.packs_s else None
        c = self._c_layout(sizes) if blocking.buffers_c else None

        def offsets(loops: Sequence[int], tensor: int, layout: _Layout | None) -> Table:
            return _sums(
                [self._axis(at, sizes, tensor, layout).target_offsets(lanes) for at in loops]
            )

        batches = [offsets(self.batch_loops, *pair) for pair in ((V, v), (S, s), (C, c))]
        rows = np.stack([offsets(self.row_loops, *pair) for pair in ((S, s), (C, c))], axis=1)
        # The last tile reads whole rows, so the table goes on with the last one.
        padding = np.repeat(rows[-1:], height, axis=0)
        run = math.prod(sizes[at] for at in self.lane_loops[: None if c else 1])
        starts = np.arange(0, run, lanes)
        others = offsets([] if c else self.lane_loops[1:], C, None)
        counts = np.tile(np.minimum(run - starts, lanes), len(others))
        depths = offsets(self.depth_loops, S, s)
        steps = np.unique(np.diff(depths))
        return GettBlock(
            self._transfer(sizes, V, v),
            self._transfer(sizes, S, s),
            self._transfer(sizes, C, c),
            self.tables.add(np.stack(batches, axis=1)),
            len(batches[0]),
            self.tables.add(np.concatenate([rows, padding])),
            len(rows),
            self.tables.add(np.stack([_sums([starts * self.item, others]), counts], axis=1)),
            len(counts),
            self.tables.add(depths),
            len(depths),
            vector_stride,
            depth_stride,
            int(steps[0]) if len(steps) == 1 and depth_stride == lanes * self.item else 0,
            -(-height * self.item // -(-len(counts) // width)) if s else 0,
        )

    def _v_layout(self, sizes: Sequence[int]) -> tuple[_Layout, int, int]:
        """Each vector's whole depth in a row, or if lanes run across loops, a matrix."""
        vector = self.lanes * self.item
        layout = _Layout(self.item)
        first, rest = self.lane_loops[:1], self.lane_loops[1:]
        if self.blocking.buffers_c and rest and sizes[first[0]] % self.lanes:
            layout.extend(self.lane_loops, sizes)
            strides = (vector, layout.pad())
            layout.extend(self.depth_loops, sizes)
        else:
            layout.bytes = vector
            layout.extend(self.depth_loops, sizes)
            strides = (layout.pad(), vector)
            for at in first:
                layout.strides[at], layout.chunks[at] = self.item, layout.bytes
                layout.bytes *= -(-sizes[at] // self.lanes)
            layout.extend(rest, sizes)
        layout.extend(self.batch_loops, sizes)
        return layout, *strides

    def _s_layout(self, sizes: Sequence[int]) -> _Layout:
        """Each row's whole depth in a row, or if S runs along the rows, each vector of rows'."""
        layout, rows = _Layout(self.item), self.row_loops
        lead = packed_s_loop(self.loops, self.item, self.lanes)
        layout.bytes *= self.lanes if lead in rows else 1
        layout.extend(self.depth_loops, sizes)
        if layout.bytes > 4 * LINE:
            layout.pad()
        if lead is not None and lead in rows:
            layout.strides[lead], layout.chunks[lead] = self.item, layout.bytes
            layout.bytes *= -(-sizes[lead] // self.lanes)
        layout.extend([at for at in rows if at != lead] + self.batch_loops, sizes)
        return layout

    def _c_layout(self, sizes: Sequence[int]) -> _Layout:
        layout = _Layout(self.item)
        layout.extend(self.lane_loops, sizes)
        layout.pad()
        layout.extend(self.row_loops, sizes)
        layout.pad()
        layout.extend(self.batch_loops, sizes)
        return layout

    def _axis(self, at: int, sizes: Sequence[int], tensor: int, layout: _Layout | None) -> Axis:
        stride = self.loops[at].strides[tensor]
        if layout is None:
            return Axis(sizes[at], stride, stride)
        return Axis(sizes[at], stride, layout.strides[at], layout.chunks.get(at, 0))

    def _transfer(self, sizes: Sequence[int], tensor: int, layout: _Layout | None) -> int:
        """Into a packed block, or for C out of one, or in place. It follows the tensor's order."""
        own = [at for at, loop in enumerate(self.loops) if loop.strides[tensor]]
        axes = [self._axis(at, sizes, tensor, layout) for at in (layout.strides if layout else own)]
        axes = sorted(simplified(axes), key=lambda axis: abs(axis.source))
        if layout:
            self.space[tensor] = max(self.space[tensor], layout.bytes)
        if tensor == C:
            axes = [Axis(axis.extent, axis.target, axis.source) for axis in axes]
        far = ("target" if tensor == C else "source") if self._is_fetched(tensor) else None
        # Blocks that need the same copy share it, which tells the kernel not to pack again.
        key = (tensor, *axes)
        if key not in self._known:
            walk = walk_of(axes if layout or far else [], self.item, self.lanes, SLICE_BYTES)
            depth = math.prod(self.blocking.sizes[at] for at in self.depth_loops)
            self._known[key] = transfer_record(
                walk, self.tables, copies=layout is not None, far=far, depth=depth
            )
        return self._known[key]

    def _is_fetched(self, tensor: int) -> bool:
        """Whether a block comes from afar, and there is room for it beside the one in use."""
        blocking, l2 = self.blocking, self.processor.l2
        if self.contraction.size(tensor) <= l2 or (tensor == C and blocking.streams_c):
            return False
        pairs = zip(self.loops, blocking.sizes, strict=True)
        size = math.prod(size for loop, size in pairs if loop.strides[tensor]) * self.item
        is_copied = {V: True, S: blocking.packs_s, C: blocking.buffers_c}[tensor]
        return size <= l2 * (2 if is_copied else 0.6)


def _sums(offsets: Sequence[Table]) -> Table:
    """Every sum of one offset from each table, with the first table varying fastest."""
    total = np.zeros(1, np.int64)
    for table in offsets:
        total = np.add.outer(table, total).ravel()
    return total
