"""Importing Legate seeds both global generators, and wraps their `seed` in a warning."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def random_state_kept() -> Iterator[None]:
    seeds = random.seed, np.random.seed
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
    try:
        yield
    finally:
        random.seed, np.random.seed = seeds
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
