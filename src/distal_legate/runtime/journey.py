"""A rank's itinerary, recorded: phases of tapes, and the meetings of the ranks between them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from distal_legate.leaves.dense.records import STREAM_ALIGNMENT
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.tape import Tape, argument, relocated
from distal_legate.notation.dtypes import Array
from distal_legate.planning.itinerary import Itinerary, Leg
from distal_legate.planning.launches import Program
from distal_legate.planning.transfers import Spot, Transfers
from distal_legate.runtime import config, direct, execution, failures, lockstep, recycling, team
from distal_legate.runtime.failures import Failure
from distal_legate.runtime.team import Phases
from distal_legate.runtime.work import Tile
from distal_legate.runtime.workarounds import window

_BYTE = np.dtype(np.uint8)
#: NumPy makes no array at the address 0, even an empty one.
_NO_TILE = Tile(Located(STREAM_ALIGNMENT, (0,), (1,), _BYTE), (0,))
_FINE, _FAILED = b"\0", b"\1"


class _Meeting(NamedTuple):
    transfers: list[Transfers]
    #: Whether all ranks are sent the same few bytes, which then go in the meeting's own message.
    is_brief: bool


class Journey:
    def __init__(
        self, program: Program, itinerary: Itinerary, remainders: list[int], purpose: str, tune: int
    ) -> None:
        """For memories whose addresses have these remainders."""
        self._purpose, hardware = purpose, config.hardware()
        sizes = {0: itinerary.arena_bytes} | {n + 1: x for n, x in itinerary.scratch_bytes.items()}
        self._sizes = {memory: size + STREAM_ALIGNMENT for memory, size in sizes.items() if size}
        launches = [leg.launch for leg in itinerary.legs]
        self._needs_team = (
            hardware.processors > hardware.ranks
            and any(launch.points > hardware.ranks for launch in launches)
            and direct.is_worth_cores(launches, sum(x.nbytes for x in program.buffers))
        )
        self._parts: list[Phases | _Meeting] = []
        self._memories = len(remainders)
        phases: list[list[Tape]] = []
        for leg in itinerary.legs:
            self._meet(phases, _Meeting(leg.before, leg.is_repeated))
            phases.append(_tapes(leg, remainders, tune))
            self._meet(phases, _Meeting(leg.after, False))
        self._play(phases)

    def run(
        self,
        addresses: list[int],
        kept: Mapping[int, set[bytes]],
        failure: Failure | None,
        run: int,
    ) -> Failure | None:
        """`kept` names what each buffer's margins hold. Returns any failure not yet raised."""
        if self._needs_team:
            team.hire()
        memories = []
        try:
            for memory, size in self._sizes.items():
                array, start = recycling.empty((size,), _BYTE)
                addresses[memory] = start + -start % STREAM_ALIGNMENT
                memories.append(array)
        except MemoryError as error:
            failure = failure or failures.record(error, run)
        for part in self._parts:
            if isinstance(part, _Meeting):
                self._exchange(part, addresses, kept, failure)
            elif failure is None:
                try:
                    part.run(addresses)
                except Exception as error:
                    failure = failures.record(error, run)
        return failure

    def _meet(self, phases: list[list[Tape]], meeting: _Meeting) -> None:
        if meeting.transfers:
            self._play(phases)
            self._parts.append(meeting)

    def _play(self, phases: list[list[Tape]]) -> None:
        if any(phases):
            self._parts.append(Phases(phases, self._memories, may_start=True))
        phases.clear()

    def _exchange(
        self,
        meeting: _Meeting,
        addresses: Sequence[int],
        kept: Mapping[int, set[bytes]],
        failure: Failure | None,
    ) -> None:
        transfers = [x for x in meeting.transfers if x.kept_as not in kept.get(x.buffer, ())]
        if not transfers:
            return
        sends = [(to, _located(spot, addresses)) for x in transfers for to, spot in x.sends]
        receives = [(of, _located(spot, addresses)) for x in transfers for of, spot in x.receives]
        message = _FAILED if failure else _FINE
        if meeting.is_brief and not failure:
            message += b"".join([_array(x).tobytes() for to, x in sends if to == sends[0][0]])
        messages = lockstep.meet(self._purpose, None, message, window.flush)
        if any(one[:1] == _FAILED for one in messages):
            execution.raise_failure(failure)
        if meeting.is_brief:
            _unpack(messages, receives)
        else:
            lockstep.move(self._purpose, sends, receives)
        for one in transfers:
            for into, source in one.copies:
                _array(_located(into, addresses))[...] = _array(_located(source, addresses))
            if one.kept_as and one.buffer in kept:
                kept[one.buffer].add(one.kept_as)


def _tapes(leg: Leg, remainders: list[int], tune: int) -> list[Tape]:
    stand_ins = [argument(memory) for memory in range(len(remainders))]

    def is_aligned(array: Located) -> bool:
        return relocated(array.address, [0, *remainders]) % STREAM_ALIGNMENT == 0

    tapes = []
    for point, spots in leg.tiles.items():
        tiles = [Tile(_located(x[0], stand_ins), x[1]) if x else _NO_TILE for x in spots]
        tapes.append(direct.tape_of(leg.launch, point, tiles, tune, is_aligned))
    return list(filter(None, tapes))


def _unpack(messages: Sequence[bytes | bytearray], receives: list[tuple[int, Located]]) -> None:
    starts = [len(_FINE)] * len(messages)
    for source, into in receives:
        _array(into)[...] = np.ndarray(into.shape, into.dtype, messages[source], starts[source])
        starts[source] += into.nbytes


def _located(spot: Spot, addresses: Sequence[int]) -> Located:
    memory, (shape, strides, offset, dtype) = spot
    return Located(addresses[memory] + offset, shape, strides, dtype)


def _array(located: Located) -> Array:
    return located.array_at(located.address)
