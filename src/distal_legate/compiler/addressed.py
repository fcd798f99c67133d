"""Runs a program in one memory, on the addresses of its tensors' contents."""

from collections.abc import Collection, Sequence
from typing import Any

from distal_legate.leaves.dense.records import STREAM_ALIGNMENT
from distal_legate.leaves.llvm.located import Located
from distal_legate.planning.launches import Mode, Program
from distal_legate.runtime import pool, recycling
from distal_legate.runtime.direct import Replay
from distal_legate.runtime.team import Phases
from distal_legate.runtime.work import Tile
from distal_legate.storage.views import c_strides

_SURE_TO_FIT = 1 << 20


class Addressed:
    def __init__(self, program: Program, used: Sequence[int], replaced: Collection[int]) -> None:
        """`used` are the buffers that are tensors', and the old values of `replaced` are not."""
        regions = (region for launch in program.launches for region in launch.regions)
        written = {region.buffer for region in regions if region.mode is not Mode.READ}
        self.program, self._used, self._replay = program, used, Replay()
        self.reads = [number for number in used if number not in written]
        self.writes = [
            (n, Mode.WRITE if n in replaced else Mode.UPDATE) for n in used if n in written
        ]
        self._may_not_fit = sum(buffer.nbytes for buffer in program.buffers) > _SURE_TO_FIT

    def run(self, arrays: Sequence[Any], tune: int) -> None:
        """Blocks. `arrays` are contents, or views of them."""
        if self._may_not_fit:
            self._check_room(arrays)
        addresses = [0] * len(self.program.buffers)
        for number in self.reads:
            addresses[number] = arrays[number].address(Mode.READ)
        # A target that is also read may move to new memory, and the old must last until the end.
        kept = [arrays[number].host for number in self.reads]
        for number, mode in self.writes:
            addresses[number] = arrays[number].address(mode)
        for number in self.program.scratch:
            buffer = self.program.buffers[number]
            scratch, addresses[number] = recycling.empty(buffer.shape, buffer.dtype)
            kept.append(scratch)
        self.phases(arrays, addresses, tune).run(addresses)

    def phases(self, layouts: Sequence[Any], addresses: Sequence[int], tune: int = 0) -> Phases:
        """For any arrays that are laid out and aligned like these. No strides mean C order."""

        def tiles() -> list[Tile | None]:
            known: dict[int, Any] = {number: layouts[number] for number in self._used}
            known |= {number: self.program.buffers[number] for number in self.program.scratch}
            return [_tile(known[n], at) if n in known else None for n, at in enumerate(addresses)]

        key: list[Any] = [layouts[number].strides for number in self._used]
        key += [addresses[number] % STREAM_ALIGNMENT for number, _ in self.writes]
        return self._replay.phases(self.program.launches, tuple(key), tiles, tune)

    def _check_room(self, arrays: Sequence[Any]) -> None:
        new = {id(x): x for x in (arrays[number] for number in self._used) if x.unallocated_bytes()}
        scratch = self.program.scratch_bytes
        if stored := sum(x.unallocated_bytes() for x in new.values() if not x.stays_on_host):
            pool.check_room(stored + scratch, "The statement")
        else:
            unmade = sum(x.unallocated_bytes() for x in new.values() if x.host is None)
            pool.check_result(unmade + scratch, "The statement")


def _tile(buffer: Any, address: int) -> Tile:
    shape, strides = buffer.shape or (1,), getattr(buffer, "strides", None)
    strides = strides or c_strides(shape, buffer.dtype.itemsize)
    located = Located(address % STREAM_ALIGNMENT, shape, strides, buffer.dtype)
    return Tile(located, (0,) * len(shape))
