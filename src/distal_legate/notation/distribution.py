"""Tensor distribution notation: how a tensor's dimensions map onto a machine's."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

from distal_legate.notation.machine import Machine


@dataclass(frozen=True)
class Partitioned:
    """The machine dimension cuts this axis of the tensor into blocks."""

    axis: int


@dataclass(frozen=True)
class Shared(Partitioned):
    """It cuts these axes' stored coordinates into even shares. A dense tensor stores them all."""

    axes: tuple[int, ...]


@dataclass(frozen=True)
class Replicated:
    """Every coordinate of the machine dimension holds a copy."""


@dataclass(frozen=True)
class Fixed:
    """Only this coordinate of the machine dimension holds data."""

    coordinate: int


Rule: TypeAlias = Partitioned | Replicated | Fixed


@dataclass(frozen=True)
class Layout:
    """A distribution as the planner reads it: one rule for each dimension of a flat grid.

    An axis that several dimensions partition is cut by the first, and each block by the next.
    """

    grid: tuple[int, ...]
    rules: tuple[Rule, ...]
    #: Axes that are cut unevenly, with the range at each point of the dimensions that cut them.
    spans: tuple[tuple[int, tuple[tuple[int, int], ...]], ...] = ()


@dataclass(frozen=True, init=False)
class Distribution:
    """Where a tensor lives, as in `Distribution("xy->xy", Machine(2, 2))`.

    The left side names the tensor's dimensions. The right side has a mark for each of the
    machine's: a name (partition that dimension), `*` (replicate) or a digit (only that coordinate).
    `~x` and `~(xy)` give even shares of what a sparse tensor stores at those levels.
    A nested machine takes one text for each level.

    `block` has a size for each of the tensor's dimensions, or one for all. Blocks of that size are
    dealt out in turn, so 1 is cyclic. A size of None gives each point one long block.

    Example:
        >>> by_rows = dl.Distribution("xy->x", dl.Machine(2))
        >>> dl.zeros((5, 4), distribution=by_rows).piece_sizes().tolist()
        [12, 8]
    """

    texts: tuple[str, ...] = field(compare=False)
    machine: Machine
    ndim: int
    layout: Layout
    block: tuple[int | None, ...] | None = None

    def __init__(
        self,
        text: str | Sequence[str],
        machine: Machine,
        block: int | Sequence[int | None] | None = None,
    ) -> None:
        if not isinstance(machine, Machine):
            raise TypeError(f"Distribution({text!r}, ...) takes a Machine, not {machine!r}.")
        texts = tuple(text) if isinstance(text, list | tuple) else (text,)
        try:
            if len(texts) != len(machine.levels):
                raise ValueError(
                    f"the machine has {len(machine.levels)} level(s) and takes one text for each, "
                    f"not {len(texts)}"
                )
            levels = [_parse(one, m.grid) for one, m in zip(texts, machine.levels, strict=True)]
            if len(orders := {ndim for ndim, _ in levels}) > 1:
                raise ValueError(f"the texts name different numbers of dimensions: {orders}")
            object.__setattr__(self, "block", _block_sizes(block, levels[0][0]))
        except (TypeError, ValueError) as error:
            raise type(error)(f"Distribution({text!r}, {machine}): {error}.") from None
        rules = tuple(rule for _, level in levels for rule in level)
        object.__setattr__(self, "texts", texts)
        object.__setattr__(self, "machine", machine)
        object.__setattr__(self, "ndim", levels[0][0])
        object.__setattr__(self, "layout", Layout(machine.shape, rules))

    def with_layout(self, layout: Layout, ndim: int) -> "Distribution":
        """The distribution of a store whose axes are not the tensor's dimensions."""
        stored = copy.copy(self)
        vars(stored).update(layout=layout, ndim=ndim, block=None)
        return stored

    def __repr__(self) -> str:
        text = self.texts[0] if len(self.texts) == 1 else list(self.texts)
        block = f", block={self.block}" if self.block else ""
        return f"Distribution({text!r}, {self.machine}{block})"


def check_fits(distribution: object, name: str | None, shape: tuple[int, ...]) -> None:
    """Raise unless `distribution` is one that a tensor of this shape can have."""
    if not isinstance(distribution, Distribution):
        raise TypeError(
            f'A distribution is made by Distribution("xy->xy", machine), and {distribution!r} '
            "is not one."
        )
    if distribution.ndim != len(shape):
        raise ValueError(
            f"{distribution} names {distribution.ndim} dimension(s), but {name or 'the tensor'} "
            f"has {len(shape)}: its shape is {shape}."
        )


def _block_sizes(block: object, ndim: int) -> tuple[int | None, ...] | None:
    sizes: tuple[Any, ...] = tuple(block) if isinstance(block, list | tuple) else (block,) * ndim
    if len(sizes) != ndim:
        raise ValueError(f"block={block!r} has {len(sizes)} size(s) for {ndim} dimension(s)")
    for size in sizes:
        if isinstance(size, bool) or not isinstance(size, Integral | None):
            raise TypeError(f"the size of a block is a whole number or None, not {size!r}")
        if size is not None and int(size) < 1:
            raise ValueError(f"the size of a block is at least 1, not {size}")
    return tuple(size and int(size) for size in sizes) if any(sizes) else None


def _parse(text: object, grid: tuple[int, ...]) -> tuple[int, list[Rule]]:
    if not isinstance(text, str):
        raise TypeError(f'{text!r} is not a text such as "xy->xy"')
    names, arrow, marks = "".join(text.split()).partition("->")
    if not arrow:
        raise ValueError("there is no \"->\" between the tensor's dimensions and the machine's")
    for name in names:
        if not name.isalpha():
            raise ValueError(f"{name!r} is not a letter, so it cannot name a dimension")
        if names.count(name) > 1:
            raise ValueError(f"{name!r} names two dimensions of the tensor")
        if marks.count(name) > 1 and len(names) >= len(grid):
            raise ValueError(
                f"{name!r} partitions two dimensions of the machine, which only a tensor with "
                "fewer dimensions than the machine may do"
            )
    rules = [_rule(mark, names) for mark in re.findall(r"~\([^()]+\)|~?.", marks)]
    if len(rules) != len(grid):
        raise ValueError(
            f"{marks!r} marks {len(rules)} machine dimension(s), but the grid {grid} "
            f"has {len(grid)}"
        )
    for rule, extent in zip(rules, grid, strict=True):
        if isinstance(rule, Fixed) and rule.coordinate >= extent:
            raise ValueError(f"there is no coordinate {rule.coordinate} in an extent of {extent}")
    return len(names), rules


def _rule(mark: str, names: str) -> Rule:
    if mark == "*":
        return Replicated()
    if mark.isdecimal():
        return Fixed(int(mark))
    if mark.startswith("~"):
        shared = mark[1:].strip("()")
        if not shared or not set(shared) <= set(names):
            raise ValueError(f"in {mark!r}, '~' takes one of {names!r}, or several in parentheses")
        axes = tuple(map(names.index, shared))
        return Shared(min(axes), axes)
    if mark in names:
        return Partitioned(names.index(mark))
    raise ValueError(f"{mark!r} is not one of the tensor's dimensions {names!r}, '*' or a digit")
