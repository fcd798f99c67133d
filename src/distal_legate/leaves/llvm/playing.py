"""Runs recorded work on NumPy arrays, and records it the first time that it meets their layout."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

from distal_legate.leaves.dense.records import STREAM_ALIGNMENT, address
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.tape import Recorder, Tape, argument
from distal_legate.notation.dtypes import Array, DType

Layout = tuple[tuple[int, ...], tuple[int, ...], DType]


def play(
    record: Callable[..., None],
    arrays: Sequence[Array],
    settings: tuple[Hashable, ...],
    *,
    is_kept: bool = True,
) -> None:
    """What `record(recorder, stand_ins, may_stream, *settings)` records. The result comes first."""
    addresses = [address(array) for array in arrays]
    layouts = tuple([(array.shape, array.strides, array.dtype) for array in arrays])
    find = tape_of if is_kept else tape_of.__wrapped__
    find(record, layouts, addresses[0] % STREAM_ALIGNMENT == 0, settings).play(addresses)


@lru_cache(maxsize=512)
def tape_of(
    record: Callable[..., None],
    layouts: tuple[Layout, ...],
    may_stream: bool,
    settings: tuple[Hashable, ...],
) -> Tape:
    tape = Recorder()
    arrays = [Located(argument(number), *layout) for number, layout in enumerate(layouts)]
    record(tape, arrays, may_stream, *settings)
    return tape.finish()
