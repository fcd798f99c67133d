"""Global ranks, which number the elements of the dense tensor in C order, and lists of pairs."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.dtypes import working_dtype
from distal_legate.storage.boxes import Ints

Pairs: TypeAlias = tuple[Ints, NDArray[Any]]


def ranks_of(coordinates: Sequence[NDArray[Any]], shape: Sequence[int]) -> Ints:
    """NumPy's own takes neither a scalar's shape nor 64 dimensions."""
    ranks = np.zeros(1, np.int64)
    for column, extent in zip(coordinates, shape, strict=True):
        ranks = ranks * extent + column
    return ranks


def coordinates_of(ranks: Ints, shape: Sequence[int]) -> list[Ints]:
    found: list[Ints] = []
    for extent in reversed(shape):
        ranks, column = np.divmod(ranks, extent)
        found.insert(0, column)
    return found


def joined(parts: Sequence[Pairs]) -> Pairs:
    ranks, values = map(np.concatenate, zip(*parts, strict=True))
    return ranks, values


def combined(ranks: Ints, values: NDArray[Any], *, add: bool = False) -> Pairs:
    """In ascending order, each rank once: with the sum of its values, or else with the last."""
    if (ranks[1:] > ranks[:-1]).all():
        return ranks, values
    order = np.argsort(ranks, kind="stable")
    ranks, values = ranks[order], values[order]
    firsts = np.flatnonzero(np.diff(ranks, prepend=-1))
    if not add:
        return ranks[firsts], values[np.append(firsts[1:], len(ranks)) - 1]
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(values, firsts, dtype=working_dtype(values.dtype))
        return ranks[firsts], sums.astype(values.dtype, copy=False)
