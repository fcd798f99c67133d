"""Reads lines of numbers, a block at a time, so that memory follows what a file really holds.

NumPy parses the blocks. `scipy.io.mmread` would allocate what the header claims, and would read
`1,5` and `1.5D3` as 1 and 1.5 without a word.
"""

import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation
from itertools import islice
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from distal_legate.notation.dtypes import DType

#: Characters parsed at once, and the most that one line may have.
_BLOCK = 1 << 20
#: NumPy is quick only with one comment mark. Fortran writes exponents with D.
_SPELLINGS = {"#": "%", "D": "e", "d": "e", "\N{MINUS SIGN}": "-"}


class Table:
    """A text of comments, blank lines and rows. A fault is a `ValueError` that names its line."""

    def __init__(self, stream: TextIO) -> None:
        """Reads as far as the first row."""
        self._stream = stream
        self._separator = " "
        #: The comments above the current row, without their marks.
        self.comments: list[str] = []
        #: The number of the current row's line, and its fields: none at the end of the text.
        self.line = 0
        self.fields: list[str] = []
        self.advance()

    def advance(self) -> None:
        """Go to the next row, which also decides what separates fields from here on."""
        self.fields = []
        while not self.fields and (text := self._rest_of_line(self.line + 1)):
            self.line += 1
            row, _, comment = text.replace("#", "%").partition("%")
            _check_text(row, self.line)
            self._separator = _separator_of(row)
            self.fields = row.replace(self._separator, " ").split()
            if comment and not self.fields:
                self.comments.append(comment.lstrip("%").strip())

    def columns(
        self, extents: Sequence[int], dtypes: Sequence[DType]
    ) -> tuple[tuple[NDArray[Any], ...], list[NDArray[Any]]]:
        """All rows from the current one on: a coordinate for each extent, then the values.

        The file's coordinates count from 1, and those returned from 0.
        """
        order = len(extents)
        row = [*[np.dtype(np.int64)] * order, *dtypes]
        parts: list[list[NDArray[Any]]] = [[] for _ in row]
        for first, lines in self._blocks():
            rows = _parsed(lines, first, row)
            for axis, part in enumerate(parts):
                column = rows[f"f{axis}"]
                if axis < order:
                    part.append(_zero_based(column, axis, extents[axis], lines, first))
                else:
                    part.append(column.copy())
        whole = [np.concatenate(parts.pop(0)) for _ in row]
        return tuple(whole[:order]), whole[order:]

    def _blocks(self) -> Iterator[tuple[int, list[str]]]:
        first, text = self.line, " ".join(self.fields) + "\n" + self._stream.read(_BLOCK)
        while text:
            count = text.count("\n")
            text += self._rest_of_line(first + count)
            for old, new in (*_SPELLINGS.items(), (self._separator, " ")):
                text = text.replace(old, new)
            lines = text.split("\n")
            yield first, lines
            first, text = first + len(lines) - 1, self._stream.read(_BLOCK)

    def _rest_of_line(self, number: int) -> str:
        text = self._stream.readline(_BLOCK)
        if len(text) == _BLOCK:
            raise ValueError(f"line {number} has over {_BLOCK} characters, and is no entry.")
        return text


def whole_number(text: str, line: int, dtype: DType) -> int:
    """Also from `3.0` or `3e0`, which is how `numpy.savetxt` writes coordinates."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("nan")
    if "_" in text or not number.is_finite() or number != number.to_integral_value():
        raise ValueError(f"line {line} has {text[:40]!r} where a whole number belongs.")
    limits = np.iinfo(dtype)
    if not limits.min <= number <= limits.max:
        raise ValueError(f"line {line} has {text[:40]}, which is out of the range of {dtype}.")
    return int(number)


def _separator_of(row: str) -> str:
    if ";" in row:
        return ";"
    # In "1 2 3,5" the comma is a decimal mark, and must not make a fourth field.
    return "," if "," in row and all(len(f.split()) < 2 for f in row.split(",")) else " "


def _check_text(row: str, line: int) -> None:
    if "\0" in row or "\N{REPLACEMENT CHARACTER}" in row:
        raise ValueError(
            f"line {line} is not UTF-8 text. Save the file as UTF-8, or, if it is gzipped, end its "
            "name in .gz."
        )


def _parsed(lines: list[str], first: int, dtypes: list[DType]) -> NDArray[Any]:
    row = np.dtype([("", dtype) for dtype in dtypes])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # a block may be all comments
            warnings.simplefilter("error", DeprecationWarning)  # NumPy < 2.3 would cut 1.5 to 1
            return np.loadtxt(lines, row, comments="%", ndmin=1)
    except ValueError:
        # A row at a time finds the fault, or finds only whole numbers with decimal points.
        return np.array([_numbers(*found, dtypes) for found in _rows(lines, first)], row)


def _rows(lines: list[str], first: int) -> Iterator[tuple[int, list[str]]]:
    for line, text in enumerate(lines, first):
        if fields := text.partition("%")[0].split():
            yield line, fields


def _numbers(line: int, fields: list[str], dtypes: list[DType]) -> tuple[complex, ...]:
    _check_text("".join(fields), line)
    if len(fields) != len(dtypes):
        raise ValueError(
            f"line {line} has {len(fields)} fields, and an entry of this file has {len(dtypes)}."
            + (" The file may be truncated." if len(fields) < len(dtypes) else "")
        )
    return tuple(_number(text, line, dtype) for text, dtype in zip(fields, dtypes, strict=True))


def _number(text: str, line: int, dtype: DType) -> complex:
    if dtype.kind in "iu":
        return whole_number(text, line, dtype)
    try:
        return (complex if dtype.kind == "c" else float)(text.replace("_", "?"))
    except ValueError:
        hint = " Write decimals with a point, and no other marks." if "," in text else ""
        raise ValueError(f"line {line} has {text[:40]!r} where a number belongs.{hint}") from None


def _zero_based(
    column: NDArray[np.int64], axis: int, extent: int, lines: list[str], first: int
) -> NDArray[Any]:
    largest = column.max(initial=0)
    if largest > extent or column.min(initial=1) < 1:
        at = int(np.argmax((column < 1) | (column > extent)))
        line, _ = next(islice(_rows(lines, first), at, None))
        rule = f"its extent is {extent}" if column[at] > 0 else "coordinates start at 1"
        raise ValueError(
            f"line {line} has the coordinate {column[at]} in field {axis + 1}, which is out of "
            f"range: {rule}."
            + (" If the file is zero-based, add 1 to every coordinate." if column[at] == 0 else "")
        )
    return (column - 1).astype(np.int32 if largest < 2**31 else np.int64, copy=False)
