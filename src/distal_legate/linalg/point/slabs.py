"""Has points factor slabs of a stack of tensors, on CPUs or GPUs. One matrix goes to one point."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from distal_legate.leaves.lapack.calls import single_threaded
from distal_legate.linalg.operands import as_given, settled, stored
from distal_legate.notation.dtypes import Array, DType
from distal_legate.planning.claims import claims_of
from distal_legate.planning.devices import Device
from distal_legate.planning.launches import Buffer, Demand, Launch, Mode, Program, Routine
from distal_legate.runtime import config, exchange, execution, pool, ranked, tilewise
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.storage.boxes import Boxes


def on_slabs(
    function: Callable[..., None],
    stack: tuple[int, ...],
    operands: Sequence[Any],
    forms: Sequence[tuple[tuple[int, ...], DType]],
    results: Sequence[Any],
) -> None:
    """`function(*operands, *results)` on arrays. It blocks, and all ranks raise if one does.

    `forms` has the shape and the type in which the function takes each operand of one problem.
    """

    def factor(own: tuple[int, ...], *tiles: Array) -> None:
        given = [as_given(x, own, *form) for x, form in zip(tiles, forms, strict=False)]
        written: list[Array] = [np.require(x, None, "C") for x in tiles[len(forms) :]]
        function(*given, *written)
        for place, values in zip(tiles[len(forms) :], written, strict=True):
            if values is not place:
                place[...] = values

    with single_threaded():
        on_points(factor, stack, operands, [shape for shape, _ in forms], results)


def longest_slab(stack: tuple[int, ...], processors: int) -> int:
    """A stack is cut along its longest axis."""
    return -(-max(stack, default=1) // processors)


@one_at_a_time
def on_points(
    function: Callable[..., None],
    stack: tuple[int, ...],
    operands: Sequence[Any],
    shapes: Sequence[tuple[int, ...]],
    results: Sequence[Any],
    gpu_room: int = 0,
) -> None:
    """`function(its own stack, *tiles)` on each point. `shapes` are one problem's operands'.

    With `gpu_room`, the points are GPUs, and the last tile is a row of that many bytes.
    """
    tensors, hardware = [*map(stored, operands), *results], config.hardware()
    cores = [*shapes, *(x.shape[len(stack) :] for x in results)]
    axis, length = stack.index(max(stack)) if stack else None, max(stack, default=1)
    points = min(length, hardware.gpus if gpu_room else hardware.processors)
    edges = np.minimum(np.arange(points + 1) * longest_slab(stack, points), length)
    need = sum(x.contents.unallocated_bytes() for x in tensors)
    pool.check_room(need + gpu_room * -(-points // hardware.ranks), "Factoring the matrices")
    is_number = [not x.ndim for x in tensors]
    failures: dict[int, Exception] = {}

    def factor(point: int, *tiles: Any) -> None:
        if (count := int(edges[point + 1] - edges[point])) == 0:
            return
        own = tuple(count if n == axis else extent for n, extent in enumerate(stack))
        places = [x[0, ...] if y else x for x, y in zip(tiles, is_number, strict=False)]
        try:
            function(own, *places, *tiles[len(places) :])
        except (LinAlgError, ValueError) as error:
            failures[point] = type(error)(str(error))

    launch = Launch((points,), label="cuSOLVER" if gpu_room else "LAPACK", on_gpus=gpu_room > 0)
    for number, (tensor, core) in enumerate(zip(tensors, cores, strict=True)):
        boxes = Boxes.whole(tensor.shape or (1,), points)
        own = -1 if axis is None else axis - len(stack) + tensor.ndim - len(core)
        if own >= 0 and tensor.shape[own] > 1:
            boxes.lo[:, own], boxes.hi[:, own] = edges[:-1], edges[1:]
        launch.add(number, boxes, Mode.READ if number < len(shapes) else Mode.WRITE)
    bindings = [x.contents.binding(y.mode) for x, y in zip(tensors, launch.regions, strict=True)]
    buffers = [Buffer(x.shape or (1,), x.dtype) for x in tensors]
    homeward = [one for number, x in enumerate(tensors) for one in settled(x, number)]
    program = Program([*buffers, Buffer((1,), np.dtype(float), is_on_host=True)])
    program.launches += launch, *homeward
    if gpu_room:
        _add_workspace(program, launch, gpu_room)
    launch.work.append(Routine(tuple(range(len(launch.regions))), factor))
    if tilewise.are_by_shares(bindings):
        ranked.run(Program(buffers, [], [launch]), bindings)
        execution.raise_failure(bindings[-1].health.failure)
    else:
        launch.add(len(tensors), Boxes.whole((1,), points), Mode.WRITE)
        execution.run_on_stores(program, [*bindings, errors := HostBuffer(np.empty(1))], 0)
        execution.raise_failure(errors.health.failure)
    everyones = {at: x for own in exchange.all_gather(failures) for at, x in own.items()}
    if everyones:
        raise everyones[min(everyones)]


def _add_workspace(program: Program, launch: Launch, room: int) -> None:
    """With it, the program has all that it takes of a framebuffer."""
    rows = Boxes.slabs(shape := (launch.points, room), np.arange(launch.points))
    launch.add(program.add_scratch(shape, np.dtype(np.uint8)), rows, Mode.WRITE)
    claims = claims_of(program, Device.gpus(config.hardware()).memories, on_gpus=True)
    program.demand = Demand(on_gpus=True, claims=claims, passing=0)
