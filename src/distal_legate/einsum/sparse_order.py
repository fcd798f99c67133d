"""Which products of an einsum with sparse operands to fuse, and which results are sparse."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np

from distal_legate.einsum.binding import volume
from distal_legate.einsum.ordering import Labels
from distal_legate.einsum.problem import Problem
from distal_legate.notation.formats import CSC, CSR, Format, economical
from distal_legate.storage.boxes import Floats, Ints
from distal_legate.storage.sparse.trees import Trees
from distal_legate.tensor.tensor import Tensor

#: Storing and rereading a value of an intermediate takes as long as this many products.
_PRODUCTS_PER_VALUE = 8
#: A dense result is kept to this many elements for each product, or to this size.
_ELEMENTS_PER_PRODUCT, _ALWAYS_DENSE = 16, 1 << 24
_SAMPLES = 1 << 12
#: Among more factors than this, only those that share a label are tried together.
_MOST_FOR_ALL_PAIRS = 8


@dataclass(frozen=True, eq=False)
class Sample:
    """Coordinates along one axis, each with its share of a sample of a factor's values."""

    coordinates: Ints
    shares: Floats


class Factor(NamedTuple):
    """An operand or an intermediate, as far as the order of products goes."""

    labels: Labels
    values: float
    #: The labels that it compresses, and its format, if it is sparse.
    sparse: frozenset[int]
    format: Format | None
    samples: dict[int, Sample]


def factors_of(problem: Problem, tensors: Sequence[Tensor]) -> list[Factor]:
    has_choice = len(tensors) > 2 or bool(_with_own_sums(problem, problem.inputs))
    may_meet = has_choice and sum(bool(x.format) for x in tensors) > 1
    sampled = {id(x): x for x in tensors if may_meet and x.format and x.nnz}
    trees = {key: cast(Any, x).contents.pattern.trees() for key, x in sampled.items()}
    numbers, factors = np.random.default_rng(0), []
    for labels, x in zip(problem.inputs, tensors, strict=True):
        # Each use has its own sample, or a tensor would seem to meet itself at every one.
        samples = _samples(trees[id(x)], numbers) if id(x) in trees else ()
        sparse = frozenset(labels if x.format else ())
        by_label = dict(zip(labels, samples, strict=False))
        factors.append(Factor(labels, x.nnz, sparse, x.format, by_label))
    return factors


def _samples(trees: Trees, numbers: np.random.Generator) -> list[Sample]:
    positions = np.sort(numbers.integers(0, trees.sizes[-1], _SAMPLES))
    columns = trees.keys(len(trees.sizes) - 1, positions).T[np.argsort(trees.forest.format.order)]
    counted = (np.unique(column, return_counts=True) for column in columns)
    return [Sample(coordinates, counts / _SAMPLES) for coordinates, counts in counted]


@lru_cache(maxsize=256)
def _log_crowding(extent: int, *samples: Sample) -> float:
    """How many times as often factors meet along an axis as even patterns would."""
    if len(samples) < 2:
        return 0
    common, shares = samples[0].coordinates, samples[0].shares
    for other in samples[1:]:
        common, left, right = np.intersect1d(common, other.coordinates, True, True)
        shares = shares[left] * other.shares[right]
    return (
        max(math.log(shares.sum()) + (len(samples) - 1) * math.log(extent), 0) if len(common) else 0
    )


def _log_skew(problem: Problem, factors: Sequence[Factor]) -> float:
    """Around a cycle, crowded coordinates saturate: a pair of them is stored only once."""
    labels = sorted({label for factor in factors for label in factor.samples})
    logs = [
        _log_crowding(problem.sizes[n], *(f.samples[n] for f in factors if n in f.samples))
        for n in labels
    ]
    has_cycle = sum(len(f.samples) - 1 for f in factors if f.samples) >= len(labels)
    return max(logs, default=0) if has_cycle else sum(logs)


def result_of(problem: Problem, factors: Sequence[Factor], kept: Labels) -> tuple[Factor, float]:
    """The result and the number of products, if the patterns are independent but for skew."""
    labels = {label for factor in factors for label in factor.labels} | set(kept)
    sizes = [max(volume(problem, set(factor.labels)), 1) for factor in factors]
    logs = [
        math.log(min(max(f.values, 1), n)) - math.log(n)
        for f, n in zip(factors, sizes, strict=True)
    ]
    logs.append(_log_skew(problem, factors))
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
    crowded = kept * (len(kept) > 1)  # a vector has each coordinate once
    samples = {n: f.samples[n] for f in factors for n in crowded if n in f.samples}
    return Factor(kept, values, sparse, next(fitting, economical(shape, values)), samples), work


def paired(
    problem: Problem, factors: Sequence[Factor], pair: tuple[int, ...]
) -> tuple[Factor, float]:
    rest = {n for at, factor in enumerate(factors) if at not in pair for n in factor.labels}
    two = sorted((factors[at] for at in pair), key=lambda factor: not factor.format)
    labels = dict.fromkeys(n for factor in two for n in factor.labels)
    kept = tuple(label for label in labels if label in rest or label in problem.output)
    product, work = result_of(problem, two, kept)
    return product, work + _PRODUCTS_PER_VALUE * product.values


def steps_of(
    problem: Problem, factors: Sequence[Factor], most_values: float
) -> Sequence[tuple[int, ...]]:
    """The cheapest pair or sum each time, for as long as that beats one statement for the rest."""
    if problem.is_path_given:
        return problem.path[:-1]
    steps: list[tuple[int, ...]] = []
    spent, totals = 0.0, [result_of(problem, factors, problem.output)[1]]
    while groups := [*_with_own_sums(problem, [f.labels for f in factors]), *_pairs(factors)]:
        options = {group: paired(problem, factors, group) for group in groups}
        steps.append(step := min(options, key=lambda group: options[group][1]))
        if options[step][0].values > most_values:
            break
        factors = [*(f for at, f in enumerate(factors) if at not in step), options[step][0]]
        spent += options[step][1]
        totals.append(spent + result_of(problem, factors, problem.output)[1])
    return steps[: totals.index(min(totals))]


def _pairs(factors: Sequence[Factor]) -> list[tuple[int, ...]]:
    pairs: list[tuple[int, ...]] = [*combinations(range(len(factors)), 2)] * (len(factors) > 2)
    if len(factors) <= _MOST_FOR_ALL_PAIRS:
        return pairs
    return [(a, b) for a, b in pairs if {*factors[a].labels} & {*factors[b].labels}] or pairs


def _with_own_sums(problem: Problem, terms: Sequence[Labels]) -> list[tuple[int, ...]]:
    """Each of several factors that has a label which nothing else has."""
    uses = Counter(label for term in (*terms, problem.output) for label in set(term))
    alone = (at for at, term in enumerate(terms) if any(uses[label] == 1 for label in term))
    return [(at,) for at in alone if len(terms) > 1]
