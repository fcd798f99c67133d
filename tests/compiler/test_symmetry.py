"""Packed tensors."""

import copy
import pickle
import random

import numpy as np
import pytest
import scipy.sparse
from programs import needs_ranks, on_ranks
from symmetric_cases import check_statement, check_ufunc, with_symmetry

import distal_legate as dl
from distal_legate.compiler.automatic.scheduler import automatic
from distal_legate.leaves.packed import workshop

a, b, c, d, i, j, k, l = dl.indices("a b c d i j k l")
SYMMETRIC, ANTI = [dl.Symmetric(0, 1)], [dl.Antisymmetric(0, 1)]
PAIRS = [dl.Antisymmetric(0, 1), dl.Antisymmetric(2, 3)]


def made(shape, groups, seed=0, **keywords):
    values = with_symmetry(np.random.default_rng(seed).standard_normal(shape), groups)
    return values, dl.tensor(values, symmetry=groups, **keywords)


def flops(left, right):
    return automatic(dl.schedule(left, right)).cost().flops


@pytest.mark.parametrize("seed", range(32))
def test_random_statements_equal_numpy(seed):
    check_statement(random.Random(seed), by_hand=seed % 2, most_calls=12)


@pytest.mark.parametrize("seed", range(12))
def test_random_ufuncs_equal_numpy(seed):
    check_ufunc(random.Random(seed))


@pytest.mark.parametrize("seed", range(40, 48))
def test_random_statements_in_many_blocks(seed, monkeypatch):
    monkeypatch.setattr(workshop, "BLOCK_BYTES", 512)
    monkeypatch.setattr(workshop, "REUSED_BLOCK_BYTES", 512)
    monkeypatch.setattr(workshop, "SMALLEST_BLOCK", 8)
    monkeypatch.setattr(workshop, "NARROWEST_BLOCK", 2)
    check_statement(random.Random(seed), by_hand=seed % 2, most_calls=4)


@pytest.mark.parametrize(
    ("dtype", "grid"), [("f8", (3, 2)), ("f4", (2, 5)), ("c16", (4, 3)), ("i8", (53, 1))]
)
@pytest.mark.parametrize("group", [dl.Symmetric(0, 1), dl.Antisymmetric(0, 1)])
def test_a_packed_matrix_times_a_vector_in_any_box(group, dtype, grid):
    numbers, (i, j, io, jo, ii, ji) = np.random.default_rng(0), dl.indices("i j io jo ii ji")
    a = numbers.integers(-5, 5, (157, 157)).astype(dtype) * (2 + 1j if dtype == "c16" else 1)
    a, v = a + group.sign * a.T, a[0] * (1j if dtype == "c16" else 1)
    S, x, y = dl.tensor(a, symmetry=group), dl.tensor(v), dl.zeros(157, dtype)
    y[i] = S[i, j] * x[j]
    np.testing.assert_array_equal(y.numpy(), a @ v)
    tiled = dl.schedule(y[i], y[i] + 2 * x[j] * S[j, i])
    tiled.distribute([i, j], [io, jo], [ii, ji], dl.Machine(*grid)).compile()()
    np.testing.assert_array_equal(y.numpy(), a @ v + 2 * v @ a)


@needs_ranks
@pytest.mark.slow
def test_on_four_ranks():
    program = """
        import random
        import numpy as np
        from symmetric_cases import check_statement, with_symmetry
        import distal_legate as dl

        for seed in range(6):
            check_statement(random.Random(seed), by_hand=seed % 2, most_calls=4)
        machine, x = dl.Machine(2, 3), np.arange(49.0).reshape(7, 7)
        home = dl.Distribution("xy->xy", machine, block=1)
        X = dl.tensor(x, distribution=home)
        S = dl.tensor(x + x.T, distribution=home, symmetry=dl.Symmetric(0, 1))
        R = dl.zeros((7, 7), distribution=home)
        dl.algorithms.summa(R, S, X, machine).compile()()
        assert (R.numpy() == (x + x.T) @ x).all()
        print("checked")
    """
    output = on_ranks(4, program, timeout=300)
    assert output.stdout.count("checked") == 4
    assert not output.stderr


@pytest.mark.parametrize(
    ("shape", "groups", "texts", "most"),
    [
        ((96,) * 4, PAIRS, ("abcd->ab", "abcd->ac", "abcd->abd"), 0.25),
        ((300,) * 3, [dl.Symmetric(0, 1, 2)], ("abc->ab", "abc->ca", "abc->abc"), 0.17),
    ],
)
def test_packed_pieces_are_small_and_even(shape, groups, texts, most):
    for text, grid in zip(texts, ((2, 2), (2, 3), (3, 1, 2)), strict=True):
        home = dl.Distribution(text, dl.Machine(*grid), block=1)
        T = dl.zeros(shape, distribution=home, symmetry=groups)
        pieces = T.piece_sizes()
        assert T.nbytes == 8 * T.nnz == 8 * pieces.sum() <= most * 8 * T.size
        assert pieces.max() <= 1.05 * pieces.mean()


def test_the_ladder_takes_an_eighth_of_the_flops():
    V, T, R = (dl.zeros((96, 96, n, n), symmetry=PAIRS) for n in (96, 32, 32))
    ladder, dense = (R[a, b, i, j], V[a, b, c, d] * T[c, d, i, j]), 2 * 96**4 * 32**2
    by_hand = dl.schedule(*ladder).distribute([a], *dl.indices("ao ai"), dl.Machine(4))
    assert flops(*ladder) == by_hand.cost().flops == 2 * 4560**2 * 496 < dense / 8


def test_a_triangle_is_shared_out_evenly():
    S, X = dl.zeros((1000, 1000), symmetry=SYMMETRIC), dl.zeros((1000, 10))
    cost = automatic(dl.schedule(S[i, j], X[i, k] * X[j, k]), dl.Machine(8)).cost()
    assert cost.flops == 2 * 10 * S.nnz
    assert cost.peak_flops < 1.05 * cost.flops / 8


def test_what_is_proven_is_computed_once():
    S, A = (dl.zeros((20, 20), symmetry=groups) for groups in (SYMMETRIC, ANTI))
    X, Y, M = dl.zeros((20, 20)), dl.zeros((20, 20)), dl.zeros((20, 20), symmetry=SYMMETRIC)
    Z = dl.zeros((20, 20), "c16")

    def is_proven(left, right):
        return not dl.schedule(left, right).nest.statement.unproven

    assert is_proven(S[i, j], X[i, k] * M[k, l] * X[j, l] + 1)
    assert is_proven(S[i, j], A[i, k] * A[k, j])
    assert is_proven(A[i, j], X[i, k] * Y[j, k] - Y[i, l] * X[j, l])
    assert not is_proven(S[i, j], X[i, k] * Y[j, k])
    assert not is_proven(S[i, j], X[i, k] * A[k, l] * X[j, l])
    assert not is_proven(A[i, j], A[i, j] + 1)
    assert not is_proven(
        dl.zeros((20, 20), "c16", symmetry=SYMMETRIC)[i, j], Z[i, k] * Z[j, k].conj()
    )


def test_products_that_take_many_blocks(monkeypatch):
    monkeypatch.setattr(workshop, "BLOCK_BYTES", 1 << 17)
    monkeypatch.setattr(workshop, "REUSED_BLOCK_BYTES", 1 << 17)
    (m, M), (x, X) = made((300, 300), SYMMETRIC), made((300, 300), [])
    S = dl.zeros((300, 300), symmetry=SYMMETRIC)
    S[i, j] = X[i, k] * M[k, l] * X[j, l]
    S[i, j] += X[i, k] * X[j, k]
    np.testing.assert_allclose(S.numpy(), x @ m @ x.T + x @ x.T, atol=1e-9)
    np.testing.assert_allclose((M @ X).numpy(), m @ x, atol=1e-10)
    np.testing.assert_allclose(float(dl.einsum("ij,ij", M, M)), (m * m).sum())


def test_an_unproven_assignment_is_checked():
    (s, S), (x, X), Y = made((6, 6), SYMMETRIC), made((6, 6), []), dl.zeros((6, 6))
    for wrong in (x, x + x.T + 1e-8 * x, np.where(x > 1, np.nan, s)):
        Y[...] = wrong
        for source in (Y, wrong):
            with pytest.raises(ValueError, match=r"lacks the symmetry Symmetric\(0, 1\)"):
                S[...] = source
    np.testing.assert_array_equal(S.numpy(), s)
    Y[...] = x * (1 + 1e-14 * s)
    S[i, j] += X[i, k] * Y[j, k]
    np.testing.assert_allclose(S.numpy(), s + x @ x.T)


def test_an_antisymmetric_diagonal_must_be_zero():
    x, A = made((4, 4), ANTI)
    for source in (x + np.eye(4), dl.tensor(x + np.eye(4)), 1):
        with pytest.raises(ValueError, match="lacks the symmetry"):
            A[...] = source
    with pytest.raises(ValueError, match="lacks the symmetry"):
        A[i, i] = 1
    np.testing.assert_array_equal(A.numpy(), x)


def test_a_kernel_of_the_users_own_is_not_trusted():
    (s, S), R = made((5, 5), SYMMETRIC), dl.zeros((5, 5), symmetry=SYMMETRIC)
    copying = dl.schedule(R[i, j], S[i, j])
    copying.substitute([i, j], lambda out, x: np.add(out, x, out)).compile()()
    with pytest.raises(ValueError, match="lacks the symmetry"):
        copying.substitute([i, j], lambda out, x: np.add(out, np.tril(x), out)).compile()()
    np.testing.assert_array_equal(R.numpy(), s)


@pytest.mark.parametrize("dtype", ["bool", "i1", "i2", "u2", "f2", "f4", "c8", "c16"])
def test_every_type_is_packed(dtype):
    groups = SYMMETRIC if dtype in ("bool", "u2") else ANTI
    x = with_symmetry(np.arange(25).reshape(5, 5) % 3, groups)
    x = (x * (1 + 2j) if dtype[0] == "c" else x).astype(dtype)
    T = dl.tensor(x, symmetry=groups)
    for same in (T, copy.copy(T), pickle.loads(pickle.dumps(T)), dl.tensor(T), T.T.T):
        assert same.symmetry == tuple(groups)
        np.testing.assert_array_equal(same.numpy(), x, strict=True)
    np.testing.assert_array_equal(dl.einsum("ij,ij->", T, T).numpy(), np.einsum("ij,ij->", x, x))


def test_results_keep_the_symmetry_that_they_are_sure_of():
    (s, S), (x, A) = made((5, 5), SYMMETRIC), made((5, 5), ANTI)
    for function, groups in (
        (lambda s, x: np.exp(s) + 1, SYMMETRIC),
        (lambda s, x: x * x - s, SYMMETRIC),
        (lambda s, x: (2 * x - x.T) / 3 * s, ANTI),
        (lambda s, x: np.einsum("ij,kl,kl->ji", x, s, s), ANTI),
        (lambda s, x: s + x, []),
        (lambda s, x: np.maximum(x, -x), []),
        (lambda s, x: s * np.arange(5), []),
        (lambda s, x: s @ x, []),
    ):
        result = function(S, A)
        assert result.symmetry == tuple(groups)
        np.testing.assert_allclose(result.numpy(), function(s, x), atol=1e-12)
    A /= 2
    np.sin(A, out=A)
    with pytest.raises(ValueError, match="lacks the symmetry"):
        np.abs(A, out=A)
    np.testing.assert_allclose(A.numpy(), np.sin(x / 2))


def test_projections():
    x = np.arange(81).reshape(3, 3, 3, 3) ** 2 % 17
    whole = dl.symmetrize(x[0])
    assert whole.symmetry == (dl.Symmetric(0, 1, 2),)
    np.testing.assert_allclose(whole.numpy(), with_symmetry(x[0], whole.symmetry) / 6)
    for pairs in (
        dl.antisymmetrize(x, (0, 1), (2, 3)),
        dl.antisymmetrize(dl.antisymmetrize(x, 0, 1), 2, 3),
    ):
        assert pairs.symmetry == tuple(PAIRS)
        np.testing.assert_allclose(pairs.numpy(), with_symmetry(x, PAIRS) / 4)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: dl.zeros((3, 4), symmetry=SYMMETRIC), ValueError, "equal extents"),
        (lambda: dl.zeros((3,) * 3, symmetry=[*ANTI, dl.Symmetric(1, 2)]), ValueError, "overlap"),
        (lambda: dl.zeros(3, symmetry=SYMMETRIC), ValueError, "lacks"),
        (lambda: dl.zeros((3, 3), symmetry=[(0, 1)]), TypeError, "takes groups"),
        (lambda: dl.zeros((3, 3), bool, symmetry=ANTI), TypeError, "no sign"),
        (lambda: dl.zeros((3, 3), "u1", symmetry=ANTI), TypeError, "no sign"),
        (lambda: dl.Symmetric(1, 1), ValueError, "different dimensions"),
        (lambda: dl.symmetrize(dl.zeros((1,) * 20)), ValueError, "limit is 720"),
    ],
)
def test_bad_groups_are_refused(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_a_cyclic_group_is_used_where_it_lies():
    machine, n = dl.Machine(3, 3), 31
    tiles, rows = (dl.Distribution(text, machine, block=1) for text in ("xy->xy", "xy->x*"))
    (s, S), (x, X) = (
        made((n, n), SYMMETRIC, distribution=tiles),
        made((n, n), [], distribution=tiles),
    )
    loops = [i, j], dl.indices("io jo"), dl.indices("ii ji"), machine
    # Each point has its unique values, and fetches the one piece that mirrors them.
    unpacking = dl.schedule(X[i, j], S[i, j]).distribute(*loops).cost()
    assert (unpacking.messages, unpacking.bytes_moved) == (6, 8 * (S.nnz - S.piece_sizes().trace()))
    B = dl.tensor(x, distribution=rows)
    C = dl.tensor(x, distribution=dl.Distribution("xy->*x", machine, block=1))
    update = dl.schedule(S[i, j], S[i, j] + B[i, k] * C[j, k]).distribute(*loops)
    update.compile()()
    np.testing.assert_allclose(S.numpy(), s + x @ x.T)
    gram = automatic(dl.schedule(S[i, j], B[i, k] * B[j, k]))
    assert gram.nest.grid == (3, 3)
    assert gram.cost().peak_flops == 2 * n * S.piece_sizes().max()


@pytest.mark.parametrize("groups", [SYMMETRIC, ANTI])
@pytest.mark.parametrize("block", [1, 3])
def test_a_small_packed_operand_follows_a_large_ones_cyclic_order(groups, block):
    numbers = np.random.default_rng(0)
    f, t = with_symmetry(numbers.random((8, 8)), groups), numbers.random((8, 40))
    F = dl.tensor(f, symmetry=groups)
    T = dl.tensor(t, distribution=dl.Distribution("xy->x", dl.Machine(2), block=block))
    np.testing.assert_allclose((F @ T).numpy(), f @ t)
    np.testing.assert_allclose(dl.einsum("ki,kj", F, T).numpy(), f.T @ t)


@pytest.mark.parametrize("dtype", ["f2", "f8", "c8", "c16"])
def test_the_mirror_image_of_zero_is_not_negative_zero(dtype):
    x = np.array([[0, 0, 0], [0, 0, 0], [2, np.finfo(dtype).smallest_subnormal, 0]], dtype)
    assert dl.tensor(x - x.T, symmetry=ANTI).numpy().tobytes() == (x - x.T).tobytes()


def test_a_sparse_array_can_be_packed():
    x = np.eye(4)[::-1]
    T = dl.tensor(scipy.sparse.csr_array(x), symmetry=SYMMETRIC)
    assert (T.nnz, T.numpy().tolist()) == (10, x.tolist())


def test_a_packed_tensor_takes_a_mark_for_shares():
    homes = (dl.Distribution(text, dl.Machine(2, 3)) for text in ("xy->x~y", "xy->xy"))
    shared, blocked = (dl.zeros((7, 7), symmetry=SYMMETRIC, distribution=d) for d in homes)
    np.testing.assert_array_equal(shared.piece_sizes(), blocked.piece_sizes())


@pytest.mark.parametrize("function", [np.divide, np.maximum, np.power])
@pytest.mark.parametrize(
    ("shape", "group", "other", "its_groups"),
    [
        ((4, 4, 5, 5), dl.Symmetric(2, 3), (4, 1, 1), []),
        ((3, 6, 3), dl.Symmetric(0, 2), (6, 1), []),
        ((3, 3, 3), dl.Antisymmetric(0, 2), (3, 1), []),
        ((5, 5, 4), dl.Symmetric(0, 1), (1, 1, 4), SYMMETRIC),
        ((5, 5), dl.Symmetric(0, 1), (1, 1), ANTI),
    ],
)
def test_a_ufunc_broadcasts_beside_a_packed_group(function, shape, group, other, its_groups):
    numbers = np.random.default_rng(0)
    x = with_symmetry(numbers.random(shape), [group])
    y = with_symmetry(numbers.integers(1, 5, other).astype(float), its_groups)
    found = function(dl.tensor(x, symmetry=group), dl.tensor(y, symmetry=its_groups))
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(found.numpy(), function(x, y))


def with_least_integer(dtype):
    """Antisymmetric as integers wrap, and in no wider type."""
    lower = np.tril(np.arange(16).reshape(4, 4), -1).astype(dtype)
    lower[2, 0] = np.iinfo(dtype).min
    return lower - lower.T


WIDENINGS = {
    "sum": lambda x: x.sum(),
    "sum as floats": lambda x: x.sum(dtype="f8"),
    "row sums": lambda x: x.sum(axis=1),
    "product": lambda x: x * np.int64(3),
    "quotient": lambda x: x / 2,
    "own type": lambda x: 3 * x - x.T,
    "outer product": lambda x: np.einsum("ij,k->ijk", x, np.ones(2)),
    "dot": lambda x: np.einsum("ij,ij->", x, x, dtype="f8"),
    "trace of the square": lambda x: np.einsum("ij,ji->", x, x, dtype="f8"),
    "square": lambda x: np.einsum("ij,ji,->ij", x, x, 1.0),
    "unsigned": lambda x: np.einsum("ij,ji->", x, x, dtype="u8", casting="unsafe"),
    "beside unsigned": lambda x: x * np.uint8(1),
    "booleans": lambda x: np.einsum("ij,ji->", x, x, dtype=bool, casting="unsafe"),
}


@pytest.mark.parametrize("dtype", ["i1", "i4"])
@pytest.mark.parametrize("name", WIDENINGS)
def test_the_least_integer_is_widened_as_in_the_dense_array(name, dtype):
    x, function = with_least_integer(dtype), WIDENINGS[name]
    found = function(dl.tensor(x, symmetry=ANTI))
    np.testing.assert_allclose(np.asarray(found), function(x), rtol=1e-14, strict=True)


def test_a_wider_tensor_is_antisymmetric_only_if_its_values_are():
    x = with_least_integer("i1")
    A, W = dl.tensor(x, symmetry=ANTI), dl.zeros((4, 4), "i8", symmetry=ANTI)
    np.testing.assert_array_equal(dl.tensor(A, "i8").numpy(), x)
    for write in (lambda: W.__setitem__(..., A), lambda: np.negative(A, out=W)):
        with pytest.raises(ValueError, match="lacks the symmetry"):
            write()
    assert not W.numpy().any()
    W[...] = A * 2
    np.testing.assert_array_equal(W.numpy(), x * 2)
    y = x[:, :, None, None] * np.array([[1, 3], [1, 1]], "i1")
    projected = dl.symmetrize(dl.tensor(y, symmetry=ANTI), 2, 3)
    np.testing.assert_array_equal(projected.numpy(), y / 2 + y.swapaxes(2, 3) / 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bad", [0, np.nan])
def test_an_antisymmetric_diagonal_is_divided_too(bad):
    (x, A), (s, S) = made((4, 4, 2), ANTI), made((4, 4, 2), SYMMETRIC)
    row = np.array([2, bad])
    assert (A / S).symmetry == (A / dl.tensor(row[:1])).symmetry == tuple(ANTI)
    s[1, 1, 0] = bad
    S[...] = s
    for given, dense in ((S, s), (bad, bad), (row, row), (dl.tensor(row), row)):
        np.testing.assert_array_equal((A / given).numpy(), x / dense)
        with pytest.raises(ValueError, match="lacks the symmetry"):
            A /= given
    np.testing.assert_array_equal(A.numpy(), x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_divisors_unstored_zeros_count():
    (x, A), (y, B) = made((3, 3, 2, 2), ANTI), made((2, 2), ANTI)
    np.testing.assert_array_equal((A / B).numpy(), x / y)


@pytest.mark.parametrize("value", [np.float64("nan"), np.int8(-128)])
def test_an_antisymmetric_diagonal_refuses_what_is_its_own_negative(value):
    A, x = dl.zeros((3, 3), value.dtype, symmetry=ANTI), np.zeros((3, 3), value.dtype)
    x[0, 1] = x[1, 0] = value
    A[...] = dl.tensor(x)
    with pytest.raises(ValueError, match="lacks the symmetry"):
        A[...] = dl.tensor(np.diag(x[0]))
    np.testing.assert_array_equal(A.numpy(), x)


def test_a_diagonal_that_only_cancels_is_stored():
    (s, S), (x, A), y = made((3, 3), SYMMETRIC), made((3, 3), ANTI), np.ones((3, 3))
    s[0, 0] = np.nan
    S[...], Y = s, dl.tensor(y)
    found = dl.einsum("ij,ik,jl,kl->ij", S, Y, Y, A)
    np.testing.assert_allclose(found.numpy(), s * (y @ x @ y.T), atol=1e-12)


@pytest.mark.parametrize("divisor", [2, 3.0])
def test_dividing_a_packed_product_by_a_number_keeps_its_savings(divisor):
    i, j, a, b, e, f = dl.indices("i j a b e f")
    both = [dl.Antisymmetric(0, 1), dl.Antisymmetric(2, 3)]
    T, V = (dl.random((12,) * 4, seed=seed, symmetry=both) for seed in range(2))
    R, product = dl.zeros(T.shape, symmetry=both), T[i, j, e, f] * V[a, b, e, f]
    product += V[i, j, e, f] * T[a, b, e, f]
    plain, divided = (
        dl.automatic(dl.schedule(R[i, j, a, b], x)) for x in (product, product / divisor)
    )
    assert divided.cost().flops < 1.1 * plain.cost().flops
    divided.compile()()
    half = np.einsum("ijef,abef->ijab", T.numpy(), V.numpy()) / divisor
    np.testing.assert_allclose(R.numpy(), half + half.transpose(2, 3, 0, 1), atol=1e-12)
