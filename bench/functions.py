"""Times every family of array functions on tensors, beside the same call on NumPy.

A figure is NumPy's time over ours, so above 1 is faster. Each result is computed and stored.
The operand `x` is a square matrix of about the column's size, and `v` is one of its rows.
"""

import argparse
import math
import os
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import timing
from timing import geometric_mean, seconds

import distal_legate as dl

SIZES = (10**2, 10**5, 10**7.5)
#: Each contender repeats a call for about this many seconds, and at least twice.
BUDGET = 0.04


def save(xp, g, *, is_flushed):
    """`dl.write` always flushes, so for the other figure the flush is taken out of it."""
    if xp is np:
        with g.path.open("wb") as stream:
            np.save(stream, g.x)
            if is_flushed:
                stream.flush()
                os.fsync(stream.fileno())
    elif is_flushed:
        dl.write(g.path, g.x)
    else:
        with mock.patch("os.fsync"):
            dl.write(g.path, g.x)


def random(xp, g):
    return dl.random(g.x.shape) if xp is dl else np.random.default_rng().random(g.x.shape)


def put(xp, g):
    g.y[g.order] = g.x


#: Each takes a namespace and the operands.
CALLS = {
    "x + y": lambda xp, g: g.x + g.y,
    "x * 2": lambda xp, g: g.x * 2,
    "exp": lambda xp, g: xp.exp(g.x),
    "sin": lambda xp, g: xp.sin(g.x),
    "x > y": lambda xp, g: g.x > g.y,
    "where": lambda xp, g: xp.where(g.mask, g.x, g.y),
    "clip": lambda xp, g: xp.clip(g.x, 0.2, 0.8),
    "astype": lambda xp, g: g.x.astype(np.float32),
    "allclose": lambda xp, g: xp.allclose(g.x, g.x),
    "sum": lambda xp, g: g.x.sum(),
    "sum, axis 0": lambda xp, g: g.x.sum(axis=0),
    "sum, axis 1": lambda xp, g: g.x.sum(axis=1),
    "max": lambda xp, g: g.x.max(),
    "count_nonzero": lambda xp, g: xp.count_nonzero(g.x),
    "mean, axis 0": lambda xp, g: g.x.mean(axis=0),
    "var": lambda xp, g: g.x.var(),
    "argmax": lambda xp, g: g.x.argmax(),
    "argmax, axis 1": lambda xp, g: g.x.argmax(axis=1),
    "norm": lambda xp, g: xp.linalg.norm(g.x),
    "norm, order 1": lambda xp, g: xp.linalg.vector_norm(g.x, ord=1),
    "norm, order inf": lambda xp, g: xp.linalg.vector_norm(g.x, ord=np.inf),
    "norm, axis 1": lambda xp, g: xp.linalg.norm(g.x, axis=1),
    "x @ v": lambda xp, g: g.x @ g.v,
    "x.T @ v": lambda xp, g: g.x.T @ g.v,
    "vdot": lambda xp, g: xp.vdot(g.x, g.y),
    "outer": lambda xp, g: xp.outer(g.v, g.v),
    "kron": lambda xp, g: xp.kron(g.root, g.root),
    "trace": lambda xp, g: xp.trace(g.x),
    "x.T.copy()": lambda xp, g: g.x.T.copy(),
    "slices": lambda xp, g: g.x[1:, ::2] - g.x[:-1, ::2],
    "concatenate": lambda xp, g: xp.concatenate([g.x, g.y], axis=1),
    "stack": lambda xp, g: xp.stack([g.x, g.y]),
    "roll": lambda xp, g: xp.roll(g.x, 3, axis=1),
    "tril": lambda xp, g: xp.tril(g.x),
    "x[rows]": lambda xp, g: g.x[g.order],
    "y[rows] = x": put,
    "cumsum, axis 1": lambda xp, g: g.x.cumsum(axis=1),
    "sort, axis 1": lambda xp, g: xp.sort(g.x, axis=1),
    "ones": lambda xp, g: xp.ones(g.x.shape),
    "eye": lambda xp, g: xp.eye(len(g.x)),
    "arange": lambda xp, g: xp.arange(g.x.size),
    "random": random,
    "write .npy": partial(save, is_flushed=True),
    "write .npy, no flush": partial(save, is_flushed=False),
}


def operands(size):
    side, numbers = max(round(math.sqrt(size)), 2), np.random.default_rng(0)
    x, y = numbers.random((2, side, side))
    root = numbers.random((round(math.sqrt(side)),) * 2)
    order = numbers.permutation(side)
    return {"x": x, "y": y, "v": x[0].copy(), "mask": x > y, "root": root, "order": order}


def best_time(call):
    """The first call compiles, or faults its pages in, and is not counted."""
    call()
    times = [seconds(call), seconds(call)]
    while sum(times) < BUDGET and len(times) < 20 * timing.MOST_REPEATS:
        times.append(seconds(call))
    return min(times)


def computed(call, given):
    result = call(dl, given)
    dl.wait()
    return result


def ratios_at(size, names, folder):
    """All of ours run before NumPy's, whose threads spin for a while after a call."""
    arrays = operands(size)
    tensors = {name: dl.tensor(x) for name, x in arrays.items()}
    ours = SimpleNamespace(**tensors, path=folder / "ours.npy")
    theirs = SimpleNamespace(**arrays, path=folder / "theirs.npy")
    with dl.options(gather="raise"):
        times = [best_time(partial(computed, CALLS[name], ours)) for name in names]
    return [
        best_time(partial(CALLS[name], np, theirs)) / own
        for name, own in zip(names, times, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="time the calls whose names hold one of these")
    parser.add_argument("--scale", type=float, default=1, help="the sizes, over the usual")
    options = parser.parse_args()
    names = [name for name in CALLS if any(part in name for part in options.names or [""])]
    if not names:
        parser.error(f"no call has such a name: they are {', '.join(map(repr, CALLS))}")
    sizes = [size * options.scale for size in SIZES]
    with tempfile.TemporaryDirectory() as folder:
        columns = [ratios_at(size, names, Path(folder)) for size in sizes]
    rows = list(zip(names, *columns, strict=True))
    rows += [("geometric mean", *map(geometric_mean, columns)), ("lowest", *map(min, columns))]
    print(f"{'elements':24}" + "".join(f"{size:10.2g}" for size in sizes))
    for name, *ratios in rows:
        print(f"{name:24}" + "".join(f"{ratio:10.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
