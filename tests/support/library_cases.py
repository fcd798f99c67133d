"""Random tensors of every kind, and checks of the library interface that run on any ranks."""

import numpy as np
import pytest
from symmetric_cases import GRIDS, orders, random_groups, random_layout, with_symmetry

import distal_legate as dl

KINDS = ("dense", "packed", "sparse")
FORMATS = (dl.CSR, dl.CSC, dl.DCSR, dl.COO, dl.Format(dl.Compressed, dl.Dense))
FUNCTIONS = (lambda x: x * x * x, np.abs, lambda x: x * x + x, lambda x: x != 0)


def random_tensor(rng, kind):
    """A tensor of small whole numbers, and the array that it equals."""
    numbers = np.random.default_rng(rng.randrange(2**32))
    machine, dtype = dl.Machine(*rng.choice(GRIDS)), rng.choice(("f8", "f4", "i2", "c16"))
    if kind == "sparse":
        shape = rng.randint(1, 7), rng.randint(1, 7)
        array = numbers.integers(1, 9, shape) * (numbers.random(shape) < rng.choice((0, 0.4, 1)))
        text = rng.choice((None, "xy->x*", "xy->xy", "xy->0y", "xy->~(xy)*"))
        where = text and dl.Distribution(text, dl.Machine(2, 3))
        array = array.astype(dtype)
        return dl.tensor(array, format=rng.choice(FORMATS), distribution=where), array
    letters = rng.choice(("ab", "abc", "aib", "aibj") + ("", "a") * (kind == "dense"))
    n, m = rng.randint(2, 6), rng.randint(1, 4)
    shape, groups = tuple(m if letter in "ij" else n for letter in letters), []
    while kind == "packed" and not groups:
        groups = random_groups(rng, letters)
    array = numbers.integers(-3, 4, shape) + (
        1j * numbers.integers(3, size=shape) if dtype == "c16" else 0
    )
    array = with_symmetry(np.asarray(array), groups).astype(dtype)
    where = random_layout(rng, len(shape), machine) if rng.random() < 0.8 else None
    return dl.tensor(array, distribution=where, symmetry=groups), array


def check_pairs(rng, kind):
    """Every process draws the pairs of all, and gives only its own."""
    T, expected = random_tensor(rng, kind)
    numbers, images = np.random.default_rng(rng.randrange(2**32)), list(orders(T.symmetry, T.ndim))
    for add in (False, True):
        counts = [rng.choice((0, 1, 5, 20)) for _ in range(dl.rank_count())]
        ranks = [numbers.integers(T.size, size=count) for count in counts]
        values = [numbers.integers(-9, 9, count).astype(T.dtype) for count in counts]
        if T.symmetry:  # each rank once, with values that mirror images agree on
            ranks = np.split(numbers.permutation(T.size), np.cumsum(counts))[:-1]
            new = with_symmetry(numbers.integers(-9, 9, T.shape), T.symmetry).astype(T.dtype)
            values = [new.ravel()[own] for own in ranks]
            given = np.isin(np.arange(T.size), np.concatenate(ranks)).reshape(T.shape)
            is_set = np.any([given.transpose(axes) for axes, _ in images], axis=0)
            expected = np.where(is_set, expected * add + new, expected)
        else:
            for rank, value in zip(np.concatenate(ranks), np.concatenate(values), strict=True):
                expected.flat[rank] = expected.flat[rank] * add + value
        T.write_pairs(ranks[dl.rank()], values[dl.rank()], add=add)
    np.testing.assert_array_equal(T.numpy(), expected, strict=True)
    asked = [numbers.integers(T.size, size=(rng.randrange(9), 2)) for _ in counts][dl.rank()]
    np.testing.assert_array_equal(T.read_pairs(asked), expected.ravel()[asked], strict=True)

    ranks, values = T.local_pairs()
    assert (np.diff(ranks) > 0).all()
    np.testing.assert_array_equal(values, expected.ravel()[ranks], strict=True)
    # Adding them up shows a pair that no process has, or that two have.
    copy = dl.zeros(T.shape, T.dtype, symmetry=T.symmetry)
    copy.write_pairs(ranks, values, add=True)
    np.testing.assert_array_equal(copy.numpy(), expected)


def check_map_and_reductions(rng, kind):
    T, array = random_tensor(rng, kind)
    function = rng.choice(FUNCTIONS + (lambda x: x + 1, lambda x: x * x + 1) * (kind != "sparse"))
    result = T.map(function)
    np.testing.assert_array_equal(result.numpy(), function(array), strict=True)
    assert (result.format, result.distribution) == (T.format, T.distribution)
    for name in ("sum", "min", "max"):
        np.testing.assert_array_equal(getattr(T, name)(), getattr(array, name)(), strict=True)
    for order in (1, 2, np.inf):
        found, expected = T.norm(order), np.linalg.norm(array.ravel(), order)
        assert (found, found.dtype) == (pytest.approx(expected), expected.dtype)


def check_reduction(rng, kind, name):
    T, x = random_tensor(rng, kind)
    axes = tuple(rng.sample(range(T.ndim), rng.randint(0, T.ndim)))
    if name in ("min", "max") and not all(x.shape[axis] for axis in axes):
        return
    if name == "prod":  # so that nothing overflows
        T, x = T != 0, x != 0
    found = getattr(T, name)(axes)
    np.testing.assert_array_equal(np.asarray(found), getattr(x, name)(axes), repr(T), strict=True)
    assert isinstance(found, dl.Tensor) == (len(axes) < T.ndim)
