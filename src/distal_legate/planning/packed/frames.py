"""Restates a statement over positions in its tensors' stores, as far as those agree on an order."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from distal_legate.notation.calls import substituted
from distal_legate.notation.index import Index, distinct
from distal_legate.notation.proofs import bundled
from distal_legate.notation.statement import (
    TARGET,
    Call,
    Constant,
    Factor,
    Operand,
    Source,
    Statement,
    Term,
    Use,
)
from distal_legate.notation.symmetry import parity
from distal_legate.planning.frame import Frame
from distal_legate.planning.packed.cancelling import cancelling
from distal_legate.planning.packed.frame import PackedFrame
from distal_legate.scheduling.nest import Nest
from distal_legate.scheduling.relations import Rotate
from distal_legate.scheduling.temporaries import pair_up, unused_names
from distal_legate.storage.packed.arrangement import arrangement_of
from distal_legate.storage.packed.orders import Deal, Order, order_of
from distal_legate.storage.packed.storage import Lookup, View


@lru_cache(maxsize=256)
def packed_frame(nest: Nest) -> Frame:
    """A plain frame if the nest can run on the stores as they are, and else a packed one."""
    return _framed(with_bundles(nest))


def _framed(nest: Nest) -> Frame:
    written, framer = nest.statement, _Framer(nest.statement)
    target, _ = framer.use(written.target)
    terms = tuple(framer.term(term, written.target.axes) for term in written.terms)
    statement = replace(
        written,
        others=tuple((framer.use(use)[0], operator) for use, operator in written.others),
        operands=tuple(framer.operands),
        target=target,
        terms=terms,
        unproven=(),
        bundles=(),
        uncut=frozenset(map(written.loop_of, written.uncut)),
    )
    placed = tuple(pair for pair in nest.placed if not written.operands[pair[0]].symmetry)
    framed = replace(nest, statement=statement, placed=placed)
    if not framer.weights and all(view.is_direct for view in framer.views.values()):
        return Frame(framed)
    if written.others:
        raise ValueError(f"{written} has further targets, so its tensors must be stored alike.")
    is_diagonal = written.target.axes != written.target.indices
    diagonal = (framer.arrangements[TARGET], written.target) if is_diagonal else None
    return PackedFrame(framed, framer.orders, framer.views, framer.weights, diagonal)


@lru_cache(maxsize=256)
def with_bundles(nest: Nest) -> Nest:
    """Of the loops that the schedule leaves whole, those of a group walk only its unique part."""
    statement = nest.statement
    if statement.bundles or statement.temporaries or statement.is_sparse or callable(nest.method):
        return nest
    rotating = (by for r in nest.relations if isinstance(r, Rotate) for by in r.by)
    whole = {*nest.loops} - {*nest.distributed, *nest.step_loops, nest.parallel, *rotating}
    whole -= {statement.target.axes[axis] for group in cancelling(statement) for axis in group.axes}
    fused = bundled(
        statement, [index for index in statement.indices if index in whole], nest.extents
    )
    loops, leaf = distinct(map(fused.loop_of, nest.loops)), frozenset(map(fused.loop_of, nest.leaf))
    result = replace(nest, statement=fused, loops=loops, leaf=leaf)
    # With no sum to spread it over, finding a position's coordinates costs more than it saves.
    has_sum = len(statement.indices) > len(statement.target.indices)
    return result if has_sum or not isinstance(_framed(result), PackedFrame) else nest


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
        self._names = unused_names(statement)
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
            return substituted(source, self._argument), 1
        if isinstance(source, Constant):
            return source, 1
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
        weights = []
        for bundle in () if self.statement.is_idempotent else self.statement.bundles:
            if bundle.members[0] in set(term.indices) - set(kept):
                if bundle.sign < 0:
                    coefficient *= math.factorial(len(bundle.members))
                else:
                    like = Operand("weight", (), self.statement.dtype)
                    weights.append(use := self._added(like, (bundle.index,)))
                    self.weights[use] = self.orders[bundle.index]
        once = frozenset(map(self.statement.loop_of, term.once))
        scales = tuple(self.use(scale)[0] for scale in term.scales)
        framed = Term(coefficient, (*factors, *map(Factor, weights)), once, scales)
        for use in weights if len(factors) > 1 else ():
            framed = self._folded(framed, use, tuple(map(self.statement.loop_of, kept)))
        return framed

    def _folded(self, term: Term, weights: Use, kept: tuple[Index, ...]) -> Term:
        """The weights go into the smallest factor, so that a product of two stays one of two."""
        sources, extents = [factor.source for factor in term.factors], self.statement.extents
        at = min(
            (n for n, x in enumerate(sources) if x != weights and weights.axes[0] in x.indices),
            key=lambda n: math.prod(extents[index] for index in sources[n].indices),
        )
        return pair_up(term, kept, [(at, sources.index(weights)), ()], self._names)
