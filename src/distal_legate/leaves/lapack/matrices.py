"""A matrix that is known by its address, and the words in which generated code is told of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from distal_legate.notation.dtypes import DType

#: The status of a job that met NaN or infinity where LAPACK might not return from them.
NOT_FINITE = -1000
#: Matrices with at most this many rows and columns are factored a vector's lanes at a time.
TINY = 8
#: A bound on `column - row` that leaves no element out.
UNBOUNDED = 1 << 40


class Words(NamedTuple):
    """Steps are in bytes."""

    address: Any
    rows: Any
    columns: Any
    row_step: Any
    column_step: Any


class Band(NamedTuple):
    """The elements with `least <= column - row <= most`."""

    least: Any = -UNBOUNDED
    most: Any = UNBOUNDED


WHOLE, LOWER, UPPER = Band(), Band(most=0), Band(least=0)


class Matrix(NamedTuple):
    """A vector is a matrix of one column, and a number is one of one row too."""

    address: int
    rows: int
    columns: int
    row_step: int
    column_step: int
    dtype: DType

    @classmethod
    def of(cls, address: int, shape: Sequence[int], steps: Sequence[int], dtype: DType) -> "Matrix":
        (rows, columns), (row_step, column_step) = (*shape, 1, 1)[:2], (*steps, 0, 0)[:2]
        return cls(address, rows, columns, row_step, column_step, dtype)

    @property
    def T(self) -> "Matrix":  # noqa: N802
        address, rows, columns, row_step, column_step, dtype = self
        return Matrix(address, columns, rows, column_step, row_step, dtype)

    @property
    def words(self) -> Words:
        return Words(*self[:5])

    @property
    def lead(self) -> int:
        """Fortran's leading dimension, or 0 unless the columns are contiguous."""
        item = self.dtype.itemsize
        step = self.column_step if self.columns > 1 else self.rows * item
        is_contiguous = self.rows == 1 or self.row_step == item
        fits = is_contiguous and self.rows * item <= step < item << 31 and step % item == 0
        return step // item if fits else 0

    @property
    def in_fortran_order(self) -> "Matrix":
        """This matrix or its transpose, whichever has contiguous columns."""
        return self if self.lead else self.T

    def part(self, rows: slice = slice(None), columns: slice = slice(None)) -> "Matrix":
        down, across = range(self.rows)[rows], range(self.columns)[columns]
        start = self.address + down.start * self.row_step + across.start * self.column_step
        return self._replace(address=start, rows=len(down), columns=len(across))
