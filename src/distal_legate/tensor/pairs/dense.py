"""Pairs of a dense, cyclic or packed tensor. Each goes to the process that owns its element."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.compiler.packed.comparison import Compare, Comparison
from distal_legate.compiler.packed.rounding import Slab, tolerance
from distal_legate.notation.index import listed
from distal_legate.planning.launches import Mode
from distal_legate.runtime import config, exchange
from distal_legate.runtime.contents import Contents
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Home
from distal_legate.tensor.pairs.numbering import Pairs, combined, coordinates_of, joined, ranks_of
from distal_legate.tensor.stored import is_antisymmetric


def write(tensor: Any, ranks: Ints, values: NDArray[Any], *, add: bool) -> None:
    places, signs = _located(tensor, ranks)
    if is_antisymmetric(tensor):
        with exchange.failing_together():
            _require_zeros(tensor, ranks[signs == 0], values[signs == 0])
    rows = _by_process(tensor.contents, places, signs)
    # Of a packed tensor, the rank says which mirror image a value is for.
    sent = [(ranks[r], values[r]) if tensor.symmetry else (places[r], values[r]) for r in rows]
    keys, values = combined(*joined(exchange.all_to_all(sent)), add=add)
    places, values = _unique_part(tensor, keys, values) if tensor.symmetry else (keys, values)

    def write_pairs(elements: Any, at: Ints, rows: Ints) -> None:
        with np.errstate(all="ignore"):
            elements[at] = elements[at] + values[rows] if add else values[rows]

    _visit(tensor.contents, Mode.UPDATE, places, write_pairs)


def read(tensor: Any, ranks: Ints) -> NDArray[Any]:
    result = np.zeros(len(ranks), tensor.dtype)
    if tensor.contents.is_untouched:
        return result
    places, signs = _located(tensor, ranks)
    rows = _by_process(tensor.contents, places, signs)
    asked = exchange.all_to_all([places[r] for r in rows])
    found = np.empty(sum(map(len, asked)), tensor.dtype)

    def read_pairs(elements: Any, at: Ints, rows: Ints) -> None:
        found[rows] = elements[at]

    _visit(tensor.contents, Mode.READ, np.concatenate(asked), read_pairs)
    answers = exchange.all_to_all(np.split(found, np.cumsum(list(map(len, asked)))[:-1]))
    result[np.concatenate(rows)] = np.concatenate(answers)
    return _signed(result, signs)


def local(tensor: Any) -> Pairs:
    tiles = {(): (np.zeros(0, np.int64), np.zeros(0, tensor.dtype))}

    def local_pairs(tile: NDArray[Any], lo: Any) -> None:
        ranks = ranks_of(tensor.arrangement.coordinates(lo, tile.shape), tensor.shape)
        tiles[lo] = ranks.ravel(), tile.flatten()

    tensor.contents.visit(Mode.READ, local_pairs)
    return combined(*joined([tiles[lo] for lo in sorted(tiles)]))


def _located(tensor: Any, ranks: Ints) -> tuple[Ints, NDArray[np.int8]]:
    """Each element's place in the store, in C order, and its sign: 0 if it is always zero."""
    if (stored := tensor.arrangement).is_plain:
        return ranks, np.ones(len(ranks), np.int8)
    positions, signs = stored.positions(coordinates_of(ranks, tensor.shape))
    return ranks_of(positions, stored.shape), signs


def _signed(values: NDArray[Any], signs: NDArray[np.int8]) -> NDArray[Any]:
    return np.where(signs < 0, -values, values) if (signs < 0).any() else values


def _require_zeros(tensor: Any, ranks: Ints, values: NDArray[Any]) -> None:
    if len(wrong := np.flatnonzero(values)):
        raise ValueError(
            f"The global rank {ranks[wrong[0]]} lies on a diagonal that {listed(tensor.symmetry)} "
            f"makes zero, so it cannot take {values[wrong[0]]}."
        )


def _unique_part(tensor: Any, ranks: Ints, values: NDArray[Any]) -> Pairs:
    """A value for each place in the store. Raises on all processes if mirror images differ."""
    places, signs = _located(tensor, ranks)
    values = _signed(values, signs)
    unique, chosen = combined(places, values)
    given = [Slab(values, lambda: coordinates_of(ranks, tensor.shape))] if len(values) else []

    def walk(compare: Compare) -> None:
        for slab in given:
            compare(slab, chosen[np.searchsorted(unique, places)], None)

    Comparison(
        "The list of pairs",
        tensor.shape,
        tensor.symmetry,
        tolerance([tensor.dtype]),
        lambda: given,
        unique=[chosen],
        gather=exchange.all_gather,
    ).require(walk)
    return unique, chosen


def _owners(home: Home, places: Ints) -> Ints:
    if home.points == 1 or not len(places):
        return np.full(len(places), home.is_original.argmax())
    lo = np.stack(coordinates_of(places, home.shape), axis=1)
    return home.pieces(Boxes(lo, lo + 1), tuple(range(len(home.shape))))[1]


def _grouped(keys: Ints, count: int) -> list[Ints]:
    """For each key below `count`, its rows in order."""
    order = np.argsort(keys.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.bincount(keys, minlength=count).cumsum()[:-1])


def _by_process(contents: Contents, places: Ints, signs: NDArray[np.int8]) -> list[Ints]:
    """For each process, the rows whose values it stores."""
    hardware, home, stored = config.hardware(), contents.home(), np.flatnonzero(signs)
    if hardware.ranks == 1:
        return [stored]
    processes = hardware.rank_of(_owners(home, places[stored]), home.points)
    return [stored[rows] for rows in _grouped(processes, hardware.ranks)]


def _visit(
    contents: Contents, mode: Mode, places: Ints, function: Callable[[Any, Ints, Ints], None]
) -> None:
    """Call `function(elements, at, rows)` on each tile: `places[rows]` are its `elements[at]`."""
    home = contents.home()
    groups, points = _grouped(_owners(home, places), home.points), np.flatnonzero(home.is_original)
    rows_at = {tuple(home.tiles.lo[point].tolist()): groups[point] for point in points}

    def pairs(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        coordinates = coordinates_of(places[rows := rows_at[lo]], home.shape)
        within = [column - start for column, start in zip(coordinates, lo, strict=True)]
        function(np.atleast_1d(tile.squeeze()).flat, ranks_of(within, tile.shape), rows)

    contents.visit(mode, pairs)
