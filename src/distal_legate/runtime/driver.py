"""The CUDA driver and other libraries that Legate's wheels link, even to run on CPUs alone."""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

STAND_IN = Path(__file__).with_name("stand_in") / "libcuda.abi3.so"

_SUCCESS = 0
_STUB_LIBRARY = 34


@cache
def load() -> ctypes.CDLL:
    """Load the real driver, or else the stand-in, which answers to the same SONAME."""
    preload("libcudart.so.12", "nvidia/cuda_runtime/lib")  # Legate 26.1 links it, with no path
    try:
        return ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        return ctypes.CDLL(str(STAND_IN), ctypes.RTLD_GLOBAL)


def device_count() -> int:
    """The number of GPUs that this process can use."""
    driver = load()
    status = driver.cuInit(0)
    if status == _STUB_LIBRARY:
        raise RuntimeError(
            "libcuda.so.1 is the CUDA toolkit's link stub, on which Legate aborts. "
            "Take the toolkit's stubs directory off LD_LIBRARY_PATH."
        )
    count = ctypes.c_int(0)
    if status == _SUCCESS:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def preload(library: str, directory: str) -> bool:
    """Load a library that a wheel put in `directory`, which is relative to site-packages.

    The loader does not look there. A copy on `LD_LIBRARY_PATH` is the user's choice, and wins.
    """
    chosen = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    candidates = [Path(place, library) for place in chosen]
    candidates += [Path(site, directory, library) for site in sys.path if site.endswith("-packages")]
    found = next(filter(os.path.exists, candidates), None)
    if found:
        ctypes.CDLL(str(found), ctypes.RTLD_GLOBAL)
    return found is not None
