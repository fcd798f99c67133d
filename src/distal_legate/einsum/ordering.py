"""Chooses the order in which operands are multiplied, and follows an order step by step."""

import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

Labels: TypeAlias = tuple[int, ...]
Path: TypeAlias = tuple[tuple[int, ...], ...]

#: Beyond these operand counts, the exhaustive and the memory-bounded searches take too long.
_MOST_FOR_OPTIMAL = 7
_MOST_FOR_BOUNDED = 14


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


def read_optimize(optimize: Any) -> Search:
    if optimize is None or isinstance(optimize, bool):
        return DEFAULT_SEARCH
    if isinstance(optimize, str):
        return Search(optimize)
    match optimize:
        case ["einsum_path", *entries]:
            return Search(path=tuple([tuple(map(operator.index, entry)) for entry in entries]))
        case [str(method), int(limit) | float(limit)]:
            return Search(method, memory_limit=max(int(limit), 0))
    raise TypeError(
        "optimize must be a bool, 'greedy', 'optimal', (one of those names, a memory limit) or a "
        f"path that starts with 'einsum_path', not {optimize!r}."
    )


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
    path += _pairings(terms, output, sizes, search)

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
    return limit is None or math.prod(sizes[label] for label in labels) <= limit


def _pairings(terms: list[set[int]], output: Labels, sizes: Labels, search: Search) -> Path:
    if len(terms) == 2:
        return ((0, 1),)
    from opt_einsum import paths

    # Labels stay integers: sets of strings would give each rank of a program its own order.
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
