import pytest
from hypothesis import HealthCheck, settings

import distal_legate as dl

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
