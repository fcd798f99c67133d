"""Records when and where each point of each launch runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

from distal_legate.planning.launches import Launch
from distal_legate.runtime import access, config, tasks


class TaskSpan(NamedTuple):
    #: The statement's text, or what a launch that moves values does.
    label: str
    #: "compute" or "move".
    kind: str
    point: int
    #: Numbered over all ranks, among the processors of the launch's kind.
    processor: int
    #: Seconds, by `time.perf_counter`.
    start: float
    end: float


_recordings: list[list[TaskSpan]] = []


@contextmanager
def recording() -> Iterator[list[TaskSpan]]:
    """This rank's points of the launches made inside the block, in the order in which they end.

    Pending work is waited for on entry and on exit.
    """
    _wait()
    spans: list[TaskSpan] = []
    _recordings.append(spans)
    try:
        yield spans
    finally:
        _recordings.pop()
    _wait()


def is_on() -> bool:
    return bool(_recordings)


def timed(work: Callable[..., None], launch: Launch) -> Callable[..., None]:
    """`work(point, ...)`, which also adds its span to the recordings that are on now."""
    if not _recordings or not launch.work:
        return work
    recordings, (label, kind), points = list(_recordings), launch.purpose, launch.points
    processors = config.hardware().gpus if launch.on_gpus else config.hardware().processors

    def run(point: int, *arguments: Any) -> None:
        start = perf_counter()
        work(point, *arguments)
        span = TaskSpan(label, kind, point, point * processors // points, start, perf_counter())
        for spans in recordings:
            spans.append(span)

    return run


def _wait() -> None:
    if config.runtime_exists() and access.available():
        tasks.fence()
