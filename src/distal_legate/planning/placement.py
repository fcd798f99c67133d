"""Launches that fill a home's tiles, and that bring a tensor back to its home."""

from collections.abc import Callable

import numpy as np

from distal_legate.planning.launches import Launch, Mode, Moves, Visits, Windows
from distal_legate.storage.boxes import Boxes, expand
from distal_legate.storage.homes import Home

_TILES_AT_ONCE = 32


def fill(grid: tuple[int, ...], tiles: Boxes, into: int, source: int | None = None) -> Launch:
    """Each point copies its tile from the buffer `source`, or zeroes it."""
    launch = Launch(grid)
    read = None if source is None else launch.tile_windows(source, tiles, Mode.READ)
    launch.work.append(Moves(launch.tile_windows(into, tiles, Mode.WRITE), read))
    return launch


def visit(
    grid: tuple[int, ...], tiles: Boxes, mode: Mode, function: Callable[..., object]
) -> Launch:
    """Each point calls a function on its tile of buffer 0."""
    launch = Launch(grid)
    launch.work.append(Visits(launch.tile_windows(0, tiles, mode), function))
    return launch


def gather(home: Home, ranks: int, into: int, source: int) -> list[Launch]:
    """Every rank copies each tile. One region for the whole would grow the rank's own for good."""
    tiles, launches = home.tiles[home.is_original], []
    axes = tuple(range(len(home.shape)))
    for start in range(0, len(tiles), _TILES_AT_ONCE):
        launch, some = Launch((ranks,)), tiles[start : start + _TILES_AT_ONCE]
        point, row = expand(np.full(ranks, len(some)))
        to, held = (Windows.in_place(buffer, axes, point, some[row]) for buffer in (into, source))
        launch.work.append(Moves(launch.cover(to, Mode.UPDATE), launch.read_each(held)))
        launches.append(launch)
    return [*launches, recall(home, source), *replicate(home, source)]


def replicate(home: Home, buffer: int) -> list[Launch]:
    """Refresh a written tensor's replicas: Legion copies a tile to whoever asks to read it."""
    if not home.is_replicated:
        return []
    launch = Launch(home.layout.grid)
    launch.add(buffer, home.tiles, Mode.READ)
    return [launch]


def recall(home: Home, buffer: int) -> Launch:
    """Leave a tensor's only valid copy at home.

    Legion keeps a fetched tile for as long as it is valid. A write that changes nothing ends that.
    """
    launch = Launch(home.layout.grid)
    launch.add(buffer, home.originals, Mode.UPDATE)
    return launch
