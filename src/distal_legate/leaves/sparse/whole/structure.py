"""What the kernels on whole operands are generated from, and the words that they are called with.

The words are a `Head`, the extent of each index, the factors, and the kernel's own record. A dense
factor is its address and a stride for each axis. A sparse one is its values' address, their number,
and the address of each array of each level. It has a dense level and a compressed one, as CSR has,
or it is a loose list of singletons.
"""

import enum
from typing import Any, NamedTuple

from distal_legate.leaves.sparse.structure import Product, Scatter, Space

#: Rows are handed out in chunks of about this many products, whose entries stay in the cache.
CHUNK = 1 << 14
#: A row takes as long as this many products, besides its own.
ROW_WORK = 4
#: A row's hash table has at least this many slots for each entry that it could get.
SLOTS_PER_ENTRY = 4


class Head(NamedTuple):
    piece: Any
    pieces: Any
    #: The address of a word that is set if a loose factor has a bad index.
    fault: Any
    coefficient: Any


class Shared(NamedTuple):
    """A scatter, cut at the first level of its one sparse factor, or along its vector index."""

    scatter: Scatter
    cuts_vector: bool
    #: Whether pieces reach the same elements, so that each has a copy of the target.
    is_private: bool


class CopiesRecord(NamedTuple):
    """It follows the target, which is the first piece's."""

    #: The second piece's copy, the bytes from one copy to the next, and those in each.
    second: Any
    step: Any
    size: Any


class Combine(NamedTuple):
    """Adds up copies of a target. Its words are the piece, the pieces and a `CombineRecord`."""

    is_wide: bool
    #: Whether the target's own values are part of the sum.
    keeps: bool


class CombineRecord(NamedTuple):
    target: Any
    length: Any
    first: Any
    step: Any
    copies: Any


class Findings(NamedTuple):
    """What a survey finds in one piece. Its own word is the address of a table of these."""

    #: The coordinates that are not above the one before them in their row.
    falls: Any
    longest: Any


class Phase(enum.Enum):
    COUNT = enum.auto()
    #: Turns the counts into positions. It has one piece.
    ADD_UP = enum.auto()
    PLACE = enum.auto()


class Regroup(NamedTuple):
    """A counting sort of a factor's entries into rows.

    Its record is followed by what each index adds to an entry's row, and then to its column.
    """

    space: Space
    product: Product
    phase: Phase
    #: Of the result's positions and coordinates.
    bits: int


class RegroupRecord(NamedTuple):
    rows: Any
    #: A table with a count for each piece and row, and the number of those pieces.
    counts: Any
    counters: Any
    pos: Any
    crd: Any
    values: Any


class StartsRecord(NamedTuple):
    """It follows the piece and the pieces, as the next does."""

    #: The address of each entry's row, their number, and that of the rows.
    rows: Any
    entries: Any
    extent: Any
    pos: Any


class DiagonalsRecord(NamedTuple):
    rows: Any
    columns: Any
    diagonals: Any
    #: Tables: each diagonal's offset and its address, and where each piece's entries begin and end.
    offsets: Any
    starts: Any
    spans: Any
    pos: Any
    crd: Any
    values: Any


class Accumulator(enum.Enum):
    #: The loops reach each entry of a row once.
    NONE = enum.auto()
    #: A slot for each column.
    DENSE = enum.auto()
    #: A table that fits the row.
    HASHED = enum.auto()
    #: A table for a short row, and a slot for each column for a long one.
    EITHER = enum.auto()
    #: A slot for each column, of which only those of a mask are read.
    MASKED = enum.auto()


class Rows(NamedTuple):
    """A product whose result is a matrix of compressed rows. The row is its outermost index."""

    space: Space
    product: Product
    column: int
    #: It has one factor, whose words follow those of the product.
    mask: Product | None
    accumulator: Accumulator = Accumulator.NONE
    #: Of the result's positions and coordinates.
    bits: int = 64


class ChunksRecord(NamedTuple):
    """For the kernel that counts products, and so cuts the rows into chunks."""

    #: A table of `Tally`.
    tallies: Any
    #: For each piece, a table of this many bytes for the rows at which its chunks end.
    ends: Any
    step: Any


class Tally(NamedTuple):
    chunks: Any
    products: Any
    #: The most entries that the rows could have together, and that one could.
    entries: Any
    longest: Any


class RowsRecord(NamedTuple):
    chunks: Any
    #: Tables with a word for each chunk: its rows, the piece that took it, and its entries or -1.
    starts: Any
    stops: Any
    owners: Any
    counts: Any
    #: The address of the number of the next chunk.
    ticket: Any
    #: The result. Entries past its capacity are only counted, and past `most` not even that.
    pos: Any
    crd: Any
    values: Any
    capacity: Any
    most: Any
    #: Each piece's scratch memory, this many bytes apart. The next five are offsets into it.
    scratch: Any
    step: Any
    #: Entries that wait for their place in the result. Their coordinates are at offset 0.
    held_values: Any
    #: From here to the end it starts as zeros.
    sums: Any
    marks: Any
    hashed_sums: Any
    keys: Any
    #: A piece that holds more entries than this waits until it can place them.
    room: Any
    #: The most products of a row that is hashed.
    most_hashed: Any
    sched_yield: Any
