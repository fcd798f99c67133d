"""Calls that every rank makes together. They go through MPI, and launch nothing.

Each takes a `purpose`, which completes "rank 0 is ...". If the ranks come with different purposes,
or one has exited, all raise `RuntimeError` and say so. A wait yields the core, and Ctrl-C ends it.
On one rank they return at once, without starting the runtime.
"""

import pickle
from collections.abc import Sequence
from typing import Any

from distal_legate.runtime import access, config, lockstep
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.runtime.workarounds import window


def check_in_step(purpose: str, key: object = None) -> None:
    """Wait for all ranks. With a `key`, they compare its `repr` in place of the purpose."""
    if config.rank_count() > 1:
        _meet(purpose, key, b"")


def all_gather(purpose: str, value: Any, key: object = None) -> list[Any]:
    """Every rank's value, in the order of the ranks. Small ones take a single round."""
    if config.rank_count() == 1:
        return [value]
    return _loaded(_meet(purpose, key, pickle.dumps(value, pickle.HIGHEST_PROTOCOL)), value)


def all_to_all(purpose: str, values: Sequence[Any]) -> list[Any]:
    """Give a value for each rank, and get one from each."""
    if config.rank_count() == 1:
        return list(values)
    access.legate()
    rank = config.running_rank()
    outgoing = [
        b"" if to == rank else pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        for to, value in enumerate(values)
    ]
    sizes = [sent[rank] for sent in all_gather(purpose, list(map(len, outgoing)))]
    return _loaded(lockstep.swap(purpose, outgoing, sizes), values[rank])


@one_at_a_time
def _meet(purpose: str, key: object, message: bytes) -> Sequence[bytes | bytearray]:
    access.legate()
    # A rank that is late may be waiting for a launch that this one has yet to pass on to Legion.
    return lockstep.meet(purpose, key, message, before_sleeping=window.flush)


def _loaded(messages: Sequence[bytes | bytearray], own: Any) -> list[Any]:
    rank = config.running_rank()
    return [own if at == rank else pickle.loads(one) for at, one in enumerate(messages)]
