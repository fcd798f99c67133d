import os

import pytest
from hypothesis import HealthCheck, settings

import distal_legate as dl

# Each process that starts Legate takes most of every GPU's memory, and the tests run many at once.
if not os.environ.get("DISTAL_REQUIRE_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def compiled():
    """Nothing is left to NumPy for being small."""
    with dl.options(delegate_below=0):
        yield
