"""Opens the files of the text formats, gzipped or not. Every fault names its file."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from distal_legate.io.progress import progress

#: Higher levels take several times as long on digits, and save a few percent.
_COMPRESSION = 4


def is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


@contextmanager
def reading(file: Path) -> Iterator[TextIO]:
    """The text of a file, with any line ends. The block's faults name the file."""
    with file.open("rb") as raw, progress(f"Reading {file.name}", file.stat().st_size) as report:
        source = gzip.GzipFile(fileobj=raw) if is_gzipped(file) else raw
        # Old files have names in other encodings in their comments.
        with naming(file), _Reporting(source, encoding="utf-8-sig", errors="replace") as stream:
            stream.after_read = lambda: report(raw.tell())
            yield stream


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """A fault of the contents leaves the block as a `ValueError` with the file's name."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot read {file}: {error}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        fault = "truncated" if isinstance(error, EOFError) else "damaged, or not gzipped"
        raise ValueError(f"Cannot read {file}: it is {fault} ({error}).") from None


def save(pieces: Iterable[tuple[bytes, float]], draft: Path, file: Path) -> None:
    """Write the pieces to `draft`, which is to become `file`."""
    with draft.open("wb") as raw, progress(f"Writing {file.name}", 1) as report:
        # With no name and no time in it, the same tensor gives the same bytes.
        packed = gzip.GzipFile("", "wb", _COMPRESSION, raw, mtime=0) if is_gzipped(file) else None
        with packed or nullcontext(raw) as stream:
            for piece, done in pieces:
                stream.write(piece)
                report(done)
        raw.flush()
        os.fsync(raw.fileno())


class _Reporting(io.TextIOWrapper):
    after_read: Callable[[], None]

    def read(self, size: int | None = -1, /) -> str:
        text = super().read(size)
        self.after_read()
        return text
