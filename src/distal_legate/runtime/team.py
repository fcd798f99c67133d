"""Runs phases of tapes in a process: in the calling thread, and in Legate tasks that help it.

A launch takes longer than a pass over a megabyte does. So the caller starts at once, and its
helpers are tasks that stay for a moment in case more work follows. A loop launches them once.

Several ranks must launch alike. So there helpers are hired beforehand, by all if any lacks them.
"""

import contextlib
import ctypes
import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from distal_legate.leaves.dense.records import Tables, address, words
from distal_legate.leaves.llvm.board import Board, Call, Job, Seat, State
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.llvm.tape import Tape, address_of, player
from distal_legate.leaves.llvm.workspace import MOST_KEPT, Workspace, workspace
from distal_legate.runtime import access, collectives, config, failures, pinning, tasks, threads
from distal_legate.runtime.workarounds import window

#: In nanoseconds. A helper that has stayed long leaves, so that other libraries' tasks get a turn.
_LINGERING, _TENURE = 1_000_000, 200_000_000
_STATE, _SCRATCH, _IS_TAKEN = map(Seat._fields.index, ("state", "scratch", "is_taken"))
_IS_DISMISSED, _LINGERS, _STAYS = map(Board._fields.index, ("is_dismissed", "lingering", "tenure"))
_FOR_EVER = 1 << 62
#: In seconds of work: about what the runtime takes to start, and what repays launching helpers.
_PATIENCE, _WORTH_A_LAUNCH = 0.25, 1e-3


class Phases:
    """Tapes on the same addresses. Those of a phase may run at once, after all earlier ones."""

    def __init__(
        self,
        phases: Sequence[Sequence[Tape]],
        addresses: int,
        *,
        may_start: bool,
        is_brief: bool = False,
    ) -> None:
        """Unless it `may_start` the runtime, it has helpers once that runs or is long overdue.

        If it `is_brief`, it is worth launching helpers only among others that follow closely.
        """
        self.may_start, self._is_brief = may_start, is_brief
        self.phases = phases = [phase for phase in phases if phase]
        self.items = [tape for phase in phases for tape in phase]
        self.is_native = all(tape.native_address for tape in self.items)
        self.scratch_bytes = max((tape.scratch_bytes for tape in self.items), default=0)
        self.guard = next((tape.guard for tape in self.items if tape.guard), None)
        width = max(map(len, phases), default=1)
        hardware, self._tables = config.hardware(), Tables()
        self.seats = min(width, hardware.processors // hardware.ranks)
        self.pack = struct.Struct(f"{len(Call._fields) + addresses}q").pack
        ends = list(itertools.accumulate(map(len, phases)))
        tables = (ends, [tape.native_address for tape in self.items], [0] * len(self.items))
        self.job = self._tables.add(Job(self.seats, len(phases), *map(self._tables.add, tables)))

    def run(self, addresses: Sequence[int]) -> None:
        """Blocks. The first exception of an item is raised once the others are done."""
        with self.guard() if self.guard else _UNGUARDED:
            if self.seats == 1:
                self._play_alone(addresses)
                return
            start = perf_counter()
            if start - _pace.last_end > _LINGERING * 1e-9:
                _pace.streak = 0
            if has_helpers := self._has_helpers():
                _team().lead(self, addresses)
            else:
                self._play_alone(addresses)
            _pace.last_end = end = perf_counter()
            _pace.streak += end - start
            _pace.alone += 0 if has_helpers else end - start

    def _play_alone(self, addresses: Sequence[int]) -> None:
        with workspace(self.scratch_bytes) as scratch:
            for tape in self.items:
                _play(tape, (scratch, *addresses))

    def _has_helpers(self) -> bool:
        if self._is_brief and _pace.streak < _WORTH_A_LAUNCH:
            return False
        is_due = self.may_start or _pace.alone > _PATIENCE
        return (config.runtime_exists() or is_due) and access.available() and not _team().is_busy


@dataclass
class _Pace:
    """In seconds, of the jobs that have work for several threads. It changes no result."""

    #: How long all have run without helpers.
    alone: float = 0
    #: How long they have run since the last pause in which helpers would have left.
    streak: float = 0
    last_end: float = 0


_pace = _Pace()


_UNGUARDED = contextlib.nullcontext()


class _Keeping:
    """Inside it, the helpers of a rank that have been hired stay."""

    depth = 0
    #: The last launch before they were, since the next dismisses them.
    hired_after: int | None = None

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *error: object) -> None:
        self.depth -= 1
        if not self.depth and self.hired_after is not None:
            self.hired_after = None
            _team().let_go()


kept = _Keeping()


def hire() -> None:
    """Have a helper on every other core of every rank. It is collective, and for use in `kept`."""
    if kept.hired_after != tasks.Job.latest:
        kept.hired_after = tasks.Job.latest
        _team().hire()


def _play(tape: Tape, arguments: Sequence[int]) -> None:
    if tape.native_address:
        tape.play_in(arguments)
        return
    with threads.as_task():
        tape.play_in(arguments)


class _Team:
    def __init__(self) -> None:
        self._entry = native("llvm.board", np.dtype(np.uint8), host())
        self._libc, count = ctypes.CDLL(None), config.processor_count() // config.rank_count()
        functions = (player(), self._libc.clock_gettime, self._libc.sched_yield, self._libc.usleep)
        self._seats = np.zeros((count, len(Seat._fields)), np.int64)
        times = (_LINGERING, _TENURE)
        fields = Board(0, 0, 0, 0, 0, address(self._seats), *times, *map(address_of, functions))
        self._board = np.array(fields, np.int64)
        for number in range(count):
            self._seats[number] = Seat(address(self._board), number, 0, State.IDLE, 0, 0, 0, 0)
        self._leader, self._own = address(self._seats), self._seats[0].data
        self._workspaces: list[Workspace] = []
        self._scratch_bytes = -1
        self._running: tuple[Phases, Sequence[int]] | None = None
        self._errors: list[BaseException] = []
        self._hired: tasks.Job | None = None

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    def lead(self, phases: Phases, addresses: Sequence[int]) -> None:
        if phases.scratch_bytes > self._scratch_bytes or phases.seats > len(self._workspaces):
            self._make_room(phases)
        call = phases.pack(self._leader, phases.job, len(addresses), *addresses)
        self._running = phases, addresses
        try:
            self._entry(call)
        finally:
            # Even after Ctrl-C, since the helpers must not outlast the caller's arrays.
            while self._own[_STATE] != State.IDLE:
                self._go_on(call)
            self._running = None
        if self._scratch_bytes > MOST_KEPT:
            self._workspaces, self._scratch_bytes = [], -1
        if self._errors:
            error, self._errors = self._errors[0], []
            raise error

    def dismiss(self) -> None:
        """Other tasks need the helpers' processors."""
        self._board[_IS_DISMISSED] = 1

    def hire(self) -> None:
        self._board[[_LINGERS, _STAYS]] = _FOR_EVER
        is_whole = bool(self._seats[1:, _IS_TAKEN].all()) and not self._board[_IS_DISMISSED]
        if all(collectives.all_gather("hiring its cores", is_whole)):
            return
        if self._hired is not None:
            self.dismiss()
            self._hired.wait()
        count, points = len(self._seats), config.processor_count()
        self._board[_IS_DISMISSED], self._seats[1:, _IS_TAKEN] = 0, 1

        def help_out(context: Any) -> None:
            if seat := context.task_index[0] % count:
                self._help(seat)

        self._hired = tasks.Job(points, help_out, dismiss=self.dismiss)
        self._hired.submit(tasks.create((points,)))
        window.flush()

    def let_go(self) -> None:
        self._board[_LINGERS] = _LINGERING

    def _go_on(self, call: bytes) -> None:
        try:
            try:
                if self._own[_STATE] != State.SHORT_HANDED:
                    self._run_item(0)
                elif config.rank_count() == 1:
                    self._launch_helpers()
            finally:
                self._entry(call)
        except BaseException as error:
            self._errors.append(error)

    def _make_room(self, phases: Phases) -> None:
        size = self._scratch_bytes = max(phases.scratch_bytes, self._scratch_bytes)
        count = max(phases.seats, len(self._workspaces))
        self._workspaces = []
        self._workspaces = [Workspace(size) for _ in range(count)]
        self._scratch_bytes = self._workspaces[0].size
        self._seats[:count, _SCRATCH] = [one.address for one in self._workspaces]

    def _run_item(self, seat: int) -> None:
        assert self._running is not None
        (phases, addresses), own = self._running, self._seats[seat]
        if not self._errors:
            _play(phases.items[own[_STATE]], (int(own[_SCRATCH]), *addresses))

    def _launch_helpers(self) -> None:
        """A seat always has the same processor, so a second task for it waits for the first."""
        assert self._running is not None
        core, count = access.legate(), self._running[0].seats - 1
        leaders_core = self._libc.sched_getcpu()
        self._board[_IS_DISMISSED] = 0
        self._seats[1 : count + 1, _IS_TAKEN] = 1

        def help_out(context: Any) -> None:
            seat = context.task_index[0] + 1 if count > 1 else 1
            pinning.settle_beside(leaders_core, seat - 1, count)
            self._help(seat)

        with core.Scope(machine=_processors(count)):
            tasks.Job(count, help_out, dismiss=self.dismiss).submit(tasks.create((count,)))
        window.flush()

    def _help(self, seat: int) -> None:
        call = words(*Call(address(self._seats[seat]), 0, 0))
        self._entry(call)
        while self._seats[seat, _STATE] != State.IDLE:
            try:
                self._run_item(seat)
            except BaseException as error:
                self._errors.append(failures.detached(error))
            self._entry(call)


@cache
def _team() -> _Team:
    return _Team()


@cache
def _processors(count: int) -> Any:
    core = access.legate()
    return core.get_machine().only(core.TaskTarget.CPU)[1 : count + 1]
