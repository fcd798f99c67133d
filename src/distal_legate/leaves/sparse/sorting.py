"""What the loops that sort entries are generated from, and the words that they are called with.

An entry's coordinates are put side by side in as few words as hold them, and those are compared.
A call has the address of a table, since a tape would take a large number for a stand-in. The table
has the step's record, the widths of the columns, their extents, and then the lists. A list is an
address and a stride for each column, and the same for the values.
"""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

#: Words are compared as signed numbers.
_WORD_BITS = 63
#: A bucket is sorted by digits of at most this many bits, with a count of 4 bytes for each value.
MOST_DIGIT_BITS = 15


class Step(enum.Enum):
    #: Finds the range of each word, and whether a list is in order and inside the extents.
    SURVEY = enum.auto()
    #: Counts the entries that go to each bucket.
    COUNT = enum.auto()
    #: Copies them there, to a second list.
    SCATTER = enum.auto()
    #: Sorts each bucket of a list and combines its duplicates, closing the gaps that those leave.
    FINISH = enum.auto()


class Sort(NamedTuple):
    step: Step
    #: For each column, the word that it is in.
    words: tuple[int, ...]
    #: For each list, the bytes of a coordinate in each column.
    sizes: tuple[tuple[int, ...], ...]
    #: The word whose leading bits choose the bucket.
    leading: int = 0
    #: Whether the last of some duplicates replaces the others. Otherwise they add up.
    keeps_last: bool = False


class SurveyRecord(NamedTuple):
    rows: Any
    #: The address of `Findings`, which the least and the greatest of each word follow.
    findings: Any


class Findings(NamedTuple):
    outside: Any
    #: The entries that are less than the one before, and that equal it.
    falls: Any
    ties: Any


class BucketRecord(NamedTuple):
    rows: Any
    #: An entry's bucket is `(word - least) >> shift`.
    least: Any
    shift: Any
    #: A word for each bucket, which each entry adds one to: its count, or its next free row.
    table: Any


class FinishRecord(NamedTuple):
    #: The address of the rows at which the buckets begin, and the last one ends.
    edges: Any
    buckets: Any
    #: A longer bucket is in order already.
    longest: Any
    #: Room for that many entries twice over, and for the counts of a digit.
    scratch: Any
    counts: Any
    #: The address of a word that gets the row at which the list now ends.
    end: Any


def widths_of(extents: Sequence[int]) -> list[int]:
    return [max(extent - 1, 0).bit_length() for extent in extents]


def words_of(widths: Sequence[int]) -> tuple[int, ...]:
    """For each column, the word that it is in."""
    words, word, used = [], 0, 0
    for width in widths:
        if used + width > _WORD_BITS:
            word, used = word + 1, 0
        used += width
        words.append(word)
    return tuple(words)


def record_bytes(words: Sequence[int], item: int) -> int:
    """Of one entry in the scratch memory."""
    return 8 * (words[-1] + 1) + max(item, 8)
