"""Pairs of a sparse tensor. Patterns are built on the host, where every process has the whole."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.runtime import config, exchange
from distal_legate.runtime.sparse import Vector
from distal_legate.storage.boxes import Ints, Mask, expand
from distal_legate.tensor.pairs.numbering import Pairs, combined, coordinates_of, joined, ranks_of
from distal_legate.tensor.stored import sparse_home


def write(tensor: Any, ranks: Ints, values: NDArray[Any], *, add: bool) -> None:
    ranks, values = combined(*joined(exchange.all_gather((ranks, values))), add=add)
    contents, (old_ranks, old_values) = tensor.contents, _stored(tensor)
    is_stored, at = _found(old_ranks, ranks)
    changed = old_values.copy()
    with np.errstate(all="ignore"):
        changed[at] = changed[at] + values[is_stored] if add else values[is_stored]
    if is_stored.all():  # the plans that were made for this pattern still serve
        contents.take(contents.pattern, Vector.of(changed))
    else:
        ranks, values = joined([(old_ranks, changed), (ranks[~is_stored], values[~is_stored])])
        contents.take_entries(coordinates_of(ranks, tensor.shape), values)


def read(tensor: Any, ranks: Ints) -> NDArray[Any]:
    result, (stored, values) = np.zeros(len(ranks), tensor.dtype), _stored(tensor)
    is_stored, at = _found(stored, ranks)
    result[is_stored] = values[at]
    return result


def local(tensor: Any) -> Pairs:
    home, (ranks, values) = sparse_home(tensor), _stored(tensor)
    processes = config.hardware().rank_of(np.arange(home.points), home.points)
    spans = home.originals[processes == exchange.rank()]
    span, offset = expand(spans.volumes)
    own = spans.lo[span, 0] + offset
    return combined(ranks[own], values[own])


def _stored(tensor: Any) -> Pairs:
    """In the order of the format."""
    coordinates, values = tensor.contents.entries()
    return ranks_of(coordinates, tensor.shape), values


def _found(stored: Ints, ranks: Ints) -> tuple[Mask, Ints]:
    """Which of the ranks are stored, and where those are."""
    ascending, positions = combined(stored, np.arange(len(stored)))
    at = np.searchsorted(ascending, ranks)
    is_stored = np.append(ascending, -1)[at] == ranks
    return is_stored, positions[at[is_stored]]
