"""Other libraries on tensors, beyond the manual's recipes."""

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator, lsqr

import distal_legate as dl

X = np.random.default_rng(0).random((6, 7, 8))


@pytest.mark.parametrize("format", [None, dl.CSR])
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_matrix_is_scipys_operator(format, dtype):
    matrix = scipy.sparse.random_array((9, 6), density=0.6, dtype=dtype, rng=0).toarray()
    A, block = dl.tensor(matrix, format=format), X[0, :, :6].T @ X[1][:, :2] + 1j
    operator, image = aslinearoperator(A), matrix @ block
    np.testing.assert_allclose(operator @ block, image)
    np.testing.assert_allclose(operator.H @ image, matrix.conj().T @ image)
    np.testing.assert_allclose(operator.H @ image[:, 0], matrix.conj().T @ image[:, 0])
    np.testing.assert_allclose(lsqr(A, matrix @ np.ones(6), atol=0, btol=0)[0], 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["parafac", "tucker", "tensor_train", "logsumexp", "digamma"])
def test_tensorly_gives_numpys_result_with_no_copy_on_the_host(name, monkeypatch):
    tl = pytest.importorskip("tensorly", reason="the examples extra has it")
    from tensorly.decomposition import parafac, tensor_train, tucker

    import distal_legate.integrations.tensorly  # noqa: F401

    call = {
        "parafac": lambda x: parafac(x, 2, n_iter_max=2, random_state=0).to_tensor(),
        "tucker": lambda x: tucker(x, [2, 3, 2], n_iter_max=2, random_state=0).to_tensor(),
        "tensor_train": lambda x: tensor_train(x, [1, 2, 3, 1]).to_tensor(),
        "logsumexp": lambda x: tl.logsumexp(1000 * x, 1),
        "digamma": tl.digamma,
    }[name]
    expected, tensor = call(X), dl.tensor(X)
    monkeypatch.setattr(dl.Tensor, "__array__", lambda *_, **__: pytest.fail("it was copied"))
    with tl.backend_context("distal_legate"):
        found = call(tensor)
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-10)
