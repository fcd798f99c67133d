"""Cholesky, LU and solves on a grid. A function takes a site, options, operands and its results."""

import numpy as np
from numpy.linalg import LinAlgError

from distal_legate.leaves.lapack.matrices import LOWER, UPPER
from distal_legate.linalg import errors
from distal_legate.linalg.grid import cholesky as positive
from distal_legate.linalg.grid import elimination
from distal_legate.linalg.grid.dealing import Place
from distal_legate.linalg.grid.site import Site
from distal_legate.linalg.grid.sweeps import SUBSTITUTION, substitute
from distal_legate.linalg.grid.workspace import Workspace
from distal_legate.linalg.point.methods import order_of
from distal_legate.notation.dtypes import DType
from distal_legate.storage.boxes import Ints
from distal_legate.tensor.tensor import Tensor


def cholesky(site: Site, upper: bool, a: Tensor, factor: Tensor) -> None:
    work = site.workspace("Cholesky", site.grid.layers(a.shape, factor.dtype), positive.BUFFERS)
    work.deal(a, Place(turn="C" if upper else "N"), LOWER)
    factor_positive(work, keeps_adjoint=upper)
    work.collect(factor, band=UPPER if upper else LOWER)


def factor_positive(work: Workspace, *, keeps_adjoint: bool = True) -> None:
    work.run(positive.factor_positive, keeps_adjoint=keeps_adjoint)
    if not (is_finite := np.isfinite(work.diagonal())).all():
        raise errors.not_positive(int(is_finite.argmin()))


def lu(
    site: Site, a: Tensor, order: Tensor, lower: Tensor, upper: Tensor, *, pivots: bool = True
) -> None:
    work = _dealt(site, "LU", elimination.BUFFERS, a, 0, lower.dtype)
    site.write(order, _eliminate(work, pivots))
    work.collect(lower, band=LOWER, unit=True)
    work.collect(upper, band=UPPER)


def lu_factor(site: Site, a: Tensor, factors: Tensor, swaps: Tensor) -> None:
    work = _dealt(site, "LU", elimination.BUFFERS, a, 0, factors.dtype)
    order = _eliminate(work, True)
    site.write(swaps, exchanges := _swaps_of(order, len(swaps)))
    # The rows that are no pivots go where LAPACK's exchanges would leave them.
    is_tall = len(order) > len(swaps)
    rows = np.argsort(order)[order_of(exchanges, len(order))] if is_tall else None
    work.collect(factors, Place(rows=rows))


def solve(site: Site, a: Tensor, b: Tensor, x: Tensor, *, pivots: bool = True) -> None:
    """b rides along as further columns, so elimination leaves only the back substitution to do."""
    work = _dealt(site, "LU", elimination.BUFFERS, a, b.size // len(a), x.dtype)
    work.deal(b, Place(column=len(a)))
    _solve(work, pivots, x)


def inv(site: Site, a: Tensor, inverse: Tensor) -> None:
    work = _dealt(site, "LU", elimination.BUFFERS, a, len(a), inverse.dtype)
    work.add_identity(1, 0, len(a), len(a))
    _solve(work, True, inverse)


def det(site: Site, a: Tensor, first: Tensor, logarithm: Tensor | None = None) -> None:
    work = _dealt(site, "LU", elimination.BUFFERS, a, 0, first.dtype)
    is_swapped = _swaps_of(_eliminate(work, True), len(a)) != np.arange(len(a))
    diagonal = work.diagonal().astype(np.result_type(first.dtype, float))
    with np.errstate(all="ignore"):
        sign = np.sign(np.where(is_swapped, -diagonal, diagonal)).prod()
        size = np.log(abs(diagonal)).sum()
        site.write(
            first, (sign if logarithm is not None else sign * np.exp(size)).astype(first.dtype)
        )
    if logarithm is not None:
        site.write(logarithm, size)


def lu_solve(site: Site, trans: str, factors: Tensor, swaps: Tensor, b: Tensor, x: Tensor) -> None:
    n = len(factors)
    errors.check_swaps(exchanges := site.read(swaps.numpy, np.arange(n)))
    work = _dealt(site, "solve", SUBSTITUTION, factors, b.size // n, x.dtype, trans)
    as_given, as_factored = (
        Place(column=n),
        Place(column=n, rows=np.argsort(order_of(exchanges, n))),
    )
    work.deal(b, as_factored if trans == "N" else as_given)
    for lower in (True, False):
        work.run(substitute, lower=lower, unit=lower == (trans == "N"))
    errors.check_pivots(work.diagonal())
    work.collect(x, as_given if trans == "N" else as_factored)


def solve_triangular(
    site: Site, lower: bool, unit: bool, trans: str, a: Tensor, b: Tensor, x: Tensor
) -> None:
    work = _dealt(site, "solve", SUBSTITUTION, a, b.size // len(a), x.dtype, trans)
    work.deal(b, place := Place(column=len(a)))
    work.run(substitute, lower=lower == (trans == "N"), unit=unit)
    if not unit:
        errors.check_pivots(work.diagonal())
    work.collect(x, place)


def _dealt(
    site: Site,
    title: str,
    kinds: tuple[str, ...],
    a: Tensor,
    sides: int,
    dtype: DType,
    turn: str = "N",
) -> Workspace:
    work = site.workspace(title, site.grid.layers(a.shape, dtype, sides), kinds)
    work.deal(a, Place(turn=turn))
    return work


def _eliminate(work: Workspace, pivots: bool) -> Ints:
    """Gives the order of the rows."""
    order = work.notes["order"] = np.arange(height := work.layers.shape[0])
    work.run(elimination.eliminate, pivots=pivots)
    if not pivots and len(zeros := np.flatnonzero(work.diagonal()[: height - 1] == 0)):
        raise LinAlgError(
            f'The pivot in column {zeros[0]} is zero. pivot="tournament" looks for another.'
        )
    return order


def _solve(work: Workspace, pivots: bool, x: Tensor) -> None:
    _eliminate(work, pivots)
    errors.check_pivots(work.diagonal())
    work.run(substitute, lower=False)
    work.collect(x, Place(column=work.layers.width))


def _swaps_of(order: Ints, count: int) -> Ints:
    """LAPACK's exchanges that bring these rows to the first `count` places."""
    rows, places, swaps = list(range(len(order))), list(range(len(order))), []
    for place, row in enumerate(order[:count].tolist()):
        swaps.append(other := places[row])
        rows[other] = rows[place]
        places[rows[other]] = other
    return np.array(swaps, np.int64)
