"""Who may call Legate. Legion aborts on a call from another thread, and hangs in a forked child."""

import threading
from typing import Any

from distal_legate.runtime import config, startup, threads
from distal_legate.runtime.workarounds import forks


def available() -> bool:
    """Whether this thread can launch tasks."""
    return not forks.is_orphaned and threads.is_main() and config.can_start()


def legate() -> Any:
    """The module `legate.core`, with its runtime started."""
    if forks.is_orphaned:
        raise RuntimeError(
            "Tensors cannot be used in a process that was forked after Legate started. "
            'Start processes with multiprocessing.get_context("spawn").'
        )
    if not threads.is_main():
        raise RuntimeError(
            "The arrays and stores of Legate's other libraries can be used from the main thread "
            f"alone, and not from {threading.current_thread().name}."
        )
    startup.start()
    import legate.core

    return legate.core
