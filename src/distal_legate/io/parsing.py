"""Turns a block of lines into columns of numbers, with Arrow's reader of tables.

`scipy.io.mmread` would allocate what a header claims, and would read `1,5` and `1.5D3` as 1 and 1.5
without a word.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from distal_legate.io.lines import COMMENT, LineError, lines_of
from distal_legate.notation.dtypes import Array, DType

_MINUS = "\N{MINUS SIGN}"
_REAL = np.dtype(np.float64)
#: Below this, a float64 that is whole was written as that whole number.
_EXACT = 2.0**53


def columns_of(offset: int, block: bytes, separator: str, dtypes: Sequence[DType]) -> list[Array]:
    """An array for each field. A fault is a `LineError`."""
    if columns := _by_arrow(block, separator, dtypes):
        return columns
    plain = _respelled(block, separator)
    if columns := _by_arrow(plain, " ", dtypes) or _through_reals(plain, dtypes):
        return columns
    # A row at a time finds the fault, or finds only spellings that are rare.
    rows = [_numbers(*row, dtypes) for row in rows_of(offset, block, separator)]
    return [np.array([row[at] for row in rows], dtype) for at, dtype in enumerate(dtypes)]


def rows_of(offset: int, block: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The offset and the fields of each line that has any."""
    for line in lines_of(offset, block):
        if fields := line.fields(separator):
            yield line.offset, fields


def whole_number(text: str, offset: int, dtype: DType) -> int:
    """Also from `3.0` or `3e0`, which is how `numpy.savetxt` writes coordinates."""
    try:
        number = Decimal(_as_python(text))
    except InvalidOperation:
        number = Decimal("nan")
    if not number.is_finite() or number != number.to_integral_value():
        raise LineError(offset, f"has {text[:40]!r} where a whole number belongs.")
    limits = np.iinfo(dtype)
    if not limits.min <= number <= limits.max:
        raise LineError(offset, f"has {text[:40]}, which is out of the range of {dtype}.")
    return int(number)


def _by_arrow(text: bytes, separator: str, dtypes: Sequence[DType]) -> list[Array] | None:
    """None unless every line is empty, or has these numbers with one separator between each two."""
    import pyarrow as pa  # slow to import, and seldom needed
    from pyarrow import csv

    if any(mark in text for mark in (b"x", b"X", b"_")):  # or 0x10 and 1_0 would pass for numbers
        return None
    types = {
        str(at): pa.string() if dtype.kind == "c" else pa.from_numpy_dtype(dtype)
        for at, dtype in enumerate(dtypes)
    }
    # Arrow's reading thread lets go of its input late, and must not need the interpreter for that.
    pool = pa.system_memory_pool()
    owned = pa.allocate_buffer(len(text), pool)
    memoryview(owned).cast("B")[:] = text
    try:
        table = csv.read_csv(
            owned,
            csv.ReadOptions(column_names=list(types), block_size=len(text) + 1, use_threads=False),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(column_types=types, null_values=[]),
            memory_pool=pool,
        )
        return [
            np.fromiter(map(complex, column.to_pylist()), dtype)
            if dtype.kind == "c"
            else np.concatenate([np.zeros(0, dtype), *map(np.from_dlpack, column.chunks)])
            for column, dtype in zip(table.columns, dtypes, strict=True)
        ]
    except ValueError:
        return None


def _respelled(block: bytes, separator: str) -> bytes:
    """Without comments, with single spaces between fields, and with Fortran's D as an e."""
    if b"%" in block or b"#" in block:
        block = COMMENT.sub(b"", block)
    spellings = bytes.maketrans(b"\t\rDd" + separator.encode(), b" \nee ")
    codes = np.frombuffer((b"\n" + block + b"\n").translate(spellings), np.uint8)
    is_padding = (codes[1:] == ord(" ")) & (codes[:-1] <= ord(" "))
    return codes[1:][~is_padding].tobytes().replace(b" \n", b"\n")


def _through_reals(text: bytes, dtypes: Sequence[DType]) -> list[Array] | None:
    """For whole numbers that are written with a point or a plus sign."""
    reals = _by_arrow(text, " ", [_REAL if dtype.kind in "iu" else dtype for dtype in dtypes])
    if reals is None:
        return None
    with np.errstate(all="ignore"):
        columns = [
            real.astype(dtype, copy=False) for real, dtype in zip(reals, dtypes, strict=True)
        ]
    pairs = zip(columns, reals, strict=True)
    is_exact = all(x is real or ((x == real) & (abs(real) < _EXACT)).all() for x, real in pairs)
    return columns if is_exact else None


def _numbers(offset: int, fields: list[str], dtypes: Sequence[DType]) -> list[complex]:
    if len(fields) != len(dtypes):
        raise LineError(
            offset,
            f"has {len(fields)} fields, and an entry of this file has {len(dtypes)}."
            + (" One is empty, or the file is truncated." if len(fields) < len(dtypes) else ""),
        )
    return [_number(text, offset, dtype) for text, dtype in zip(fields, dtypes, strict=True)]


def _number(text: str, offset: int, dtype: DType) -> complex:
    if dtype.kind in "iu":
        return whole_number(text, offset, dtype)
    try:
        return (complex if dtype.kind == "c" else float)(_as_python(text))
    except ValueError:
        hint = " Write decimals with a point, and no other marks." if "," in text else ""
        raise LineError(offset, f"has {text[:40]!r} where a number belongs.{hint}") from None


def _as_python(text: str) -> str:
    return text.lower().replace("d", "e").replace(_MINUS, "-").replace("_", "?")
