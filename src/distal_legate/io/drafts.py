"""A file is written under another name and then renamed, so a failure leaves the old one whole."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distal_legate.io.together import together
from distal_legate.runtime import agreement, exchange, execution


@contextmanager
def draft_of(file: Path) -> Iterator[Path]:
    """An empty file, the same on all ranks, that replaces `file` if the block ends well."""
    file = file.resolve()
    agreement.check_same(f"The path {file}", str(file))
    draft = file.with_name(f".{execution.gather(secrets.randbits(62))[0]:x}.partial")

    try:
        with together():
            if not file.parent.is_dir() or file.is_dir():
                raise FileNotFoundError(f"{file} is not a place for a file: check its folder.")
            if exchange.rank() == 0:
                draft.touch(0o600 if file.exists() else 0o666)  # the old file may be private
        yield draft
        with together():
            if exchange.rank() == 0:
                if file.exists():
                    shutil.copymode(file, draft)
                draft.replace(file)
    finally:
        if file.parent.is_dir():
            draft.unlink(missing_ok=True)
