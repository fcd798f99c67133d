"""A user's Python or Numba function as the leaf."""

import numba
import numpy as np
import pytest

import distal_legate as dl

i, j, k, io, jo, ii, ji = dl.indices("i j k io jo ii ji")
GRID = dl.Machine(2, 3)
CYCLIC = dl.Distribution("xy->xy", GRID, block=1)
SYMMETRIC, ANTI = dl.Symmetric(0, 1), dl.Antisymmetric(0, 1)
X = np.random.default_rng(0).integers(-9, 9, (7, 7)).astype(float)


def distances(out, left, right):
    """Not a product, so no other leaf could give its answer."""
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            for at in range(left.shape[1]):
                out[row, column] += abs(left[row, at] - right[column, at])


@pytest.fixture(scope="module", params=["python", "numba", "numba with a signature"])
def kernel(request):
    if request.param == "python":
        return distances
    signature = ["void(f8[:, ::1], f8[:, :], f8[:, ::1])"] * ("signature" in request.param)
    return numba.njit(*signature, nogil=True)(distances)


@pytest.mark.parametrize(
    ("x", "operand", "target"),
    [
        (X, {}, {}),
        (X, {"distribution": CYCLIC}, {"distribution": CYCLIC}),
        (X + X.T, {"symmetry": SYMMETRIC, "distribution": CYCLIC}, {}),
        (X - X.T, {"symmetry": ANTI}, {"symmetry": SYMMETRIC, "distribution": CYCLIC}),
    ],
    ids=["dense", "cyclic", "symmetric", "antisymmetric"],
)
def test_a_kernel_gets_dense_blocks_of_any_operand(kernel, x, operand, target):
    A, B = dl.tensor(np.ones((7, 7)), **target), dl.tensor(x, **operand)
    tiled = dl.schedule(A[i, j], A[i, j] + B[i, k] * B[j, k])
    tiled = tiled.distribute([i, j], [io, jo], [ii, ji], GRID)
    tiled.substitute([ii, ji, k], kernel).compile()()
    np.testing.assert_array_equal(A.numpy(), 1 + np.abs(x[:, None] - x).sum(axis=2))


def test_a_kernel_in_an_automatic_schedule_is_checked_and_sees_every_index():
    S, R = dl.tensor(X + X.T, symmetry=SYMMETRIC), dl.zeros((7, 7), symmetry=SYMMETRIC)
    A = dl.tensor(X)
    chosen = dl.automatic(dl.schedule(R[i, j], A[i, k] * A[j, k]), dl.Machine(2))
    chosen.substitute(chosen.loops[1:], distances).compile()()
    np.testing.assert_array_equal(R.numpy(), np.abs(X[:, None] - X).sum(axis=2))
    lopsided = chosen.substitute(chosen.loops[1:], lambda out, a, b: np.add(out, a**2 @ b.T, out))
    with pytest.raises(ValueError, match="lacks the symmetry"):
        lopsided.compile()()
    merged = dl.automatic(dl.schedule(R[i, j], S[i, j]), dl.Machine(2))
    with pytest.raises(dl.ScheduleError, match="merged"):
        merged.substitute(merged.loops[1:], distances)


def test_a_sparse_statement_refuses_a_kernel():
    A, B = dl.zeros((7, 7)), dl.tensor(X, format=dl.CSR)
    with pytest.raises(dl.ScheduleError, match="sparse tensor has one leaf"):
        dl.schedule(A[i, j], B[i, k] * B[j, k]).substitute([i, j, k], distances)
