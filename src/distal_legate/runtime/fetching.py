"""Lets each rank read any part of an array, from the ranks that have it, and keep nothing.

A launch that read those parts would leave a copy of each with its reader, for good. So every rank
borrows its own tiles, and the parts go through MPI.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product, zip_longest
from typing import Any, TypeAlias

import numpy as np

from distal_legate.notation.dtypes import Array, DType
from distal_legate.planning.launches import Launch, Mode
from distal_legate.runtime import collectives, config, exchange
from distal_legate.runtime.contents import Contents, is_one_memory
from distal_legate.runtime.sparse import lending
from distal_legate.storage.boxes import Boxes, Ints

#: For each axis, a slice with both ends or a list of positions. It selects their outer product.
Selection: TypeAlias = Sequence[slice | Ints]
#: All ranks call it together. One that wants nothing passes None, and gets None.
Fetch: TypeAlias = Callable[[Selection | None], Any]
_Corner: TypeAlias = tuple[int, ...]

_PURPOSE = "reading a tensor where it lies"


def at_hand(contents: Contents) -> Array | None:
    """All the values with no copy, if every rank has them. Valid until a tensor is next used."""
    if contents.is_untouched or not contents.nbytes:
        return np.broadcast_to(np.zeros((), contents.dtype), contents.shape)
    if contents.host is not None:
        contents.agree()
        return contents.host
    return contents.array(Mode.READ) if is_one_memory() else None


@contextmanager
def fetching(contents: Contents) -> Iterator[Fetch]:
    """All ranks must call it, and use no tensor inside. A scalar has one axis here."""
    if (whole := at_hand(contents)) is not None:
        yield lambda wanted: wanted and np.atleast_1d(whole)[_outer(wanted)]
        return
    store, home, ranks = contents.store(), contents.home(), config.rank_count()
    points = np.flatnonzero(home.is_original)
    owners = config.hardware().rank_of(points, home.points)
    launch, own = Launch((ranks,), label="lend"), {}
    for turn in zip_longest(*(points[owners == rank].tolist() for rank in range(ranks))):
        boxes = Boxes.whole((0,) * len(home.shape), ranks)
        for rank, point in enumerate(turn):
            if point is not None:
                boxes.lo[rank], boxes.hi[rank] = home.tiles.lo[point], home.tiles.hi[point]
        region = launch.add(0, boxes, Mode.READ)
        if turn[exchange.rank()] is not None:
            own[tuple(boxes.lo[exchange.rank()].tolist())] = region
    corners = home.tiles.lo[points]
    rank_at = dict(zip(map(tuple, corners.tolist()), owners.tolist(), strict=True))
    with lending.held(launch, [store]) as lent:
        tiles = {corner: lent[region] for corner, region in own.items()}
        yield partial(_fetched, list(map(np.unique, corners.T)), rank_at, tiles, contents.dtype)


def _fetched(
    starts: list[Ints],
    rank_at: dict[_Corner, int],
    tiles: dict[_Corner, Array],
    dtype: DType,
    wanted: Selection | None,
) -> Array | None:
    """`starts` has, for each axis, where its tiles begin."""
    questions: list[list[Any]] = [[] for _ in range(config.rank_count())]
    places: list[list[Any]] = [[] for _ in questions]
    for parts in product(*map(_cut, wanted, starts)) if wanted else ():
        corner, within, place = zip(*parts, strict=True)
        questions[rank_at[corner]].append((corner, within))
        places[rank_at[corner]].append(place)
    asked = collectives.all_to_all(_PURPOSE, questions)
    found = [[tiles[corner][_outer(within)] for corner, within in own] for own in asked]
    answers = collectives.all_to_all(_PURPOSE, found)
    if wanted is None:
        return None
    result = np.empty([x.stop - x.start if isinstance(x, slice) else len(x) for x in wanted], dtype)
    for own_places, own_answers in zip(places, answers, strict=True):
        for place, answer in zip(own_places, own_answers, strict=True):
            result[_outer(place)] = answer
    return result


def _cut(wanted: slice | Ints, starts: Ints) -> Iterator[tuple[int, Any, Any]]:
    """For each tile on an axis that has some: its start, which it has, and where those belong."""
    if isinstance(wanted, slice):
        for start, end in zip(starts.tolist(), [*starts[1:].tolist(), wanted.stop], strict=True):
            if (lo := max(start, wanted.start)) < (hi := min(end, wanted.stop)):
                place = slice(lo - wanted.start, hi - wanted.start)
                yield start, slice(lo - start, hi - start), place
        return
    tile = (np.searchsorted(starts, wanted, "right") - 1).astype(np.min_scalar_type(len(starts)))
    groups = np.split(np.argsort(tile, kind="stable"), np.bincount(tile).cumsum()[:-1])
    for start, rows in zip(starts.tolist(), groups, strict=False):
        if len(rows):
            yield start, wanted[rows] - start, rows


def _outer(selection: Selection) -> tuple[Any, ...]:
    """As an index. NumPy would pair two lists up."""
    if sum(not isinstance(along, slice) for along in selection) < 2:
        return tuple(selection)
    return np.ix_(*(np.r_[along] for along in selection))
