"""One of a sparse tensor's arrays, and the ranges of it that the ranks have."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.dtypes import DType
from distal_legate.planning.launches import Launch, Mode
from distal_legate.runtime import config
from distal_legate.runtime.contents import Contents, is_one_memory
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.storage.boxes import Boxes, Ints
from distal_legate.storage.homes import Home

#: A rank's instance reaches past each end of its range by one part in this many of that.
_MARGIN_PARTS = 24
#: A smaller range may as well be held twice.
_WORTH_A_MARGIN = 1 << 18


class Run(NamedTuple):
    """A range of an array, on one rank."""

    rank: int
    lo: int
    hi: int


class Vector(Contents):
    """One of the arrays. Unless it is built in place, the first statement to use it places it."""

    def __init__(self, length: int, dtype: DType, values: NDArray[Any] | None = None) -> None:
        """`values` become its own, with no copy."""
        super().__init__((length,), dtype, None)
        self.host = values
        self._home: Home | None = None

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Vector":
        return cls(len(values), values.dtype, values)

    def home(self, preferred: Home | None = None) -> Home:
        if self._store is None and preferred is not None:
            self._home = preferred
        return super().home(self._home)

    @property
    def is_stored(self) -> bool:
        return self._store is not None

    @property
    def is_spread(self) -> bool:
        """Whether this rank has only some of the values."""
        return self.host is None and self.is_placed

    def runs(self) -> list[Run]:
        """One rank for each element, in order: the one that has it, if only one does."""
        return runs_of(self.home().originals) if self.is_spread else even_runs(self.shape[0])

    def read(self) -> NDArray[Any]:
        """The values on the host, which must not be changed. On several ranks, all must call it."""
        if self.host is None:
            return self.download()
        self._is_own = False
        return self.host

    def lent(self) -> NDArray[Any]:
        """The same with no copy in one memory, and so only until a tensor is next used."""
        is_in_store = self.host is None and self.is_stored and is_one_memory()
        return self.array(Mode.READ) if is_in_store else self.read()

    def _shaping(self, home: Home) -> list[Launch]:
        """Launches that write nothing, to make each rank's instance wider than its ranges.

        A task that reads one element more than an instance has gets a second instance of it all.
        A point always does so to `pos`, and to the other arrays if the work is cut a little apart.
        """
        tiles, (length,) = home.tiles, self.shape
        if tiles.volumes.max() * self.dtype.itemsize < _WORTH_A_MARGIN:
            return []
        margin = tiles.extents // _MARGIN_PARTS
        wide = Boxes((tiles.lo - margin).clip(min=0), (tiles.hi + margin).clip(max=length))
        launches = []
        for turn in in_turns(runs_of(wide), may_overlap=False):
            launches.append(Launch((config.rank_count(),)))
            launches[-1].add(0, boxes_of(turn), Mode.WRITE)
        return launches


class Borrowed(Vector):
    """The caller's own array, for a call that blocks in one process. Tasks reach it directly."""

    def __init__(self, length: int, dtype: DType, values: NDArray[Any]) -> None:
        super().__init__(length, dtype, values)
        self.shape, self.buffer = values.shape, HostBuffer(values)

    @classmethod
    def of(cls, values: NDArray[Any]) -> Vector:
        return cls(values.size, values.dtype, values)

    @property
    def stays_on_host(self) -> bool:
        return True

    def unallocated_bytes(self, preferred: Home | None = None) -> int:
        return 0

    def store(self, preferred: Home | None = None, *, overwritten: bool = False) -> Any:
        return self.buffer

    def start_on_gpus(self) -> None:
        """A copy would outlast the call."""


def even_runs(length: int) -> list[Run]:
    ranks = config.rank_count()
    runs = (
        Run(rank, length * rank // ranks, length * (rank + 1) // ranks) for rank in range(ranks)
    )
    return [run for run in runs if run.lo < run.hi]


def runs_of(tiles: Boxes) -> list[Run]:
    """Given a range for each point. Those of one rank that touch are joined."""
    ranks: Ints = config.hardware().rank_of(np.arange(len(tiles)), len(tiles))
    rows = np.stack([ranks, tiles.lo[:, 0], tiles.hi[:, 0]], axis=1)[tiles.volumes > 0]
    runs: list[Run] = []
    for run in sorted(map(Run._make, rows.tolist())):
        if runs and runs[-1].rank == run.rank and runs[-1].hi >= run.lo:
            runs[-1] = runs[-1]._replace(hi=max(runs[-1].hi, run.hi))
        else:
            runs.append(run)
    return sorted(runs, key=lambda run: run.lo)


def in_turns(runs: list[Run], *, may_overlap: bool = True) -> list[list[Run]]:
    """Runs that are in order, as lists that each have at most one for a rank."""
    turns: list[dict[int, Run]] = []
    for run in runs:
        free = (turn for turn in turns if run.rank not in turn)
        clear = (x for x in free if may_overlap or next(reversed(x.values())).hi <= run.lo)
        if (found := next(clear, None)) is None:
            turns.append(found := {})
        found[run.rank] = run
    return [list(turn.values()) for turn in turns]


def boxes_of(turn: list[Run]) -> Boxes:
    """For a launch with a point on each rank."""
    boxes = Boxes.whole((0,), config.rank_count())
    for rank, lo, hi in turn:
        boxes.lo[rank], boxes.hi[rank] = lo, hi
    return boxes
