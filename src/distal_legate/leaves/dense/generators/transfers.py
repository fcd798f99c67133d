"""Moves GETT's other blocks while it multiplies this one.

Each tile fetches its share of their lines, and the slices whose lines have arrived are copied
between tiles. So memory is busy all the time, and a line need not stay in the cache for long.
"""

from typing import Any, NamedTuple

from distal_legate.leaves.dense.records import MOST_LINES, Transfer
from distal_legate.leaves.llvm.emitter import Emitter, InMemory, Int, Operand, Variable

#: The lines that may be on their way, and about how many are fetched between two copies.
_IN_FLIGHT, _BETWEEN_COPIES = 32, 256


class _Job(NamedTuple):
    #: What is left: the next slice, and the next line and how many follow.
    done: Any
    lines: Any
    line_count: Any
    far: Any
    copy: Any
    slice_count: Any
    slice_lines: Any
    source: Any
    target: Any
    beta: Any


_SIZE = 8 * len(_Job._fields)


class Transfers:
    """A queue of jobs on the stack. Copies must come before the jobs that only fetch."""

    def __init__(self, code: Emitter, copy: Emitter, most: int) -> None:
        self.code, self._copy = code, copy
        self._first = code.scratch((most + 1) * _SIZE)
        self._end, self._fetching, self._copying = (Variable(code, self._first) for _ in range(3))
        self._lines, self._arrived, self._share = (Variable(code, 0) for _ in range(3))

    def add(self, transfer: Int, far: Int, source: Int, target: Int, beta: Operand = 0) -> None:
        """`far` is whichever of the source and the target lies in a tensor."""
        copy, slices, lines, line_count, slice_lines = transfer.record(Transfer)
        job = _Job(0, lines, line_count, far, copy, slices, slice_lines, source, target, beta)
        InMemory(self._end.get(), _Job).set(**job._asdict())
        self._end.set(self._end.get() + _SIZE)
        self._lines.set(self._lines.get() + line_count)

    def spread_over(self, tiles: Int) -> None:
        InMemory(self._end.get(), _Job).set(line_count=0)
        self._share.set(((self._lines.get() + tiles - 1) // tiles).at_least(1).at_most(MOST_LINES))
        self._arrived.set(-_IN_FLIGHT)

    def next_lines(self, most_tiles: Int) -> tuple[Int, Int, Int, Int]:
        """How many tiles to run now, their table of lines, each one's share, and the base."""
        at, share = self._fetching.get(), self._share.get()
        job = at.record(_Job)
        has_lines = job.line_count > 0
        wanted = (job.line_count.at_most(_BETWEEN_COPIES) + share - 1) // share
        is_over = at.equals(self._end.get())
        tiles = is_over.choose(most_tiles, wanted.at_most(most_tiles).at_least(1))
        count = (tiles * share).at_most(job.line_count)
        InMemory(at, _Job).set(lines=job.lines + count * 8, line_count=job.line_count - count)
        self._fetching.set(at + (job.line_count.equals(count) & ~is_over).choose(_SIZE, 0))
        self._arrived.set(self._arrived.get() + count)
        return tiles, job.lines, has_lines.choose(share, 0), job.far

    def copy_arrived(self) -> None:
        code, at = self.code, self._copying.get()
        with code.when((self._arrived.get() > 0) & (at < self._end.get())):
            job = at.record(_Job)
            # A job with no lines may have no buffer of its own, so it waits for the last tile.
            left = (job.slice_lines > 0).choose(job.slice_count - job.done, 0)
            count = (self._arrived.get() // job.slice_lines.at_least(1)).at_most(left)
            self._run(job, job.done + count)
            InMemory(at, _Job).set(done=job.done + count)
            self._arrived.set(self._arrived.get() - count * job.slice_lines)
            self._copying.set(at + count.equals(left).choose(_SIZE, 0))

    def finish(self) -> None:
        with self.code.loop(self._first, self._end.get(), _SIZE) as at:
            job = at.record(_Job)
            self._run(job, job.slice_count)
        for cursor in (self._end, self._fetching, self._copying):
            cursor.set(self._first)
        self._lines.set(0)

    def _run(self, job: _Job, end: Int) -> None:
        with self.code.when(job.copy.differs(0) & (job.done < end)):
            self.code.call(self._copy, job.copy, job.source, job.target, job.beta, job.done, end)
