"""How much the tests try. `make test-thorough` tries more than CI has time for."""

import os

import pytest

IS_THOROUGH = bool(os.environ.get("DISTAL_THOROUGH"))
thorough = pytest.mark.skipif(not IS_THOROUGH, reason="`make test-thorough` runs it")


def some_of(count):
    """The number of random cases to try, of this many."""
    return count if IS_THOROUGH else -(-count // 3)
