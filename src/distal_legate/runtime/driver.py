"""What the CUDA driver says of the GPUs."""

import ctypes

from distal_legate.runtime.workarounds import libcuda

_SUCCESS = 0
_STUB_LIBRARY = 34


def device_count() -> int:
    """The number of GPUs that this process can use."""
    driver = libcuda.load()
    status = driver.cuInit(0)
    if status == _STUB_LIBRARY:
        raise RuntimeError(
            "libcuda.so.1 is the CUDA toolkit's link stub, on which Legate aborts. "
            "Take the toolkit's stubs directory off LD_LIBRARY_PATH."
        )
    count = ctypes.c_int(0)
    if status == _SUCCESS:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def device_memory(number: int) -> tuple[int, int]:
    """The free and the total bytes of one of the GPUs that `device_count` has counted."""
    driver, device, context = libcuda.load(), ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()

    def call(name: str, *arguments: object) -> None:
        if (status := getattr(driver, name)(*arguments)) != _SUCCESS:
            raise RuntimeError(
                f"GPU {number} cannot be used: {name} gave CUDA error {status}. "
                'To run on CPUs alone, set LEGATE_CONFIG="--gpus 0".'
            )

    call("cuDeviceGet", ctypes.byref(device), number)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxPushCurrent_v2", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    call("cuCtxPopCurrent_v2", ctypes.byref(context))
    call("cuDevicePrimaryCtxRelease_v2", device)
    return free.value, total.value
