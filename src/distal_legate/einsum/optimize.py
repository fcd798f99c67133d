"""Reads einsum's `optimize` argument."""

import operator
from typing import Any

from distal_legate.scheduling.paths import DEFAULT_SEARCH, Search


def read_optimize(optimize: Any) -> Search:
    if optimize is None or isinstance(optimize, bool):
        return DEFAULT_SEARCH
    if isinstance(optimize, str):
        return Search(optimize)
    match optimize:
        case ["einsum_path", *entries]:
            return Search(path=tuple([tuple(map(operator.index, entry)) for entry in entries]))
        case [str(method), int(limit) | float(limit)]:
            return Search(method, memory_limit=max(int(limit), 0))
    raise TypeError(
        "optimize must be a bool, 'greedy', 'optimal', (one of those names, a memory limit) or a "
        f"path that starts with 'einsum_path', not {optimize!r}."
    )
