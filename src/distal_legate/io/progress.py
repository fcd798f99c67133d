"""Shows how far long work has come, on a terminal and nowhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from distal_legate.io.terminal import load_rich

#: Work that ends sooner shows nothing.
_QUIET_SECONDS = 1.0


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the amount done so far. The bar is erased at the end."""
    bar, start = None, time.monotonic()

    def report(done: float) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - start >= _QUIET_SECONDS:
            bar = _started(description, total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    try:
        yield report
    finally:
        if bar is not None:
            bar.stop()


def _started(description: str, total: float) -> Any:
    load_rich()
    from rich import console, progress

    terminal = console.Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=terminal,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not terminal.is_interactive,
    )
    bar.add_task(description, total=total)
    bar.start()
    return bar
