"""Views, cut along the tiles of their base, against NumPy's own views."""

import random

import numpy as np
import pytest

from distal_legate.notation.distribution import Fixed, Layout, Partitioned, Replicated
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.hardware import Hardware
from distal_legate.storage.homes import home_of
from distal_legate.storage.overlaps import layout_of_view, overlap
from distal_legate.storage.shares import holdings_of, shares_of
from distal_legate.storage.views import View


def view_of(array, base):
    return View(array.shape, array.strides, array.ctypes.data - base.ctypes.data, array.dtype)


def sliced(rng, array):
    def part(n):
        start, stop = sorted(rng.sample(range(n + 1), 2))
        return rng.choice([slice(None), slice(start, stop, rng.choice((1, 1, 2, 3, 7)))])

    array = array[tuple(map(part, array.shape))]
    array = np.flip(array, rng.sample(range(array.ndim), rng.choice((0, 0, 1))))
    return array.transpose(rng.sample(range(array.ndim), array.ndim))


def numbered(rng):
    shape = rng.choices((1, 2, 4, 6, 9, 12), k=rng.randint(1, 3))
    return np.arange(np.prod(shape)).reshape(shape)


def test_a_views_parts_in_a_box_are_its_elements_there_and_can_be_read_from_a_tile():
    for rng in map(random.Random, range(1500)):
        base = numbered(rng)
        shapes = [base.shape, base.shape[::-1], -1, (base.shape[0], -1), (-1, base.shape[-1])]
        array = sliced(rng, base.reshape(rng.choice(shapes)))
        view, whole = view_of(array, base), view_of(base, base)
        lo, hi = zip(*(sorted(rng.sample(range(n + 1), 2)) for n in base.shape), strict=True)
        tile, found = base[tuple(map(slice, lo, hi))].copy(), np.full(array.shape, -1)
        for part, twin in overlap(view, view_of(found, found), whole, lo, hi):
            assert (twin.of(found) == -1).all()
            twin.of(found)[...] = part.within(whole, lo, tile.strides).of(tile)
        np.testing.assert_array_equal(found, np.where(np.isin(array, tile), array, -1))

        around = view.boxes_in(whole, Boxes.whole(array.shape))[0]
        tile = base[tuple(map(slice, around.lo, around.hi))].copy()
        np.testing.assert_array_equal(view.within(whole, around.lo, tile.strides).of(tile), array)


def test_a_reshape_is_cut_into_few_parts_and_keeps_its_narrow_columns():
    whole = View.whole((10**5, 10**4), np.dtype(float))
    flat = View.whole((10**9,), whole.dtype).box([7], [10**9 - 9])
    assert len(overlap(flat, flat, whole, (0, 0), (10**5, 5000))) <= 4
    whole = View.whole((10, 20, 30), whole.dtype)
    merged = View.whole((200, 30), whole.dtype)
    around = merged.boxes_in(whole, Boxes(np.array([[30, 4]]), np.array([[70, 7]])))
    assert (around.lo.tolist(), around.hi.tolist()) == ([[1, 0, 4]], [[4, 20, 7]])


@pytest.mark.parametrize("ranks", [2, 3, 4, 6])
def test_shares_divide_what_ranks_hold_among_those_with_replicas(ranks):
    hardware, found = Hardware(ranks, ranks), 0
    for rng in map(random.Random, range(200)):
        base, grid = numbered(rng), rng.choice([(ranks,), (2, ranks), (ranks, 2), (2, 2), (2, 3)])
        options = [Replicated(), Replicated(), Fixed(1), *map(Partitioned, range(base.ndim))]
        home = home_of(Layout(grid, tuple(rng.choices(options, k=len(grid)))), base.shape)
        if (shares := shares_of(home, hardware)) is None:
            assert len(grid) > 1
            continue
        found += home.is_replicated
        held, owners = np.zeros((ranks, *base.shape), bool), np.zeros(base.shape, int)
        for point, rank in enumerate(hardware.rank_of(np.arange(home.points), home.points)):
            held[rank][tuple(map(slice, home.tiles.lo[point], home.tiles.hi[point]))] = True
        for rank, ends in enumerate(zip(shares.boxes.lo, shares.boxes.hi, strict=True)):
            owners[box := tuple(map(slice, *ends))] += 1
            assert held[rank][box].all()
        assert (owners == 1).all()
        assert (holdings_of(home, hardware).boxes.volumes == held.reshape(ranks, -1).sum(1)).all()
    assert found > 50


@pytest.mark.parametrize("grid", [(2,), (5,), (2, 3)])
def test_a_slice_lives_where_its_elements_do(grid):
    for rng in map(random.Random, range(300)):
        base = numbered(rng)
        rules = tuple(Partitioned(rng.randrange(base.ndim)) for _ in grid)
        home, array = home_of(Layout(grid, rules), base.shape), sliced(rng, base)
        array = array[rng.randrange(len(array))] if array.ndim > 1 and rng.random() < 0.3 else array
        layout = layout_of_view(view_of(array, base), view_of(base, base), home)
        tiles = home_of(layout, array.shape).tiles
        for point in range(home.points):
            own = base[tuple(map(slice, home.tiles.lo[point], home.tiles.hi[point]))]
            part = array[tuple(map(slice, tiles.lo[point], tiles.hi[point]))]
            assert set(part.flat) == set(own.flat) & set(array.flat)
