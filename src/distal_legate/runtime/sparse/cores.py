"""Runs a kernel's pieces: one in the calling thread, and several on the cores."""

import threading
from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np

from distal_legate.leaves.dense.records import address, words
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.llvm.tape import Entry, Recorder, argument
from distal_legate.notation.dtypes import DType
from distal_legate.runtime import config, threads
from distal_legate.runtime.team import Phases

#: The least work for a core, in steps that each take about as long as a stored value's product.
WORTH_A_CORE = 1 << 16
#: This much starts the runtime for its cores. Less has them once that runs or has long been missed.
_WORTH_A_START = 1 << 28
#: Where pieces cost nothing, each core has this many, so that one that is early takes more.
_PIECES_PER_CORE = 4


class UnsuitedError(Exception):
    """The planned route must take this call. If an index is bad, that route says which."""


class Kernel:
    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._phases: dict[tuple[int, bool], Phases] = {}

    def run(self, pieces: int, values: Sequence[int], work: float = 0) -> None:
        """Blocks. Its words are the piece, the pieces, and these."""
        if pieces == 1:
            self._entry(words(0, 1, *values))
            return
        if (phases := self._phases.get(key := (pieces, work >= _WORTH_A_START))) is None:
            tapes = [Recorder() for _ in range(pieces)]
            for piece, tape in enumerate(tapes):
                tape.call(self._entry, [piece, pieces, *map(argument, range(len(values)))])
            phase = [tape.finish() for tape in tapes]
            phases = self._phases[key] = Phases([phase], len(values), may_start=key[1])
        phases.run(values)

    def run_checked(
        self, pieces: int, values: Sequence[int], work: float = 0, coefficient: int = 0
    ) -> None:
        """For a kernel whose words begin with a `Head`."""
        fault = _fault
        fault.word[0] = 0
        self.run(pieces, [fault.address, coefficient, *values], work)
        if fault.word[0]:
            raise UnsuitedError


class _Fault(threading.local):
    def __init__(self) -> None:
        self.word = np.zeros(1, np.int64)
        self.address = address(self.word)


_fault = _Fault()


@lru_cache(maxsize=1024)
def kernel_for(generator: str, dtype: DType, *structure: Hashable) -> Kernel:
    return Kernel(native(f"sparse.whole.{generator}", dtype, host(), *structure))


def cores_for(work: float) -> int:
    if work < 2 * WORTH_A_CORE or not threads.is_main():
        return 1
    return min(config.hardware().direct.processors, int(work // WORTH_A_CORE))


def pieces_for(work: float) -> int:
    cores = cores_for(work)
    return cores * min(int(work // WORTH_A_CORE) // cores, _PIECES_PER_CORE) if cores > 1 else 1
