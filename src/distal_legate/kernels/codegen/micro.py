"""GETT's micro-kernel: one tile of the result, held in registers over a block's whole depth."""

from typing import Any, NamedTuple

from llvmlite import ir

from distal_legate.kernels.codegen.emitter import WORD, Emitter, Int, Variable
from distal_legate.kernels.codegen.vectors import Vectors
from distal_legate.kernels.processor import LINE, Processor
from distal_legate.kernels.records import STREAM_ALIGNMENT, GettBlock
from distal_legate.notation.dtypes import DType

_UNROLL = 4
_REGISTER_CLASSES = {"+sse2": "v", "+neon": "w"}


class Tile(NamedTuple):
    block: Any
    v: Any
    s: Any
    c: Any
    #: The tile's entries in the block's tables of rows and of vectors.
    rows: Any
    row_count: Any
    vectors: Any
    alpha: Any
    beta: Any
    prefetch_tile: Any
    stream: Any
    #: Lines of the next block, to fetch one for each step of the depth.
    lines: Any
    line_count: Any
    line_base: Any
    #: Where the next rows of packed S begin to be fetched, and by how much each step moves on.
    panel: Any
    panel_step: Any


def emit_micro(module: Any, dtype: DType, processor: Processor, width: int) -> Emitter:
    """A tile that is `width` vectors wide. Rows of S are broadcast from wherever they lie."""
    height = processor.tile[0]
    with Emitter(module, f"micro{width}", len(Tile._fields)) as code:
        tile = Tile(*code.arguments)
        block = tile.block.record(GettBlock)
        vectors = Vectors(code, dtype, processor.lanes(dtype))
        with code.when(tile.prefetch_tile.differs(0)), code.loop(0, tile.row_count) as row:
            start = tile.c + tile.rows.word(row * 2 + 1)
            for column in range(width):
                (start + tile.vectors.word(2 * column)).prefetch(level=2)
            (start + tile.vectors.word(2 * width - 2) + (vectors.bytes - 1)).prefetch(level=2)
        steps = block.depth - block.depth % _UNROLL
        fetching = (tile.line_count - tile.line_count % _UNROLL).at_most(steps)
        with code.loop(fetching, tile.line_count) as line:
            (tile.line_base + tile.lines.word(line)).prefetch(level=2)

        sums = [[Variable(code, vectors.zero) for _ in range(width)] for _ in range(height)]
        rows = [tile.s + tile.rows.word(2 * row) for row in range(height)]
        v, panel = Variable(code, tile.v), Variable(code, tile.panel)

        def multiply(k: Int) -> None:
            offset = block.depths.word(k)
            loaded = [vectors.load(v.get() + block.v_vector_stride * at) for at in range(width)]
            v.set(_opaque(v.get() + block.v_depth_stride))
            for part in range(vectors.parts):
                if part:
                    loaded = list(map(vectors.times_i, loaded))
                for start, totals in zip(rows, sums, strict=True):
                    scalar = vectors.broadcast_part(start + offset + part * vectors.part_bytes)
                    for total, vector in zip(totals, loaded, strict=True):
                        product = vectors.add_lanewise_product(total.get(), scalar, vector)
                        total.set(_pinned(code, processor, product))

        for fetches, first, last in ((True, 0, fetching), (False, fetching, steps)):
            with code.loop(first, last, _UNROLL) as k:
                panel.get().prefetch(level=2)
                panel.set(panel.get() + (tile.panel_step * _UNROLL).at_most(LINE))
                for step in range(_UNROLL):
                    if fetches:
                        (tile.line_base + tile.lines.word(k + step)).prefetch(level=2)
                    multiply(k + step)
        with code.loop(steps, block.depth) as k:
            multiply(k)
        _store(vectors, tile, [[total.get() for total in totals] for totals in sums])
    return code


def _opaque(value: Int) -> Int:
    """Left alone, LLVM gives each unrolled step's address a register, and runs out of them."""
    signature = ir.FunctionType(WORD, [WORD])
    code = value.code
    return Int(code, code.builder.asm(signature, "", "=r,0", [value.value], side_effect=False))


def _pinned(code: Emitter, processor: Processor, value: Any) -> Any:
    """`value`, computed just here. Left alone, LLVM loads all rows first and spills the tile."""
    classes = (
        kind for name, kind in _REGISTER_CLASSES.items() if name in processor.features.split(",")
    )
    if (kind := next(classes, None)) is None:
        return value
    signature = ir.FunctionType(value.type, [value.type])
    return code.builder.asm(signature, "", f"={kind},0,~{{memory}}", [value], side_effect=True)


def _store(vectors: Vectors, tile: Tile, sums: list[list[Any]]) -> None:
    code, height, width = vectors.code, len(sums), len(sums[0])
    is_plain = tile.row_count.equals(height) & tile.alpha.equals(0)
    for column in range(width):
        is_plain &= tile.vectors.word(2 * column + 1).equals(vectors.lanes)
    for plain in code.branches(is_plain):
        if plain:
            _store_whole(vectors, tile, sums)
        else:
            _store_any(vectors, tile, sums)


def _store_whole(vectors: Vectors, tile: Tile, sums: list[list[Any]]) -> None:
    code = vectors.code
    columns = [tile.c + tile.vectors.word(2 * column) for column in range(len(sums[0]))]

    def placed() -> list[tuple[Any, Int]]:
        starts = [tile.rows.word(2 * row + 1) for row in range(len(sums))]
        return [
            (total, column + start)
            for start, totals in zip(starts, sums, strict=True)
            for column, total in zip(columns, totals, strict=True)
        ]

    for adds in code.branches(tile.beta.differs(0)):
        if adds:
            for total, address in placed():
                vectors.update(total, address, tile.beta)
            continue
        for streams in code.branches(tile.stream.differs(0)):
            for total, address in placed():
                if streams:
                    vectors.stream(total, address, STREAM_ALIGNMENT)
                else:
                    vectors.store(total, address)


def _store_any(vectors: Vectors, tile: Tile, sums: list[list[Any]]) -> None:
    """Edges and scaled tiles go through the stack, which keeps the code short."""
    code, width = vectors.code, len(sums[0])
    stage = code.scratch(len(sums) * width * vectors.bytes)
    for at, total in enumerate(total for totals in sums for total in totals):
        vectors.store(total, stage + at * vectors.bytes)
    with code.loop(0, tile.row_count) as row, code.loop(0, width) as column:
        value = Variable(code, vectors.load(stage + (row * width + column) * vectors.bytes))
        with code.when(tile.alpha.differs(0)):
            value.set(vectors.scale(value.get(), tile.alpha))
        address = tile.c + tile.rows.word(row * 2 + 1) + tile.vectors.word(column * 2)
        mask = vectors.mask(tile.vectors.word(column * 2 + 1))
        for adds in code.branches(tile.beta.differs(0)):
            if adds:
                vectors.update(value.get(), address, tile.beta, mask)
                continue
            for streams in code.branches(tile.stream.differs(0)):
                if streams:
                    vectors.stream(value.get(), address, STREAM_ALIGNMENT)
                else:
                    vectors.store(value.get(), address, mask)
