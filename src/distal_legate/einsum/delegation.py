"""Decides whether a call on host arrays goes to NumPy."""

from collections.abc import Sequence
from typing import Any

from distal_legate.compiler.graph.eager import FLOPS_PER_ELEMENT
from distal_legate.einsum import credit
from distal_legate.einsum.binding import volume
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.recipe import Matmul
from distal_legate.einsum.stepwise import write_recipe
from distal_legate.notation.dtypes import Array
from distal_legate.options import settings
from distal_legate.runtime import access, config, direct, threads
from distal_legate.runtime.workarounds import forks
from distal_legate.scheduling.paths import follow
from distal_legate.storage.hardware import Hardware

#: By default, in flops: the work at which our leaves begin to pay, by what NumPy would do instead.
BELOW, BELOW_IF_ONE_BLAS_CALL = 2e6, 4e9
#: The BLAS's dot product runs at the memory's speed.
BELOW_IF_DOT = 2e10
#: The BLAS does not compute while it packs, which matters with few flops for each element.
BELOW_FOR_EACH_REUSE = 1e7
#: Less work than this is worth no launch, and may not be worth its planning.
LARGE = 2e8
_REUSE_OF_A_VECTOR = 2
#: The passes over memory that NumPy makes beyond ours, when it copies to make a matrix product.
_EXTRA_PASSES = 3
# Round figures for each second. The driver passes a transfer through its own pinned buffers.
_CORE_FLOPS, _GPU_FLOPS, _HOST_BYTES, _TRANSFERRED_BYTES = 4e10, 1e13, 3e10, 8e9
#: The launches that carry the operands there and the result back.
_GPU_SECONDS = 3e-3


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


def is_small(problem: Problem, work: int, arrays: Sequence[Array], out: Any) -> bool:
    """Whether it is below the threshold, as all calls like it then are."""
    threshold = settings().delegate_below
    if threshold is None:
        is_near = BELOW <= work < BELOW_IF_DOT
        threshold = _default_threshold(problem, arrays, out) if is_near else BELOW
    return work < threshold


def is_middling(work: int) -> bool:
    """Whether a call that is not small runs in the calling thread, and needs no runtime."""
    return work < LARGE and settings().delegate_below is None


def is_delegated(
    problem: Problem, work: int, arrays: Sequence[Array], out: Any, machine: object
) -> bool:
    if machine is None and is_small(problem, work, arrays, out):
        return True
    if machine is None and is_middling(work):
        return not (_may_run_leaves_here() and credit.affords(problem, work))
    if access.available():
        return False
    is_asked_for = machine is not None or settings().delegate_below is not None
    return not _may_run_leaves_here() or (_needs_all_cores(problem) and not is_asked_for)


def repays_gpus(problem: Problem, hardware: Hardware) -> bool:
    """Whether a call on host arrays would end sooner on the GPUs than on the cores."""
    if not hardware.gpus or hardware.ranks > 1:
        return hardware.gpus > 0
    return pays_on_gpus(_elements(problem) * problem.dtype.itemsize, _flops(problem), hardware)


def pays_on_gpus(size: int, flops: float, hardware: Hardware) -> bool:
    """Whether these flops repay carrying this many bytes between host arrays and the GPUs."""
    on_cpus = max(flops / (_CORE_FLOPS * hardware.processors), size / _HOST_BYTES)
    on_gpus = _GPU_SECONDS + size / _TRANSFERRED_BYTES + flops / (_GPU_FLOPS * hardware.gpus)
    return on_gpus <= on_cpus


def _may_run_leaves_here() -> bool:
    """A forked child may have inherited the compiler's locks from another thread."""
    return not (forks.is_orphaned or threads.local.is_task) and direct.is_possible()


def _needs_all_cores(problem: Problem) -> bool:
    """Whether the BLAS's threads gain more than our leaves would, in this thread alone."""
    idle = 1 - 1 / config.hardware().processors
    return _flops(problem) * idle > _EXTRA_PASSES * FLOPS_PER_ELEMENT * _elements(problem)


def _default_threshold(problem: Problem, arrays: Sequence[Array], out: Any) -> float:
    recipe = write_recipe(problem, tuple(array.strides for array in arrays))
    (operation, sources), *others = recipe.steps
    if others or not isinstance(operation, Matmul) or len(operation.stacked) > 2:
        return BELOW
    sides = zip((operation.left, operation.right), sources, strict=True)
    is_direct = all(arrange.is_blas_view(arrays[source].squeeze()) for arrange, source in sides)
    if out is not None:
        is_direct &= out.shape == recipe.finish.shape and recipe.target(out).flags.c_contiguous
    if not is_direct or any(x.dtype != problem.dtype or x.dtype.char not in "fdFD" for x in arrays):
        return BELOW
    if not problem.output:
        return BELOW_IF_DOT
    reuse = _flops(problem) / _elements(problem)
    if reuse <= _REUSE_OF_A_VECTOR:
        return BELOW_IF_ONE_BLAS_CALL
    return min(max(LARGE, BELOW_FOR_EACH_REUSE * reuse), BELOW_IF_ONE_BLAS_CALL)
