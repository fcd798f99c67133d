"""Has points factor slabs of a stack of tensors, each with LAPACK. One matrix goes to one point."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from distal_legate.leaves.lapack.calls import single_threaded
from distal_legate.linalg.operands import as_given, settled, stored
from distal_legate.notation.dtypes import Array, DType
from distal_legate.planning.launches import Launch, Mode, Routine
from distal_legate.runtime import config, exchange, execution, pool
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.storage.boxes import Boxes


@one_at_a_time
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
    tensors = [*map(stored, operands), *results]
    cores = [*(shape for shape, _ in forms), *(x.shape[len(stack) :] for x in results)]
    axis = stack.index(max(stack)) if stack else None
    points = min(max(stack, default=1), config.hardware().processors)
    size = -(-max(stack, default=1) // points)
    edges = np.minimum(np.arange(points + 1) * size, max(stack, default=1))
    pool.check_room(sum(x.contents.unallocated_bytes() for x in tensors), "Factoring the matrices")
    failures: dict[int, Exception] = {}

    def factor(point: int, *tiles: Any) -> None:
        if (count := int(edges[point + 1] - edges[point])) == 0:
            return
        own = tuple(count if n == axis else extent for n, extent in enumerate(stack))
        given = [as_given(x, own, *form) for x, form in zip(tiles, forms, strict=False)]
        places = [x if y.ndim else x[0, ...] for x, y in zip(tiles, tensors, strict=True)]
        written: list[Array] = [np.require(x, None, "C") for x in places[len(forms) :]]
        try:
            function(*given, *written)
        except (LinAlgError, ValueError) as error:
            failures[point] = type(error)(str(error))
        for place, values in zip(places[len(forms) :], written, strict=True):
            if values is not place:
                place[...] = values

    launch = Launch((points,), label="LAPACK")
    for number, (tensor, core) in enumerate(zip(tensors, cores, strict=True)):
        boxes = Boxes.whole(tensor.shape or (1,), points)
        own = -1 if axis is None else axis - len(stack) + tensor.ndim - len(core)
        if own >= 0 and tensor.shape[own] > 1:
            boxes.lo[:, own], boxes.hi[:, own] = edges[:-1], edges[1:]
        launch.add(number, boxes, Mode.READ if number < len(forms) else Mode.WRITE)
    launch.work.append(Routine(tuple(range(len(tensors))), factor))
    launch.add(len(tensors), Boxes.whole((1,), points), Mode.WRITE)
    bindings = [x.contents.binding(y.mode) for x, y in zip(tensors, launch.regions, strict=False)]
    homeward = [one for number, x in enumerate(tensors) for one in settled(x, number)]
    with single_threaded():
        execution.launch([launch, *homeward], [*bindings, errors := HostBuffer(np.empty(1))])
    execution.raise_failure(errors.health.failure)
    everyones = {at: x for own in exchange.all_gather(failures) for at, x in own.items()}
    if everyones:
        raise everyones[min(everyones)]
