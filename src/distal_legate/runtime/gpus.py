"""Refuses what the GPUs at hand cannot do, before anything is launched."""

import warnings

from distal_legate.notation.machine import Kind
from distal_legate.runtime import config
from distal_legate.scheduling.nest import Method
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.hardware import Hardware

_MIB = 1 << 20
_NO_CUPY = "On GPUs, statements like this need CuPy 14 or later, which the gpu extra installs."


def check_present(kind: Kind | None, hardware: Hardware) -> None:
    if kind == "gpu" and not hardware.gpus:
        raise RuntimeError(
            "The machine is of kind 'gpu', but Legate has no GPUs: this process can see none, or "
            "--gpus is 0. A machine with no kind runs on whichever processors there are."
        )


def check(kind: Kind | None, hardware: Hardware, method: Method | None = None) -> None:
    check_present(kind, hardware)
    needs_cupy = method != CUPYNUMERIC and not callable(method)
    if hardware.gpus and needs_cupy and not hardware.has_cupy:
        if kind == "gpu":
            raise RuntimeError(_NO_CUPY)
        if kind is None and config.asks_for_gpus():
            warnings.warn(f"{_NO_CUPY} Running on CPUs, as with --gpus 0.", stacklevel=1)


def check_fits(size: int, hardware: Hardware) -> None:
    if size > hardware.framebuffer:
        raise MemoryError(
            f"The statement needs {size / _MIB:,.0f} MiB on a GPU even with its "
            f"tensors left on the host, and a plan may take {hardware.framebuffer / _MIB:,.0f} MiB "
            "there. Split its loops and communicate the tensors inside them, raise --fbmem, or "
            'use a machine of kind "cpu".'
        )
