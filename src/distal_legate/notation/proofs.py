"""What the declared symmetry of its operands says about a statement that has no temporaries."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from distal_legate.notation.index import Index
from distal_legate.notation.statement import TARGET, Bundle, Statement, Term, Use
from distal_legate.notation.symmetry import Group, Symmetry, keeps_sign, parity, symmetry_as

#: With more summed indices in a term, its other namings are not tried.
_MOST_RENAMED = 6


@lru_cache(maxsize=256)
def unproven(statement: Statement) -> Symmetry:
    """The target's groups that the right side is not known to have."""
    return tuple(g for g in statement.operands[TARGET].symmetry if not holds(statement, g))


def holds(statement: Statement, group: Group) -> bool:
    """Whether exchanging the target's indices in this group gives the same sum, up to its sign."""
    if group.sign < 0 and not keeps_sign(statement.dtype, statement.operands[TARGET].dtype):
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
    uses = list(dict.fromkeys([statement.target, *_uses(statement.terms)]))
    alike: dict[tuple[Group | None, ...], list[Index]] = defaultdict(list)
    for index in among:
        groups = tuple(_group_of(statement, use, index) for use in uses)
        pairs = zip(uses, groups, strict=True)
        if all(use.axes.count(index) == (group is not None) for use, group in pairs):
            alike[groups].append(index)
    sizes, bundles = dict(statement.sizes), []
    for groups, members in alike.items():
        if len(members) < 2 or not (sign := _bundle_sign(statement, groups[0], members[0])):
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


def _bundle_sign(statement: Statement, in_target: Group | None, index: Index) -> int:
    """-1 if the part with equal coordinates can be left out too, and 0 if none of it can."""
    if in_target is not None:
        return in_target.sign * (in_target not in statement.unproven)
    odd = [
        sum(g.sign < 0 for use in _uses([term]) if (g := _group_of(statement, use, index)))
        for term in statement.terms
        if index in term.indices
    ]
    if statement.dtype.kind == "b" or any(count % 2 for count in odd):
        return 0
    return -1 if all(odd) else 1


def _uses(terms: Iterable[Term]) -> list[Use]:
    return [f.source for term in terms for f in term.factors if isinstance(f.source, Use)]


def _groups(statement: Statement, use: Use) -> Symmetry:
    """Those that a factor still has in the type that the statement is computed in."""
    operand = statement.operands[use.slot]
    if use.slot == TARGET:
        return operand.symmetry
    return symmetry_as(operand.symmetry, operand.dtype, statement.dtype)


def _group_of(statement: Statement, use: Use, index: Index) -> Group | None:
    groups = _groups(statement, use)
    return next((g for g in groups if any(use.axes[axis] == index for axis in g.axes)), None)


def _normal_sum(statement: Statement, kept: Mapping[Index, int]) -> dict[Any, complex]:
    """The coefficient of each term's normal form, with these numbers for the target's indices."""
    total: dict[Any, complex] = defaultdict(int)
    for term in statement.terms:
        summed = [index for index in term.indices if index not in kept]
        numbers = range(len(kept), len(kept) + len(summed))
        namings = itertools.permutations(numbers) if len(summed) <= _MOST_RENAMED else [numbers]
        forms = {
            _form(statement, term, {**kept, **dict(zip(summed, naming, strict=True))})
            for naming in namings
        }
        form, sign = min(forms)
        if (form, -sign) not in forms:  # else the term is its own negative, and so zero
            total[form] += sign * term.coefficient
    return {form: coefficient for form, coefficient in total.items() if coefficient}


def _form(statement: Statement, term: Term, numbers: Mapping[Index, int]) -> tuple[Any, int]:
    """The factors in order, each with its groups' indices in order, and the sign that takes."""
    factors, sign = [], 1
    for use, factor in zip(_uses([term]), term.factors, strict=True):
        axes = [numbers[index] for index in use.axes]
        for group in _groups(statement, use):
            values = [axes[axis] for axis in group.axes]
            if group.sign < 0:
                sign *= parity(values) * (len(set(values)) == len(values))
            for axis, value in zip(group.axes, sorted(values), strict=True):
                axes[axis] = value
        factors.append((use.slot, factor.conjugate, tuple(axes)))
    return tuple(sorted(factors)), sign
