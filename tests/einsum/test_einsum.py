"""einsum beside NumPy's, one kind of fault at a time, both delegated and compiled."""

import numpy as np
import opt_einsum
import pytest

import distal_legate as dl


@pytest.fixture(params=[np.inf, 0], ids=["delegated", "compiled"], autouse=True)
def _mode(request):
    with dl.options(delegate_below=request.param):
        yield


def sample(*shape, dtype="f8", order="C"):
    """Small whole numbers, on which every order of summation gives the same answer."""
    values = np.random.default_rng(shape).integers(1, 5, shape)
    return np.array(values, dtype, order=order)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)


def check(*arguments, **keywords):
    assert_same(dl.einsum(*arguments, **keywords), np.einsum(*arguments, **keywords))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("kj,ik", [(3, 4), (2, 3)]),
        ("aZ,Zb,B", [(2, 3), (3, 4), (5,)]),
        (" ...ij , j... -> i... ", [(5, 1, 2, 3), (3, 4)]),
        ("i...i", [(3, 2, 3)]),
        ("ik,kj", [(2, 1), (5, 3)]),
        ("bi,bi->bi", [(1, 3), (4, 1)]),
        ("iij,ij->i", [(1, 1, 3), (4, 3)]),
        ("ixk,kjy->ji", [(2, 3, 4), (4, 5, 2)]),
        ("i,i", [(7,), (7,)]),
        (",", [(), ()]),
        ("ik,kj", [(2, 0), (0, 3)]),
        ("ik,kj", [(0, 2), (2, 3)]),
        ("i,i", [(1,), (0,)]),
        ("abcdz,zefgh->hagbfced", [(2, 3, 2, 2, 3), (3, 2, 2, 3, 2)]),
        ("...a,a", [(1,) * 60 + (2, 1, 3), (3,)]),
        (b"ij->i", [(2, 3)]),
    ],
)
def test_subscripts(subscripts, shapes):
    check(subscripts, *(sample(*shape) for shape in shapes))


@pytest.mark.parametrize("dtype", ["f8", "i1", "?", "f2"])
@pytest.mark.parametrize(
    "subscripts",
    [
        *("ijk,kl->ijl", "ijk,jl->ilk", "ijk,lkj->li", "ijs,isl->lij", "ijk,ils->ijl"),
        *("ijk,k", "ijk,j", "ijk,ijk->i", "ijk,kji", "ijk,kj->kij", "iik,kjs", "sijk,sijk->jk"),
    ],
)
def test_sizes_at_which_numpy_has_several_methods(subscripts, dtype):
    sizes = {"i": 29, "j": 31, "k": 37, "l": 17, "s": 3}
    terms = subscripts.partition("->")[0].split(",")
    arrays = [(sample(*map(sizes.get, term)) == 1).astype(dtype) for term in terms]
    # NumPy rounds some sums of float16 after every term.
    exact = [array.astype("f8") if dtype == "f2" else array for array in arrays]
    expected = np.einsum(subscripts, *exact).astype(dtype)
    assert_same(dl.einsum(subscripts, *arrays), expected)
    for order in "CF":
        out = np.empty(expected.shape, dtype, order)
        assert_same(dl.einsum(subscripts, *arrays, out=out), np.asarray(expected))


@pytest.mark.parametrize("kind", [np.asarray, dl.tensor, lambda x: dl.tensor(x, format=dl.CSR)])
@pytest.mark.parametrize("subscripts", ["ij,ij,ij,ij->ij", "ij,jk,kl,lm->im"])
def test_a_chain_of_float16_overflows_only_if_its_result_does(subscripts, kind):
    large, small = (np.eye(100, dtype="f2") * scale for scale in (512, 1 / 1024))
    path = ["einsum_path", (0, 1), (0, 1), (0, 1)]
    result = dl.einsum(subscripts, kind(large), large, small, small, optimize=path)
    assert_same(np.asarray(result), np.eye(100, dtype="f2") / 4)


@pytest.mark.parametrize("stored", [{"format": dl.CSR}, {"symmetry": dl.Symmetric(0, 1)}])
def test_a_sum_within_one_float16_operand_does_not_overflow(stored):
    large, small = (np.full((256, 256), value, "f2") for value in (512, 2**-16))
    result = dl.einsum("ij,ik->i", dl.tensor(large, **stored), small)
    assert_same(np.asarray(result), np.full(256, 512, "f2"))


def test_float16_as_the_dtype_rounds_the_operands_of_a_chain():
    arrays = [np.full((30, 30), value, "f4") for value in (1e-9, 1e4, 1, 1)]
    check("ij,jk,kl,lm", *arrays, dtype="f2", casting="same_kind")


def test_sublists_scalars_and_lists():
    a = sample(2, 3, 4)
    check(a, [..., 51, 0], a[0], np.array([51, 26]))
    check(a, range(3), 2.0, (), [np.int8(2), 0])
    check("i,,i", [1.0, 2.0], 3, (4, np.float32(5)))


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        (("ij,jk", (2, 3), (4, 5)), {}, ValueError, "Operand 1.*'j' size 4.*operand 0.* 3"),
        (("...,...", (2,), (3,)), {}, ValueError, "broadcast axis 0 size 3"),
        (("ii,i", (1, 3), (3,)), {}, ValueError, "Operand 0.*'i'.*1 and 3"),
        (("ij", (2,)), {}, ValueError, r"Operand 0.*\(2,\).*'ij'"),
        (("i", (2, 2)), {}, ValueError, "Operand 0 has 2"),
        (("i,i", (2,)), {}, ValueError, "2 operand.*1 were"),
        (("i->j", (2,)), {}, ValueError, "'j'.*no operand"),
        (("i->ii", (2,)), {}, ValueError, "'i'.*more than once"),
        (("i$", (2, 2)), {}, ValueError, r"'\$'"),
        (("i..", (2,)), {}, ValueError, r"'\.'"),
        (("...i...", (2,)), {}, ValueError, "more than one"),
        (("...i->i", (2, 2)), {}, ValueError, "output needs"),
        (("...,a", (1,) * 64, (2,)), {}, ValueError, "65 dimensions"),
        (("i",), {}, ValueError, "at least one operand"),
        (((2,), [52]), {}, ValueError, "52"),
        (((2,), [0.0]), {}, TypeError, "0.0"),
        (((2,), [True]), {}, TypeError, "True"),
        (((2,), None), {}, TypeError, "NoneType"),
        (("i->", (2,)), {"dtype": "f4"}, TypeError, "operand 0 from float64 to float32"),
        (("i->", (2,)), {"out": np.zeros((), "f4")}, TypeError, "result from float64 to float32"),
        (("i->", (2,)), {"out": np.zeros((), "c16"), "dtype": "f8"}, TypeError, "out from"),
        (("i->i", (2,)), {"out": [0, 0]}, TypeError, "list"),
        (("i->i", (2,)), {"out": np.zeros(1)}, ValueError, "'i' size 1.* 2"),
        (("i->i", (2,)), {"out": np.zeros((2, 2))}, ValueError, "out has 2"),
        (("i->i", (2,)), {"out": np.broadcast_to(0.0, 2)}, ValueError, "read-only"),
        (("i", (2,)), {"order": "X"}, ValueError, "order"),
        (("i", (2,)), {"casting": "loose"}, ValueError, "casting"),
        (("i", (2,)), {"casting": None}, TypeError, "casting"),
        (("i", (2,)), {"colour": 1}, TypeError, "colour"),
        (("i", (2,)), {"optimize": 1}, TypeError, "optimize"),
        (("i", (2,)), {"optimize": [(0,)]}, TypeError, "optimize"),
        (("i,i,i", (2,), (2,), (2,)), {"optimize": "best"}, KeyError, "best"),
        (("i,i", (2,), (2,)), {"optimize": ["einsum_path", (0,)]}, RuntimeError, "leaves 2"),
        (("i,i", (2,), (2,)), {"optimize": ["einsum_path", (0, 2)]}, IndexError, r"\(0, 2\)"),
    ],
)
def test_errors(arguments, keywords, error, message):
    arguments = [np.ones(x) if isinstance(x, tuple) else x for x in arguments]
    with pytest.raises(error):
        np.einsum(*arguments, **keywords)
    with pytest.raises(error, match=message):
        dl.einsum(*arguments, **keywords)
    assert not np.any(keywords.get("out", 0))


def test_a_machine_must_be_a_machine():
    a = sample(5, 5)
    assert_same(dl.einsum("ij,jk", a, a, machine=dl.Machine(2, 2)), a @ a)
    with pytest.raises(TypeError, match=r"Machine.*\(2, 2\)"):
        dl.einsum("ij,jk", a, a, machine=(2, 2))


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("size", [3, 31])
@pytest.mark.parametrize(
    "make_out",
    [
        lambda a: a,
        lambda a: a.T[::-1],
        lambda a: np.zeros((len(a), 2 * len(a)))[::-1, ::2],
        lambda a: np.zeros(a.shape, "c16"),
        lambda a: np.zeros(a.shape, ">f8"),
        unaligned,
    ],
    ids=["operand", "operand's view", "strided", "wider", "big-endian", "unaligned"],
)
def test_out(make_out, size):
    a = sample(size, size)
    expected, out = a @ a, make_out(a)
    assert dl.einsum("ij,jk", a, a, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_out_may_be_0d_or_larger_than_the_result():
    out = np.zeros(())
    assert dl.einsum("i,i", [1.0, 2.0], [3.0, 4.0], out=out) is out
    assert out == 11
    a, b = sample(1, 200), sample(200, 100)
    assert_same(dl.einsum("ij,jk", a, b, out=np.empty((3, 100))), np.tile(a @ b, (3, 1)))


def test_the_type_of_out_takes_part_in_promotion():
    a = np.full(3, 100, np.int8)
    assert_same(dl.einsum("i,i", a, a), np.int8(30_000 % 256))
    assert dl.einsum("i,i", a, a, out=np.zeros((), np.int64)) == 30_000


def test_dtypes():
    check("ij,j", sample(2, 3, dtype="i8") + 2**30, sample(3, dtype="i8") + 2**30)
    check("ij,jk", np.tri(3, 4, -1, dtype=bool), np.ones((4, 2), bool))
    check("ij,j", sample(2, 3, dtype="u1"), sample(3, dtype="f4"), dtype="f8")
    check("ij,j", sample(2, 3) / 2, sample(3) / 2, dtype="i8", casting="unsafe")
    check("ij,j", sample(2, 3, dtype=">f8"), unaligned(sample(3)))
    record = np.zeros(3, [("value", "c16"), ("other", "f8")])
    record["value"] = [1j, 2, 3 - 1j]
    check("i,i", record["value"], record["value"])


@pytest.mark.parametrize("dtype", [object, np.longdouble])
def test_dtypes_that_legate_cannot_hold(dtype):
    check("ij,jk", sample(2, 3, dtype=dtype), sample(3, 2))
    check("ij,jk", sample(2, 3), sample(3, 2), dtype=dtype)


def test_other_array_types_keep_their_own_behaviour():
    class Foreign:
        def __array_function__(self, function, types, arguments, keywords):
            return function.__name__

    assert dl.einsum("i,i", Foreign(), np.ones(2)) == "einsum"
    assert dl.tensordot(Foreign(), np.ones(2)) == "tensordot"
    masked = np.ma.masked_equal(sample(3, 3), 1)
    check("ij,jk", masked, masked)
    assert isinstance(dl.matmul(masked, masked), np.ma.MaskedArray)


@pytest.mark.parametrize("subscripts", ["ij", "ji", "ii->i", "...i->i..."])
@pytest.mark.parametrize("optimize", [False, True])
def test_views_write_through(subscripts, optimize):
    a, expected = sample(3, 3), sample(3, 3)
    dl.einsum(subscripts, a, optimize=optimize)[0] = -1
    np.einsum(subscripts, expected)[0] = -1
    assert_same(a, expected)


def test_a_sum_of_one_term_is_not_a_view():
    a = sample(1, 3)
    assert not np.shares_memory(dl.einsum("ij->j", a), a)
    assert not np.shares_memory(dl.einsum("...j->j", a, optimize=True), a)


@pytest.mark.parametrize("order", ["C", "f", "A", "K", None])
@pytest.mark.parametrize("layouts", ["CC", "CF", "FF"])
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [("bij,kj->bki", [(2, 3, 5), (4, 5)]), ("ij,jk", [(30, 31), (31, 32)])],
)
def test_order(subscripts, shapes, layouts, order):
    arrays = [sample(*shape, order=layout) for shape, layout in zip(shapes, layouts, strict=True)]
    actual = dl.einsum(subscripts, *arrays, order=order)
    expected = np.einsum(subscripts, *arrays, order=order)
    assert_same(actual, expected)
    assert actual.strides == expected.strides


@pytest.mark.parametrize(
    "optimize",
    [
        True,
        None,
        "greedy",
        "optimal",
        ("greedy", 0),
        ["optimal", 1e3],
        ["einsum_path", (2, 1), (0, 1)],
        ["einsum_path", [0], (0, 1, 2)],
    ],
    ids=str,
)
def test_every_form_of_optimize(optimize):
    check("ijx,jk,kl->li", sample(11, 13, 2), sample(13, 7), sample(7, 17), optimize=optimize)


def test_optimize_loosens_the_rules_as_in_numpy():
    a = sample(2, 3)
    check("...i,i- >i", a, a[0], optimize=True)
    assert_same(dl.einsum("ij,kj", a, a, dtype="f4", optimize=True), (a @ a.T).astype("f4"))
    assert dl.einsum("ij,ij", a, a, out=np.array(0), optimize=True) == np.sum(a * a)
    with pytest.raises(TypeError, match="safe"):
        dl.einsum("ij,kj", a, a, dtype="f4", casting="safe", optimize=True)


def test_a_chain_is_ordered_without_being_asked():
    """In one loop this would take 40 ** 9 steps."""
    shift = np.roll(np.eye(40), 1, axis=0)
    result = dl.einsum("ab,bc,cd,de,ef,fg,gh,hi", *[shift] * 8)
    assert_same(result, np.linalg.matrix_power(shift, 8))


@pytest.mark.parametrize("optimize", [False, "optimal", ("greedy", 100)], ids=str)
def test_more_operands_than_numpys_loop_takes(optimize):
    rotation = np.array([[0.0, 1.0], [-1.0, 0.0]])
    arguments = [item for n in range(50) for item in (rotation, [n, n + 1], np.ones(2), [n])]
    assert_same(dl.einsum(*arguments, [0, 50], optimize=optimize), -np.eye(2))


def test_einsum_path_is_numpys():
    arguments = ("ij,jk,kl", sample(2, 9), sample(9, 9), sample(9, 1))
    path, report = dl.einsum_path(*arguments, optimize="optimal")
    assert (path, report) == np.einsum_path(*arguments, optimize="optimal")
    check(*arguments, optimize=path)


def test_as_a_backend_of_opt_einsum():
    arguments = ("ij,jk,kl,il->li", sample(2, 3), sample(3, 4), sample(4, 5), sample(2, 5))
    assert_same(opt_einsum.contract(*arguments, backend="distal_legate"), np.einsum(*arguments))


@pytest.mark.parametrize("n", [2, 70])
@pytest.mark.parametrize("text", ["ij,ij->ij", "ij,ij->i", "ik,kj->ij", "ij,ji->"])
def test_any_byte_but_zero_is_true(text, n):
    marks = np.random.default_rng(0).random((2, n, n)) < max(0.1, 2 / n)
    x, y = (marks * np.array([2, 129], "u1")[:, None, None]).view(bool)
    assert dl.einsum(text, x, y).tobytes() == np.einsum(text, *marks).tobytes()
