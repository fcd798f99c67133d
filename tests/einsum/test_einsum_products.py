"""tensordot, matmul and transpose beside NumPy's, both delegated and compiled."""

import numpy as np
import pytest

import distal_legate as dl


@pytest.fixture(params=[np.inf, 0], ids=["delegated", "compiled"], autouse=True)
def _mode(request):
    with dl.options(delegate_below=request.param):
        yield


def sample(shape, dtype="f8", order="C"):
    return np.array(np.random.default_rng(shape).integers(1, 5, shape), dtype, order=order)


def check(name, *arguments, **keywords):
    """The same array in the same layout, or the same kind of exception."""
    try:
        expected = getattr(np, name)(*arguments, **keywords).copy(order="K")
    except (ValueError, TypeError, IndexError) as error:
        kind = next(k for k in (IndexError, ValueError, TypeError) if isinstance(error, k))
        with pytest.raises(kind):
            getattr(dl, name)(*arguments, **keywords)
        return
    out = keywords.get("out")
    if isinstance(out, np.ndarray):
        out[...] = 0
    actual = getattr(dl, name)(*arguments, **keywords)
    assert type(actual) is type(expected)
    assert actual is out or not isinstance(out, np.ndarray)
    np.testing.assert_array_equal(actual, expected, strict=True)
    if actual.size and 1 not in actual.shape:
        assert actual.strides == expected.strides


@pytest.mark.parametrize(
    "axes",
    [
        *(0, 1, 2, 4, -1, np.int64(2), 1.0),
        *((1, 0), ([2, 1], [1, 0]), ([-1], [-2]), ((), ()), np.array([[1, 2], [0, 1]])),
        *(([0], [0]), ([1, 2], [0]), ([1, 1], [0, 0]), ([3], [0]), (0, 1, 2)),
    ],
    ids=str,
)
def test_tensordot_axes(axes):
    check("tensordot", sample((2, 3, 4), order="F"), sample((3, 4, 5), "i4"), axes)


def test_tensordot_edges():
    check("tensordot", [1.0, 2.0], [3.0, 4.0], 1)
    check("tensordot", sample((2,), "f4"), 2.0, 0)
    check("tensordot", sample((2, 1)), sample((3, 2)), 1)
    check("tensordot", sample((2, 0)), sample((0, 3)), 1)
    check("tensordot", sample((1,) * 30 + (2,)), sample((2,) + (1,) * 30), 1)
    check("tensordot", sample((2, 2), object), sample((2, 2)))


@pytest.mark.parametrize("a", [(), (3,), (1,), (2, 3), (2, 1), (0, 3), (4, 1, 2, 3), (2, 2, 3)])
@pytest.mark.parametrize("b", [(3,), (3, 2), (5, 3, 2)])
def test_matmul_shapes(a, b):
    check("matmul", sample(a), sample(b))


@pytest.mark.parametrize("a", [(3,), (2, 3), (1, 2, 3), (4, 2, 3)])
@pytest.mark.parametrize("b", [(3,), (3, 2)])
@pytest.mark.parametrize("out", [(), (2,), (2, 2), (4, 2), (4, 2, 2), (1, 2, 2), (3, 4, 2, 2)])
def test_matmul_out_shapes(a, b, out):
    check("matmul", sample(a), sample(b), out=np.zeros(out))


@pytest.mark.parametrize(
    "keywords",
    [
        *({"order": order} for order in "CFAKX"),
        {"dtype": "f4"},
        {"dtype": "f4", "casting": "safe"},
        {"dtype": "i8", "casting": "unsafe"},
        {"out": np.zeros((4, 5, 2, 2), "f4")},
        {"out": np.zeros((4, 5, 2, 2), "i8")},
        {"out": (np.zeros((4, 5, 2, 2)),)},
        {"out": (None, None)},
        {"out": "text"},
        {"axes": [(-2, -1), (-2, -1), (0, 1)]},
        {"colour": 1},
    ],
    ids=",".join,
)
def test_matmul_keywords(keywords):
    check("matmul", sample((4, 5, 2, 3), order="F"), sample((4, 5, 3, 2), order="F"), **keywords)


def test_matmul_in_place():
    a = sample((3, 3))
    expected = a @ a
    assert dl.matmul(a, a, a) is a
    np.testing.assert_array_equal(a, expected)


def test_matmul_can_keep_a_0d_array():
    result = dl.matmul([1.0, 2.0], [3.0, 4.0], out=...)
    assert isinstance(result, np.ndarray)
    assert result == 11


@pytest.mark.parametrize("axes", [None, (1, -1, 0), (0, 1), (0, 0, 1), (0, 1, 3)], ids=str)
def test_transpose(axes):
    check("transpose", sample((2, 3, 4)), axes)
