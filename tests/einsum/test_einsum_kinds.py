"""Tensors and cuPyNumeric arrays as operands and results, and `explain`."""

import numpy as np
import pytest

import distal_legate as dl

A = np.arange(9.0).reshape(3, 3)


def make(kind, array):
    if kind == "numpy":
        return array.copy()
    return dl.tensor(array) if kind == "tensor" else dl.tensor(array).cupynumeric()


def assert_holds(result, kind, expected):
    assert isinstance(result, type(make(kind, A)))
    np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("tensor", "numpy", "tensor"),
        ("numpy", "cupynumeric", "cupynumeric"),
        ("cupynumeric", "tensor", "tensor"),
    ],
)
def test_the_kind_of_the_result(left, right, result):
    a, b = make(left, A), make(right, A)
    assert_holds(dl.einsum("ij,jk", a, b), result, A @ A)
    assert_holds(dl.matmul(a, b), result, A @ A)
    assert_holds(dl.tensordot(a, b), result, np.tensordot(A, A))


@pytest.mark.parametrize("operand", ["numpy", "tensor"])
@pytest.mark.parametrize("kind", ["numpy", "tensor", "cupynumeric"])
def test_out_of_any_kind_is_filled_and_returned(operand, kind):
    out = make(kind, np.zeros((3, 3), "f4"))
    assert dl.einsum("ij,jk", make(operand, A), A, out=out, casting="same_kind") is out
    assert_holds(out, kind, (A @ A).astype("f4"))


@pytest.mark.parametrize("kind", ["tensor", "cupynumeric"])
def test_out_may_be_an_operand(kind):
    a = make(kind, A)
    assert dl.matmul(a, a, out=a) is a
    assert_holds(a, kind, A @ A)


@pytest.mark.parametrize("kind", ["tensor", "cupynumeric"])
def test_transposes_and_diagonals(kind):
    cube = np.arange(18.0).reshape(2, 3, 3)
    x = make(kind, cube)
    assert_holds(dl.transpose(x), kind, cube.T)
    assert_holds(dl.transpose(x, (1, -1, 0)), kind, cube.transpose(1, 2, 0))
    assert_holds(dl.einsum("ijk->jki", x), kind, cube.transpose(1, 2, 0))
    assert_holds(dl.einsum("ijj->ji", x), kind, np.einsum("ijj->ji", cube))
    for axes in [(0, 1), (0, 1, 1), (0, 1, 3)]:
        with pytest.raises(ValueError, match=r"ax[ei]s"):
            dl.transpose(x, axes)


def test_a_tensor_beside_a_dtype_that_legate_cannot_hold():
    wide = A.astype(np.longdouble)
    assert_holds(dl.einsum("ij,jk", dl.tensor(A), wide), "numpy", wide @ wide)
    out = dl.tensor(np.zeros((3, 3)))
    assert dl.matmul(wide, wide, out=out) is out
    assert_holds(out, "tensor", A @ A)


def test_einsum_path_takes_tensors():
    assert dl.einsum_path("ij,jk,k", dl.tensor(A), A, A[0]) == np.einsum_path("ij,jk,k", A, A, A[0])


def test_explain_computes_nothing():
    huge = np.broadcast_to(1.0, (20_000, 20_000))
    out = np.zeros(20_000)
    assert str(dl.explain("ij,jk,k->i", huge, huge, huge[0], out=out))
    assert not out.any()


def test_explain_checks_its_arguments():
    with pytest.raises(ValueError, match="'j'"):
        dl.explain("ij,jk", A, np.ones((2, 2)))
    with pytest.raises(TypeError, match="object"):
        dl.explain("ij,jk", A, A, dtype=object)
