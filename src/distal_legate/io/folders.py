"""A folder is written under another name and then takes the old one's place, in one step.

A draft is a hidden folder beside the old one. It has the `new` folder, and a `lock` that its writer
holds, by which the next writer knows the draft of one that was killed.
"""

import ctypes
import errno
import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from distal_legate.io.together import together
from distal_legate.runtime import agreement, exchange, execution

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def draft_of(folder: Path, check_replaceable: Callable[[Path], None]) -> Iterator[Path]:
    """An empty folder, the same on all ranks, that replaces `folder` if the block ends well."""
    folder = folder.resolve()
    agreement.check_same(f"The path {folder}", str(folder))
    number = execution.gather(secrets.randbits(62))[0]
    draft, is_first = folder.with_name(f".{folder.name}.{number:016x}.partial"), not exchange.rank()
    with ExitStack() as stack:
        with together():
            if is_first:
                if not folder.parent.is_dir():
                    raise FileNotFoundError(f"{folder} cannot be written: check its folder.")
                _discard_abandoned(folder)
                check_replaceable(folder)
                # The draft would get its mode, and then could be neither moved nor deleted.
                if folder.exists() and not os.access(folder, os.W_OK):
                    raise PermissionError(f"{folder} is read-only, and cannot be replaced.")
                stack.enter_context(_begun(draft, folder))
        with together():
            if not (draft / "new").is_dir():
                raise FileNotFoundError(f"Not all ranks see the same folder {folder.parent}.")
        yield draft / "new"
        with together():
            if is_first:
                check_replaceable(folder)
                _commit(draft, folder)
                stack.close()


def current(folder: Path) -> Path:
    """The folder, or where it lies if a writer was killed between two renames."""
    if folder.exists():
        return folder
    return next((x / "old" for x in _drafts(folder.resolve()) if _is_halfway(x)), folder)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems do this for files alone
            raise
    finally:
        os.close(descriptor)


@contextmanager
def _begun(draft: Path, folder: Path) -> Iterator[None]:
    draft.mkdir(0o700)  # the old folder may be private
    try:
        with (draft / "lock").open("w") as lock:
            with suppress(OSError):  # where there are no locks, no draft counts as abandoned
                fcntl.flock(lock, fcntl.LOCK_EX)
            (draft / "new").mkdir()
            yield
    finally:
        _discard(draft, folder)


def _commit(draft: Path, folder: Path) -> None:
    new = draft / "new"
    if not (draft / "lock").exists():
        raise FileNotFoundError(f"The draft of {folder} was deleted while it was being written.")
    for inner, _, names in os.walk(new):
        for name in (".", *(name for name in names if name.startswith("."))):
            sync(Path(inner, name))
    if not folder.exists():
        new.rename(folder)
    else:
        shutil.copymode(folder, new)
        if not _exchange(new, folder):
            folder.rename(draft / "old")
            new.rename(folder)
    sync(folder.parent)


def _exchange(one: Path, other: Path) -> bool:
    """Whether the file system could swap them in one step. NFS and Lustre cannot."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = _AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE
    return rename is not None and rename(*arguments) == 0


def _drafts(folder: Path) -> list[Path]:
    return sorted(folder.parent.glob(f".{glob.escape(folder.name)}.{'[0-9a-f]' * 16}.partial"))


def _is_halfway(draft: Path) -> bool:
    return (draft / "old").exists() and (draft / "new").exists()


def _discard_abandoned(folder: Path) -> None:
    if (old := current(folder)) != folder:  # even where no lock can show that it is abandoned
        old.rename(folder)
    for draft in _drafts(folder):
        with suppress(OSError):
            # The lock is made first and deleted first, so this one's removal was cut short.
            if any(draft.iterdir()) and not (draft / "lock").exists():
                _discard(draft, folder)
                continue
            with (draft / "lock").open("r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _discard(draft, folder)


def _discard(draft: Path, folder: Path) -> None:
    if _is_halfway(draft) and not folder.exists():
        (draft / "old").rename(folder)
    (draft / "lock").unlink(missing_ok=True)
    shutil.rmtree(draft, ignore_errors=True)
