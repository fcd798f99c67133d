"""Makes a fault that one rank meets in a file the same exception on every rank."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from distal_legate.runtime import agreement, collectives, exchange


@contextmanager
def together() -> Iterator[None]:
    """All ranks raise the error of the first that has one. The block must not wait for another."""
    try:
        yield
    except Exception as error:
        _raise_first(error)
        raise
    _raise_first(None)


@contextmanager
def closing_together() -> Iterator[ExitStack]:
    """For files that stay open across several `together` blocks."""
    stack = ExitStack()
    try:
        yield stack
    except BaseException:
        with suppress(OSError):  # a full disk fails again, and would hide the error that all share
            stack.close()
        raise
    with together():
        stack.close()


def agreed_size(file: Path) -> int:
    """Raises unless all ranks have the same file. Only copies are compared byte by byte."""
    with together():
        status = file.stat()
    own = str(file), status.st_size, status.st_mtime_ns
    if len(set(collectives.all_gather("reading a file", own))) > 1:
        with together(), file.open("rb") as raw:
            digest = hashlib.file_digest(raw, "sha256").digest()
        agreement.check_same(f"The file {file}", digest)
    return status.st_size


def _raise_first(own: Exception | None) -> None:
    errors = collectives.all_gather("using a file", own and _portable(own))
    first = next((rank for rank, error in enumerate(errors) if error), None)
    if first is not None and (first != exchange.rank() or type(own) is not type(errors[first])):
        raise errors[first] from own


def _portable(error: Exception) -> Exception:
    """A library's own exceptions may not survive pickling."""
    if type(error).__module__ == "builtins" or exchange.rank_count() == 1:
        return error
    kinds = (kind for kind in (OSError, ValueError, MemoryError) if isinstance(error, kind))
    return next(kinds, RuntimeError)(str(error))
