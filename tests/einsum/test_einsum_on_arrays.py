"""Calls on NumPy arrays: repeats, middling sizes and rewritten products."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distal_legate as dl
from distal_legate.einsum import chain, credit
from distal_legate.leaves.dense.methods import ranked
from distal_legate.leaves.dense.product import contraction_of_layouts
from distal_legate.runtime import team

NUMBERS = np.random.default_rng(0)


def whole(*shape, dtype="d"):
    """Small whole numbers, so that every order of summation gives the same bits."""
    values = NUMBERS.integers(-3, 4, (2, *shape))
    return (values[0] + 1j * values[1] if dtype in "FD" else values[0]).astype(dtype)


def check(subscripts, *arrays, **keywords):
    expected = np.einsum(subscripts, *arrays, optimize=True)
    for _ in range(2):
        actual = dl.einsum(subscripts, *arrays, **keywords)
        assert actual.dtype == expected.dtype
        assert_array_equal(actual, expected)
    return actual


@pytest.fixture
def runs(monkeypatch):
    """Has an entry for each time that our leaves run."""
    monkeypatch.setattr(credit, "_credit", credit.MOST_PLANS * credit.PLANNING)
    found, run = [], team.Phases.run
    monkeypatch.setattr(team.Phases, "run", lambda *x: (found.append(x), run(*x)))
    return found


def test_a_middling_permuted_call_runs_on_our_leaves_and_is_planned_once(runs):
    before = chain._programs.cache_info().misses
    check("abcd,dbe->ace", whole(21, 20, 19, 18), whole(18, 20, 12))
    assert (len(runs), chain._programs.cache_info().misses - before) == (2, 1)


def test_a_repeated_call_notices_what_has_changed():
    a, b = whole(20, 20, 20, 20), whole(20, 20, 9)
    raw = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    raw[...] = a
    for other in (a, a.transpose(1, 0, 3, 2), a[::-1], raw, a.astype("f"), a.astype(">f8"), a[1:]):
        check("abcd,dbe->ace", other, b)
        check("abcd,dbe->ace", other[:3, :4, :5, :6], b[:6, :4])
    with pytest.raises(ValueError, match="size"):
        dl.einsum("abcd,dbe->ace", a, b[1:])


def test_shapes_that_never_repeat_stop_being_planned(runs, monkeypatch):
    monkeypatch.setattr(credit, "_credit", 2.5 * credit.PLANNING)
    b = whole(20, 20, 5)
    for n in range(31, 36):
        a = whole(n, 20, 9, 20)
        assert_array_equal(dl.einsum("abcd,dbe->ace", a, b), np.einsum("abcd,dbe->ace", a, b))
    assert len(runs) == 2
    for _ in range(400):
        dl.einsum("abcd,dbe->ace", a, b)
    assert len(runs) > 2


def test_worker_threads_get_our_leaves(runs):
    small, large = whole(24, 24, 8), [whole(n, 24, 30, 24) for n in (20, 21, 400, 401)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda a: check("abcd,dbe->ace", a, small), large))
    assert len(runs) == 8


@pytest.mark.parametrize(
    ("subscripts", "shape", "dtype"),
    [
        ("ki,kj->ij", (130, 391), "d"),
        ("ik,jk->ji", (200, 140), "F"),
        ("bik,bjk->bij", (2, 193, 128), "l"),
        ("akb,ckd->abcd", (15, 128, 14), "d"),
    ],
)
def test_a_product_of_an_array_with_itself_computes_about_half(
    subscripts, shape, dtype, monkeypatch
):
    a, products, run = whole(*shape, dtype=dtype), [], chain._run

    def counted(problem, arrays, *rest, **keywords):
        products.append(np.prod(problem.sizes) * (len(arrays) - 1))
        run(problem, arrays, *rest, **keywords)

    monkeypatch.setattr(chain, "_run", counted)
    with dl.options(delegate_below=1):
        check(subscripts, a, a)
        halved = sum(products)
        products.clear()
        check(subscripts, a, a.copy())
    assert halved < 0.8 * sum(products)


def test_a_square_times_itself_is_not_taken_for_symmetric():
    a = whole(200, 200)
    with dl.options(delegate_below=1):
        for subscripts in ("ik,kj->ij", "ik,ik->i", "ik,jk->ij"):
            check(subscripts, a, a)
            check(subscripts, a, a.T)


@pytest.mark.parametrize("types", ["dD", "Dd", "fD", "Fd", "bF"])
def test_real_times_complex_takes_no_complex_product(types):
    a, b = whole(9, 70, 30, dtype=types[0]), whole(30, 9, 11, dtype=types[1])
    with dl.options(delegate_below=1):
        check("aik,kaj->ji", a, b)
        # As complex numbers, 1 times inf has NaN for its imaginary part.
        (a if a.dtype.kind == "c" else b).real = np.inf
        assert np.isfinite(dl.einsum("aik,kaj->ji", a, b).imag).all()


def test_a_complex_beta_and_a_conjugate_with_a_real_factor(compiled):
    a, b, c = whole(20, 30), whole(30, 10, dtype="D"), whole(20, 10, dtype="D")
    A, B, C = map(dl.tensor, (a, b, c))
    i, j, k = dl.indices("i j k")
    C[i, j] = 2j * C[i, j] - A[i, k] * dl.conj(B[k, j])
    assert_array_equal(C.numpy(), 2j * c - a @ b.conj())


@pytest.mark.parametrize(
    ("subscripts", "sizes", "dtype"),
    [
        ("bik,bkj->bij", (3, 3, 3), "d"),
        ("bik,bjk->bji", (2, 5, 3), "F"),
        ("bik,bk->bi", (3, 1, 4), "i"),
    ],
)
def test_batches_of_tiny_tensors_are_unrolled(subscripts, sizes, dtype):
    extents = {"b": 30_001} | dict(zip("ijk", sizes, strict=True))
    *terms, output = subscripts.replace("->", ",").split(",")
    arrays = [whole(*map(extents.get, term), dtype=dtype) for term in terms]
    out = check(subscripts, *arrays, order="C")
    pairs = zip((output, *terms), (out, *arrays), strict=True)
    layouts = tuple((tuple(term), x.shape, x.strides) for term, x in pairs)
    assert "unrolled" in ranked(contraction_of_layouts(out.dtype, layouts))[0].description


def test_a_network_sends_only_its_large_products_to_the_leaves(runs):
    state, gates = whole(*[4] * 9, dtype="D"), [whole(4, 4), whole(4, 4, dtype="D"), whole(4, 4)]
    path = ["einsum_path", (1, 2), (1, 2), (0, 1)]
    expected = np.einsum("abcdefghi,ex,xy,yz->abcdzfghi", state, *gates, optimize=path)
    actual = dl.einsum("abcdefghi,ex,xy,yz->abcdzfghi", state, *gates, optimize=path)
    assert_array_equal(actual, expected)
    assert len(runs) == 1


def test_narrow_operands_of_a_network_are_multiplied_in_the_calls_type():
    a, b, c = np.full((300, 300), 100, np.int8), whole(300, 300), whole(300, 300)
    assert_allclose(dl.einsum("ij,jk,kl,lm", a, a, b, c), (1.0 * a) @ a @ b @ c)


def test_order_k_writes_along_the_larger_operand():
    a, b = whole(40, 30, 70), whole(16, 30)
    result = check("adb,cd->bca", a, b)
    assert result.transpose(1, 2, 0).flags.c_contiguous
    assert check("adb,cd->bca", a, b, order="C").flags.c_contiguous
