"""Distributed matrix multiplications, `A = B @ C`."""

from distal_legate.algorithms.grids import cosma_grids, grid_of
from distal_legate.compiler.schedule import Schedule, schedule
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.index import indices
from distal_legate.notation.machine import Machine
from distal_legate.scheduling.nest import ScheduleError
from distal_legate.tensor.tensor import Tensor

i, j, k, io, jo, ko, ii, ji, ki, kos, step, steps, kii, band, ib = indices(
    "i j k io jo ko ii ji ki kos step steps kii band ib"
)


def summa(A: Tensor, B: Tensor, C: Tensor, machine: Machine, chunk: int | None = None) -> Schedule:
    """Each chunk of k is broadcast along the rows and columns. By default a chunk is one tile."""
    pieces = max(grid_of("summa", machine, 2))
    return (
        schedule(A[i, j], B[i, k] * C[k, j])
        .place([A, B, C], Distribution("xy->xy", machine))
        .distribute([i, j], [io, jo], [ii, ji], machine)
        .split(k, ko, ki, max(-(-B.shape[1] // pieces), 1) if chunk is None else chunk)
        .reorder(ko, ii, ji, ki)
        .communicate(A, jo)
        .communicate([B, C], ko)
    )


def pumma(A: Tensor, B: Tensor, C: Tensor, machine: Machine) -> Schedule:
    """B is broadcast along the rows, while C shifts along the columns."""
    rows, _ = grid_of("pumma", machine, 2)
    return (
        schedule(A[i, j], B[i, k] * C[k, j])
        .place([A, B, C], Distribution("xy->xy", machine))
        .distribute([i, j], [io, jo], [ii, ji], machine)
        .divide(k, ko, ki, rows)
        .reorder(ko, ii, ji, ki)
        .rotate(ko, [io], kos)
        .communicate(A, jo)
        .communicate([B, C], kos)
    )


def cannon(A: Tensor, B: Tensor, C: Tensor, machine: Machine) -> Schedule:
    """On a square grid, after one skew, the tiles of B and C shift to a neighbour at each step."""
    rows, _ = grid_of("cannon", machine, 2)
    return (
        schedule(A[i, j], B[i, k] * C[k, j])
        .place([A, B, C], Distribution("xy->xy", machine))
        .distribute([i, j], [io, jo], [ii, ji], machine)
        .divide(k, ko, ki, rows)
        .reorder(ko, ii, ji, ki)
        .rotate(ko, [io, jo], kos)
        .communicate(A, jo)
        .communicate([B, C], kos)
    )


def johnson(A: Tensor, B: Tensor, C: Tensor, machine: Machine) -> Schedule:
    """The 3-D algorithm: each matrix starts on a face, and each point does one product."""
    grid_of("johnson", machine, 3)
    return (
        schedule(A[i, j], B[i, k] * C[k, j])
        .place(A, Distribution("ij->ij0", machine))
        .place(B, Distribution("ik->i0k", machine))
        .place(C, Distribution("kj->0jk", machine))
        .distribute([i, j, k], [io, jo, ko], [ii, ji, ki], machine)
        .communicate([A, B, C], ko)
    )


def solomonik(A: Tensor, B: Tensor, C: Tensor, machine: Machine, form: str = "cannon") -> Schedule:
    """2.5D on q x q x c: each layer takes its share of k, by `form` "cannon" or "summa"."""
    q, _, c = grid_of("solomonik", machine, 3)
    if form not in ("cannon", "summa"):
        raise ScheduleError(f'solomonik has the forms "cannon" and "summa", not {form!r}.')
    layers = (
        schedule(A[i, j], B[i, k] * C[k, j])
        .place([A, B, C], Distribution("xy->xy0", machine))
        .distribute([i, j, k], [io, jo, ko], [ii, ji, ki], machine)
        .divide(ki, step, kii, -(-q // c))
        .reorder(step, ii, ji, kii)
        .communicate(A, ko)
        .communicate([B, C], step)
    )
    return layers.rotate(step, [io, jo], steps) if form == "cannon" else layers


def summa_cannon(A: Tensor, B: Tensor, C: Tensor, machine: Machine) -> Schedule:
    """4-D, on x, y, c with no copies: the layers take C's bands in rotation, each by SUMMA."""
    rows, columns, c = grid_of("summa_cannon", machine, 3)
    # The bands are the first cut of the rows, so the layers are the outer level.
    layer = Machine(rows, columns, kind=machine.kind)
    layers = Machine(c, each=layer)
    return (
        schedule(A[i, j], B[i, k] * C[k, j])
        .place([A, B, C], Distribution(["xy->x", "xy->xy"], layers))
        .distribute([i], [band], [ib], layers)
        .distribute([ib, j], [io, jo], [ii, ji], layer)
        .divide(k, ko, ki, c)
        .divide(ki, step, kii, max(rows, columns))
        .reorder(ko, step, ii, ji, kii)
        .rotate(ko, [band], kos)
        .communicate(A, jo)
        .communicate([B, C], step)
    )


def cosma(A: Tensor, B: Tensor, C: Tensor, machine: Machine, memory: int | None = None) -> Schedule:
    """The balanced grid of least traffic, with as many steps as keep a point in `memory` bytes."""
    if not isinstance(machine, Machine):
        raise ScheduleError(f"cosma takes a Machine, not {machine!r}.")
    product, least = schedule(A[i, j], B[i, k] * C[k, j]), []
    for grid in cosma_grids(A.shape[0], A.shape[1], B.shape[1], machine.size)[:16]:
        points = Machine(*grid, kind=machine.kind)
        for count in (1, 2, 4, 8, 16, 32, 64):
            candidate = (
                product.distribute([i, j, k], [io, jo, ko], [ii, ji, ki], points)
                .divide(ki, step, kii, count)
                .reorder(step, ii, ji, kii)
                .communicate(A, ko)
                .communicate([B, C], step)
            )
            if memory is None or (peak := candidate.cost().peak_bytes) <= memory:
                return candidate
            least.append(peak)
    raise ScheduleError(f"cosma needs {min(least)} bytes on a point of {machine}, not {memory}.")
