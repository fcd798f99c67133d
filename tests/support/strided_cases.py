"""Statements on random views of dense tensors, beside NumPy's on the same views."""

import random

import numpy as np
from numpy.testing import assert_array_equal

import distal_legate as dl

SUBSCRIPTS = ("ik,kj->ij", "ik,jk->ji", "bik,bkj->bij", "ij,j->i", "ij->j", "ij,ij->", "ij->ji")


def random_view(rng, shape, dtype, *, is_written=False):
    """A tensor and an array with equal values, and a function that views either in this shape."""
    changes, whole, stored = [], list(shape), np.dtype(dtype)
    if not is_written and shape and rng.random() < 0.2:
        whole[rng.randrange(len(shape))] = 1
        changes.append(lambda x: np.broadcast_to(x, shape))
    if shape and not is_written and rng.random() < 0.25:
        whole.append(whole[-1])
        changes.append(lambda x: np.diagonal(x, 0, -2, -1))
    order = rng.sample(range(len(whole)), len(whole))
    whole = [whole[axis] for axis in order]
    changes.append(lambda x: x.transpose(np.argsort(order).tolist()))
    steps, ends = ([rng.choice(among) for _ in whole] for among in ((1, 1, -1, 2, -3), (0, 0, 2)))
    key = [
        slice(end, end + n * step, step) if step > 0 else slice(n * -step - 1, None, step)
        for n, step, end in zip(whole, steps, ends, strict=True)
    ]
    whole = [n * abs(step) + end for n, step, end in zip(whole, steps, ends, strict=True)]
    if not whole or rng.random() < 0.2:
        at = rng.randint(0, len(whole))
        whole.insert(at, 3)
        key.insert(at, 1)
    changes.append(lambda x: x[(*key, ...)])
    if stored.kind == "f" and rng.random() < 0.3:
        stored, part = np.result_type(stored, np.complex64), rng.choice(("real", "imag"))
        changes.append(lambda x: getattr(x, part))

    def view(x):
        for change in reversed(changes):
            x = change(x)
        return x

    real, imaginary = np.random.default_rng(rng.randrange(2**32)).integers(-3, 4, (2, *whole))
    array = (real + 1j * imaginary if stored.kind == "c" else real).astype(stored)
    rows = dl.Distribution(f"{'uvwxyz'[: len(whole)]}->u", dl.Machine(2))
    return dl.tensor(array, distribution=rng.choice((None, rows))), array, view


def check_statement_on_views(seed):
    rng = random.Random(seed)
    subscripts, dtype = rng.choice(SUBSCRIPTS), rng.choice(("f8", "f8", "f4", "c16", "i4"))
    extents = {letter: rng.choice((1, 5, 6, 9)) for letter in "bijk"}
    *inputs, output = subscripts.replace("->", ",").split(",")
    shapes = [tuple(extents[letter] for letter in letters) for letters in (output, *inputs)]
    target, expected, part = random_view(rng, shapes[0], dtype, is_written=True)
    operands = [random_view(rng, shape, dtype) for shape in shapes[1:]]
    tensors, arrays = ([one[2](one[at]) for one in operands] for at in (0, 1))
    machine = rng.choice((None, dl.Machine(2), dl.Machine(3)))
    dl.einsum(subscripts, *tensors, out=part(target), machine=machine)
    np.einsum(subscripts, *arrays, out=part(expected))
    assert_array_equal(target.numpy(), expected, strict=True)

    other, values, view = random_view(rng, shapes[0], dtype)
    function = rng.choice((np.add, np.multiply, np.maximum, np.logical_and))
    for x, y in ((part(target), view(other)), (part(expected), view(values))):
        function(x, y, out=x)
        np.add(x, np.flip(x), out=x)
    assert_array_equal(target.numpy(), expected, strict=True)
