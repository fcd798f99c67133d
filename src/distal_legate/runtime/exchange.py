"""Passes Python values between ranks, through stores. Every rank must make each call."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from distal_legate.planning import placement
from distal_legate.planning.launches import Launch, Mode, Routine
from distal_legate.runtime import access, config, execution, pool, startup
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.storage.boxes import Boxes, Ints

_SENDERS_AT_ONCE = 32
_KINDS = (TypeError, ValueError, OverflowError, MemoryError)


def rank() -> int:
    """The number of this process, from 0. In a job of several, this starts the runtime."""
    if rank_count() > 1 and not config.runtime_exists():
        startup.start()
    return config.running_rank()


def rank_count() -> int:
    """How many processes run this program."""
    return config.hardware().ranks


def all_gather(value: Any) -> list[Any]:
    """Every rank's value, in the order of the ranks."""
    if rank_count() == 1:
        return [value]
    message = pickle.dumps(value)
    sizes = np.array(execution.gather(len(message)))
    ends = np.tile(sizes.cumsum()[:, None], len(sizes))
    return _delivered(message, ends - sizes[:, None], ends, value)


def all_to_all(values: Sequence[Any]) -> list[Any]:
    """Give a value for each rank, and get one from each."""
    if rank_count() == 1:
        return list(values)
    messages = [pickle.dumps(None if to == rank() else value) for to, value in enumerate(values)]
    sizes = np.array(all_gather(list(map(len, messages))))
    ends = sizes.cumsum().reshape(sizes.shape)
    return _delivered(b"".join(messages), ends - sizes, ends, values[rank()])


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
    """Unless it is this rank's own."""
    if any(failed := execution.gather(own is not None)):
        kind, message = all_gather(own)[source := failed.index(True)]
        if source != rank():
            raise kind(f"On rank {source}: {message}")


def _delivered(outgoing: bytes, lo: Ints, hi: Ints, own: Any) -> list[Any]:
    """With all ranks' bytes end to end, rank r gets `lo[s, r]` up to `hi[s, r]` from rank s."""
    ranks, is_remote = len(lo), ~np.eye(len(lo), dtype=bool)
    sent = Boxes(lo[:, :1], hi[:, -1:])
    held = int((sent.volumes + ((hi - lo) * is_remote).sum(axis=0)).max())
    pool.check_room(held, "An exchange between ranks")
    store = pool.new_store((int(hi[-1, -1]),), access.legate().uint8, held)
    source = HostBuffer(np.frombuffer(outgoing, np.uint8), int(lo[rank(), 0]))
    execution.launch([placement.fill((ranks,), sent, 0, 1)], [store, source])

    received: list[Any] = []

    def receive(point: int, *messages: Any) -> None:
        received.extend(own if one is None else pickle.loads(one) for one in messages)

    hi, done = hi * is_remote, HostBuffer(np.empty(1))
    for first in range(0, ranks, _SENDERS_AT_ONCE):
        launch, senders = Launch((ranks,), label="exchange"), range(ranks)[first:]
        boxes = (Boxes(lo[s, :, None], hi[s, :, None]) for s in senders[:_SENDERS_AT_ONCE])
        launch.work.append(Routine(tuple(launch.add(0, b, Mode.READ) for b in boxes), receive))
        launch.add(1, Boxes.whole((1,), ranks), Mode.WRITE)
        execution.launch([launch], [store, done])
    if failure := source.health.failure or done.health.failure:
        raise failure.error
    return received
