"""The terms in which a factorisation is planned, for the runtime and the cost report alike.

Whatever differs between points is an array that broadcasts to the grid.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.linalg.grid.layout import Layers
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Launch, Mode, Routine
from distal_legate.storage.boxes import Boxes

Point: TypeAlias = tuple[int, ...]


def value_at(point: Point, values: Any) -> int:
    array = np.asarray(values)
    return int(array[tuple(at % extent for at, extent in zip(point, array.shape, strict=False))])


class AxisSpan(NamedTuple):
    lo: Any
    hi: Any

    @property
    def size(self) -> Any:
        return np.maximum(self.hi - self.lo, 0)

    def at(self, point: Point) -> slice:
        return slice(value_at(point, self.lo), value_at(point, self.hi))

    def piece(self, number: Any, size: Any) -> "AxisSpan":
        return AxisSpan(*(np.minimum(self.lo + n * size, self.hi) for n in (number, number + 1)))


@dataclass(frozen=True, eq=False)
class BufferPart:
    """The box of a buffer that each point writes, or with `source`, that it reads."""

    buffer: str
    #: For each axis a span, or one position. The axis of a position is dropped from the array.
    key: tuple[Any, ...]
    where: Any = True
    source: "BufferPart | None" = None
    #: How many points wrote the box that is read.
    senders: Any = 1
    #: Whether an earlier phase has read the same, so that the points have it.
    is_fetched: bool = False
    mode: Mode = Mode.WRITE

    def read(self, *key: Any, where: Any = True, senders: Any = 1) -> "BufferPart":
        return BufferPart(self.buffer, key, where, self, senders, mode=Mode.READ)

    def whole(self, where: Any) -> "BufferPart":
        """What one point wrote, as these points read it."""
        return self.read(*self.key, where=where)

    def changed(self) -> "BufferPart":
        """What each point wrote, as it reads and writes that again."""
        return replace(self, mode=Mode.UPDATE)

    def again(self) -> "BufferPart":
        return replace(self, is_fetched=True)

    @cached_property
    def spans(self) -> list[AxisSpan]:
        return [one if isinstance(one, AxisSpan) else AxisSpan(one, one + 1) for one in self.key]

    @cached_property
    def volumes(self) -> Any:
        sizes = (span.size for span in self.spans)
        return reduce(np.multiply, sizes, np.ones((1, 1, 1))) * self.where

    def writers(self, *axes: int) -> Any:
        """How many points have a box, along these axes of the grid."""
        return (self.volumes > 0).sum(axis=axes, keepdims=True)

    def boxes(self, grid: tuple[int, ...]) -> Boxes:
        ends = np.empty((2, *grid, len(self.key)), np.int64)
        for axis, span in enumerate(self.spans):
            ends[0, ..., axis], ends[1, ..., axis] = span
        ends *= (self.volumes > 0)[..., None]
        return Boxes(*ends.reshape(2, -1, len(self.key)))


@dataclass(frozen=True, eq=False)
class Phase:
    """`function(point, *arrays)` at every point, with None for an empty part.

    With `matrix`, the point's tile of the matrix comes before the parts.
    """

    function: Callable[..., None]
    parts: Sequence[BufferPart]
    matrix: Mode | None = None
    flops: Any = 0
    #: Whether it can wait, while the next panel is factored.
    is_trailing: bool = False


#: Phases that run one after another as one launch. None reads a part that another writes.
Stage: TypeAlias = Sequence[Phase]


def tiles_of(layers: Layers) -> Boxes:
    return layers.buffers["matrix"][1]


def launch_of(
    stage: Stage, layers: Layers, had: dict[str, tuple[Boxes, ...]], title: str
) -> Launch:
    """Its buffers are numbered as `had` lists them.

    That has the boxes of each that points last wrote and have read since, and is kept up to date.
    """
    names = list(had)
    label = ", ".join(phase.function.__name__.strip("_") for phase in stage)
    is_urgent = not any(phase.is_trailing for phase in stage)
    launch = Launch(layers.grid, urgent=is_urgent, label=f"{title}: {label}")
    if modes := {phase.matrix for phase in stage if phase.matrix}:
        mode = modes.pop() if len(modes) == 1 else Mode.UPDATE
        launch.add(names.index("matrix"), tiles_of(layers), mode)
    for phase in stage:
        regions = [0] if phase.matrix else []
        for part in phase.parts:
            boxes = part.boxes(layers.grid)
            earlier = had[part.buffer] if part.mode is Mode.READ else ()
            had[part.buffer] = (*earlier, boxes)
            regions.append(launch.add(names.index(part.buffer), boxes, part.mode, earlier))
        launch.work.append(Routine(tuple(regions), _routine(phase, layers)))
    return launch


def _routine(phase: Phase, layers: Layers) -> Callable[..., None]:
    grid = layers.grid
    keys: list[tuple[Any, ...]] = [(0, *map(slice, layers.tile))] if phase.matrix else []
    keys += [
        tuple(slice(None) if isinstance(k, AxisSpan) else 0 for k in p.key) for p in phase.parts
    ]

    def run(number: int, *arrays: Array | None) -> None:
        views = (None if a is None else a[key] for a, key in zip(arrays, keys, strict=True))
        phase.function(tuple(map(int, np.unravel_index(number, grid))), *views)

    return run
