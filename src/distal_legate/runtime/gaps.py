"""The free stretches of this rank's pool, given the addresses of what it holds."""

from collections.abc import Iterable
from typing import TypeAlias

#: The address of a first byte, and the one after the last.
Span: TypeAlias = tuple[int, int]

_pool_start: int | None = None


def note_pool_start() -> None:
    """Call this as soon as Legate has started. The first instance of all goes at the start."""
    global _pool_start  # noqa: PLW0603
    import legate.core as core

    store = core.get_legate_runtime().create_store(core.int8, (64,))
    mapped = store.get_physical_store(target=core.StoreTarget.SYSMEM)
    _pool_start = mapped.get_inline_allocation().ptr


def between(spans: Iterable[Span], usable: int) -> list[int]:
    """The bytes of each gap. Spans may overlap, or lie outside the pool."""
    start = _pool_start
    held = sorted((lo, hi) for lo, hi in spans if hi > (start or lo) > lo - usable)
    first = reached = start or (held[0][0] if held else 0)
    gaps = []
    for lo, hi in held:
        gaps.append(max(lo - reached, 0))
        reached = max(reached, hi)
    rest = max(first + usable - reached, 0)
    # If something else started Legate, the rest may lie at either end.
    return [*gaps, rest if start or not held else rest // 2]
