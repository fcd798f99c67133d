"""Kernels on tensors of order 3."""

from distal_legate.algorithms.grids import grid_of
from distal_legate.compiler.schedule import Schedule, schedule
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.index import indices
from distal_legate.notation.machine import Machine
from distal_legate.tensor.tensor import Tensor

i, j, k, r, io, jo, ko, ii, ji, ki = indices("i j k r io jo ko ii ji ki")


def ttv(A: Tensor, B: Tensor, c: Tensor, machine: Machine) -> Schedule:
    """Tensor times vector, `A[i, j] = B[i, j, k] * c[k]`. Nothing moves."""
    grid_of("ttv", machine, 2)
    return (
        schedule(A[i, j], B[i, j, k] * c[k])
        .place(A, Distribution("xy->xy", machine))
        .place(B, Distribution("xyz->xy", machine))
        .place(c, Distribution("x->**", machine))
        .distribute([i, j], [io, jo], [ii, ji], machine)
        .communicate([A, B, c], jo)
    )


def ttm(A: Tensor, B: Tensor, C: Tensor, machine: Machine) -> Schedule:
    """Tensor times matrix, `A[i, j, r] = B[i, j, k] * C[k, r]`. Nothing moves."""
    grid_of("ttm", machine, 1)
    return (
        schedule(A[i, j, r], B[i, j, k] * C[k, r])
        .place([A, B], Distribution("xyz->x", machine))
        .place(C, Distribution("xy->*", machine))
        .distribute([i], [io], [ii], machine)
        .communicate([A, B, C], io)
    )


def inner_product(a: Tensor, B: Tensor, C: Tensor, machine: Machine) -> Schedule:
    """`a[()] = B[i, j, k] * C[i, j, k]`. Each point sends one number."""
    grid_of("inner_product", machine, 1)
    return (
        schedule(a[()], B[i, j, k] * C[i, j, k])
        .place(a, Distribution("->0", machine))
        .place([B, C], Distribution("xyz->x", machine))
        .distribute([i], [io], [ii], machine)
        .communicate([a, B, C], io)
    )


def mttkrp(A: Tensor, B: Tensor, C: Tensor, D: Tensor, machine: Machine) -> Schedule:
    """`A[i, r] = B[i, j, k] * C[j, r] * D[k, r]`. B stays, and the matrices move."""
    grid_of("mttkrp", machine, 3)
    return (
        schedule(A[i, r], B[i, j, k] * C[j, r] * D[k, r])
        .place(A, Distribution("ir->i00", machine))
        .place(B, Distribution("ijk->ijk", machine))
        .place(C, Distribution("jr->0j0", machine))
        .place(D, Distribution("kr->00k", machine))
        .precompute(B[i, j, k] * D[k, r])
        .distribute([i, j, k], [io, jo, ko], [ii, ji, ki], machine)
        .communicate([A, B, C, D], ko)
    )
