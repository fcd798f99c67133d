"""Generates the code by which threads share out phases of tapes, and its records.

Whoever is free claims the next item of the phase, and a phase ends when all its items have. So no
thread ever waits for one that has not arrived.
"""

import enum
from typing import Any, NamedTuple

from llvmlite import ir

from distal_legate.leaves.llvm.emitter import Emitter, InMemory, Int, Variable, atomic
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.tape import MAX_WORDS
from distal_legate.notation.dtypes import DType

#: In nanoseconds: how long a wait spins, and how long it then yields before it sleeps.
_SPINNING, _YIELDING = 20_000, 2_000_000
_SLEEP_MICROSECONDS = 50
_MONOTONIC = 1


class Call(NamedTuple):
    """The words. The addresses that the tapes are played on follow."""

    seat: Any
    #: 0 for a helper, which takes the jobs that it finds on the board.
    job: Any
    addresses: Any


class Board(NamedTuple):
    #: The leader's `Call`, while its job is on.
    call: Any
    serial: Any
    #: The items that are done, and the helpers that may be reading the job.
    done: Any
    inside: Any
    is_dismissed: Any
    seats: Any
    #: In nanoseconds: how long a helper waits for the next job, and how long it stays in all.
    lingering: Any
    tenure: Any
    #: Functions.
    player: Any
    clock_gettime: Any
    sched_yield: Any
    usleep: Any


class Seat(NamedTuple):
    """A thread's place. The leader has the first."""

    board: Any
    number: Any
    scratch: Any
    #: A `State`, or the item that Python is to run before it calls again.
    state: Any
    is_taken: Any
    seen: Any
    arrival: Any
    padding: Any


class Job(NamedTuple):
    #: The seats that it has work for.
    seats: Any
    phases: Any
    #: Tables: where each phase ends, each item's tape or 0 if it is Python, and its claim.
    ends: Any
    tapes: Any
    claims: Any


class State(enum.IntEnum):
    IDLE = -1
    #: The job is posted, and a helper that it could use is absent.
    SHORT_HANDED = -2


def build(dtype: DType, processor: Processor) -> Any:
    module = ir.Module()
    with Emitter(module, "work", 1) as work:
        _Thread(work, work.arguments[0]).work()
    with Emitter(module, "entry", 1) as code:
        call = code.arguments[0].record(Call)
        thread = _Thread(code, call.seat)
        for leads in code.branches(call.job.differs(0)):
            thread.lead(work, call.job.record(Job)) if leads else thread.help(work)
    return module


class _Shared(InMemory):
    """A record that other threads use at the same time."""

    def __getattr__(self, name: str) -> Int:
        builder = self.address.code.builder
        value = builder.load_atomic(self._at(name), "seq_cst", 8, typ=ir.IntType(64))
        return Int(self.address.code, value)

    def change(self, name: str, operation: str, value: Int | int) -> Int:
        """Gives the old value."""
        return atomic(self.address + 8 * self._fields.index(name), operation, value)

    def _at(self, name: str) -> Any:
        return (self.address + 8 * self._fields.index(name)).pointer


class _Thread:
    def __init__(self, code: Emitter, seat: Int) -> None:
        self.code, self.seat = code, _Shared(seat, Seat)
        self.board = _Shared(self.seat.board, Board)

    def lead(self, work: Emitter, job: Job) -> None:
        code, seat, board = self.code, self.seat, self.board
        is_short = Variable(code, 0)
        with code.when(seat.state.equals(State.IDLE)):
            with code.loop(0, job.ends.word(job.phases - 1)) as item:
                job.claims.set_word(item, 0)
            board.set(done=0, serial=board.serial + 1)
            board.change("call", "xchg", code.arguments[0])
            with code.loop(1, job.seats) as number:
                other = _Shared(board.seats + number * (8 * len(Seat._fields)), Seat)
                is_short.set(other.is_taken.equals(0).choose(1, is_short.get()))
        for short in code.branches(is_short.get().differs(0)):
            if short:
                seat.set(state=State.SHORT_HANDED)
                continue
            board.change("call", "xchg", code.arguments[0])
            code.call(work, seat.address)
            with code.when(seat.state.equals(State.IDLE)):
                board.change("call", "xchg", 0)
                self._wait_while(lambda _: board.inside.differs(0))

    def help(self, work: Emitter) -> None:
        code, seat, board = self.code, self.seat, self.board

        def has_job() -> Int:
            return board.call.differs(0) & board.serial.differs(seat.seen)

        with code.when(seat.state.equals(State.IDLE)):
            seat.set(arrival=self._now())
            seat.change("is_taken", "xchg", 1)
        with code.repeat() as go_on:
            with code.when(seat.state.equals(State.IDLE)):
                is_tired = self._now() - seat.arrival > board.tenure
                self._wait_while(
                    lambda waited: (
                        ~(has_job() | is_tired | board.is_dismissed.differs(0))
                        & (waited < board.lingering)
                    )
                )
                with code.when(~has_job()):
                    # The leader posts and then looks for its helpers, so one of us sees the other.
                    seat.change("is_taken", "xchg", 0)
                    go_on(has_job())
                    seat.change("is_taken", "xchg", 1)
                board.change("inside", "add", 1)
            code.call(work, seat.address)
            go_on(seat.state.equals(State.IDLE))
            board.change("inside", "sub", 1)

    def work(self) -> None:
        """Until the job is done, or this thread has claimed an item that Python must run."""
        code, seat, board = self.code, self.seat, self.board
        with code.when(seat.state > State.IDLE):
            board.change("done", "add", 1)
        seat.set(state=State.IDLE)
        posted = board.call
        with code.when(posted.differs(0)):
            seat.set(seen=board.serial)
            call = posted.record(Call)
            job = call.job.record(Job)
            with code.when(seat.number < job.seats):
                words = code.scratch(8 * MAX_WORDS)
                words.set_word(1, seat.scratch)
                with code.loop(0, call.addresses) as at:
                    words.set_word(at + 2, posted.word(at + len(call)))
                self._phases(job, words)

    def _phases(self, job: Job, words: Int) -> None:
        code, seat, board = self.code, self.seat, self.board
        start = Variable(code, 0)
        with code.loop(0, job.phases) as phase:
            first, end = start.get(), job.ends.word(phase)
            count = end - first
            # Each seat begins with the same share of every phase, which its cache may still hold.
            own = (seat.number * count + job.seats - 1) // job.seats
            with code.loop(0, count) as turn:
                item = first + (own + turn) % count
                with code.when(atomic(job.claims + item * 8, "xchg", 1).equals(0)):
                    with code.when(job.tapes.word(item).equals(0)):
                        seat.set(state=item)
                        code.builder.ret_void()
                    words.set_word(0, job.tapes.word(item))
                    code.call_address(board.player, words)
                    board.change("done", "add", 1)
            is_last = phase.equals(job.phases - 1)
            with code.when(~is_last | seat.number.equals(0)):
                self._wait_while(lambda _, end=end: board.done < end)
            start.set(end)

    def _wait_while(self, condition: Any) -> None:
        """`condition` is given the time waited so far."""
        code, board = self.code, self.board
        with code.when(condition(code.constant(0))):
            start = self._now()
            with code.repeat() as go_on:
                waited = self._now() - start
                go_on(condition(waited))
                with code.when(waited > _SPINNING):
                    for sleeps in code.branches(waited > _YIELDING):
                        function = board.usleep if sleeps else board.sched_yield
                        code.call_address(function, _SLEEP_MICROSECONDS)

    def _now(self) -> Int:
        time = self.code.scratch(16)
        self.code.call_address(self.board.clock_gettime, _MONOTONIC, time)
        return time.word(0) * 1_000_000_000 + time.word(1)
