"""Loads rich, which draws progress bars and tables, when one is first shown."""

import random
from functools import cache


@cache
def load_rich() -> None:
    """Call this before importing from rich, which takes a number from `random` as it loads."""
    state = random.getstate()
    try:
        import rich.style  # noqa: F401
    finally:
        random.setstate(state)
