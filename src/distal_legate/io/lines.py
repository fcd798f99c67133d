"""Cuts bytes into whole lines, and lines into fields. Any range of a file can be cut by itself."""

import math
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO, NamedTuple

#: Bytes that are read and parsed at once, and the most that one line may have.
BLOCK = LONGEST_LINE = 1 << 20
#: What a spreadsheet puts for a value that it could not compute, such as #N/A, is not a comment.
COMMENT = re.compile(rb"(?:%|#(?!N/A\b|DIV/0!|(?:VALUE|REF|NUM|NULL)!|NAME\?))[^\r\n]*")

_LINE, _LINE_END = re.compile(rb"[^\r\n]+"), re.compile(rb"[\r\n]|\Z")


class LineError(ValueError):
    """A fault in the line at this offset. Lines are counted only once there is one."""

    def __init__(self, offset: int, fault: str) -> None:
        super().__init__(offset, fault)
        self.offset, self.fault = offset, fault


class Line(NamedTuple):
    offset: int
    #: What comes before a comment, and the comment without its marks.
    text: str
    comment: str

    @property
    def separator(self) -> str:
        """What would separate the fields, if this line were the first entry."""
        if ";" in self.text:
            return ";"
        # In "1 2 3,5" the comma is a decimal mark, and must not make a fourth field.
        if "," in self.text and all(len(part.split()) < 2 for part in self.text.split(",")):
            return ","
        return "\t" if "\t" in self.text.strip() else " "

    def fields(self, separator: str | None = None) -> list[str]:
        """Those that are not empty, without their quotes."""
        if "\0" in self.text or "\N{REPLACEMENT CHARACTER}" in self.text:
            raise LineError(
                self.offset,
                "is not UTF-8 text. Save the file as UTF-8, or, if it is gzipped or otherwise "
                "compressed, end its name in .gz, .bz2 or .xz.",
            )
        found = re.findall(rf'"([^"]*)"|([^\s{separator or self.separator}]+)', self.text)
        return [field for quoted, bare in found if (field := quoted.strip() or bare)]


def blocks(
    stream: IO[bytes], start: int = 0, stop: float = math.inf
) -> Iterator[tuple[int, bytes]]:
    """The lines that begin from `start` to before `stop`, in blocks, each with its offset."""
    for offset, block in _whole_lines(stream, max(start - 1, 0)):
        # Only the byte before `start` tells whether a line begins there.
        first = _end_of_line(block, 0) if offset < start else 0
        if offset + first >= stop:
            return
        last = _end_of_line(block, int(min(stop - offset, len(block))) - 1)
        if offset + first == 0 and block.startswith(BOM_UTF8):
            yield 0, b" " * len(BOM_UTF8) + block[len(BOM_UTF8) : last]
        elif first < last:
            yield offset + first, block[first:last]


def lines_of(offset: int, block: bytes) -> Iterator[Line]:
    """All but the empty ones."""
    for found in _LINE.finditer(block):
        _check_length(offset + found.start(), found.end() - found.start())
        at = comment.start() if (comment := COMMENT.search(found[0])) else len(found[0])
        # Old files have names in other encodings in their comments.
        text, rest = (part.decode(errors="replace") for part in (found[0][:at], found[0][at:]))
        yield Line(offset + found.start(), text, rest.lstrip("%#").strip())


def line_number(stream: IO[bytes], offset: int) -> int:
    """Of the line that begins at this offset, from 1."""
    stream.seek(0)
    number, last = 1, b""
    while chunk := stream.read(min(BLOCK, offset - stream.tell())):
        number += chunk.count(b"\n") + chunk.count(b"\r") - (last + chunk).count(b"\r\n")
        last = chunk[-1:]
    return number


def _whole_lines(stream: IO[bytes], offset: int) -> Iterator[tuple[int, bytes]]:
    stream.seek(offset)
    rest = b""
    while chunk := stream.read(BLOCK):
        if end := chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1:
            yield offset, b"".join((rest, memoryview(chunk)[:end]))
            offset, rest = offset + len(rest) + end, b""
        _check_length(offset, len(rest) + len(chunk) - end)
        rest += chunk[end:]
    yield offset, rest


def _end_of_line(block: bytes, at: int) -> int:
    found = _LINE_END.search(block, at)
    assert found
    return found.end()


def _check_length(offset: int, length: int) -> None:
    if length > LONGEST_LINE:
        raise LineError(offset, f"has over {LONGEST_LINE} characters, and is no entry.")
