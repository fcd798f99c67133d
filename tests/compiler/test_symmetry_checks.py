"""What passes for symmetric, by every way into a packed tensor."""

import numpy as np
import pytest
import scipy.sparse
from programs import needs_ranks, on_ranks, under_python

import distal_legate as dl
from distal_legate.compiler.packed.checking import needs_check

a, b, c, d, i, j, k, l = dl.indices("a b c d i j k l")
SYMMETRIC, ANTI = dl.Symmetric(0, 1), dl.Antisymmetric(0, 1)
PAIRS = [ANTI, dl.Antisymmetric(2, 3)]


def by_statement(T, x):
    X, E = dl.tensor(x), dl.tensor(np.eye(len(x), dtype=x.dtype))
    T[i, j] = X[i, k] * E[k, j]


def by_own_leaf(T, x):
    copying = dl.schedule(T[i, j], dl.tensor(x)[i, j])
    copying.substitute([i, j], lambda out, given: np.add(out, given, out)).compile()()


def by_pairs(T, x):
    """Without the diagonal, where pairs take nothing but zero."""
    is_given = ~np.eye(len(x), dtype=bool) | (T.symmetry[0].sign > 0)
    T.write_pairs(np.flatnonzero(is_given), x[is_given])


WAYS = {
    "array": lambda T, x: T.__setitem__(..., x),
    "tensor": lambda T, x: T.__setitem__(..., dl.tensor(x)),
    "sparse": lambda T, x: T.__setitem__(..., scipy.sparse.csr_array(x)),
    "update": lambda T, x: T.__iadd__(x),
    "ufunc": lambda T, x: np.maximum(dl.tensor(x), x, out=T),
    "statement": by_statement,
    "leaf": by_own_leaf,
    "pairs": by_pairs,
}


def normal(dtype, *shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def congruent(dtype, sign=1, decades=0, n=24):
    """X S X^T, whose first rows are small, and some of whose elements cancel to nothing."""
    s, x = normal(dtype, n, n), normal(dtype, n, n, seed=1)
    s = s + sign * s.T
    x[1] -= (x[1] @ (along := x[0] @ s)) / (along @ along) * along
    x *= np.logspace(-decades / 2, decades / 2, n, dtype=dtype)[:, None]
    return x @ s @ x.T


def in_eigenbasis(dtype, eigenvalues):
    q = np.linalg.qr(normal(dtype, *[len(eigenvalues)] * 2))[0]
    return q.T @ ((q * eigenvalues.astype(dtype)) @ q.T) @ q


def assert_refused(way, x, group):
    T = dl.zeros(x.shape, x.dtype, symmetry=group)
    with pytest.raises(ValueError, match="lacks the symmetry"):
        WAYS[way](T, x)
    assert not T.numpy().any()


def assert_taken(way, x, group):
    WAYS[way](T := dl.zeros(x.shape, x.dtype, symmetry=group), x)
    np.testing.assert_allclose(T.numpy(), x, atol=1e3 * np.finfo(x.dtype).eps * abs(x).max())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("dtype", "group"), [("f8", SYMMETRIC), ("f4", ANTI), ("c16", SYMMETRIC)])
def test_one_large_element_hides_nothing(way, dtype, group):
    for large in (1e6, 1e12, 1e30):
        x, unrelated = congruent(dtype, group.sign), normal(dtype, 24, 24)
        for y in (x, unrelated):
            y[3, 4], y[4, 3] = large, group.sign * large
        assert_taken(way, x, group)
        assert_refused(way, unrelated, group)
        for place in ((5, 6), (7, 3)):
            wrong = x.copy()
            wrong[place] += 1
            assert_refused(way, wrong, group)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("dtype", "decades"), [("f8", 12), ("f4", 6)])
@pytest.mark.parametrize("group", [SYMMETRIC, ANTI])
def test_each_part_of_a_graded_matrix_is_judged_at_its_own_scale(way, dtype, decades, group):
    x = congruent(dtype, group.sign, decades)
    assert_taken(way, x, group)
    x[0, 2] *= 1.5
    assert_refused(way, x, group)


@pytest.mark.parametrize("way", ["array", "statement", "pairs"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_rows_that_cancel_to_noise_pass(way, dtype):
    for eigenvalues in (np.ones(24), np.arange(24) < 6, np.logspace(0, -12, 24)):
        assert_taken(way, in_eigenbasis(dtype, eigenvalues), SYMMETRIC)


@pytest.mark.parametrize("way", ["array", "tensor", "pairs"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_one_element_beside_its_own_noise_passes(way, dtype):
    for n in (2, 3, 10):
        assert_taken(way, in_eigenbasis(dtype, 2.0 * (np.arange(n) == 0)), SYMMETRIC)
    assert_taken(way, np.array([[2, -2.3e-17], [1.6e-16, -3.4e-18]], dtype), SYMMETRIC)


@pytest.mark.parametrize("way", ["array", "tensor"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("large", [1e6, 1e12, 1e16, 2.0**60])
def test_values_beside_a_large_element_are_not_its_noise(way, dtype, large):
    apart = np.array([[large, 0, 0], [0, 1, 2], [0, 7, 1]])
    beside_two = np.diag([large, large, 1, 1]) + np.pad([[0, 2], [7, 0]], (2, 0))
    for x in (apart, apart / large, beside_two, [[large, 2], [7, 1]]):
        assert_refused(way, np.array(x, dtype), SYMMETRIC)
    assert_refused(way, np.array([[0, large, 1], [-large, 3, 2], [-1, -2, 0]], dtype), ANTI)


@pytest.mark.parametrize("way", ["array", "update", "statement", "pairs"])
@pytest.mark.parametrize(("dtype", "large"), [("f8", 1e16), ("c16", 1e30), ("f4", 1e6)])
@pytest.mark.parametrize(
    ("group", "places"),
    [(SYMMETRIC, [(0, 0), (1, 1)]), (SYMMETRIC, [(0, 3), (1, 2)]), (ANTI, [(0, 2), (1, 2)])],
)
def test_two_large_elements_hide_nothing_in_their_rows(way, dtype, large, group, places):
    x = congruent(dtype, group.sign, n=8) / 8
    for place in places:
        x[place], x[place[::-1]] = group.sign * large, large
    assert_taken(way, x, group)
    for place in ((0, 1), (7, 1)):
        wrong = x.copy()
        wrong[place] += 1
        assert_refused(way, wrong, group)


@pytest.mark.parametrize("way", ["array", "tensor"])
@pytest.mark.parametrize(("dtype", "large"), [("f8", 1e8), ("f4", 1e3)])
def test_two_large_rows_whose_product_cancels_pass(way, dtype, large):
    """They have two large elements and a gap of order 1 between them too."""
    for seed, n in enumerate([3, 4, 5, 8] * 3):
        s, x = normal(dtype, 2, n, n, seed=seed)
        s = s + s.T
        x[1] -= (x[1] @ (along := x[0] @ s)) / (along @ along) * along
        x[:2] *= large
        assert_taken(way, x @ s @ x.T, SYMMETRIC)
        assert_taken(way, large**2 * in_eigenbasis(dtype, np.ones(n)), SYMMETRIC)


def test_a_refusal_says_how_to_proceed():
    x = 1e16 * in_eigenbasis("f8", np.array([2.0, 0, 0]))
    with pytest.raises(ValueError, match=r"dl\.symmetrize"):
        dl.tensor(x, symmetry=SYMMETRIC)
    np.testing.assert_allclose(dl.symmetrize(x).numpy(), (x + x.T) / 2)


@pytest.mark.parametrize("way", ["array", "tensor"])
@pytest.mark.parametrize(("dtype", "decades"), [("f8", 8), ("f4", 3)])
@pytest.mark.parametrize("group", [SYMMETRIC, ANTI])
def test_small_graded_matrices_pass(way, dtype, decades, group):
    for seed, n in enumerate([3, 4, 8] * 4):
        s, x = normal(dtype, 2, n, n, seed=seed)
        x *= np.logspace(0, decades, n, dtype=dtype)[:, None]
        x = x @ (s + group.sign * s.T) @ x.T
        WAYS[way](T := dl.zeros(x.shape, dtype, symmetry=group), x)
        np.testing.assert_array_equal(np.tril(T.numpy(), -1), np.tril(x, -1))


@pytest.mark.parametrize("way", ["array", "tensor", "pairs"])
def test_values_that_have_been_through_float32_keep_its_rounding(way):
    narrowed = in_eigenbasis("f8", np.arange(24) < 6).astype("f4")
    for x in (narrowed.astype("f8"), (computed := congruent("f4").astype("f8"))):
        WAYS[way](T := dl.zeros(x.shape, symmetry=SYMMETRIC), x)
        np.testing.assert_allclose(T.numpy(), x, atol=1e-4)
    assert_refused(way, computed * np.pi, SYMMETRIC)
    assert_refused(way, np.array([[1.0, 1e6], [1e6 + 1, 1]]), SYMMETRIC)
    assert_refused(way, np.array([[1, 2], [2 + 2.0**-20, 1]]), SYMMETRIC)


@pytest.mark.parametrize("way", ["array", "tensor"])
def test_a_large_matrix_of_a_stack_hides_nothing_in_the_others(way):
    x = np.stack([congruent("f8") * 1e20, congruent("f8")], axis=-1)
    assert_taken(way, x, SYMMETRIC)
    x[2, 5, 1] += 1e-3
    assert_refused(way, x, SYMMETRIC)


def test_large_old_values_hide_nothing_in_an_update():
    old = np.full((4, 4), 1e6, "f4")
    H, update = dl.tensor(old, symmetry=SYMMETRIC), np.triu(np.full((4, 4), 9, "f4"), 1)
    with pytest.raises(ValueError, match=r"differ by 9 at \["):
        H += update
    H += update * 1e-3  # which the sum rounds away
    np.testing.assert_array_equal(H.numpy(), old)


def test_a_large_element_does_not_excuse_a_diagonal():
    x = np.array([[0, 1e12, 1], [-1e12, 0, 2], [-1, -2, 3]])
    for way in ("array", "tensor"):
        assert_refused(way, x, ANTI)


@pytest.mark.slow
def test_integrals_pass():
    """In a process of its own, since PySCF loads another BLAS."""
    under_python("""
        import numpy as np
        from pyscf import gto, scf
        import distal_legate as dl

        nitrogen = gto.M(atom="N 0 0 0; N 0 0 1.1", basis="6-31g", verbose=0)
        field, atomic = scf.RHF(nitrogen).run(), nitrogen.intor("int2e")
        orbitals, overlap = field.mo_coeff, field.get_ovlp()
        molecular = np.einsum("pqrs,pi,qj,rk,sl->ijkl", atomic, *[orbitals] * 4, optimize=True)
        exchanged = molecular.transpose(0, 2, 1, 3) - molecular.transpose(0, 2, 3, 1)
        for x, groups in (
            (atomic, [dl.Symmetric(0, 1), dl.Symmetric(2, 3)]),
            (molecular, [dl.Symmetric(0, 1), dl.Symmetric(2, 3)]),
            (exchanged[:7, :7, 7:, 7:], [dl.Antisymmetric(0, 1), dl.Antisymmetric(2, 3)]),
            (nitrogen.intor("int1e_cg_irxp"), dl.Antisymmetric(1, 2)),
            (orbitals.T @ overlap @ field.make_rdm1() @ overlap @ orbitals, dl.Symmetric(0, 1)),
        ):
            for given in (x, dl.tensor(x)):
                assert np.allclose(dl.tensor(given, symmetry=groups).numpy(), x, 0, 1e-12)
    """)


@pytest.mark.parametrize("bad", [np.inf, np.nan, 1e200])
def test_a_diagonal_that_cancels_to_nan_is_refused(bad):
    x, y = normal("f8", 4, 3), normal("f8", 4, 3, seed=1)
    A, X, Y = dl.zeros((4, 4), symmetry=ANTI), dl.tensor(x), dl.tensor(y)
    commutator = dl.schedule(A[i, j], A[i, j] + X[i, k] * Y[j, k] - Y[i, k] * X[j, k])
    run = commutator.distribute([j], *dl.indices("jo ji"), dl.Machine(2)).compile()
    run()
    expected = x @ y.T - y @ x.T
    x[2, 1] = y[2, 1] = bad
    X[...], Y[...] = x, y
    with pytest.raises(ValueError, match="on a diagonal"):
        run()
    with pytest.raises(ValueError, match="on a diagonal"):
        A[i, j] = X[i, k] * Y[j, k] - Y[i, k] * X[j, k]
    np.testing.assert_allclose(A.numpy(), expected, atol=1e-14)


def test_infinity_off_the_diagonal_is_kept():
    x = np.array([[1, np.inf], [2, 3]])
    np.testing.assert_array_equal(dl.antisymmetrize(x).numpy(), (x - x.T) / 2)
    with pytest.raises(ValueError, match="on a diagonal"):
        dl.antisymmetrize(x[:, ::-1])


def test_only_what_may_be_refused_needs_a_check():
    V, R = (dl.zeros((4,) * 4, symmetry=PAIRS) for _ in range(2))
    S, X = dl.zeros((4, 4), symmetry=SYMMETRIC), dl.zeros((4, 4))
    N, M = dl.zeros((4, 4), int, symmetry=ANTI), dl.zeros((4, 4), int)

    def is_checked(left, right):
        return needs_check(dl.schedule(left, right).nest.statement)

    assert not is_checked(R[a, b, i, j], R[a, b, i, j] + V[a, b, c, d] * V[c, d, i, j])
    assert not is_checked(S[i, j], X[i, j] + X[j, i])
    assert not is_checked(N[i, j], M[i, j] - M[j, i])
    assert not is_checked(X[i, j], S[i, k] * X[k, j])
    assert is_checked(S[i, j], X[i, j])
    assert is_checked(R[a, b, i, j], X[a, c] * V[c, b, i, j] - X[b, c] * V[c, a, i, j])


@needs_ranks
@pytest.mark.slow
def test_ranks_judge_together():
    program = """
        import numpy as np, pytest
        import distal_legate as dl

        x = np.random.default_rng(0).standard_normal((9, 9))
        q = np.linalg.qr(x)[0]
        honest, wrong = q.T @ (q[:, :4] @ q[:, :4].T) @ q, x + x.T
        wrong[0, 0], wrong[7, 8] = 1e12, 5
        i, j = dl.indices("i j")
        for text, machine in (("xy->x", dl.Machine(2)), ("xy->0", dl.Machine(2))):
            home = dl.Distribution(text, machine)
            S = dl.zeros((9, 9), symmetry=dl.Symmetric(0, 1), distribution=home)
            S += honest
            mine = np.arange(dl.rank(), 81, 2)
            S.write_pairs(mine, honest.flat[mine])
            with pytest.raises(ValueError, match="lacks the symmetry"):
                S += wrong
            with pytest.raises(ValueError, match="lacks the symmetry"):
                S.write_pairs(mine, wrong.flat[mine])
            assert np.allclose(S.numpy(), honest)
            with pytest.raises(ValueError, match="on a diagonal"):
                dl.antisymmetrize(dl.tensor(np.diag([0] * 8 + [np.inf]), distribution=home))
        print("checked")
    """
    assert on_ranks(2, program).stdout.count("checked") == 2
