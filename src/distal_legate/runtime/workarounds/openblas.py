"""OpenBLAS's threads spin for a tenth of a second after each call, on cores that tasks need."""

import ctypes
import os
import threading

from distal_legate.leaves.dense.blas_threads import find_libraries

_VARIABLE = "OPENBLAS_THREAD_TIMEOUT"
#: 2^20 cycles: under a millisecond, which still spans calls that follow one another.
_TIMEOUT = "20"


def shorten_spinning() -> None:
    """The timeout is read when the threads start, so they are stopped, as they are for a fork.

    The next call starts them again. Another thread might be in a call, so then nothing is done.
    """
    if _VARIABLE in os.environ or threading.active_count() > 1:
        return
    os.environ[_VARIABLE] = _TIMEOUT
    for one in find_libraries():
        if one.internal_api == "openblas" and one.threading_layer == "pthreads":
            library = ctypes.CDLL(one.filepath)
            if hasattr(library, "openblas_read_env") and hasattr(library, "blas_thread_shutdown_"):
                library.openblas_read_env()
                library.blas_thread_shutdown_()
    del os.environ[_VARIABLE]
