"""Records a driver for every matrix of a stack, so that no Python runs between them."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from distal_legate.leaves.dense.blas_threads import one_thread
from distal_legate.leaves.lapack.calls import Calls
from distal_legate.leaves.lapack.matrices import TINY, Matrix
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.llvm.tape import Recorder, Repeat, Tape, argument
from distal_legate.notation.dtypes import DType

#: A shorter stack than this is not worth compiling for.
_WORTH_LANES = 32
#: The drivers that `generators.tiny` has too, under the same names.
_ACROSS_LANES = frozenset({"cholesky", "solve", "inv", "det", "qr", "eigh", "svd"})


class Stacked(NamedTuple):
    """How an array lies. Its first axis is the stack, and at most two others follow."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType


def tapes_of(
    driver: Callable[..., None],
    options: tuple[Hashable, ...],
    arrays: Sequence[Stacked],
    pieces: int,
) -> list[Tape]:
    """One for each piece of the stack. They play on the arrays' addresses, and then a status."""
    count, dtype, status = arrays[0].shape[0], arrays[0].dtype, argument(len(arrays))
    matrices = [
        Matrix.of(argument(n), x.shape[1:], x.strides[1:], x.dtype) for n, x in enumerate(arrays)
    ]
    is_tiny = all(max(one.rows, one.columns) <= TINY for one in matrices)
    each = None
    if not (is_tiny and count >= _WORTH_LANES and driver.__name__ in _ACROSS_LANES):
        driver(Calls(tape := Recorder(), dtype, status), *options, *matrices)
        each = tape.finish()
        if count == 1:
            return [each]

    def piece(start: int, stop: int) -> Tape:
        tape, steps = Recorder(), [x.strides[0] for x in arrays]
        firsts = [one.address + start * step for one, step in zip(matrices, steps, strict=True)]
        if each is not None:
            tape.guard = one_thread if pieces > 1 else None
            tape.include(each, [*firsts, status], [Repeat(stop - start, [*steps, 0])])
            return tape.finish()
        words = [stop - start, status]
        for matrix, first, step in zip(matrices, firsts, steps, strict=True):
            words += *matrix.words._replace(address=first), step
        structure = (driver.__name__, options, tuple(x.dtype.kind == "c" for x in arrays))
        tape.call(native("lapack.generators.tiny", dtype, host(), *structure), words)
        return tape.finish()

    return [piece(count * n // pieces, count * (n + 1) // pieces) for n in range(pieces)]
