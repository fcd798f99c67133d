"""Every algorithm against NumPy. One process and several ranks run the same checks."""

from functools import partial

import numpy as np

import distal_legate as dl
from distal_legate import algorithms

PRODUCTS = {
    "summa": (algorithms.summa, (2, 2)),
    "summa 2x3": (partial(algorithms.summa, chunk=16), (2, 3)),
    "pumma": (algorithms.pumma, (2, 2)),
    "pumma 3x2": (algorithms.pumma, (3, 2)),
    "cannon": (algorithms.cannon, (2, 2)),
    "cannon 3x3": (algorithms.cannon, (3, 3)),
    "cannon 2x3": (algorithms.cannon, (2, 3)),
    "johnson": (algorithms.johnson, (2, 2, 2)),
    "solomonik": (algorithms.solomonik, (3, 3, 2)),
    "solomonik summa": (partial(algorithms.solomonik, form="summa"), (2, 2, 2)),
    "summa_cannon": (algorithms.summa_cannon, (2, 2, 2)),
    "summa_cannon 1x2x3": (algorithms.summa_cannon, (1, 2, 3)),
    "cosma": (algorithms.cosma, (7,)),
}
KERNELS = {
    **{name: ("ik,kj->ij", *entry) for name, entry in PRODUCTS.items()},
    "ttv": ("ijk,k->ij", algorithms.ttv, (2, 2)),
    "ttm": ("ijk,kr->ijr", algorithms.ttm, (4,)),
    "inner product": ("ijk,ijk->", algorithms.inner_product, (4,)),
    "mttkrp": ("ijk,jr,kr->ir", algorithms.mttkrp, (2, 1, 2)),
}
RAGGED, TINY = (67, 29, 131), (1, 2, 1)


def check_algorithm(name, extents):
    subscripts, algorithm, grid = KERNELS[name]
    sizes, numbers = dict(zip("ijk", extents, strict=True), r=5), np.random.default_rng(0)
    *arrays, old = (
        numbers.random([sizes[letter] for letter in term])
        for term in subscripts.replace("->", ",").split(",")
    )
    result, tensors = dl.tensor(old), [dl.tensor(array) for array in arrays]
    kernel = algorithm(result, *tensors, dl.Machine(*grid)).compile()
    kernel()
    tensors[0][...] = arrays[0] = -arrays[0]
    kernel()
    np.testing.assert_allclose(result.numpy(), np.einsum(subscripts, *arrays), rtol=1e-12)
