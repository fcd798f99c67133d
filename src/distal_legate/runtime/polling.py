"""Keeps a rank's network poller from taking a core, which halves the speed of a point there."""

import os
import sys
from pathlib import Path

_LIBRARY = Path(__file__).with_name("stand_in") / "polling.abi3.so"
#: `LD_PRELOAD` cannot hold a path with a space or a colon, so the library is named by descriptor.
_DESCRIPTORS = "/proc/self/fd/"


def restart_with_gentle_polling() -> None:
    """Run this command again with the library preloaded, unless this is that second run."""
    first, _, others = (preloaded := os.environ.get("LD_PRELOAD", "")).partition(" ")
    if first.startswith(_DESCRIPTORS):
        os.environ["LD_PRELOAD"] = others  # children have no such descriptor
        return
    descriptor = os.open(_LIBRARY, os.O_RDONLY)
    os.set_inheritable(descriptor, True)
    environment = os.environ | {"LD_PRELOAD": f"{_DESCRIPTORS}{descriptor} {preloaded}"}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
