"""A nest as its leaves see it, with the storage of each use: all that the planner asks of it."""

import enum
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.index import Index, distinct
from distal_legate.notation.statement import TARGET, Statement, Temporary, Term, Use
from distal_legate.planning.accesses import Target, reads_of, targets_of
from distal_legate.planning.flows import Flow
from distal_legate.planning.footprint import MAX_TEMPORARY_BYTES, most_copies
from distal_legate.planning.iterations import UNIT, Iterations, iterations
from distal_legate.planning.launches import Calls, LeafCalls
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.substitution import CUPYNUMERIC
from distal_legate.storage.boxes import Boxes, Floats, Ints, Mask
from distal_legate.storage.homes import Home, home_of, induced_layout, spread_layout
from distal_legate.storage.storage import DenseStorage, Storage

#: The fewest bytes that a point is given for its leaves' temporaries.
_LEAST_ROOM = 1 << 16


class Route(enum.Enum):
    """How boxes reach a point."""

    #: Legion is asked for one box of the array: a view at home, a copy elsewhere.
    WHOLE = enum.auto()
    #: It is asked for each piece, and the point puts them together.
    IN_PIECES = enum.auto()
    #: The holders copy the pieces to outboxes, and it is asked for those.
    STAGED = enum.auto()
    #: The point's rank fetches one box for each epoch, and keeps it no longer.
    BY_EPOCH = enum.auto()


class Read(NamedTuple):
    """The boxes of its indices at which some calls read a use."""

    use: Use
    #: Of the tensor that the use stands for.
    slot: int
    storage: Storage
    rows: Ints
    boxes: Boxes
    #: Gives a flow that moves only part of those boxes, if less will do.
    thinned: Callable[[Flow], Flow] = lambda flow: flow


class Write(NamedTuple):
    """A target, which each call writes at its ranges of these indices."""

    target: Target
    slot: int
    storage: Storage
    indices: tuple[Index, ...]


class Copy(NamedTuple):
    """What fills a slot that the frame adds: another, with its axes in another order."""

    source: int
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Frame:
    """This one is for dense tensors. Those for packed and sparse ones say how they differ."""

    nest: Nest

    #: For a box that is partly the point's own. Legion would merge it with that tile for good.
    mixed_route: ClassVar[Route] = Route.STAGED
    #: Whether points write far boxes in place, and keep what they fetch for the next run.
    avoids_copies: ClassVar[bool] = False
    #: Whether one call may add to an element of the target several times.
    adds_repeatedly: ClassVar[bool] = False
    #: Whether CPUs run it if it is too large for the GPUs.
    may_leave_gpus: ClassVar[bool] = False

    @property
    def statement(self) -> Statement:
        return self.nest.statement

    @property
    def is_delegated(self) -> bool:
        """Whether the top level issues its leaves to cuPyNumeric."""
        return self.nest.method == CUPYNUMERIC

    @property
    def copies(self) -> Mapping[int, Copy]:
        """The dense slots that are filled before the leaves run."""
        return {}

    def calls(self, processors: int) -> Iterations:
        return iterations(self.nest, processors)

    def reads(self, calls: Iterations, in_one_memory: bool) -> Iterator[Read]:
        read: dict[Use, Mask] = {}
        for term, _, once in self.statement.products():
            for use in () if self.statement.is_empty(term) else term.uses:
                read[use] = calls.at_origin(once) | read.get(use, False)
        for use, is_read in read.items():
            if found := self.stored(use):
                yield Read(use, *found, np.flatnonzero(is_read), calls.boxes(use.indices)[is_read])

    def writes(self, calls: Iterations) -> Iterator[Write]:
        for target in self.targets:
            found = self.stored(target.use)
            assert found is not None
            yield Write(target, *found, target.use.indices or (UNIT,))

    @property
    def targets(self) -> list[Target]:
        return targets_of(self.statement)

    def stored(self, use: Use) -> tuple[int, Storage] | None:
        """The slot whose arrays hold a use, and how. None if the leaf makes up its values."""
        dtype = self.statement.operands[use.slot].dtype
        return use.slot, DenseStorage(dtype, use.columns, self.home(use.slot))

    def home(self, slot: int) -> Home:
        """Of a slot that is one array."""
        nest, operand = self.nest, self.statement.operands[slot]
        slot = TARGET if slot == self.statement.snapshot else slot
        if distribution := operand.distribution or dict(nest.placed).get(slot):
            return home_of(distribution.layout, operand.shape)
        if use := self.leading_use(slot):
            return home_of(induced_layout(nest, use), operand.shape)
        return home_of(spread_layout(operand.shape, math.prod(nest.grid)), operand.shape)

    def leading_use(self, slot: int) -> Use | None:
        """The use that a tensor with no distribution is cut for."""
        uses = (*(target.use for target in self.targets), *reads_of(self.statement))
        return next((use for use in uses if use.slot == slot), None)

    def products(self, calls: Iterations) -> Iterator[tuple[Term, Use | Temporary, Floats]]:
        """Every term, what it adds to, and how many products each call takes for it."""
        for term, into, once in self.statement.products():
            indices = distinct((*into.indices, *term.indices))
            has_values = all(self.statement.extents[index] for index in indices)
            yield term, into, calls.counts(indices, float) * (calls.at_origin(once) & has_values)

    def leaf_bytes(self, calls: Iterations) -> Floats:
        """The most that each call holds of its own."""
        item = self.statement.dtype.itemsize
        sizes = (item * calls.counts(one.indices, float) for one in self.statement.temporaries)
        return sum((one.clip(max=MAX_TEMPORARY_BYTES) for one in sizes), np.zeros(len(calls.step)))

    def uncounted_bytes(self, calls: Iterations) -> Floats:
        """At each point, an estimate of a result whose size only running will tell."""
        return np.zeros(calls.points)

    def work(self, calls: Iterations, rows: Ints, **fields: Any) -> Calls:
        """The item of a launch that makes these calls."""
        return LeafCalls(**fields)

    def obstacle(self) -> str | None:
        """Why it has no leaf on GPUs, if it has none."""
        return None

    def obstacle_in(self, calls: Iterations) -> str | None:
        """The same, for a reason that lies in the calls."""
        return None

    def largest_sequel(self, calls: Iterations) -> Iterations | None:
        """If a second pass follows from what the first finds: the most that it could write."""
        return None

    def room(self, calls: Iterations, most: int) -> int:
        """The bytes that an array library needs for a point's temporaries, or else about `most`.

        It is a power of two, so that one statement's workspace often serves the next.
        """
        statement = self.statement
        held: list[Use | Temporary] = [
            *reads_of(statement),
            *(t.use for t in self.targets),
            *statement.temporaries,
        ]
        largest = int(max(calls.counts(one.indices, float).max() for one in held))
        wanted = 2 * most_copies(statement) * largest * working_dtype(statement.dtype).itemsize
        if statement.dtype.kind not in "fc":  # with no GEMM, products are spelled out and summed
            wanted = max(wanted, int(calls.counts(statement.indices, float).max()) * 16)
        return max(min(1 << (wanted - 1).bit_length(), 1 << most.bit_length() >> 1), _LEAST_ROOM)
