"""Products of permuted tensors by cuTENSOR, through nvmath's bindings."""

import ctypes
import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, lru_cache
from importlib import import_module
from typing import Any
from weakref import finalize

import numpy as np

from distal_legate.leaves.gpu.library import Layout

#: The values of `cudaDataType`.
DATA_TYPES = {"float32": 0, "float64": 1, "complex64": 4, "complex128": 5}
_MOST_ALIGNED = 256


@cache
def bindings() -> Any:
    """None unless nvmath is installed, and finds the library for its version of CUDA."""
    try:
        _precision("32F")
        return import_module("nvmath.bindings.cutensor")
    except (ImportError, RuntimeError):
        return None


@cache
def _precision(name: str) -> int | None:
    """nvmath's own table of these fails to load beside the cuTENSOR that cuPyNumeric 26.1 pins."""
    path = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cutensor").abs_path
    return ctypes.c_void_p.in_dll(ctypes.CDLL(path), f"CUTENSOR_COMPUTE_DESC_{name}").value


def contract(
    device: int,
    stream: int,
    tf32: bool,
    layouts: tuple[Layout, ...],
    alpha: Any,
    beta: Any,
    addresses: Sequence[int],
    workspace: int,
    size: int,
) -> bool:
    """As `Library.contract`, on the current device."""
    alignments = tuple(math.gcd(address, _MOST_ALIGNED) for address in addresses)
    if not (plan := _plan(device, tf32, alpha.dtype, layouts, alignments, size)):
        return False
    scalars, (c, a, b) = np.array([alpha, beta]), addresses
    first, second = scalars.ctypes.data, scalars[1:].ctypes.data
    bindings().contract(
        _handle(device), plan.pointer, first, a, b, second, c, c, workspace, size, stream
    )
    return True


class _Plan:
    def __init__(self, pointer: int) -> None:
        self.pointer = pointer
        finalize(self, bindings().destroy_plan, pointer).atexit = False


@cache
def _handle(device: int) -> int:
    return int(bindings().create())


@lru_cache(maxsize=256)
def _plan(
    device: int,
    tf32: bool,
    dtype: np.dtype[Any],
    layouts: tuple[Layout, ...],
    alignments: tuple[int, ...],
    size: int,
) -> _Plan | None:
    if any(stride <= 0 or stride % dtype.itemsize for *_, strides in layouts for stride in strides):
        return None
    library, handle = bindings(), _handle(device)
    modes = list(dict.fromkeys(label for labels, _, _ in layouts for label in labels))
    precision = "64F" if dtype.char in "dD" else "TF32" if tf32 else "32F"
    with ExitStack() as made:
        tensors = []
        for (labels, shape, strides), alignment in zip(layouts, alignments, strict=True):
            steps = [stride // dtype.itemsize for stride in strides]
            description = library.create_tensor_descriptor(
                handle, len(shape), list(shape), steps, DATA_TYPES[dtype.name], alignment
            )
            made.callback(library.destroy_tensor_descriptor, description)
            tensors.append(
                (description, list(map(modes.index, labels)), library.Operator.OP_IDENTITY)
            )
        c, a, b = tensors
        preference = library.create_plan_preference(
            handle, library.Algo.DEFAULT, library.JitMode.NONE
        )
        made.callback(library.destroy_plan_preference, preference)
        try:
            operation = library.create_contraction(
                handle, *a, *b, *c, *c[:2], _precision(precision)
            )
            made.callback(library.destroy_operation_descriptor, operation)
            return _Plan(library.create_plan(handle, operation, preference, size))
        except library.cuTENSORError:  # it has no kernel for this
            return None
