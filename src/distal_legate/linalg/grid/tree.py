"""QR of rows that are spread over a column of the grid, by a tree.

Each point factors its own rows, and the triangles meet a few at a time. The root gives each a
square matrix in reply. Those pass down the tree, and a point's Q is multiplied by its own.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distal_legate.linalg.grid import tiles
from distal_legate.linalg.grid.layout import PLAYERS
from distal_legate.linalg.grid.phases import AxisSpan, BufferPart, Phase, Point
from distal_legate.linalg.grid.step import Step
from distal_legate.linalg.point import methods
from distal_legate.notation.dtypes import Array


class Tree:
    def __init__(self, step: Step, heights: Any, *, replies: bool = True) -> None:
        """`heights` are the rows of each point of a column. Without replies there is no Q."""
        self._step, self._replies, rounds = step, replies, step.layers.rounds
        #: For each level, the rows that count in each slot. The rest are zero.
        self._heights = [np.minimum(np.ravel(heights), step.width)]
        for sets in rounds[:-1]:
            sums = np.add.reduceat(self._heights[-1], np.arange(0, sets, PLAYERS))
            self._heights.append(np.minimum(sums, step.width))
        self.is_root = self._nodes(len(rounds))[1]
        #: Where a point puts its triangle, and where it finds the reply.
        self.triangle, self.reply = self._own("candidates", 0), self._reply(0)

    def phases(
        self, root: Callable[..., Array | None], parts: Sequence[BufferPart], flops: float
    ) -> list[Phase]:
        """`root(stacked triangles, *parts)` gives the replies, stacked likewise."""
        top = len(self._heights) - 1

        def factor(point: Point, slots: Array | None, *others: Any) -> None:
            if slots is not None:
                replies = root(self._stacked(top, point, slots), *others[: len(parts)])
                if self._replies:
                    self._deal(top, point, others[-1], replies)

        written = [self._children("replies", top)] if self._replies else []
        last = Phase(factor, [self._met(top), *parts, *written], flops=self.is_root * flops)
        down = [self._down(level) for level in reversed(range(top))] if self._replies else []
        return [*map(self._up, range(top)), last, *down]

    def _up(self, level: int) -> Phase:
        def meet(point: Point, slots: Array | None, out: Array) -> None:
            if slots is not None:
                stacked = self._stacked(level, point, slots)
                q = np.empty((len(stacked), min(stacked.shape)), stacked.dtype)
                factor_rows(stacked, out, q if self._replies else None)
                if self._replies:
                    self._step.notes["node", self._step.top, level, point] = q

        parts = [self._met(level), self._own("candidates", level + 1)]
        return Phase(
            meet, parts, flops=parts[0].volumes * self._step.width * (2 + 2 * self._replies)
        )

    def _down(self, level: int) -> Phase:
        def reply(point: Point, own: Array | None, out: Array) -> None:
            if own is not None:
                q = self._step.notes.pop(("node", self._step.top, level, point))
                with np.errstate(all="ignore"):
                    self._deal(level, point, out, q @ own[: q.shape[1]])

        parts = [self._reply(level + 1), self._children("replies", level)]
        return Phase(reply, parts, flops=2 * parts[1].volumes * self._step.width)

    def _nodes(self, level: int) -> tuple[Any, Any]:
        """Each point's slot, and whether it is the one that stands for that."""
        slot, seat = divmod(self._step.x, PLAYERS**level)
        return slot, self._step.in_column & (seat == 0)

    def _own(self, kind: str, level: int) -> BufferPart:
        (slot, where), across = self._nodes(level), self._step.across
        return BufferPart(f"{kind} {level}", (slot, across, across), where)

    def _children(self, kind: str, level: int) -> BufferPart:
        (slot, where), across = self._nodes(level + 1), self._step.across
        slots = AxisSpan(0, len(self._heights[level])).piece(slot, PLAYERS)
        return BufferPart(f"{kind} {level}", (slots, across, across), where)

    def _met(self, level: int) -> BufferPart:
        all_of = self._children("candidates", level)
        senders = all_of.key[0].size
        return self._own("candidates", level).read(*all_of.key, where=all_of.where, senders=senders)

    def _reply(self, level: int) -> BufferPart:
        own = self._own("replies", level)
        return self._children("replies", level).read(*own.key, where=own.where)

    def _rows(self, level: int, point: Point) -> Array:
        """Which rows of a node's slots count."""
        first = point[0] // PLAYERS**level
        return np.arange(self._step.width) < self._heights[level][first : first + PLAYERS, None]

    def _stacked(self, level: int, point: Point, slots: Array) -> Array:
        return slots[self._rows(level, point)]

    def _deal(self, level: int, point: Point, slots: Array, stacked: Any) -> None:
        slots[...] = 0
        slots[self._rows(level, point)] = stacked


def factor_rows(rows: Array | None, slot: Array, q: Array | None) -> None:
    """Put the triangle of any number of rows in a slot, and their thin Q in `q`."""
    slot[...] = 0
    if rows is not None and len(rows):
        methods.qr(rows, slot[: min(rows.shape)], q)


def apply_reply(out: Array, q: Array, reply: Array) -> None:
    tiles.set_product(out, q, reply[: q.shape[1]])
