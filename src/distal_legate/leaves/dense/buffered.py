"""Loops that sum into a buffer laid out like their largest factor, and then transpose it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from distal_legate.leaves.dense import loops
from distal_legate.leaves.dense.contraction import (
    Candidate,
    Contraction,
    Kernel,
    Loop,
    Scalars,
    merged,
)
from distal_legate.leaves.llvm.tape import Recorder

#: The result must be this many times smaller than the factor, for its buffer not to matter.
_SHRINKS = 8


def candidates(
    contraction: Contraction, best: Callable[[Contraction], Candidate]
) -> list[Candidate]:
    item, size = contraction.dtype.itemsize, contraction.size(0)
    largest = max(range(1, contraction.factors + 1), key=contraction.size)
    ordered = sorted(contraction.loops, key=lambda loop: abs(loop.strides[largest]) or np.inf)
    if size * _SHRINKS > contraction.size(largest) or ordered[0].is_summed:
        return []
    summing, moving, stride = [], [], item
    for extent, (own, *others) in ordered:
        summing.append(Loop(extent, (stride if own else 0, *others)))
        if own:
            moving.append(Loop(extent, (own, stride)))
            stride *= extent
    if all(to == start for _, (to, start) in moving):
        return []
    into_buffer = replace(contraction, loops=merged(summing), may_stream=False)
    compute = loops.cheapest(into_buffer)
    copy = best(contraction.copy_along(moving))

    def build() -> Kernel:
        fill, drain = compute.build(), copy.build()

        def run(tape: Recorder, scalars: Scalars, addresses: Sequence[int]) -> None:
            with tape.frame():
                buffer = tape.scratch(size)
                fill(tape, scalars._replace(beta=0), (buffer, *addresses[1:]))
                drain(tape, scalars._replace(alpha=0), (addresses[0], buffer))

        return run

    return [Candidate(compute.cycles + copy.cycles, f"{compute.description}, buffered", build)]
