"""Exceptions raised inside tasks, on their way to the caller.

Legate's own route makes every launch block. Here a task records its exception against what it was
writing, later tasks pass the record on instead of computing, and the next blocking call raises it.
"""

from dataclasses import dataclass


@dataclass(eq=False)
class Failure:
    error: BaseException
    reported: bool = False


class Health:
    """Whether a buffer's values are what its statements meant them to be."""

    def __init__(self) -> None:
        self.failure: Failure | None = None
        self._run = 0

    def spoil(self, failure: Failure, run: int) -> None:
        self.failure, self._run = failure, max(run, self._run)

    def overwrite(self, run: int) -> None:
        if run > self._run:
            self.failure = None


_recorded: list[Failure] = []


def record(error: BaseException) -> Failure:
    _recorded.append(failure := Failure(error))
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
