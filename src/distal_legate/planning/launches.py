"""What the runtime executes: index launches over boxes of buffers, and the work of each point."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.dtypes import DType
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Statement, Use
from distal_legate.planning.accesses import Target
from distal_legate.planning.iterations import Ranges
from distal_legate.scheduling.nest import Body, Method
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.boxes import Boxes, Ints, Mask, ordinals
from distal_legate.storage.shares import Shares
from distal_legate.storage.sparse.trees import ArrayName


class Mode(enum.Enum):
    READ = enum.auto()
    #: The old values are not needed.
    WRITE = enum.auto()
    UPDATE = enum.auto()


@dataclass(frozen=True, eq=False)
class Region:
    """One argument of a launch: a box of a buffer for every point. Written boxes never overlap."""

    buffer: int
    boxes: Boxes
    mode: Mode
    #: If it reads a relay: the box that each point last wrote, and those that it has read since.
    had: tuple[Boxes, ...] = ()


@dataclass(frozen=True, eq=False)
class Windows:
    """Boxes of index values, each with the point that uses it and its place in a buffer."""

    buffer: int
    #: For each axis of the buffer, the column of `boxes` that it follows.
    axes: tuple[int, ...]
    point: Ints
    boxes: Boxes
    #: A position in the buffer, less the index values.
    shift: Ints
    #: The argument of the launch that holds each window.
    region: Ints | None = None

    @classmethod
    def in_place(cls, buffer: int, axes: tuple[int, ...], point: Ints, boxes: Boxes) -> "Windows":
        return cls(buffer, axes, point, boxes, np.zeros_like(boxes.lo))

    def __getitem__(self, rows: Ints | Mask) -> "Windows":
        region = None if self.region is None else self.region[rows]
        return Windows(
            self.buffer, self.axes, self.point[rows], self.boxes[rows], self.shift[rows], region
        )

    @property
    def merged(self) -> "Windows":
        """Of windows in one region: the one around each point's, with no shift."""
        point, boxes = self.boxes.shifted(self.shift).bounding(self.point)
        region = None if self.region is None else self.region[: len(point)]
        return Windows(self.buffer, self.axes, point, boxes, np.zeros_like(boxes.lo), region)

    @property
    def stored(self) -> Boxes:
        """The boxes in the buffer's own coordinates."""
        return self.boxes.shifted(self.shift)[:, list(self.axes)]


@dataclass(frozen=True, eq=False)
class Moves:
    """Row by row, `into = operator(beta * into, source)`, with beta 1 on rows not `first`.

    A beta of 0 stands for the operator's identity, and so does a missing source.
    """

    into: Windows
    source: Windows | None
    beta: complex = 0
    first: Mask | None = None
    operator: np.ufunc = np.add


@dataclass(frozen=True, eq=False)
class Diagonals:
    """The part of a packed target's diagonal that lies in each window is scaled by its beta."""

    windows: Windows
    target: Target


#: What a leaf calls an array: a use for its values, or with a name, for a level's array.
Key: TypeAlias = Use | tuple[Use, ArrayName]


@dataclass(frozen=True, eq=False)
class Calls:
    """Row by row, the statement on these ranges. Each kind of storage has its kind of calls."""

    statement: Statement
    method: Method | None
    point: Ints
    ranges: dict[Index, Ranges]
    #: A point has at most one for each, or several in one region if the tensor is packed.
    windows: dict[Key, Windows]
    beta: complex
    #: The rows that are first to touch their part of the target, and so apply beta.
    first: Mask
    #: The bytes that a point has for temporaries, if an array library runs the leaf.
    room: int = field(default=0, kw_only=True)
    #: On a GPU, the argument of the launch that holds them.
    workspace: int | None = field(default=None, kw_only=True)


class LeafCalls(Calls):
    """Those of the dense leaf."""


@dataclass(frozen=True, eq=False)
class Visits:
    """`function(array, lo)` on each window, where `lo` is the window's first position."""

    windows: Windows
    function: Callable[[NDArray[Any], tuple[int, ...]], object]


@dataclass(frozen=True, eq=False)
class Routine:
    """`function(point, *arrays)` at every point, with its box of each of these regions.

    An empty box is given as None.
    """

    regions: tuple[int, ...]
    function: Callable[..., object]


@dataclass(eq=False)
class Launch:
    grid: tuple[int, ...]
    regions: list[Region] = field(default_factory=list)
    work: list[Moves | Calls | Diagonals | Visits | Routine] = field(default_factory=list)
    #: Other points are waiting for it, so it goes before other work that is ready.
    urgent: bool = False
    #: What profiles and timelines call it, if its work does not say.
    label: str = ""
    on_gpus: bool = False

    @property
    def points(self) -> int:
        return math.prod(self.grid)

    @property
    def is_issued_to_cupynumeric(self) -> bool:
        return any(isinstance(w, LeafCalls) and w.method == CUPYNUMERIC for w in self.work)

    @property
    def purpose(self) -> tuple[str, str]:
        """A label, and whether the launch is there to "compute" or to "move"."""
        for work in self.work:
            if isinstance(work, Calls):
                return self.label or str(
                    work.method if isinstance(work.method, Body) else work.statement
                ), "compute"
            if isinstance(work, Visits | Routine):
                return self.label or getattr(work.function, "__name__", "function"), "compute"
        copies = any(isinstance(work, Moves) and work.source for work in self.work)
        return self.label or ("copy" if copies else "fill" if self.work else "place"), "move"

    def add(self, buffer: int, boxes: Boxes, mode: Mode, had: tuple[Boxes, ...] = ()) -> int:
        self.regions.append(Region(buffer, boxes, mode, had))
        return len(self.regions) - 1

    def within(self, region: int, windows: Windows) -> Windows:
        return replace(windows, region=np.full(len(windows.point), region))

    def cover(self, windows: Windows, mode: Mode) -> Windows:
        """Add one argument that holds all of each point's windows."""
        boxes = windows.stored.by_point(windows.point, self.points)
        return self.within(self.add(windows.buffer, boxes, mode), windows)

    def tile_windows(self, buffer: int, tiles: Boxes, mode: Mode) -> Windows:
        """Add an argument with a tile for each point."""
        point, axes = np.flatnonzero(tiles.volumes), tuple(range(tiles.lo.shape[1]))
        windows = Windows.in_place(buffer, axes, point, tiles[point])
        return self.within(self.add(buffer, tiles, mode), windows)

    def read_each(self, windows: Windows) -> Windows:
        """Add an argument for each of a point's windows, so that nothing between them moves."""
        turn, first = ordinals(windows.point), len(self.regions)
        for number in range(int(turn.max(initial=-1)) + 1):
            self.cover(windows[turn == number], Mode.READ)
        return replace(windows, region=first + turn)


@dataclass(frozen=True)
class Buffer:
    shape: tuple[int, ...]
    dtype: DType
    #: Whether it is a number, which even a GPU's task reads from the host.
    is_on_host: bool = False
    #: Whether it is one of a sparse tensor's arrays.
    is_sparse: bool = False
    #: If it is a relay, the box that each rank has memory for. A relay's values have no owner: they
    #: stay where they are written, until the next write makes all of them void.
    reach: Shares | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Claim(NamedTuple):
    """The instances of a buffer that a program makes. They outlast it while they are valid."""

    #: Equal if the boxes are, and so the instances.
    key: int
    #: Their bytes, and how many they are, in the fullest memory.
    size: int
    pieces: int = 1


@dataclass(frozen=True)
class Demand:
    """What a program takes in each framebuffer, or else on each rank besides the tensors."""

    on_gpus: bool
    claims: dict[int, Claim]
    #: What cuPyNumeric takes only while the program runs.
    passing: int

    @property
    def size(self) -> int:
        return self.passing + sum(claim.size for claim in self.claims.values())


@dataclass(eq=False)
class Program:
    """Launches over buffers. The first buffers are a statement's slots."""

    buffers: list[Buffer]
    #: The buffers that the runtime makes for each run.
    scratch: list[int] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    #: If it runs on GPUs or through cuPyNumeric.
    demand: Demand | None = None

    @property
    def scratch_bytes(self) -> int:
        return sum(self.buffers[number].nbytes for number in self.scratch)

    def stack(self, slots: int, boxes: Boxes, dtype: DType) -> "Stack":
        """A scratch buffer with room for `slots` of these boxes."""
        size = boxes.extents.max(axis=0).tolist()
        return Stack(self.add_scratch((slots * size[0], *size[1:]), dtype), size[0])

    def add_scratch(self, shape: tuple[int, ...], dtype: DType) -> int:
        self.scratch.append(len(self.buffers))
        self.buffers.append(Buffer(shape, dtype))
        return self.scratch[-1]


@dataclass(frozen=True)
class Stack:
    """A buffer of equal slots, one after another along its first axis."""

    buffer: int
    height: int

    def windows(self, slot: Ints, point: Ints, boxes: Boxes, shift: Ints) -> Windows:
        """Each box in its slot. `shift` takes it to its place in the first."""
        shift = shift.copy()
        shift[:, 0] += slot * self.height
        return Windows(self.buffer, tuple(range(shift.shape[1])), point, boxes, shift)
