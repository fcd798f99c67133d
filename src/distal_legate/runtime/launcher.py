"""Issues a planned launch to Legate."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.located import Located
from distal_legate.notation.dtypes import Array
from distal_legate.options import settings
from distal_legate.planning.launches import Launch, Mode
from distal_legate.runtime import access, config, failures, images, pinning, tasks, timeline
from distal_legate.runtime.failures import Health
from distal_legate.runtime.partitions import Projection, in_store, tiling_of
from distal_legate.runtime.stores import MAX_DIMENSIONS, Store, StoreView, folded
from distal_legate.runtime.work import Action, Tile, actions_of
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.views import View


class HostBuffer:
    """An array of this process, which tasks reach directly: attaching it would copy it twice."""

    #: Whether a launch must wait for its tasks, since Legion cannot order other uses after them.
    blocks = True

    def __init__(self, array: Array, start: int = 0) -> None:
        """`start` is where the array begins along the first axis of its buffer."""
        self.tile = Tile(array if array.ndim else array[None], (start, *[0] * (array.ndim - 1)))
        self.health = Health()


class LocalValues(HostBuffer):
    """An array that is only read and never changes."""

    blocks = False


class CarriedValues(LocalValues):
    """Small ones, which a GPU's task copies to its device by itself."""


Binding: TypeAlias = Store | HostBuffer


class _Argument:
    """A region of a store, as Legate will be asked for it."""

    def __init__(self, launch: Launch, number: int, store: Store) -> None:
        region, shape = launch.regions[number], store.shape
        self.number, self.buffer, self.mode, self.shape = number, region.buffer, region.mode, shape
        self._view = (store.view, store.whole) if isinstance(store, StoreView) else None
        self._wanted = region.boxes
        around = self._view[0].boxes_in(self._view[1], region.boxes) if self._view else region.boxes
        self.boxes, self.collides = in_store(around, shape), False
        # A box with folded axes, or around a view, may hold other points' elements too.
        if self.mode is not Mode.READ and (
            self._view or (self.boxes.volumes > around.volumes).any()
        ):
            self.mode, self.collides = Mode.UPDATE, self.boxes.has_overlaps
        stored, grid, is_written = folded(shape), launch.grid, self.mode is not Mode.READ
        self.tiling = tiling_of(self.boxes, stored, grid, is_written)
        if not (self.tiling or is_written or launch.on_gpus) and config.hardware().ranks == 1:
            # In one memory a point may as well see the whole store.
            whole = Boxes.whole(stored, launch.points)
            if tiling := tiling_of(whole, stored, grid, is_written):
                self.boxes, self.tiling = whole, tiling
        self.is_whole = not is_written and self.tiling is not None and self.tiling.tile == stored
        # Across ranks, Legion may never collect the instances of a broadcast. An image's it does.
        self.is_whole &= bool(self.boxes.volumes.all()) and config.hardware().ranks == 1

    def add_to(self, task: Any, *what: Any) -> None:
        if self.mode is not Mode.WRITE:
            task.add_input(*what)
        if self.mode is not Mode.READ:
            task.add_output(*what)

    def tile(self, physical: Any, point: int, xp: Any) -> Tile:
        array = xp.asarray(physical.data().get_inline_allocation())
        origin = self.boxes.lo[point].tolist()
        if rest := self.shape[MAX_DIMENSIONS:]:
            array = array.reshape(*array.shape[:-1], -1, *rest)
            origin[-1:] = [origin[-1] // math.prod(rest), *(0 for _ in rest)]
        if self._view is None:
            return Tile(array, origin)
        (view, whole), box = self._view, self._wanted[point]
        part = view.as_stored.box(box.lo.tolist(), box.hi.tolist())
        part = part.within(whole, origin, array.strides)
        return Tile(_strided(xp, array, part), box.lo.tolist())


def _strided(xp: Any, array: Any, part: View) -> Any:
    if isinstance(array, np.ndarray):
        return Located(0, part.shape, part.strides, part.dtype).array_at(
            address(array) + part.offset
        )
    return xp.ndarray(part.shape, part.dtype, array.data + part.offset, part.strides)


class _Prepared:
    """What stays the same each time that a launch is issued."""

    def __init__(self, launch: Launch, bindings: Sequence[Binding]) -> None:
        self.arguments = [
            _Argument(launch, number, store)
            for number, region in enumerate(launch.regions)
            if isinstance(store := bindings[region.buffer], Store) and region.boxes.volumes.any()
        ]
        self.actions: dict[tuple[int, object], list[Action]] = {}


_prepared: WeakKeyDictionary[Launch, dict[tuple[object, ...], _Prepared]] = WeakKeyDictionary()


def issue(launch: Launch, bindings: Sequence[Binding], run: int, tune: int = 0) -> list[tasks.Job]:
    """`run` numbers the statement that the launch is part of."""
    kinds = tuple([(x.view, x.whole) if type(x) is StoreView else type(x) for x in bindings])
    known = _prepared.setdefault(launch, {})
    prepared = known.get(kinds) or known.setdefault(kinds, _Prepared(launch, bindings))
    arguments = prepared.arguments
    stores: Sequence[Any] = bindings
    if launch.on_gpus:
        for region in launch.regions:
            if isinstance(store := bindings[region.buffer], Store):
                store.allocation.is_scattered = True
    work = _work(launch, prepared, bindings, run, tune)
    work = timeline.timed(work, launch)
    is_tiled = all(argument.tiling for argument in arguments)
    # An image would be computed from rectangles in a framebuffer, and GPUs are few.
    is_one_by_one = (launch.points == 1 and arguments) or (launch.on_gpus and not is_tiled)

    if is_one_by_one or any(argument.collides for argument in arguments):
        # A point with nothing to do would have no store, and Legion runs such a task on any rank.
        busy = np.flatnonzero(sum(region.boxes.volumes for region in launch.regions)).tolist()
        return [_issue_point(point, launch, arguments, stores, work) for point in busy]
    if is_tiled:
        grid = launch.grid if arguments else (launch.points,)
        task = _manual_task(grid, launch, arguments)
        for argument in arguments:
            assert argument.tiling is not None
            tile, colours, projections = argument.tiling
            partition = stores[argument.buffer].tiling(tile, colours)
            argument.add_to(task, partition, tuple(map(_symbolic, projections)))
    else:
        grid, task = (launch.points,), _image_task(arguments, stores)

    def body(context: Any) -> None:
        index, point = context.task_index, 0
        for dimension, extent in enumerate(grid):
            point = point * extent + index[dimension]
        work(point, arguments, context)

    job = tasks.Job(launch.points, body, launch.on_gpus)
    if launch.urgent:
        with access.legate().Scope(priority=1):
            job.submit(task)
    else:
        job.submit(task)
    return [job]


def _manual_task(grid: tuple[int, ...], launch: Launch, arguments: Sequence[_Argument]) -> Any:
    if not launch.on_gpus:
        return tasks.create(grid)
    inputs, outputs = (sum(x.mode is not m for x in arguments) for m in (Mode.WRITE, Mode.READ))
    return tasks.create_on_gpus(grid, inputs, outputs)


def _symbolic(projection: Projection) -> Any:
    core = access.legate()
    if not projection.weight:
        return core.constant(projection.offset)
    return core.dimension(projection.dimension) * projection.weight + projection.offset


def _image_task(arguments: Sequence[_Argument], stores: Sequence[Store]) -> Any:
    core = access.legate()
    imaged = [argument for argument in arguments if not argument.is_whole]
    bounds = [images.bounds_of(argument.boxes) for argument in imaged]
    task = tasks.create(None)
    variables = {argument: task.declare_partition() for argument in arguments}
    for argument, variable in variables.items():
        argument.add_to(task, stores[argument.buffer].logical, variable)
        if argument.is_whole:  # Legion warns of an image that has many equal boxes
            task.add_constraint(core.broadcast(variable))
    sources = {id(store): task.add_input(store.logical) for store in bounds}
    first, *others = sources.values()
    for other in others:
        task.add_constraint(core.align(first, other))
    for store, argument in zip(bounds, imaged, strict=True):
        task.add_constraint(core.image(sources[id(store)], variables[argument]))
    return task


def _issue_point(
    point: int,
    launch: Launch,
    arguments: Sequence[_Argument],
    stores: Sequence[Store],
    work: Callable[..., None],
) -> tasks.Job:
    """One point alone, on slices: a launch of one point ignores partitions."""
    used = [argument for argument in arguments if argument.boxes.volumes[point]]
    with access.legate().Scope(machine=tasks.processor_of(point, launch.points, launch.on_gpus)):
        task = _manual_task((1,), launch, used)
        for argument in used:
            box = map(slice, argument.boxes.lo[point].tolist(), argument.boxes.hi[point].tolist())
            argument.add_to(task, stores[argument.buffer].logical[tuple(box)])
        job = tasks.Job(1, lambda context: work(point, used, context), launch.on_gpus)
        job.submit(task)
    return job


def _work(
    launch: Launch, prepared: _Prepared, bindings: Sequence[Binding], run: int, tune: int
) -> Callable[[int, Sequence[_Argument], Any], None]:
    """It holds no store, since a task must not be the one to drop it."""
    bound = [bindings[region.buffer] for region in launch.regions]
    hosted: list[Any] = [b.tile if isinstance(b, HostBuffer) else None for b in bound]
    health = failures.LaunchHealth(launch, bindings, run)
    if config.hardware().ranks > 1:  # this rank may have no point in the launch, to do it in a task
        health.pass_on(only_reported=True)
    instances = [b.allocation.instance if isinstance(b, Store) else None for b in bound]
    carried = [number for number, b in enumerate(bound) if type(b) is CarriedValues]
    library, xp = None, np
    if launch.on_gpus and launch.work:
        from distal_legate.leaves.gpu import cuda

        library = cuda.library(settings().tf32)
        xp, instances = library.xp, [None for _ in bound]

    def act(point: int, arguments: Sequence[_Argument], context: Any) -> None:
        tiles, inputs, outputs = list(hosted), iter(context.inputs), iter(context.outputs)
        for number in carried:
            tiles[number] = Tile(xp.asarray(hosted[number].array), hosted[number].origin)
        for argument in arguments:
            physical = next(inputs) if argument.mode is not Mode.WRITE else None
            physical = next(outputs) if argument.mode is not Mode.READ else physical
            if argument.boxes.hi[point, 0]:
                tile = tiles[argument.number] = argument.tile(physical, point, xp)
                first = instances[argument.number]
                if first and first.is_alone and not first.start <= address(tile.array) < first.end:
                    first.is_alone = False
        if (point, library) not in prepared.actions:
            prepared.actions[point, library] = actions_of(launch, point, library)
        for action in prepared.actions[point, library]:
            action(tiles, tune)

    def work(point: int, arguments: Sequence[_Argument], context: Any) -> None:
        if health.pass_on() or not launch.work:
            return
        try:
            if launch.on_gpus:
                with cuda.on_stream(context.task_stream):
                    act(point, arguments, context)
            else:
                pinning.settle(point, launch.points)
                act(point, arguments, context)
        except BaseException as error:
            health.spoil(failures.record(error, run))

    return work
