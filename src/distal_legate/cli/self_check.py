"""Describes this installation, and checks against NumPy that it computes."""

import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from distal_legate.algorithms import cannon
from distal_legate.display.text import counted, size_text
from distal_legate.einsum import einsum
from distal_legate.io import read, write
from distal_legate.leaves.llvm.processor import host
from distal_legate.notation.machine import Machine
from distal_legate.options import options
from distal_legate.runtime import cluster, config, driver, resources, startup
from distal_legate.runtime.workarounds import libcuda
from distal_legate.tensor.creation import tensor, zeros

_PACKAGES = (
    *("distal-legate", "legate", "nvidia-cupynumeric", "numpy", "scipy", "numba", "llvmlite"),
    "opt_einsum",
)
_RANKS_SECONDS = 120


def report() -> bool:
    """Prints each fact and each check as it comes, and says whether all went well."""
    facts = {
        "Python": platform.python_version,
        **{name: lambda name=name: _version(name) for name in _PACKAGES},
        "cores": lambda: f"{resources.usable_cores()} usable of {os.cpu_count()}",
        "memory": _memory,
        "vectors": _vectors,
        "GPUs": lambda: str(driver.device_count() or libcuda.complaint() or "none"),
        "networking": lambda: "yes" if cluster.has_networking() else "no: the cluster extra has it",
    }
    failures = sum(not _line(name, fact) for name, fact in facts.items())
    print()
    if _line("start Legate", _start):
        checks = {"contractions": _contractions, "schedule": check_schedule, "files": _files}
        if cluster.has_networking() and config.rank_count() == 1:
            checks["two ranks"] = _two_ranks
        failures += sum(not _line(name, check) for name, check in checks.items())
    else:
        failures += 1
    print(f"\nThe self-check had {counted(failures, 'failure')}." if failures else "\nAll is well.")
    return not failures


def _line(name: str, find: Callable[[], str]) -> bool:
    # The name goes first, so that it shows what was running if Legate aborts.
    print(f"{name:<20}", end="", flush=True)
    try:
        print(find(), flush=True)
    except Exception as error:
        print(f"FAILED: {type(error).__name__}: {error}", flush=True)
        return False
    return True


def _version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "not installed")


def _memory() -> str:
    usable, physical = resources.usable_memory(), resources.physical_memory()
    return f"{size_text(usable)} usable of {size_text(physical)}"


def _vectors() -> str:
    processor = host()
    return f"{8 * processor.vector_bytes} bits, {processor.registers} registers ({processor.name})"


def _start() -> str:
    startup.start()
    processors = counted(config.processor_count(), "CPU processor")
    return f"ok: {processors}, {size_text(config.memory_budget())} for tensors"


def _contractions() -> str:
    for dtype in ("float64", "complex64", "int32"):
        b, c = _values((12, 40, 36), dtype), _values((36, 40, 28), dtype)
        with options(delegate_below=0):
            _expect(einsum("ikl,lkj->ji", b, c), np.einsum("ikl,lkj->ji", b, c), dtype)
    return "ok: float64, complex64 and int32"


def check_schedule() -> str:
    b, c = _values((65, 50), "float64"), _values((50, 71), "float64")
    A = zeros((65, 71))
    cannon(A, tensor(b), tensor(c), Machine(2, 2)).compile()()
    _expect(A.numpy(), b @ c, "Cannon's algorithm")
    return "ok: Cannon's algorithm on 2 x 2 points"


def _files() -> str:
    values = _values((30, 20), "float64")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "values.npy")
        write(path, tensor(values))
        _expect(np.load(path), values, "writing")
        _expect(read(path).numpy(), values, "reading")
    return "ok: .npy written and read"


def _two_ranks() -> str:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "check.py")
        program.write_text(f"from {__name__} import check_schedule\ncheck_schedule()\n")
        job = subprocess.run(
            [sys.executable, "-m", "distal_legate", "run", "--ranks", "2", program],
            # mpirun ends the ranks when this runs out, which killing the launcher would not.
            env=os.environ | {"MPIEXEC_TIMEOUT": str(_RANKS_SECONDS)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    if job.returncode:
        raise RuntimeError(f"the job's exit status is {job.returncode}.\n{job.stderr.strip()}")
    return "ok: the same schedule in two processes"


def _values(shape: tuple[int, ...], dtype: str) -> Any:
    """Small whole numbers, whose products and sums are exact in any order."""
    real, imaginary = np.random.default_rng(shape).integers(-4, 5, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def _expect(found: Any, expected: Any, what: str) -> None:
    if not np.array_equal(found, expected):
        raise ArithmeticError(f"{what} gave other values than NumPy.")
