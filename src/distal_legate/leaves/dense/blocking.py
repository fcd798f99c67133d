"""How GETT cuts a contraction into blocks.

V is the factor that is read as vectors, S the one whose elements are broadcast, and C the result.
The loops fall into groups by the tensors that they index: V and S (with C), K (summed), B (all).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from distal_legate.leaves.dense.contraction import Contraction, Loop

C, V, S = range(3)


@dataclass(frozen=True)
class Blocking:
    #: Whether V is the second factor.
    swaps: bool
    #: A block's extent on each loop.
    sizes: tuple[int, ...]
    order: str
    packs_s: bool
    #: Whether tiles go to a buffer, which is then copied to C in C's own order.
    buffers_c: bool
    #: Whether C is written past the cache, which saves reading it first.
    streams_c: bool

    def __str__(self) -> str:
        return (
            f"gett, vectors from factor {1 + self.swaps}, blocks {'x'.join(map(str, self.sizes))} "
            f"in order {self.order}{', packed' * self.packs_s}{', buffered' * self.buffers_c}"
            f"{', streamed' * self.streams_c}"
        )


def oriented(contraction: Contraction, swaps: bool) -> Contraction:
    """The contraction with V as its first factor."""
    if not swaps:
        return contraction
    loops = (Loop(extent, (c, b, a)) for extent, (c, a, b) in contraction.loops)
    return replace(contraction, loops=tuple(loops))


def group_of(loop: Loop) -> str:
    c, v, s = loop.strides
    return "K" if not c else "B" if v and s else "S" if s else "V"


def members(loops: Sequence[Loop], groups: str, tensor: int) -> list[int]:
    """The loops of these groups, in the order in which they lie in a tensor."""
    chosen = (at for at, loop in enumerate(loops) if group_of(loop) in groups)
    return sorted(chosen, key=lambda at: abs(loops[at].strides[tensor]) or math.inf)


def packed_s_loop(loops: Sequence[Loop], item: int, lanes: int) -> int | None:
    """The loop that is contiguous in a packed block of S: S's own, if tiles can use it."""
    own = members(loops, "SK", S)
    if own and group_of(loops[own[0]]) == "S":
        extent, strides = loops[own[0]]
        if strides[S] == item and extent >= lanes:
            return own[0]
    return next(iter(members(loops, "K", S)), None)
