"""Who may call Legate. Legion aborts on a call from another thread, and hangs in a forked child."""

import atexit
import os
import threading
from typing import Any

from distal_legate.planning.hardware import Hardware
from distal_legate.runtime import config, startup, threads

_orphaned = False


class _LegatesShutdown:  # noqa: PLW1641
    """Equal to Legate's private exit handler, which would wait for threads that a child lacks."""

    def __eq__(self, handler: object) -> bool:
        return str(getattr(handler, "__module__", "")).startswith(("legate.core", "cfunc.to_py"))


def _after_fork() -> None:
    global _orphaned  # noqa: PLW0603
    _orphaned = startup.started()
    if _orphaned:
        atexit.unregister(_LegatesShutdown())  # type: ignore[arg-type]


os.register_at_fork(after_in_child=_after_fork)


def available() -> bool:
    """Whether this thread can launch tasks."""
    return not _orphaned and threads.is_main()


def legate() -> Any:
    """The module `legate.core`, with its runtime started."""
    if _orphaned:
        raise RuntimeError(
            "Tensors cannot be used in a process that was forked after Legate started. "
            'Start processes with multiprocessing.get_context("spawn").'
        )
    if not available():
        raise RuntimeError(
            "The arrays and stores of Legate's other libraries can be used from the main thread "
            f"alone, and not from {threading.current_thread().name}."
        )
    startup.start()
    import legate.core

    return legate.core


def hardware() -> Hardware:
    """What the runtime has, or will have once it starts."""
    return config.hardware()
