"""Random views of sparse, packed and cyclic tensors, read and written beside NumPy's."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import distal_legate as dl
from distal_legate.notation.index import Index
from distal_legate.notation.symmetry import images

S, A = dl.Symmetric, dl.Antisymmetric
LINE, GRID = dl.Machine(2), dl.Machine(2, 2)
BLOCKS = dl.Format(dl.Compressed, dl.Dense, dl.Compressed, order=(2, 0, 1))
STORAGES = {
    "csr": ((6, 6), {"format": dl.CSR}),
    "csc": ((7, 5), {"format": dl.CSC, "distribution": dl.Distribution("xy->xy", GRID)}),
    "shares": ((6, 6), {"format": dl.DCSR, "distribution": dl.Distribution("xy->~(xy)", LINE)}),
    "coo": ((4, 4, 5), {"format": dl.COO}),
    "mixed levels": ((4, 3, 4), {"format": BLOCKS}),
    "sparse vector": ((9,), {"format": dl.CSF}),
    "symmetric": ((6, 6), {"symmetry": S(0, 1)}),
    "antisymmetric": (
        (6, 6),
        {"symmetry": A(0, 1), "distribution": dl.Distribution("xy->x", LINE)},
    ),
    "triple": ((5, 5, 5), {"symmetry": A(0, 1, 2)}),
    "two groups": ((4, 5, 4, 5), {"symmetry": [S(0, 2), A(1, 3)]}),
    "cyclic": ((7, 7), {"distribution": dl.Distribution("xy->xy", GRID, block=2)}),
    "packed and cyclic": (
        (6, 3, 6),
        {"symmetry": S(0, 2), "distribution": dl.Distribution("xyz->xz", GRID, block=1)},
    ),
}


def values_like(rng, tensor):
    """Whole numbers that have its symmetry, and many zeros if it is sparse."""
    numbers = np.random.default_rng(rng.randrange(2**32))
    x = numbers.integers(-9, 10, tensor.shape)
    x = x * (numbers.random(tensor.shape) < 0.4) if tensor.format else x
    mirrored = (sign * x.transpose(axes) for axes, sign in images(tensor.symmetry, x.ndim))
    return np.array(sum(mirrored), tensor.dtype)


def random_change(rng, shape):
    def part(n):
        start, stop = sorted(rng.randint(0, n) for _ in range(2))
        parts = [slice(None), slice(start, None), slice(start // 2, stop), slice(None, None, -1)]
        parts += [slice(start // 2, None, 2), slice(stop, None, -2)]
        return rng.choice([*parts, *([rng.randrange(-n, n)] if n else [])])

    # Axes of one extent are often cut alike, which keeps a symmetry.
    alike = {n: part(n) for n in shape}
    key = [alike[n] for n in shape] if rng.random() < 0.6 else list(map(part, shape))
    if len(shape) < 4 and rng.random() < 0.15:
        key.insert(rng.randint(0, len(key)), None)
    order = rng.sample(range(len(shape)), len(shape))
    changes = [lambda x: x[(*key, ...)]] * 4 + [lambda x: x.transpose(order), np.squeeze]
    if len(shape) > 1:
        offset = rng.choice((0, 0, 1, -2))
        changes.append(lambda x: np.diagonal(x, offset, *order[:2]))
    return rng.choice(changes)


def whole(tensor):
    return tuple(map(Index, "abcdefg"[: tensor.ndim]))


def by_statement(view, x):
    view[whole(view)] += dl.tensor(x)[whole(view)]


def by_schedule(view, x):
    left = view[whole(view)]
    dl.automatic(dl.schedule(left, left + dl.tensor(x)[whole(view)]), LINE).compile()()


def by_pairs(view, x):
    own = np.flatnonzero(x)[dl.rank() :: dl.rank_count()]
    view.write_pairs(own, (view.numpy() + x).flat[own])


#: Each adds an array to a view.
WRITES = [
    lambda view, x: view.__setitem__(..., view.numpy() + x),
    lambda view, x: view.__setitem__(..., view + x),
    lambda view, x: view.__iadd__(x),
    lambda view, x: np.subtract(view, -x, out=view),
    lambda view, x: dl.einsum("...,->...", view + x, np.ones((), x.dtype), out=view),
    by_statement,
    by_schedule,
    by_pairs,
]


def check_random_views(storage, seed):
    rng, (shape, options) = random.Random(seed), STORAGES[storage]
    base = dl.zeros(shape, rng.choice(("f8", "f8", "i4")), **options)
    base[...] = array = values_like(rng, base)
    views = [(base, array)]
    for _ in range(3):
        tensor, shown = rng.choice(views)
        change = random_change(rng, shown.shape)
        with dl.options(gather="raise"):
            view = change(tensor)
            view.copy()
        views.append((view, expected := change(shown)))
        expected.flags.writeable = True  # NumPy's diagonals are not
        assert bool(view.format) == bool(tensor.format and view.ndim)
        assert_array_equal(view.numpy(), expected, strict=True)
    for view, shown in rng.sample(views, 2):
        write, added = rng.choice(WRITES), values_like(rng, view)
        try:
            view.check_writable()
        except ValueError:
            assert base.symmetry
            with pytest.raises(ValueError, match="read-only"):
                write(view, added)
        else:
            write(view, added)
            shown[...] += added
        for other, expected in views:
            assert_array_equal(other.numpy(), expected, strict=True)
