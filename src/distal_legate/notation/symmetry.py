"""Groups of dimensions under whose exchange a tensor keeps its values, or changes their sign."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, TypeAlias

from distal_legate.notation.dtypes import DType
from distal_legate.notation.index import listed

#: The most orders of the symmetric dimensions that are gone through one by one.
MAX_PERMUTATIONS = 720


@dataclass(frozen=True, init=False, repr=False)
class Group:
    axes: tuple[int, ...]
    #: What the exchange of two of the axes multiplies the values by.
    sign: ClassVar[int]

    def __init__(self, *axes: int) -> None:
        call = f"{type(self).__name__}({listed(map(repr, axes))})"
        if any(isinstance(axis, bool) or not isinstance(axis, Integral) for axis in axes):
            raise TypeError(f"{call}: dimensions are whole numbers, as in Symmetric(0, 1).")
        if len(set(axes)) < max(len(axes), 2) or min(axes) < 0:
            raise ValueError(f"{call}: a group is two or more different dimensions, from 0 up.")
        object.__setattr__(self, "axes", tuple(sorted(map(int, axes))))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({listed(self.axes)})"


class Symmetric(Group):
    """A group of dimensions, given by number, of which any two can be exchanged with no change.

    Example:
        >>> dl.zeros((4, 4), symmetry=dl.Symmetric(0, 1)).nnz
        10
    """

    sign = 1


class Antisymmetric(Group):
    """A group of dimensions, given by number, in which exchanging any two changes the sign.

    Example:
        >>> dl.zeros((4, 4), symmetry=dl.Antisymmetric(0, 1)).nnz
        6
    """

    sign = -1


Symmetry: TypeAlias = tuple[Group, ...]
#: What users may pass as `symmetry=`.
Groups: TypeAlias = Group | Sequence[Group] | None


def checked_symmetry(given: object, shape: tuple[int, ...], dtype: DType) -> Symmetry:
    """The groups in order, if a tensor of this shape and type can have them."""
    groups = () if given is None else given if isinstance(given, list | tuple) else (given,)
    taken: dict[int, Group] = {}
    for group in groups:
        if not isinstance(group, Symmetric | Antisymmetric):
            raise TypeError(
                f"symmetry takes groups such as [Symmetric(0, 1), Antisymmetric(2, 3)], "
                f"not {group!r}."
            )
        if group.axes[-1] >= len(shape):
            raise ValueError(f"{group} names a dimension that the shape {shape} lacks.")
        if len({shape[axis] for axis in group.axes}) > 1:
            raise ValueError(f"{group} needs equal extents, and the shape is {shape}.")
        if group.sign < 0 and not has_sign(dtype):
            raise TypeError(f"Values of type {dtype} have no sign, so they cannot be {group}.")
        if shared := taken.keys() & group.axes:
            raise ValueError(
                f"{taken[min(shared)]} and {group} overlap in dimension {min(shared)}."
            )
        taken |= dict.fromkeys(group.axes, group)
    return tuple(sorted(groups, key=lambda group: group.axes))


def has_sign(dtype: DType) -> bool:
    return dtype.kind not in "bu"


def keeps_sign(source: DType, target: DType) -> bool:
    """Whether a value and its negative are still opposites once they are converted."""
    if source.kind in "fc":
        return target.kind in "fc"
    # Integers wrap: in int8, -128 is its own negative, and in any wider type it is not.
    return source.kind in "iu" and target.kind in "iu" and target.itemsize <= source.itemsize


def symmetry_as(groups: Symmetry, source: DType, target: DType) -> Symmetry:
    """The groups that values are sure to have after a conversion."""
    return tuple(group for group in groups if group.sign > 0 or keeps_sign(source, target))


def parity(values: Sequence[Any]) -> int:
    """The sign of the permutation that sorts these values."""
    return -1 if sum(a > b for a, b in itertools.combinations(values, 2)) % 2 else 1


def images(groups: Symmetry, ndim: int) -> list[tuple[tuple[int, ...], int]]:
    """Each order of the axes that the groups allow, with its sign. The identity is first."""
    found = [(tuple(range(ndim)), 1)]
    for group in groups:
        orders = list(itertools.islice(itertools.permutations(group.axes), MAX_PERMUTATIONS + 1))
        if len(found) * len(orders) > MAX_PERMUTATIONS:
            raise ValueError(
                f"Checking or projecting onto {listed(groups)} takes a pass for each order of "
                f"the dimensions, and the limit is {MAX_PERMUTATIONS} orders."
            )
        found = [
            (
                tuple(order[group.axes.index(a)] if a in order else a for a in axes),
                sign * (parity(order) if group.sign < 0 else 1),
            )
            for axes, sign in found
            for order in orders
        ]
    return found
