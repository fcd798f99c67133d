"""Records calls of LAPACK and the BLAS on a tape, with the copies that they need.

SciPy's Python wrappers copy strided arrays, may hold the GIL, and take a matrix at a time.
"""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from distal_legate.leaves.dense.blas_threads import one_thread
from distal_legate.leaves.dense.fortran import PREFIX, routine_address
from distal_legate.leaves.dense.records import address
from distal_legate.leaves.lapack.matrices import WHOLE, Band, Matrix
from distal_legate.leaves.llvm.jit import native
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.llvm.tape import Recorder
from distal_legate.notation.dtypes import DType

INDEX = np.dtype(np.int32)
#: The columns and rows of the pieces in which a copy transposes.
_TILE = (16, 256)
#: A square tile of wider vectors would not fit in the registers twice.
_WIDEST = 8
#: What the complex routines are called, where that is not the real ones' name.
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd", "syrk": "herk"}


class Work(NamedTuple):
    """Stands for a work array and its length, which LAPACK is asked for."""

    dtype: DType
    #: How much longer it is than LAPACK asks.
    spare: int = 0


class Calls:
    def __init__(self, tape: Recorder, dtype: DType, status: int) -> None:
        """`status` is the address of a word, which keeps the first failure of a checked call."""
        self.tape, self.dtype, self.status = tape, dtype, status
        self.real, self.is_complex = np.finfo(dtype).dtype, dtype.kind == "c"

    def empty(self, rows: int, columns: int = 1, dtype: DType | None = None) -> Matrix:
        """Scratch memory in Fortran's order."""
        dtype = dtype or self.dtype
        start = self.tape.scratch(rows * columns * dtype.itemsize)
        return Matrix(start, rows, columns, dtype.itemsize, rows * dtype.itemsize, dtype)

    def copy_of(self, source: Matrix, band: Band = WHOLE, **options: bool) -> Matrix:
        return self.copy(self.empty(source.rows, source.columns), source, band, **options)

    def copy(
        self,
        target: Matrix,
        source: Matrix,
        band: Band = WHOLE,
        *,
        unit: bool = False,
        conjugates: bool = False,
        finite: bool = False,
    ) -> Matrix:
        """The target gets zeros outside the band, and with `unit` ones on its diagonal.

        With `finite`, any other value is a failure, and becomes 0.
        """
        into, read = target, source
        if target.lead and target.rows > 1:
            into, read, band = target.T, source.T, Band(-band.most, -band.least)
        is_straight = abs(read.column_step) <= abs(read.row_step)
        tile = (into.columns, into.rows) if is_straight else _TILE
        words = (*into.words, *read.words, *band, *tile, unit, self.status)
        conjugates, item = conjugates and self.is_complex, self.dtype.itemsize
        along = read.column_step if is_straight else read.row_step
        # Vectors overlap at the edges, and so would conjugate twice in place.
        is_even = into.column_step == along == item and not (conjugates and target == source)
        shortest = into.columns if is_straight else min(into.rows, into.columns)
        width = self._width(shortest) if is_even else 1
        if target.rows and target.columns:
            self.generated("copy", words, width, width > 1 and not is_straight, conjugates, finite)
        return target

    def identity(self, target: Matrix) -> None:
        self.copy(target, target, Band(1, 0), unit=True)

    @contextmanager
    def fortran(self, result: Matrix) -> Iterator[Matrix]:
        """Where Fortran may make this result. A square one is transposed in place afterwards."""
        if result.lead:
            yield result
        elif result.rows == result.columns:
            yield result.T
            self.generated("transpose", result.words, self._width(result.rows))
        else:
            yield (work := self.empty(result.rows, result.columns))
            self.copy(result, work)

    def generated(
        self, name: str, words: tuple[int, ...], width: int, *structure: Hashable
    ) -> None:
        entry = native("lapack.generators.between", self.dtype, host(), name, width, *structure)
        self.tape.call(entry, words)

    def blas(self, name: str, *arguments: Any) -> None:
        self._call(self.tape, routine_address("blas", self._named(name)), arguments, 0)

    def lapack(self, name: str, *arguments: Any, is_checked: bool = False) -> None:
        """`info` is left out. A matrix stands for its address alone, and a float for an element."""
        function = routine_address("lapack", self._named(name))
        with self.tape.frame():
            given: list[Any] = []
            lengths = iter(self._lengths(function, arguments))
            for one in arguments:
                if isinstance(one, Work):
                    given += self.empty(length := next(lengths) + one.spare, 1, one.dtype), length
                else:
                    given.append(one)
            given.append(self.empty(1, 1, INDEX))
            self._call(self.tape, function, given, self.status if is_checked else 0)

    def multiply(self, out: Matrix, a: Matrix, b: Matrix, alpha: float, beta: float) -> None:
        """`out = alpha * a @ b + beta * out`. Each has contiguous rows or columns."""
        if not out.lead:
            out, a, b = out.T, b.T, a.T
        if out.rows and out.columns:
            flags = ("N" if x.lead else "T" for x in (a, b))
            factors = (a, a.in_fortran_order.lead, b, b.in_fortran_order.lead)
            sizes = (out.rows, out.columns, a.columns)
            self.blas("gemm", *flags, *sizes, alpha, *factors, beta, out, out.lead)

    def divide(self, values: Matrix, a: Matrix, *, lower: bool, unit: bool) -> None:
        """Multiply in place, from the left, by the inverse of a triangle of `a`."""
        if not a.in_fortran_order.lead:
            a = self.copy_of(a)
        part = "L" if lower == bool(a.lead) else "U"
        diagonal, triangle = "U" if unit else "N", (a, a.in_fortran_order.lead)
        if values.columns == 1 and values.lead:
            self.blas("trsv", part, "N" if a.lead else "T", diagonal, a.rows, *triangle, values, 1)
            return
        turn, own = "N" if bool(a.lead) == bool(values.lead) else "T", values.in_fortran_order
        side, sizes = "L" if values.lead else "R", (own.rows, own.columns)
        self.blas("trsm", side, part, turn, diagonal, *sizes, 1.0, *triangle, own, own.lead)

    def _width(self, extent: int) -> int:
        """The elements that move at once along a contiguous axis."""
        width = min(host().lanes(self.dtype), _WIDEST)
        return width if extent >= width else 1

    def _named(self, name: str) -> str:
        own = _COMPLEX_NAMES.get(name, name) if self.is_complex else name
        return PREFIX[self.dtype.name] + own

    def _lengths(self, function: int, arguments: tuple[Any, ...]) -> list[int]:
        answers = [np.zeros(1, one.dtype) for one in arguments if isinstance(one, Work)]
        if not answers:
            return []
        query, given, places = Recorder(), list[Any](), iter(answers)
        for one in arguments:
            if isinstance(one, Work):
                given += Matrix.of(address(next(places)), (), (), one.dtype), -1
            else:
                given.append(self._unused(query) if isinstance(one, Matrix) else one)
        self._call(query, function, [*given, self._unused(query)], 0)
        query.finish().play(())
        # In single precision, the answer may have been rounded down.
        return [int(float(one[0].real) * (1 + 2**-22)) + 1 for one in answers]

    def _unused(self, tape: Recorder) -> Matrix:
        return Matrix.of(tape.scratch(self.dtype.itemsize), (), (), self.dtype)

    def _call(self, tape: Recorder, function: int, arguments: Any, status: int) -> None:
        """Fortran takes everything by its address."""

        def place(one: Any) -> int:
            if isinstance(one, Matrix):
                return one.address
            if isinstance(one, float):
                return tape.constant(one, self.dtype).address
            return tape.constant(ord(one) if isinstance(one, str) else indexed(one), INDEX).address

        places = list(map(place, arguments))
        entry = native("lapack.generators.fortran_call", INDEX, host())
        tape.call(entry, (function, status, places[-1], *places))


def indexed(count: int) -> int:
    """The count, if LAPACK's integers can hold it."""
    if count >= 1 << 31:
        raise ValueError(
            f"This matrix is too large for one call of LAPACK, which cannot count to {count:,}. "
            "Give a machine, as in machine=Machine(2, 2), to have it factored in tiles."
        )
    return count


def single_threaded() -> AbstractContextManager[None]:
    """Hold this while tasks call LAPACK, since every core has work of its own."""
    routine_address("lapack", "dgetrf")  # the limit reaches only a library that is loaded
    return one_thread()
