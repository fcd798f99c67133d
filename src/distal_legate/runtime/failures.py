"""Exceptions raised inside tasks, on their way to the caller.

Legate's own route makes every launch block. Here a task records its exception against what it was
writing, later tasks pass the record on instead of computing, and the next blocking call raises it.
"""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distal_legate.planning.launches import Launch, Mode


@dataclass(eq=False)
class Failure:
    error: BaseException
    #: The statement that raised it, or 0 if none did.
    run: int = 0
    reported: bool = False


class Spoiled(Exception):  # noqa: N818 (no user sees it)
    """Work in the calling thread has met values that a task lost."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@contextmanager
def reporting() -> Iterator[None]:
    """Raises the failure itself in place of `Spoiled`."""
    try:
        yield
    except Spoiled as spoiled:
        failure = spoiled.failure
    else:
        return
    raise report(failure)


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


class LaunchHealth:
    """The health of a launch's buffers. Making it notes them as written. It holds no store."""

    def __init__(self, launch: Launch, bindings: Sequence[Any], run: int) -> None:
        bound = [(region.mode, bindings[region.buffer]) for region in launch.regions]
        healths = [
            (Mode.UPDATE if mode is Mode.WRITE and hasattr(x, "view") else mode, x.health)
            for mode, x in bound
        ]
        self._inputs = [health for mode, health in healths if mode is not Mode.WRITE]
        self._outputs = [health for mode, health in healths if mode is not Mode.READ]
        self._replaced = [health for mode, health in healths if mode is Mode.WRITE]
        self._run = run
        for health in self._outputs if launch.work else ():  # with no work, no value changes
            health.written = run

    def pass_on(self, *, only_reported: bool = False) -> bool:
        """Whether an input has failed, which spoils the outputs. If not, replaced ones recover."""

        def counts(failure: Failure | None) -> bool:
            return not only_reported or (failure is not None and failure.reported)

        for health in self._inputs:
            if (failure := health.failure) and counts(failure):
                self.spoil(failure)
                return True
        for health in self._replaced:
            if counts(health.failure):
                health.overwrite(self._run)
        return False

    def spoil(self, failure: Failure) -> None:
        for health in self._outputs:
            health.spoil(failure, self._run)


_recorded: list[Failure] = []


def record(error: BaseException, run: int) -> Failure:
    """Of an exception in a task."""
    _recorded.append(failure := Failure(detached(error), run))
    return failure


def put_off(error: BaseException) -> Failure:
    """Of an exception in recorded work, for whoever reads its result."""
    traceback.clear_frames(error.__traceback__)
    _recorded.append(failure := Failure(error))
    return failure


def detached(error: BaseException) -> BaseException:
    """The traceback is kept as text. Its frames hold stores that must not outlive the task."""
    error.add_note("In a task:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
    linked: list[BaseException | None] = [error]
    while linked:
        if (one := linked.pop()) is not None and one.__traceback__ is not None:
            one.__traceback__ = None
            linked += [one.__cause__, one.__context__, *getattr(one, "exceptions", ())]
    return error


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
