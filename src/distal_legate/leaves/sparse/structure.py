"""What a sparse kernel is generated from, and the words that it is called with.

Indices are numbers here, so that no name reaches generated code. The words come in this order: the
kernel's own record, an `IndexRecord` for each index, then for each product a `ProductRecord` and
its factors. A dense factor is its address and a stride for each axis. A sparse one is its values'
address, its root, and a `LevelRecord` for each level. Addresses are those of position 0.
"""

from typing import Any, NamedTuple

from distal_legate.notation.levels import Level

#: The most coordinates for which a workspace is a plain array. Past this it is a hash table.
MOST_DENSE_SLOTS = 1 << 22


class Array(NamedTuple):
    #: The index at each level, or for a dense array each different index.
    axes: tuple[int, ...]
    levels: tuple[Level, ...] = ()
    #: For each level, whether some of a node's children may lie outside the call's range.
    is_cut: tuple[bool, ...] = ()
    #: For each axis of a dense array, its stride if that is one element, and else 0.
    unit_strides: tuple[int, ...] = ()
    #: Whether its entries may come in any order, repeat, or lie outside it. They are checked as
    #: they are read, and its root is followed by the address of a word that a bad one sets.
    is_loose: bool = False


class Product(NamedTuple):
    factors: tuple[Array, ...]
    order: tuple[int, ...]
    vector: int | None
    #: How many vectors are taken at a time.
    unroll: int
    is_scaled: bool
    #: How many stored values a sum over the last level of the only sparse factor takes at a time.
    gathers: int = 1
    #: Whether that sum picks elements of dense factors from all over memory.
    is_scattered: bool = False
    #: As in `chains.LongSums`. A dense target to which long sums scatter is in double precision.
    gathers_long: bool = False
    scatters_long: bool = False
    #: Whether the rows that one factor picks from another are asked for ahead. None if some may
    #: not be there, and so the rows that follow in memory are.
    fetches_rows: bool | None = None


class Space(NamedTuple):
    """For each index, the bits of a stored coordinate, and whether its range may have gaps."""

    bits: tuple[int, ...]
    is_strided: tuple[bool, ...]
    position_bits: int = 64


class Scatter(NamedTuple):
    """Adds one product to a target whose positions are known. The target follows the product."""

    space: Space
    product: Product
    target: tuple[int, ...]
    #: The factor at whose positions the target lies. Without one it is dense.
    mask: int | None
    is_contiguous: bool
    #: Whether each element is reached exactly once, and stored with no regard to its old value.
    replaces: bool
    streams: bool


class Assemble(NamedTuple):
    """Appends a sum of products to a sparse target, whose levels' `pos` and `crd` come last."""

    space: Space
    products: tuple[Product, ...]
    target: Array
    merged: int
    is_hashed: bool
    writes_pattern: bool
    writes_values: bool
    drops_zeros: bool

    @property
    def has_values(self) -> bool:
        return self.writes_values or self.drops_zeros

    @property
    def has_wide_workspace(self) -> bool:
        return any(product.scatters_long for product in self.products)


class Entries(NamedTuple):
    """Goes through the entries of a product's first factor, and finds each in its second."""

    space: Space
    product: Product
    #: What combines the entries into the second factor. With None, its values are copied out.
    operator: str | None


class EntriesRecord(NamedTuple):
    #: Where the copies go, by the first factor's positions. Or where the second's values begin.
    values: Any
    #: For each of those, a byte that is set if it was found. Or a word that counts its entries.
    tallies: Any


class AssembleRecord(NamedTuple):
    state: Any
    root: Any
    #: Counting stops past this position, since the result could not be stored.
    most: Any
    values: Any
    #: The workspace: its size, its values, the marks or table that find them, and its keys.
    capacity: Any
    sums: Any
    marks: Any
    keys: Any
    #: The address of a word that is set if the workspace was too small.
    overflow: Any


class IndexRecord(NamedTuple):
    lo: Any
    hi: Any
    step: Any


class ProductRecord(NamedTuple):
    is_active: Any
    coefficient: Any


class LevelRecord(NamedTuple):
    extent: Any
    pos: Any
    crd: Any
    #: The positions that may be read.
    lo: Any = 0
    hi: Any = 0
