"""CuPy and cuBLAS. This is all of the GPU leaves that needs a GPU to run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import cupy
import numpy as np

from distal_legate.leaves.gpu import cutensor
from distal_legate.leaves.gpu.gemms import Gemm
from distal_legate.leaves.gpu.library import Library
from distal_legate.leaves.gpu.strided import Strided
from distal_legate.leaves.llvm import disk

#: Past this many blocks, a thread takes several turns.
_BLOCK, _MOST_BLOCKS = 256, 1 << 20
#: Products are rounded before they are added, as NumPy's are.
_OPTIONS = ("--std=c++17", "--fmad=false")


class _Stream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@cache
def library(tf32: bool) -> Library:
    contract = partial(_contract, tf32) if cutensor.bindings() else None
    gemm = partial(_gemm, tf32)
    return Library(cupy, lambda x: x.data.ptr, gemm, _allocating_from, _run_kernel, contract)


@contextmanager
def on_stream(handle: int) -> Iterator[None]:
    """Waits at the end, since the task's arrays are not its own after that."""
    with cupy.cuda.Stream.from_external(_Stream(handle)) as stream:
        yield
        stream.synchronize()


def _allocating_from(algebra: Strided) -> AbstractContextManager[None]:
    """What CuPy allocates by itself, as it does for a prefix sum, comes from the workspace too."""

    def allocate(size: int) -> Any:
        # Smaller blocks would be less well aligned than CUDA's own.
        taken = algebra.take(max(size, 4096))
        return cupy.get_default_memory_pool().malloc(size) if taken is None else taken.data

    return cupy.cuda.using_allocator(allocate)


def _contract(tf32: bool, *arguments: Any) -> bool:
    stream = cupy.cuda.get_current_stream().ptr
    return cutensor.contract(cupy.cuda.get_device_id(), stream, tf32, *arguments)


def _run_kernel(text: str, threads: int, arguments: Any) -> None:
    """On the current stream. CuPy passes a NumPy array of one element by value."""
    kernel = _kernel(text, cupy.cuda.get_device_id())
    kernel((min(-(-threads // _BLOCK), _MOST_BLOCKS),), (_BLOCK,), (arguments,))


@cache
def _kernel(text: str, device: int) -> Any:
    module = cupy.cuda.Module()
    module.load(compiled(text, cupy.cuda.Device(device).compute_capability))
    return module.get_function("entry")


def compiled(text: str, capability: str) -> bytes:
    """By NVRTC itself, since CuPy's compiler flushes subnormal float32 values to zero."""
    nvrtc, options = cupy.cuda.nvrtc, (*_OPTIONS, f"--gpu-architecture=sm_{capability}")
    if (code := disk.load(key := repr((text, options, nvrtc.getVersion())))) is None:
        program = nvrtc.createProgram(text, "leaf.cu", (), ())
        try:
            nvrtc.compileProgram(program, options)
            disk.save(key, code := nvrtc.getCUBIN(program))
        except nvrtc.NVRTCError as error:
            raise RuntimeError(f"NVRTC failed: {nvrtc.getProgramLog(program)}") from error
        finally:
            nvrtc.destroyProgram(program)
    return code


def _gemm(tf32: bool, gemm: Gemm, alpha: Any, beta: Any, c: int, a: int, b: int) -> None:
    """CuPy's bindings put the handle on the current stream."""
    cublas, dtype = cupy.cuda.cublas, alpha.dtype
    kind, scalars = cutensor.DATA_TYPES[dtype.name], np.array([alpha, beta])
    compute = cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if tf32 else cublas.CUBLAS_COMPUTE_32F
    if dtype.char in "dD":
        compute = cublas.CUBLAS_COMPUTE_64F
    flags = (gemm.transposes_a, gemm.transposes_b)
    is_batched = gemm.batch > 1
    (cublas.gemmStridedBatchedEx if is_batched else cublas.gemmEx)(
        cupy.cuda.get_cublas_handle(),
        *(cublas.CUBLAS_OP_T if flag else cublas.CUBLAS_OP_N for flag in flags),
        *(gemm.m, gemm.n, gemm.k),
        scalars.ctypes.data,
        *(a, kind, gemm.lda, *[gemm.stride_a] * is_batched),
        *(b, kind, gemm.ldb, *[gemm.stride_b] * is_batched),
        scalars.ctypes.data + dtype.itemsize,
        *(c, kind, gemm.ldc, *[gemm.stride_c, gemm.batch] * is_batched),
        compute,
        cublas.CUBLAS_GEMM_DEFAULT,
    )
