"""Each factorisation on a grid. A function takes the grid, options, operands and its results."""

from typing import Any

from distal_legate.linalg.grid.choice import Grid
from distal_legate.linalg.grid.running import Columns, run

cholesky = lu_factor = lu_solve = solve_triangular = inv = det = qr = eigh = svd = lstsq = None


def lu(grid: Grid, a: Any, order: Any, lower: Any, upper: Any, *, pivots: bool = True) -> None:
    results = [Columns(lower, triangle="L"), Columns(upper, triangle="U")]
    layers = grid.layers(a.shape, lower.dtype)
    order[...] = run(layers, [Columns(a)], results, pivots=pivots, solves=False)


def solve(grid: Grid, a: Any, b: Any, x: Any, *, pivots: bool = True) -> None:
    n = len(a)
    layers = grid.layers((n, n + b.size // n), x.dtype)
    run(layers, [Columns(a), Columns(b, n)], [Columns(x, n)], pivots=pivots, solves=True)
