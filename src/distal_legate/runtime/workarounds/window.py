"""Legate holds launches back in a window, and Python has no call that just passes them on."""

from functools import cache
from typing import Any

from distal_legate.runtime import access


def flush() -> None:
    """Mapping any store empties the window."""
    _scalar().get_physical_store()


@cache
def _scalar() -> Any:
    core = access.legate()
    return core.get_legate_runtime().create_store_from_scalar(core.Scalar(0, core.int8))
