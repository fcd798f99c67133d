"""GETT's micro-kernel: each tile of the result is held in registers over a block's whole depth."""

from typing import Any, NamedTuple

from llvmlite import ir

from distal_legate.leaves.dense.records import STREAM_ALIGNMENT, GettBlock
from distal_legate.leaves.llvm.emitter import WORD, Emitter, InMemory, Int, Variable
from distal_legate.leaves.llvm.processor import LINE, Processor
from distal_legate.leaves.llvm.vectors import Vectors
from distal_legate.notation.dtypes import DType

_UNROLL = 4
_REGISTER_CLASSES = {"+sse2": "v", "+neon": "w"}


class Tiles(NamedTuple):
    """Neighbouring tiles, along a block's vectors or down its rows."""

    block: Any
    v: Any
    s: Any
    c: Any
    #: The first tile's entries in the block's tables of rows and of vectors.
    rows: Any
    vectors: Any
    #: From its first row to the end of the block.
    row_count: Any
    tile_count: Any
    goes_down: Any
    alpha: Any
    beta: Any
    prefetch_tile: Any
    stream: Any
    #: Lines of another block, and how many each tile fetches.
    lines: Any
    line_count: Any
    line_base: Any
    #: How far into the next rows of packed S the first tile begins to fetch.
    panel: Any


def emit_micro(module: Any, dtype: DType, processor: Processor, width: int) -> Emitter:
    """Takes `Tiles` that are `width` vectors wide, and moves the record on from one to the next.

    Rows of S are broadcast from wherever they lie.
    """
    height = processor.tile[0]
    with Emitter(module, f"micro{width}", 1) as code:
        tile, vectors = (
            InMemory(code.arguments[0], Tiles),
            Vectors(code, dtype, processor.lanes(dtype)),
        )
        with code.repeat() as go_on:
            _prefetch_result(vectors, tile, height, width)
            _store(vectors, tile, _sums(vectors, processor, tile, width))
            tile.set(tile_count=tile.tile_count - 1, lines=tile.lines + tile.line_count * 8)
            go_on(tile.tile_count > 0)
            for goes_down in code.branches(tile.goes_down.differs(0)):
                if goes_down:
                    tile.set(rows=tile.rows + height * 16, row_count=tile.row_count - height)
                    continue
                block = InMemory(tile.block, GettBlock)
                tile.set(
                    v=tile.v + block.v_vector_stride * width,
                    vectors=tile.vectors + width * 16,
                    panel=tile.panel + block.depth * block.panel_step,
                )
    return code


def _prefetch_result(vectors: Vectors, tile: InMemory, height: int, width: int) -> None:
    code = vectors.code
    with (
        code.when(tile.prefetch_tile.differs(0)),
        code.loop(0, tile.row_count.at_most(height)) as row,
    ):
        start = tile.c + tile.rows.word(row * 2 + 1)
        for column in range(width):
            (start + tile.vectors.word(2 * column)).prefetch(level=2)
        (start + tile.vectors.word(2 * width - 2) + (vectors.bytes - 1)).prefetch(level=2)


def _sums(vectors: Vectors, processor: Processor, tile: InMemory, width: int) -> list[list[Any]]:
    """The lines are spread over the depth: one for each step at first, and then for each trip."""
    code, height, block = vectors.code, processor.tile[0], tile.block.record(GettBlock)
    sums = [[Variable(code, vectors.zero) for _ in range(width)] for _ in range(height)]
    rows = [tile.s + tile.rows.word(2 * row) for row in range(height)]
    v, line = Variable(code, tile.v), Variable(code, tile.lines)
    panel = Variable(code, tile.s + tile.rows.word(2 * height) + tile.panel)
    panel_step = (block.panel_step * _UNROLL).at_most(LINE)

    def multiply(v_at: Int, offset: Int) -> None:
        loaded = [vectors.load(v_at + block.v_vector_stride * at) for at in range(width)]
        for part in range(vectors.parts):
            if part:
                loaded = list(map(vectors.times_i, loaded))
            for start, totals in zip(rows, sums, strict=True):
                scalar = vectors.broadcast_part(start + offset + part * vectors.part_bytes)
                for total, vector in zip(totals, loaded, strict=True):
                    product = vectors.add_lanewise_product(total.get(), scalar, vector)
                    total.set(_pinned(code, processor, product))

    def step_by_table(k: Int) -> None:
        multiply(v.get(), block.depths.word(k))
        v.set(_opaque(v.get() + block.v_depth_stride))

    def fetch_line() -> None:
        (tile.line_base + line.get().word()).prefetch(level=2)
        line.set(line.get() + 8)

    def fetch_panel() -> None:
        panel.get().prefetch(level=2)
        panel.set(panel.get() + panel_step)

    trips = block.depth // _UNROLL
    dense = ((tile.line_count - trips).at_least(0) // (_UNROLL - 1)).at_most(trips)
    with code.loop(trips + dense * (_UNROLL - 1), tile.line_count):
        fetch_line()
    done, unrolled = Variable(code, dense * _UNROLL), trips * _UNROLL
    with code.loop(0, done.get(), _UNROLL) as k:
        fetch_panel()
        for step in range(_UNROLL):
            fetch_line()
            step_by_table(k + step)
    # The usual layouts need no table, and a fifth fewer instructions.
    for stride in (vectors.item, vectors.bytes) if width == processor.tile[1] else ():
        with code.when(block.s_depth_stride.equals(stride)):
            with code.loop(done.get() * stride, unrolled * stride, _UNROLL * stride) as offset:
                fetch_panel()
                fetch_line()
                for step in range(_UNROLL):
                    multiply(v.get() + step * vectors.bytes, _opaque(offset) + step * stride)
                v.set(_opaque(v.get() + _UNROLL * vectors.bytes))
            done.set(unrolled)
    with code.loop(done.get(), unrolled, _UNROLL) as k:
        fetch_panel()
        fetch_line()
        for step in range(_UNROLL):
            step_by_table(k + step)
    with code.loop(unrolled, block.depth) as k:
        step_by_table(k)
    return [[total.get() for total in totals] for totals in sums]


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


def _store(vectors: Vectors, tile: InMemory, sums: list[list[Any]]) -> None:
    code, height, width = vectors.code, len(sums), len(sums[0])
    is_plain = (tile.row_count > height - 1) & tile.alpha.equals(0)
    for column in range(width):
        is_plain &= tile.vectors.word(2 * column + 1).equals(vectors.lanes)
    for plain in code.branches(is_plain):
        if plain:
            _store_whole(vectors, tile, sums)
        else:
            _store_any(vectors, tile, sums)


def _store_whole(vectors: Vectors, tile: InMemory, sums: list[list[Any]]) -> None:
    code = vectors.code
    columns = [tile.c + tile.vectors.word(2 * column) for column in range(len(sums[0]))]

    def placed() -> list[tuple[Any, Int]]:
        starts = [tile.rows.word(2 * row + 1) for row in range(len(sums))]
        return [
            (total, column + start)
            for start, totals in zip(starts, sums, strict=True)
            for column, total in zip(columns, totals, strict=True)
        ]

    for adds in code.branches((beta := tile.beta).differs(0)):
        if adds:
            for total, address in placed():
                vectors.update(total, address, beta)
            continue
        for streams in code.branches(tile.stream.differs(0)):
            for total, address in placed():
                if streams:
                    vectors.stream(total, address, STREAM_ALIGNMENT)
                else:
                    vectors.store(total, address)


def _store_any(vectors: Vectors, tile: InMemory, sums: list[list[Any]]) -> None:
    """Edges and scaled tiles go through the stack, which keeps the code short."""
    code, width = vectors.code, len(sums[0])
    stage = code.scratch(len(sums) * width * vectors.bytes)
    for at, total in enumerate(total for totals in sums for total in totals):
        vectors.store(total, stage + at * vectors.bytes)
    with code.loop(0, tile.row_count.at_most(len(sums))) as row, code.loop(0, width) as column:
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
