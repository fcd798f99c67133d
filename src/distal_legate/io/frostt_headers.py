"""The rows that other programs put above the entries of a `.tns` file."""

import re
from typing import NamedTuple

from distal_legate.io.heading import Heading
from distal_legate.io.lines import Line, LineError

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}(.]*[0-9]")
_VALUE_NAME = re.compile(r"val(ue)?s?|weights?|data|counts?|ratings?")
_COORDINATE_NAME = re.compile(r"[ijkl]|col(umn)?s?|target|dst|to|(mode|dim|axis|index|i)_? ?[0-9]+")


class Declared(NamedTuple):
    """How many rows come before the entries, and what they say."""

    rows: int = 0
    shape: tuple[int, ...] | None = None
    entries: int | None = None
    #: Whether the last column has the name of a coordinate.
    lacks_values: bool = False


def declared_in(heading: Heading, shape: tuple[int, ...] | None) -> Declared:
    """`shape` is what the caller or a comment has given."""
    first, second, third = (heading.row(number).fields() for number in range(3))
    is_told = shape is not None or heading.dtype is not None
    if [field.lower() for field in first] == ["sptensor"]:
        return _of_tensor_toolbox(heading)
    if first and not any(map(_NUMBER.match, first)):
        return _of_names(heading.row(0), heading.row(1))
    if len(first) == 2 and first[0] == str(len(second)) and all(map(str.isdecimal, first + second)):
        # The extended header of a matrix looks like two entries of a vector.
        is_empty_matrix = len(second) == 2 and first[1] == "0" and not third
        if is_empty_matrix and not is_told:
            raise ValueError(
                "it is either an empty matrix's header, or two entries of a vector. Pass shape=."
            )
        if len(second) != 2 or len(third) == 3 or (is_empty_matrix and len(shape or ()) == 2):
            return Declared(2, tuple(heading.whole_numbers(1)), heading.whole_numbers(0)[1])
    is_numbering = len(first) > 1 and first == [str(n) for n in range(len(first))]
    if is_numbering and heading.row(0).separator != " " and not is_told:
        raise LineError(
            heading.row(0).offset,
            "is either a zero-based entry, or numbers the columns, as pandas does. Pass shape= if "
            "it is an entry, and else delete it.",
        )
    return Declared()


def _of_tensor_toolbox(heading: Heading) -> Declared:
    order, shape, count = (heading.whole_numbers(number) for number in (1, 2, 3))
    if order != [len(shape)] or len(count) != 1:
        raise ValueError(
            "it is truncated or damaged: 'sptensor' must be followed by lines of the number of "
            "dimensions, the extents and the number of entries."
        )
    return Declared(4, tuple(shape), count[0])


def _of_names(row: Line, entry: Line) -> Declared:
    # Names may have spaces in them, unless spaces are all that separates the entry's fields.
    separator, fields = entry.separator, entry.fields()
    is_delimited = separator != " " and separator in row.text.strip()
    cells = row.text.split(separator) if is_delimited else row.fields()
    names = [name for cell in cells if (name := cell.replace('"', "").strip().lower())]
    if fields and len(names) != len(fields):
        advice = (
            "If it is a title, begin it with #. If a column only numbers the rows, delete that."
        )
        raise LineError(
            row.offset,
            f"has {len(names)} names, for entries of {len(fields)} fields. "
            + ("The first entry may have an empty cell. " if len(fields) < len(names) else "")
            + advice,
        )
    if not _VALUE_NAME.fullmatch(names[-1]) and any(map(_VALUE_NAME.fullmatch, names)):
        raise LineError(row.offset, "names the values before a coordinate. They must come last.")
    return Declared(1, lacks_values=bool(_COORDINATE_NAME.fullmatch(names[-1])))
