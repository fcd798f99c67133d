"""Passes Python values and exceptions between ranks. Every rank must make each call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from distal_legate.runtime import collectives, config, startup

_KINDS = (TypeError, ValueError, OverflowError, MemoryError)


def rank() -> int:
    """The number of this process, from 0. In a job of several, this starts the runtime.

    Example:
        >>> total = dl.ones(4).sum()  # every rank reads, and one prints
        >>> if dl.rank() == 0:
        ...     print(total)
        4.0
    """
    if rank_count() > 1 and not config.runtime_exists():
        startup.start()
    return config.running_rank()


def rank_count() -> int:
    """How many processes run this program.

    Example:
        >>> by_rows = dl.Distribution("xy->x", dl.Machine(dl.rank_count()))
    """
    return config.hardware().ranks


def all_gather(value: Any, purpose: str = "gathering values") -> list[Any]:
    """Every rank's value, in the order of the ranks."""
    return collectives.all_gather(purpose, value)


def all_to_all(values: Sequence[Any], purpose: str = "exchanging values") -> list[Any]:
    """Give a value for each rank, and get one from each."""
    return collectives.all_to_all(purpose, values)


@contextmanager
def failing_together() -> Iterator[None]:
    """An exception on one rank is raised on all, as one kind, so that they stay in step."""
    try:
        yield
    except Exception as error:
        kind = next((kind for kind in _KINDS if isinstance(error, kind)), RuntimeError)
        _raise_first((kind, str(error)))
        raise
    _raise_first(None)


def _raise_first(own: tuple[type[Exception], str] | None) -> None:
    """Raise the error of the first rank that failed, on the other ranks."""
    errors = all_gather(own, "checking its arguments")
    source = next((source for source, error in enumerate(errors) if error), None)
    if source is not None and source != rank():
        kind, message = errors[source]
        raise kind(f"On rank {source}: {message}")
