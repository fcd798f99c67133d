"""Keys that hold arrays: NumPy's advanced indexing, checked and put in one form."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from distal_legate.arrays.creation import asarray
from distal_legate.arrays.datatypes import astype
from distal_legate.arrays.operands import DeclinedError, plain
from distal_legate.arrays.positions import POSITION, positions
from distal_legate.arrays.shapes import broadcast_to, moveaxis
from distal_legate.arrays.statistics import reduced
from distal_legate.tensor.base import gathered, to_read
from distal_legate.tensor.creation import tensor
from distal_legate.tensor.elementwise import broadcast_shape
from distal_legate.tensor.tensor import Tensor


class Key:
    """Raises `IndexError` unless all of it lies within the shape."""

    def __init__(self, shape: tuple[int, ...], given: tuple[Any, ...]) -> None:
        """`given` is from `parts_of`."""
        spans = [_span(part) for part in given]
        if sum(spans) > len(shape) or sum(part is Ellipsis for part in given) > 1:
            raise IndexError(f"The key has too many parts for the shape {shape}.")
        #: None, or for an axis a slice, a position or a tensor of positions. None is negative.
        self.parts: list[Any] = []
        #: For each axis, the part that it has and its extent.
        self._axes: list[tuple[int, int]] = []
        rest = [slice(None)] * (len(shape) - sum(spans))
        for part in given if any(part is Ellipsis for part in given) else (*given, ...):
            for one in rest if part is Ellipsis else self._expanded(part, shape):
                if one is not None:
                    self._axes.append((len(self.parts), extent := shape[len(self._axes)]))
                self.parts.append(one if isinstance(one, slice | None) else checked(one, extent))
        self.arrays = [at for at, part in enumerate(self.parts) if isinstance(part, Tensor)]
        try:
            self.batch = broadcast_shape([(), *(self.parts[at].shape for at in self.arrays)])
        except ValueError as error:
            raise IndexError(f"The arrays of a key must fit together. {error}") from None
        # As in NumPy, the arrays' axes take their place, or come first if anything parts them.
        taken = [at for at, part in enumerate(given) if not _is_kept(part)]
        first = next(at for at, part in enumerate(self.parts) if not _is_kept(part))
        #: Where the arrays' common axes lie in the result.
        self.start = first if taken[-1] - taken[0] == len(taken) - 1 else 0
        extents = dict(self._axes)
        kept = [
            1 if part is None else len(range(extents[at])[part])
            for at, part in enumerate(self.parts)
            if _is_kept(part)
        ]
        self.shape = (*kept[: self.start], *self.batch, *kept[self.start :])

    def _expanded(self, part: Any, shape: tuple[int, ...]) -> list[Any]:
        if not is_mask(part):
            return [part]
        if not part.ndim:
            raise DeclinedError
        check_mask(part, shape, len(self._axes))
        return list(
            np.nonzero(gathered("Indexing by a mask", part) if isinstance(part, Tensor) else part)
        )

    def lined_up(self, at: int) -> Any:
        """One of the arrays, as it broadcasts to the result."""
        return self.parts[at][(..., *[None] * (len(self.shape) - self.start - len(self.batch)))]

    def slices_of(self, x: Any) -> Any:
        """Of a key with one array: the view that the rest of it gives, with that axis first."""
        (at,) = self.arrays
        view = x[(*(slice(None) if isinstance(p, Tensor) else p for p in self.parts), ...)]
        return moveaxis(view, sum(type(part) is not int for part in self.parts[:at]), 0)

    def coordinates(self) -> Iterator[Any]:
        """For each axis, the position of each element of the result: a number or a tensor."""
        kept = [at for at, part in enumerate(self.parts) if _is_kept(part)]
        for at, extent in self._axes:
            part = self.parts[at]
            if isinstance(part, slice):
                values, axis = range(extent)[part], kept.index(at)
                axis += len(self.batch) if axis >= self.start else 0
                part = (
                    positions(len(values), len(self.shape) - 1 - axis) * values.step + values.start
                )
            elif isinstance(part, Tensor):
                part = self.lined_up(at)
            yield broadcast_to(part, self.shape) if isinstance(part, Tensor) else part


def parts_of(key: Any) -> tuple[Any, ...]:
    """Each part as None, an ellipsis, a slice, an array or a tensor."""
    return tuple(
        part if _is_kept(part) else as_array(part)
        for part in (key if type(key) is tuple else (key,))
    )


def as_array(part: Any) -> Any:
    if isinstance(part, list | tuple) and any(isinstance(x, Tensor) for x in part):
        return asarray(part)
    array = part if isinstance(part, Tensor) else np.asarray(part)
    if not (array.size or isinstance(part, Tensor | np.ndarray)):
        return np.zeros(array.shape, POSITION)
    if array.dtype.kind not in "biu":
        raise IndexError(f"An array in a key holds integers or booleans, not {array.dtype}.")
    return array


def is_mask(part: Any) -> bool:
    return not _is_kept(part) and part.dtype.kind == "b"


def check_mask(mask: Any, shape: tuple[int, ...], axis: int) -> None:
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise IndexError(
            f"A mask of shape {mask.shape} does not fit axis {axis} of the shape {shape}."
        )


def checked(given: Any, extent: int) -> Any:
    """Positions along an axis, from 0 up, as a tensor of int64. One with no axes is a number."""
    values = to_read(given) if isinstance(given, Tensor) else given
    if not given.size:
        lo, hi = 0, -1
    elif values is None:
        given = plain(given)
        lo, hi = map(operator.index, [reduced(name, given) for name in ("min", "max")])
    else:
        lo, hi = int(values.min()), int(values.max())
    if lo < -extent or hi >= extent:
        raise IndexError(
            f"An axis of extent {extent} has no position {hi if hi >= extent else lo}."
        )
    if not given.ndim:
        return lo % extent
    result = (
        astype(plain(given), POSITION, copy=False)
        if isinstance(given, Tensor)
        else tensor(given, POSITION)
    )
    return np.where(result < 0, result + extent, result) if lo < 0 else result


def _is_kept(part: Any) -> bool:
    return part is None or part is Ellipsis or isinstance(part, slice)


def _span(part: Any) -> int:
    """How many axes a part of a key stands for."""
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if is_mask(part) else 1
