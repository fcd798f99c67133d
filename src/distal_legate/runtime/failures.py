"""Exceptions raised inside tasks, on their way to the caller.

Legate's own route makes every launch block. Here a task records its exception against what it was
writing, later tasks pass the record on instead of computing, and the next blocking call raises it.
"""

import traceback
from dataclasses import dataclass


@dataclass(eq=False)
class Failure:
    error: BaseException
    #: The statement that raised it, or 0 if none did.
    run: int = 0
    reported: bool = False


class Health:
    """Whether a buffer's values are what its statements meant them to be."""

    def __init__(self) -> None:
        self.failure: Failure | None = None
        #: The last statement that was issued to write the buffer.
        self.written = 0
        self._run = 0

    def spoil(self, failure: Failure, run: int) -> None:
        self.failure, self._run = failure, max(run, self._run)

    def overwrite(self, run: int) -> None:
        if run > self._run:
            self.failure = None


_recorded: list[Failure] = []


def record(error: BaseException, run: int) -> Failure:
    """The traceback is kept as text. Its frames hold stores that must not outlive the task."""
    error.add_note("In a task:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
    linked: list[BaseException | None] = [error]
    while linked:
        if (one := linked.pop()) is not None and one.__traceback__ is not None:
            one.__traceback__ = None
            linked += [one.__cause__, one.__context__, *getattr(one, "exceptions", ())]
    _recorded.append(failure := Failure(error, run))
    return failure


def unreported() -> Failure | None:
    return next((failure for failure in _recorded if not failure.reported), None)


def report(failure: Failure) -> BaseException:
    """The exception to raise. What else has failed so far is taken to be more of the same."""
    _recorded.clear()
    if failure.reported:
        error = RuntimeError("These values were lost to an earlier exception in a task.")
        error.__cause__ = failure.error
        return error
    failure.reported = True
    return failure.error
