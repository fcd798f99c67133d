"""`eigh` and the SVD on a grid, by Nakatsukasa and Higham's spectral divide and conquer.

The polar factor of a shifted Hermitian matrix gives the projector on the eigenvalues below the
shift. A basis of that splits the matrix in two, and so on until the parts fit on a point.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from distal_legate.linalg import errors
from distal_legate.linalg.grid.orthogonal import is_tall, make_unitary, orthonormalise, qr
from distal_legate.linalg.grid.site import Site
from distal_legate.linalg.operands import real_type
from distal_legate.linalg.point import methods as on_point
from distal_legate.notation.dtypes import Array, DType
from distal_legate.notation.index import indices
from distal_legate.tensor.base import holding
from distal_legate.tensor.tensor import Tensor

i, j, k = indices("i j k")

#: Shifts from the mean eigenvalue, in the norm over the order. The spectrum reaches past 1 and -1.
_SHIFTS = (0.2718, -0.4142, 0.6180, -0.7854)
#: LAPACK's flops over the cube of the order, for `eigh` and for the SVD.
_EIGH_FLOPS, _SVD_FLOPS = 9, 21


def eigh(site: Site, upper: bool, a: Tensor, values: Tensor, vectors: Tensor | None = None) -> None:
    a, places = site.dense(a), holding(np.arange(len(a)))
    dtype = np.result_type(values.dtype, np.complex64) if a.dtype.kind == "c" else values.dtype
    is_read = places[i] < places[j] if upper else places[i] > places[j]
    other = np.where(places[i] == places[j], a[i, j].real, np.conj(a[j, i]))
    site.assign((own := site.new(a.shape, dtype))[i, j], np.where(is_read, a[i, j], other))
    scale = _largest(site, own)
    site.assign(own[i, j], own[i, j] / scale)
    parts = [(0, 0.0, own)]
    del a, own, other
    site.write(values, scale * _divide(site, parts, vectors))


def _divide(site: Site, parts: list[tuple[int, float, Tensor]], vectors: Tensor | None) -> Array:
    """The eigenvalues. A part is the number of its first, a shift, and a Hermitian matrix."""
    (n, _), dtype, whole = parts[0][2].shape, parts[0][2].dtype, parts[0][2].nbytes
    size, values = site.read(parts[0][2].norm, 1.0), np.empty(n)
    noise = float(size * np.finfo(dtype).eps) * (4 + math.sqrt(n)) * 1.5
    while parts:
        start, shift, a = parts.pop()
        own, basis = slice(start, start + len(a)), None
        if site.fits_a_point(a.nbytes, whole):
            results = [Tensor((len(a),), real_type(dtype))]
            results += [] if vectors is None else [basis := site.new(a.shape, dtype)]
            site.on_point(partial(on_point.eigh, False), a, results, _EIGH_FLOPS * len(a) ** 3)
            values[own] = shift + site.read(results[0].numpy, np.zeros(1)).astype(float)
            del results
        else:
            mean = _trace(site, a, 0) / len(a)
            site.assign(a[i, i], a[i, i] - mean)
            if (spread := float(site.read(a.norm, 1.0))) <= noise:
                values[own] = shift + mean
            else:
                basis, low, high = _split(site, a, spread, noise)
                parts += (start + len(low), shift + mean, high), (start, shift + mean, low)
                del low, high
        if vectors is not None:
            _turn(site, vectors, own, a, basis)
        del a, basis
    return np.sort(values)  # only rounding can have put neighbouring parts out of order


def _split(site: Site, a: Tensor, spread: float, noise: float) -> tuple[Tensor, Tensor, Tensor]:
    """Of a matrix whose trace is zero: a basis in which it has two blocks, and those blocks."""
    n, dtype = len(a), a.dtype
    for attempt, shift in enumerate(_SHIFTS):
        x = site.new(a.shape, dtype)
        site.assign(x[i, j], a[i, j] / (2 * spread))
        site.assign(x[i, i], x[i, i] - shift / (2 * n))
        make_unitary(site, x)
        if not 0 < (count := round((n - _trace(site, x, 0)) / 2)) < n:
            continue
        # Twice the projector, on random vectors. A second pass makes up for their condition.
        site.assign(x[i, i], x[i, i] - 1)
        guess, image = _centred(site, (n, count), dtype, attempt), site.new((n, count), dtype)
        for basis in (guess, site.new(a.shape, dtype)):
            site.assign(image[i, j], x[i, k] * guess[k, j])
            orthonormalise(site, image, basis)
        del guess, image
        site.assign(x[i, j], a[i, k] * basis[k, j])
        turned = _product(site, basis, x, is_adjoint=True)
        if site.read(turned[count:, :count].norm, 0) <= noise * (1 + attempt):
            del x
            halves = (turned[:count, :count], turned[count:, count:])
            return basis, _hermitian(site, halves[0]), _hermitian(site, halves[1])
    raise errors.not_converged("The eigenvalues")


def _turn(site: Site, vectors: Tensor, own: slice, a: Tensor, basis: Tensor | None) -> None:
    """Multiply these columns by a basis. The whole's is their first, and None is the identity."""
    if len(a) < len(vectors):
        if basis is not None:
            site.assign(vectors[:, own][i, j], _product(site, vectors[:, own], basis)[i, j])
    elif basis is None:
        site.assign(vectors[i, i], 1)
    else:
        site.assign(vectors[i, j], basis[i, j])


def svd(
    site: Site, a: Tensor, values: Tensor, u: Tensor | None = None, vh: Tensor | None = None
) -> None:
    a = site.dense(a)
    dtype = np.result_type(values.dtype, np.complex64) if a.dtype.kind == "c" else values.dtype
    if a.shape[0] == a.shape[1]:
        _square_svd(site, a, dtype, values, u, vh)
    elif a.shape[0] > a.shape[1]:
        _tall_svd(site, a, dtype, values, u, vh)
    else:
        _tall_svd(site, a.T, dtype, values, vh if vh is None else vh.T, u if u is None else u.T)


def _tall_svd(site: Site, a: Tensor, dtype: DType, values: Tensor, u: Any, vh: Any) -> None:
    n = a.shape[1]
    q = None if u is None else site.new(u.shape, dtype, in_rows=is_tall(site, a))
    qr(site, a, r := site.new((n if u is None else u.shape[1], n), dtype), q)
    vectors = [] if q is None else [site.new((n, n), dtype), site.new((n, n), dtype)]
    if site.fits_a_point(n * n * dtype.itemsize, a.size * dtype.itemsize):
        site.on_point(on_point.svd, r[:n], [values, *vectors], _SVD_FLOPS * n**3)
    else:
        _square_svd(site, r[:n], dtype, values, *vectors)
    if q is not None:
        site.assign(vh[i, j], vectors[1][i, j])
        site.assign(u[:, :n][i, j], q[:, :n][i, k] * vectors[0][k, j])
        if u.shape[1] > n:
            site.assign(u[:, n:][i, j], q[:, n:][i, j])


def _square_svd(
    site: Site, a: Tensor, dtype: DType, values: Tensor, u: Any = None, vh: Any = None
) -> None:
    """From the polar form `a = X @ H`, and the eigenvectors of H."""
    site.assign((own := site.new(a.shape, dtype))[i, j], a[i, j])
    site.assign(own[i, j], own[i, j] / (scale := _largest(site, own)))
    # QR without pivoting keeps the iteration stable only if no column is special.
    orthonormalise(site, mixing := _centred(site, a.shape, dtype, 0), mixing)
    x, size = _product(site, own, mixing), float(site.read(own.norm, 1.0)) or 1
    site.assign(x[i, j], x[i, j] / size)
    make_unitary(site, x)
    x = _product(site, x, own, is_adjoint=True)
    # The negative of H has its eigenvalues in the order of the singular values.
    parts = [(0, 0.0, _hermitian(site, _product(site, mixing, x), -1))]
    del mixing, x
    v = None if u is None else site.new(a.shape, dtype)
    site.write(values, scale * np.maximum(-_divide(site, parts, v), 0) + 0.0)
    if v is not None:
        # X is not unitary if the matrix is singular, but QR gives a whole basis.
        signs = np.where(orthonormalise(site, _product(site, own, v), u).real < 0, -1, 1)
        site.assign(vh[i, j], holding(signs.astype(values.dtype))[i] * np.conj(v[j, i]))


def lstsq(
    site: Site, share: float, a: Tensor, b: Tensor, x: Tensor, rank: Tensor, values: Tensor
) -> None:
    (m, n), count, dtype, b = a.shape, len(values), x.dtype, site.dense(b)
    if a.dtype.kind != dtype.kind:
        site.assign((own := site.new(a.shape, dtype))[i, j], site.dense(a)[i, j])
        a = own
    u, vh = site.new((m, count), dtype, in_rows=is_tall(site, a)), site.new((count, n), dtype)
    svd(site, a, values, u, vh)
    found = site.read(values.numpy, np.ones(count, values.dtype))
    site.write(rank, np.count_nonzero(is_kept := found > share * found[0]))
    b, x = (one if one.ndim == 2 else one[:, None] for one in (b, x))
    y = _product(site, u, b, is_adjoint=True)
    site.assign(y[i, j], y[i, j] * holding(1 / np.where(is_kept, found, np.inf))[i])
    site.assign(x[i, j], np.conj(vh[k, i]) * y[k, j])


def _product(site: Site, a: Tensor, b: Tensor, *, is_adjoint: bool = False) -> Tensor:
    out = site.new((a.shape[is_adjoint], b.shape[1]), a.dtype)
    site.assign(out[i, j], (np.conj(a[k, i]) if is_adjoint else a[i, k]) * b[k, j])
    return out


def _hermitian(site: Site, a: Tensor, sign: int = 1) -> Tensor:
    site.assign((out := site.new(a.shape, a.dtype))[i, j], sign / 2 * (a[i, j] + np.conj(a[j, i])))
    return out


def _centred(site: Site, shape: Any, dtype: DType, seed: int) -> Tensor:
    """Random values around 0."""
    values = site.random(shape, dtype, seed)
    site.assign(values[i, j], values[i, j] - (0.5 + 0.5j if dtype.kind == "c" else 0.5))
    return values


def _largest(site: Site, a: Tensor) -> float:
    """What to divide a matrix by. It raises unless that is finite."""
    if not math.isfinite(largest := site.read(partial(a.norm, math.inf), 1.0)):
        raise errors.not_finite()
    return float(largest) or 1.0


def _trace(site: Site, a: Tensor, usually: float) -> float:
    site.assign((total := Tensor((), a.dtype))[()], a[i, i])
    return complex(site.read(total.item, usually)).real
