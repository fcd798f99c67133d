"""Gathers operations that share indices into groups, which run a tile at a time.

What passes between a group's members stays in the cache, and is stored only if something else
reads it. That is how `exp(X @ Y.T) @ w` does without its matrix, and how one pass gives several
results.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from distal_legate.compiler.graph.operations import Operation, Program, fresh_names
from distal_legate.compiler.graph.tiling import Model, Spread, Tiling, foreseen
from distal_legate.notation.distribution import Layout
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Term
from distal_legate.storage.hardware import Hardware

_MOST_MEMBERS = 16
#: Less than this many bytes in common are no reason to run together.
_LEAST_SHARED = 1 << 13
#: A group must save this share of the time, since its schedule has less freedom.
_LEAST_SAVING = 0.02


@dataclass(eq=False)
class Group:
    #: By their places in the program.
    members: dict[int, Operation]
    #: The indices that all members have, under one name, and that none needs whole.
    common: tuple[Index, ...]
    #: The members' results that outlive it.
    stored: set[int]
    tiling: Tiling | None = None

    @property
    def operations(self) -> list[Operation]:
        return [self.members[at] for at in sorted(self.members)]


def grouped(
    program: Program, hardware: Hardware, host_limit: int, lying: Mapping[int, Layout]
) -> list[Group]:
    """All operations, alone or together, in an order in which they can run.

    `lying` has the inputs that are spread over several ranks.
    """
    grouping = _Grouping(program, hardware, foreseen(program, hardware, host_limit, lying))
    # A group runs on CPUs. That beats the GPUs only for what would not stay in their memory.
    least = hardware.gpus * hardware.framebuffer // 2 if hardware.gpus else _LEAST_SHARED
    for first, second in grouping.links(least):
        grouping.try_merging(first, second)
    return grouping.in_order()


class _Grouping:
    def __init__(self, program: Program, hardware: Hardware, spread: Spread) -> None:
        self._spread = spread
        self._program, self._hardware, operations = program, hardware, program.operations
        self._maker = {program.result(one): at for at, one in enumerate(operations)}
        self._readers: dict[int, set[int]] = defaultdict(set)
        for at, one in enumerate(operations):
            for value in program.reads(one):
                self._readers[value].add(at)
        #: What must run before each operation. An update waits for the old value's readers.
        self._needs = [
            {self._maker[value] for value in program.reads(one) if value in self._maker}
            | (self._readers[one.old] - {at} if one.updates and one.old is not None else set())
            for at, one in enumerate(operations)
        ]
        self._needed_by = [
            {n for n, needs in enumerate(self._needs) if at in needs}
            for at in range(len(operations))
        ]
        self._group_of = [
            Group(
                {at: one},
                tuple(i for i, n in one.extents.items() if n > 1 and i not in one.uncut),
                {program.result(one)},
            )
            for at, one in enumerate(operations)
        ]

    def links(self, least: int) -> Iterator[tuple[int, int]]:
        """Pairs of operations that touch one slot, from the most bytes down to `least`."""
        touching: dict[int, list[int]] = defaultdict(list)
        sizes = {}
        for at, one in enumerate(self._program.operations):
            for use in (one.target, *one.uses) if self._may_join(one) else ():
                sizes[use.slot] = one.volume(use.axes) * self._program.dtype_of(use).itemsize
                touching[use.slot].append(at)
        for slot in sorted(touching, key=lambda slot: -sizes[slot]):
            if sizes[slot] >= least:
                yield from itertools.pairwise(dict.fromkeys(touching[slot]))

    def try_merging(self, first: int, second: int) -> None:
        """Their groups, and all that must run between those, become one if that is quicker."""
        ends = {self._group_of[first], self._group_of[second]}
        if len(ends) == 1:
            return
        between = self._reached(ends, self._needs) & self._reached(ends, self._needed_by)
        parts = sorted({*ends, *between}, key=lambda group: min(group.members))
        operations = [one for group in parts for one in group.operations]
        if len(operations) > _MOST_MEMBERS or not all(map(self._may_join, operations)):
            return
        whole: Group | None = parts[0]
        for part in parts[1:]:
            whole = whole and self._merged(whole, part)
        apart = sum(self._tiling(part).seconds for part in parts) if whole else 0
        if whole and self._tiling(whole).seconds < (1 - _LEAST_SAVING) * apart:
            for at in whole.members:
                self._group_of[at] = whole

    def _merged(self, a: Group, b: Group) -> Group | None:
        """Their indices are matched on the largest tensor that both touch, if one allows it."""
        ours, theirs = (
            [(use, one.volume(use.axes)) for one in x.operations for use in (one.target, *one.uses)]
            for x in (a, b)
        )
        pairs = [(size, x, y) for x, size in ours for y, _ in theirs if x.slot == y.slot]
        for _, own, other in sorted(pairs, key=lambda pair: -pair[0]):
            axes = zip(own.axes, other.axes, strict=True)
            if names := {
                y: x for x, y in axes if x in a.common and y in b.common and self._agree(a, x, b, y)
            }:
                break
        else:
            return None
        members = dict(a.members)
        for at, one in b.members.items():
            others = (index for index in one.extents if index not in names)
            members[at] = one.renamed(names | fresh_names(others, names.values()))
        stored = {
            value
            for value in a.stored | b.stored
            if value in self._program.live or not self._readers[value] <= members.keys()
        }
        return Group(members, tuple(names.values()), stored)

    def in_order(self) -> list[Group]:
        """As near to the program's own as can be."""
        groups = {max(group.members): group for group in self._group_of}
        waiting = {
            at: {max(x.members) for x in self._before(group)} for at, group in groups.items()
        }
        ready, order = sorted(at for at, needs in waiting.items() if not needs), []
        while ready:
            order.append(groups[done := heapq.heappop(ready)])
            for at, needs in waiting.items():
                if needs == {done}:
                    heapq.heappush(ready, at)
                needs.discard(done)
        return order

    def _may_join(self, operation: Operation) -> bool:
        program, target = self._program, operation.target
        dtype = program.dtype_of(target)
        return (
            program.is_plain(operation)
            and program.is_whole(target)
            and not operation.updates
            and 0 not in operation.extents.values()
            and all(use.axes == use.indices for use in (target, *operation.uses))
            and dtype != np.float16
            and not any(map(_has_intermediates, operation.terms))
            and (dtype == operation.dtype or not operation.summed)
        )

    def _agree(self, a: Group, x: Index, b: Group, y: Index) -> bool:
        """Whether each value that passes between the two has these indices on one axis."""
        for (maker, own), (reader, other) in itertools.permutations([(a, x), (b, y)]):
            made = {self._program.result(one): one.target for one in maker.members.values()}
            for use in (use for one in reader.members.values() for use in one.uses):
                target = made.get(self._program.value_of(use))
                if target and not (
                    use.slot == target.slot
                    and (own, other) in zip(target.axes, use.axes, strict=True)
                ):
                    return False
        return True

    def _before(self, group: Group) -> set[Group]:
        return {self._group_of[n] for at in group.members for n in self._needs[at]} - {group}

    def _reached(self, groups: set[Group], edges: list[set[int]]) -> set[Group]:
        """Along one edge or more."""
        pending, found = list(groups), set[Group]()
        while pending:
            group = pending.pop()
            new = {self._group_of[n] for at in group.members for n in edges[at]} - found - {group}
            found |= new
            pending += new
        return found

    def _tiling(self, group: Group) -> Tiling:
        if group.tiling is None:
            members = group.operations, group.common, group.stored
            group.tiling = Model(self._program, *members, self._hardware, self._spread).best
        return group.tiling


def _has_intermediates(term: Term) -> bool:
    """Each tile would compute those again. A product has some unless one factor has all indices."""
    factors = [factor.source.indices for factor in term.factors if factor.source.indices]
    is_chain = len(factors) > 2 and max(map(len, factors)) < len(term.indices)
    return is_chain or bool(term.temporaries)
