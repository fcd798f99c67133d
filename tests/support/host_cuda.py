"""What the GPU leaves ask of CuPy, done by NumPy, the CPU's BLAS and the host's C++ compiler."""

import ctypes
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from distal_legate.leaves.dense.fortran import PREFIX, routine_address
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.gpu.functions import MATHEMATICS
from distal_legate.leaves.gpu.library import Library

BEFORE = """
#define __device__
#define __global__
static thread_local struct { unsigned x; } blockIdx, threadIdx, blockDim, gridDim;
template <class R> void atomicAdd(R* into, R value) { *into += value; }
""" + "".join(f"#define {f}{end} __builtin_{f}{end}\n" for f in MATHEMATICS for end in ("", "f"))
#: Backwards, so that a thread cannot rely on those before it.
AFTER = """
extern "C" int run(const Arguments* arguments, unsigned blocks, unsigned threads) {
  gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = blocks; blockIdx.x--;)
    for (threadIdx.x = threads; threadIdx.x--;) entry(*arguments);
  return sizeof(Arguments);
}
"""
#: Every kernel that has run, by its text.
BUILT = {}


def fortran_gemm(gemm, alpha, beta, c, a, b):
    """cuBLAS takes Fortran's arguments, and strides from one GEMM of a batch to the next."""
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)(
        routine_address("blas", PREFIX[alpha.dtype.name] + "gemm")
    )
    flags = [ctypes.c_char_p(b"T" if flag else b"N") for flag in gemm[:2]]
    m, n, k, lda, ldb, ldc = (ctypes.byref(ctypes.c_int(size)) for size in gemm[2:8])
    scalars, item = np.array([alpha, beta]), alpha.dtype.itemsize
    for at in range(0, gemm.batch * item, item):
        factors = (a + at * gemm.stride_a, lda, b + at * gemm.stride_b, ldb)
        result = (c + at * gemm.stride_c, ldc)
        function(*flags, m, n, k, address(scalars), *factors, address(scalars) + item, *result)


def run_kernel(text, threads, arguments):
    """On a grid that is too large for some kernels, and too small for others."""
    if text not in BUILT:
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, "kernel.so")
            command = ["c++", "-xc++", "-std=c++17", "-shared", "-fPIC", "-nostdlib", "-o", built]
            subprocess.run([*command, "-"], input=BEFORE + text + AFTER, text=True, check=True)
            BUILT[text] = ctypes.CDLL(str(built))
    assert threads > 0
    assert arguments.size == 1
    size = BUILT[text].run(ctypes.c_void_p(address(arguments)), min(-(-threads // 8), 3), 8)
    assert size == arguments.nbytes <= 4096


def compile_to_ptx(folder):
    """Every kernel that has run."""
    texts = [
        f"namespace n{n} {{{text.replace('void entry', f'void entry{n}')}}}"
        for n, text in enumerate(BUILT)
    ]
    (source := folder / "all.cu").write_text("\n".join(texts))
    subprocess.run(["nvcc", "--ptx", "-std=c++17", source], cwd=folder, check=True)


NUMPY = Library(np, address, fortran_gemm, nullcontext, run_kernel)
