"""What the methods for a grid are written in: workspaces, statements, and LAPACK on one point.

`estimate` has the same operations, and adds up their costs in place of running them.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from distal_legate.compiler.automatic.scheduler import automatic
from distal_legate.compiler.graph.recording import flush
from distal_legate.compiler.schedule import Schedule, schedule
from distal_legate.leaves.llvm.workspace import drop_workspace
from distal_legate.linalg.grid.choice import ON_ONE_POINT, Grid
from distal_legate.linalg.grid.layout import Layers
from distal_legate.linalg.grid.workspace import Workspace
from distal_legate.linalg.point.slabs import on_slabs
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import DType
from distal_legate.notation.machine import Machine
from distal_legate.options import settings
from distal_legate.runtime import pool, recycling, sites
from distal_legate.tensor.creation import random
from distal_legate.tensor.tensor import Tensor

#: A problem goes to one point once its matrix is at most this many shares of the whole.
_SHARES = 2


class Site:
    def __init__(self, grid: Grid, height: int) -> None:
        rows, columns, layers = grid.shape_for(height)
        self.grid = grid._replace(machine=Machine(rows, columns, layers))
        self.machine = Machine(rows * layers, columns, kind="cpu")
        self._least = 0 if any(grid) or settings().delegate_below == 0 else ON_ONE_POINT
        self._has_begun = False

    def fits_a_point(self, part: int, whole: int) -> bool:
        """Whether LAPACK is to finish a problem of this many bytes, which is left of a larger."""
        return part < whole and part <= max(_SHARES * whole / self.machine.size, self._least)

    def new(self, shape: tuple[int, ...], dtype: DType, *, in_rows: bool = False) -> Tensor:
        """A matrix in tiles, or in blocks of whole rows."""
        if in_rows:
            return Tensor(
                shape, dtype, Distribution("xy->x", Machine(self.machine.size, kind="cpu"))
            )
        return Tensor(shape, dtype, Distribution("xy->xy", self.machine))

    def random(self, shape: tuple[int, int], dtype: DType, seed: int) -> Tensor:
        """Uniform on [0, 1)."""
        return random(shape, dtype, seed=seed, distribution=Distribution("xy->xy", self.machine))

    def dense(self, operand: Tensor) -> Tensor:
        return operand.dense()

    def workspace(self, title: str, layers: Layers, kinds: Collection[str]) -> Workspace:
        self._tidy()
        return Workspace(title, layers, kinds)

    def assign(self, left: Any, right: Any) -> None:
        """A statement in index notation."""
        if sites.are_possible():  # what a launch fetches would stay in the pool until that is full
            self._tidy()
            left.tensor[left.indices] = right
            flush()
        else:
            self.scheduled(left, right).compile()()

    def scheduled(self, left: Any, right: Any) -> Schedule:
        return automatic(schedule(left, right), self.machine)

    def read(self, value: Callable[[], Any], usually: Any) -> Any:
        """A few numbers that depend on the matrix, and what a cost report takes them to be."""
        return value()

    def write(self, result: Tensor, values: Any) -> None:
        """A few numbers that all ranks have."""
        result[...] = values

    def on_point(
        self,
        function: Callable[..., None],
        operand: Tensor,
        results: Sequence[Tensor],
        flops: float,
    ) -> None:
        """`function(operand, *results)` on arrays, with about this many flops."""
        self._tidy()
        on_slabs(function, (), [operand], [(operand.shape, operand.dtype)], results)

    def _tidy(self) -> None:
        """Give back the pages that earlier parts of the method have left idle.

        Each part takes its memory in other shapes, so a rank would hold that of all of them. The
        first part finds what the last call left, which a loop has use for.
        """
        if self._has_begun and sites.are_possible():
            pool.make_way(pool.usable())
            drop_workspace()
            recycling.give_back()
        self._has_begun = True
