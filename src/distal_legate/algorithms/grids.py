"""The grids that the algorithms need."""

from distal_legate.compiler.automatic.estimates import BALANCE, IDLE_SHARE
from distal_legate.notation.machine import Machine
from distal_legate.scheduling.nest import ScheduleError


def grid_of(algorithm: str, machine: Machine, dimensions: int) -> tuple[int, ...]:
    if not isinstance(machine, Machine) or machine.each or machine.ndim != dimensions:
        example = Machine(*[2] * dimensions)
        raise ScheduleError(
            f"{algorithm} runs on a grid of {dimensions} dimension(s), such as {example}, "
            f"not on {machine!r}."
        )
    return machine.shape


def cosma_grids(m: int, n: int, k: int, points: int) -> list[tuple[int, int, int]]:
    """Balanced grids for an m x k by k x n product, least traffic first. A few points may idle."""
    m, n, k = max(m, 1), max(n, 1), max(k, 1)
    fewest = points - max(1, int(IDLE_SHARE * points))
    grids = [
        (x, y, z)
        for x in range(1, points + 1)
        for y in range(1, points // x + 1)
        for z in range(max(-(-fewest // (x * y)), 1), points // (x * y) + 1)
    ]

    def busiest(grid: tuple[int, int, int]) -> int:
        return -(-m // grid[0]) * -(-n // grid[1]) * -(-k // grid[2])

    def traffic(grid: tuple[int, int, int]) -> tuple[int, int]:
        x, y, z = map(min, grid, (m, n, k))
        return (y - 1) * m * k + (x - 1) * k * n + (z - 1) * m * n, busiest(grid)

    most = max(BALANCE * m * n * k / points, min(map(busiest, grids)))
    return sorted((grid for grid in grids if busiest(grid) <= most), key=traffic)
