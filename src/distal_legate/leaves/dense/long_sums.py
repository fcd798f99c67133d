"""Takes a long sum in pieces, so that no total in single precision is added to too often.

The outermost summed loop is cut. The loop over its pieces becomes one more axis of a buffer, which
the same method fills in one call, and which is then summed into the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from distal_legate.leaves.accuracy import LONGEST_CHAIN, PIECE, drifts
from distal_legate.leaves.dense.contraction import (
    Candidate,
    Contraction,
    Kernel,
    Loop,
    Scalars,
    merged,
)
from distal_legate.leaves.llvm.tape import Recorder

_Best = Callable[[Contraction], Candidate]


def is_too_long(contraction: Contraction, chain: int) -> bool:
    """Whether a kernel that adds `chain` times to each element of the result would drift."""
    return chain > LONGEST_CHAIN and drifts(contraction.dtype)


def in_pieces(contraction: Contraction, chain: int, best: _Best) -> Kernel:
    """Stands in for such a kernel. `best` gives the method for the pieces, and for their sum."""
    at = max(at for at, loop in enumerate(contraction.loops) if loop.is_summed)
    (extent, strides), size = contraction.loops[at], contraction.size(0)
    length = max(extent * PIECE // max(chain, PIECE), 1)
    count, rest = divmod(extent, length)
    # The buffer stays in the cache, unless one piece's result is too large for that.
    most = min(max(contraction.processor.l2 // 4 // size, 1), count)
    batches = [(n * length, (min(most, count - n), length)) for n in range(0, count, most)]
    if rest:
        batches.append((count * length, (1, rest)))
    shapes = {shape for _, shape in batches}
    kernels = {shape: _fill_and_drain(contraction, at, *shape, best) for shape in shapes}

    def run(tape: Recorder, scalars: Scalars, addresses: Sequence[int]) -> None:
        with tape.frame():
            buffer = tape.scratch(most * size)
            for start, shape in batches:
                fill, drain = kernels[shape]
                _, *factors = (a + start * s for a, s in zip(addresses, strides, strict=True))
                fill(tape, scalars._replace(beta=0), (buffer, *factors))
                adding = scalars.continued if start else scalars
                drain(tape, adding._replace(alpha=0), (addresses[0], buffer))

    return run


def _fill_and_drain(
    contraction: Contraction, at: int, count: int, length: int, best: _Best
) -> tuple[Kernel, Kernel]:
    """For `count` pieces of the loop at `at`. Each one's sums lie in the order of the result."""
    cut, *others = contraction.loops[at], *contraction.loops[:at], *contraction.loops[at + 1 :]
    filling, draining, stride = [cut._replace(extent=length)], [], contraction.dtype.itemsize
    for extent, (own, *factors) in sorted(others, key=lambda loop: abs(loop.strides[0])):
        filling.append(Loop(extent, (stride if own else 0, *factors)))
        if own:
            draining.append(Loop(extent, (own, stride)))
            stride *= extent
    filling.append(Loop(count, (stride, *(step * length for step in cut.strides[1:]))))
    draining.append(Loop(count, (0, stride)))
    cached = replace(contraction, may_stream=False)
    fill, drain = replace(cached, loops=merged(filling)), cached.copy_along(draining)
    return best(fill).build(), best(drain).build()
