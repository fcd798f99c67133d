"""Describes a copy between two strided layouts to the generated copy routine."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distal_legate.leaves.dense import model
from distal_legate.leaves.dense.contraction import (
    Candidate,
    Contraction,
    Kernel,
    Loop,
    Part,
    in_parts,
    merged,
)
from distal_legate.leaves.dense.native_kernel import NativeKernel
from distal_legate.leaves.dense.records import CopyKind, CopyRecord, Tables
from distal_legate.leaves.llvm.jit import native

Table = NDArray[np.int64]
_SHORT_ENTRY = 96
_BLOCK_BYTES = 1024


class Axis(NamedTuple):
    extent: int
    source: int
    target: int
    #: If not 0, the target holds this axis in vectors that lie this far apart.
    chunk: int = 0

    def target_offsets(self, lanes: int) -> Table:
        vector, lane = np.divmod(np.arange(self.extent), lanes)
        offsets: Table = vector * (self.chunk or lanes * self.target) + lane * self.target
        return offsets


class Walk(NamedTuple):
    """A copy as runs, or as strips of tiles, each at an outer plus an inner `CopyEntry`."""

    kind: CopyKind
    along: Axis
    across: Axis
    lanes: int
    is_along_x: bool
    outer: Table
    inner: Table

    def record(self, tables: Tables) -> int:
        along, step = self.along, 1 if self.kind == CopyKind.SCALAR else self.lanes
        x, y = (along, self.across) if self.is_along_x else (self.across, along)
        steps = (step * along.source, along.chunk or step * along.target)
        entries = (tables.add(self.outer), len(self.outer), tables.add(self.inner), len(self.inner))
        head = (self.kind, along.extent, *steps, self.is_along_x, x.source, y.target)
        return tables.add(CopyRecord(*head, *entries))

    def slice_offsets(self, side: str) -> Table:
        """Of the first slice's elements, in the "source" or in a "target" that has no chunks."""
        along = np.arange(self.along.extent) * getattr(self.along, side)
        across = np.arange(min(self.across.extent, self.lanes)) * getattr(self.across, side)
        return np.add.outer(self.inner[:, int(side == "target")], np.add.outer(across, along))


def walk_of(axes: Sequence[Axis], item: int, lanes: int, slice_bytes: int) -> Walk:
    """The first axis is the innermost. A slice has at most `slice_bytes`, or else one entry."""
    axes = [axis for axis in axes if axis.extent > 1]
    x = next((axis for axis in axes if axis.target == item), None)
    y = next((axis for axis in axes if axis.source == item), None)
    across = Axis(1, 0, 0)
    if x is not None and x is y and (x.extent > 2 or len(axes) == 1):
        kind, along = CopyKind.STRAIGHT, x
    elif x and y and x is not y and min(x.extent, lanes) * min(y.extent, lanes) > 2 * lanes:
        kind, (along, across) = CopyKind.TRANSPOSED, sorted((x, y), key=axes.index)
    else:
        even = [axis for axis in axes if not axis.chunk]
        kind = CopyKind.SCALAR
        along = max(even, key=lambda axis: min(axis.extent, 16), default=Axis(1, 0, 0))

    inner = outer = np.array([[0, 0, lanes]])
    size = along.extent * min(across.extent, lanes) * item
    for axis in axes:
        if axis is along:
            continue
        at = np.arange(0, axis.extent, lanes if axis is across else 1)
        widths = np.minimum(axis.extent - at if axis is across else 0 * at + lanes, lanes)
        entries = np.stack([at * axis.source, axis.target_offsets(lanes)[at], widths], axis=1)
        # A table of entries for a line or two each would be as large as the data.
        if len(outer) == 1 and (size * len(at) <= slice_bytes or size <= _SHORT_ENTRY):
            inner, size = _nested(entries, inner), size * len(at)
        else:
            outer = _nested(entries, outer)
    return Walk(kind, along, across, lanes, along is x, outer, inner)


def _nested(outer: Table, inner: Table) -> Table:
    offsets = outer[:, None, :2] + inner[None, :, :2]
    widths = np.minimum(outer[:, None, 2:], inner[None, :, 2:])
    return np.concatenate([offsets, widths], axis=2).reshape(-1, 3)


def simplified(axes: Sequence[Axis]) -> list[Axis]:
    """The same copy, with neighbouring axes merged."""
    plain = merged(Loop(a.extent, (a.target, a.source)) for a in axes if not a.chunk)
    chunked = [axis for axis in axes if axis.chunk]
    return [*chunked, *(Axis(loop.extent, *loop.strides[::-1]) for loop in plain)]


def transpose_candidates(contraction: Contraction) -> list[Candidate]:
    """A blocked, vectorised transpose, if the contraction is no more than that."""
    item, lanes, loops = contraction.dtype.itemsize, contraction.lanes, contraction.loops
    if contraction.factors != 1 or contraction.is_scaled or any(x.is_summed for x in loops):
        return []
    x, y = (next((loop for loop in loops if loop.strides[n] == item), None) for n in (0, 1))
    if x is None or y is None or x is y or min(x.extent, y.extent) * 2 < lanes:
        return []

    def build_part(part: tuple[Loop, ...]) -> Kernel:
        tables = Tables()
        axes = [Axis(loop.extent, loop.strides[1], loop.strides[0]) for loop in part]
        # Two tables of about the square root of the number of entries.
        strip = part[0].extent * lanes * item
        entries = math.prod(loop.extent for loop in part) * item // strip
        slice_bytes = strip * max(math.isqrt(entries), 256)
        record = walk_of(axes, item, lanes, slice_bytes).record(tables)
        entry = native("dense.generators.copy", contraction.dtype, contraction.processor)
        return NativeKernel(entry, record, tables, (0, 1))

    def build() -> Kernel:
        rest = sorted((n for n in loops if n not in (x, y)), key=lambda n: min(map(abs, n.strides)))
        size = _BLOCK_BYTES // item
        parts = Part((x, y, *rest), (0, 0)).blocked(0, size, 2)
        return in_parts([piece for part in parts for piece in part.blocked(1, size, 2)], build_part)

    compute = contraction.iterations * model.copy_cycles(lanes, x.extent, y.extent, False)
    traffic = 3 * model.traffic_cycles(contraction.processor, contraction.size(0), _BLOCK_BYTES)
    return [Candidate(float(model.overlapped(compute, traffic)), "transpose", build)]
