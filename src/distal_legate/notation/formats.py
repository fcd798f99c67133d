"""Formats: a kind of level for each dimension, and the order in which they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from distal_legate.notation.index import listed
from distal_legate.notation.levels import Compressed, Dense, Level, Singleton

#: A dense level pays for its quick look-up with this many positions for each value, at most.
_SLOTS_PER_VALUE = 4
_FREE_SLOTS = 1024


@dataclass(frozen=True, init=False)
class Format:
    """How a tensor is stored, as in `Format(Dense, Compressed, order=(1, 0))`, which is CSC.

    Level `n` stores dimension `order[n]`. `...` repeats the level before it, for a tensor of any
    order: COO is `Format(Compressed, Singleton, ...)`.

    Example:
        >>> by_columns = dl.Format(dl.Dense, dl.Compressed, order=(1, 0))
        >>> dl.tensor(np.eye(3), format=by_columns).scipy().format
        'csc'
    """

    levels: tuple[Level, ...]
    order: tuple[int, ...]
    is_open: bool

    def __init__(self, *levels: object, order: Sequence[int] | None = None) -> None:
        call = f"Format({listed('...' if level is ... else repr(level) for level in levels)})"
        is_open = levels[-1:] == (...,) and len(levels) > 1
        given = tuple(level for level in levels if isinstance(level, Level))
        if len(given) + is_open != len(levels):
            raise TypeError(f"{call}: each level is Dense, Compressed or Singleton.")
        for above, level in zip((Dense, *given), given, strict=False):
            if level.shares_positions and above.is_full:
                raise ValueError(f"{call}: {level} must come after Compressed or Singleton.")
        natural = tuple(range(len(given)))
        if order is not None:
            if is_open:
                raise ValueError(f"{call}: with order=, give a level for each dimension.")
            is_numbers = isinstance(order, Sequence) and all(isinstance(n, Integral) for n in order)
            if not is_numbers or tuple(sorted(order)) != natural:
                raise ValueError(f"{call}: order={order!r} is not a permutation of {natural}.")
        object.__setattr__(self, "levels", given)
        object.__setattr__(self, "order", natural if order is None else tuple(map(int, order)))
        object.__setattr__(self, "is_open", is_open)

    def __repr__(self) -> str:
        if self in _NAMES:
            return _NAMES[self]
        order = "" if self.order == tuple(sorted(self.order)) else f", order={self.order}"
        return f"Format({listed(self.levels)}{', ...' * self.is_open}{order})"


CSR = Format(Dense, Compressed)
CSC = Format(Dense, Compressed, order=(1, 0))
DCSR = Format(Compressed, Compressed)
COO = Format(Compressed, Singleton, ...)
CSF = Format(Compressed, ...)
_NAMES = {CSR: "CSR", CSC: "CSC", DCSR: "DCSR", COO: "COO", CSF: "CSF"}


def fitted(format: object, shape: tuple[int, ...]) -> Format | None:
    """The format with a level for each dimension of this shape, or None if it is dense."""
    if format is None:
        return None
    if not isinstance(format, Format):
        raise TypeError(f"format takes a Format, such as CSR, COO or CSF, not {format!r}.")
    if format.is_open:
        format = Format(*(format.levels + format.levels[-1:] * len(shape))[: len(shape)])
    if len(format.levels) != len(shape):
        raise ValueError(
            f"{format} has {len(format.levels)} level(s), but the shape {shape} has "
            f"{len(shape)} dimension(s)."
        )
    return None if all(level.is_full for level in format.levels) else format


def economical(shape: tuple[int, ...], values: float, order: Sequence[int] | None = None) -> Format:
    """Compressed levels, under a dense one if about this many values can pay for it."""
    order = range(len(shape)) if order is None else order
    levels: list[Level] = [Compressed] * len(shape)
    if len(shape) > 1 and shape[order[0]] <= _SLOTS_PER_VALUE * values + _FREE_SLOTS:
        levels[0] = Dense
    return Format(*levels, order=order)


def along_axes(format: Format, shape: tuple[int, ...], axes: Sequence[int | None]) -> Format:
    """The nearest format for a tensor that has these axes of another. None is a new axis."""
    own = fitted(format, shape)
    assert own is not None
    depths = [-1 if axis is None else own.order.index(axis) for axis in axes]
    order = sorted(range(len(axes)), key=depths.__getitem__)
    levels: list[Level] = []
    for depth in (depths[axis] for axis in order):
        level = Dense if depth < 0 else own.levels[depth]
        # A dense level takes room for each of its parents, which would now be others.
        is_moved = level.is_full and depth >= 0 and not {*range(depth)} <= {*depths}
        is_orphan = level.shares_positions and (not levels or levels[-1].is_full)
        levels.append(Compressed if is_moved or is_orphan else level)
    if all(level.is_full for level in levels):
        levels[-1] = Compressed
    found = Format(*levels, order=order)
    return format if format.is_open and fitted(format, (1,) * len(axes)) == found else found
