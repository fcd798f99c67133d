"""Writes a text file a batch at a time. Each rank spells out its own entries."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TypeAlias

from distal_legate.io import blocks, frostt, matrix_market
from distal_legate.io.entries import LARGEST, nonzeros_of
from distal_legate.io.lines import BLOCK
from distal_legate.io.progress import progress
from distal_legate.io.text import wrapped
from distal_legate.io.together import closing_together, together
from distal_legate.runtime import collectives, exchange
from distal_legate.storage.sparse.entries import EntryList
from distal_legate.tensor.tensor import Tensor

#: Takes a batch, and a number that orders its run among those of all the ranks.
_Action: TypeAlias = Callable[[EntryList, int], object]

#: Entries that are spelled out at once.
_BATCH = 1 << 16
_PURPOSE = "writing a file"


def write(draft: Path, file: Path, kind: str, tensor: Tensor) -> None:
    """Fill `draft`, which is to become `file`. `kind` is "mtx" or "tns"."""
    is_array = kind == "mtx" and not tensor.format
    count, is_unsigned = _survey(tensor, is_array)
    shape, dtype, done = tensor.shape, tensor.dtype, 0
    spelling = (
        frostt.Spelling(shape, dtype, count)
        if kind == "tns"
        else matrix_market.Spelling(shape, dtype, None if is_array else count, is_unsigned)
    )
    with _runs_of(draft, file) as runs, progress(f"Writing {file.name}", count) as report:

        def add(batch: EntryList, place: int) -> None:
            nonlocal done
            runs.add(spelling.lines(batch), place)
            report(done := done + len(batch) * exchange.rank_count())

        with together():
            if exchange.rank() == 0:
                runs.add(spelling.heading, -1)
        _each_batch(tensor, is_array, add)


def _survey(tensor: Tensor, is_array: bool) -> tuple[int, bool]:
    """The number of entries, and whether a value is beyond the signed integers."""
    if (tensor.format or is_array) and tensor.dtype != "uint64":
        return tensor.size if is_array else tensor.nnz, False
    count, is_unsigned = 0, False

    def look(batch: EntryList, place: int) -> None:
        nonlocal count, is_unsigned
        count += len(batch)
        is_unsigned |= tensor.dtype == "uint64" and int(batch.values.max(initial=0)) > LARGEST

    _each_batch(tensor, is_array, look)
    counts, flags = zip(*collectives.all_gather(_PURPOSE, (count, is_unsigned)), strict=True)
    return sum(counts), any(flags)


def _each_batch(tensor: Tensor, is_array: bool, action: _Action) -> None:
    """An array's values go by columns, with no coordinates."""
    rank = exchange.rank()
    if tensor.format:
        with tensor.contents.pieces() as pieces, together():
            for piece in pieces:
                for batch in piece.batches(_BATCH):
                    action(batch, piece.start)
    elif is_array:
        boxes = [box[::-1] for box in blocks.in_c_order(tensor.shape[::-1], _BATCH)]
        blocks.each_dense(tensor, boxes, lambda x, _: action(EntryList([], x.ravel("F")), rank))
    else:
        boxes = blocks.in_c_order(tensor.shape, _BATCH)
        blocks.each_dense(tensor, boxes, lambda *block: action(nonzeros_of(*block), rank))


class _Runs:
    """One rank's runs of the text, end to end. Each is compressed by itself."""

    def __init__(self, file: Path, raw: IO[bytes]) -> None:
        self._file, self._raw, self._stream, self._open = file, raw, raw, ExitStack()
        self._places, self._starts = list[int](), list[int]()

    def add(self, text: bytes, place: int) -> None:
        if not self._places or (place != self._places[-1] and exchange.rank_count() > 1):
            self.close()
            self._places.append(place)
            self._starts.append(self._raw.tell())
            self._stream = self._open.enter_context(wrapped(self._file, self._raw, "wb"))
        self._stream.write(text)

    def close(self) -> None:
        self._open.close()

    def sizes(self) -> dict[int, int]:
        """By their places."""
        self.close()
        spans = pairwise([*self._starts, self._raw.tell()])
        return {place: hi - lo for place, (lo, hi) in zip(self._places, spans, strict=True)}


@contextmanager
def _runs_of(draft: Path, file: Path) -> Iterator[_Runs]:
    """A run's offset is known only at the end, so on several ranks it waits in a nameless file."""
    with closing_together() as stack:
        with together():
            raw = whole = stack.enter_context(draft.open("r+b"))
            if exchange.rank_count() > 1:
                raw = stack.enter_context(TemporaryFile(dir=draft.parent))  # noqa: SIM115
        stack.callback((runs := _Runs(file, raw)).close)
        yield runs
        with together():
            own = runs.sizes()
        sizes = {at: n for one in collectives.all_gather(_PURPOSE, own) for at, n in one.items()}
        with together():
            raw.seek(0)
            for place, size in own.items() if raw is not whole else ():
                whole.seek(sum(n for at, n in sizes.items() if at < place))
                for start in range(0, size, BLOCK):
                    whole.write(raw.read(min(BLOCK, size - start)))
            whole.flush()
            os.fsync(whole.fileno())
