"""Calls of array functions, written once for NumPy and for this package, and their check."""

import numpy as np

import distal_legate as dl


def _assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def _added_at(x, key, value):
    np.add.at(x := x.copy(), key, value)
    return x


def _rows(x):
    """Positions along the first axis, with a repeat and a negative one."""
    return [len(x) - 1, 0, -1, len(x) // 2]


def _order(xp, n):
    return (xp.arange(n) * 7 + 3) % n


#: Each takes a namespace and an operand with one axis or more, and none of them gathers.
NEVER_GATHER = {
    "astype": lambda xp, x: (xp.astype(x, np.complex64), x.real.astype("i2"), x.astype(bool)),
    "where": lambda xp, x: xp.where(x != 1, x, 3),
    "clip": lambda xp, x: (xp.clip(x.real, 1, 2), x.real.clip(max=x.real[0])),
    "round": lambda xp, x: (xp.round(x / 7, 2), (x / 2).round()),
    "isclose": lambda xp, x: (xp.isclose(x, x[::-1], atol=1), xp.nan_to_num(x)),
    "ufunc keywords": lambda xp, x: (
        np.add(x, 1, dtype=complex),
        np.multiply(x, x, out=x.copy(), where=x != 2),
    ),
    "ufunc methods": lambda xp, x: (np.add.reduce(x), np.logical_or.reduce(x, -1, keepdims=True)),
    "sum": lambda xp, x: (xp.sum(x), xp.sum(x, axis=0, keepdims=True), x.sum(-1, complex)),
    "extremes": lambda xp, x: (xp.max(x), xp.min(x, axis=-1), x.max(axis=0, keepdims=True)),
    "any": lambda xp, x: (xp.any(x), xp.all(x, axis=0), xp.count_nonzero(x, axis=-1)),
    "mean": lambda xp, x: (xp.mean(x), x.mean(0), xp.mean(x, axis=-1, keepdims=True)),
    "var": lambda xp, x: (xp.var(x), x.var(0), xp.std(x, axis=-1, correction=0.5, keepdims=True)),
    "argmax": lambda xp, x: (xp.argmax(x), x.argmin(0), xp.argmax(x, axis=-1, keepdims=True)),
    "allclose": lambda xp, x: (xp.allclose(x, x), xp.allclose(x, 1), xp.array_equal(x, x[::-1])),
    "dot": lambda xp, x: xp.dot(x, x[(0,) * (x.ndim - 1)][:, None]) if x.ndim > 1 else x.dot(x),
    "vdot": lambda xp, x: (xp.vdot(x, x), xp.vecdot(x, x), xp.inner(x, x[(0,) * (x.ndim - 1)])),
    "outer": lambda xp, x: xp.outer(x, [1, 2]),
    "kron": lambda xp, x: (xp.kron(x, [1, 2]), xp.kron(np.array([[1], [2]]), x)),
    "trace": lambda xp, x: (xp.trace(y := xp.atleast_2d(x)), y.trace(1), y.diagonal(-1)),
    "concatenate": lambda xp, x: (xp.concatenate([x, x[:1] * 0.5]), xp.concat((x, x), axis=-1)),
    "stack": lambda xp, x: (xp.stack([x, x]), xp.stack([x, x * 2], axis=-1)),
    "roll": lambda xp, x: (xp.roll(x, 1, 0), xp.roll(x, (2, -3), axis=(0, -1)), xp.roll(x, 5)),
    "flip": lambda xp, x: (xp.flip(x) + 1, xp.moveaxis(x, 0, -1) + 1, x.flatten()),
    "tile": lambda xp, x: (xp.tile(x, 2), xp.tile(x, (2, 1))),
    "repeat": lambda xp, x: xp.repeat(x, 2, axis=0),
    "pad": lambda xp, x: (xp.pad(x, 1), xp.pad(x, (0, 2), constant_values=(3, 4))),
    "diff": lambda xp, x: (xp.diff(x), xp.diff(x, n=2, axis=0, prepend=1)),
    "tril": lambda xp, x: (xp.tril(y := xp.atleast_2d(x)), xp.triu(y, k=1)),
    "like": lambda xp, x: (xp.ones_like(x), xp.zeros_like(x, dtype="i1"), xp.full_like(x, 2)),
    "arange": lambda xp, x: (xp.arange(x.size), xp.arange(2, 2 + x.size / 4, 0.25, dtype="f4")),
    "linspace": lambda xp, x: xp.linspace(-1, 2, x.size),
    "eye": lambda xp, x: (xp.eye(n := int(x.size**0.5), n + 1, k=1), xp.diag(xp.arange(n), -1)),
    "meshgrid": lambda xp, x: xp.meshgrid(xp.arange(n := int(x.size**0.5)), xp.ones(n + 1)),
    "cumsum": lambda xp, x: (x.cumsum(0), xp.cumulative_sum(x, axis=-1, include_initial=True)),
    "take": lambda xp, x: (x[_rows(x)], x[..., _order(xp, x.shape[-1])], x[_order(xp, len(x))]),
    "take along": lambda xp, x: xp.take_along_axis(x, xp.argmax(x, axis=0, keepdims=True), axis=0),
    "take elements": lambda xp, x: x[tuple(_order(xp, min(x.shape)) for _ in x.shape)],
    "put": lambda xp, x: (_assigned(x, _rows(x), 1), _assigned(x, _order(xp, len(x)), x)),
    "add.at": lambda xp, x: _added_at(x, _rows(x), 1),
    "mask": lambda xp, x: _assigned(x, x == 1, 0),
}
#: These gather a vector, and nothing that has several lines.
BY_LINES = {
    "sort": lambda xp, x: (xp.sort(x), xp.argsort(x, axis=0, stable=True)),
    "cumprod": lambda xp, x: xp.cumprod(xp.sign(x.real * 1), axis=0),
}
GATHER = {
    "unique": lambda xp, x: (xp.unique(x), *xp.unique_counts(x)),
    "nonzero": lambda xp, x: xp.nonzero(x),
    "mask read": lambda xp, x: x[x == 1],
    "isin": lambda xp, x: xp.isin(x, [1, 2]),
    "pad by edges": lambda xp, x: xp.pad(x, 1, mode="edge"),
}
CASES = NEVER_GATHER | BY_LINES | GATHER


def operand(shape, dtype="f8", seed=0):
    """Few different values, so that ties and zeros are common."""
    numbers = np.random.default_rng(seed)
    values = numbers.integers(0 if np.dtype(dtype).kind in "bu" else -3, 4, shape)
    return (values + 1j * values[::-1] if np.dtype(dtype).kind == "c" else values).astype(dtype)


def results(call, xp, x):
    found = call(xp, x)
    return list(found) if isinstance(found, tuple) else [found]


def check(call, array, tensor, xp=dl):
    """The results have NumPy's values, shapes and types, and leave the operand as it was."""
    with np.errstate(all="ignore"):
        wanted = results(call, np, array)
    for own, expected in zip(results(call, xp, tensor), map(np.asarray, wanted), strict=True):
        is_inexact = expected.dtype.kind in "fc"
        rounding = 8 * np.finfo(expected.dtype).eps if is_inexact else 0
        np.testing.assert_allclose(np.asarray(own), expected, rounding**0.75, rounding, strict=True)
    np.testing.assert_array_equal(tensor.numpy(), array)
