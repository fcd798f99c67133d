"""The other triangle of a matrix that a file calls symmetric, skew-symmetric or hermitian."""

from collections.abc import Sequence

import numpy as np

from distal_legate.io.together import together
from distal_legate.runtime import collectives, exchange
from distal_legate.runtime.sparse import pages
from distal_legate.storage.sparse.entries import EntryList

_PURPOSE = "reading a file"


def images_of(entries: EntryList, symmetry: str) -> EntryList:
    """Of those that are off the diagonal."""
    (rows, columns), values = entries.columns, entries.values
    is_off = rows != columns
    if symmetry == "skew-symmetric":
        if (wrong := np.flatnonzero(~is_off & (values != 0))).size:
            raise ValueError(
                f"it is skew-symmetric, so its diagonal must be zero, but row {rows[wrong[0]] + 1} "
                f"has {values[wrong[0]]} there."
            )
        wraps = values.dtype.kind in "iu" and (values != 0) & ((values < 0) == (-values < 0))
        if np.any(wraps):
            raise ValueError(
                f"it is skew-symmetric, but {values.dtype} lacks -({values[wraps][0]})."
            )
        values = -values
    elif symmetry == "hermitian":
        values = values.conj()
    return pages.copy_of(EntryList([columns, rows], values)[is_off])


def require_one_triangle(parts: Sequence[EntryList], symmetry: str) -> None:
    """A full matrix under a symmetric banner would be read as twice itself. All ranks call it."""
    sides = [any(side(*x.columns).any() for x in parts) for side in (np.less, np.greater)]
    if not np.any(collectives.all_gather(_PURPOSE, sides), axis=0).all():
        return
    rows, columns = _beside_their_images(parts)
    high, low = np.maximum(rows, columns), np.minimum(rows, columns)
    by_place = np.lexsort((low, high))
    high, low, upper = high[by_place], low[by_place], (rows < columns)[by_place]
    twice = (high[1:] == high[:-1]) & (low[1:] == low[:-1]) & (upper[1:] != upper[:-1])
    with together():
        if twice.any():
            i, j = high[twice.argmax()] + 1, low[twice.argmax()] + 1
            raise ValueError(
                f"it is {symmetry}, yet has both ({i}, {j}) and ({j}, {i}). Keep one triangle, or "
                "write 'general' in the banner."
            )


def _beside_their_images(parts: Sequence[EntryList]) -> np.ndarray:
    """The rows and the columns, dealt out so that an entry and its image go to one rank."""
    nothing, ranks = np.zeros((2, 0), np.int32), exchange.rank_count()
    pairs = np.concatenate([nothing, *(np.array(part.columns) for part in parts)], axis=1)
    homes = pairs.max(axis=0) % ranks
    received = collectives.all_to_all(_PURPOSE, [pairs[:, homes == rank] for rank in range(ranks)])
    return np.concatenate(received, axis=1)
