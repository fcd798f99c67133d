"""Who may call Legate. Legion aborts on a call from another thread, and hangs in a forked child."""

import threading
from typing import Any

from distal_legate.runtime import config, startup, threads
from distal_legate.runtime.workarounds import forks


def available() -> bool:
    """Whether this thread can launch tasks."""
    is_free = threads.is_main() and not threads.local.is_task
    return is_free and not forks.is_orphaned and config.can_start()


def check_not_orphaned() -> None:
    if forks.is_orphaned:
        raise RuntimeError(
            "Tensors that live in Legate cannot be used in a process that was forked after Legate "
            'started. Start processes with multiprocessing.get_context("spawn").'
        )


def legate() -> Any:
    """The module `legate.core`, with its runtime started."""
    check_not_orphaned()
    if not threads.is_main():
        raise RuntimeError(
            "Tensors on GPUs, and the arrays and stores of Legate's other libraries, can be used "
            f"from the main thread alone, and not from {threading.current_thread().name}."
        )
    startup.start()
    import legate.core

    return legate.core
