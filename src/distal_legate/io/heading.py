"""The top of a text file: its comments and its first rows, which tell its kind and shape."""

import re
from typing import IO

import numpy as np

from distal_legate.io.lines import Line, blocks, lines_of
from distal_legate.io.parsing import whole_number
from distal_legate.notation.dtypes import DType

#: Of the text that `write` makes. Format 1 had no such comment, and a cut in it could not be seen.
FORMAT = 2

_FORMAT_NOTE = r"distal_legate format ([0-9]{1,9})"
_DTYPE_NOTE = r"dtype:\s*(bool|u?int(?:8|16|32|64)|float(?:16|32|64)|complex(?:64|128))"
#: No header is longer than this many rows and an entry.
_MOST_ROWS = 4


class Heading:
    def __init__(self, stream: IO[bytes]) -> None:
        #: The comments above the first row.
        self.comments: list[str] = []
        #: The first few lines that have fields.
        self.rows: list[Line] = []
        #: Where the text ends, and whether with a line end, if it has no more rows than those.
        self.end, self.is_ended = 0, False
        for offset, block in blocks(stream):
            self.end, self.is_ended = offset + len(block), block.endswith((b"\n", b"\r"))
            for line in lines_of(offset, block):
                if line.fields():
                    self.rows.append(line)
                elif line.comment and not self.rows:
                    self.comments.append(line.comment)
                if len(self.rows) > _MOST_ROWS:
                    return

    def row(self, number: int) -> Line:
        """An empty one if the text ends first."""
        return self.rows[number] if number < len(self.rows) else Line(self.end, "", "")

    def whole_numbers(self, number: int) -> list[int]:
        row = self.row(number)
        return [whole_number(field, row.offset, np.dtype(np.int64)) for field in row.fields()]

    def note(self, pattern: str) -> str | None:
        """The group of the first comment that matches."""
        found = (re.fullmatch(pattern, comment, re.IGNORECASE) for comment in self.comments)
        return next((match[1].lower() for match in found if match), None)

    @property
    def dtype(self) -> DType | None:
        """The type that a comment such as `dtype: float32` names."""
        name = self.note(_DTYPE_NOTE)
        return None if name is None else np.dtype(name)

    @property
    def is_ours(self) -> bool:
        """Whether `write` made it, so that it has all its comments and a last line end."""
        number = self.note(_FORMAT_NOTE)
        if number and int(number) > FORMAT:
            raise ValueError(f"it has format {number}, which needs a newer distal_legate.")
        return number is not None


def format_note(mark: str) -> str:
    return f"{mark} distal_legate format {FORMAT}\n"
