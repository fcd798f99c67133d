"""Runs a driver on arrays. A stack is split among the cores, and one matrix gets the BLAS's."""

import ctypes
import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache

from distal_legate.leaves.dense.records import address
from distal_legate.leaves.lapack.stacks import Stacked, tapes_of
from distal_legate.notation.dtypes import Array
from distal_legate.runtime import config, pool, threads
from distal_legate.runtime.team import Phases
from distal_legate.runtime.workarounds import openblas

Driver = Callable[..., None]

#: The flops that a matrix is taken to cost: for each step of its three loops, and for being one.
_PER_STEP, _PER_MATRIX = 10, 2000
#: The flops that are worth a piece of a stack, the runtime's start, and the BLAS's threads.
_WORTH_A_PIECE, _WORTH_STARTING, _WORTH_THREADS = 2e6, 1e9, 1e7
#: Cores that are late or slow take fewer of these.
_PIECES_EACH = 4


def run(driver: Driver, options: tuple[Hashable, ...], *arrays: Array, depth: int = 0) -> int:
    """Gives the first failure, or 0. The arrays are not empty, and begin with `depth` equal axes.

    Those axes of a result can be viewed as one.
    """
    if depth > 1:
        arrays = tuple([x.reshape(-1, *x.shape[depth:]) for x in arrays])
    layouts = tuple([(x.shape, x.strides, x.dtype) for x in arrays])
    status = ctypes.c_int64()
    _job(driver, options, layouts, depth > 0)([*map(address, arrays), ctypes.addressof(status)])
    return status.value


def cores() -> int:
    """Those that share a stack. Among several ranks, each core has a point of its own."""
    hardware = config.hardware()
    return hardware.processors if hardware.ranks == 1 else 1


@lru_cache(maxsize=512)
def _job(
    driver: Driver, options: tuple[Hashable, ...], layouts: tuple[Stacked, ...], is_stack: bool
) -> Callable[[Sequence[int]], None]:
    arrays = [
        Stacked(shape, strides, dtype) if is_stack else Stacked((1, *shape), (0, *strides), dtype)
        for shape, strides, dtype in layouts
    ]
    count, *first = arrays[0].shape
    each = max(math.prod(x.shape[1:]) for x in arrays) * min(first) * _PER_STEP + _PER_MATRIX
    pieces = 1
    if count >= cores() > 1:
        pieces = max(min(count, cores() * _PIECES_EACH, int(count * each / _WORTH_A_PIECE)), 1)
    tapes = tapes_of(driver, options, arrays, pieces)
    pool.check_result(tapes[0].scratch_bytes * min(pieces, cores()), "LAPACK's workspace")
    if pieces > 1:
        return Phases([tapes], len(arrays) + 1, may_start=count * each >= _WORTH_STARTING).run
    if each >= _WORTH_THREADS and cores() > 1 and not threads.local.is_task:
        _shorten_spinning()
    return tapes[0].play


#: NumPy's BLAS and SciPy's have threads of their own, which would spin on each other's cores.
_shorten_spinning = cache(openblas.shorten_spinning)
