"""Legate shuts down in an `atexit` handler, and so before those that were registered earlier.

A checkpoint in one of those would find no runtime. So Legate's handler is taken off the list, and
called once the others have run.
"""

import atexit
from collections.abc import Callable

_taken: list[Callable[[], object]] = []


class _LegatesHandler:  # noqa: PLW1641
    """Equal to the handler, which has no name to import. `atexit` compares this with each."""

    def __eq__(self, handler: object) -> bool:
        name = f"{getattr(handler, '__module__', '')}.{getattr(handler, '__qualname__', '')}"
        is_legates = name.startswith(("legate.core.", "cfunc.to_py.")) and "legate" in name
        if is_legates and callable(handler):
            _taken.append(handler)
        return is_legates


def take() -> None:
    atexit.unregister(_LegatesHandler())  # type: ignore[arg-type]


def run() -> None:
    while _taken:
        _taken.pop()()
