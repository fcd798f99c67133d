"""A chain of products on arrays as a call for each, so that each goes where it runs best."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.einsum.problem import Problem
from distal_legate.einsum.repeats import Shortcut
from distal_legate.einsum.steps import is_one_statement
from distal_legate.einsum.subscripts import LETTERS
from distal_legate.notation.dtypes import Array, working_dtype
from distal_legate.scheduling.paths import follow


def in_pairs(
    problem: Problem, arrays: Sequence[Array], einsum: Callable[..., Any]
) -> Shortcut | None:
    """None if the chain is better as one statement, or if a step would have too narrow a type."""
    dtype = problem.dtype
    types = (dtype, np.finfo(dtype).dtype) if dtype.kind == "c" else (dtype,)
    if len(problem.path) == 1 or any(x.dtype not in types for x in arrays):
        return None
    if working_dtype(dtype) != dtype or not (steps := _steps(problem)):
        return None

    def run(*operands: Array) -> Any:
        values = list(operands)
        for text, positions in steps:
            result = einsum(text, *[values.pop(position) for position in positions])
            values.append(np.asarray(result))
        return result

    return run if any(x.dtype == dtype for x in arrays) else None


@lru_cache(maxsize=256)
def _steps(problem: Problem) -> list[tuple[str, tuple[int, ...]]]:
    """Each one's subscripts, and the positions that it pops."""
    path = list(follow(problem.inputs, problem.output, problem.path))
    if any(len(step.looped) > len(LETTERS) for step in path) or is_one_statement(problem):
        return []
    terms, steps = list(problem.inputs), []
    for step in path:
        factors = [terms.pop(position) for position in step.positions]
        labels = dict.fromkeys(label for factor in factors for label in factor)
        terms.append(
            problem.output if step is path[-1] else tuple(n for n in labels if n in step.kept)
        )
        letters = dict(zip(labels, LETTERS, strict=False))
        *inputs, output = ("".join(map(letters.__getitem__, x)) for x in (*factors, terms[-1]))
        steps.append((f"{','.join(inputs)}->{output}", step.positions))
    return steps
