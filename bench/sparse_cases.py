"""The sparse benchmark's inputs, and its six kernels in index notation and in each peer."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

import distal_legate as dl

PATTERNS = ("banded", "uniform", "power-law")
#: Non-zeros in an average row of a matrix, and in an average fibre `[i, j, :]` of a tensor.
ROW, FIBRE = 16, 8
#: Columns of the dense matrices.
RANK = 32
i, j, k, l = dl.indices("i j k l")


def matrix(pattern, shape, nonzeros, seed=0):
    """A CSR matrix with at least that many non-zeros, all positive.

    Under the power law, the share of rows with d non-zeros falls as d^-2.5, and so does that of
    columns. The long rows come first, and the long columns are scattered.
    """
    numbers, (rows, columns) = np.random.default_rng(seed), shape
    if pattern == "banded":
        width, row = -(-nonzeros // rows), np.arange(rows)[:, None]
        first = np.clip(row * columns // rows - width // 2 + seed, 0, columns - width)
        places = (row * columns + first + np.arange(width)).ravel()
    else:
        power, labels = 3 if pattern == "power-law" else 1, numbers.permutation(columns)
        places = np.empty(0, np.int64)
        while len(places) < nonzeros:
            count = nonzeros - len(places) + nonzeros // 100 + 1
            row, column = ((n * numbers.random(count) ** power).astype(np.int64) for n in shape)
            places = np.sort(np.concatenate([places, row * columns + labels[column]]))
            places = places[np.diff(places, prepend=-1) != 0]
    starts = np.searchsorted(places, np.arange(rows + 1) * columns).astype(np.int32)
    values = numbers.random(len(places)) + 0.5
    return csr_array((values, (places % columns).astype(np.int32), starts), shape=shape)


def square(pattern, nonzeros, seed=0):
    return matrix(pattern, (nonzeros // ROW,) * 2, nonzeros, seed)


def with_heavy_row(pattern, nonzeros):
    """Row 0 has half of the non-zeros, and the rest are a diagonal or have the pattern."""
    half = nonzeros // 2
    is_diagonal = pattern == "diagonal"
    rest = (
        eye_array(half, format="csr") if is_diagonal else matrix(pattern, (half // ROW, half), half)
    )
    columns = np.concatenate([np.arange(half, dtype=np.int32), rest.indices])
    starts = np.insert(rest.indptr + half, 0, 0)
    return csr_array((np.concatenate([np.ones(half), rest.data]), columns, starts))


class Fibres(NamedTuple):
    """A cube in the form that suits the peers best: a matrix with a row for each stored fibre."""

    places: csr_array  # has [i, j] where the fibre [i, j, :] is stored
    entries: csr_array

    @classmethod
    def of(cls, pattern, nonzeros):
        places = square(pattern, nonzeros // FIBRE)
        return cls(places, matrix(pattern, (places.nnz, places.shape[0]), nonzeros, seed=1))

    def listed(self):
        """Coordinates, values and shape."""
        places, entries = self.places.tocoo(), self.entries.tocoo()
        coordinates = places.row[entries.row], places.col[entries.row], entries.col
        return coordinates, entries.data, places.shape[:1] * 3

    def tensor(self):
        return dl.from_coordinates(*self.listed(), format=dl.CSF)


def _dense(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def _like(pattern, values):
    return csr_array((np.asarray(values), pattern.indices, pattern.indptr), shape=pattern.shape)


def is_usable(module):
    """MKL's wrapper may be installed and yet not find MKL."""
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True


class Peer:
    """It converts operands at once, and returns calls that do only the arithmetic."""

    def as_numpy(self, a):
        return np.asarray(a)

    def summed(self, terms):
        b, c, d = map(self.sparse, terms)
        return lambda: b + c + d


class SciPy(Peer):
    def sparse(self, b):
        return b

    def as_scipy(self, a):
        return a

    def product(self, b, x):
        b = self.sparse(b)
        return lambda x=x: b @ x

    def scaled_by_rows(self, c, rows):
        """Multiplies its argument by `c[rows]`, in place."""
        blocks = [slice(start, start + 2048) for start in range(0, len(rows), 2048)]

        def scale(t):
            for block in blocks:  # in cache
                t[block] *= c.take(rows[block], axis=0)
            return t

        return scale

    def sampled(self, b, c, d):
        rows, values = b.tocoo().row, np.empty(b.nnz)
        blocks = [slice(start, start + 2048) for start in range(0, b.nnz, 2048)]

        def call():
            for block in blocks:
                left, right = c.take(rows[block], axis=0), d.take(b.indices[block], axis=0)
                np.einsum("ek,ek->e", left, right, out=values[block])
            return np.multiply(values, b.data, out=values)

        return call


class PyData(SciPy):
    def __init__(self):
        import sparse

        self.sparse = sparse.GCXS.from_scipy_sparse

    def as_scipy(self, a):
        return csr_array(a.to_scipy_sparse())

    def sampled(self, b, c, d):
        raise NotImplementedError("it would form the dense product")


class Torch(Peer):
    def __init__(self):
        import torch

        self.torch = torch

    def sparse(self, b):
        parts = map(self.torch.from_numpy, (b.indptr, b.indices, b.data))
        return self.torch.sparse_csr_tensor(*parts, b.shape, check_invariants=False)

    def as_scipy(self, a):
        parts = a.values().numpy(), a.col_indices().numpy(), a.crow_indices().numpy()
        return csr_array(parts, shape=tuple(a.shape))

    def product(self, b, x):
        torch = self.torch
        out = torch.zeros(b.shape[:1] + x.shape[1:], dtype=torch.float64)
        b, multiply = self.sparse(b), torch.addmv if x.ndim == 1 else torch.addmm
        return lambda x=x: multiply(out, b, torch.from_numpy(x), beta=0, out=out).numpy()

    def scaled_by_rows(self, c, rows):
        torch = self.torch
        c, rows = torch.from_numpy(c), torch.from_numpy(rows)
        picked = c[rows]
        return lambda t: (
            torch.from_numpy(t).mul_(torch.index_select(c, 0, rows, out=picked)).numpy()
        )

    def sampled(self, b, c, d):
        torch = self.torch
        b, c, d = self.sparse(b), torch.from_numpy(c), torch.from_numpy(d).T
        out = b.clone()

        def call():
            torch.sparse.sampled_addmm(b, c, d, beta=0, out=out)
            return out.values().mul_(b.values()).numpy()

        return call


class MKL(SciPy):
    def __init__(self):
        from sparse_dot_mkl import dot_product_mkl

        self.multiply = dot_product_mkl

    def product(self, b, x):
        out = np.zeros(b.shape[:1] + x.shape[1:])
        return lambda x=x: self.multiply(b, x, out=out, out_scalar=0.0)

    def summed(self, terms):
        raise NotImplementedError("sparse-dot-mkl has no sum")

    def sampled(self, b, c, d):
        raise NotImplementedError("it would form the dense product")


class GraphBLAS(Peer):
    def __init__(self):
        import graphblas

        self.gb, self.sparse = graphblas, graphblas.io.from_scipy_sparse
        self.as_scipy = graphblas.io.to_scipy_sparse

    def as_numpy(self, a):
        return a.to_dense(0)

    def dense(self, x):
        return (self.gb.Vector if x.ndim == 1 else self.gb.Matrix).from_dense(x)

    def product(self, b, x):
        b, x = self.sparse(b), self.dense(x)
        return lambda x=x: (b @ x).new()

    def summed(self, terms):
        b, c, d = map(self.sparse, terms)
        return lambda: b.ewise_add(c, "plus").new().ewise_add(d, "plus").new()

    def scaled_by_rows(self, c, rows):
        c, rows = self.dense(c), rows.astype(np.uint64)
        return lambda t: t.ewise_mult(c[rows, :].new(), "times").new()

    def sampled(self, b, c, d):
        b, c, d = self.sparse(b), self.dense(c), self.dense(d)
        return lambda: Entries(b.ewise_mult((c @ d.T).new(mask=b.S), "times").new())


class Entries(NamedTuple):
    """A GraphBLAS matrix, whose values are wanted as an array."""

    matrix: object

    def __array__(self, dtype=None, copy=None):
        return self.matrix.to_csr()[2]


#: By the name of the module.
PEERS = {
    "scipy": SciPy,
    "torch": Torch,
    "sparse": PyData,
    "sparse_dot_mkl": MKL,
    "graphblas": GraphBLAS,
}


class Case(NamedTuple):
    #: Gives the target, the left side and the right side, on resident tensors.
    statement: Callable
    #: Takes a peer. Gives its call, and what makes a NumPy or SciPy array of the call's result.
    in_peer: Callable

    def compiled(self):
        """The target, and a call that fills it."""
        target, left, right = self.statement()
        return target, waited(dl.automatic(dl.schedule(left, right)).compile())

    def assigned(self):
        """The same by an assignment, which in one process needs no launch."""
        target, left, right = self.statement()
        return target, waited(lambda: target.__setitem__(left.indices, right))


def waited(kernel):
    def call():
        kernel()
        dl.wait()

    return call


def _csr(b):
    return dl.tensor(b, format=dl.CSR)


def spmv(pattern, nonzeros):
    b = square(pattern, nonzeros)
    x = _dense(b.shape[1])

    def statement():
        y = dl.zeros(b.shape[0])
        return y, y[i], _csr(b)[i, j] * dl.tensor(x)[j]

    return Case(statement, lambda peer: (peer.product(b, x), peer.as_numpy))


def spmm(pattern, nonzeros):
    b = square(pattern, nonzeros)
    c = _dense(b.shape[1], RANK)

    def statement():
        A = dl.zeros((b.shape[0], RANK))
        return A, A[i, k], _csr(b)[i, j] * dl.tensor(c)[j, k]

    return Case(statement, lambda peer: (peer.product(b, c), peer.as_numpy))


def spadd3(pattern, nonzeros):
    terms = [square(pattern, nonzeros, seed) for seed in range(3)]

    def statement():
        A, (B, C, D) = dl.zeros(terms[0].shape, format=dl.CSR), map(_csr, terms)
        return A, A[i, j], B[i, j] + C[i, j] + D[i, j]

    return Case(statement, lambda peer: (peer.summed(terms), peer.as_scipy))


def sddmm(pattern, nonzeros):
    b = square(pattern, nonzeros)
    c, d = (_dense(b.shape[0], RANK, seed=seed) for seed in range(2))

    def statement():
        A = dl.zeros(b.shape, format=dl.CSR)
        return A, A[i, j], _csr(b)[i, j] * dl.tensor(c)[i, k] * dl.tensor(d)[j, k]

    return Case(statement, lambda peer: (peer.sampled(b, c, d), lambda values: _like(b, values)))


def spttv(pattern, nonzeros):
    b = Fibres.of(pattern, nonzeros)
    c = _dense(b.entries.shape[1])

    def statement():
        A = dl.zeros(b.places.shape, format=dl.CSR)
        return A, A[i, j], b.tensor()[i, j, k] * dl.tensor(c)[k]

    def in_peer(peer):
        return peer.product(b.entries, c), lambda values: _like(b.places, peer.as_numpy(values))

    return Case(statement, in_peer)


def spmttkrp(pattern, nonzeros):
    b = Fibres.of(pattern, nonzeros)
    side, count = b.places.shape[0], b.places.nnz
    c, d = (_dense(side, RANK, seed=seed) for seed in range(2))

    def statement():
        A = dl.zeros((side, RANK))
        return A, A[i, l], b.tensor()[i, j, k] * dl.tensor(c)[j, l] * dl.tensor(d)[k, l]

    def in_peer(peer):
        owners = csr_array((np.ones(count), np.arange(count, dtype=np.int32), b.places.indptr))
        over_k, times_c = peer.product(b.entries, d), peer.scaled_by_rows(c, b.places.indices)
        over_j = peer.product(owners, np.empty((count, RANK)))
        return lambda: over_j(times_c(over_k())), peer.as_numpy

    return Case(statement, in_peer)


KERNELS = {
    "SpMV": spmv,
    "SpMM": spmm,
    "SpAdd3": spadd3,
    "SDDMM": sddmm,
    "SpTTV": spttv,
    "SpMTTKRP": spmttkrp,
}
