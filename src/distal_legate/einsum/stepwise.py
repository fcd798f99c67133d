"""Writes a problem's path as NumPy calls, each step the fastest of matmul, multiply and einsum.

numpy.einsum(optimize=...) would plan again on every call, and the types that it computes in differ
from those of the plain call, and between versions.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from distal_legate.einsum.binding import Shape, result_shape, volume
from distal_legate.einsum.cuts import Cut
from distal_legate.einsum.layout import Strides, label_strides, loop_nesting
from distal_legate.einsum.problem import Problem
from distal_legate.einsum.recipe import Arrange, Einsum, Matmul, Multiply, Operation, Recipe
from distal_legate.einsum.subscripts import LETTERS
from distal_legate.leaves.accuracy import LONGEST_CHAIN, drifts
from distal_legate.notation.dtypes import working_dtype
from distal_legate.scheduling.paths import Labels, follow

#: The multiplications in one matrix-vector product from which a call of BLAS pays.
SMALLEST_VECTOR_PRODUCT = 32
#: The same for a product of matrices that are interleaved in memory, which must first be gathered.
SMALLEST_GATHERED_PRODUCT = 1024
#: The BLAS gives a smaller product one thread.
SMALLEST_THREADED = 1 << 19
#: The rows from which it pays to copy a stack into one product. Twice as many if it is threaded.
ROWS_WORTH_A_COPY = 32
#: The length from which einsum's innermost loop runs at its full speed.
LONG_INNER_LOOP = 16
#: Ufuncs copy operands that broadcast over shorter rows than this, and einsum does not.
UFUNC_BUFFER = 4096


class _Value(NamedTuple):
    """An operand or intermediate, less its axes of size 1."""

    slot: int
    labels: Labels
    #: The distinct labels as they lie in memory, outermost first.
    memory: Labels


@lru_cache(maxsize=1024)
def write_recipe(problem: Problem, strides: Strides) -> Recipe:
    writer = _Writer(problem, loop_nesting(problem, strides))
    values = []
    for slot, term in enumerate(problem.inputs):
        steps = label_strides(problem, term, strides[slot])
        memory = tuple(sorted(steps, key=steps.__getitem__, reverse=True))
        values.append(_Value(slot, _only(term, steps), memory))
    for step in follow(problem.inputs, problem.output, problem.path):
        factors = [values.pop(position) for position in step.positions]
        values.append(writer.contract(factors[::-1], step.kept))
    labels = values[0].labels
    shape = tuple(n if label in labels else 1 for label, n in enumerate(result_shape(problem)))
    # Sums and chains of float16 are taken in float32, which has BLAS and rounds only once.
    is_widened = len(problem.sizes) > len(problem.output) or len(writer.steps) > 1
    return Recipe(
        steps=tuple(writer.steps),
        dtype=problem.dtype,
        working_dtype=working_dtype(problem.dtype) if is_widened else problem.dtype,
        finish=Arrange(_positions(sorted(labels), labels), shape),
        out_axes=_positions(labels, sorted(labels)),
    )


class _Writer:
    def __init__(self, problem: Problem, nesting: Labels) -> None:
        self.problem = problem
        self.nesting = nesting
        self.steps: list[tuple[Operation, tuple[int, ...]]] = []

    def contract(self, factors: list[_Value], kept: frozenset[int]) -> _Value:
        if len(factors) != 2:
            return self._einsum(factors, kept)
        left = self._reduced(factors[0], kept.union(factors[1].labels))
        right = self._reduced(factors[1], kept.union(factors[0].labels))
        if kept.issuperset(left.labels + right.labels):
            return self._multiply(left, right)
        return self._matmul(left, right, kept) or self._einsum([left, right], kept)

    def _reduced(self, value: _Value, needed: frozenset[int]) -> _Value:
        """The value without diagonals, and without labels that nothing else has."""
        is_ready = len(needed.intersection(value.labels)) == len(value.labels)
        return value if is_ready else self._einsum([value], needed)

    def _einsum(self, factors: list[_Value], kept: frozenset[int]) -> _Value:
        looped = sorted({label for factor in factors for label in factor.labels})
        labels = _only(looped, kept)
        cuts: tuple[Cut, ...] = ()
        stack = ""
        if self._is_long(summed := _only(self.nesting, set(looped) - kept)):
            # Diagonals are taken first, as views, so that a label has one axis to cut.
            factors = [self._reduced(factor, frozenset(looped)) for factor in factors]
            cuts, stack = tuple(self._cuts(factors, summed)), "..."
        terms = [*(factor.labels for factor in factors), labels]
        *inputs, output = (
            stack + "".join(LETTERS[n] for n in _positions(x, looped)) for x in terms
        )
        return self._add(Einsum(f"{','.join(inputs)}->{output}", cuts), factors, labels)

    def _is_long(self, summed: Labels) -> bool:
        return drifts(self.problem.dtype) and volume(self.problem, summed) > LONGEST_CHAIN

    def _cuts(self, factors: list[_Value], summed: Labels) -> Iterator[Cut]:
        """A piece has the innermost labels whole, for as long as its sum stays short."""
        room = LONGEST_CHAIN
        for label in reversed(summed):
            if (extent := self.problem.sizes[label]) > room:
                terms = (factor.labels for factor in factors)
                axes = (term.index(label) - len(term) if label in term else None for term in terms)
                yield Cut(extent, room, tuple(axes))
            room = max(room // extent, 1)

    def _multiply(self, left: _Value, right: _Value) -> _Value:
        labels = tuple(sorted({*left.labels, *right.labels}))
        partial = [side for side in (left, right) if len(side.labels) < len(labels)]
        if partial and self.problem.dtype.char in "fdilIL":
            inner = _only(self.nesting, labels)[-1]
            longest = UFUNC_BUFFER if len(partial) == 2 else LONG_INNER_LOOP
            if self.problem.sizes[inner] < longest and any(inner in x.labels for x in partial):
                return self._einsum([left, right], frozenset(labels))
        spread = (
            self._arrange(side, [_only([label], side.labels) for label in labels])
            for side in (left, right)
        )
        return self._add(Multiply(*spread), [left, right], labels)

    def _matmul(self, left: _Value, right: _Value, kept: frozenset[int]) -> _Value | None:
        """The step as a stack of matrix products, or None where einsum's loop is faster."""
        shared = set(left.labels) & set(right.labels)
        free = _only(self.nesting, set(left.labels) ^ set(right.labels))
        if free and free[-1] in left.labels:
            left, right = right, left
        # The larger operand sets the order of shared labels, so that it need not be copied.
        larger = max(left, right, key=lambda side: volume(self.problem, side.labels))
        batch, summed = _only(larger.memory, shared & kept), _only(larger.memory, shared - kept)
        rows, columns = _only(left.memory, free), _only(right.memory, free)

        multiplications = volume(self.problem, rows + summed + columns)
        has_long_loop = self.problem.sizes[larger.memory[-1]] >= LONG_INNER_LOOP
        if has_long_loop and self.problem.dtype.kind in "iu":
            return None
        is_interleaved = has_long_loop and larger.memory[-1] in batch
        if is_interleaved and multiplications < SMALLEST_GATHERED_PRODUCT:
            return None
        if not (rows and columns):  # Each element is read once, so a copy costs more than it saves.
            own = rows + columns
            streamed = [larger] if own else [left, right]
            if multiplications < SMALLEST_VECTOR_PRODUCT or any(
                side.memory[len(batch) :] not in (own + summed, summed + own) for side in streamed
            ):
                return None

        leading = self._leading(right, batch, summed) if rows and right is larger else ()
        is_threaded = multiplications > SMALLEST_THREADED * volume(self.problem, leading)
        if volume(self.problem, rows) < ROWS_WORTH_A_COPY * (1 + is_threaded):
            batch, columns = batch + leading, columns[len(leading) :]
        stack: list[Labels] = [(label,) for label in batch]
        labels = batch + rows + columns
        operation = Matmul(
            self._arrange(left, [*(_only(one, left.labels) for one in stack), rows, summed]),
            self._arrange(right, [*stack, summed, columns]),
            stacked=self._shape([*stack, rows, columns]),
            shape=self._shape((label,) for label in labels),
            is_long=self._is_long(summed),
        )
        return self._add(operation, [left, right], labels)._replace(memory=labels)

    def _leading(self, side: _Value, batch: Labels, summed: Labels) -> Labels:
        """The labels that lie outside the summed ones, if a stack over them saves a copy."""
        own = side.memory[len(batch) :]
        if not summed or side.memory[: len(batch)] != batch:
            return ()
        start = own.index(summed[0])
        rest = own[start + len(summed) :]
        is_matrix = own[start : start + len(summed)] == summed
        return own[:start] if is_matrix and volume(self.problem, rest) >= LONG_INNER_LOOP else ()

    def _arrange(self, value: _Value, groups: Sequence[Labels]) -> Arrange:
        """Gives the value one axis for each group of labels."""
        order = [label for group in groups for label in group]
        return Arrange(_positions(order, value.labels), self._shape(groups))

    def _shape(self, groups: Iterable[Labels]) -> Shape:
        return tuple(volume(self.problem, group) for group in groups)

    def _add(self, operation: Operation, factors: list[_Value], labels: Labels) -> _Value:
        slot = len(self.problem.inputs) + len(self.steps)
        self.steps.append((operation, tuple(factor.slot for factor in factors)))
        return _Value(slot, labels, _only(self.nesting, labels))


def _only(labels: Iterable[int], wanted: Iterable[int]) -> Labels:
    return tuple(filter(set(wanted).__contains__, labels))


def _positions(labels: Iterable[int], among: Sequence[int]) -> tuple[int, ...]:
    return tuple(among.index(label) for label in labels)
