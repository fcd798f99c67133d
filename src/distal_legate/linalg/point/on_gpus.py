"""Which calls go to GPUs, and how each GPU works through its slab within a workspace."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from distal_legate.einsum.delegation import pays_on_gpus
from distal_legate.leaves.gpu import solvers
from distal_legate.leaves.gpu.strided import Strided
from distal_legate.linalg.call import Call, bytes_of
from distal_legate.linalg.grid.choice import kind_of
from distal_legate.linalg.operands import floating
from distal_legate.linalg.point.cusolver import METHODS, Method
from distal_legate.linalg.point.slabs import longest_slab, on_points
from distal_legate.planning.devices import Device
from distal_legate.runtime import access
from distal_legate.runtime.contents import host_limit
from distal_legate.storage.hardware import Hardware
from distal_legate.tensor.tensor import Tensor

#: Room for what does not grow with the matrices: flags, and cuSOLVER's least work arrays.
_FIXED_ROOM = 4 << 20
#: cuSOLVER counts in 32 bits: a matrix's elements, and QR's work, which overflows at 2^24 rows.
_MOST_ELEMENTS, _MOST_ROWS = (1 << 31) - 1, 1 << 23


class Plan(NamedTuple):
    method: Method
    #: How many matrices CuPy is given at a time, and the bytes of each GPU's workspace.
    at_once: int
    room: int


def plan_for(call: Call, stack: tuple[int, ...], hardware: Hardware) -> Plan | None:
    """None if the call is for CPUs."""
    if not (hardware.gpus and hardware.has_cupy and access.available()):
        return None
    method, kind = METHODS.get(call.on_point), kind_of(call.grid, call.homes)
    if method is None or kind == "cpu" or not all(x.size for x in call.operands):
        return None
    if call.grid and (kind != "gpu" or call.grid.block or not call.pivots):
        return None
    is_batched = max(call.given[0][0]) <= method.batched
    if kind is None and not _is_worth_it(call, method, math.prod(stack), is_batched, hardware):
        return None
    count = math.prod(stack) // max(stack, default=1) * longest_slab(stack, hardware.gpus)
    forms, itemsize = call.given + call.results, call.given[0][1].itemsize
    if call.largest // itemsize > _MOST_ELEMENTS or max(call.given[0][0]) > _MOST_ROWS:
        return None
    # Instances never move, so the workspace must fit in one of the gaps between the tensors.
    gap = (hardware.framebuffer - count * bytes_of(forms)) // (len(forms) + 1)
    each = method.copies * call.largest + method.extra * itemsize
    usual = min(gap, Device.gpus(hardware).most_room)
    at_once = max(min(count, (usual - _FIXED_ROOM) // each), 1) if is_batched else 1
    need = at_once * each + _FIXED_ROOM
    if need > gap:
        return None
    # A power of two, so that one call's workspace often serves the next.
    return Plan(method, at_once, max(min(1 << (need - 1).bit_length(), usual), need))


def factored(plan: Plan, call: Call, stack: tuple[int, ...], results: Sequence[Any]) -> bool:
    """Whether the GPUs have written the results. All ranks get the same answer."""
    shapes = [shape for shape, _ in call.given]
    # A task must not hold the operands, since it may not be the one to drop their stores.
    function = partial(factor, solvers.of_cupy(), plan, call._replace(operands=()))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Diagonal number", RuntimeWarning)  # of `lu_factor`
            operands = list(map(_carried, call.operands))
            on_points(function, stack, operands, shapes, results, plan.room)
    except MemoryError:
        return False
    except LinAlgError as error:
        if str(error):
            warnings.warn(f"{error} Factoring on CPUs.", RuntimeWarning, stacklevel=1)
        return False
    return True


def factor(
    on: solvers.Solvers, plan: Plan, call: Call, stack: tuple[int, ...], *tiles: Any
) -> None:
    """One GPU's slab. It raises `LinAlgError` to give up, with a message if CuPy is at fault."""
    algebra, results = Strided(on.library, tiles[-1][0]), tiles[len(call.given) : -1]
    on, pairs = on._replace(frame=algebra.frame), zip(tiles, call.given, strict=False)
    operands = [(on.xp.broadcast_to(x, stack + shape), dtype) for x, (shape, dtype) in pairs]
    try:
        for key in _pieces(stack, plan.at_once):
            with on.frame(), on.library.allocating_from(algebra), on.checked():
                given = [x[*key, ...].astype(dtype, copy=False) for x, dtype in operands]
                plan.method.function(on, *call.options, *given, *(x[*key, ...] for x in results))
    except (LinAlgError, MemoryError):
        raise LinAlgError from None
    except Exception as error:  # CuPy's errors have no other base in common
        raise LinAlgError(f"CuPy could not factor on a GPU: {error!r}.") from None


def _carried(x: Any) -> Any:
    """An array of a type that needs no conversion goes to the GPUs with no copy on the host."""
    if type(x) is not np.ndarray or x.dtype != floating(x.dtype):
        return x
    (new := Tensor(x.shape, x.dtype)).contents.upload_for_gpus(x)
    return new


def _is_worth_it(
    call: Call, method: Method, count: int, is_batched: bool, hardware: Hardware
) -> bool:
    """Each of CuPy's calls must be large, and NumPy's arrays must repay their copies."""
    if (limit := host_limit()) < 0:
        return True
    if call.largest * (count if is_batched else 1) <= limit:
        return False
    carried = [x for x in call.operands if type(x) is np.ndarray]
    size = sum(x.nbytes for x in carried)
    if len(carried) == len(call.operands):
        if hardware.ranks > 1:  # each has its own, which may differ
            return False
        size += count * bytes_of(call.results)
    elif size <= limit:
        return True
    (m, n), sides = call.given[0][0], math.prod(call.given[-1][0]) if call.given[1:] else 0
    flops = count * min(m, n) * (method.flops * m * n + 2 * sides)
    return pays_on_gpus(size, flops, replace(hardware, gpus=min(hardware.gpus, count)))


def _pieces(stack: tuple[int, ...], most: int) -> Iterator[tuple[Any, ...]]:
    """Keys that cut a stack into parts of at most this many matrices. One alone is no stack."""
    if not stack:
        yield ()
    elif most > 1 and (step := most // math.prod(stack[1:])):
        yield from ((slice(start, start + step),) for start in range(0, stack[0], step))
    else:
        yield from ((at, *key) for at in range(stack[0]) for key in _pieces(stack[1:], most))
