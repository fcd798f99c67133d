"""Checks of sparse tensors that no rank holds. Every rank draws all entries, and gives its own."""

import math
import random
from types import SimpleNamespace

import numpy as np
import scipy.sparse
from numpy.testing import assert_array_equal
from random_cases import random_machine
from sparse_cases import random_format, random_sparse_distribution

import distal_legate as dl
from distal_legate.notation.formats import fitted
from distal_legate.runtime import collectives
from distal_legate.storage.sparse.shares import Share


def random_storage(rng, shape):
    while not fitted(format := random_format(rng, len(shape)), shape):
        pass
    where = random_sparse_distribution(rng, len(shape), random_machine(rng))
    return {"format": format, "distribution": rng.choice([where, None])}


def random_entries(rng, shape, count):
    """They crowd towards the origin, so that rows are uneven and some entries repeat."""
    numbers = np.random.default_rng(rng.randrange(2**32))
    places = numbers.random((len(shape), count)) ** rng.choice((1, 3)) * np.array(shape)[:, None]
    return places.astype(rng.choice(("i8", "i4", "u2"))), numbers.integers(1, 9, count)


def own_part(rng, count):
    edges = [0, *sorted(rng.randint(0, count) for _ in range(dl.rank_count() - 1)), count]
    return slice(edges[dl.rank()], edges[dl.rank() + 1])


def check_like_one_built_whole(T, expected):
    """Array by array. The host builds a small tensor whole, on every rank."""
    assert_array_equal(T.numpy(), expected, strict=True)
    with dl.options(delegate_below=1):
        whole = dl.from_coordinates(
            *T.coordinates(), T.shape, format=T.format, distribution=T.distribution
        )
        assert_array_equal(T.piece_sizes(), whole.piece_sizes())
    for name, vector in T.contents.pattern.arrays.items():
        assert_array_equal(vector.read(), whole.contents.pattern.arrays[name].read(), strict=True)


def check_building(seed, scale=1):
    rng = random.Random(seed)
    shape = tuple(rng.choice((1, 2, 5, 13)) * scale for _ in range(rng.randint(1, 3 - (scale > 1))))
    count, dtype = rng.choice((0, 1, 3, 40, 300)) * scale**2, rng.choice(("f8", "f4", "i2", "c16"))
    coordinates, values = random_entries(rng, shape, count)
    expected, values, own = np.zeros(shape, dtype), values.astype(dtype), own_part(rng, count)
    np.add.at(expected, tuple(coordinates), values)
    storage = random_storage(rng, shape)
    T = dl.from_coordinates(coordinates[:, own], values[own], shape, local=True, **storage)
    check_like_one_built_whole(T, expected)
    check_like_one_built_whole(dl.tensor(T, **random_storage(rng, shape)), expected)
    assert_array_equal(T.T.numpy(), expected.T)
    check_like_one_built_whole(restored(T), expected)

    ranks = np.random.default_rng(seed).integers(T.size, size=rng.choice((1, 30)) * scale**2)
    own, add, values = own_part(rng, len(ranks)), rng.random() < 0.5, np.arange(len(ranks)) % 7
    assert_array_equal(T.read_pairs(ranks[own]), expected.ravel()[ranks[own]], strict=True)
    T.write_pairs(ranks[own], values[own], add=add)
    (np.add.at if add else np.put)(expected.reshape(-1), ranks, values.astype(dtype))
    T.redistribute(random_sparse_distribution(rng, len(shape), random_machine(rng)))
    check_like_one_built_whole(T, expected)
    everyones = collectives.all_gather("checking pairs", T.local_pairs())
    ranks, values = map(np.concatenate, zip(*everyones, strict=True))
    assert len(np.unique(ranks)) == len(ranks) == T.nnz
    assert_array_equal(values, expected.ravel()[ranks])
    if len(shape) == 2:
        vals, crd, pos = T.csr_stores()
        held = SimpleNamespace(vals=vals, crd=crd, pos=pos, shape=shape, dtype=T.dtype)
        assert_array_equal(dl.tensor(held).numpy(), expected)


def restored(T):
    """A copy by way of the arrays themselves, as a checkpoint makes one."""
    with T.contents.shares() as shares:
        own = [(name, x.start, x.array.copy()) for name, some in shares.items() for x in some]
    saved = [one for some in collectives.all_gather("saving", own) for one in some]
    copy, read = dl.zeros(T.shape, T.dtype, format=T.format, distribution=T.distribution), {}
    for name, vector in T.contents.pattern.vectors(T.contents.values).items():
        parts = sorted((x for x in saved if x[0] == name), key=lambda x: x[1])
        whole = np.concatenate([np.zeros(0, vector.dtype), *(array for *_, array in parts)])
        lo, hi = (len(whole) * (dl.rank() + n) // dl.rank_count() for n in (0, 1))
        read[name] = Share(lo, whole[lo:hi])
    copy.contents.take_shares(read)
    return copy


def fingerprints_of_random_tensors():
    """Numbers that must not depend on the ranks."""
    found = []
    for shape, density, format in [((700, 500), 0.2, dl.CSC), ((60, 50, 40), 0.6, dl.CSF)]:
        T = dl.random(shape, format=format, density=density, seed=1)
        array = T.numpy()
        found += [T.nnz, math.fsum(array.ravel() * np.arange(array.size))]
    return found


def poisson_matrix(side, is_periodic=False):
    offsets = [0, -1, 1, *((1 - side, side - 1) if is_periodic else ())]
    diagonals = [-1.0 if offset else 2.0 for offset in offsets]
    line = scipy.sparse.diags_array(diagonals, offsets=offsets, shape=(side, side))
    return scipy.sparse.kronsum(line, line, "csr")


def sparse_summa(n, machine, chunk):
    """The target, the schedule and the product, of two matrices that are a fifth full."""
    b, c = (np.random.default_rng(0).integers(-20, 6, (2, n, n)).clip(0)).astype(float)
    tiles = {"format": dl.CSR, "distribution": dl.Distribution("xy->xy", machine)}
    A, B, C = dl.zeros((n, n), **tiles), dl.tensor(b, **tiles), dl.tensor(c, **tiles)
    return A, dl.algorithms.summa(A, B, C, machine, chunk), b @ c
