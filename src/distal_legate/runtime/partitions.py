"""Says a region in Legate's terms: a tiling and a projection, or failing that an image."""

import math
from typing import NamedTuple

import numpy as np

from distal_legate.runtime.stores import MAX_DIMENSIONS, folded
from distal_legate.storage.boxes import Boxes, Ints, row_keys


class Projection(NamedTuple):
    """A colour that is `weight * point[dimension] + offset`."""

    dimension: int
    weight: int
    offset: int


class Tiling(NamedTuple):
    tile: tuple[int, ...]
    colours: tuple[int, ...]
    projections: tuple[Projection, ...]


def in_store(boxes: Boxes, shape: tuple[int, ...]) -> Boxes:
    """The boxes of a buffer in its store's own axes. Empty ones become all zeros."""
    is_used = (boxes.volumes > 0)[:, None]
    boxes = boxes[:, :MAX_DIMENSIONS]
    scale = np.array(folded(shape)) // shape[:MAX_DIMENSIONS]
    return Boxes(boxes.lo * scale * is_used, boxes.hi * scale * is_used)


def tiling_of(
    boxes: Boxes, shape: tuple[int, ...], grid: tuple[int, ...], is_written: bool
) -> Tiling | None:
    """The tiling that gives each point of the grid exactly its box, if there is one."""
    used = boxes.volumes > 0
    if len(grid) > MAX_DIMENSIONS or not used.any():
        return None
    tile = boxes.extents.max(axis=0)
    coordinates = np.indices(grid).reshape(len(grid), -1)
    projections = []
    for colour in (boxes.lo // tile).T:
        if (projection := _projection(colour, coordinates, used)) is None:
            return None
        projections.append(projection)
    colours = np.stack(
        [p.weight * coordinates[p.dimension] + p.offset for p in projections], axis=1
    )
    tiles = Boxes(colours * tile, np.minimum((colours + 1) * tile, shape))
    if (colours < 0).any() or (tiles.volumes != boxes.volumes).any():
        return None
    if (tiles.lo[used] != boxes.lo[used]).any() or (tiles.hi[used] != boxes.hi[used]).any():
        return None
    if is_written and len(np.unique(row_keys(colours.T))) < len(colours):
        return None
    # Legate declares every tiling complete, so it must have a colour for every tile.
    count = np.maximum(colours.max(axis=0) + 1, -(-np.array(shape) // tile))
    if math.prod(count.tolist()) > 64 * len(colours):
        return None
    return Tiling(tuple(tile.tolist()), tuple(count.tolist()), tuple(projections))


def _projection(colour: Ints, coordinates: Ints, used: np.ndarray) -> Projection | None:
    """A dimension that only unused points vary on is preferred: it leads them off the store."""
    fits = []
    for dimension, coordinate in enumerate(coordinates):
        x, y = coordinate[used], colour[used]
        lo, hi = x.argmin(), x.argmax()
        weight = int((y[hi] - y[lo]) // (x[hi] - x[lo])) if x[hi] > x[lo] else int(coordinate.any())
        offset = int(y[lo] - weight * x[lo])
        if (weight * x + offset == y).all():
            fits.append(Projection(dimension, weight, offset))
    return max(fits, key=lambda projection: projection.weight > 0, default=None)
