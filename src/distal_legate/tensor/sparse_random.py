"""Random sparse tensors, which are the same on any number of ranks and in any format."""

import math
from collections.abc import Iterator
from fractions import Fraction
from numbers import Real

import numpy as np

from distal_legate.leaves.elementwise.uniform import counted, fill_uniform
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.formats import Format, economical, fitted
from distal_legate.runtime import agreement, exchange, pool
from distal_legate.runtime.sparse import SparseContents, pages
from distal_legate.runtime.sparse.contents import even_share
from distal_legate.storage.sparse.entries import BATCH, EntryList
from distal_legate.tensor.pairs.numbering import coordinates_of

#: From this density on, each element is tried in turn. Below it, places are drawn.
_CROWDED = 0.25


def format_for(
    shape: tuple[int, ...], format: Format | None, density: float | None
) -> Format | None:
    """That of a random tensor, or None if it is dense."""
    if density is None and not fitted(format, shape):
        return None
    if not isinstance(density, Real) or not 0 <= density <= 1:
        raise ValueError(f"A random sparse tensor needs a density from 0 to 1, not {density!r}.")
    if not fitted(format := format or economical(shape, _share_of(shape, density)), shape):
        raise ValueError(f"A density is for a sparse tensor, and {format} stores all of {shape}.")
    return format


def fill(contents: SparseContents, density: float, key: Array) -> None:
    """Store each element with the chance `density`."""
    shape, dtype = contents.shape, contents.dtype
    agreement.check_same("The density or format", (density, contents.forest, contents.layout))
    count = _share_of(shape, density) // exchange.rank_count()
    pool.check_result(min(count, 2**99) * (dtype.itemsize + 4 * len(shape)), "A random tensor")
    batches = _random_entries(shape, dtype, float(density), key)
    contents.take_parts([pages.copy_of(batch, shape) for batch in batches], keeps_last=True)


def _share_of(shape: tuple[int, ...], fraction: float) -> int:
    """The number of elements may be beyond a float."""
    return round(math.prod(shape) * Fraction(float(fraction)))


def _random_entries(
    shape: tuple[int, ...], dtype: DType, density: float, key: Array
) -> Iterator[EntryList]:
    """This rank's share of the tries. Each batch of those has a stream of its own."""
    size, is_crowded = math.prod(shape), density >= _CROWDED
    # So many draws, of which some fall in one place, miss an element with the chance 1 - density.
    tries = size if is_crowded else _share_of(shape, -math.log1p(-density))
    starts = range(0, tries, BATCH)
    for start in starts[even_share(len(starts))]:
        numbers = np.random.default_rng([*key.tolist(), start])
        values = np.empty(min(BATCH, tries - start), dtype)
        fill_uniform(values, counted(start, values.shape, (1,)), key)
        if is_crowded:
            kept = np.flatnonzero(numbers.random(len(values)) < density)
            yield EntryList(coordinates_of(start + kept, shape), values[kept])
        else:
            yield EntryList([numbers.integers(n, size=len(values)) for n in shape], values)
