"""What statements mean, and the errors of machines, distributions and expressions."""

import functools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distal_legate as dl

i, j, k, jo, ji = dl.indices("i j k jo ji")
numbers = np.random.default_rng(0)


@pytest.mark.parametrize("machine", [dl.Machine(1), dl.Machine(3), dl.Machine(8)])
def test_a_term_that_lacks_a_summed_index_is_added_once(machine):
    b, x, c, d = numbers.random((4, 5)), *(numbers.random(n) for n in (5, 4, 4))
    B, X, C, D, y = *map(dl.tensor, (b, x, c, d)), dl.zeros(4)
    for right, expected in [
        (B[i, j] * X[j] + D[i], b @ x + d),
        (C[i] * (B[i, j] + D[i]), c * (b.sum(axis=1) + d)),
        (2 - B[i, j] / 4, 2 - b.sum(axis=1) / 4),
    ]:
        dl.schedule(y[i], right).distribute([j], [jo], [ji], machine).compile()()
        assert_allclose(y.numpy(), expected)


def test_a_sum_over_nothing_leaves_the_other_terms():
    y, d = dl.tensor(np.full(3, np.nan)), np.arange(3.0)
    y[i] = dl.zeros((3, 0))[i, j] + dl.tensor(d)[i]
    assert_array_equal(y.numpy(), d)


def test_the_left_side_is_read_as_it_was():
    a = numbers.random((5, 5))
    A = dl.tensor(a, distribution=dl.Distribution("xy->xy", dl.Machine(2, 2)))
    A[i, j] += A[j, i] - A[i, k] * A[k, j]
    assert_allclose(A.numpy(), a + a.T - a @ a)


def test_an_index_only_on_the_left_broadcasts_and_a_repeated_one_writes_the_diagonal():
    A, v = dl.zeros((3, 3)), dl.tensor([1.0, 2.0, 3.0])
    A[i, j] = v[i]
    A[i, i] = -1
    assert_array_equal(A.numpy(), [[-1, 1, 1], [2, -1, 2], [3, 3, -1]])


def test_scalars_and_conjugates():
    z = numbers.random(6) + 1j * numbers.random(6)
    Z, s = dl.tensor(z), dl.zeros((), complex)
    s[()] = dl.conj(1j * Z[i]) * Z[i]
    Z[i] *= np.float64(2) * s[()]
    assert_allclose(complex(s), -1j * np.vdot(z, z))
    assert_allclose(Z.numpy(), 2 * z * complex(s))


def test_old_values_are_replaced_unless_the_statement_reads_them():
    A, B = dl.tensor(np.full(4, np.nan)), dl.tensor(np.ones(4))
    A[i] = 0 * A[i] + B[i]
    assert np.isnan(A.numpy()).all()
    A[i] = B[i]
    assert_array_equal(A.numpy(), np.ones(4))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint64", "float16", "float32", "complex64"])
def test_a_python_scalar_keeps_the_type_and_integers_wrap(dtype):
    b = np.array([100, 3, 7], dtype)
    A = dl.tensor(b)
    A[i] = 3 * A[i] - dl.tensor(b)[i] * dl.tensor(b[::-1])[i]
    assert_array_equal(A.numpy(), 3 * b - b * b[::-1], strict=True)


@pytest.mark.parametrize(
    ("target", "values"), [("f2", np.float16([300, -300])), ("f4", [1e9 + 1, -1e9])]
)
def test_a_narrow_target_is_rounded_once_however_the_sum_is_cut(target, values):
    x, y, s = dl.tensor(values), dl.tensor(np.abs(values)), dl.tensor(1, target)
    whole = dl.schedule(s[()], s[()] + x[j] * y[j])
    cut = whole.divide(j, jo, ji, 2)
    for schedule in (whole, cut.communicate(x, jo), cut.distribute([jo], dl.Machine(2))):
        s[...] = 1
        schedule.compile()()
        assert s.numpy() == np.dtype(target).type(1 + np.float64(values) @ np.abs(values))


def test_a_long_single_precision_sum_stays_accurate(compiled):
    x = np.broadcast_to(np.float32(0.1), 10**8)
    assert dl.einsum("i->", x) == pytest.approx(1e7, rel=1e-3)


def test_mixed_types_are_computed_in_the_widest():
    b, c = np.float32([1e8, 1, -1e8]), np.int64([1, 1, 1])
    s = dl.zeros((), "float32")
    s[()] = dl.tensor(b)[i] * dl.tensor(c)[i]
    assert s.numpy() == 1


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (
            lambda A, B: B[i, k] * B[k, j],
            ValueError,
            r"Index k has extent 4 in B\[i, k\].* 3 in B\[k, j\]",
        ),
        (lambda A, B: B[i], ValueError, r"B\[i\] has 1 index.*\(3, 4\)"),
        (lambda A, B: B[i, 0], TypeError, r"B\[i, 0\]: 0 is not an index"),
        (lambda A, B: B[i, "j"], TypeError, "'j' is not an index"),
        (lambda A, B: B[i, j] * np.ones(4), TypeError, "not ndarray"),
        (lambda A, B: B, TypeError, "not Tensor"),
        (lambda A, B: 1j * B[i, j], TypeError, "float64, which cannot take the complex128"),
    ],
)
def test_a_bad_statement_names_its_fault_and_writes_nothing(make, error, words):
    A, B = dl.tensor(np.ones((3, 4)), name="A"), dl.zeros((3, 4), name="B")
    with pytest.raises(error, match=words):
        A[i, j] = make(A, B)
    assert_array_equal(A.numpy(), np.ones((3, 4)))


def test_brackets_are_not_multiplied_out_and_their_depth_is_limited():
    x, y = dl.tensor([0.01, -0.01]), dl.zeros(2)
    y[i] = functools.reduce(operator.mul, [x[i] + 1] * 100)
    np.testing.assert_allclose(y.numpy(), np.array([1.01, 0.99]) ** 100)
    with pytest.raises(ValueError, match="nests over 100 brackets"):
        y[i] = functools.reduce(lambda inner, _: (inner + 1) * x[i], range(100), x[i])
    with pytest.raises(ValueError, match="the limit is 65536"):
        functools.reduce(lambda half, _: half + half, range(100), x[i])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("xy", 'no "->"'),
        ("xy->xz", "'z' is not one of the tensor's dimensions 'xy'"),
        ("xx->x*", "'x' names two dimensions"),
        ("xy->xx", "'x' partitions two dimensions"),
        ("x1->x*", "'1' is not a letter"),
        ("xy->x", r"'x' marks 1 machine dimension.*\(2, 3\) has 2"),
        ("xy->x3", "no coordinate 3 in an extent of 3"),
        (["xy->xy", "xy->x"], "1 level.*not 2"),
    ],
)
def test_a_malformed_distribution_names_its_fault(text, words):
    with pytest.raises(ValueError, match=words):
        dl.Distribution(text, dl.Machine(2, 3))


def test_a_distribution_must_fit_its_tensor():
    rows = dl.Distribution("xy->x", dl.Machine(2))
    with pytest.raises(ValueError, match=r"'xy->x'.* names 2 dimension.*T has 3.*\(2, 3, 4\)"):
        dl.zeros((2, 3, 4), distribution=rows, name="T")
    with pytest.raises(TypeError, match="'xy->x' is not one"):
        dl.zeros((2, 3), distribution="xy->x")


@pytest.mark.parametrize(
    ("grid", "error"),
    [((), ValueError), ((2, 0), ValueError), ((2.0,), TypeError), ((2**11, 2**10), ValueError)],
)
def test_a_bad_machine_is_refused(grid, error):
    with pytest.raises(error, match="Machine"):
        dl.Machine(*grid)


@pytest.mark.parametrize(
    ("text", "machine", "expected"),
    [
        ("xy->xy", dl.Machine(2, 2), [[12, 9], [8, 6]]),
        ("xy -> y*", dl.Machine(3, 2), [[15, 15], [15, 15], [5, 5]]),
        ("xy->x1", dl.Machine(4, 2), [[0, 14], [0, 14], [0, 7], [0, 0]]),
        (["xy->x", "xy->x"], dl.Machine(2, each=dl.Machine(2)), [[14, 7], [14, 0]]),
    ],
)
def test_piece_sizes(text, machine, expected):
    T = dl.zeros((5, 7), distribution=dl.Distribution(text, machine))
    assert_array_equal(T.piece_sizes(), expected)
