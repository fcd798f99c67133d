"""GETT's loops: over blocks, packing what has changed, and over the tiles of each block."""

from typing import Any, NamedTuple

from llvmlite import ir

from distal_legate.kernels.codegen.copy import emit_copy
from distal_legate.kernels.codegen.emitter import Emitter, Int, Variable
from distal_legate.kernels.codegen.micro import Tile, emit_micro
from distal_legate.kernels.processor import Processor
from distal_legate.kernels.records import BlockLoop, Call, GettBlock, GettRecord
from distal_legate.notation.dtypes import DType


class _Position(NamedTuple):
    v: Int
    s: Int
    c: Int
    block: Int
    #: Nonzero unless this is the first block of the sum.
    depth: Int


class _Lines:
    """The next block's lines in up to three tensors, dealt out evenly to this block's tiles."""

    def __init__(self, code: Emitter, sources: list[tuple[Int, Int, Int]], tiles: Int) -> None:
        self.code, self.table = code, code.scratch(8 * 3 * (len(sources) + 1))
        shares = [(count + tiles - 1) // tiles for _, count, _ in sources]
        self.share = sum(shares[1:], shares[0])
        kept = Variable(code, self.table)
        for source in sources:
            for at, word in enumerate(source):
                kept.get().set_word(at, word)
            kept.set(kept.get() + (source[1] > 0).choose(24, 0))
        self.end, self.current = kept.get(), Variable(code, self.table)
        self.end.set_word(1, 0)

    def take(self) -> tuple[Int, Int, Int]:
        current = self.current.get()
        lines, left, base = (current.word(at) for at in range(3))
        count = left.at_most(self.share)
        current.set_word(0, lines + count * 8)
        current.set_word(1, left - count)
        self.current.set(current + (left.equals(count) & (current < self.end)).choose(24, 0))
        return lines, count, base


def build(dtype: DType, processor: Processor) -> Any:
    module = ir.Module()
    copy = emit_copy(module, dtype, processor)
    micros = [emit_micro(module, dtype, processor, n + 1) for n in range(processor.tile[1])]
    with Emitter(module, "entry", 1) as code:
        call = code.arguments[0].record(Call)
        c, v, s = (code.arguments[0].word(len(call) + at) for at in range(3))
        record = call.record.record(GettRecord)
        s_space, c_space = call.workspace + record.s_workspace, call.workspace + record.c_workspace
        held = [Variable(code, 0) for _ in range(4)]
        last_c, unpack_beta = Variable(code, 0), Variable(code, 0)
        with code.loop(0, record.block_count) as number:
            here, ahead = (_locate(record, number + n, v, s, c) for n in (0, 1))
            block, following = here.block.record(GettBlock), ahead.block.record(GettBlock)
            is_last = (number + 1).equals(record.block_count)
            for source, pack, space, (old_source, old_pack) in (
                (here.v, block.pack_v, call.workspace, held[:2]),
                (here.s, block.pack_s, s_space, held[2:]),
            ):
                changed = source.differs(old_source.get()) | pack.differs(old_pack.get())
                with code.when(pack.differs(0) & changed):
                    code.call(copy, pack, source, space, 0)
                old_source.set(source)
                old_pack.set(pack)

            beta = here.depth.equals(0).choose(call.beta, call.one)
            buffered, enters = block.unpack_c.differs(0), here.c.differs(last_c.get())
            last_c.set(here.c)
            unpack_beta.set(enters.choose(beta, unpack_beta.get()))
            leaves = ahead.c.differs(here.c) | is_last
            # A buffered block of C is needed when this block ends, any other when the next begins.
            sources = [
                (
                    following.v_lines,
                    ahead.v.differs(here.v).choose(following.v_line_count, 0),
                    ahead.v,
                ),
                (
                    following.s_lines,
                    ahead.s.differs(here.s).choose(following.s_line_count, 0),
                    ahead.s,
                ),
                (
                    buffered.choose(block.c_lines, following.c_lines),
                    leaves.choose(buffered.choose(block.c_line_count, following.c_line_count), 0),
                    buffered.choose(here.c, ahead.c),
                ),
            ]
            tile = Tile(*[None] * len(Tile._fields))._replace(
                block=here.block,
                v=call.workspace,
                s=block.pack_s.differs(0).choose(s_space, here.s),
                c=buffered.choose(c_space, here.c),
                alpha=call.alpha,
                beta=buffered.choose(enters.choose(0, call.one), beta),
                prefetch_tile=record.prefetch_tile,
                stream=record.stream,
            )
            _tiles(micros, processor, record, tile, sources)
            with code.when(buffered & leaves):
                code.call(copy, block.unpack_c, c_space, here.c, unpack_beta.get())
        code.builder.fence("seq_cst")  # streaming stores are not ordered otherwise
    return module


def _locate(record: GettRecord, number: Int, v: Int, s: Int, c: Int) -> _Position:
    """The block with this number. The first loop is the innermost."""
    code = number.code
    rest = Variable(code, number)
    sums = [Variable(code, start) for start in (v, s, c, record.blocks, 0)]
    with code.loop(0, record.loop_count) as level:
        loop = record.loops.record(BlockLoop, level)
        trip = rest.get() % loop.trips
        rest.set(rest.get() // loop.trips)
        shape = (trip + 1).equals(loop.trips).choose(loop.ragged, 0)
        steps = [trip * loop.v, trip * loop.s, trip * loop.c]
        steps += [shape * (8 * len(GettBlock._fields)), trip * loop.summed]
        for total, step in zip(sums, steps, strict=True):
            total.set(total.get() + step)
    return _Position(*(total.get() for total in sums))


def _tiles(
    micros: list[Emitter],
    processor: Processor,
    record: GettRecord,
    whole: Tile,
    sources: list[tuple[Int, Int, Int]],
) -> None:
    code, (height, width) = whole.block.code, processor.tile
    block = whole.block.record(GettBlock)
    down = (block.row_count + (height - 1)) // height
    across = (block.vector_count + (width - 1)) // width
    lines = _Lines(code, sources, block.batch_count * down * across)
    rows_inside = record.rows_inside.differs(0)
    # A last tile of one vector would be slow, so the one before it gives up a vector.
    narrowed = (block.vector_count % width).equals(1) & (across > 1)
    with (
        code.loop(0, block.batch_count) as batch,
        code.loop(0, rows_inside.choose(across, down)) as outer,
        code.loop(0, rows_inside.choose(down, across)) as inner,
    ):
        row, column = rows_inside.choose(inner, outer) * height, rows_inside.choose(outer, inner)
        start, end = (
            (edge * width - (narrowed & (edge + 1).equals(across)).choose(int(width > 2), 0))
            for edge in (column, column + 1)
        )
        fetch, fetch_count, fetch_base = lines.take()
        tile = whole._replace(
            v=whole.v + block.batches.word(batch * 3) + start * block.v_vector_stride,
            s=whole.s + block.batches.word(batch * 3 + 1),
            c=whole.c + block.batches.word(batch * 3 + 2),
            rows=block.rows + row * 16,
            row_count=(block.row_count - row).at_most(height),
            vectors=block.vectors + start * 16,
            lines=fetch,
            line_count=fetch_count,
            line_base=fetch_base,
            panel=whole.s
            + block.rows.word((row + height) * 2)
            + column * block.depth * block.panel_step,
            panel_step=block.panel_step,
        )
        used = end.at_most(block.vector_count) - start
        for count, micro in enumerate(micros, start=1):
            with code.when(used.equals(count)):
                code.call(micro, *tile)
