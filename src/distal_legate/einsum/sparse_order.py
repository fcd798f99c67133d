"""Which products of an einsum with sparse operands to fuse, and which results are sparse."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.einsum.binding import volume
from distal_legate.einsum.ordering import Labels
from distal_legate.einsum.problem import Problem
from distal_legate.notation.formats import CSC, CSR, Format, economical
from distal_legate.tensor import Tensor

#: Storing and rereading a value of an intermediate takes as long as this many products.
_PRODUCTS_PER_VALUE = 8
#: A dense result is kept to this many elements for each product, or to this size.
_ELEMENTS_PER_PRODUCT, _ALWAYS_DENSE = 16, 1 << 24
_SAMPLES, _SAMPLES_OF_A_HUB = 1 << 14, 8

#: The coordinates that hold many of a factor's values, each with its share of them.
Hubs: TypeAlias = dict[int, float]


class Factor(NamedTuple):
    """An operand or an intermediate, as far as the order of products goes."""

    labels: Labels
    values: float
    #: The labels that it compresses, and its format, if it is sparse.
    sparse: frozenset[int]
    format: Format | None
    hubs: dict[int, Hubs]


def factors_of(problem: Problem, tensors: Sequence[Tensor]) -> list[Factor]:
    has_choice = len(tensors) > 2 or bool(_with_own_sums(problem, problem.inputs))
    may_meet = has_choice and sum(bool(x.format) for x in tensors) > 1
    sampled = {id(x): x for x in tensors if x.format and may_meet}
    hubs = {key: _hubs(x) for key, x in sampled.items()}
    return [
        Factor(
            labels,
            x.nnz,
            frozenset(labels if x.format else ()),
            x.format,
            dict(zip(labels, hubs.get(id(x), ()), strict=False)),
        )
        for labels, x in zip(problem.inputs, tensors, strict=True)
    ]


def _hubs(x: Any) -> list[Hubs]:
    """For each axis, from a sample of the stored values."""
    trees = x.contents.pattern.trees()
    positions = np.random.default_rng(0).integers(0, max(x.nnz, 1), min(x.nnz, _SAMPLES))
    found = []
    for column in trees.keys(x.ndim - 1, np.sort(positions)).T[
        np.argsort(trees.storage.format.order)
    ]:
        values, counts = np.unique(column, return_counts=True)
        is_hub = counts >= _SAMPLES_OF_A_HUB
        shares = counts[is_hub] / max(len(column), 1)
        found.append(dict(zip(values[is_hub].tolist(), shares.tolist(), strict=True)))
    return found


def _log_crowding(problem: Problem, factors: Sequence[Factor], label: int) -> float:
    """How many times as often the factors meet at a label as even patterns would."""
    meeting = [factor.hubs[label] for factor in factors if label in factor.hubs]
    if len(meeting) < 2:
        return 0
    chance = sum(math.prod(hubs.get(at, 0) for hubs in meeting) for at in meeting[0])
    if not chance:
        return 0
    return max(math.log(chance) + (len(meeting) - 1) * math.log(problem.sizes[label]), 0)


def result_of(problem: Problem, factors: Sequence[Factor], kept: Labels) -> tuple[Factor, float]:
    """The result and the number of products, if the patterns are independent but for hubs."""
    labels = {label for factor in factors for label in factor.labels} | set(kept)
    # A factor within another's labels may only filter what the loops have visited already.
    walked = [
        f for f in factors if not any(g.format and {*f.labels} < {*g.labels} for g in factors)
    ]
    sizes = [max(volume(problem, set(factor.labels)), 1) for factor in walked]
    logs = [
        math.log(min(max(f.values, 1), n)) - math.log(n) for f, n in zip(walked, sizes, strict=True)
    ]
    logs += [_log_crowding(problem, walked, label) for label in labels]
    work = math.exp(min(sum(logs) + math.log(max(volume(problem, labels), 1)), 700))
    # Every stored value is looked at, however few of them meet.
    work = max(work, *(factor.values for factor in factors))
    size, sparse = volume(problem, kept), frozenset(kept) & {n for f in factors for n in f.sparse}
    is_sparse = (
        len(sparse) > 1
        or (sparse and all(factor.format for factor in factors))
        or (sparse and size > max(_ELEMENTS_PER_PRODUCT * work, _ALWAYS_DENSE))
        or any(sparse and factor.sparse == sparse for factor in factors)
    )
    if not is_sparse:
        return Factor(kept, size, frozenset(), None, {}), work
    shape, values = tuple(problem.sizes[label] for label in kept), min(work, size)
    alike = [f.format for f in factors if f.format and f.labels == kept]
    alike += [f.format for f in factors if f.format == CSR and f.labels[:1] == kept[:1]]
    alike += [f.format for f in factors if f.format == CSC and f.labels[1:] == kept[1:]]
    fitting = (one for one in alike if one.is_open or len(one.levels) == len(kept))
    hubs = {label: f.hubs[label] for f in factors for label in kept if label in f.hubs}
    return Factor(kept, values, sparse, next(fitting, economical(shape, values)), hubs), work


def paired(
    problem: Problem, factors: Sequence[Factor], pair: tuple[int, ...]
) -> tuple[Factor, float]:
    rest = {n for at, factor in enumerate(factors) if at not in pair for n in factor.labels}
    two = sorted((factors[at] for at in pair), key=lambda factor: not factor.format)
    labels = dict.fromkeys(n for factor in two for n in factor.labels)
    kept = tuple(label for label in labels if label in rest or label in problem.output)
    product, work = result_of(problem, two, kept)
    return product, work + _PRODUCTS_PER_VALUE * product.values


def steps_of(problem: Problem, factors: Sequence[Factor]) -> Sequence[tuple[int, ...]]:
    """The cheapest pair or sum each time, for as long as that beats one statement for the rest."""
    if problem.is_path_given:
        return problem.path[:-1]
    steps: list[tuple[int, ...]] = []
    spent, totals = 0.0, [result_of(problem, factors, problem.output)[1]]
    while groups := [
        *_with_own_sums(problem, [factor.labels for factor in factors]),
        *combinations(range(len(factors) * (len(factors) > 2)), 2),
    ]:
        options = {group: paired(problem, factors, group) for group in groups}
        steps.append(step := min(options, key=lambda group: options[group][1]))
        factors = [*(f for at, f in enumerate(factors) if at not in step), options[step][0]]
        spent += options[step][1]
        totals.append(spent + result_of(problem, factors, problem.output)[1])
    return steps[: totals.index(min(totals))]


def _with_own_sums(problem: Problem, terms: Sequence[Labels]) -> list[tuple[int, ...]]:
    """Each of several factors that has a label which nothing else has."""
    uses = Counter(label for term in (*terms, problem.output) for label in set(term))
    alone = (at for at, term in enumerate(terms) if any(uses[label] == 1 for label in term))
    return [(at,) for at in alone if len(terms) > 1]
