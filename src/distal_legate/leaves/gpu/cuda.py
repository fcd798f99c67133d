"""CuPy and cuBLAS. This is all of the GPU leaves that needs a GPU to run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import cupy
import numpy as np

from distal_legate.leaves.gpu.gemms import Gemm
from distal_legate.leaves.gpu.strided import Library, Strided

#: The values of `cudaDataType`.
_DATA_TYPES = {"float32": 0, "float64": 1, "complex64": 4, "complex128": 5}
#: Past this many blocks, a thread takes several turns.
_BLOCK, _MOST_BLOCKS = 256, 1 << 20


class _Stream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@cache
def library(tf32: bool) -> Library:
    gemm = partial(_gemm, tf32)
    return Library(cupy, lambda array: array.data.ptr, gemm, _allocating_from, _run_kernel)


@contextmanager
def on_stream(handle: int) -> Iterator[None]:
    """Waits at the end, so that a fault is raised in the statement that caused it."""
    with cupy.cuda.Stream.from_external(_Stream(handle)) as stream:
        yield
        stream.synchronize()


def _allocating_from(algebra: Strided) -> AbstractContextManager[None]:
    """What CuPy allocates by itself, as it does for a sum, comes from the workspace too."""

    def allocate(size: int) -> Any:
        # Smaller blocks would be less well aligned than CUDA's own.
        taken = algebra.take(max(size, 4096))
        return cupy.get_default_memory_pool().malloc(size) if taken is None else taken.data

    return cupy.cuda.using_allocator(allocate)


def _run_kernel(text: str, threads: int, arguments: Any) -> None:
    """On the current stream. CuPy passes a NumPy array of one element by value."""
    _kernel(text)((min(-(-threads // _BLOCK), _MOST_BLOCKS),), (_BLOCK,), (arguments,))


@cache
def _kernel(text: str) -> Any:
    """NVRTC compiles it at its first call on each GPU, and CuPy caches the result on disk."""
    return cupy.RawKernel(text, "entry")


def _gemm(tf32: bool, gemm: Gemm, alpha: Any, beta: Any, c: int, a: int, b: int) -> None:
    """CuPy's bindings put the handle on the current stream."""
    cublas, dtype = cupy.cuda.cublas, alpha.dtype
    kind, scalars = _DATA_TYPES[dtype.name], np.array([alpha, beta])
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
