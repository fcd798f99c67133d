"""What the kernels need to know of the processor: its vectors and its caches."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from distal_legate.notation.dtypes import DType

LINE = 64
_MAX_LANES = 16  # wider vectors of small integers would make the transposes too long to compile


@dataclass(frozen=True)
class Processor:
    name: str
    features: str
    vector_bytes: int
    registers: int
    #: Data caches in bytes. The third is the part that one core can count on.
    l1: int
    l2: int
    l3: int

    def lanes(self, dtype: DType) -> int:
        return min(self.vector_bytes // dtype.itemsize, _MAX_LANES)

    @property
    def tile(self) -> tuple[int, int]:
        """The micro-kernel's rows and vectors, which fill three quarters of the registers."""
        return (8, 3) if self.registers >= 32 else (6, 2)


@cache
def host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        vectors = (64, 32)
    elif features.get("avx"):
        vectors = (32, 16)
    else:
        vectors = (16, 32 if features.get("neon") else 16)
    return Processor(llvm.get_host_cpu_name(), features.flatten(), *vectors, *_cache_sizes())


def _cache_sizes() -> tuple[int, int, int]:
    sizes = {1: 32 << 10, 2: 512 << 10}  # for virtual machines that describe no caches
    for entry in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        if (entry.parent / "type").read_text().strip() != "Instruction":
            level = int((entry.parent / "level").read_text())
            sizes[level] = int(entry.read_text().strip().removesuffix("K")) << 10
    return sizes[1], sizes[2], min(max(sizes.get(3, 0) // 4, 2 * sizes[2]), 16 << 20)
