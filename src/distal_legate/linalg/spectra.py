"""QR, eigenvalues and singular values, and what follows from them."""

import operator
from typing import Any, NamedTuple

import numpy as np

from distal_legate.linalg import calls
from distal_legate.linalg.norms import reduced
from distal_legate.linalg.operands import adjoint, floating, matrices, operand
from distal_legate.linalg.routes import computed
from distal_legate.linalg.truncation import leading_triplets
from distal_legate.notation.machine import Machine


class QRResult(NamedTuple):
    Q: Any
    R: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def qr(
    a: Any, mode: str = "reduced", *, machine: Machine | None = None, block: int | None = None
) -> Any:
    """`Q, R` with `a == Q @ R`, where Q has orthonormal columns and R is upper triangular.

    Args:
        a: A matrix of m x n, or a stack of them.
        mode: "reduced" gives Q min(m, n) columns, and "complete" m. "r" gives R alone, and "raw"
            LAPACK's reflectors.

    Example:
        >>> dl.linalg.qr(dl.tensor([[3.0], [4.0]])).R.numpy()
        array([[-5.]])
    """
    first, *others = computed(calls.qr(a, mode, machine, block))
    if mode == "r":
        return first
    return (first, *others) if mode == "raw" else QRResult(others[0], first)


def eigh(
    a: Any, UPLO: str = "L", *, machine: Machine | None = None, block: int | None = None
) -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    Only the triangle that `UPLO` names is read. Infinity or NaN there raises `LinAlgError`.

    Example:
        >>> dl.linalg.eigh(dl.tensor([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.numpy()
        array([1., 3.])
    """
    return EighResult(*computed(calls.eigh(a, UPLO, machine, block)))


def eigvalsh(
    a: Any, UPLO: str = "L", *, machine: Machine | None = None, block: int | None = None
) -> Any:
    """The eigenvalues of `eigh`, without the vectors.

    Example:
        >>> dl.linalg.eigvalsh(dl.tensor([[4.0, 0.0], [0.0, 1.0]])).numpy()
        array([1., 4.])
    """
    return computed(calls.eigvalsh(a, UPLO, machine, block))[0]


def eig(a: Any) -> EigResult:
    """The eigenvalues and eigenvectors of any square matrix. Both are complex.

    There is no method for a grid, so each matrix must fit on one point.

    Example:
        >>> dl.linalg.eig(dl.tensor([[4.0, 0.0], [0.0, 1.0]])).eigenvalues.numpy()
        array([4.+0.j, 1.+0.j])
    """
    return EigResult(*computed(calls.eig(a)))


def eigvals(a: Any) -> Any:
    """The eigenvalues of `eig`, without the vectors.

    Example:
        >>> dl.linalg.eigvals(dl.tensor([[4.0, 0.0], [0.0, 1.0]])).numpy()
        array([4.+0.j, 1.+0.j])
    """
    call = calls.eig(a)
    return computed(call._replace(results=call.results[:1]))[0]


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    rank: int | None = None,
    rtol: float | None = None,
    machine: Machine | None = None,
    block: int | None = None,
) -> Any:
    """The singular value decomposition: `U, S, Vh` with `a == U * S @ Vh`, where S descends.

    Args:
        a: A matrix of m x n, or a stack of them. Infinity or NaN in it raises `LinAlgError`.
        full_matrices: Whether U and Vh are square. Otherwise they have min(m, n) vectors.
        compute_uv: Without it, the result is S alone.
        hermitian: It has no effect, and the whole matrix is read.
        rank: Keep only this many of the largest values, and their vectors.
        rtol: With `rank`, a bound on `norm(a @ v - s * u) / S[0]` for each value that is kept. The
            default is `max(m, n)` times the precision, as for the whole decomposition.

    Example:
        >>> dl.linalg.svd(dl.tensor(np.diag([1.0, 3.0, 2.0])), rank=2).S.numpy()
        array([3., 2.])
    """
    call = calls.svd(a, full_matrices and rank is None, compute_uv, machine, block)
    if rank is None:
        if rtol is not None:
            raise ValueError("rtol is the accuracy of a truncated SVD, and needs a rank.")
        values, *vectors = computed(call)
    else:
        if (rank := operator.index(rank)) < 0:
            raise ValueError(f"rank must be 0 or more, not {rank}.")
        if rtol is not None and not rtol >= 0:
            raise ValueError(f"rtol must be 0 or more, not {rtol!r}.")
        values, *vectors = leading_triplets(call, rank, float(rtol or 0))
    return SVDResult(vectors[0], values, vectors[1]) if compute_uv else values


def svdvals(x: Any, /, *, machine: Machine | None = None, block: int | None = None) -> Any:
    """The singular values of `svd`, without the vectors.

    Example:
        >>> dl.linalg.svdvals(dl.tensor([[4.0, 0.0], [0.0, 1.0]])).numpy()
        array([4., 1.])
    """
    return computed(calls.svdvals(x, machine, block))[0]


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero.

    `rcond` is another name for `rtol`, whose default is `max(m, n)` times the precision.

    Example:
        >>> dl.linalg.pinv(dl.ones((4, 1))).numpy()
        array([[0.25, 0.25, 0.25, 0.25]])
    """
    if rcond is not None and rtol is not None:
        raise ValueError("rcond and rtol are one setting. Give one of them.")
    u, values, vh = svd(a := matrices(a), full_matrices=False)
    is_kept = values > _threshold(a, values, rtol if rcond is None else rcond)
    return adjoint(vh) / np.where(is_kept, values, np.inf)[..., None, :] @ adjoint(u)


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """How many singular values are above `tol`, or above `rtol` times the largest.

    The default is an `rtol` of `max(m, n)` times the precision.

    Example:
        >>> int(dl.linalg.matrix_rank(dl.ones((3, 3))))
        1
    """
    if tol is not None and rtol is not None:
        raise ValueError("tol and rtol cannot both be given.")
    if (A := operand(A)).ndim < 2:
        return int((A != 0).any())
    values = svdvals(A)
    least = _threshold(A, values, rtol) if tol is None else operand(tol)[..., None]
    return reduced(values > least, "sum", (-1,))


def lstsq(
    a: Any,
    b: Any,
    rcond: float | None = None,
    *,
    machine: Machine | None = None,
    block: int | None = None,
) -> tuple[Any, Any, Any, Any]:
    """The shortest x that minimises `norm(b - a @ x)`, as `numpy.linalg.lstsq` gives it.

    Returns:
        x, the sums of the squared residuals, the rank as a NumPy integer, and the singular values.
        There are no sums unless `a` is tall and has full rank.

    Example:
        >>> dl.linalg.lstsq(dl.ones((2, 1)), dl.tensor([1.0, 3.0]))[0].numpy()
        array([2.])
    """
    call = calls.lstsq(a, b, rcond, machine, block)
    (a, b), (m, n) = call.operands, call.given[0][0]
    if a.size and b.size:
        x, rank, values = computed(call)
    else:
        x, rank, values = pinv(a, call.options[0]) @ b, matrix_rank(a), svdvals(a)
    if (rank := np.int32(int(rank))) < n or m <= n:
        return x, values[:0].copy(), rank, values
    squares = abs(b - a @ x) ** 2
    return x, reduced(squares if b.ndim == 2 else squares[:, None], "sum", (0,)), rank, values


def _threshold(a: Any, values: Any, rtol: Any) -> Any:
    if rtol is None:
        return values[..., :1] * float(max(a.shape[-2:]) * np.finfo(floating(a.dtype)).eps)
    return values[..., :1] * operand(rtol)[..., None]
