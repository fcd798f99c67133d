"""A product of an array with itself, whose result is symmetric: half is computed, and copied.

One pair of labels that trade places is cut in halves, again and again. The blocks above the
diagonal at each depth are one stack of products, and so are those left on the diagonal at the end.
"""

from collections.abc import Sequence
from dataclasses import replace

from numpy.lib.stride_tricks import as_strided

from distal_legate.einsum.binding import volume
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.unreadable import Evaluate
from distal_legate.leaves.dense.records import address
from distal_legate.notation.dtypes import Array

#: The fewest rows of a block. Each depth reads the operand again, and narrower ones do not pay.
_LEAST_ROWS = 96
#: With a shorter sum, computing an element costs no more than copying it.
_LEAST_TERMS = 128
_MOST_BLOCKS = 32


def by_halves(problem: Problem, arrays: Sequence[Array], out: Array, evaluate: Evaluate) -> bool:
    """Overwrite `out` with the result, or return False if there is no symmetry worth using."""
    if not (swap := _symmetry(problem, arrays)):
        return False
    row = max(swap, key=lambda label: abs(out.strides[label]))
    column, extent = swap[row], problem.sizes[row]
    rows = volume(problem, swap.keys() & problem.inputs[0])
    most = min(rows // _LEAST_ROWS, extent, _MOST_BLOCKS)
    if most < 2:
        return False
    blocks = 1 << most.bit_length() - 1
    size = extent // blocks
    whole, mirror = blocks * size, out.transpose([swap.get(n, n) for n in problem.output])
    copy = replace(problem, inputs=(problem.output,), path=((0,),))

    def stack(count: int, step: int, cuts: dict[int, range]) -> None:
        _on_blocks(problem, arrays, out, count, step, cuts, evaluate)
        if cuts[row] != cuts[column]:
            _on_blocks(copy, [out], mirror, count, step, cuts, evaluate)

    stack(blocks, size, {row: range(size), column: range(size)})
    while (blocks := blocks // 2) > 0:
        stack(blocks, 2 * size, {row: range(size), column: range(size, 2 * size)})
        size *= 2
    if whole < extent:
        stack(1, 0, {row: range(whole), column: range(whole, extent)})
        stack(1, 0, {row: range(whole, extent), column: range(whole, extent)})
    return True


def _symmetry(problem: Problem, arrays: Sequence[Array]) -> dict[int, int]:
    """The labels of the result that trade places when two operands that are one array do."""
    if len(arrays) != 2 or address(arrays[0]) != address(arrays[1]):
        return {}
    kept = len(problem.output)
    if (
        arrays[0].dtype != arrays[1].dtype
        or volume(problem, range(kept, len(problem.sizes))) < _LEAST_TERMS
    ):
        return {}
    first, second = (
        sorted(zip(x.strides, x.shape, term, strict=True))
        for x, term in zip(arrays, problem.inputs, strict=True)
    )
    if [axis[:2] for axis in first] != [axis[:2] for axis in second]:
        return {}
    pairs = [(a, b) for (*_, a), (*_, b) in zip(first, second, strict=True) if a != b]
    labels = [label for pair in pairs for label in pair]
    is_own = all(
        label < kept and sum(x.count(label) for x in problem.inputs) == 1 for label in labels
    )
    return dict(pairs) | {b: a for a, b in pairs} if is_own else {}


def _on_blocks(
    problem: Problem,
    arrays: Sequence[Array],
    out: Array,
    count: int,
    step: int,
    cuts: dict[int, range],
    evaluate: Evaluate,
) -> None:
    """On `count` blocks: the first has these ranges, and each lies `step` further along them."""

    def stacked(array: Array, term: tuple[int, ...]) -> Array:
        ranges = (cuts.get(label, range(problem.sizes[label])) for label in term)
        first = array[tuple(slice(one.start, one.stop) for one in ranges)]
        apart = step * sum(s for label, s in zip(term, array.strides, strict=True) if label in cuts)
        return as_strided(first, (count, *first.shape), (apart, *first.strides))

    def renumbered(term: tuple[int, ...]) -> tuple[int, ...]:
        return (0, *(label + 1 for label in term))

    sizes = (len(cuts[label]) if label in cuts else n for label, n in enumerate(problem.sizes))
    part = replace(
        problem,
        inputs=tuple(map(renumbered, problem.inputs)),
        output=renumbered(problem.output),
        sizes=(count, *sizes),
        names=("block", *problem.names),
    )
    evaluate(part, list(map(stacked, arrays, problem.inputs)), stacked(out, problem.output))
