"""A mock of the parts of CuPy that the package calls, for the devices of the mock driver.

NumPy and the host's compiler do the work. Like CuPy's, its arrays do not mix with NumPy's.
"""

import ctypes
import operator
import os
import threading
from contextlib import contextmanager
from functools import wraps
from types import SimpleNamespace

import host_cuda
import host_cusolver
import numpy as np

from distal_legate.leaves.gpu.cutensor import DATA_TYPES
from distal_legate.leaves.gpu.gemms import Gemm
from distal_legate.leaves.llvm.located import Located

__version__ = "14.0.0"

_driver = ctypes.CDLL("libcuda.so.1")
_local = threading.local()
_TYPES = {number: np.dtype(name) for name, number in DATA_TYPES.items()}
_ATTRIBUTES = {"shape", "strides", "dtype", "size", "ndim", "nbytes", "itemsize", "flags"}
_ATTRIBUTES |= {"T", "mT", "real", "imag"}
_METHODS = {"reshape", "transpose", "swapaxes", "view", "fill", "astype", "copy", "conj", "item"}
_METHODS |= {"all", "diagonal", "min", "sum", "tolist"}
_FUNCTIONS = {"copyto", "cumsum", "empty", "zeros", "broadcast_to"}
_FUNCTIONS |= {"eye", "tril", "triu"}


def _on_host(x):
    if isinstance(x, tuple | list):
        return type(x)(map(_on_host, x))
    if isinstance(x, np.ndarray):
        raise TypeError(f"Unsupported type {type(x)}")
    return x.values if isinstance(x, ndarray) else x


def _on_device(x):
    if isinstance(x, tuple):
        return tuple(map(_on_device, x))
    if not isinstance(x, np.ndarray | np.generic):
        return x
    array = object.__new__(ndarray)
    array.values = np.asarray(x)
    return array


def _lifted(function):
    @wraps(function)
    def call(*arguments, **keywords):
        keywords = {name: _on_host(x) for name, x in keywords.items()}
        with np.errstate(all="ignore"):
            return _on_device(function(*_on_host(arguments), **keywords))

    return call


class MemoryPointer:
    def __init__(self, ptr):
        self.ptr = ptr

    def __add__(self, offset):
        return MemoryPointer(self.ptr + offset)


class ndarray:  # noqa: N801
    def __init__(self, shape, dtype, memptr, strides):
        located = Located(0, tuple(shape), tuple(strides), np.dtype(dtype))
        self.values = located.array_at(memptr.ptr)

    @property
    def data(self):
        return MemoryPointer(self.values.ctypes.data)

    def __getattr__(self, name):
        if name in _METHODS:
            return _lifted(getattr(self.values, name))
        if name in _ATTRIBUTES:
            return _on_device(getattr(self.values, name))
        raise AttributeError(name)

    def __getitem__(self, key):
        key = _on_host(key if isinstance(key, tuple) else (key,))
        has_ellipsis = any(part is ... for part in key)
        return _on_device(self.values[key if has_ellipsis else (*key, ...)])

    def __setitem__(self, key, value):
        self.values[_on_host(key)] = _on_host(value)

    def __len__(self):
        return len(self.values)

    def __int__(self):
        return int(self.values)

    def __float__(self):
        return float(self.values)

    def __bool__(self):
        return bool(self.values)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def get(self, out=None):
        out = np.empty(self.shape, self.dtype) if out is None else out
        _transfer(out, self.values)
        return out

    def set(self, array):
        _transfer(self.values, array)


def _transfer(into, values):
    assert (into.shape, into.dtype) == (values.shape, values.dtype)
    assert into.flags.c_contiguous
    into[...] = values


for _name in ("add", "and", "ge", "gt", "le", "lt", "matmul", "mul", "ne", "neg", "truediv"):
    setattr(ndarray, f"__{_name}__", _lifted(getattr(operator, f"__{_name}__")))


def asarray(x):
    if isinstance(x, np.ndarray):
        return _on_device(x.copy())
    interface = x.__cuda_array_interface__
    start = MemoryPointer(interface["data"][0])
    return ndarray(interface["shape"], interface["typestr"], start, interface["strides"])


def __getattr__(name):
    if name in _FUNCTIONS or isinstance(getattr(np, name, None), np.ufunc):
        return _lifted(getattr(np, name))
    raise AttributeError(name)


class _Stream:
    @classmethod
    def from_external(cls, other):
        stream = cls()
        _, stream.ptr = other.__cuda_stream__()
        return stream

    def __enter__(self):
        _local.stream = self
        return self

    def __exit__(self, *_):
        del _local.stream

    def synchronize(self):
        if error := ctypes.c_int.in_dll(_driver, "sticky_error").value:
            raise RuntimeError(f"CUDA error {error}")


class _Module:
    def load(self, code):
        self.text = code.decode()

    def get_function(self, name):
        def launch(grid, block, arguments):
            assert _local.stream
            host_cuda.run_kernel(self.text, grid[0] * block[0], *arguments)

        assert f"void {name}(" in self.text
        return launch


def _device_id():
    _driver.cuCtxGetDevice(ctypes.byref(device := ctypes.c_int()))
    assert device.value >= 0, "there is no current context"
    return device.value


def _gemm_batch(
    handle, op_a, op_b, m, n, k, alpha, a, kind_a, lda, stride_a, b, kind_b, ldb, stride_b,
    beta, c, kind_c, ldc, stride_c, batch, compute, algorithm,
):  # fmt: skip
    dtype = _TYPES[kind_c]
    assert kind_a == kind_b == kind_c
    assert (compute == "64F") == (dtype.char in "dD")
    alpha, beta = (Located(0, (1,), (0,), dtype).array_at(at)[0] for at in (alpha, beta))
    sizes = (m, n, k, lda, ldb, ldc, batch, stride_a, stride_b, stride_c)
    host_cuda.fortran_gemm(Gemm(op_a == "T", op_b == "T", *sizes), alpha, beta, c, a, b)


def _gemm(*x):
    _gemm_batch(*x[:10], 0, *x[10:13], 0, *x[13:17], 0, 1, *x[17:])


@contextmanager
def _using_allocator(allocate):
    yield


def lifted_module(functions):
    return SimpleNamespace(**{name: _lifted(one) for name, one in functions.items()})


linalg = lifted_module(host_cusolver.LINALG)
lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(as_strided=_lifted(np.lib.stride_tricks.as_strided))
)
cuda = SimpleNamespace(
    Device=lambda number: SimpleNamespace(compute_capability="90"),
    Module=_Module,
    Stream=_Stream,
    get_cublas_handle=_device_id,
    get_current_stream=lambda: _local.stream,
    get_device_id=_device_id,
    using_allocator=_using_allocator,
    # Zarr's plugin for pytest asks any CuPy that it finds.
    runtime=SimpleNamespace(getDeviceCount=lambda: int(os.environ["MOCK_GPUS"])),
    nvrtc=SimpleNamespace(
        NVRTCError=RuntimeError,
        compileProgram=lambda program, options: None,
        createProgram=lambda text, *_: text,
        destroyProgram=lambda program: None,
        getCUBIN=str.encode,
        getVersion=lambda: "mock",
    ),
    cublas=SimpleNamespace(
        CUBLAS_COMPUTE_32F="32F",
        CUBLAS_COMPUTE_32F_FAST_TF32="TF32",
        CUBLAS_COMPUTE_64F="64F",
        CUBLAS_GEMM_DEFAULT=-1,
        CUBLAS_OP_N="N",
        CUBLAS_OP_T="T",
        gemmEx=_gemm,
        gemmStridedBatchedEx=_gemm_batch,
    ),
)
