"""Decides whether a call is worth a launch."""

from collections.abc import Sequence
from typing import Any

from distal_legate.compiler.graph.eager import FLOPS_PER_ELEMENT
from distal_legate.einsum.binding import volume
from distal_legate.einsum.operands import OperandKind
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.recipe import Matmul
from distal_legate.einsum.stepwise import write_recipe
from distal_legate.notation.dtypes import Array
from distal_legate.options import settings
from distal_legate.runtime.access import available
from distal_legate.scheduling.paths import follow

#: By default, in flops: the work at which a launch begins to pay, by what NumPy would do instead.
BELOW_IF_COPYING, BELOW, BELOW_IF_ONE_BLAS_CALL = 1e8, 2e8, 4e9
#: The BLAS's dot product runs at the memory's speed, and ours needs a second launch to add up.
BELOW_IF_DOT = 2e10
#: The BLAS does not compute while it packs, which matters with few flops for each element.
BELOW_FOR_EACH_REUSE = 1e7
_REUSE_OF_A_VECTOR = 2


def work(problem: Problem) -> int:
    """The flops along the problem's path, or the worth of its memory traffic if that is more."""
    return max(_flops(problem), FLOPS_PER_ELEMENT * _elements(problem))


def _flops(problem: Problem) -> int:
    return sum(
        volume(problem, step.looped) * (len(step.positions) - (step.looped == step.kept))
        for step in follow(problem.inputs, problem.output, problem.path)
    )


def _elements(problem: Problem) -> int:
    return sum(volume(problem, set(term)) for term in (*problem.inputs, problem.output))


def is_delegated(
    kind: OperandKind,
    problem: Problem,
    work: int,
    arrays: Sequence[Array],
    out: Any,
    machine: object,
) -> bool:
    if kind is not OperandKind.HOST:
        return False
    if machine is None:
        threshold = settings().delegate_below
        if threshold is None:
            is_near = BELOW_IF_COPYING <= work < BELOW_IF_DOT
            threshold = _default_threshold(problem, arrays, out) if is_near else BELOW
        if work < threshold:
            return True
    return not available()


def _default_threshold(problem: Problem, arrays: Sequence[Array], out: Any) -> float:
    recipe = write_recipe(problem, tuple(array.strides for array in arrays))
    (operation, sources), *others = recipe.steps
    if others or not isinstance(operation, Matmul):
        return BELOW
    sides = zip((operation.left, operation.right), sources, strict=True)
    is_direct = all(arrange.is_blas_view(arrays[source].squeeze()) for arrange, source in sides)
    if out is not None:
        is_direct &= out.shape == recipe.finish.shape and recipe.target(out).flags.c_contiguous
    if not is_direct or any(x.dtype != problem.dtype or x.dtype.char not in "fdFD" for x in arrays):
        return BELOW_IF_COPYING
    if len(operation.stacked) > 2:
        return BELOW
    if not problem.output:
        return BELOW_IF_DOT
    reuse = _flops(problem) / _elements(problem)
    if reuse <= _REUSE_OF_A_VECTOR:
        return BELOW_IF_ONE_BLAS_CALL
    return min(max(BELOW, BELOW_FOR_EACH_REUSE * reuse), BELOW_IF_ONE_BLAS_CALL)
