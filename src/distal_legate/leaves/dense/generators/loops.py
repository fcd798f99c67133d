"""Nested loops over a product of any number of factors, with the innermost loop in vectors.

The record is a variant, a number of loops, and for each loop from the inside out its trips and a
stride for the result and each factor.
"""

from functools import reduce
from itertools import product
from typing import Any

from llvmlite import ir

from distal_legate.leaves.dense.loops import MAX_LOOPS, UNROLL, Variant, variants
from distal_legate.leaves.dense.records import Call
from distal_legate.leaves.llvm.emitter import Emitter, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.notation.dtypes import DType

_PREFETCH_BYTES = 1024


def build(dtype: DType, processor: Processor, factors: int) -> Any:
    module = ir.Module()
    planes = [
        _emit_plane(module, dtype, processor, factors, variant) for variant in variants(factors)
    ]
    with Emitter(module, "entry", 1) as code:
        call = code.arguments[0].record(Call)
        variant, depth, loops = call.record.word(0), call.record.word(1), call.record + 16
        size = 8 * (factors + 2)
        at = [Variable(code, code.arguments[0].word(len(call) + n)) for n in range(factors + 1)]
        trips, total = code.scratch(8 * MAX_LOOPS), Variable(code, 1)
        with code.loop(2, depth) as level:
            trips.set_word(level, 0)
            total.set(total.get() * (loops + level * size).word())
        into_sum = Variable(code, 0)
        with code.loop(0, total.get()):
            beta = into_sum.get().equals(0).choose(call.beta, call.one)
            for number, plane in enumerate(planes):
                with code.when(variant.equals(number)):
                    code.call(plane, loops, call.alpha, beta, call.one, *(a.get() for a in at))
            stop = Variable(code, depth)
            with code.loop(2, stop) as level:
                loop = loops + level * size
                wraps = (trips.word(level) + 1).equals(loop.word())
                move = wraps.choose(code.constant(1) - loop.word(), 1)
                trips.set_word(level, trips.word(level) + move)
                for n, address in enumerate(at):
                    address.set(address.get() + move * loop.word(n + 1))
                into_sum.set(into_sum.get() + loop.word(1).equals(0).choose(move, 0))
                stop.set(wraps.choose(depth, 0))
        code.builder.fence("seq_cst")  # streaming stores are not ordered otherwise
    return module


def _emit_plane(
    module: Any, dtype: DType, processor: Processor, factors: int, variant: Variant
) -> Emitter:
    """The two innermost loops."""
    with Emitter(module, f"plane_{variants(factors).index(variant)}", factors + 5) as code:
        inner, alpha, first_beta, one, *starts = code.arguments
        outer = inner + 8 * (factors + 2)
        inner_steps = [inner.word(n + 1) for n in range(factors + 1)]
        outer_steps = [outer.word(n + 1) for n in range(factors + 1)]
        length, rows = inner.word(), outer.word()
        lanes = 1 if variant.moving is None else processor.lanes(dtype)
        vectors = Vectors(code, dtype, lanes)

        def line_at(row: Int) -> _Line:
            sources = [a + row * step for a, step in zip(starts[1:], outer_steps[1:], strict=True)]
            return _Line(vectors, variant, sources, inner_steps[1:], length)

        def beta_at(row: Int) -> Int:
            return (outer_steps[0].differs(0) | row.equals(0)).choose(first_beta, one)

        step = vectors.item if lanes > 1 else inner_steps[0]
        together = code.constant(0)
        if variant.moving and not (variant.sums or variant.streams):
            # Rows that add to the same elements go several at a time, and so read memory faster.
            together = outer_steps[0].equals(0).choose(rows - rows % UNROLL, 0)
            with code.loop(0, together, UNROLL) as row:
                _map(
                    [line_at(row + n) for n in range(UNROLL)], starts[0], step, alpha, beta_at(row)
                )
        if variant.moving and variant.sums:
            # Memory serves several distant streams faster than one, unless their distance is near
            # a large power of two.
            apart = rows // UNROLL
            apart = (apart > UNROLL).choose((apart - 1 - apart // 101) | 1, apart)
            together = apart * UNROLL
            with code.loop(0, apart) as first:
                group = [first + apart * n for n in range(UNROLL)]
                for row, total in zip(group, _totals(list(map(line_at, group))), strict=True):
                    _store_total(
                        vectors, dtype, total, starts[0] + row * outer_steps[0], alpha, beta_at(row)
                    )
        with code.loop(together, rows) as row:
            out = starts[0] + row * outer_steps[0]
            if variant.sums:
                _store_total(vectors, dtype, _totals([line_at(row)])[0], out, alpha, beta_at(row))
            elif variant.streams:
                _stream(line_at(row), out, alpha)
            else:
                _map([line_at(row)], out, step, alpha, beta_at(row))
    return code


class _Line:
    """The products along the innermost loop."""

    def __init__(
        self, vectors: Vectors, variant: Variant, sources: list[Int], steps: list[Int], length: Int
    ) -> None:
        self.vectors, self.length = vectors, length
        moving = len(sources) if variant.moving is None else variant.moving
        self._moving = [
            (source, step if variant.moving is None else vectors.code.constant(vectors.item))
            for source, step in zip(sources[:moving], steps, strict=False)
        ]
        self._still = [vectors.broadcast(source) for source in sources[moving:]]

    def product(self, at: Int, mask: Any = None) -> Any:
        loaded = [self.vectors.load(source + at * step, mask) for source, step in self._moving]
        return reduce(self.vectors.multiply, loaded + self._still)

    def prefetch(self, at: Int) -> None:
        if self.vectors.bytes >= 32:
            for source, step in self._moving:
                (source + at * step + _PREFETCH_BYTES).prefetch(level=1)

    def whole(self, multiple: int) -> Int:
        return self.length - self.length % (multiple * self.vectors.lanes)


def _totals(lines: list[_Line]) -> list[Any]:
    """A vector of partial sums for each line. They have `UNROLL` chains of additions in all."""
    first, chains = lines[0], UNROLL // len(lines)
    vectors, code, lanes = first.vectors, first.vectors.code, first.vectors.lanes
    sums = [[Variable(code, vectors.zero) for _ in range(chains)] for _ in lines]
    step = max(chains, 2)
    with code.loop(0, first.whole(step), step * lanes) as at:
        for n, (line, own) in product(range(step), list(zip(lines, sums, strict=True))):
            if len(lines) == 1:  # with more, the processor's own prefetching does better
                line.prefetch(at + n * lanes)
            own[n % chains].set(vectors.add(own[n % chains].get(), line.product(at + n * lanes)))
    totals = [Variable(code, reduce(vectors.add, (one.get() for one in own))) for own in sums]
    with code.loop(first.whole(step), first.length, lanes) as at:
        mask = vectors.mask(first.length - at)
        for line, total in zip(lines, totals, strict=True):
            line.prefetch(at)
            values = code.builder.select(mask, line.product(at, mask), vectors.zero)
            total.set(vectors.add(total.get(), values))
    return [total.get() for total in totals]


def _store_total(
    vectors: Vectors, dtype: DType, total: Any, out: Int, alpha: Int, beta: Int
) -> None:
    scalars = Vectors(vectors.code, dtype, 1)
    value = _scaled(scalars, vectors.total(total), alpha)
    for adds in vectors.code.branches(beta.differs(0)):
        scalars.update(value, out, beta if adds else None)


def _map(lines: list[_Line], out: Int, step: Int | int, alpha: Int, beta: Int) -> None:
    first = lines[0]
    vectors, code = first.vectors, first.vectors.code

    def value(at: Int, mask: Any = None) -> Any:
        total = reduce(vectors.add, (line.product(at, mask) for line in lines))
        return _scaled(vectors, total, alpha)

    for adds in code.branches(beta.differs(0)):
        scale = beta if adds else None
        with code.loop(0, first.whole(1), vectors.lanes) as at:
            for line in lines:
                line.prefetch(at)
            vectors.update(value(at), out + at * step, scale)
        with code.when(first.whole(1) < first.length):
            at = first.whole(1)
            mask = vectors.mask(first.length - at)
            vectors.update(value(at, mask), out + at * step, scale, mask)


def _stream(line: _Line, out: Int, alpha: Int) -> None:
    """Whole vectors at aligned addresses go past the cache. The ends of the line do not."""
    vectors, code = line.vectors, line.vectors.code
    head = (code.constant(0) - out) % vectors.bytes // vectors.item
    tail = line.length - (line.length - head) % vectors.lanes
    with code.loop(head, tail, vectors.lanes) as at:
        line.prefetch(at)
        value = _scaled(vectors, line.product(at), alpha)
        vectors.stream(value, out + at * vectors.item, vectors.bytes)
    for at, count in ((code.constant(0), head), (tail, line.length - tail)):
        mask = vectors.mask(count)
        vectors.store(
            _scaled(vectors, line.product(at, mask), alpha), out + at * vectors.item, mask
        )


def _scaled(vectors: Vectors, value: Any, alpha: Int) -> Any:
    result = Variable(vectors.code, value)
    with vectors.code.when(alpha.differs(0)):
        result.set(vectors.scale(value, alpha))
    return result.get()
