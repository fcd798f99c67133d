"""Copies a selection out of a sparse, packed or cyclic tensor, and back into it.

`base` is that tensor, and `part` has the selection's shape and storage. Only stored values move,
and on several ranks each handles its share of them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.dtypes import Array
from distal_legate.notation.expression import Access
from distal_legate.planning.launches import Mode
from distal_legate.runtime import agreement, exchange, threads
from distal_legate.runtime.sparse import pages
from distal_legate.runtime.sparse.contents import even_share
from distal_legate.storage.boxes import Ints
from distal_legate.storage.selections import Selection
from distal_legate.storage.sparse.entries import EntryList
from distal_legate.tensor import packed, statements
from distal_legate.tensor.pairs.numbering import coordinates_of, ranks_of
from distal_legate.tensor.stored import is_all_here

#: Elements are located this many at a time, and each rank sends this many in a round.
_SLAB, _ROUND = 1 << 16, 1 << 18


def read(base: Any, selection: Selection, part: Any) -> None:
    """Fill `part`, which is zeros."""
    if not part.size:
        return
    if selection.is_transposition_of(base.shape):
        statements.assign(statements.whole(part), _transposed(base, selection), part.dtype)
    elif base.format:
        _read_entries(base, selection, part)
    elif base.nnz and part.nnz and not base.operand().is_untouched:
        (_read_here if _are_here(base, part) else _read_in_rounds)(base, selection, part)


def write(base: Any, selection: Selection, part: Any) -> None:
    """The selection must have the mirror images of all its elements."""
    if not part.size:
        return
    if selection.is_transposition_of(base.shape):
        statements.assign(_transposed(base, selection), statements.whole(part), part.dtype)
    elif base.format:
        _write_entries(base, selection, part)
    elif part.nnz:
        (_write_here if _are_here(base, part) else _write_in_rounds)(base, selection, part)


def _transposed(base: Any, selection: Selection) -> Access:
    indices = statements.axis_indices(base.ndim)
    return Access(base, tuple(indices[axis] for axis in selection.axes))


def _check_same(selection: Selection) -> None:
    """Ranks that chose different parts would each supply its share of a mixture."""
    agreement.check_same("The part of a tensor that is read or written", selection)


def _read_entries(base: Any, selection: Selection, part: Any) -> None:
    _check_same(selection)
    contents, found = base.operand(), []
    wanted = selection.ranges()[contents.forest.format.order[0]]
    lo, last = sorted((wanted[0], wanted[-1]))
    with contents.pieces() as pieces, exchange.failing_together():
        for batch in (batch for piece in pieces for batch in piece.batches_around(lo, last + 1)):
            is_shown, columns = selection.in_view(batch.columns)
            if is_shown.any():
                found.append(pages.copy_of(EntryList(columns, batch.values[is_shown]), part.shape))
    if part.format:
        part.contents.take_parts(found)
        return
    # A dense part is one element.
    for values in exchange.all_gather([one.values for one in found], "reading an element"):
        if values:
            part[...] = values[0][0]


def _write_entries(base: Any, selection: Selection, part: Any) -> None:
    def in_base(entries: EntryList) -> EntryList:
        columns = (np.broadcast_to(x, len(entries)) for x in selection.in_base(entries.columns))
        return EntryList(list(columns), entries.values)

    def outside(entries: EntryList) -> EntryList:
        return entries[~selection.in_view(entries.columns)[0]]

    _check_same(selection)
    if part.format:
        new = part.operand().own_entries(in_base)
    else:
        value = part.numpy().ravel()
        new = [in_base(EntryList([], value))] if value.any() and not exchange.rank() else []
    contents = base.contents
    parts = [*contents.own_entries(outside), *new]
    new.clear()  # so that each batch is freed as it is read
    contents.take_parts(parts)


def _are_here(base: Any, part: Any) -> bool:
    return is_all_here(base.operand()) and is_all_here(part.operand())


def _read_here(base: Any, selection: Selection, part: Any) -> None:
    with threads.lock:
        values, out = _arrays(base.operand(), part.contents, Mode.WRITE)
        if part.signature.is_plain and not selection.has_diagonal:
            # With an axis for each of the base's, in its order, it is a block to unpack.
            own = [axis for axis in selection.axes if axis is not None]
            block = out.reshape(part.shape).transpose(own + list({*range(part.ndim)} - {*own}))
            ranges = selection.ranges()
            packed.unpack_into(block.reshape(*map(len, ranges)), ranges, values, base.arrangement)
            return
        for slab, positions, signs in _located(base, selection, part, out):
            slab[...] = _signed(values[positions], signs)


def _write_here(base: Any, selection: Selection, part: Any) -> None:
    with threads.lock:
        values, out = _arrays(part.operand(), base.contents, Mode.UPDATE)
        for slab, positions, signs in _located(base, selection, part, values):
            out[positions] = _signed(slab, signs)


def _arrays(source: Any, target: Any, mode: Mode) -> tuple[Array, Array]:
    """Making room for either may move the other, so the first is asked for twice."""
    source.array(Mode.READ)
    out = target.array(mode)
    return source.array(Mode.READ), out


def _located(
    base: Any, selection: Selection, part: Any, values: Array
) -> Iterator[tuple[Array, tuple[Ints, ...], Array]]:
    """Slabs of the part's stored values, each with their places in the base's, and their signs."""
    for slab, lo in slabs(np.atleast_1d(values), (0,) * max(values.ndim, 1), _SLAB):
        coordinates = selection.in_base(part.arrangement.coordinates(lo, slab.shape))
        positions, signs = base.arrangement.positions(coordinates)
        # An element that is not stored has a position that means nothing, and may be too large.
        pairs = zip(positions, base.arrangement.shape, strict=True)
        yield slab, tuple(np.minimum(at, size - 1) for at, size in pairs), signs


def _signed(values: Array, signs: Array) -> Array:
    if (signs > 0).all():
        return values
    return np.where(signs == 0, 0, np.where(signs < 0, -values, values))


def _read_in_rounds(base: Any, selection: Selection, part: Any) -> None:
    for in_base, in_part in _rounds(base, selection, part):
        part.write_pairs(in_part, base.read_pairs(in_base))


def _write_in_rounds(base: Any, selection: Selection, part: Any) -> None:
    for in_base, in_part in _rounds(base, selection, part):
        base.write_pairs(in_base, part.read_pairs(in_part))


def _rounds(base: Any, selection: Selection, part: Any) -> Iterator[tuple[Ints, Ints]]:
    """The global ranks, in both tensors, of this rank's share of some of the part's values."""
    _check_same(selection)
    stored, step = part.arrangement, _ROUND * exchange.rank_count()
    for lo in range(0, size := math.prod(stored.shape), step):
        places = range(lo, min(lo + step, size))
        own = places[even_share(len(places))]
        coordinates = stored.at(coordinates_of(np.arange(own.start, own.stop), stored.shape))
        yield (
            _ranks(selection.in_base(coordinates), base.shape, len(own)),
            _ranks(coordinates, part.shape, len(own)),
        )


def _ranks(coordinates: Sequence[Ints], shape: tuple[int, ...], count: int) -> Ints:
    return np.broadcast_to(ranks_of(coordinates, shape), count)
