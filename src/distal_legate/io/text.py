"""Opens the files of the text formats, compressed or not."""

import bz2
import gzip
import lzma
import math
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, Literal

from distal_legate.io import frostt, matrix_market
from distal_legate.io.entries import Entries
from distal_legate.io.heading import Heading
from distal_legate.io.lines import LineError, line_number
from distal_legate.io.progress import progress
from distal_legate.io.table import Census
from distal_legate.io.together import agreed_size, together
from distal_legate.runtime import collectives, exchange, pool
from distal_legate.runtime.sparse.contents import even_share

_PURPOSE = "reading a file"
_XZ_PRESETS = {"rb": None, "wb": 1}
#: How a file of each suffix is wrapped. Higher levels take several times as long on digits, and
#: save a few percent. With no name and no time in it, the same tensor gives the same bytes.
COMPRESSIONS: dict[str, Callable[[IO[bytes], Literal["rb", "wb"]], Any]] = {
    ".gz": lambda raw, mode: gzip.GzipFile("", mode, 4, raw, mtime=0),
    ".bz2": bz2.BZ2File,
    ".xz": lambda raw, mode: lzma.LZMAFile(raw, mode, preset=_XZ_PRESETS[mode]),  # noqa: SIM115
}


def read(file: Path, kind: str, shape: tuple[int, ...] | None = None) -> Entries:
    """This rank's share of a file: the lines in a range of its bytes. `kind` is "mtx" or "tns"."""
    size = agreed_size(file)
    pool.make_way(size // exchange.rank_count())
    with (
        together(),
        file.open("rb") as raw,
        reading(file, raw) as stream,
        progress(f"Reading {file.name}", size) as report,
    ):
        header = header_of(stream, kind, shape)
        part = header.table.read(stream, *_own_range(stream), lambda: report(raw.tell()))
    whole = Census.of_all(collectives.all_gather(_PURPOSE, part.census))
    with file.open("rb") as raw, reading(file, raw):
        return header.contents(part, whole)


def header_of(
    stream: IO[bytes], kind: str, shape: tuple[int, ...] | None
) -> frostt.Header | matrix_market.Header:
    """Its `table` reads any range of the file, and its `contents` gives that part its meaning."""
    heading = Heading(stream)
    if kind == "mtx" or matrix_market.has_banner(heading):
        return matrix_market.Header(heading, shape)
    return frostt.Header(heading, shape)


@contextmanager
def reading(file: Path, raw: IO[bytes]) -> Iterator[IO[bytes]]:
    """The plain bytes of an open file. Faults of the contents leave as `ValueError`."""
    with wrapped(file, raw, "rb") as stream:
        try:
            yield stream
        except LineError as error:
            raise ValueError(f"line {line_number(stream, error.offset)} {error.fault}") from None
        except EOFError as error:
            raise ValueError(f"it is truncated ({error}).") from None
        except (OSError, zlib.error, lzma.LZMAError) as error:
            if stream is raw or getattr(error, "errno", None):
                raise
            method = "gzipped" if file.suffix.lower() == ".gz" else f"compressed as {file.suffix}"
            raise ValueError(f"it is damaged, or not {method} ({error}).") from None


def wrapped(file: Path, raw: IO[bytes], mode: Literal["rb", "wb"]) -> Any:
    """A context for the plain bytes of `raw`, which is compressed as the file's name says."""
    wrap = COMPRESSIONS.get(file.suffix.lower())
    return wrap(raw, mode) if wrap else nullcontext(raw)


def _own_range(stream: IO[bytes]) -> tuple[int, float]:
    """To find its end, a compressed stream is read through."""
    if exchange.rank_count() == 1:
        return 0, math.inf
    own = even_share(stream.seek(0, os.SEEK_END))
    return own.start, own.stop
