"""Lays the loops of an elementwise kernel over its arrays, and records the calls."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distal_legate.leaves.dense.contraction import Loop, Part
from distal_legate.leaves.dense.product import Labelled, loops_of
from distal_legate.leaves.dense.records import STREAM_ALIGNMENT
from distal_legate.leaves.elementwise.structure import COSTLY, Mode, Step, Structure, Trips, Walk
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import LINE, host
from distal_legate.leaves.llvm.tape import Recorder, Repeat
from distal_legate.notation.dtypes import DType

#: A strided vector loop is cut to this length, so that the next loop finds its lines in the cache.
_STRIDED_BLOCK = 128
#: A reduction of columns reads this many rows side by side.
_ROWS_AT_ONCE = 8
#: Past this many additions to a result of single precision, it is held in double.
_MOST_ROUNDINGS = 64
#: The cycles that starting a row takes, and that reducing its lanes does.
_ROW_CYCLES, _ACROSS_CYCLES = 8, 16
_COSTLY = {function.__name__ for function in COSTLY}


def record_elementwise(
    tape: Recorder,
    out: Labelled,
    inputs: Sequence[Labelled],
    steps: tuple[Step, ...],
    operator: np.ufunc = np.add,
    *,
    continues: bool = False,
    may_stream: bool = False,
    counter: int | None = None,
) -> None:
    """`out = steps(inputs)`, reduced along the labels that `out` lacks.

    If it `continues`, the old values of `out` take part in the reduction. An input may be `out`
    itself where nothing is reduced. `may_stream` is as for a product. The input of the number
    `counter` is not read: the values of its elements are their addresses.
    """
    arrays = [x.array for x in (out, *inputs)]
    loops = loops_of([(x.labels, x.array.shape, x.array.strides) for x in (out, *inputs)])
    reduces = continues or any(loop.is_summed for loop in loops)
    value = np.dtype(steps[-1].dtype) if steps else arrays[1].dtype
    total = _wide(value) if operator is np.add else value
    nest = _Nest(loops, [array.dtype for array in arrays], steps, reduces)
    parts = nest.parts(tuple(array.address for array in arrays))
    if reduces and _wide(out.array.dtype) != out.array.dtype and nest.passes > _MOST_ROUNDINGS:
        with tape.frame():
            wide = Labelled(tape.empty(out.array.shape, _wide(out.array.dtype)), out.labels)
            record_elementwise(tape, wide, inputs, steps, operator)
            record_elementwise(tape, out, [wide], (), operator, continues=continues)
        return
    walks = list(nest.walks)
    if may_stream and nest.suits_streaming():
        walks[0] = Walk.STREAMED
    if counter is not None:
        walks[counter + 1] = Walk.COUNTED
    kinds = tuple((array.dtype.name, walk) for array, walk in zip(arrays, walks, strict=True))
    reduction = (operator.__name__, total.name) if reduces else ("", "")
    structure = Structure(kinds, steps, nest.lanes, nest.mode, *reduction)
    _record_calls(tape, value, structure, parts, continues=continues)


def record_lookup(
    tape: Recorder, out: Labelled, positions: Labelled, source: Labelled, stride: int
) -> None:
    """`out = source`, with each element read `stride` bytes further on for each position."""
    given = (out, positions, Labelled(tape.constant(stride, positions.array.dtype), ()), source)
    arrays = [x.array for x in given]
    loops = loops_of([(x.labels, x.array.shape, x.array.strides) for x in given])
    nest = _Nest(loops, [array.dtype for array in arrays], (), reduces=False)
    parts = nest.parts(tuple(array.address for array in arrays))
    kinds = tuple((array.dtype.name, walk) for array, walk in zip(arrays, nest.walks, strict=True))
    structure = Structure(kinds, (), nest.lanes, Mode.LOOKUP, "", "")
    _record_calls(tape, out.array.dtype, structure, parts, continues=False)


def _record_calls(
    tape: Recorder, value: DType, structure: Structure, parts: Sequence[Part], *, continues: bool
) -> None:
    entry = native("elementwise.generators.loops", value, host(), structure)
    for part in parts:
        own, around = part.loops[:3], part.loops[3:]
        words = [*Trips(continues or part.continues, *(loop.extent for loop in own))]
        for n, address in enumerate(part.offsets):
            words += [address, *(loop.strides[n] for loop in own)]
        tape.call(entry, words, loops=[_repeat(loop) for loop in around])


def _wide(dtype: DType) -> DType:
    """What a long sum is taken in."""
    return np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype


def _repeat(loop: Loop) -> Repeat:
    steps: list[Any] = [*Trips(loop.is_summed, 0, 0, 0)]
    return Repeat(loop.extent, steps + [x for stride in loop.strides for x in (stride, 0, 0, 0)])


class _Nest:
    """Chooses the loop that runs in vectors, and the order of the others."""

    def __init__(
        self, loops: Sequence[Loop], dtypes: list[DType], steps: tuple[Step, ...], reduces: bool
    ) -> None:
        self._loops, self._dtypes = loops, dtypes
        types = [*dtypes, *(np.dtype(name) for step in steps for name in step.types)]
        widest = max(dtype.itemsize // (2 if dtype.kind == "c" else 1) for dtype in types)
        self._natural = max(host().vector_bytes // max(widest, 2), 1)
        self._work = sum(20 if step.function in _COSTLY else 1 for step in steps)
        self._unit = Loop(1, tuple(dtype.itemsize for dtype in dtypes))
        self._vector = min(loops, key=self._cycles, default=self._unit)
        self.walks = self._walks(self._vector)
        self.mode = Mode.MAP
        if reduces:
            self.mode = Mode.ROWS if self._vector.is_summed else Mode.COLUMNS
        self.lanes = self._natural if loops else 1
        # Several vectors at a time hide the latency of a running total, and of a long polynomial.
        if Walk.STRIDED not in self.walks and (reduces or self._work >= 20) and self._work < 100:
            times = 4 if self._work < 8 else 2
            self.lanes *= times if self._vector.extent >= 4 * times * self.lanes else 1
        #: How often an element of the result is added to.
        self.passes = 1

    def parts(self, addresses: tuple[int, ...]) -> list[Part]:
        """Each has the vector loop, the middle one and the outer one, and then those around."""
        others = [loop for loop in self._loops if loop is not self._vector]
        vector, once = self._vector, Loop(1, (0,) * len(addresses))
        middle = next((loop for loop in others if loop.is_summed), once)
        outer = next((loop for loop in others if not loop.is_summed), once)
        around = [loop for loop in others if loop is not middle and loop is not outer]
        parts = [Part((vector, middle, outer, *around), addresses)]
        if self.mode is Mode.COLUMNS and vector.extent > self.lanes and _is_farther(middle, vector):
            parts = parts[0].blocked(1, _ROWS_AT_ONCE, 3)
        elif self.mode is not Mode.COLUMNS and Walk.STRIDED in self.walks and others:
            parts = parts[0].blocked(0, _STRIDED_BLOCK, 3)
        self.passes = math.prod(x.extent for x in parts[0].loops[3:] if x.is_summed)
        return parts

    def suits_streaming(self) -> bool:
        vector, others = self._vector, (x for x in self._loops if x is not self._vector)
        size = math.prod(loop.extent for loop in self._loops) * self._dtypes[0].itemsize
        return (
            self.mode is Mode.MAP
            and self.walks[0] is Walk.RUN
            and Walk.STRIDED not in self.walks
            and size > host().l3
            and vector.extent * vector.strides[0] >= 16 * LINE
            and self.lanes * vector.strides[0] >= STREAM_ALIGNMENT
            and not any(loop.strides[0] % STREAM_ALIGNMENT for loop in others)
        )

    def _walks(self, loop: Loop) -> list[Walk]:
        return [
            {0: Walk.STILL, dtype.itemsize: Walk.RUN}.get(stride, Walk.STRIDED)
            for stride, dtype in zip(loop.strides, self._dtypes, strict=True)
        ]

    def _cycles(self, loop: Loop) -> float:
        """For each element, if this is the vector loop."""
        walks = self._walks(loop)
        strided = sum(walk is Walk.STRIDED for walk in walks) + (walks[0] is Walk.STRIDED)
        each = self._work + len(walks) + strided * self._natural
        row = _ROW_CYCLES + (_ACROSS_CYCLES if loop.is_summed else 0)
        return (row + -(-loop.extent // self._natural) * each) / loop.extent


def _is_farther(loop: Loop, other: Loop) -> bool:
    """Whether its trips lie farther apart, in the inputs that both walk."""
    pairs = zip(loop.strides[1:], other.strides[1:], strict=True)
    return any(abs(own) > abs(theirs) > 0 for own, theirs in pairs)
