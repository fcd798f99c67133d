"""The few calls of the job's MPI library that collectives need, on a communicator of our own.

Legate joins its ranks through MPI, so every job of several has one. Legate's own wrapper of it has
only calls that block, spin and ignore Ctrl-C.
"""

import ctypes
import os
import time
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_ssize_t, c_void_p
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

import numpy as np

from distal_legate.leaves.llvm.located import Located

#: An array, and the rank that it goes to or comes from.
Post: TypeAlias = tuple[int, Located]

_THREAD_MULTIPLE = 3
#: `MPI_COMM_WORLD` and `MPI_BYTE` in the ABI of MPICH, which MVAPICH, Intel and Cray share.
_MPICH_HANDLES = 0x44000000, 0x4C00010D
_STATUS_BYTES = 64
#: MPI counts in `int`.
_LONGEST_MESSAGE = 1 << 30
#: A wait yields the core for this long, and then sleeps for a tenth of the time so far.
_EAGER_SECONDS, _LONGEST_SLEEP = 0.001, 0.002


class World:
    """All the ranks of the job. Making it is collective, and starts MPI if nothing has."""

    def __init__(self) -> None:
        self._library = library = _library()
        if hasattr(library, "ompi_mpi_comm_world"):
            symbols = library.ompi_mpi_comm_world, library.ompi_mpi_byte
            everyone, self._byte = (ctypes.cast(one, c_void_p) for one in symbols)
        else:
            everyone, self._byte = map(c_void_p, _MPICH_HANDLES)
        has_started, rank, size = c_int(), c_int(), c_int()
        library.MPI_Initialized(byref(has_started))
        self._is_ours = not has_started.value
        if self._is_ours:
            library.MPI_Init_thread(None, None, _THREAD_MULTIPLE, byref(c_int()))
        self._communicator = c_void_p()
        library.MPI_Comm_dup(everyone, byref(self._communicator))
        library.MPI_Comm_rank(self._communicator, byref(rank))
        library.MPI_Comm_size(self._communicator, byref(size))
        self.rank, self.size = rank.value, size.value
        self._status = ctypes.create_string_buffer(_STATUS_BYTES)
        #: MPI still uses the buffers of a call that an exception has left.
        self._in_use: dict[int, object] = {}

    def all_gather(self, block: bytes, before_sleeping: Callable[[], object]) -> bytes:
        """Every rank's block, end to end. All have one length."""
        blocks, request = ctypes.create_string_buffer(len(block) * self.size), c_void_p()
        self._in_use[id(request)] = block, blocks, request
        each = len(block), self._byte
        self._library.MPI_Iallgather(
            block, *each, blocks, *each, self._communicator, byref(request)
        )
        start, has_slept = time.monotonic(), False
        while not self._is_done(request):
            if (waited := time.monotonic() - start) < _EAGER_SECONDS:
                os.sched_yield()
                continue
            if not has_slept:
                before_sleeping()
                has_slept = True
            time.sleep(min(waited / 10, _LONGEST_SLEEP))
        del self._in_use[id(request)]
        return blocks.raw

    def swap(self, outgoing: Sequence[bytes], sizes: Sequence[int]) -> list[bytes | bytearray]:
        """Send each rank its message, and get one of the given size from each.

        The ranks have just met, so nobody is waited for, and this never sleeps.
        """
        incoming: list[bytes | bytearray] = [
            outgoing[peer] if peer == self.rank else bytearray(size)
            for peer, size in enumerate(sizes)
        ]
        sends, receives = (
            [(peer, _bytes_of(x)) for peer, x in enumerate(some) if peer != self.rank and x]
            for some in (outgoing, incoming)
        )
        self._in_use[id(sends)] = outgoing, incoming
        self.move(sends, receives)
        del self._in_use[id(sends)]
        return incoming

    def move(self, sends: Sequence[Post], receives: Sequence[Post]) -> None:
        """Two ranks list the arrays that pass between them in the same order, with equal shapes.

        The ranks have just met. MPI packs a strided array as it goes, so nothing is copied whole.
        """
        library, requests = self._library, list[c_void_p]()
        for call, posts in ((library.MPI_Irecv, receives), (library.MPI_Isend, sends)):
            requests += [self._post(call, x, peer) for peer, whole in posts for x in _cut(whole)]
        for request in requests:
            while not self._is_done(request):
                os.sched_yield()

    def close(self) -> None:
        """End MPI, if it was started here. Legate must have shut down."""
        if self._is_ours:
            self._library.MPI_Finalize()

    def _post(self, call: Callable[..., int], array: Located, peer: int) -> c_void_p:
        library, kinds, count = self._library, [self._byte], array.dtype.itemsize
        for extent, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
            if len(kinds) == 1 and stride == count:
                count *= extent
            elif extent > 1:
                kinds.append(c_void_p())
                stepping = extent, count, c_ssize_t(stride)
                library.MPI_Type_create_hvector(*stepping, kinds[-2], byref(kinds[-1]))
                count = 1
        if len(kinds) > 1:
            library.MPI_Type_commit(byref(kinds[-1]))
        start, request = c_void_p(array.address), c_void_p()
        call(start, count, kinds[-1], peer, 0, self._communicator, byref(request))
        for kind in kinds[1:]:  # MPI keeps it for as long as the request needs it
            library.MPI_Type_free(byref(kind))
        return request

    def _is_done(self, request: c_void_p) -> bool:
        is_done = c_int()
        self._library.MPI_Test(byref(request), byref(is_done), self._status)
        return bool(is_done.value)


def _bytes_of(message: bytes | bytearray) -> Located:
    array = np.frombuffer(message, np.uint8)
    return Located(array.ctypes.data, array.shape, array.strides, array.dtype)


def _cut(array: Located) -> list[Located]:
    """Into parts that are short enough for one message."""
    if array.nbytes <= _LONGEST_MESSAGE:
        return [array]
    axis = next(axis for axis, extent in enumerate(array.shape) if extent > 1)
    half = array.shape[axis] // 2
    first, second = (
        array._replace(shape=(*array.shape[:axis], extent, *array.shape[axis + 1 :]))
        for extent in (half, array.shape[axis] - half)
    )
    return _cut(first) + _cut(second._replace(address=array.address + half * array.strides[axis]))


def _library() -> ctypes.CDLL:
    """The MPI that Legate uses: the one that its wrapper links, or else the one that it finds."""
    name = os.environ.get("LEGATE_MPI_WRAPPER") or "libmpi.so"
    legate = find_spec("legate")
    assert legate is not None
    folders = legate.submodule_search_locations or ()
    in_wheel = (Path(folder, "lib64/legate/wrapper", name) for folder in folders)
    try:
        return ctypes.CDLL(str(next(filter(Path.exists, in_wheel), name)))
    except OSError as error:
        raise RuntimeError(
            f"A job of several ranks needs MPI, which cannot be loaded ({error}). The cluster "
            "extra brings Open MPI. For another MPI, put its lib directory on LD_LIBRARY_PATH."
        ) from None
