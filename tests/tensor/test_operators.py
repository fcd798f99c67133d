"""Tensors in arithmetic, in NumPy's functions, and beside other Legate libraries."""

import copy
import operator
import pickle

import numpy as np
import opt_einsum
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distal_legate as dl

numbers = np.random.default_rng(0)
a = numbers.integers(1, 9, (5, 4))
OTHERS = [3, 0.5, 2j, np.float32(3), a[0], a[:, :1] / 2, a.astype("int8")[None]]


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("apply", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_an_operator_has_numpys_values_type_and_broadcasting(apply, other):
    T = dl.tensor(a, distribution=dl.Distribution("xy->xy", dl.Machine(2, 3)))
    for result, expected in [
        (apply(T, other), apply(a, other)),
        (apply(other, T), apply(other, a)),
        (apply(T, dl.tensor(other)), apply(a, np.asarray(other))),
    ]:
        assert isinstance(result, dl.Tensor)
        assert_array_equal(result.numpy(), expected, strict=True)


def test_an_operator_in_place_changes_the_tensor_that_kernels_hold():
    T = same = dl.tensor(a, "float64")
    T += T
    T *= a[0]
    T[...] -= 1
    T /= 4
    assert T is same
    assert_array_equal(T.numpy(), (2 * a * a[0] - 1) / 4)
    with pytest.raises(TypeError, match="complex128"):
        T += 1j
    with pytest.raises(ValueError, match="shape"):
        T += np.ones((2, 5, 4))


def test_numpys_contractions_run_here_and_its_other_functions_on_a_copy():
    z = a + 1j
    T = dl.tensor(z)
    for result, expected in [
        (-T.conj().T @ T, -z.conj().T @ z),
        (a.T @ T, a.T @ z),
        (np.einsum("ij,kj", T, T), z @ z.T),
        (np.tensordot(T, T), (z * z).sum()),
    ]:
        assert isinstance(result, dl.Tensor)
        assert_allclose(result.numpy(), expected)
    assert_array_equal(np.abs(T), np.abs(z))
    assert_array_equal(np.concatenate([T, T]), np.concatenate([z, z]))
    assert_array_equal(np.from_dlpack(T), z)
    with pytest.raises(ValueError, match="read-only"):
        np.nan_to_num(T, copy=False)
    assert np.add(T, 1, out=T, where=a > 4) is T
    assert_array_equal(T.numpy(), z + (a > 4))


def test_other_elementwise_functions():
    x = a - 4.5
    T = dl.tensor(x, distribution=dl.Distribution("xy->yx", dl.Machine(2, 3)))
    for apply in (lambda v: v**2, lambda v: 7 // v, lambda v: v % a[0], abs, np.exp):
        assert isinstance(apply(T), dl.Tensor)
        assert_array_equal(apply(T).numpy(), apply(x))
    for apply in (operator.eq, operator.ne, operator.lt, operator.ge):
        assert_array_equal(apply(T, dl.tensor(x[0])), apply(x, x[0]), strict=True)
    assert (T * np.longdouble(2)).dtype == np.longdouble
    assert_array_equal(np.sign(T, out=T).numpy(), np.sign(x))
    assert_array_equal((-dl.tensor(np.full(9, complex(np.inf, 1)))).numpy(), complex(-np.inf, -1))


@pytest.mark.parametrize("storage", [{}, {"format": dl.CSR}, {"symmetry": dl.Symmetric(0, 1)}])
def test_logical_functions_take_any_number(storage):
    x = np.diag([0.0, 2, -1])
    with dl.options(delegate_below=1):
        for number in (2, -0.5, np.float32(3), 0):
            found = np.logical_and(dl.tensor(x, **storage), number)
            assert_array_equal(found.numpy(), np.logical_and(x, number), strict=True)


def test_copies_are_independent():
    T = dl.tensor(a, distribution=dl.Distribution("xy->x", dl.Machine(2)), name="T")
    copies = [copy.copy(T), copy.deepcopy(T), pickle.loads(pickle.dumps(T)), dl.tensor(T)]
    T[...] = dl.tensor(7)
    assert_array_equal(T.numpy(), 7)
    for twin in copies:
        assert_array_equal(twin.numpy(), a, strict=True)


def test_cupynumeric_arrays_go_in_and_out_as_copies():
    dl.start()
    import cupynumeric

    x = cupynumeric.array(a * 1.0)
    for view in (x, x.T, x[1:, 2], x.sum(), cupynumeric.broadcast_to(x[0], (3, 4)), x[:0]):
        expected = np.asarray(view).copy()
        T = dl.tensor(view)
        x += 1
        back = T.cupynumeric()
        T += 1
        assert_array_equal(np.asarray(back), expected, strict=True)
    square = numbers.random((500, 500))
    T = dl.tensor(square)
    T[...] = cupynumeric.asarray(T).T
    assert_array_equal(T.numpy(), square.T)


def test_a_ufunc_of_a_sparse_tensor_takes_keywords_at_their_defaults():
    left, T = np.ones((2, 3)), dl.tensor(np.eye(3), format=dl.CSR)
    product = np.matmul(left, T, out=None, casting="same_kind", dtype=None)
    assert_array_equal(product.numpy(), left)
    assert np.negative(T, where=True, subok=True).format == dl.CSR
    with pytest.raises(TypeError, match="not supported with these arguments"):
        np.matmul(left, T, dtype=np.dtype(float))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_one_element_keeps_the_sign_of_zero(shape, dtype):
    x = np.full(shape, -0.0, dtype)
    for function in (copy.copy, operator.neg, lambda x: x * 2, lambda x: x + x, lambda x: x.T):
        assert function(dl.tensor(x)).numpy().tobytes() == function(x).tobytes()


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("combine", [operator.mul, operator.sub, np.multiply])
def test_masked_arrays_and_matrices_keep_their_meaning(combine):
    x = np.arange(4.0).reshape(2, 2)
    for other in (np.ma.array(x + 1, mask=np.eye(2)), np.matrix(x + 1)):
        for turn in (1, -1):
            result, expected = (combine(*(own, other)[::turn]) for own in (dl.tensor(x), x))
            assert np.ma.asarray(result).tolist() == expected.tolist()
    sparse = dl.tensor(x, format=dl.CSR)
    assert_array_equal((sparse @ np.matrix(x)).numpy(), x @ x)


def test_bitwise_operators():
    x = np.arange(-6, 6).reshape(3, 4)
    combine = lambda a: (~a & 5 | 3 ^ a << 2) >> 1  # noqa: E731
    assert_array_equal(combine(dl.tensor(x)).numpy(), combine(x))


def test_a_tensor_can_be_the_out_of_other_libraries():
    x = np.arange(4.0).reshape(2, 2)
    T, out = dl.tensor(x), dl.zeros((2, 2))
    assert np.clip(T, 1, 2, out=out) is out
    assert_array_equal(out.numpy(), x.clip(1, 2))
    opt_einsum.contract("ij,jk", T, T, out=out, backend="distal_legate")
    assert_array_equal(out.numpy(), x @ x)
    out[:] += 1
    assert_array_equal(out.numpy(), x @ x + 1)
    (sparse := dl.zeros((2, 2), format=dl.CSR))[:] = x
    assert_array_equal(sparse.scipy().toarray(), x)


def test_the_real_and_imaginary_parts_can_be_assigned():
    z = np.arange(6.0).reshape(2, 3) * (1 + 2j)
    T = dl.tensor(z)
    for x in (T, z):
        x.real *= 3
        x[1].imag = x[0].real
    assert_array_equal(T.numpy(), z)
