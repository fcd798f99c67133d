"""Lends the main thread each rank's own ranges of some arrays, where they lie.

Only a task may touch a store, and only the main thread may talk to the other ranks. So a task on
each rank hands over its tiles, and stays until they are given back. Nothing may be launched until
then, since it could wait for ever for that task's processor.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from distal_legate.planning.launches import Launch, Mode, Routine
from distal_legate.runtime import collectives, config, exchange, execution, tasks
from distal_legate.runtime.sparse.vectors import Run, Vector, boxes_of, in_turns
from distal_legate.runtime.workarounds import window
from distal_legate.storage.sparse.shares import Peers, Share

_PURPOSE = "reading a sparse tensor where it lies"
_is_lent = False


def peers() -> Peers:
    """All the ranks of the job."""
    gather, swap = (partial(f, _PURPOSE) for f in (collectives.all_gather, collectives.all_to_all))
    return Peers(exchange.rank(), config.hardware(), gather, swap)


@contextmanager
def lent(wanted: Sequence[tuple[Vector, list[Run]]], mode: Mode) -> Iterator[list[list[Share]]]:
    """For each vector, a share for each of its runs that is on this rank. All ranks must call it.

    A vector that is written must be in its store, and have at most one run on a rank.
    """
    rank, launch = exchange.rank(), Launch((config.rank_count(),), label="lend")
    stores: list[Any] = []
    found, regions = list[dict[Run, Any]](), list[dict[Run, int]]()
    for vector, runs in wanted:
        found.append({})
        regions.append({})
        if not vector.is_spread:
            whole = vector.lent()
            found[-1] = {run: whole[run.lo : run.hi] for run in runs if run.rank == rank}
            continue
        for turn in in_turns(runs):
            region = launch.add(len(stores), boxes_of(turn), mode)
            regions[-1] |= {run: region for run in turn if run.rank == rank}
        stores.append(vector.store())
    with held(launch, stores) as tiles:
        for own, numbers in zip(found, regions, strict=True):
            own |= {run: tiles[region] for run, region in numbers.items()}
        yield [
            [Share(run.lo, own[run]) for run in runs if run.rank == rank]
            for own, (_, runs) in zip(found, wanted, strict=True)
        ]


@contextmanager
def held(launch: Launch, stores: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """This rank's tile of each region of a launch that has a point on each rank, and no work."""
    global _is_lent  # noqa: PLW0603
    if not launch.regions:
        yield ()
        return
    if _is_lent:
        raise RuntimeError("A sparse tensor cannot be used while the pieces of one are being read.")
    # No rank's task may start ahead of one that another rank is waiting for, or be given no work.
    tasks.finish()
    execution.raise_failure(next((x.health.failure for x in stores if x.health.failure), None))
    arrived, may_leave = SimpleQueue[Sequence[Any]](), threading.Event()

    def lend(point: int, *tiles: Any) -> None:
        arrived.put(tiles)
        may_leave.wait()

    launch.work.append(Routine(tuple(range(len(launch.regions))), lend))
    try:
        _is_lent = True
        execution.launch([launch], stores)
        window.flush()
        yield arrived.get()
    finally:
        _is_lent = False
        may_leave.set()
