"""Chooses among the methods for a contraction: by the model, or by timing its best few."""

import threading
import time
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from distal_legate.leaves.dense import blas, buffered, copying, gett, loops, realigned, unrolled
from distal_legate.leaves.dense.blocking import group_of
from distal_legate.leaves.dense.contraction import Candidate, Contraction, Kernel, Scalars
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm import disk
from distal_legate.leaves.llvm.processor import LINE
from distal_legate.leaves.llvm.tape import Recorder, relocated

#: In cycles. Below this, the loops are done before any other method has got going.
_WORTH_A_SEARCH = 5000
_TIMING_SECONDS = 0.05
_lock = threading.Lock()


def ranked(contraction: Contraction, method: str | None = None, count: int = 1) -> list[Candidate]:
    """Candidates of a method, or of all, best first. At least the best `count` are among them.

    A method that does not apply, such as GETT to a sum over one tensor, leaves it to the loops.
    """
    plain = loops.candidates(contraction) + copying.transpose_candidates(contraction)
    plain += buffered.candidates(contraction, _best) + realigned.candidates(contraction, _best)
    found = []
    if method is None:
        found = plain = plain + unrolled.candidates(contraction)
        has_reuse = contraction.factors == 2 and any(group_of(x) != "B" for x in contraction.loops)
        if has_reuse and min(one.cycles for one in plain) > _WORTH_A_SEARCH:
            found = plain + gett.candidates(contraction, count) + blas.log_candidates(contraction)
            found += blas.ttgt_candidates(contraction, _best) if count > 1 else []
    elif method == "gett":
        found = gett.candidates(contraction, count)
    elif method != "loops":
        found += blas.log_candidates(contraction) if method != "ttgt" else []
        found += blas.ttgt_candidates(contraction, _best) if method != "log" else []
    return sorted(found or plain, key=lambda candidate: candidate.cycles)


def kernel_for(contraction: Contraction, method: str | None, tune: int = 0) -> Kernel:
    # The points of a launch mostly ask for the same one, at the same time.
    with _lock:
        return _kernel_for(contraction, method, tune)


def seconds_of(kernel: Kernel, contraction: Contraction, addresses: Sequence[int]) -> float:
    """The best time of a kernel on these factors, writing to a stand-in for the result."""
    reach = [loop.strides[0] * (loop.extent - 1) for loop in contraction.loops]
    result = np.zeros(sum(map(abs, reach)) + contraction.dtype.itemsize + LINE, np.uint8)
    start = address(result) - sum(distance for distance in reach if distance < 0)
    start += (addresses[0] - start) % LINE
    tape = Recorder()
    kernel(
        tape, Scalars(0, 0, tape.constant(1, contraction.dtype).address), (start, *addresses[1:])
    )
    recorded, times = tape.finish(), list[float]()
    while len(times) < 2 or (sum(times) < _TIMING_SECONDS and len(times) < 20):
        before = time.perf_counter()
        recorded.play(())
        times.append(time.perf_counter() - before)
    return min(times)


def _best(contraction: Contraction) -> Candidate:
    return ranked(contraction)[0]


@lru_cache(maxsize=256)
def _kernel_for(contraction: Contraction, method: str | None, tune: int) -> Kernel:
    if tune < 2:
        return ranked(contraction, method)[0].build()
    tried = {one.description: one for one in ranked(contraction, method, tune)[:tune]}
    key = repr(("winner", contraction, list(tried)))
    remembered = disk.load(key)
    if remembered is not None:
        return tried[remembered.decode()].build()
    winner: list[Kernel] = []

    def compute(scalars: Scalars, addresses: Sequence[int]) -> None:
        with _lock:
            if not winner:
                kernels = {name: candidate.build() for name, candidate in tried.items()}
                name = min(kernels, key=lambda n: seconds_of(kernels[n], contraction, addresses))
                disk.save(key, name.encode())
                winner.append(kernels[name])
        winner[0](tape := Recorder(), scalars, addresses)
        tape.finish().play(())

    def run(tape: Recorder, scalars: Scalars, addresses: Sequence[int]) -> None:
        """The candidates can be timed only once there are real addresses."""
        if winner:
            winner[0](tape, scalars, addresses)
            return
        tape.step(
            lambda given: compute(
                Scalars(*(relocated(x, given) for x in scalars)),
                [relocated(x, given) for x in addresses],
            )
        )

    return run
