"""The records that Python fills and generated code reads. Every field is one 64-bit word.

Strides and offsets are in bytes. A table is given by its address.
"""

import ctypes
import enum
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

#: Streaming stores need an aligned address, and this is what NumPy's large arrays have.
STREAM_ALIGNMENT = 16
#: The most lines of other blocks that one of GETT's tiles fetches.
MOST_LINES = 512


class CopyKind(enum.IntEnum):
    #: Runs that are contiguous on both sides.
    STRAIGHT = 0
    #: Square tiles, contiguous along x in the target and along y in the source.
    TRANSPOSED = 1
    #: Runs with any strides.
    SCALAR = 2


class CopyRecord(NamedTuple):
    """Each outer entry plus each inner entry is a run, or a strip of tiles.

    A slice is one outer entry with all the inner ones.
    """

    kind: Any
    length: Any
    #: From one element, vector or tile of the length to the next.
    source_step: Any
    target_step: Any
    #: Whether a strip's length is along x, and the distances between a tile's rows.
    is_along_x: Any
    source_x: Any
    target_y: Any
    outer: Any
    outer_count: Any
    inner: Any
    inner_count: Any


class CopyEntry(NamedTuple):
    source: Any
    target: Any
    #: Of a strip. The lesser of the two entries' holds.
    width: Any


class Transfer(NamedTuple):
    """How a block of a tensor comes or goes. The copy is 0 where the tensor is used in place."""

    copy: Any
    slice_count: Any
    #: The offsets of the block's cache lines in the tensor, slice by slice, if it is far away.
    lines: Any
    line_count: Any
    slice_lines: Any


class BlockLoop(NamedTuple):
    """A loop over blocks. V is the operand read as vectors, S the one broadcast, C the result."""

    trips: Any
    v: Any
    s: Any
    c: Any
    #: What the last trip adds to the number of the block's shape, if it is short.
    ragged: Any
    summed: Any


class GettBlock(NamedTuple):
    """One shape of block."""

    #: Each tensor's `Transfer`.
    v: Any
    s: Any
    c: Any
    #: Entries of three words: the offsets of V, S and C.
    batches: Any
    batch_count: Any
    #: Entries of two words: the offsets of S and C.
    rows: Any
    row_count: Any
    #: Entries of two words: the offset of C and the number of lanes in use.
    vectors: Any
    vector_count: Any
    #: Entries of one word: the offset of S.
    depths: Any
    depth: Any
    v_vector_stride: Any
    v_depth_stride: Any
    #: Where the depths are even, and V's are one vector apart. Else 0.
    s_depth_stride: Any
    #: The bytes of the next rows of packed S to fetch at each step of a tile.
    panel_step: Any


class GettRecord(NamedTuple):
    loops: Any
    loop_count: Any
    blocks: Any
    block_count: Any
    #: Whether the tiles of a block run down the rows before they move along the vectors.
    rows_inside: Any
    #: Whether to fetch a tile of C as its products begin.
    prefetch_tile: Any
    #: Whether tiles go to C past the cache, where beta is 0. Then all their vectors are whole.
    stream: Any
    packs_s: Any
    buffers_c: Any
    #: The offsets of each tensor's two buffers, which are one if it is not fetched ahead.
    v_buffer: Any
    other_v_buffer: Any
    s_buffer: Any
    other_s_buffer: Any
    c_buffer: Any
    other_c_buffer: Any


class GemmRecord(NamedTuple):
    """A column-major GEMM, called once for each trip of the loops."""

    function: Any
    loops: Any
    loop_count: Any
    call_count: Any
    transpose_a: Any
    transpose_b: Any
    m: Any
    n: Any
    k: Any
    lda: Any
    ldb: Any
    ldc: Any
    zero: Any = 0
    zero_imaginary: Any = 0


class Call(NamedTuple):
    """The arguments of every kernel. The addresses of its operands follow, the result first."""

    record: Any
    workspace: Any
    #: The address of alpha, or 0 where alpha is 1.
    alpha: Any
    #: The address of beta, or 0 where beta is 0.
    beta: Any
    #: The address of a 1, as beta for all but the first contribution to an element.
    one: Any


class Tables:
    """Owns the arrays that a record points to."""

    def __init__(self) -> None:
        self._arrays: list[NDArray[np.int64]] = []

    def add(self, words: ArrayLike) -> int:
        self._arrays.append(np.ascontiguousarray(words, np.int64))
        return address(self._arrays[-1])


class TriangleRecord(NamedTuple):
    """Addresses are those of position 0."""

    values: Any
    vector: Any
    #: The sums over the parts below the diagonal, and above it.
    below: Any
    above: Any
    #: A rectangle of the stored triangle, and whether it adds to `below` and to `above`.
    row_lo: Any
    row_hi: Any
    column_lo: Any
    column_hi: Any
    sums: Any
    scales: Any


def address(array: NDArray[Any]) -> int:
    if array.flags.carray and array.nbytes:  # then a buffer gives it in a third of the time
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return int(array.__array_interface__["data"][0])


def words(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)
