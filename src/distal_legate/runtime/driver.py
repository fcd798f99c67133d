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
    # Legate 26.1 links the CUDA runtime too, and does not say where its wheel is.
    if runtime := wheel_library("libcudart.so.12", "nvidia/cuda_runtime/lib"):
        ctypes.CDLL(runtime)
    try:
        return ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        return ctypes.CDLL(str(STAND_IN), ctypes.RTLD_GLOBAL)


@cache
def is_installed() -> bool:
    """Whether there is a driver. Asking does not load the stand-in."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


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


def device_memory(number: int) -> tuple[int, int]:
    """The free and the total bytes of one of the GPUs that `device_count` has counted."""
    driver, device, context = load(), ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()

    def call(name: str, *arguments: object) -> None:
        if (status := getattr(driver, name)(*arguments)) != _SUCCESS:
            raise RuntimeError(
                f"GPU {number} cannot be used: {name} gave CUDA error {status}. "
                'To run on CPUs alone, set LEGATE_CONFIG="--gpus 0".'
            )

    call("cuDeviceGet", ctypes.byref(device), number)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxPushCurrent_v2", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    call("cuCtxPopCurrent_v2", ctypes.byref(context))
    call("cuDevicePrimaryCtxRelease_v2", device)
    return free.value, total.value


def wheel_library(name: str, directory: str) -> str | None:
    """The path of a library that a wheel put in `directory`, relative to site-packages.

    The loader does not look there. A copy on `LD_LIBRARY_PATH` is the user's choice, and wins.
    """
    places = [Path(place) for place in os.environ.get("LD_LIBRARY_PATH", "").split(":") if place]
    places += [Path(site, directory) for site in sys.path if site.endswith("-packages")]
    return next(filter(os.path.exists, (str(place / name) for place in places)), None)
