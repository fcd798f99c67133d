"""Describes a copy between two strided layouts to the generated copy routine."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distal_legate.kernels import model
from distal_legate.kernels.contraction import (
    Candidate,
    Contraction,
    Kernel,
    Loop,
    Part,
    in_parts,
    merged,
)
from distal_legate.kernels.jit import native
from distal_legate.kernels.native_kernel import NativeKernel
from distal_legate.kernels.records import CopyKind, CopyRecord, Tables

Table = NDArray[np.int64]
_UNLIMITED = 2**62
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


def copy_record(axes: Sequence[Axis], item: int, lanes: int, tables: Tables) -> int:
    """The address of a record for this copy, which walks the axes with the first innermost."""
    axes = [axis for axis in axes if axis.extent > 1]
    x = next((axis for axis in axes if axis.target == item), None)
    y = next((axis for axis in axes if axis.source == item), None)
    if x is not None and x is y and (x.extent > 2 or len(axes) == 1):
        head = (CopyKind.STRAIGHT, item, x.chunk or lanes * item, 0)
    elif x and y and x is not y and min(x.extent, lanes) * min(y.extent, lanes) > 2 * lanes:
        head = (CopyKind.TRANSPOSED, x.source, 0, y.target)
    else:
        even = [axis for axis in axes if not axis.chunk]
        x = max(even, key=lambda axis: min(axis.extent, 16), default=Axis(1, 0, 0))
        head = (CopyKind.SCALAR, x.source, x.target, 0)

    loops = []
    for axis in axes:
        is_tiled = head[0] == CopyKind.TRANSPOSED and (axis is x or axis is y)
        if is_tiled or axis is not x:
            at = np.arange(0, axis.extent, lanes if is_tiled else 1)
            entries = np.full((len(at), 4), _UNLIMITED)
            entries[:, 0], entries[:, 1] = at * axis.source, axis.target_offsets(lanes)[at]
            if is_tiled:
                entries[:, 2 if axis is x else 3] = np.minimum(axis.extent - at, lanes)
            loops.append(entries)
    # Two tables of about the square root of the number of entries.
    inner = np.array([[0, 0, x.extent, _UNLIMITED]])
    outer, total = inner, math.prod(map(len, loops))
    for entries in loops:
        if (
            len(outer) == 1 and len(inner) ** 2 * len(entries) <= max(total, 256 * len(inner))
        ) or len(inner) == 1:
            inner = _nested(entries, inner)
        else:
            outer = _nested(entries, outer)
    record = CopyRecord(*head, tables.add(outer), len(outer), tables.add(inner), len(inner))
    return tables.add(record)


def _nested(outer: Table, inner: Table) -> Table:
    offsets = outer[:, None, :2] + inner[None, :, :2]
    counts = np.minimum(outer[:, None, 2:], inner[None, :, 2:])
    return np.concatenate([offsets, counts], axis=2).reshape(-1, 4)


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
        record = copy_record(axes, item, lanes, tables)
        entry = native("copy", contraction.dtype, contraction.processor)
        return NativeKernel(entry, record, tables, (0, 1))

    def build() -> Kernel:
        rest = sorted((n for n in loops if n not in (x, y)), key=lambda n: min(map(abs, n.strides)))
        size = _BLOCK_BYTES // item
        parts = Part((x, y, *rest), (0, 0)).blocked(0, size, 2)
        return in_parts([piece for part in parts for piece in part.blocked(1, size, 2)], build_part)

    compute = contraction.iterations * model.copy_cycles(lanes, x.extent, y.extent, False)
    traffic = 3 * model.traffic_cycles(contraction.processor, contraction.size(0), _BLOCK_BYTES)
    return [Candidate(float(model.overlapped(compute, traffic)), "transpose", build)]
