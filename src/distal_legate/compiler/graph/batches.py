"""Batches: consecutive steps in one memory, joined into one job with its addresses bound ahead.

A step by itself takes tens of microseconds of Python, which is as long as a pass over a megabyte.
In a batch, the values that pass between steps lie in one arena, and are never tensors' contents.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distal_legate.compiler.graph.operations import Place
from distal_legate.compiler.graph.signatures import Signature
from distal_legate.compiler.graph.steps import Step
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.processor import LINE
from distal_legate.leaves.llvm.tape import Recorder, Tape, argument
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode
from distal_legate.runtime import recycling
from distal_legate.runtime.team import Phases

#: Of one batch: the bytes that it makes, and those that it touches and the iterations of its loops.
#: The last two bound how long a signal's handler waits.
_MOST_MADE, _MOST_TOUCHED, _MOST_ITERATIONS = 32 << 20, 1 << 30, 1 << 34
_BYTE = np.dtype(np.uint8)


@dataclass(eq=False)
class _Memory:
    """What a value lies in, and after it those that take over its memory."""

    #: The first of them.
    value: int
    #: Only if the batch makes it.
    signature: Signature | None = None
    mode: Mode = Mode.READ
    #: The stand-in for its address.
    start: int = 0


def batches_of(steps: Sequence[Step], values: Sequence[Any], host_limit: int) -> "dict[int, Batch]":
    """By the numbers of their first steps. `values` are those that the steps start from."""
    return {
        run[0]: Batch([steps[at] for at in run], values) for run in _runs(steps, host_limit) if run
    }


def _runs(steps: Sequence[Step], host_limit: int) -> Iterator[list[int]]:
    run, totals = list[int](), np.zeros(3)
    for at, step in enumerate(steps):
        made = [one.signature.nbytes for one in step.outputs if one.donor is None]
        if (
            step.addressed is None
            or max(made, default=0) > host_limit
            or not _phases(step).is_native
        ):
            yield run
            run, totals = [], np.zeros(3)
            continue
        program = step.addressed.program
        touched = sum(buffer.nbytes for buffer in program.buffers)
        own = (
            sum(made) + program.scratch_bytes,
            touched,
            math.prod(step.nest.statement.extents.values()),
        )
        if (totals + own > (_MOST_MADE, _MOST_TOUCHED, _MOST_ITERATIONS)).any():
            yield run
            run, totals = [], np.zeros(3)
        if own[0] <= _MOST_MADE:
            run, totals = [*run, at], totals + own
    yield run


def _phases(step: Step) -> Phases:
    assert step.addressed is not None
    offsets = [part.offset if part else 0 for _, part in step.places]
    offsets += [0] * (len(step.addressed.program.buffers) - len(offsets))
    return step.addressed.phases(step.layouts, offsets)


class Batch:
    def __init__(self, steps: Sequence[Step], values: Sequence[Any]) -> None:
        self.length = len(steps)
        self._frees = [value for step in steps for value in step.frees]
        memories = _memories(steps)
        made = (output.value for step in steps for output in step.outputs)
        self._kept = [(value, memories[value].value) for value in made if value not in self._frees]
        lasting = {memories[value] for value, _ in self._kept}
        distinct = list(dict.fromkeys(memories.values()))
        numbers = [
            x for x in distinct if x.value < len(values) and isinstance(values[x.value], np.ndarray)
        ]
        passing = [x for x in distinct if x.signature and x.mode is Mode.WRITE and x not in lasting]
        self._held = [x for x in distinct if x not in numbers and x not in passing]
        for at, memory in enumerate(self._held):
            memory.start = argument(at + 1)
        self._numbers: list[tuple[int, Array]] = [
            (x.value, np.empty_like(values[x.value])) for x in numbers
        ]
        for memory, (_, number) in zip(numbers, self._numbers, strict=True):
            memory.start = address(number)
        self._arena, phases = _Arena(), []
        for step in steps:
            phases += self._recorded(step, memories, passing)
        may_start = any(_phases(step).may_start for step in steps)
        self._phases = Phases(
            phases, len(self._held) + 1, may_start=may_start, is_brief=not may_start
        )

    def run(self, values: list[Any]) -> bool:
        """False, with nothing done, if a value was lost or does not fit. A step then says so."""
        contents, addresses = {}, [0]
        try:
            for memory in self._held:
                own = memory.signature.new_contents() if memory.signature else values[memory.value]
                contents[memory.value] = own
                addresses.append(own.address(memory.mode))
            if self._arena.size:
                _arena, addresses[0] = recycling.empty((self._arena.size,), _BYTE)
        except Exception:
            return False
        for value, number in self._numbers:
            number[...] = values[value]
        self._phases.run(addresses)
        for value in self._frees:
            values[value] = None
        for value, first in self._kept:
            values[value] = contents[first]
        return True

    def _recorded(
        self, step: Step, memories: dict[int, _Memory], passing: list[_Memory]
    ) -> list[list[Tape]]:
        assert step.addressed is not None
        program, arena = step.addressed.program, self._arena
        for output in step.outputs:
            if output.donor is None and memories[output.value] in passing:
                memories[output.value].start = arena.take(output.signature.nbytes)
        starts = [
            memories[value].start + (part.offset if part else 0) for value, part in step.places
        ]
        starts += [0] * (len(program.buffers) - len(starts))
        for number in program.scratch:
            starts[number] = arena.take(program.buffers[number].nbytes)
        phases = [[_bound(tape, starts) for tape in phase] for phase in _phases(step).phases]
        taken_over = {output.donor for output in step.outputs}
        ended = [
            memories[v].start for v in step.frees if v not in taken_over and memories[v] in passing
        ]
        arena.give_back([*ended, *(starts[number] for number in program.scratch)])
        return phases


def _memories(steps: Sequence[Step]) -> dict[int, _Memory]:
    memories: dict[int, _Memory] = {}
    for step in steps:
        assert step.addressed is not None
        modes = {step.places[number]: mode for number, mode in step.addressed.writes}
        for value in step.reads:
            memories.setdefault(value, _Memory(value))
        for value, signature, donor, is_blank in step.outputs:
            if donor is None:
                is_whole = is_blank or modes.get(Place(value)) is Mode.WRITE
                memories[value] = _Memory(value, signature, Mode.WRITE if is_whole else Mode.UPDATE)
            else:
                memory = memories[value] = memories.setdefault(donor, _Memory(donor))
                memory.mode = memory.mode if memory.signature else Mode.UPDATE
    return memories


class _Arena:
    """The stand-ins for pieces of the first argument. One that is given back serves its size."""

    def __init__(self) -> None:
        self.size = 0
        self._sizes: dict[int, int] = {}
        self._free: list[int] = []

    def take(self, size: int) -> int:
        size = max(size + -size % LINE, LINE)
        if (
            start := next((x for x in reversed(self._free) if self._sizes[x] == size), None)
        ) is not None:
            self._free.remove(start)
            return start
        start, self.size = argument(0) + self.size, self.size + size
        self._sizes[start] = size
        return start

    def give_back(self, starts: Sequence[int]) -> None:
        self._free += starts


def _bound(tape: Tape, addresses: Sequence[int]) -> Tape:
    (outer := Recorder()).include(tape, addresses)
    return outer.finish()
