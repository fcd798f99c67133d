"""Operands that leaves cannot read where they lie: those of the other byte order, or unaligned.

Such an array is often a mapped file, so it is converted a slab at a time and never whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from distal_legate.einsum.layout import label_strides
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.steps import in_steps
from distal_legate.leaves.dense.conversion import unbroadcast
from distal_legate.notation.dtypes import Array

#: Overwrites its last argument with the problem's result.
Evaluate: TypeAlias = Callable[[Problem, Sequence[Array], Array], object]

SLAB_BYTES = 8 << 20
#: The arrays that lack the index of a cut are walked for each slab, so a slab is at least this
#: share of the largest of them.
_LEAST_SHARE = 1 / 8


def is_readable(array: Array) -> bool:
    # NumPy calls a complex array aligned when its strides are whole halves of an element.
    return (
        array.dtype.isnative
        and array.flags.aligned
        and (array.dtype.kind != "c" or not any(step % array.itemsize for step in array.strides))
    )


def bytes_to_convert(array: Array) -> int:
    return 0 if is_readable(array) else unbroadcast(array).nbytes


def in_slabs(problem: Problem, arrays: Sequence[Array], out: Array, evaluate: Evaluate) -> None:
    """Overwrite `out` with the result. `evaluate` is given readable arrays only."""
    is_cut = _label_to_cut(problem, arrays, out) is not None
    if is_cut and (wide := in_steps(problem, arrays)).dtype != problem.dtype:
        total = np.empty_like(out, wide.dtype)  # so that a float16 sum is rounded once
        _by_halves(wide, arrays, total, evaluate, adds=False)
        with np.errstate(all="ignore"):
            out[...] = total
    else:
        _by_halves(problem, arrays, out, evaluate, adds=False)


def _by_halves(
    problem: Problem, arrays: Sequence[Array], out: Array, evaluate: Evaluate, *, adds: bool
) -> None:
    label = _label_to_cut(problem, arrays, out)
    if label is None:
        result = np.empty_like(out) if adds else out
        evaluate(problem, [x if is_readable(x) else _converted(x) for x in arrays], result)
        if adds:
            with np.errstate(all="ignore"):
                out += result
        return
    extent = problem.sizes[label]
    for start, stop in ((0, extent // 2), (extent // 2, extent)):
        *parts, part_of_out = (
            array[(*(slice(start, stop) if n == label else slice(None) for n in term), ...)]
            for array, term in zip((*arrays, out), (*problem.inputs, problem.output), strict=True)
        )
        sizes = (*problem.sizes[:label], stop - start, *problem.sizes[label + 1 :])
        _by_halves(replace(problem, sizes=sizes), parts, part_of_out, evaluate, adds=adds)
        adds = adds or label not in problem.output


def _label_to_cut(problem: Problem, arrays: Sequence[Array], out: Array) -> int | None:
    """The outermost label of the operand with most to convert, if that is over a slab."""
    sizes = [bytes_to_convert(array) for array in arrays]
    if (largest := max(sizes)) <= SLAB_BYTES:
        return None
    at = sizes.index(largest)
    steps = label_strides(problem, problem.inputs[at], arrays[at].strides)
    label = max(steps, key=steps.__getitem__)
    every = zip((*arrays, out), (*problem.inputs, problem.output), strict=True)
    whole = max((unbroadcast(x).nbytes for x, term in every if label not in term), default=0)
    return label if largest > _LEAST_SHARE * whole else None


def _converted(array: Array) -> Array:
    return np.broadcast_to(unbroadcast(array).astype(array.dtype.newbyteorder("=")), array.shape)
