"""The leaf for a target whose positions are known: dense, or with the pattern of a factor."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from distal_legate.leaves.accuracy import drifts, wide_dtype
from distal_legate.leaves.dense.records import STREAM_ALIGNMENT, address, words
from distal_legate.leaves.elementwise.accumulation import accumulate
from distal_legate.leaves.leaf import Leaf
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.sparse.blocks import Block, Blocks, Turn
from distal_legate.leaves.sparse.operands import Operands
from distal_legate.leaves.sparse.structure import Product, Scatter
from distal_legate.notation.statement import Temporary, Use
from distal_legate.planning.sparse.walk import Walk


class _Bound(NamedTuple):
    """A kernel with its words, which serves again while the arrays lie where they did."""

    places: object
    replaces: bool
    #: None if the sums are too long for the precision of the target.
    run: Callable[[], None] | None


class ScatterLeaf:
    def __init__(self, walk: Walk) -> None:
        self._walk, self._operands = walk, Operands(walk)
        self._bound: dict[tuple[int, int, int], _Bound] = {}

    def run(self, turns: list[Turn], blocks: Blocks) -> None:
        out, dtype = blocks[self._walk.statement.target], self._operands.dtype
        operator = self._walk.statement.operator
        with self._operands.holding(blocks):
            for turn in turns:
                if out.array.dtype == dtype:
                    self._add_terms(turn, out, turn.beta)
                else:
                    self._add_terms(turn, wide := Block.zeros(turn.boxes[None], dtype), 0)
                    accumulate(
                        out.at(turn.boxes[None]), wide.at(turn.boxes[None]), turn.beta, operator
                    )

    def _add_terms(self, turn: Turn, out: Block, beta: complex) -> None:
        statement, part = self._walk.statement, out.at(turn.boxes[None])
        sparse = [n for n in turn.terms if statement.sparse_uses(statement.terms[n])]
        if dense := [n for n in turn.terms if n not in sparse]:
            _add_dense_terms(self._operands, turn, dense, part, beta)
            beta = 1
        for term in sparse:
            self._add(turn, term, out, part, beta)
            beta = 1
        accumulate(part, None, beta, statement.operator)

    def _add(self, turn: Turn, term: int, out: Block, part: Any, beta: complex) -> None:
        places = beta == 0, out.place, self._operands.places(term)
        bound = self._bound.get(key := (turn.number, term, out.array.itemsize))
        if bound is None or bound.places != places:
            bound = self._bound[key] = _Bound(places, *self._bind(turn, term, out, part, beta))
        if bound.run is None:
            wide = Block.zeros(box := turn.boxes[None], wide_dtype(self._operands.dtype))
            self._add(turn, term, wide, wide.at(box), 1)
            accumulate(part, wide.at(box), beta)
            return
        if not bound.replaces:
            accumulate(part, None, beta)
        bound.run()

    def _bind(
        self, turn: Turn, term: int, out: Block, part: Any, beta: complex
    ) -> tuple[bool, Callable[[], None] | None]:
        statement, mask, item = self._walk.statement, self._walk.ordering.mask, out.array.itemsize
        operands, call = self._operands, turn.call
        (space, ranges), (product, factors) = (
            operands.space(call),
            operands.product(call, term, True),
        )
        if product.scatters_long and drifts(out.array.dtype):
            return False, None
        target, position = operands.numbered(statement.target.indices), None
        if mask:
            position = [factor.source for factor in statement.terms[term].factors].index(mask)
            covers, where = call.windows[mask].is_exact, [out.flat_origin]
        else:
            covers, where = (
                covers_target(product, target),
                [out.origin, *out.array.strides[: len(target)]],
            )
        replaces = covers and beta == 0
        along = target.index(product.vector) if product.vector in target else None
        is_contiguous = along is None or out.array.strides[along] == item
        steps = [address(part), *(n for axis, n in enumerate(part.strides) if axis != along)]
        streams = (
            replaces
            and along is not None
            and is_contiguous
            and part.nbytes > host().l3
            and not any(step % STREAM_ALIGNMENT for step in steps)
        )
        kernel = Scatter(space, product, target, position, is_contiguous, replaces, streams)
        entry = native("sparse.generators.scatter", operands.dtype, host(), kernel)
        return replaces, partial(entry, words(*ranges, *factors, *where))


def covers_target(product: Product, target: tuple[int, ...]) -> bool:
    """Whether the loops reach every element of a dense target, once."""
    outer = {index for index in target if index != product.vector}
    stored = (zip(factor.axes, factor.levels, strict=False) for factor in product.factors)
    compressed = {index for levels in stored for index, level in levels if not level.is_full}
    return set(product.order[: len(outer)]) == outer and not compressed & outer


def _add_dense_terms(
    operands: Operands, turn: Turn, numbers: list[int], out: Any, beta: complex
) -> None:
    """Terms with no sparse factor go to the dense leaves."""
    whole, call = operands.statement, turn.call
    statement = replace(whole, terms=tuple(whole.terms[number] for number in numbers))
    if operands.walk.temporaries:  # which must not be rounded
        statement = replace(statement, dtype=operands.dtype)
    arrays: dict[Use | Temporary, Any] = {whole.target: out if whole.target.axes else out[0, ...]}
    for term, _, _ in statement.products():
        for use in (use for use in term.uses if use in operands.blocks):
            arrays[use] = operands.blocks[use].at(call.box(use.indices))
    extents = {index: len(values) for index, values in call.ranges.items()}
    at_origin = frozenset(index for index, values in call.ranges.items() if values.start == 0)
    Leaf(statement, None, 0, arrays, extents, at_origin).run(beta)
