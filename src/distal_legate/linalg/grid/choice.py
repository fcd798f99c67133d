"""The grid and the block of a factorisation: what the user asked for, and the defaults."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

from distal_legate.linalg.grid.layout import Layers
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import DType
from distal_legate.notation.machine import Kind, Machine
from distal_legate.runtime import config

#: Up to this many bytes, LAPACK on one point is done before a grid's launches are.
ON_ONE_POINT = 16 << 20
#: The depth at which one layer's product runs at full speed.
_DEPTH = 256
#: Below this, a step's launches cost more than balance gains.
_WORTH_A_STEP = 128
#: Default blocks are multiples of this.
_BLOCK_UNIT = 32
#: The blocks that each point should have along an axis, so that it has work until late.
_BLOCKS_EACH = 4
#: Blocks grow beyond `_DEPTH` where there would be more steps than this.
_MOST_STEPS = 256
#: The fewest rows that are worth a point of the default machine.
_ROWS_EACH = 64


class Grid(NamedTuple):
    """None stands for the default."""

    machine: Machine | None = None
    block: int | None = None

    def shape_for(self, height: int) -> tuple[int, int, int]:
        """Rows, columns and layers."""
        rows, columns, layers = (*(self.machine or _default_machine(height)).shape, 1, 1)[:3]
        return rows, columns, layers

    def layers(
        self, matrix: Sequence[int], dtype: DType, sides: int = 0, *, is_flat: bool = False
    ) -> Layers:
        """For a matrix of this shape. With `is_flat`, the layers become more rows of the grid."""
        shape = (matrix[0], matrix[1] + sides)
        rows, columns, count = self.shape_for(shape[0])
        grid = (rows * count, columns, 1) if is_flat else (rows, columns, count)
        block = self.block or _default_block(shape, *grid)
        return Layers(shape, dtype, grid, min(block, max(*shape, 1)), sides)


def asked_for(machine: object, block: object) -> Grid | None:
    """None if the choice is ours."""
    if machine is None and block is None:
        return None
    if not isinstance(machine, Machine | None):
        raise TypeError(f"machine must be a Machine, such as Machine(2, 2, 2), not {machine!r}.")
    if machine is not None and machine.ndim > 3:
        raise ValueError(
            f"A factorisation runs on rows x columns x layers, and {machine} has more dimensions."
        )
    if block is None:
        return Grid(machine)
    if isinstance(block, bool) or not isinstance(block, Integral):
        raise TypeError(f"block is a whole number of rows and columns, not {block!r}.")
    if block < 1:
        raise ValueError(f"block must be at least 1, not {block}.")
    return Grid(machine, int(block))


def kind_of(grid: Grid | None, homes: Sequence[Distribution]) -> Kind | None:
    """What the given machine asks for, or else one that an operand lives on."""
    machines = (grid and grid.machine, *(home.machine for home in homes))
    return next((x.kind for x in machines if x and x.kind), None)


def _default_block(shape: tuple[int, int], rows: int, columns: int, layers: int) -> int:
    each = min(shape[0] // rows, shape[1] // columns)
    balanced = each // (_BLOCKS_EACH * math.isqrt(layers))
    fastest = max(_DEPTH * layers, min(shape) // _MOST_STEPS)
    block = max(min(balanced, fastest), min(each, _WORTH_A_STEP))
    return max(block // _BLOCK_UNIT, 1) * _BLOCK_UNIT


def _default_machine(height: int) -> Machine:
    """Square between ranks. In one memory it is tall, since one column of it factors a panel."""
    hardware = config.hardware()
    points, aspect = hardware.processors, 1
    if hardware.ranks == 1:
        points, aspect = min(points, max(height // _ROWS_EACH, 1)), 4
    columns = max(d for d in range(1, math.isqrt(max(points // aspect, 1)) + 1) if points % d == 0)
    return Machine(points // columns, columns)
