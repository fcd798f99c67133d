"""Lays a result out in memory as NumPy's `order` keyword does."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from distal_legate.einsum.binding import result_shape
from distal_legate.einsum.problem import Problem
from distal_legate.notation.dtypes import Array

Strides: TypeAlias = tuple[tuple[int, ...], ...]


def allocate(problem: Problem, arrays: Sequence[Array], order: str, core_axes: int = 0) -> Array:
    """An empty result. Under order "K", its last `core_axes` axes stay innermost, as in matmul."""
    shape = result_shape(problem)
    if order == "F" or (order == "A" and all(array.flags.f_contiguous for array in arrays)):
        return np.empty(shape, problem.dtype, order="F")
    if order == "K":
        free = len(shape) - core_axes
        nesting = loop_nesting(problem, tuple([array.strides for array in arrays]))
        axes = [*(label for label in nesting if label < free), *range(free, len(shape))]
        if axes != sorted(axes):
            memory = np.empty([shape[axis] for axis in axes], problem.dtype)
            return memory.transpose([axes.index(axis) for axis in range(len(axes))])
    return np.empty(shape, problem.dtype)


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
