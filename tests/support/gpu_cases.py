"""Random sparse statements of the kinds that GPUs run, under random schedules."""

import random

import numpy as np
from random_cases import Case, dense_tensor, random_array, random_machine
from sparse_cases import random_format, random_sparse_distribution, random_sparse_schedule

import distal_legate as dl
from distal_legate.notation.index import Index

LETTERS = "ijkl"


def random_gpu_case(seed):
    """A product into a dense result or its factor's pattern, or a union. And a schedule of it."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    machine, dtype = random_machine(rng), rng.choice(("f8", "f8", "f4", "i8", "c16"))
    extents = {letter: rng.choice((1, 2, 5, 7, 13, 33)) for letter in LETTERS}
    kind, tensors = rng.choice(("dense", "dense", "pattern", "union")), []

    def operand(letters, format=None):
        array = random_array(rng, tuple(extents[x] for x in letters), dtype)
        if format is None:
            tensor, array = dense_tensor(rng, array, machine)
        else:
            for shape in (array.shape, (len(array), *[1] * (array.ndim - 1))):
                array = array * (numbers.random(shape) < rng.choice((0.2, 0.6, 1)))
            where = random_sparse_distribution(rng, array.ndim, machine)
            where = where if rng.random() < 0.3 else None
            tensor = dl.tensor(array, format=format, distribution=where)
        tensors.append(tensor)
        return tensor[tuple(map(Index, letters))], array, letters

    def some(least, most):
        return "".join(rng.sample(LETTERS, rng.randint(least, most)))

    lead, output = some(1, 3), some(0, 2)
    lead += lead[0] * (kind == "dense" and rng.random() < 0.15)
    format, into = random_format(rng, len(lead)), None
    if kind == "union":
        levels = [*[dl.Dense] * (len(lead) - 1), dl.Compressed]
        format = into = dl.Format(*levels, order=rng.sample(range(len(lead)), len(lead)))
        output, products = lead, [[operand(lead, format)] for _ in range(rng.randint(2, 3))]
    else:
        dense = [operand(some(0, 2)) for _ in range(rng.randint(0, 2))]
        products = [[operand(lead, format), *dense]]
    if kind == "pattern" and (own := tensors[-1].format):
        depth = rng.randint(1, len(lead))
        levels = (own.levels + own.levels[-1:] * len(lead))[:depth]
        order = range(depth) if own.is_open else own.order[:depth]
        output, into = "".join(lead[axis] for axis in order), dl.Format(*levels)
    elif kind == "dense" and rng.random() < 0.3:
        products.append([operand(output[:1])])
    left, old, _ = operand(output, into)
    if kind != "pattern" and rng.random() < 0.3:
        products.append([(left, old, output)])

    right, expected = None, np.zeros(old.shape, dtype)
    for factors in products:
        term = scale = rng.choice((1, 1, -2))
        accesses, arrays, texts = zip(*factors, strict=True)
        for access in accesses:
            term = term * access
        right = term if right is None else right + term
        subscripts = f"{','.join((output, *texts))}->{output}"
        expected += scale * np.einsum(subscripts, np.ones_like(expected), *arrays)
    case = Case(left, right, left.tensor, tensors, [], expected)
    return case, random_sparse_schedule(rng, case, machine)
