"""A disposable cache on disk. Whatever goes wrong with it costs only a recompilation."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_DIGEST = hashlib.sha256().digest_size


def load(key: str) -> bytes | None:
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST:]
    return content if stored[:_DIGEST] == _seal(key, content) else None


def save(key: str, content: bytes) -> None:
    """Readers see the whole entry or none of it, even if this process is killed."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "entry")
            draft.write_bytes(_seal(key, content) + content)
            draft.replace(path)


def _path(key: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    folder = os.environ.get("DISTAL_CACHE_DIR") or base / "distal_legate"
    return Path(folder, hashlib.sha256(key.encode()).hexdigest())


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
