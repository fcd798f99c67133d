"""Lays a result out in memory: as `order` says, or under "K" as is quickest to write."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from distal_legate.einsum.binding import result_shape, volume
from distal_legate.einsum.problem import Problem
from distal_legate.notation.dtypes import Array
from distal_legate.runtime import recycling

Strides: TypeAlias = tuple[tuple[int, ...], ...]

#: With rows this long, either operand may run along them, and NumPy's order is kept if it can be.
_SHORT_ROW = 64
#: Fewer elements are as quick to write in any order.
_SMALL_RESULT = 4096


def allocate(problem: Problem, arrays: Sequence[Array], order: str, core_axes: int = 0) -> Array:
    """An empty result, in recycled memory."""
    strides = result_strides(problem, arrays, order, core_axes)
    return recycling.empty(result_shape(problem), problem.dtype, strides)[0]


def result_strides(
    problem: Problem, arrays: Sequence[Array], order: str, core_axes: int = 0
) -> tuple[int, ...]:
    """Under order "K", the last `core_axes` axes stay innermost, as in matmul."""
    axes = list(problem.output)
    if order == "F" or (order == "A" and all(array.flags.f_contiguous for array in arrays)):
        axes.reverse()
    elif order == "K":
        strides, free = tuple([array.strides for array in arrays]), len(axes) - core_axes
        nesting = loop_nesting(problem, strides) if core_axes else _quickest(problem, strides)
        axes[:free] = (label for label in nesting if label < free)
    found, step = [0] * len(axes), problem.dtype.itemsize
    for label in reversed(axes):
        found[label], step = step, step * max(problem.sizes[label], 1)
    return tuple(found)


@lru_cache(maxsize=1024)
def _quickest(problem: Problem, strides: Strides) -> tuple[int, ...]:
    """The labels, outermost first, so that a product is written as a stack of matrices.

    Each side keeps its operand's order. The result then runs along the larger operand, unless that
    runs along the sum.
    """
    nesting, kept = loop_nesting(problem, strides), len(problem.output)
    if len(problem.inputs) != 2 or volume(problem, problem.output) < _SMALL_RESULT:
        return nesting
    steps = [label_strides(problem, *pair) for pair in zip(problem.inputs, strides, strict=True)]
    small, large = (
        sorted(one, key=one.__getitem__, reverse=True)
        for one in sorted(steps, key=lambda one: volume(problem, one))
    )
    shared = [label for label in large if label in small]
    batch = [label for label in shared if label < kept]
    if batch == shared or large[-1] in batch:
        return nesting
    rows, columns = ([n for n in side if n < kept and n not in batch] for side in (small, large))
    if large[-1] >= kept:
        rows, columns = columns, rows
    usual = [label for label in nesting if label in batch + rows + columns]
    if usual == batch + columns + rows and volume(problem, rows) >= _SHORT_ROW:
        return nesting
    others = [label for label in nesting if label not in usual]
    return (*others, *batch, *rows, *columns)


@lru_cache(maxsize=1024)
def loop_nesting(problem: Problem, strides: Strides) -> tuple[int, ...]:
    """The labels, outermost first, as NumPy's iterator nests them.

    From their own order, a label moves inside another if every operand that has both has the
    shorter stride on it. It passes a label that no operand relates it to only on its way further.
    """
    steps = [label_strides(problem, *pair) for pair in zip(problem.inputs, strides, strict=True)]
    nesting: list[int] = []
    for label in reversed(range(len(problem.sizes))):
        holders = [step for step in steps if step.get(label)]
        place = 0
        for depth, other in enumerate(nesting):
            is_shorter = [step[label] < step[other] for step in holders if step.get(other)]
            if not all(is_shorter):
                break
            if is_shorter:
                place = depth + 1
        nesting.insert(place, label)
    return tuple(nesting)


def label_strides(problem: Problem, term: Sequence[int], strides: Sequence[int]) -> dict[int, int]:
    """The bytes that one operand moves along each of its labels, leaving out those of size 1."""
    steps: dict[int, int] = {}
    for label, stride in zip(term, strides, strict=True):
        if problem.sizes[label] != 1:
            steps[label] = steps.get(label, 0) + stride
    return {label: abs(step) for label, step in steps.items()}
