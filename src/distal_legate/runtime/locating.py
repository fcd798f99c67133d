"""Finds where stores lie in the pool, by launching tasks on them that note their addresses."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from distal_legate.runtime import access, tasks
from distal_legate.runtime.gaps import Span
from distal_legate.runtime.workarounds.neighbours import SMALLEST_PIECE


class Located(Protocol):
    logical: Any
    size: int
    #: Where its instances were last seen.
    spans: list[Span]


def spans_of(stores: Sequence[Located]) -> list[Span]:
    """An automatic launch cuts a store as it was last cut, and so makes no new instance."""
    # One that is too small to be cut keeps its one instance.
    moving = [one for one in stores if not one.spans or one.size > SMALLEST_PIECE]
    if moving:
        core = access.legate()
        with core.Scope(machine=core.get_machine().only(core.TaskTarget.CPU)):
            tasks.run_automatically([(one.logical, _noting(one)) for one in moving])
    return [span for one in stores for span in one.spans]


def _noting(store: Located) -> Callable[[Any], None]:
    """It holds the spans alone, since a task must not be the one to drop the store."""
    spans, itemsize = store.spans, store.logical.type.size
    spans[:] = [(0, 0)]  # so that a rank with no part of it knows that it has been looked for

    def note(context: Any) -> None:
        tile = context.inputs[0].data().get_inline_allocation()
        if all(tile.shape):
            steps = zip(tile.shape, tile.strides, strict=True)
            last = sum((extent - 1) * stride for extent, stride in steps)
            spans.append((tile.ptr, tile.ptr + last + itemsize))

    return note
