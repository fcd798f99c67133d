"""Tapes: recorded calls of generated code, which can be played on any arrays of the same layout.

A leaf decides much in Python: its slices, its temporaries, its kernels. It does so once, on
stand-ins for the addresses, and later calls play the tape without holding the GIL.
"""

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.leaves.dense.records import address, words
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.processor import LINE, host
from distal_legate.leaves.llvm.workspace import workspace
from distal_legate.notation.dtypes import Array, DType, element

#: A stand-in has the number of an argument above this bit, where no real address has anything.
TAG_SHIFT = 50
MAX_WORDS, MAX_LOOPS = (1 << 13) - 1, 80
#: The stand-in for the scratch memory. The word before it is the tape's own address.
_SCRATCH = 1 << TAG_SHIFT
_PAGE = 4096

Entry: TypeAlias = Callable[[bytes], None]


class Repeat(NamedTuple):
    """A loop around a call."""

    trips: int
    #: What each trip adds to each of the call's words.
    steps: Sequence[int]


def argument(number: int) -> int:
    """The stand-in for one of the addresses that a tape is played on."""
    if number + 2 > MAX_WORDS:
        raise ValueError(f"A statement has at most {MAX_WORDS - 1} tensors and numbers.")
    return (number + 2) << TAG_SHIFT


@dataclass(frozen=True, eq=False)
class Tape:
    #: The address of each run of native calls, or a function of the scratch and the addresses.
    parts: tuple[int | Callable[[Sequence[int]], None], ...]
    scratch_bytes: int
    #: What must be entered while it plays, if anything.
    guard: Callable[[], AbstractContextManager[None]] | None
    #: All that its words point to.
    kept: tuple[object, ...]

    @property
    def native_address(self) -> int:
        """0 if some of it is Python."""
        return self.parts[0] if len(self.parts) == 1 and isinstance(self.parts[0], int) else 0

    def play(self, addresses: Sequence[int]) -> None:
        with workspace(self.scratch_bytes) as scratch:
            if self.guard is None:  # a null context would be a tenth of a small call
                self.play_in((scratch, *addresses))
                return
            with self.guard():
                self.play_in((scratch, *addresses))

    def play_in(self, arguments: Sequence[int]) -> None:
        """The first is the address of the scratch memory."""
        for part in self.parts:
            if isinstance(part, int):
                player()(words(part, *arguments))
            else:
                part(arguments)


class Recorder:
    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._calls: list[int] = []
        self._kept: dict[int, object] = {}
        self._constants: dict[tuple[str, DType], Located] = {}
        self._top = self._most = 0
        self.guard: Callable[[], AbstractContextManager[None]] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self._parts or self._calls)

    def call(
        self, entry: Entry, values: Sequence[int], kept: object = None, loops: Sequence[Repeat] = ()
    ) -> None:
        """Generated code, on these words. `loops` go from the inside out."""
        self._kept[id(kept)] = kept
        loops = [loop for loop in loops if loop.trips > 1]
        self._calls += [address_of(entry), len(values), len(loops), *values]
        self._calls += [word for loop in loops for word in (loop.trips, *loop.steps)]

    def python(self, function: Callable[..., object], *arrays: Located) -> None:
        """A function of NumPy arrays."""

        def step(arguments: Sequence[int]) -> None:
            function(*(x.array_at(relocated(x.address, arguments)) for x in arrays))

        self.step(step)

    def step(self, function: Callable[[Sequence[int]], None]) -> None:
        """A function of the tape's arguments."""
        self._end_run()
        self._parts.append(function)

    def include(self, tape: Tape, addresses: Sequence[int], loops: Sequence[Repeat] = ()) -> None:
        """Another tape, on these addresses. The steps of `loops` are for those."""
        self.guard = self.guard or tape.guard
        with self.frame():
            values = (self.scratch(tape.scratch_bytes), *addresses)
        if tape.native_address:
            padded = [Repeat(loop.trips, (0, 0, *loop.steps)) for loop in loops]
            self.call(player(), (tape.native_address, *values), tape, padded)
        else:
            self.step(partial(_play_in_loops, tape, values, loops))

    def scratch(self, size: int) -> int:
        """The address of this many bytes, until the innermost `frame` ends."""
        start = self._top + -self._top % (_PAGE if size >= 16 * _PAGE else LINE)
        self._top = start + size
        self._most = max(self._most, self._top)
        return _SCRATCH + start

    def empty(self, shape: Sequence[int], dtype: DType) -> Located:
        array = Located.contiguous(0, shape, dtype)
        return array._replace(address=self.scratch(array.nbytes))

    def clear(self, start: int, size: int) -> None:
        self.call(native("llvm.clear", np.dtype(np.uint8), host()), (start, size))

    def constant(self, value: complex, dtype: DType) -> Located:
        if (key := (repr(value), dtype)) not in self._constants:
            self._constants[key] = Located(self._keep(element(value, dtype)), (), (), dtype)
        return self._constants[key]

    @contextmanager
    def frame(self) -> Iterator[None]:
        top = self._top
        yield
        self._top = top

    def finish(self) -> Tape:
        if self.is_empty:
            self._parts.append(self._keep(np.zeros(1, np.int64)))
        self._end_run()
        return Tape(tuple(self._parts), self._most, self.guard, tuple(self._kept.values()))

    def _end_run(self) -> None:
        if self._calls:
            self._parts.append(self._keep(np.array([*self._calls, 0], np.int64)))
            self._calls = []

    def _keep(self, array: Array) -> int:
        self._kept[id(array)] = array
        return address(array)


def relocated(word: int, arguments: Sequence[int]) -> int:
    """The real address for a stand-in, or for one near it."""
    tag = (word + (1 << TAG_SHIFT - 1)) >> TAG_SHIFT
    return word - (tag << TAG_SHIFT) + arguments[tag - 1] if tag > 0 else word


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def player() -> Entry:
    return native("llvm.player", np.dtype(np.uint8), host())


def _play_in_loops(
    tape: Tape, values: Sequence[int], loops: Sequence[Repeat], arguments: Sequence[int]
) -> None:
    scratch, *starts = (relocated(word, arguments) for word in values)
    steps = np.array([loop.steps for loop in loops[::-1]], np.int64).reshape(
        len(loops), len(starts)
    )
    for trips in itertools.product(*(range(loop.trips) for loop in loops[::-1])):
        tape.play_in((scratch, *(np.array(trips, np.int64) @ steps + starts).tolist()))
