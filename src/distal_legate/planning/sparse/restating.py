"""Restates a sparse statement as its leaf walks it: sums of products of tensors that lie in order.

A factor that lies out of order becomes a copy, and one that is no tensor becomes a temporary. A
function is computed only on a pattern, if it is zero elsewhere or another factor is.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from distal_legate.notation.calls import with_uses
from distal_legate.notation.dtypes import working_dtype
from distal_legate.notation.formats import COO, fitted
from distal_legate.notation.identities import identity_of
from distal_legate.notation.index import Index
from distal_legate.notation.statement import (
    TARGET,
    Call,
    Constant,
    Factor,
    Source,
    Statement,
    Temporary,
    Term,
    Use,
)
from distal_legate.planning.frame import Copy
from distal_legate.planning.sparse.chains import as_pattern, estimate, supports_in
from distal_legate.planning.sparse.functions import (
    Folded,
    Sampled,
    as_sum,
    has_sparse,
    inputs_of,
    sampled,
)
from distal_legate.planning.sparse.ordering import ordering_of, without_beta
from distal_legate.planning.sparse.slots import Slots
from distal_legate.planning.sparse.supports import Support, Supports, intersection, ones, union
from distal_legate.planning.sparse.walk import Walk, with_inputs
from distal_legate.scheduling import paths
from distal_legate.storage.sparse.homes import forest_of
from distal_legate.storage.sparse.summary import Summary
from distal_legate.storage.sparse.trees import Forest


def walk_of(written: Statement, patterns: Mapping[int, Summary]) -> tuple[Walk, dict[int, Summary]]:
    """The walk, and the pattern of each of its sparse slots."""
    statement = _on_its_diagonal(without_beta(written))
    target, forest = statement.operands[TARGET], None
    if target.format:  # it is built anew, so the right side can read the old one
        forest = forest_of(target.shape, target.format, target.distribution)
        statement = replace(statement, snapshot=None)
    slots = Slots(statement, dict(patterns))
    if len(statement.operands) > len(written.operands):
        slots.copies[len(written.operands)] = Copy(TARGET, ())
        slots.patterns[len(written.operands)] = patterns[TARGET]
    if forest and statement.operator is not np.add:
        statement = _in_whole_lines(statement, slots)
    restater = _Restater(slots)
    if statement.operator is not np.add:
        statement = restater.reduced(statement)
    return restater.walk(statement, forest), slots.patterns


class _Restater:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._functions: dict[Use, Sampled | Folded] = {}

    def walk(self, statement: Statement, forest: Forest | None, is_own: bool = True) -> Walk:
        """Of the statement's own target, or else of a temporary, which keeps no pattern."""
        slots, target = self._slots, statement.operands[TARGET]
        terms = tuple(self._flat(term, forest is not None) for term in statement.terms)
        statement = replace(statement, operands=(target, *slots.operands[1:]), terms=terms)
        ordering = ordering_of(statement, is_own)
        if ordering.mask and not slots.shares_trees(ordering.mask, forest):
            ordering = ordering_of(statement, may_keep_pattern=False)
        terms = tuple(map(slots.in_order, terms, ordering.terms))
        needed = with_inputs((use for term in terms for use in term.uses), self._functions)
        made = {use: self._made_walk(use) for use in needed if use.slot in slots.made}
        functions = {use: self._functions[use] for use in needed if use in self._functions}
        forests = {slot: pattern.forest for slot, pattern in slots.patterns.items() if slot}
        forests |= {use.slot: w.forests[TARGET] for use, w in made.items() if TARGET in w.forests}
        forests |= {TARGET: forest} if forest else {}
        statement = replace(statement, operands=(target, *slots.operands[1:]), terms=terms)
        return Walk(statement, ordering, forests, slots.copies, made, functions)

    def reduced(self, statement: Statement) -> Statement:
        """For an operator other than add. A call first reduces its box into a temporary."""
        slots, (term,), operator = self._slots, statement.terms, statement.operator
        along = frozenset(statement.indices).difference(statement.target.indices)
        is_sparse = statement.operands[TARGET].format is not None
        if statement.is_empty(term):
            start = Constant(identity_of(operator, statement.dtype).item(), statement.dtype)
            return replace(statement, terms=(Term(1, (Factor(start),), along),), operator=np.add)
        source = term.factors[0].source
        result = Temporary("T", tuple(i for i in source.indices if i not in along), ())
        if support := self._supports.of(source):
            pattern = as_pattern(support, result) if is_sparse and result.indices else result
            likely = self._estimate(pattern)
            use = slots.temporary(pattern, statement.dtype, frozenset(), likely)
            self._functions[use] = Folded((self._as_use(source, frozenset()),), operator)
        elif is_sparse:
            whole = replace(result, terms=(term,))
            use = slots.temporary(whole, statement.dtype, frozenset(), None, operator)
        else:
            return statement
        combining = np.add if is_sparse else operator
        return replace(statement, terms=(Term(1, (Factor(use),)),), operator=combining)

    def _made_walk(self, use: Use) -> Walk:
        slots = self._slots
        (terms, dtype, values, operator), operand = slots.made[use.slot], slots.operands[use.slot]
        operands, target = (operand, *slots.operands[1:]), Use(TARGET, use.axes)
        statement = Statement(operands, target, 0, terms, slots.now.sizes, dtype, operator=operator)
        forest = Forest.uncut(operand.shape, operand.format) if operand.format else None
        density = values / max(math.prod(operand.shape), 1)
        return replace(self.walk(statement, forest, is_own=False), density=density)

    def _flat(self, term: Term, has_sparse_target: bool) -> Term:
        """With tensors alone as its factors, unless the dense leaves take all of it."""
        sources = [factor.source for factor in term.factors]
        if not (has_sparse_target or any(has_sparse(self._slots.now, x) for x in sources)):
            return term
        factors = []
        for at, factor in enumerate(term.factors):
            source, others = factor.source, term.factors[:at] + term.factors[at + 1 :]
            mask = self._mask(source, [self._supports.of(other.source) for other in others])
            if (
                mask
                and isinstance(source, Temporary)
                and len(source.terms) == 1
                and not factor.conjugate
            ):
                (inner,) = source.terms  # the loops over the other factor's entries can hold it
                coefficient = term.coefficient * inner.coefficient
                once, scales = term.once | inner.once, term.scales + inner.scales
                return self._flat(
                    Term(coefficient, others + inner.factors, once, scales), has_sparse_target
                )
            factors.append((factor, mask))
        uses = (replace(f, source=self._as_use(f.source, term.once, mask)) for f, mask in factors)
        return replace(term, factors=tuple(uses))

    def _mask(self, source: Source, options: list[Support]) -> Support:
        """The union of patterns that leaves the fewest of a source's values to compute, if any."""
        if isinstance(source, Use):
            return ()
        own, indices = self._supports.of(source), set(source.indices)
        if own and all(indices <= {i for x in one for i in x.indices} for one in own):
            return ()
        best: Support = ()
        least = self._estimate(source).values
        for option in filter(None, options):
            parts = [min(one, key=lambda x: self._estimate(x).values) for one in option]
            mask = union(((part,),) for part in parts)
            if isinstance(source, Temporary):
                fits = len(indices) > 1 and all(indices >= {*part.indices} for part in parts)
            else:
                fits = all(indices.intersection(part.indices) for part in parts)
            if fits and (values := self._estimate(as_pattern(mask, source)).values) < least:
                best, least = mask, values
        return best

    def _as_use(self, source: Source, once: frozenset[Index], mask: Support = ()) -> Use:
        """It has the source's values, at least on the entries of the mask."""
        if isinstance(source, Use):
            return source
        if isinstance(source, Temporary) and mask:
            parts, dtype = tuple(part for (part,) in mask), working_dtype(self._slots.now.dtype)
            entries = Factor(Call(ones, parts, (dtype,) * len(parts), dtype))
            terms = (replace(term, factors=(entries, *term.factors)) for term in source.terms)
            source = replace(source, terms=tuple(terms))
        elif isinstance(source, Call):
            own = self._supports.of(source)
            if mask or _only_tensor(own, source) or (own and not as_sum(self._slots.now, source)):
                return self._on_entries(source, once, intersection([own, mask]))
        return self._temporary(source, once, self._estimate(source))

    def _on_entries(self, call: Call, once: frozenset[Index], pattern: Support) -> Use:
        """A use that has this pattern, and gets a function's values in place of its own."""
        slots, supports, inputs = self._slots, self._supports, dict[Source, Use]()
        if only := _only_tensor(pattern, call):
            use = inputs[only] = slots.alias(only)
        else:
            whole = as_pattern(pattern, call)
            dtype = np.result_type(*(slots.dtype_of(x) for one in pattern for x in one))
            use = slots.temporary(whole, dtype, once, self._estimate(whole))
        found = {
            x: inputs.get(x) or self._as_use(x, once, self._mask(x, [pattern]))
            for x in inputs_of(call)
        }
        typed = {x: (one, slots.dtype_of(one)) for x, one in found.items()}
        self._functions[use] = sampled(call, typed, supports, pattern)
        return use

    def _temporary(
        self, source: Source, once: frozenset[Index], likely: paths.Factor | None = None
    ) -> Use:
        """A new slot for the values of a source. It is dense, unless it is likely to be sparse."""
        now, dtype = self._slots.now, getattr(source, "dtype", self._slots.now.dtype)
        if isinstance(source, Call) and has_sparse(now, source):
            if whole := as_sum(now, source):
                source = whole
            elif not self._supports.of(source):  # it gets dense temporaries as its arguments
                arguments = source.arguments
                source = source.of(
                    self._temporary(x, once) if has_sparse(now, x) else x for x in arguments
                )
        elif isinstance(source, Use):
            dtype = self._slots.dtype_of(source)
        return self._slots.temporary(source, dtype, once, likely)

    @property
    def _supports(self) -> Supports:
        return supports_in(self._slots.now, self._slots.patterns)

    def _estimate(self, source: Source) -> paths.Factor:
        return estimate(self._slots.now, self._slots.patterns, source)


def _only_tensor(pattern: Support, call: Call) -> Use | None:
    """The tensor whose very entries are the pattern's along the indices of a call, if one's are."""
    match pattern:
        case ((Use() as use,),) if use.axes == use.indices and {*use.axes} == {*call.indices}:
            return use
    return None


def _in_whole_lines(statement: Statement, slots: Slots) -> Statement:
    """Parts of a sparse result can only be added, so a call takes all that goes to its elements."""
    along = slots.uncut = frozenset(statement.indices).difference(statement.target.indices)
    terms = (with_uses(term, lambda use: slots.in_one_tree(use, along)) for term in statement.terms)
    return replace(statement, terms=tuple(terms), uncut=along)


def _on_its_diagonal(statement: Statement) -> Statement:
    """For a sparse target that repeats an index, the statement that computes just that part."""
    (target, *others), indices = statement.operands, statement.target.indices
    if not target.format or indices == statement.target.axes:
        return statement
    shape = tuple(statement.extents[index] for index in indices)
    part = replace(target, shape=shape, distribution=None, format=fitted(COO, shape))
    return replace(statement, operands=(part, *others), target=Use(TARGET, indices))
