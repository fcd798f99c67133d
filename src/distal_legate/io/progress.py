"""Shows how far long work has come, on a terminal and nowhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

#: Work that ends sooner shows nothing.
_QUIET_SECONDS = 1.0


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the amount done so far. The bar is erased at the end."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task, start = bar.add_task(description, total=total), time.monotonic()

    def report(done: float) -> None:
        bar.update(task, completed=done)
        if console.is_interactive and time.monotonic() - start >= _QUIET_SECONDS:
            bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
