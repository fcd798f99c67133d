"""Checks one contraction of the installed package against NumPy."""

from importlib.metadata import version

import numpy as np

import distal_legate as dl
from distal_legate.runtime import config

rng = np.random.default_rng(0)
b, c, d = rng.random((37, 41, 43)), rng.random((41, 29)), rng.random((43, 29))
mttkrp = "ijk,jl,kl->il"

np.testing.assert_allclose(dl.einsum(mttkrp, b, c, d), np.einsum(mttkrp, b, c, d), rtol=1e-12)
assert config.runtime_exists(), "the contraction did not run on Legate"
print(f"{mttkrp} equals NumPy on Legate {version('legate')}, with {dl.__file__}")
