"""Loops over operands of different layouts, after a block of each is copied into one order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from distal_legate.leaves.dense import loops, model
from distal_legate.leaves.dense.contraction import (
    Candidate,
    Contraction,
    Kernel,
    Loop,
    Part,
    Scalars,
    in_parts,
    merged,
)
from distal_legate.leaves.llvm.tape import Recorder, Repeat, argument


def candidates(
    contraction: Contraction, best: Callable[[Contraction], Candidate]
) -> list[Candidate]:
    """The order is that of the first operand that every loop walks. Others like it are copied."""
    if contraction.factors == 1 and not contraction.is_scaled:  # it is such a copy itself
        return []
    processor, item, nest = contraction.processor, contraction.dtype.itemsize, contraction.loops
    if contraction.iterations * item <= processor.l2:
        return []
    orders = {
        n: sorted(range(len(nest)), key=lambda at: abs(nest[at].strides[n]))
        for n in range(contraction.factors + 1)
        if all(loop.strides[n] for loop in nest)
    }
    lead: list[int] = next(iter(orders.values()), [])
    copied = [n for n, order in orders.items() if order != lead]
    if not copied:
        return []
    room = max(processor.l2, processor.l3 // 4) // len(copied)
    sizes = _block_sizes(nest, list(orders.values()), room // item)
    plan = _Plan(contraction, lead, copied, best)
    steps = plan.steps([x._replace(extent=size) for x, size in zip(nest, sizes, strict=True)])
    cycles = contraction.iterations / math.prod(sizes) * sum(step.cycles for step in steps)
    cycles += sum(model.traffic_cycles(processor, contraction.size(n)) for n in orders)

    def build() -> Kernel:
        parts = [Part(nest, (0,) * (contraction.factors + 1))]
        for at in lead[::-1]:
            parts = [piece for part in parts for piece in part.blocked(at, sizes[at], len(nest))]
        return in_parts(parts, plan.build)

    return [Candidate(float(cycles), f"loops, with factors {copied} realigned", build)]


def _block_sizes(nest: Sequence[Loop], orders: list[list[int]], most: int) -> list[int]:
    """Lengthen the shortest of the operands' runs for as long as there is room."""
    sizes = [1] * len(nest)

    def run(order: list[int]) -> tuple[int, int]:
        end = next(n for n, at in enumerate(order) if sizes[at] < nest[at].extent)
        return math.prod(sizes[at] for at in order[: end + 1]), order[end]

    while math.prod(sizes) < math.prod(loop.extent for loop in nest):
        _, at = min(map(run, orders))
        longer = nest[at].extent if nest[at].extent < 4 * sizes[at] else 2 * sizes[at]
        if math.prod(sizes) // sizes[at] * longer > most:
            break
        sizes[at] = longer
    return sizes


@dataclass(frozen=True)
class _Plan:
    contraction: Contraction
    order: list[int]
    copied: list[int]
    best: Callable[[Contraction], Candidate]

    def steps(self, block: Sequence[Loop]) -> list[Candidate]:
        """For one block: each copy, and then the loops."""
        moves: dict[int, list[Loop]] = {n: [] for n in self.copied}
        aligned, packed = [], self.contraction.dtype.itemsize
        for extent, strides in (block[at] for at in self.order):
            for n, move in moves.items():
                move.append(Loop(extent, (packed, strides[n])))
            own = (packed if n in moves else stride for n, stride in enumerate(strides))
            aligned.append(Loop(extent, tuple(own)))
            packed *= extent
        cached = replace(self.contraction, may_stream=False)
        copies = [self.best(cached.copy_along(move)) for move in moves.values()]
        pairs = zip(self.contraction.loops, block, strict=True)
        calls = math.prod(whole.extent // part.extent for whole, part in pairs if whole.is_summed)
        return [*copies, loops.cheapest(replace(self.contraction, loops=merged(aligned)), calls)]

    def build(self, nest: tuple[Loop, ...]) -> Kernel:
        """A block's loops come first in `nest`, and then those over blocks."""
        block, outer = nest[: len(self.order)], nest[len(self.order) :]
        *copies, compute = (step.build() for step in self.steps(block))
        size = math.prod(loop.extent for loop in block) * self.contraction.dtype.itemsize

        def record_block(scalars: Scalars) -> Recorder:
            """Its arguments are the operands' addresses, and then the scalars'."""
            tape, at = Recorder(), [argument(n) for n in range(self.contraction.factors + 1)]
            own = Scalars(*(x and argument(len(at) + n) for n, x in enumerate(scalars)))
            for n, copy in zip(self.copied, copies, strict=True):
                source, at[n] = at[n], tape.scratch(size)
                copy(tape, own._replace(alpha=0, beta=0), (at[n], source))
            compute(tape, own, at)
            return tape

        def run(tape: Recorder, scalars: Scalars, addresses: Sequence[int]) -> None:
            for part in Part(outer, tuple(addresses)).first_touches():
                own = scalars.continued if part.continues else scalars
                loops = [Repeat(loop.extent, (*loop.strides, 0, 0, 0)) for loop in part.loops]
                tape.include(record_block(own).finish(), (*part.offsets, *own), loops)

        return run
