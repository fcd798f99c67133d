"""A statement with its loops in order, and what the schedule has said of each."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from distal_legate.notation.distribution import Distribution
from distal_legate.notation.index import Index
from distal_legate.notation.machine import Machine
from distal_legate.notation.statement import Statement, Use
from distal_legate.scheduling.relations import Relation, introduced, replaced


class Body(ABC):
    """A leaf that overwrites a statement's targets with something other than its terms."""

    __name__: str

    @abstractmethod
    def record(self, tape: Any, arrays: Any, extents: Any, at_origin: frozenset[Index]) -> None:
        """Put its work for one box on a tape."""


#: The name of a contraction method, or the user's own `kernel(out, *operands)`.
Method: TypeAlias = str | Callable[..., object] | Body


class ScheduleError(ValueError):
    """A scheduling command that cannot be applied to this schedule."""


@dataclass(frozen=True)
class Nest:
    statement: Statement
    loops: tuple[Index, ...]
    relations: tuple[Relation, ...] = ()
    machine: Machine | None = None
    #: The loop on each of the machine's dimensions, for the levels distributed so far.
    distributed: tuple[Index, ...] = ()
    #: Slots, each with the loop for one iteration of which its box is fetched.
    communicated: tuple[tuple[int, Index], ...] = ()
    parallel: Index | None = None
    #: The innermost loops that `method` stands in for, once substituted.
    leaf: frozenset[Index] = frozenset()
    method: Method | None = None
    #: Where operands that have no distribution of their own are to live.
    placed: tuple[tuple[int, Distribution], ...] = ()
    #: Whether cuts move to where they share out work evenly: on a packed target, or under pos.
    is_balanced: bool = False

    @classmethod
    def of(cls, statement: Statement) -> "Nest":
        return cls(statement, statement.indices)

    @cached_property
    def extents(self) -> dict[Index, int]:
        """The extent of every loop, past and present.

        A loop over an empty index runs once, for the terms that lack the index.
        """
        extents = {index: max(extent, 1) for index, extent in self.statement.sizes}
        for relation in self.relations:
            extents |= introduced(relation, extents)
        return extents

    @property
    def grid(self) -> tuple[int, ...]:
        """The extents of the machine's levels that have been distributed."""
        return self.machine.shape[: len(self.distributed)] if self.machine else (1,)

    def launch_grid(self, processors: int) -> tuple[tuple[int, ...], int]:
        """The grid of tasks, and how many of them a point has for its parallel loop."""
        lanes = max(processors // math.prod(self.grid), 1) if self.parallel else 1
        return (*self.grid, lanes) if lanes > 1 else self.grid, lanes

    @cached_property
    def step_loops(self) -> tuple[Index, ...]:
        """The sequential loops around the leaf. All loops inside them run in one leaf call."""
        depth = max((self.loops.index(loop) + 1 for _, loop in self.communicated), default=0)
        if self.method is not None and not isinstance(self.method, Body):
            depth = len(self.loops) - len(self.leaf)
        apart = (*self.distributed, self.parallel)
        steps = tuple(loop for loop in self.loops[:depth] if loop not in apart)
        return steps if all(map(self.may_step, steps)) else ()

    def may_step(self, loop: Index) -> bool:
        """A leaf that overwrites its targets must be given other parts of them at each step."""
        statement = self.statement
        if not (statement.others or isinstance(self.method, Body)):
            return True
        targets = (statement.target, *(use for use, _ in statement.others))
        return all(self.moves_along(loop, target) for target in targets)

    def moves_along(self, loop: Index, use: Use) -> bool:
        """Whether the loop came from one of the use's indices."""
        return any(loop in self.descendants(self.statement.loop_of(i)) for i in use.indices)

    @property
    def inner_loops(self) -> list[Index]:
        """Those that are neither distributed nor steps."""
        return [loop for loop in self.loops if loop not in (*self.distributed, *self.step_loops)]

    @property
    def cuttable(self) -> list[Index]:
        """The inner loops that the automatic schedule may cut."""
        whole = (self.descendants(self.statement.loop_of(i)) for i in self.statement.uncut)
        barred = set[Index]().union(*whole)
        return [loop for loop in self.inner_loops if loop not in barred]

    def descendants(self, loop: Index, *, after: int = 0) -> set[Index]:
        """The present loops that came from `loop`, through the relations from number `after` on."""
        found = {loop}
        for relation in self.relations[after:]:
            if found.intersection(replaced(relation)):
                found.update(introduced(relation, self.extents))
        return found.intersection(self.loops)
