"""Compares the mirror images of a statement's result, each in a packed store, with one of them."""

from collections.abc import Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from distal_legate.compiler.packed.comparison import Compare, Comparison
from distal_legate.compiler.packed.rounding import Slab, tolerance
from distal_legate.leaves.elementwise.slabs import slabs
from distal_legate.notation.dtypes import Array
from distal_legate.notation.statement import TARGET, Statement
from distal_legate.notation.symmetry import Symmetry
from distal_legate.planning.launches import Mode
from distal_legate.runtime import exchange
from distal_legate.runtime.contents import Contents
from distal_legate.storage.packed.arrangement import Arrangement

#: This rank's part of a store, on the host, by the position of each slab.
Share: TypeAlias = dict[tuple[int, ...], Array]

_SLAB = 1 << 16


def share_of(contents: Contents) -> Share:
    share: Share = {}

    def copy_tile(tile: Array, origin: tuple[int, ...]) -> None:
        share.update({lo: slab.copy() for slab, lo in slabs(tile, origin, _SLAB) if slab.size})

    contents.visit(Mode.READ, copy_tile)
    return share


class Reference:
    """One image of the result. `old`, that of a target that is added to, is overwritten."""

    def __init__(
        self,
        statement: Statement,
        groups: Symmetry,
        stored: Arrangement,
        values: Share,
        old: Share | None,
    ) -> None:
        self._stored, self._values = stored, values
        self._added = old or {}
        with np.errstate(all="ignore"):
            for lo, before in self._added.items():
                before[...] = values[lo] - statement.beta * before
        self._comparison = Comparison(
            f"The right side of {statement}",
            statement.operands[TARGET].shape,
            groups,
            tolerance([statement.dtype, *(operand.dtype for operand in statement.operands)]),
            self._slabs,
            unique=list(values.values()),
            added=None if old is None else list(old.values()),
            has_images=False,
            gather=partial(exchange.all_gather, purpose="checking a symmetry"),
        )

    def require_like(self, image: Contents, sign: int) -> None:
        """Each point compares its tiles. This waits for it."""

        def walk(compare: Compare) -> None:
            def compare_images(tile: Array, origin: tuple[int, ...]) -> None:
                for slab, lo in slabs(tile, origin, _SLAB):
                    if slab.size:
                        compare(self._slab(lo), slab if sign > 0 else -slab, self._added.get(lo))

            image.visit(Mode.READ, compare_images)

        self._comparison.require(walk)

    def _slab(self, lo: tuple[int, ...]) -> Slab:
        values = self._values[lo]
        return Slab(values, partial(self._stored.coordinates, lo, values.shape))

    def _slabs(self) -> Iterator[Slab]:
        return map(self._slab, self._values)
