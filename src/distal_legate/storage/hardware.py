"""The processors that a plan is lowered for, and where Legate puts a launch's points."""

import sys
from dataclasses import dataclass, replace
from functools import cached_property

from distal_legate.notation.machine import Kind
from distal_legate.storage.boxes import Ints


@dataclass(frozen=True)
class Hardware:
    ranks: int = 1
    #: The CPUs and the GPUs, over all ranks, numbered rank by rank.
    processors: int = 1
    gpus: int = 0
    #: The bytes that a plan may take on each GPU.
    framebuffer: int = 0
    #: Our own tasks need it to run on a GPU.
    has_cupy: bool = False
    #: The bytes of system memory that the runtime has, over all ranks.
    memory: int = sys.maxsize
    #: Whether the caller runs the work on addresses, with helpers that are there already. Of
    #: several ranks, each then works on its own shares, and they exchange what crosses.
    is_direct: bool = False

    @property
    def launch_seconds(self) -> float:
        """What it takes to set the points of one launch going."""
        return 1e-5 if self.is_direct else 3e-4

    @cached_property
    def direct(self) -> "Hardware":
        """The CPUs of one rank, run directly. A rank among several has the calling thread alone."""
        processors = self.processors if self.ranks == 1 else 1
        return Hardware(1, processors, memory=self.memory // self.ranks, is_direct=True)

    @cached_property
    def by_shares(self) -> "Hardware":
        """The CPUs of all ranks, run directly."""
        return replace(self, is_direct=True)

    @property
    def is_one_memory(self) -> bool:
        """Whether the caller has the address of every value."""
        return self.is_direct and self.ranks == 1

    def prefers_gpus(self, kind: Kind | None, *, needs_cupy: bool = True) -> bool:
        """Whether a machine of this kind stands for GPUs."""
        return kind == "gpu" if kind else self.gpus > 0 and (self.has_cupy or not needs_cupy)

    def rank_of(self, point: Ints, points: int) -> Ints:
        return respace(point, points, self.processors) // (self.processors // self.ranks)


def respace(point: Ints, points: int, places: int) -> Ints:
    """Where points fall when they are spread evenly over places, as Legate's mapper does it."""
    return point * places // points
