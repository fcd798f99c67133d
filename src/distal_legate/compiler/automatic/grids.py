"""The grids that the scheduler tries: which index goes along each dimension, and its extent."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, permutations
from typing import Any, TypeAlias

from distal_legate.compiler.automatic.estimates import Cuts, Estimator
from distal_legate.notation.distribution import Partitioned
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Use

Grid: TypeAlias = tuple[tuple[Index, int], ...]
Score: TypeAlias = Callable[[Cuts], Any]

_BEAM = 24
_MOST_ORDERS = 6


def cuts_of(grid: Grid) -> Cuts:
    cuts: dict[Index, int] = {}
    for index, extent in grid:
        cuts[index] = cuts.get(index, 1) * extent
    return cuts


def factorings(
    indices: Sequence[Index], points: int, score: Score, beam: int = _BEAM
) -> list[Grid]:
    """The best ways to share out the prime factors of `points` among the indices, best first."""
    if not indices:
        return [()]
    grids = _extended([()], [(indices, prime) for prime in primes(points)], score, beam)
    order = {index: at for at, index in enumerate(indices)}
    return [tuple(sorted(cuts_of(grid).items(), key=lambda cut: order[cut[0]])) for grid in grids]


def orders(grid: Grid) -> Iterator[Grid]:
    return islice(permutations(grid), _MOST_ORDERS)


def standing_still(estimator: Estimator, use: Use, score: Score) -> list[Grid]:
    """Grids on which a distributed tensor is used where it lies. Its other dimensions are free."""
    statement = estimator.statement
    distribution = statement.operands[use.slot].distribution
    if distribution is None:
        return []
    lacking = [index for index in estimator.cuttable if index not in use.indices]
    steps = [
        (
            [use.axes[rule.axis]]
            if isinstance(rule, Partitioned)
            else lacking or estimator.cuttable,
            n,
        )
        for rule, n in zip(distribution.layout.rules, distribution.layout.grid, strict=True)
        if n > 1
    ]
    found = _extended([()], steps, score, _BEAM)
    return [grid for grid in found if not cuts_of(grid).keys() & statement.uncut]


def _extended(
    grids: list[Grid], steps: Sequence[tuple[Sequence[Index], int]], score: Score, beam: int
) -> list[Grid]:
    """A beam search that adds one dimension at a time. Grids with equal cuts count as one."""
    for choices, extent in steps:
        different: dict[object, Grid] = {}
        for wider in ((*grid, (index, extent)) for grid in grids for index in choices):
            different.setdefault(frozenset(cuts_of(wider).items()), wider)
        grids = sorted(different.values(), key=lambda grid: score(cuts_of(grid)))[:beam]
    return grids


def primes(number: int) -> list[int]:
    """Largest first, since they are the hardest to place."""
    found: Counter[int] = Counter()
    for divisor in range(2, math.isqrt(number) + 1):
        while number % divisor == 0:
            found[divisor], number = found[divisor] + 1, number // divisor
    return sorted([*found.elements(), *[number] * (number > 1)], reverse=True)
