"""The leaf of several statements, which take each tile of a point's box in turn."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from distal_legate.leaves.leaf import record_leaf
from distal_legate.leaves.llvm.located import Located
from distal_legate.leaves.llvm.tape import Recorder, Repeat, argument
from distal_legate.leaves.terms import sliced
from distal_legate.notation.calls import all_uses
from distal_legate.notation.index import Index
from distal_legate.notation.statement import Statement, Use
from distal_legate.scheduling.nest import Body


class _Run(NamedTuple):
    """Consecutive tiles of one size, along one index."""

    start: int
    size: int
    tiles: int


@dataclass(frozen=True)
class Fused(Body):
    """Its statements share their operands, and the indices that it cuts into tiles."""

    members: tuple[tuple[Statement, Body | None], ...]
    tile: tuple[tuple[Index, int], ...]
    #: The slots from this one on hold a tile that passes between members, and are never stored.
    passing: int

    @property
    def __name__(self) -> str:  # type: ignore[override]
        return "fused"

    def __str__(self) -> str:
        return "; ".join(str(statement) for statement, _ in self.members)

    def outer_use(self, statement: Statement, use: Use) -> Use:
        """How the whole reads a member's use. An axis that is not cut is named by its extent."""
        cut = dict(self.tile)
        whole = (Index(f"{'*' * (n + 1)}{statement.extents[i]}") for n, i in enumerate(use.axes))
        pairs = zip(use.axes, whole, strict=True)
        return Use(use.slot, tuple(index if index in cut else name for index, name in pairs))

    def record(
        self,
        tape: Recorder,
        arrays: Mapping[Use, Located],
        extents: Mapping[Index, int],
        at_origin: frozenset[Index],
    ) -> None:
        indices = [index for index, _ in self.tile]
        for runs in itertools.product(*(self._runs(i, n, extents[i]) for i, n in self.tile)):
            along = dict(zip(indices, runs, strict=True))
            key = {index: slice(run.start, run.start + run.size) for index, run in along.items()}
            tiles = {use: sliced(array, use.axes, key) for use, array in arrays.items()}
            one = Recorder()
            stand_ins = {
                use: x._replace(address=argument(n)) for n, (use, x) in enumerate(tiles.items())
            }
            self._record_tile(one, stand_ins, along, at_origin)
            loops = [
                Repeat(run.tiles, [run.size * _stride(use, x, index) for use, x in tiles.items()])
                for index, run in reversed(along.items())
            ]
            tape.include(one.finish(), [x.address for x in tiles.values()], loops)

    def _runs(self, index: Index, size: int, extent: int) -> Iterator[_Run]:
        """The first tile stands apart if a member reduces the index, since it starts the totals."""
        is_reduced = any(index not in statement.target.axes for statement, _ in self.members)
        size = min(size, extent)
        start = size if is_reduced else 0
        count, rest = divmod(extent - start, size)
        runs = (_Run(0, start, 1), _Run(start, size, count), _Run(extent - rest, rest, 1))
        return (run for run in runs if run.size and run.tiles)

    def _record_tile(
        self,
        tape: Recorder,
        arrays: dict[Use, Located],
        along: Mapping[Index, _Run],
        at_origin: frozenset[Index],
    ) -> None:
        later = {index for index, run in along.items() if run.start}
        past_origin = later | (along.keys() - at_origin)
        for statement, body in self.members:
            target = statement.target
            extents = {i: along[i].size if i in along else n for i, n in statement.sizes}
            if target.slot >= self.passing:
                shape, dtype = (
                    [extents[i] for i in target.axes],
                    statement.operands[target.slot].dtype,
                )
                arrays[self.outer_use(statement, target)] = tape.empty(shape, dtype)
            uses: Any = (target, *all_uses(statement.terms))
            located = [arrays[self.outer_use(statement, use)] for use in uses]
            beta, origin = int(not later <= {*target.axes}), frozenset(extents.keys() - past_origin)
            record_leaf(
                tape, located, False, statement, body, 0, uses, extents.items(), origin, beta
            )


def _stride(use: Use, array: Located, index: Index) -> int:
    return dict(zip(use.axes, array.strides, strict=True)).get(index, 0)
