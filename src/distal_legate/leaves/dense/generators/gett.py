"""GETT's loops: over blocks, packing what changes for the next, and over each block's tiles."""

from typing import Any, NamedTuple

from llvmlite import ir

from distal_legate.leaves.dense.generators.copy import emit_copy
from distal_legate.leaves.dense.generators.micro import Tiles, emit_micro
from distal_legate.leaves.dense.generators.transfers import Transfers
from distal_legate.leaves.dense.records import BlockLoop, Call, GettBlock, GettRecord
from distal_legate.leaves.llvm.emitter import Emitter, InMemory, Int, Variable
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType


class _Position(NamedTuple):
    v: Int
    s: Int
    c: Int
    block: Int
    #: Nonzero unless this is the first block of the sum.
    depth: Int


class _Buffers:
    """A tensor's two buffers, which take turns."""

    def __init__(self, workspace: Int, first: Int, second: Int) -> None:
        self._sum = workspace * 2 + first + second
        self._current = Variable(workspace.code, workspace + first)

    @property
    def current(self) -> Int:
        address: Int = self._current.get()
        return address

    def turn(self) -> Int:
        self._current.set(self._sum - self.current)
        return self.current


def build(dtype: DType, processor: Processor) -> Any:
    module = ir.Module()
    copy = emit_copy(module, dtype, processor)
    micros = [emit_micro(module, dtype, processor, n + 1) for n in range(processor.tile[1])]
    with Emitter(module, "entry", 1) as code:
        call = code.arguments[0].record(Call)
        c, v, s = (code.arguments[0].word(len(call) + at) for at in range(3))
        record = call.record.record(GettRecord)
        packed, buffered = record.packs_s.differs(0), record.buffers_c.differs(0)
        v_buffers = _Buffers(call.workspace, record.v_buffer, record.other_v_buffer)
        s_buffers = _Buffers(call.workspace, record.s_buffer, record.other_s_buffer)
        c_buffers = _Buffers(call.workspace, record.c_buffer, record.other_c_buffer)
        transfers = Transfers(code, copy, most=3)
        tiles = InMemory(code.scratch(8 * len(Tiles._fields)), Tiles)
        tiles.set(alpha=call.alpha, prefetch_tile=record.prefetch_tile, stream=record.stream)

        first = _locate(record, code.constant(0), v, s, c)
        block = first.block.record(GettBlock)
        transfers.add(block.v, first.v, first.v, v_buffers.current)
        transfers.add(block.s, first.s, first.s, s_buffers.current)
        transfers.finish()
        position = [Variable(code, word) for word in first]
        last_c, unpack_beta = Variable(code, 0), Variable(code, 0)
        with code.loop(0, record.block_count) as number:
            here = _Position(*(word.get() for word in position))
            ahead = _locate(record, number + 1, v, s, c)
            block, following = here.block.record(GettBlock), ahead.block.record(GettBlock)
            goes_on = number + 1 < record.block_count
            beta = here.depth.equals(0).choose(call.beta, call.one)
            enters, leaves = here.c.differs(last_c.get()), ahead.c.differs(here.c) | ~goes_on
            unpack_beta.set(enters.choose(beta, unpack_beta.get()))
            starts = (
                v_buffers.current,
                packed.choose(s_buffers.current, here.s),
                buffered.choose(c_buffers.current, here.c),
            )
            tiles.set(
                block=here.block,
                beta=buffered.choose(enters.choose(0, call.one), beta),
            )
            with code.when(goes_on & (ahead.v.differs(here.v) | following.v.differs(block.v))):
                transfers.add(following.v, ahead.v, ahead.v, v_buffers.turn())
            with code.when(goes_on & (ahead.s.differs(here.s) | following.s.differs(block.s))):
                transfers.add(following.s, ahead.s, ahead.s, s_buffers.turn())
            with code.when(goes_on & leaves & ~buffered):
                transfers.add(following.c, ahead.c, ahead.c, ahead.c)
            _tiles(micros, processor, record, tiles, starts, transfers)
            transfers.finish()
            with code.when(buffered & leaves):
                transfers.add(block.c, here.c, starts[2], here.c, unpack_beta.get())
                with code.when(c_buffers.turn().equals(starts[2]) | ~goes_on):
                    transfers.finish()
            last_c.set(here.c)
            for word, value in zip(position, ahead, strict=True):
                word.set(value)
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
    tiles: InMemory,
    starts: tuple[Int, Int, Int],
    transfers: Transfers,
) -> None:
    code, (height, width) = tiles.block.code, processor.tile
    block = tiles.block.record(GettBlock)
    down = (block.row_count + (height - 1)) // height
    across = (block.vector_count + (width - 1)) // width
    transfers.spread_over(block.batch_count * down * across)
    goes_down = record.rows_inside.differs(0) | across.equals(1)
    # A last tile of one vector would be slow, so the one before it gives up a vector.
    narrowed = ((block.vector_count % width).equals(1) & (across > 1)).choose(int(width > 2), 0)
    full = block.vector_count // width - narrowed
    with (
        code.loop(0, block.batch_count) as batch,
        code.loop(0, goes_down.choose(across, down)) as outer,
    ):
        done = Variable(code, 0)
        with code.repeat() as go_on:
            inner = done.get()
            go_on(inner < goes_down.choose(down, across))
            row, column = goes_down.choose(inner, outer) * height, goes_down.choose(outer, inner)
            start, end = (
                edge * width - (edge + 1).equals(across).choose(narrowed, 0)
                for edge in (column, column + 1)
            )
            alike = goes_down.choose(down - inner, (full - inner).at_least(1))
            count, lines, line_count, line_base = transfers.next_lines(alike)
            tiles.set(
                v=starts[0] + block.batches.word(batch * 3) + start * block.v_vector_stride,
                s=starts[1] + block.batches.word(batch * 3 + 1),
                c=starts[2] + block.batches.word(batch * 3 + 2),
                rows=block.rows + row * 16,
                vectors=block.vectors + start * 16,
                row_count=block.row_count - row,
                tile_count=count,
                goes_down=goes_down.choose(1, 0),
                # With no lines to fetch, the tiles fetch from S, which costs less than a test.
                lines=(line_count > 0).choose(lines, block.depths),
                line_count=line_count,
                line_base=(line_count > 0).choose(line_base, starts[1]),
                panel=column * block.depth * block.panel_step,
            )
            used = end.at_most(block.vector_count) - start
            for vectors, micro in enumerate(micros, start=1):
                with code.when(used.equals(vectors)):
                    code.call(micro, tiles.address)
            transfers.copy_arrived()
            done.set(inner + count)
