"""QR on a grid, and the polar decomposition that is made of it, of Cholesky and of products."""

import math
from collections.abc import Iterator

import numpy as np

from distal_legate.leaves.lapack.matrices import UPPER
from distal_legate.linalg.grid import cholesky, householder
from distal_legate.linalg.grid.dealing import Place
from distal_legate.linalg.grid.layout import PLAYERS, Layers
from distal_legate.linalg.grid.site import Site
from distal_legate.linalg.grid.sweeps import SUBSTITUTION, substitute
from distal_legate.linalg.grid.systems import factor_positive
from distal_legate.linalg.grid.workspace import Workspace
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.index import indices
from distal_legate.tensor.tensor import Tensor

i, j, k = indices("i j k")

#: Up to this weight, an iteration's positive matrix is so well conditioned that Cholesky will do.
_MOST_FOR_CHOLESKY = 100


def qr(site: Site, a: Tensor, r: Tensor, q: Tensor | None = None) -> None:
    if is_tall(site, a) and len(r) == a.shape[1]:
        count = site.machine.size
        layers = Layers((len(a), len(r)), r.dtype, (count, 1, 1), -(-len(a) // count))
        work = site.workspace("QR", layers, householder.TREE_BUFFERS)
        results = {"R": r} if q is None else {"R": r, "Q": q}
        work.run_on(a, results, householder.factor_tall, wants_q=q is not None)
        return
    work = _triangularised(site, a, r.dtype, 0 if q is None else q.shape[1])
    work.collect(r, band=UPPER)
    if q is not None:
        _form_q(work, q)


def is_tall(site: Site, a: Tensor) -> bool:
    """Whether each point has more rows than a node of the tree does."""
    return site.grid.block is None and len(a) >= PLAYERS * site.machine.size * a.shape[1]


def orthonormalise(site: Site, a: Tensor, q: Tensor) -> Array:
    """Write the Q of `a`, thin or not, which may replace it. Gives the diagonal of R."""
    work = _triangularised(site, a, q.dtype, q.shape[1])
    diagonal = work.diagonal()
    _form_q(work, q)
    return diagonal


def _triangularised(site: Site, a: Tensor, dtype: DType, columns_of_q: int) -> Workspace:
    sides = max(columns_of_q - a.shape[1], 0)
    layers = site.grid.layers(a.shape, dtype, sides, is_flat=True)
    (work := site.workspace("QR", layers, householder.BUFFERS)).deal(a)
    work.run(householder.triangularise)
    return work


def _form_q(work: Workspace, q: Tensor) -> None:
    if sides := work.layers.sides:
        work.add_identity(1, work.layers.width, work.layers.width, sides)
    work.run(householder.form_q, columns=q.shape[1])
    work.collect(q)


def make_unitary(site: Site, x: Tensor) -> None:
    """Replace a square matrix, of norm at most 1, with the unitary factor of its polar form.

    This is the QR-based dynamically weighted Halley iteration of Nakatsukasa, Bai and Gygi. Its
    steps are the same for every matrix. Singular values below the precision do not reach 1.
    """
    for a, b, c in _weights(float(np.finfo(x.dtype).eps)):
        (_step_by_qr if c > _MOST_FOR_CHOLESKY else _step_by_cholesky)(site, x, a - b / c, b / c, c)


def _weights(epsilon: float) -> Iterator[tuple[float, float, float]]:
    """Each step takes a singular value s to `s * (a + b s^2) / (1 + c s^2)`."""
    least = epsilon
    while 1 - least > 4 * epsilon:
        square = least**2
        gamma = (4 * (1 - square) / square**2) ** (1 / 3)
        root = math.sqrt(1 + gamma)
        a = root + math.sqrt(8 - 4 * gamma + 8 * (2 - square) / (square * root)) / 2
        b = (a - 1) ** 2 / 4
        yield a, b, (c := a + b - 1)
        least *= (a + b * square) / (1 + c * square)


def _step_by_qr(site: Site, x: Tensor, gain: float, kept: float, c: float) -> None:
    """`x = kept * x + gain * x @ inv(I + c adjoint(x) @ x)`, by QR of x above `I / sqrt(c)`."""
    n = len(x)
    layers = site.grid.layers((2 * n, n), x.dtype, is_flat=True)
    (work := site.workspace("QR", layers, householder.BUFFERS)).deal(x)
    work.add_identity(c**-0.5, n, 0, n)
    work.run(householder.triangularise)
    work.run(householder.form_q, columns=n)
    work.collect(top := site.new(x.shape, x.dtype))
    work.collect(bottom := site.new(x.shape, x.dtype), Place(row=n, turn="C"))
    del work
    site.assign(x[i, j], kept * x[i, j] + gain / math.sqrt(c) * top[i, k] * bottom[k, j])


def _step_by_cholesky(site: Site, x: Tensor, gain: float, kept: float, c: float) -> None:
    n, y = len(x), site.new(x.shape, x.dtype)
    site.assign(y[i, j], np.conj(x[k, i]) * x[k, j])
    layers, place = site.grid.layers(x.shape, x.dtype, n), Place(column=n, turn="C")
    (work := site.workspace("Cholesky", layers, (*cholesky.BUFFERS, *SUBSTITUTION))).deal(y)
    work.add_identity(1 / c, 0, 0, n)
    work.deal(x, place)
    factor_positive(work)
    for lower in (True, False):
        work.run(substitute, lower=lower)
    work.collect(y, place)
    del work
    site.assign(x[i, j], kept * x[i, j] + gain / c * y[i, j])
