"""Legate's wheels link the CUDA driver even to run on CPUs, and abort on one that is too old.

Where there is no usable driver, a stand-in that reports no device is loaded under its name. This
file imports nothing of the package.
"""

import ctypes
import os
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

STAND_IN = Path(__file__).parent.with_name("stand_in") / "libcuda.abi3.so"

_NAME = "libcuda.so.1"
#: What a wheel asks `cuGetProcAddress` for, by the suffix of the CUDA packages that it requires.
_NEEDED_VERSIONS = {"-cu13": 13000, "-cu12": 12090}


@cache
def load() -> ctypes.CDLL:
    """Load the real driver, or else the stand-in."""
    # Legate 26.1 links the CUDA runtime too, and does not say where its wheel is.
    if runtime := wheel_library("libcudart.so.12", "nvidia/cuda_runtime/lib"):
        ctypes.CDLL(runtime)
    if is_usable():
        return ctypes.CDLL(_NAME, ctypes.RTLD_GLOBAL)
    if is_blocked():
        raise RuntimeError(
            f"{complaint()} Another library has loaded this driver, so Legate would abort on it. "
            "To run on CPUs, call distal_legate.start() before importing that library."
        )
    return ctypes.CDLL(str(STAND_IN), ctypes.RTLD_GLOBAL)


def is_usable() -> bool:
    """Whether there is a driver that Legate can use. Asking does not load the stand-in."""
    return _version() is not None and complaint() is None


@cache
def is_blocked() -> bool:
    """Whether a driver that is too old has been loaded already, and so has the name."""
    if complaint() is None:
        return False
    try:
        ctypes.CDLL(_NAME, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


@cache
def complaint() -> str | None:
    """What to tell the user, if the installed driver is too old."""
    version = _version()
    if not version or version >= (needed := _needed_version()):
        return None
    advice = f"To use GPUs, install an NVIDIA driver for CUDA {_text(needed)} or later"
    if _NEEDED_VERSIONS["-cu12"] <= version:
        advice += ", or distal_legate's gpu extra, whose Legate is built for CUDA 12"
    return f"The driver is for CUDA {_text(version)}, which is too old for this Legate. {advice}."


def wheel_library(name: str, directory: str) -> str | None:
    """The path of a library that a wheel put in `directory`, relative to site-packages.

    The loader does not look there. A copy on `LD_LIBRARY_PATH` is the user's choice, and wins.
    """
    places = [Path(place) for place in os.environ.get("LD_LIBRARY_PATH", "").split(":") if place]
    places += [Path(site, directory) for site in sys.path if site.endswith("-packages")]
    return next(filter(os.path.exists, (str(place / name) for place in places)), None)


@cache
def _version() -> int | None:
    """None without a driver, and 0 if it does not say. It is unloaded again, to free its name."""
    loader, version = ctypes.CDLL(None), ctypes.c_int()
    loader.dlopen.restype = ctypes.c_void_p
    if not (handle := loader.dlopen(_NAME.encode(), os.RTLD_LAZY)):
        return None
    if ask := getattr(ctypes.CDLL(_NAME, handle=handle), "cuDriverGetVersion", None):
        ask(ctypes.byref(version))
    loader.dlclose(ctypes.c_void_p(handle))
    return version.value


def _needed_version() -> int:
    wheels = (
        one for name in ("legate", "legate-cu12") for one in metadata.distributions(name=name)
    )
    required = " ".join(line for wheel in wheels for line in wheel.requires or ())
    return next((needed for suffix, needed in _NEEDED_VERSIONS.items() if suffix in required), 0)


def _text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
