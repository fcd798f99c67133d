"""Puts off the handlers of signals while tensors are in between two states."""

import signal
import threading
from types import FrameType
from typing import Any

#: Ctrl-C, timeouts, and those with which batch systems ask for a checkpoint.
_SIGNALS = (
    *(signal.SIGINT, signal.SIGALRM, signal.SIGTERM, signal.SIGHUP),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU),
)


class Interruptions:
    """Inside it, signals are only noted. Their handlers run when it ends."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self.noted: list[tuple[int, FrameType | None]] = []

    def __enter__(self) -> "Interruptions":
        if threading.current_thread() is threading.main_thread():
            try:
                for number in _SIGNALS:
                    if callable(handler := signal.getsignal(number)):
                        self._handlers[number] = handler
                        signal.signal(number, self._note)
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        while self.noted:
            number, frame = self.noted.pop(0)
            self._handlers[number](number, frame)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.noted.append((number, frame))
