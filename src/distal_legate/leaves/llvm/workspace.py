"""Each thread's scratch memory, on huge pages where the system gives them."""

import threading

import numpy as np

from distal_legate.leaves.dense.records import address

HUGE_PAGE = 2 << 20
#: A larger workspace is given back after each use.
MOST_KEPT = 128 << 20


class Workspace:
    """At least this many bytes, for as long as it lives."""

    def __init__(self, size: int) -> None:
        # NumPy asks for huge pages for allocations of 4 MiB and more.
        self._memory = np.empty(size + 2 * HUGE_PAGE, np.uint8)
        self.address = address(self._memory) + -address(self._memory) % HUGE_PAGE
        self.size = size + HUGE_PAGE

    def __enter__(self) -> int:
        return self.address

    def __exit__(self, *error: object) -> None:
        if self.size <= MOST_KEPT + HUGE_PAGE:
            _spare.own = self


class _Spare(threading.local):
    own: Workspace | None = None


_spare = _Spare()


def workspace(size: int) -> Workspace:
    """For a `with` block, after which this thread keeps it for the next."""
    own, _spare.own = _spare.own, None
    return own if own is not None and own.size >= size else Workspace(size)


def drop_workspace() -> None:
    """The one that this thread keeps."""
    _spare.own = None
