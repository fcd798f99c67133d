"""Random numbers that are a function of position, so that any tiling gives the same tensor."""

from collections.abc import Sequence

import numpy as np

from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.elementwise.kernel import record_elementwise
from distal_legate.leaves.elementwise.structure import steps_of
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.playing import tape_of
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.notation.calls import call
from distal_legate.notation.dtypes import Array, working_dtype
from distal_legate.notation.statement import Constant, Source, Use

_WORD, _COUNTER = np.dtype(np.uint64), np.dtype(np.uint8)
_POSITION, _SEED = Use(0, ()), Use(1, ())


def counted(first: int, shape: tuple[int, ...], steps: tuple[int, ...]) -> Located:
    """Positions that take no memory: `first`, and `steps` more along each axis."""
    return Located(first, shape, steps, _COUNTER)


def fill_uniform(out: Array, positions: Array | Located, key: Array) -> None:
    """`positions` are where the elements lie in the whole tensor: words, or else `counted`."""
    bits = int(np.finfo(out.dtype).nmant) + 1
    start = positions.address if isinstance(positions, Located) else address(positions)
    parts = (out.real, out.imag) if out.dtype.kind == "c" else (out,)
    for stream, part in enumerate(parts):
        dtype, seed = working_dtype(part.dtype), key[stream, ...]
        into = part if dtype == part.dtype else np.empty(part.shape, dtype)
        layouts = tuple((x.shape, x.strides, x.dtype) for x in (into, positions, seed))
        tape_of(_record, layouts, False, (bits,)).play([address(into), start, address(seed)])
        if into is not part:
            part[...] = into


def _record(tape: Recorder, arrays: Sequence[Located], _: bool, bits: int) -> None:
    out, positions, seed = arrays
    tree = _split_mix()
    tree = call(np.right_shift, _WORD, tree, Constant(64 - bits, _WORD))
    tree = call(np.multiply, out.dtype, tree, Constant(2.0**-bits, out.dtype))
    read, steps = steps_of(tree, {_POSITION, _SEED})
    axes = tuple(range(out.ndim))
    inputs = [Labelled(positions, axes) if x is _POSITION else Labelled(seed, ()) for x in read]
    counter = read.index(_POSITION) if positions.dtype == _COUNTER else None
    record_elementwise(tape, Labelled(out, axes), inputs, steps, counter=counter)


def _split_mix() -> Source:
    """The element of the SplitMix64 sequence (Steele, Lea and Flood) at a position."""
    words = call(np.multiply, _WORD, _POSITION, Constant(0x9E3779B97F4A7C15, _WORD))
    words = call(np.add, _WORD, words, _SEED)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        shifted = call(np.right_shift, _WORD, words, Constant(shift, _WORD))
        words = call(np.bitwise_xor, _WORD, words, shifted)
        words = call(np.multiply, _WORD, words, Constant(multiplier, _WORD))
    return words
