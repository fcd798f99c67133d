"""Realm's network poller never blocks. It takes a core, which halves the speed of a point there.

A preloaded library makes it give way. As a script, this file runs Python on its arguments with
the library preloaded, before any slow import.
"""

import os
import sys
from pathlib import Path
from typing import NoReturn

_LIBRARY = Path(__file__).parent.with_name("stand_in") / "polling.abi3.so"
#: `LD_PRELOAD` cannot hold a path with a space or a colon, so the library is named by descriptor.
_DESCRIPTORS = "/proc/self/fd/"


def restart_with_gentle_polling() -> None:
    """Run this command again with the library preloaded, unless this is that second run."""
    first, _, others = os.environ.get("LD_PRELOAD", "").partition(" ")
    if not first.startswith(_DESCRIPTORS):
        _become_python(sys.orig_argv[1:])
    os.environ["LD_PRELOAD"] = others  # children have no such descriptor


def _become_python(arguments: list[str]) -> NoReturn:
    descriptor = os.open(_LIBRARY, os.O_RDONLY)
    os.set_inheritable(descriptor, True)
    preloaded = f"{_DESCRIPTORS}{descriptor} {os.environ.get('LD_PRELOAD', '')}"
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | {"LD_PRELOAD": preloaded})


if __name__ == "__main__":
    _become_python(sys.argv[1:])
