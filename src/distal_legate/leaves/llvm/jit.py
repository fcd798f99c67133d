"""Compiles a generated module for this processor, once for all processes."""

import ctypes
import hashlib
import importlib
import threading
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from distal_legate.leaves.llvm import disk
from distal_legate.leaves.llvm.processor import Processor
from distal_legate.notation.dtypes import DType

_lock = threading.Lock()
_engines: list[Any] = []  # they own the machine code
_entries: dict[tuple[object, ...], Callable[..., None]] = {}


def native(
    generator: str, dtype: DType, processor: Processor, *structure: Hashable
) -> Callable[..., None]:
    """The function that a module of `leaves` builds. It takes a pointer to its arguments."""
    key = (generator, dtype.name, processor, *structure)
    with _lock:
        if key not in _entries:
            _entries[key] = _load(generator, dtype, processor, structure)
    return _entries[key]


def _load(
    generator: str, dtype: DType, processor: Processor, structure: tuple[Hashable, ...]
) -> Callable[..., None]:
    target = llvm.Target.from_default_triple()
    machine = target.create_target_machine(processor.name, processor.features, opt=2, jit=True)
    key = repr(
        (generator, dtype.name, processor, structure, llvmlite.__version__, _source_digest())
    )
    code = disk.load(key)
    if code is None:
        build = importlib.import_module(f"distal_legate.leaves.{generator}").build
        code = _compile(str(build(dtype, processor, *structure)), machine)
        disk.save(key, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append((engine, code))
    # A call through CFUNCTYPE releases the GIL.
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(engine.get_function_address("entry"))


def _compile(text: str, machine: Any) -> bytes:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The generators vectorise and unroll by themselves.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


@cache
def _source_digest() -> str:
    """Changes with the package's version, and with every file that a generator can import."""
    package = Path(__file__).parents[2]
    layers = ("notation", "scheduling", "storage", "planning", "leaves")
    files = [
        package / "__init__.py",
        *sorted(f for x in layers for f in (package / x).rglob("*.py")),
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
