"""Chooses the order in which factors are multiplied, for `einsum` and for statements alike.

Dense factors are ordered by their sizes, and sparse ones by what their patterns are likely to give.
Labels are numbers, since sets of text would give each rank of a job its own order.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.formats import CSC, CSR, Format, economical

Labels: TypeAlias = tuple[int, ...]
Path: TypeAlias = tuple[tuple[int, ...], ...]

#: Beyond these operand counts, the exhaustive and the memory-bounded searches take too long.
_MOST_FOR_OPTIMAL = 7
_MOST_FOR_BOUNDED = 14
#: Storing and rereading a value of an intermediate takes as long as this many products.
_PRODUCTS_PER_VALUE = 8
#: A dense result is kept to this many elements for each product, or to this size.
_ELEMENTS_PER_PRODUCT, _ALWAYS_DENSE = 16, 1 << 24
_SAMPLES = 1 << 12
#: Among more factors than this, only those that share a label are tried together.
_MOST_FOR_ALL_PAIRS = 8


class Search(NamedTuple):
    """What `optimize=` asks for."""

    method: str = "greedy"
    #: The most elements that an intermediate may have.
    memory_limit: int | None = None
    path: Path | None = None


class Step(NamedTuple):
    """One entry of a path: the labels that it loops over, and those that its product keeps."""

    positions: tuple[int, ...]
    looped: frozenset[int]
    kept: frozenset[int]


DEFAULT_SEARCH = Search()


@dataclass(frozen=True, eq=False)
class Sample:
    """Coordinates along one axis, each with its share of a sample of a factor's values."""

    coordinates: Array
    shares: Array


class Factor(NamedTuple):
    """An operand or an intermediate, as far as the order of sparse products goes."""

    labels: Labels
    values: float
    #: The labels that it compresses, and its format, if it is sparse.
    sparse: frozenset[int] = frozenset()
    format: Format | None = None
    samples: Mapping[int, Sample] = {}


def choose_path(inputs: Sequence[Labels], output: Labels, sizes: Labels, search: Search) -> Path:
    if search.path is not None:
        return _checked(search.path, len(inputs))
    if len(inputs) == 1:
        return ((0,),)
    uses = Counter(label for term in (*inputs, output) for label in set(term))
    is_ordered = len(inputs) > 2 and len(uses) > len(output)
    if is_ordered and search.method not in ("greedy", "optimal"):
        raise KeyError(f"optimize={search.method!r} is neither 'greedy' nor 'optimal'.")

    # A label that one operand alone has is summed first, so that no product loops over it.
    terms = [{label for label in term if sizes[label] > 1} for term in inputs]
    path: list[tuple[int, ...]] = []
    for position in reversed(range(len(terms))):
        shared = {label for label in terms[position] if uses[label] > 1}
        if shared != terms[position] and _fits(shared, sizes, search):
            path.append((position,))
            del terms[position]
            terms.append(shared)
    path += pairings(terms, output, sizes, search)

    remaining = len(inputs)
    for done, step in enumerate(follow(inputs, output, path)):
        if not _fits(step.kept, sizes, search):
            return (*path[:done], tuple(range(remaining)))
        remaining -= len(step.positions) - 1
    return tuple(path)


def follow(inputs: Sequence[Labels], output: Labels, path: Sequence[Labels]) -> Iterator[Step]:
    """The steps of a path. Positions come last first, the order in which they can be popped."""
    terms = [frozenset(term) for term in inputs]
    uses = Counter(label for term in (*terms, output) for label in term)
    for entry in path:
        positions = tuple(sorted(entry, reverse=True))
        labels = [label for position in positions for label in terms.pop(position)]
        uses.subtract(labels)
        kept = frozenset(label for label in labels if uses[label])
        uses.update(kept)
        terms.append(kept)
        yield Step(positions, frozenset(labels), kept)


def _fits(labels: set[int] | frozenset[int], sizes: Labels, search: Search) -> bool:
    limit = search.memory_limit
    return limit is None or _volume(sizes, labels) <= limit


def pairings(terms: list[set[int]], output: Labels, sizes: Labels, search: Search) -> Path:
    """The order of the products alone, with no step that only sums."""
    if len(terms) == 2:
        return ((0, 1),)
    from opt_einsum import paths

    is_exhaustive = search.method == "optimal" and len(terms) <= _MOST_FOR_OPTIMAL
    find: Any = paths.optimal if is_exhaustive else paths.auto
    limit = search.memory_limit if len(terms) <= _MOST_FOR_BOUNDED else None
    kept = set(output) & set().union(*terms)
    return tuple(tuple(sorted(entry)) for entry in find(terms, kept, dict(enumerate(sizes)), limit))


def _checked(path: Path, count: int) -> Path:
    for entry in path:
        if not entry or len(set(entry) & set(range(count))) != len(entry):
            raise IndexError(
                f"The path entry {entry} must name different operands among the {count} then left."
            )
        count -= len(entry) - 1
    if count != 1:
        raise RuntimeError(f"The path {list(path)} leaves {count} operands, and must leave 1.")
    return tuple(tuple(sorted(entry)) for entry in path) or ((0,),)


def _volume(sizes: Labels, labels: Iterable[int]) -> int:
    return math.prod(sizes[label] for label in labels)


def sampled(
    output: Labels, factors: Sequence[Factor], draw: Callable[[int, Array], Array]
) -> list[Factor]:
    """With samples of the sparse factors, if there is an order to choose and those can meet.

    `draw(number, positions)` gives a factor's coordinates at those positions, an axis to a row.
    """
    has_choice = len(factors) > 2 or _with_own_sums(output, [f.labels for f in factors])
    found, numbers = list(factors), np.random.default_rng(0)
    if has_choice and sum(bool(factor.format) for factor in factors) > 1:
        for at, factor in enumerate(factors):
            if factor.format and factor.values:
                # Each use has its own sample, or a tensor would seem to meet itself at every one.
                positions = np.sort(numbers.integers(0, int(factor.values), _SAMPLES))
                counted = (np.unique(axis, return_counts=True) for axis in draw(at, positions))
                samples = (Sample(coordinates, n / _SAMPLES) for coordinates, n in counted)
                found[at] = factor._replace(samples=dict(zip(factor.labels, samples, strict=True)))
    return found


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


def _log_skew(sizes: Labels, factors: Sequence[Factor]) -> float:
    """Around a cycle, crowded coordinates saturate: a pair of them is stored only once."""
    labels = sorted({label for factor in factors for label in factor.samples})
    logs = [
        _log_crowding(sizes[n], *(f.samples[n] for f in factors if n in f.samples)) for n in labels
    ]
    has_cycle = sum(len(f.samples) - 1 for f in factors if f.samples) >= len(labels)
    return max(logs, default=0) if has_cycle else sum(logs)


def result_of(sizes: Labels, factors: Sequence[Factor], kept: Labels) -> tuple[Factor, float]:
    """The result and the number of products, if the patterns are independent but for skew."""
    labels = {label for factor in factors for label in factor.labels} | set(kept)
    volumes = [max(_volume(sizes, set(factor.labels)), 1) for factor in factors]
    logs = [
        math.log(min(max(f.values, 1), n)) - math.log(n)
        for f, n in zip(factors, volumes, strict=True)
    ]
    logs.append(_log_skew(sizes, factors))
    work = math.exp(min(sum(logs) + math.log(max(_volume(sizes, labels), 1)), 700))
    # Every stored value is looked at, however few of them meet.
    work = max(work, *(factor.values for factor in factors))
    size, sparse = _volume(sizes, kept), frozenset(kept) & {n for f in factors for n in f.sparse}
    is_sparse = (
        len(sparse) > 1
        or (sparse and all(factor.format for factor in factors))
        or (sparse and size > max(_ELEMENTS_PER_PRODUCT * work, _ALWAYS_DENSE))
        or any(sparse and factor.sparse == sparse for factor in factors)
    )
    if not is_sparse:
        return Factor(kept, size), work
    shape, values = tuple(sizes[label] for label in kept), min(work, size)
    alike = [f.format for f in factors if f.format and f.labels == kept]
    alike += [f.format for f in factors if f.format == CSR and f.labels[:1] == kept[:1]]
    alike += [f.format for f in factors if f.format == CSC and f.labels[1:] == kept[1:]]
    fitting = (one for one in alike if one.is_open or len(one.levels) == len(kept))
    crowded = kept if len(kept) > 1 else ()  # a vector has each coordinate once
    samples = {n: f.samples[n] for f in factors for n in crowded if n in f.samples}
    return Factor(kept, values, sparse, next(fitting, economical(shape, values)), samples), work


def paired(
    sizes: Labels, output: Labels, factors: Sequence[Factor], pair: tuple[int, ...]
) -> tuple[Factor, float]:
    rest = {n for at, factor in enumerate(factors) if at not in pair for n in factor.labels}
    two = sorted((factors[at] for at in pair), key=lambda factor: not factor.format)
    labels = dict.fromkeys(n for factor in two for n in factor.labels)
    kept = tuple(label for label in labels if label in rest or label in output)
    product, work = result_of(sizes, two, kept)
    return product, work + _PRODUCTS_PER_VALUE * product.values


def most_values(memory: int, dtype: DType) -> float:
    """An intermediate may take half of the memory, with a coordinate beside each value."""
    return memory / 2 / (dtype.itemsize + 4)


def sparse_steps(
    sizes: Labels, output: Labels, factors: Sequence[Factor], most: float
) -> Sequence[tuple[int, ...]]:
    """The cheapest pair or sum each time, for as long as that beats one statement for the rest."""
    steps: list[tuple[int, ...]] = []
    spent, totals = 0.0, [result_of(sizes, factors, output)[1]]
    while groups := [*_with_own_sums(output, [f.labels for f in factors]), *_pairs(factors)]:
        options = {group: paired(sizes, output, factors, group) for group in groups}
        steps.append(step := min(options, key=lambda group: options[group][1]))
        if options[step][0].values > most:
            break
        factors = [*(f for at, f in enumerate(factors) if at not in step), options[step][0]]
        spent += options[step][1]
        totals.append(spent + result_of(sizes, factors, output)[1])
    return steps[: totals.index(min(totals))]


def cheapest_pair(sizes: Labels, output: Labels, factors: Sequence[Factor]) -> tuple[int, ...]:
    """Among three or more factors."""
    return min(_pairs(factors), key=lambda pair: paired(sizes, output, factors, pair)[1])


def _pairs(factors: Sequence[Factor]) -> list[tuple[int, ...]]:
    pairs: list[tuple[int, ...]] = [*combinations(range(len(factors)), 2)] if factors[2:] else []
    if len(factors) <= _MOST_FOR_ALL_PAIRS:
        return pairs
    return [(a, b) for a, b in pairs if {*factors[a].labels} & {*factors[b].labels}] or pairs


def _with_own_sums(output: Labels, terms: Sequence[Labels]) -> list[tuple[int, ...]]:
    """Each of several factors that has a label which nothing else has."""
    uses = Counter(label for term in (*terms, output) for label in set(term))
    alone = (at for at, term in enumerate(terms) if any(uses[label] == 1 for label in term))
    return [(at,) for at in alone if len(terms) > 1]
