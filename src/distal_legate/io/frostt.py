"""FROSTT's `.tns` text to and from arrays: on each line, coordinates from 1 and then a value."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from distal_legate.io.entries import LARGEST, Entries, narrowed, noted_dtype, widest
from distal_legate.io.table import Table

_SHAPE_NOTE = re.compile(r"shape:((?:\s+[0-9]{1,40})+)", re.IGNORECASE)
#: NumPy's limit. A line of more fields is a row of some other table.
_MOST_DIMENSIONS = 64
#: Entries written at once.
_BLOCK = 1 << 16


def parse(stream: TextIO, shape: tuple[int, ...] | None = None) -> Entries:
    """Without `shape`, it is the one in a comment, or else the least that holds the entries."""
    table = Table(stream)
    if shape is None:
        notes = filter(None, map(_SHAPE_NOTE.fullmatch, table.comments))
        shape = next((tuple(map(int, note[1].split())) for note in notes), None)
    order = _order(table, shape)
    dtype = noted_dtype(table.comments) or np.dtype(np.float64)
    coordinates, (values,) = table.columns(shape or [LARGEST] * order, [widest(dtype)])
    return Entries(coordinates, narrowed(values, dtype), shape or _least_shape(coordinates))


def text_of(tensor: Entries | NDArray[Any]) -> Iterator[tuple[bytes, float]]:
    """The file in pieces, each with the share of the work that is then done."""
    coordinates, values, shape = tensor if isinstance(tensor, Entries) else Entries.of_dense(tensor)
    # Some readers know no comments, so there are none unless something would be lost.
    if not len(values) or shape != _least_shape(coordinates):
        yield f"# shape: {' '.join(map(str, shape))}\n".encode(), 0.0
    if values.dtype != np.float64:
        yield f"# dtype: {values.dtype}\n".encode(), 0.0
    line = b"%d " * len(shape) + b"%r\n"
    for start in range(0, len(values), _BLOCK):
        span = slice(start, start + _BLOCK)
        columns = [(axis[span].astype(np.int64) + 1).tolist() for axis in coordinates]
        block = values[span].astype(widest(values.dtype)).tolist()
        fields = tuple(chain.from_iterable(zip(*columns, block, strict=True)))
        yield line * len(block) % fields, (start + len(block)) / len(values)


def _order(table: Table, shape: tuple[int, ...] | None) -> int:
    if table.fields:
        order = len(table.fields) - 1
    elif shape:
        order = len(shape)
    else:
        raise ValueError("it has no entries. If it is not truncated, pass shape= for its shape.")
    if not 1 <= order <= _MOST_DIMENSIONS:
        raise ValueError(
            f"line {table.line} must have 1 to {_MOST_DIMENSIONS} coordinates and then a value."
        )
    if shape is not None and len(shape) != order:
        raise ValueError(f"line {table.line} has {order} coordinates, but the shape is {shape}.")
    if shape is not None and not all(0 <= extent <= LARGEST for extent in shape):
        raise ValueError(f"its shape cannot be {shape}: an extent is from 0 to 2^63 - 1.")
    return order


def _least_shape(coordinates: Sequence[NDArray[Any]]) -> tuple[int, ...]:
    return tuple(int(axis.max()) + 1 for axis in coordinates)
