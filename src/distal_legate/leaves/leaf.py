"""The leaf of a dense statement on a CPU. It is recorded on a tape, once for each layout."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves import own_kernels
from distal_legate.leaves.dense.product import Labelled, record_product
from distal_legate.leaves.elementwise import interpreted
from distal_legate.leaves.elementwise.accumulation import record_accumulation
from distal_legate.leaves.elementwise.kernel import record_elementwise
from distal_legate.leaves.elementwise.structure import (
    Step,
)
from distal_legate.leaves.fusing import REUSE, FusingTerms
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.playing import play, tape_of
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.notation.calls import in_working_type
from distal_legate.notation.dtypes import DType
from distal_legate.notation.index import Index
from distal_legate.notation.statement import (
    Call,
    Constant,
    Factor,
    Source,
    Statement,
    Temporary,
    Term,
    parts_of,
)
from distal_legate.planning.footprint import MAX_TEMPORARY_BYTES
from distal_legate.scheduling.nest import Body, Method

#: The label of the axis from a real part to its imaginary one.
_PART = object()


class Leaf(NamedTuple):
    """A statement on one box of NumPy arrays. The fields are those of `Terms`."""

    statement: Statement
    method: Method | None
    tune: int
    arrays: Mapping[Any, Any]
    extents: Mapping[Index, int]
    at_origin: frozenset[Index]

    def run(self, beta: complex) -> None:
        arrays, settings = self._call(beta)
        play(record_leaf, arrays, settings, is_kept=self.tune < 2)

    def record(self, tape: Recorder, beta: complex, *, may_stream: bool) -> None:
        """Its arrays are stand-ins."""
        arrays, settings = self._call(beta)
        layouts = tuple((x.shape, x.strides, x.dtype) for x in arrays)
        find = tape_of if self.tune < 2 else tape_of.__wrapped__
        tape.include(find(record_leaf, layouts, may_stream, settings), [x.address for x in arrays])

    def _call(self, beta: complex) -> tuple[list[Any], tuple[Any, ...]]:
        target = self.statement.target
        uses = (target, *(use for use in self.arrays if use != target))
        extents = tuple(self.extents.items())
        settings = (self.statement, self.method, self.tune, uses, extents, self.at_origin, beta)
        return [self.arrays[use] for use in uses], settings


def record_leaf(
    tape: Recorder, located: Sequence[Located], may_stream: bool, *settings: Any
) -> None:
    statement, method, tune, uses, extents, at_origin, beta = settings
    arrays = dict(zip(uses, located, strict=True))
    if isinstance(method, Body):
        method.record(tape, arrays, dict(extents), at_origin)
    else:
        streamed = located[0].address if may_stream else None
        RecordedTerms(
            statement, method, tune, arrays, dict(extents), at_origin, tape, streamed
        ).run(beta)


@dataclass(frozen=True)
class RecordedTerms(FusingTerms):
    """Contractions go to the dense kernels, and all else to generated elementwise loops."""

    tape: Recorder
    #: The target's address, if that is aligned and may be written past the cache.
    streamed: int | None = None

    def _limit(self, *, is_cached: bool) -> int:
        return host().l3 // 2 if is_cached else MAX_TEMPORARY_BYTES

    def _frame(self) -> AbstractContextManager[None]:
        return self.tape.frame()

    def _empty(self, shape: Sequence[int], dtype: DType) -> Located:
        return self.tape.empty(shape, dtype)

    def _room_for(self, source: Source) -> Located:
        order = memory_order(source, {s: array.strides for s, array in self.arrays.items()})
        values = self._empty([self.extents[index] for index in order], self._dtype_of(source))
        return values.transpose([order.index(index) for index in source.indices])

    def _values(self, source: Source) -> Labelled:
        if isinstance(source, Constant):
            return Labelled(self.tape.constant(source.value, source.dtype), ())
        return super()._values(source)

    def _accumulate(self, out: Labelled, values: Labelled | None, beta: complex) -> None:
        operator = self.statement.operator
        record_accumulation(self.tape, out.array, values and values.array, beta, operator)

    def _is_product(self, term: Term, out: Sequence[Any]) -> bool:
        if callable(self.method):
            return True
        if not any(f.source.indices for f in term.factors) or self.statement.operator is not np.add:
            return False
        sources = [source for source in self._factors(term, out) if source.indices]
        is_plain = not any(isinstance(x, Call) and x not in self.arrays for x in sources)
        if not self._has_sum(term, out):
            return is_plain and self._is_transposition(sources, out)
        largest = max(self._volume(source.indices) for source in sources)
        is_named = self.method not in (None, "loops") and len(sources) == 2
        return is_plain or is_named or self._volume(term.indices) >= REUSE * largest

    def _factors(self, term: Term, out: Sequence[Any]) -> list[Source]:
        if not self._is_real_product(term, out):
            return [self._in_working_type(factor) for factor in term.factors]
        real = np.finfo(self.dtype).dtype
        return [
            self._in_working_type(factor)
            if (own := self._dtype_of(factor.source)).kind == "c"
            else in_working_type(Factor(factor.source), own, real)
            for factor in term.factors
        ]

    def _is_real_product(self, term: Term, out: Sequence[Any]) -> bool:
        """Whether one factor alone is complex, so that each of its parts is multiplied by reals."""
        if self.dtype.kind != "c" or callable(self.method) or term.scales or term.coefficient.imag:
            return False
        kinds = [self._dtype_of(f.source).kind for f in term.factors if f.source.indices]
        is_mixed = kinds.count("c") == 1 and len(kinds) == len(term.factors) > 1
        return is_mixed and self._has_sum(term, out)

    def _is_transposition(self, sources: Sequence[Source], out: Sequence[Any]) -> bool:
        target = self.statement.target
        if tuple(out) != target.indices or any({*x.indices} != {*out} for x in sources):
            return False
        strides = {source: array.strides for source, array in self.arrays.items()}
        return len({tuple(memory_order(x, strides)) for x in (target, *sources)}) > 1

    def _multiply(self, term: Term, out: Labelled, beta: complex) -> None:
        is_own, sources = callable(self.method), self._factors(term, out.labels)
        factors = [self._values(source) for source in sources if source.indices or is_own]
        numbers = tuple(f for f in term.factors if not (f.source.indices or is_own))
        scale = Term(term.coefficient, numbers, scales=term.scales)
        alpha = None if scale == Term(1, ()) else self._values(self._tree([scale])).array
        if self._is_real_product(term, out.labels):
            if beta.imag:
                self._accumulate(out, None, beta)
            beta, (out, *factors) = 1 if beta.imag else beta.real, map(_in_parts, (out, *factors))
        if callable(self.method):
            own_kernels.record(self.tape, self.method, out, factors, alpha, beta)
            return
        method: Any = self.method
        settings = {"method": method, "tune": self.tune, "may_stream": self._may_stream(out)}
        record_product(self.tape, out, factors, alpha, beta, **settings)

    def _interpret(self, source: Call, out: Labelled) -> None:
        arguments = [self._values(argument) for argument in source.arguments]
        located = (_lined_up(argument, out.labels) for argument in arguments)
        self.tape.python(
            partial(interpreted.quietly, interpreted.apply, source), out.array, *located
        )

    def _loop(
        self,
        out: Labelled,
        inputs: Sequence[Labelled],
        steps: tuple[Step, ...],
        operator: np.ufunc,
        *,
        continues: bool,
    ) -> None:
        streams = self._may_stream(out) and not any(x is out for x in inputs)
        record_elementwise(
            self.tape, out, inputs, steps, operator, continues=continues, may_stream=streams
        )

    def _may_stream(self, out: Labelled) -> bool:
        return bool(out.array.address == self.streamed)


def memory_order(source: Source, strides: Mapping[Source, Sequence[int]]) -> list[Index]:
    """As it lies, or as what it is made of does, so that computing it transposes nothing."""
    parts = parts_of(source)
    if isinstance(source, Temporary) and source not in strides:
        parts = [x for term in source.terms for f in term.factors for x in parts_of(f.source)]
    longest = dict.fromkeys(source.indices, 0)
    for part in parts:
        for index, stride in zip(part.indices, strides.get(part, ()), strict=False):
            longest[index] = max(abs(stride), longest.get(index, 0))
    return sorted(source.indices, key=lambda index: -longest[index])


def _in_parts(values: Labelled) -> Labelled:
    """Complex values as real ones, with one more axis."""
    array = values.array
    if array.dtype.kind != "c":
        return values
    real = np.finfo(array.dtype).dtype
    parts = Located(array.address, (*array.shape, 2), (*array.strides, real.itemsize), real)
    return Labelled(parts, (*values.labels, _PART))


def _lined_up(values: Labelled, labels: Sequence[Any]) -> Located:
    """With an axis for each label, so that it broadcasts."""
    array, own = values.array, {label: axis for axis, label in enumerate(values.labels)}
    shape = tuple(array.shape[own[label]] if label in own else 1 for label in labels)
    strides = tuple(array.strides[own[label]] if label in own else 0 for label in labels)
    return Located(array.address, shape, strides, array.dtype)
