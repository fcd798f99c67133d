"""What the declared symmetry of its operands says about a statement."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.notation.forms import Forms
from distal_legate.notation.functions import converted
from distal_legate.notation.index import Index
from distal_legate.notation.statement import TARGET, Bundle, Call, Source, Statement, Use
from distal_legate.notation.symmetry import Group, Symmetry, keeps_sign, symmetry_as

#: With more summed indices in a term, its other namings are not tried.
_MOST_RENAMED = 6
_KEEPING_ZEROS = (np.absolute, np.square, converted)


@lru_cache(maxsize=256)
def unproven(statement: Statement) -> Symmetry:
    """The target's groups that the right side is not known to have."""
    return tuple(g for g in statement.operands[TARGET].symmetry if not holds(statement, g))


def holds(statement: Statement, group: Group) -> bool:
    """Whether exchanging the target's indices in this group gives the same sum, up to its sign."""
    keeps_signs = keeps_sign(statement.dtype, statement.operands[TARGET].dtype)
    if group.sign < 0 and not (keeps_signs and statement.operator is np.add):
        return False
    axes = statement.target.axes
    members = [axes[axis] for axis in group.axes]
    if any(axes.count(index) > 1 for index in members):
        return group.sign > 0 and len(set(members)) == 1
    numbers = {index: at for at, index in enumerate(statement.target.indices)}
    expected = {form: group.sign * c for form, c in _normal_sum(statement, numbers).items()}
    return all(
        _normal_sum(statement, numbers | {a: numbers[b], b: numbers[a]}) == expected
        for a, b in itertools.pairwise(members)
    )


def bundled(statement: Statement, among: Iterable[Index], taken: Iterable[Index]) -> Statement:
    """Of these indices, those that share a group wherever they are become one, with a new name."""
    uses = list(dict.fromkeys([statement.target, *(u for t in statement.terms for u in t.uses)]))
    alike: dict[tuple[Group | None, ...], list[Index]] = defaultdict(list)
    for index in among:
        groups = tuple(_group_of(statement, use, index) for use in uses)
        pairs = zip(uses, groups, strict=True)
        if all(use.axes.count(index) == (group is not None) for use, group in pairs):
            alike[groups].append(index)
    sizes, bundles = dict(statement.sizes), []
    for groups, members in alike.items():
        if len(members) < 2 or not (sign := _bundle_sign(statement, groups[0], members)):
            continue
        name = "".join(index.name for index in members)
        while Index(name) in {*taken, *sizes}:
            name += "_"
        bundle = Bundle(Index(name), tuple(members), sizes[members[0]], sign)
        bundles.append(bundle)
        count = math.comb(bundle.extent + (len(members) - 1) * (sign > 0), len(members))
        sizes = dict(
            (bundle.index, count) if index in members else (index, n) for index, n in sizes.items()
        )
    return replace(statement, sizes=tuple(sizes.items()), bundles=tuple(bundles))


def _bundle_sign(statement: Statement, in_target: Group | None, members: list[Index]) -> int:
    """-1 if the part with equal coordinates can be left out too, and 0 if none of it can."""
    if in_target is not None:
        return in_target.sign * (in_target not in statement.unproven)
    is_weighted = not statement.is_idempotent
    # A weight would make NaN of the other part of a complex infinity.
    is_bare = statement.dtype.kind == "c" and all(len(t.factors) == 1 for t in statement.terms)
    if is_weighted and (statement.operator is not np.add or is_bare):
        return 0
    forms, (a, b, *_) = Forms(statement), members
    numbers = {index: at for at, index in enumerate(statement.indices)}
    swapped, vanishes = numbers | {a: numbers[b], b: numbers[a]}, True
    for term in (term for term in statement.terms if a in term.indices):
        if forms.of_term(term, numbers) != forms.of_term(term, swapped):
            return 0
        vanishes &= is_weighted and any(_vanishes(statement, f.source, a) for f in term.factors)
    return -1 if vanishes else 1


def _vanishes(statement: Statement, source: Source, index: Index) -> bool:
    """Whether it is zero on the diagonal of the group that has this index."""
    while isinstance(source, Call) and source.function in _KEEPING_ZEROS:
        source = source.arguments[0]
    group = _group_of(statement, source, index) if isinstance(source, Use) else None
    return group is not None and group.sign < 0


def _group_of(statement: Statement, use: Use, index: Index) -> Group | None:
    """Of those that a use still has in the type that the statement is computed in."""
    operand = statement.operands[use.slot]
    groups = operand.symmetry
    if use.slot != TARGET:
        groups = symmetry_as(groups, operand.dtype, statement.dtype)
    return next((g for g in groups if any(use.axes[axis] == index for axis in g.axes)), None)


def _normal_sum(statement: Statement, kept: Mapping[Index, int]) -> dict[Any, complex]:
    """The coefficient of each term's normal form, with these numbers for the target's indices."""
    total: dict[Any, complex] = defaultdict(int)
    normal = Forms(statement)
    for term in statement.terms:
        summed = [i for i in statement.indices if i not in kept and i not in term.once]
        numbers = range(len(kept), len(kept) + len(summed))
        namings = itertools.permutations(numbers) if len(summed) <= _MOST_RENAMED else [numbers]
        forms = {
            normal.of_term(term, {**kept, **dict(zip(summed, naming, strict=True))})
            for naming in namings
        }
        form, sign = min(forms)
        # A term that is its own negative adds up to zero.
        if (form, -sign) not in forms or statement.operator is not np.add:
            total[form] += sign * term.coefficient
    return {form: coefficient for form, coefficient in total.items() if coefficient}
