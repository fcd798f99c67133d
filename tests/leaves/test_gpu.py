"""Runs on real GPUs. With DISTAL_REQUIRE_GPU=1, having none is a failure."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.sparse
from array_cases import DTYPES, PRODUCTS, WIDE, check_contraction
from effort import some_of
from function_cases import NEVER_GATHER, check, operand
from gpu_cases import random_gpu_case
from programs import under_python
from random_cases import check_automatic_schedule, check_random_schedule
from random_programs import LARGE, Program
from sparse_cases import check_named_kernels, check_random_sparse_statement, named_kernels
from strided_cases import check_statement_on_views
from symmetric_cases import check_statement, check_ufunc, with_symmetry

import distal_legate as dl
from distal_legate.compiler.processors import described
from distal_legate.runtime import config

HARDWARE = config.hardware()
pytestmark = pytest.mark.skipif(
    not HARDWARE.has_cupy and not os.environ.get("DISTAL_REQUIRE_GPU"),
    reason="CuPy is not installed" if HARDWARE.gpus else "this process has no GPU",
)
IS_MOCK = "MOCK_GPUS" in os.environ
LEAVES = [None, "cupynumeric"] if find_spec("cupynumeric") and not IS_MOCK else [None]
#: The mock's kernels take long to compile.
SEEDS = range(some_of(10) if IS_MOCK else 100)
GPUS = dl.Machine(2, kind="gpu")
i, j, k, io, ii = dl.indices("i j k io ii")


@pytest.fixture(autouse=True)
def _has_gpus():
    assert HARDWARE.has_cupy, "these tests need a GPU and CuPy"


@pytest.mark.parametrize("leaf", LEAVES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_and_many_axes(dtype, leaf):
    for number, subscripts in enumerate(PRODUCTS + WIDE):
        check_contraction(subscripts, dtype, leaf, adds=number % 2 and dtype != "?", machine=GPUS)


def test_random_programs():
    for seed in SEEDS[:30]:
        with dl.options(delegate_below=(None, 0)[seed % 2]):
            Program(seed, LARGE).run(40)


def test_subnormal_singles_survive():
    x = np.full(1 << 20, 1e-40, np.float32)
    np.testing.assert_array_equal((2 * dl.tensor(x)).numpy(), 2 * x)


def test_what_cupy_computes_otherwise_runs_on_cpus():
    x, n = np.ones(1 << 18), np.arange(1 << 18)
    for function, values, on_gpus in [
        (lambda x: x // 0.1, x, False),
        (np.spacing, x, False),
        (np.logical_not, 1j * x, False),
        (lambda n: n ** (n & 1), n, False),
        (lambda n: n**3 % 7, n, True),
    ]:
        found = function(dl.tensor(values))
        assert found.contents.store().allocation.is_on_gpus == on_gpus
        np.testing.assert_array_equal(found.numpy(), function(values))


def test_random_schedules():
    for seed in SEEDS:
        for leaf in LEAVES:
            check_random_schedule(random.Random(seed), leaf, most_calls=4 if leaf else 12)
        check_automatic_schedule(random.Random(seed))


def test_gpus_are_the_default_and_the_host_never_reads_stale_values(compiled):
    A, B = dl.zeros((64, 64)), dl.random((64, 64))
    b = B.numpy()
    assert "processors: GPUs" in str(dl.explain("ik,kj->ij", B, B))
    for count in (1, 2, 3):
        A[i, j] += B[i, k] * B[k, j]
        np.testing.assert_allclose(A.numpy(), count * b @ b)
    assert A.contents.store().allocation.in_framebuffers


def test_another_thread_is_refused_only_the_tensors_on_gpus():
    A, B = (dl.tensor(np.ones((401, n))) for n in (402, 403))
    on_gpus = 2 * A
    dl.wait()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: float((B + 1).sum())).result() == 2 * B.size
        with pytest.raises(RuntimeError, match="Tensors on GPUs"):
            thread.submit(on_gpus.numpy).result()
    assert (on_gpus.numpy() == 2).all()


def test_host_arrays_and_a_kernel_of_ones_own(compiled):
    def double(out, values):
        assert isinstance(values, np.ndarray)
        out += 2 * values

    b = np.arange(36.0).reshape(6, 6)
    np.testing.assert_array_equal(dl.einsum("ik,kj->ij", b, b), b @ b)
    A, B = dl.zeros((6, 6)), dl.tensor(b) @ dl.tensor(b)
    rows = dl.schedule(A[i, j], B[i, j]).distribute([i], [io], [ii], GPUS)
    rows.substitute([ii, j], double).compile()()
    np.testing.assert_array_equal((A + B).numpy(), 3 * b @ b)


def test_float32_keeps_its_precision_unless_tf32_is_asked_for():
    b = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    B, exact = dl.tensor(b), b.astype(float) @ b

    def error():
        return np.linalg.norm((B @ B).numpy() - exact) / np.linalg.norm(exact)

    with dl.options(tf32=True):
        assert error() < 2e-3
    assert error() < 5e-6


def test_an_intermediate_that_outgrows_the_framebuffer_is_never_stored():
    program = """
        import numpy as np
        import distal_legate as dl

        X, w = dl.random((6000, 4)), dl.random(6000)
        x, y = X.numpy(), np.exp(X @ X.T) @ w
        np.testing.assert_allclose(y.numpy()[:50], np.exp(x[:50] @ x.T) @ w.numpy())
    """
    under_python(program, env={"LEGATE_CONFIG": "--gpus 1 --fbmem 64 --sysmem 200"})


def test_more_than_the_framebuffer_holds():
    program = """
        import numpy as np
        import distal_legate as dl

        B = dl.random((2048, 2048))
        assert "streamed from the host" in str(dl.explain("ik,kj->ij", B, B))
        np.testing.assert_allclose((B @ B).numpy(), B.numpy() @ B.numpy())
        doubled = [2 * dl.tensor(np.full((1024, 1024), float(n))) for n in range(20)]
        assert [T.numpy().mean() for T in doubled] == list(range(0, 40, 2))
    """
    under_python(program, env={"LEGATE_CONFIG": "--gpus 1 --fbmem 64"})


@pytest.mark.parametrize("by_rows", [False, True])
def test_the_sparse_benchmarks_kernels(by_rows):
    check_named_kernels(dl.Machine(3, kind="gpu"), by_rows)


def test_sparse_statements_go_to_gpus_by_default():
    kernels = named_kernels(dl.Machine(1), lambda ndim: f"{'xyz'[:ndim]}->x")
    for name, (left, right, _, expected) in kernels.items():
        schedule = dl.automatic(dl.schedule(left, right))
        on_gpus = "processors: GPUs" in described(schedule.nest, schedule.tensors, HARDWARE)[0]
        assert on_gpus == (name != "SpGEMM"), name
        schedule.compile()()
        np.testing.assert_array_equal(left.tensor.numpy(), expected, name)


def test_random_sparse_statements():
    for seed in SEEDS:
        case, schedule = random_gpu_case(seed)
        schedule.compile()()
        case.check()
        check_random_sparse_statement(seed)


def test_scipys_arrays_in_many_blocks_of_threads(compiled):
    b = scipy.sparse.random_array((20_000, 20_000), density=0.002, format="csr", rng=0)
    x, u = np.random.default_rng(0).random((2, 20_000, 8))
    np.testing.assert_allclose(dl.einsum("ij,jk->ik", b, x), b @ x)
    np.testing.assert_allclose(dl.einsum("ij,jk,kl->il", b, x, u[:8]), b @ x @ u[:8])
    total = dl.tensor(b) + dl.tensor(b.T.tocsr())
    assert (total.scipy() != b + b.T).nnz == 0


def test_a_sparse_statement_that_does_not_fit_runs_on_cpus():
    program = """
        import numpy as np
        import scipy.sparse
        import distal_legate as dl

        b, x = scipy.sparse.eye_array(8_000_000, format="csr"), dl.random(8_000_000)
        y = dl.tensor(b) @ x
        np.testing.assert_array_equal(y.numpy(), x.numpy())
        assert not y.contents.store().allocation.in_framebuffers
    """
    under_python(program, env={"LEGATE_CONFIG": "--gpus 1 --fbmem 128"})


def test_random_packed_and_cyclic_statements():
    with dl.options(delegate_below=0):
        for seed in SEEDS[:20]:
            check_statement(random.Random(seed), by_hand=seed % 2, most_calls=6)
            check_ufunc(random.Random(seed))


@pytest.mark.parametrize("group", [dl.Symmetric(0, 1), dl.Antisymmetric(0, 1)])
def test_packed_products_in_many_blocks_stay_in_the_framebuffer(group):
    m = np.random.default_rng(0).standard_normal((2200, 2200))
    x = m[:, :32].copy()
    M, X = dl.tensor(m := with_symmetry(m, [group]), symmetry=group), dl.tensor(x)
    assert "processors: GPUs" in str(dl.explain("ik,kj->ij", M, X))
    Y, S = M @ X, dl.zeros(m.shape, symmetry=dl.Symmetric(0, 1))
    S[i, j] = Y[i, k] * Y[j, k]
    assert all(T.contents.store().allocation.in_framebuffers for T in (M, Y, S))
    np.testing.assert_allclose(S.numpy(), (m @ x) @ (m @ x).T, atol=1e-5)


def test_random_views(compiled):
    for seed in SEEDS[:12]:
        check_statement_on_views(seed)


@pytest.mark.parametrize("name", NEVER_GATHER)
def test_an_array_function(name, compiled):
    array = operand((9, 8))
    check(NEVER_GATHER[name], array, dl.tensor(array, distribution=dl.Distribution("xy->x", GPUS)))


def test_views_of_more_than_the_framebuffer_holds():
    program = """
        import numpy as np
        import distal_legate as dl

        x = np.arange(1500.0**2).reshape(1500, 1500)
        X = dl.tensor(x)
        assert X.trace() == x.trace()
        for one in (x, X):
            one[::4, ::-4] *= 2
            np.einsum("ii->i", one)[...] += 1
        np.testing.assert_array_equal(X.numpy(), x)
        # Each fits, and takes far more than its view's elements.
        tensors = [dl.tensor(x[:600]) for _ in range(4)]
        assert {float(T[::3, ::3].sum()) for T in tensors} == {x[:600:3, ::3].sum()}
    """
    under_python(program, env={"LEGATE_CONFIG": "--gpus 1 --fbmem 16"})


def test_work_on_cpus_sees_what_gpus_wrote(tmp_path):
    B = dl.random((96, 96))
    b, A = B.numpy(), B @ B
    perm, L, U = dl.linalg.lu(A, GPUS)
    np.testing.assert_allclose((L @ U).numpy(), (b @ b)[perm])
    S = dl.zeros((96, 96), symmetry=[dl.Symmetric(0, 1)])
    S[i, j] = A[i, j] + A[j, i]
    cyclic = dl.tensor(b, distribution=dl.Distribution("xy->x", GPUS, block=(1, 1)))
    dl.write(tmp_path / "a.npy", (S + S) @ cyclic)
    read = dl.read(tmp_path / "a.npy", distribution=dl.Distribution("xy->x", GPUS))
    np.testing.assert_allclose((2 * read).numpy(), 4 * (b @ b + (b @ b).T) @ b)
