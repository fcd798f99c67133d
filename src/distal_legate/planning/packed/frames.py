"""Restates a statement over positions in its tensors' stores, as far as those agree on an order."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from distal_legate.notation.index import Index, distinct
from distal_legate.notation.proofs import bundled
from distal_legate.notation.statement import (
    TARGET,
    Call,
    Factor,
    Operand,
    Source,
    Statement,
    Term,
    Use,
)
from distal_legate.notation.symmetry import parity
from distal_legate.planning.packed.triangles import Chain
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.relations import Rotate
from distal_legate.scheduling.temporaries import precompute_pairs
from distal_legate.storage.boxes import Ints
from distal_legate.storage.packed.arrangement import Arrangement, arrangement_of
from distal_legate.storage.packed.orders import Deal, Order, order_of


@dataclass(frozen=True)
class Lookup:
    """How the loops reach one stored axis."""

    order: Order
    #: For each of the order's coordinates: an index, and which of that index's coordinates it is.
    members: tuple[tuple[Index, int], ...]
    #: The index whose values are the positions themselves, if there is one.
    direct: Index | None


@dataclass(frozen=True)
class View:
    """One use of the tensor in a slot of the user's statement."""

    slot: int
    lookups: tuple[Lookup, ...]

    @cached_property
    def is_direct(self) -> bool:
        return all(lookup.direct for lookup in self.lookups)

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        """In the order of the store."""
        return distinct(index for lookup in self.lookups for index, _ in lookup.members)

    @cached_property
    def is_slice(self) -> bool:
        """Whether a box of its indices is a box of the store."""
        return self.is_direct and len(self.indices) == len(self.lookups)


@dataclass(frozen=True, eq=False)
class Frame:
    """A dense nest. A use that is not direct has a slot of its own, filled a block at a time."""

    nest: Nest
    #: The coordinates that the values of each index stand for.
    orders: dict[Index, Order]
    views: dict[Use, View]
    #: The vectors that say how often each value of a summed bundle counts.
    weights: dict[Use, Order]
    #: The target as the user wrote it, if that repeats an index.
    diagonal: tuple[Arrangement, Use] | None

    @property
    def overwrites(self) -> bool:
        return self.nest.statement.beta == 0 and not self.diagonal

    @cached_property
    def chains(self) -> list[Chain]:
        """The target's groups that the loops walk in full."""
        found = []
        for lookup in self.views[self.nest.statement.target].lookups:
            single = distinct(i for i, _ in lookup.members if self.orders[i].members == 1)
            if len(single) > 1:
                found.append(
                    Chain(single, tuple(self.orders[i] for i in single), lookup.order.sign < 0)
                )
        return found

    @property
    def is_direct(self) -> bool:
        """Whether the nest can run on the stores as they are."""
        return not self.weights and all(view.is_direct for view in self.views.values())

    @cached_property
    def repeating(self) -> set[Index]:
        """The indices that some product lacks, so that it is repeated for each part of them."""
        statement = self.nest.statement
        spaces = (
            {*into.indices, *term.indices, *once} for term, into, once in statement.products()
        )
        return {index for space in spaces for index in statement.indices if index not in space}

    def bounds(self, member: tuple[Index, int], lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """A range that holds the member's coordinates, for each range of its index."""
        order = self.orders[member[0]]
        if order.pieces > 1:
            return np.zeros_like(lo), np.full_like(hi, order.extent)
        first, last = (order.coordinates(at)[0] for at in (lo, hi - 1))
        return first * (member[1] == 0), last + 1


@lru_cache(maxsize=256)
def frame_of(nest: Nest) -> Frame:
    framer = _Framer(nest.statement)
    target, _ = framer.use(nest.statement.target)
    terms = tuple(framer.term(term, nest.statement.target.axes) for term in nest.statement.terms)
    statement = replace(
        nest.statement,
        operands=tuple(framer.operands),
        target=target,
        terms=terms,
        unproven=(),
        bundles=(),
        uncut=frozenset(map(nest.statement.loop_of, nest.statement.uncut)),
    )
    placed = tuple(pair for pair in nest.placed if not nest.statement.operands[pair[0]].symmetry)
    framed = replace(nest, statement=statement, placed=placed)
    if statement.is_automatic and not callable(nest.method):
        framed = precompute_pairs(framed)
    written = nest.statement.target
    diagonal = None if written.axes == written.indices else (framer.arrangements[TARGET], written)
    return Frame(framed, framer.orders, framer.views, framer.weights, diagonal)


@lru_cache(maxsize=256)
def with_bundles(nest: Nest) -> Nest:
    """Of the loops that the schedule leaves whole, those of a group walk only its unique part."""
    statement = nest.statement
    if statement.bundles or statement.temporaries or callable(nest.method):
        return nest
    rotating = (by for r in nest.relations if isinstance(r, Rotate) for by in r.by)
    whole = {*nest.loops} - {*nest.distributed, *nest.step_loops, nest.parallel, *rotating}
    fused = bundled(
        statement, [index for index in statement.indices if index in whole], nest.extents
    )
    loops, leaf = distinct(map(fused.loop_of, nest.loops)), frozenset(map(fused.loop_of, nest.leaf))
    result = replace(nest, statement=fused, loops=loops, leaf=leaf)
    # With no sum to spread it over, finding a position's coordinates costs more than it saves.
    has_sum = len(statement.indices) > len(statement.target.indices)
    return result if has_sum or frame_of(result).is_direct else nest


class _Framer:
    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.arrangements = [arrangement_of(operand) for operand in statement.operands]
        self.operands = [
            replace(operand, shape=stored.shape, distribution=stored.distribution, symmetry=())
            for operand, stored in zip(statement.operands, self.arrangements, strict=True)
        ]
        self.members = {index: (index, 0) for index in statement.indices}
        self.natural = {index: order_of(extent) for index, extent in statement.sizes}
        for bundle in statement.bundles:
            self.members |= {m: (bundle.index, at) for at, m in enumerate(bundle.members)}
            deals = (Deal(),) * len(bundle.members)
            self.natural[bundle.index] = order_of(bundle.extent, bundle.sign, deals)
        read = (use for term, _, _ in statement.products() for use in term.uses)
        self.uses = list(dict.fromkeys([statement.target, *read]))
        self.orders = {index: self._order(index) for index in statement.indices}
        self.views: dict[Use, View] = {}
        self.weights: dict[Use, Order] = {}
        self._framed: dict[Use, tuple[Use, int]] = {}

    def _axes(self, use: Use) -> list[tuple[Order, tuple[tuple[Index, int], ...]]]:
        stored = self.arrangements[use.slot]
        return [
            (order, tuple(self.members[use.axes[axis]] for axis in axes))
            for axes, order in zip(stored.axes, stored.orders, strict=True)
        ]

    def _is_all_of(
        self, index: Index, order: Order, members: tuple[tuple[Index, int], ...]
    ) -> bool:
        natural = self.natural[index]
        whole = {(index, at) for at in range(natural.members)}
        return (order.members, order.sign, set(members)) == (natural.members, natural.sign, whole)

    def _order(self, index: Index) -> Order:
        """That of the largest tensors, if fetching the others' whole axis costs less than they do.

        Otherwise it is the natural one, whose ranges are ranges in every piece of every order.
        """
        natural, sizes = self.natural[index], {self.natural[index]: 0}
        for use in self.uses:
            for order, members in self._axes(use):
                if index not in dict(members):
                    continue
                # Mirror images lie in few pieces if the whole group has one phase.
                is_in_phase = use.slot == TARGET or len({*order.deals}) == 1
                if self._is_all_of(index, order, members):
                    wanted = order
                elif natural.members == 1 and is_in_phase:
                    wanted = order.member(members.index((index, 0)))
                else:
                    return natural
                sizes[wanted] = sizes.get(wanted, 0) + math.prod(self.arrangements[use.slot].shape)
        best = max(sizes, key=sizes.__getitem__)
        others = sum(sizes.values()) - sizes[best]
        return best if others * best.pieces < sizes[best] else natural

    def use(self, use: Use) -> tuple[Use, int]:
        """The use in the frame, and the sign from putting its bundles' members in order."""
        if use not in self._framed:
            lookups, sign = [], 1
            for order, members in self._axes(use):
                index = members[0][0]
                is_direct = order == self.orders[index] and self._is_all_of(index, order, members)
                lookups.append(Lookup(order, members, index if is_direct else None))
                sign *= parity([at for _, at in members]) if is_direct and order.sign < 0 else 1
            view = View(use.slot, tuple(lookups))
            framed = Use(use.slot, tuple(lookup.members[0][0] for lookup in lookups))
            if not view.is_direct:
                axes = distinct(map(self.statement.loop_of, use.axes))
                if use.slot == TARGET:  # a leaf sees each mirror image as it sees the target
                    axes = tuple(sorted(axes, key=self.statement.indices.index))
                framed = self._added(self.operands[use.slot], axes)
            self.views[framed], self._framed[use] = view, (framed, sign)
        return self._framed[use]

    def _added(self, like: Operand, axes: tuple[Index, ...]) -> Use:
        shape = tuple(self.statement.extents[index] for index in axes)
        self.operands.append(Operand(like.name, shape, like.dtype))
        return Use(len(self.operands) - 1, axes)

    def _source(self, source: Source) -> tuple[Source, int]:
        """The source in the frame, and the sign that it must then be given."""
        if isinstance(source, Use):
            return self.use(source)
        if isinstance(source, Call):
            return replace(source, arguments=tuple(map(self._argument, source.arguments))), 1
        indices = distinct(map(self.statement.loop_of, source.indices))
        terms = tuple(self.term(part, source.indices) for part in source.terms)
        return replace(source, indices=indices, terms=terms), 1

    def _argument(self, source: Source) -> Source:
        """A sign cannot be taken out of a function."""
        framed, sign = self._source(source)
        if sign > 0:
            return framed
        assert isinstance(framed, Use)
        dtype = self.operands[framed.slot].dtype
        return Call(np.negative, (framed,), (dtype,), dtype)

    def term(self, term: Term, kept: tuple[Index, ...]) -> Term:
        coefficient, factors = term.coefficient, []
        for factor in term.factors:
            source, sign = self._source(factor.source)
            coefficient *= sign
            factors.append(replace(factor, source=source))
        for bundle in self.statement.bundles:
            if bundle.members[0] in set(term.indices) - set(kept):
                if bundle.sign < 0:
                    coefficient *= math.factorial(len(bundle.members))
                else:
                    like = Operand("weight", (), self.statement.dtype)
                    factors.append(Factor(weights := self._added(like, (bundle.index,))))
                    self.weights[weights] = self.orders[bundle.index]
        once = frozenset(map(self.statement.loop_of, term.once))
        return Term(coefficient, tuple(factors), once, tuple(self.use(x)[0] for x in term.scales))
