"""What recording promises: fusion, one plan for a loop, bounded memory, and safe interruptions."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import under_python

import distal_legate as dl
from distal_legate.compiler.graph import compiling, steps
from distal_legate.compiler.kernel import lowered

numbers = np.random.default_rng(0)
i, j, k = dl.indices("i j k")
SMALL_POOL = {"LEGATE_CONFIG": "--sysmem 400"}


@pytest.fixture(autouse=True)
def nothing_pending():
    dl.wait()


def test_a_chain_is_one_step_with_its_reduction_and_its_contractions():
    x, y, w = numbers.random((900, 8)), numbers.random((800, 8)), numbers.random(800)
    X, Y = dl.tensor(x, name="X"), dl.tensor(y, name="Y")
    result = np.exp(X @ Y.T) @ dl.tensor(w)
    program = dl.explain(result)
    assert len(program) == 1
    assert "= X[i, k] * Y[j, k]  (not stored)" in str(program)
    assert program.cost().flops > 2 * 900 * 800 * 8
    assert program.cost().peak_bytes < 900 * 800
    assert_allclose(result.numpy(), np.exp(x @ y.T) @ w)
    assert "Nothing is pending" in str(dl.explain(result))


@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e20), ("f4", 1e-25), ("f8", 1e200)])
def test_a_factor_that_brings_values_into_range_is_not_moved_past_a_contraction(dtype, size):
    x = np.full((150, 150), size, dtype)
    X, Y, S, T = (dl.tensor(x, format=one) for one in (None, None, dl.CSR, dl.CSR))
    for scale in (1 / size, 1 / X.max(), dl.tensor(1 / size, dtype)):
        product = (X * scale) @ (Y * scale)
        assert_allclose(product.numpy(), 150, 1e-4)
        assert_allclose(((S * scale) * (T * scale)).sum(), x.size, 1e-4)
    ordinary = (2.0 * X) @ Y
    assert len(dl.explain(ordinary)) == 1


def test_one_pass_gives_several_results_and_takes_in_what_lies_between():
    a, v = numbers.random((20_000, 60)), numbers.random(60) / 30
    A, V = dl.tensor(a), dl.tensor(v)
    p = np.tanh(A @ V)
    gradient = A.T @ (p - 1)
    assert len(dl.explain(gradient)) == 1
    assert_allclose(gradient.numpy(), a.T @ (np.tanh(a @ v) - 1))
    assert_allclose(p.numpy(), np.tanh(a @ v))


def test_what_is_dropped_is_not_computed_and_what_is_equal_is_computed_once():
    A = dl.random((300, 300))
    A @ A @ A
    result = np.exp(A @ A.T) + np.exp(A @ A.T).T
    assert dl.explain(result).cost().flops < 3 * 300**3


def test_a_sparse_step_is_explained_once_its_operands_have_patterns():
    B = dl.tensor(np.eye(50), format=dl.CSR, name="B")
    y, C = dl.zeros(50), B @ B
    y[i] = C[i, j] * dl.random(50)[j]
    assert "not known until" in str(dl.explain(y))
    assert dl.explain(y).cost().flops > 0


@pytest.mark.parametrize("reads", [True, False])
def test_a_loop_with_changing_numbers_is_planned_once(reads):
    x, a = numbers.random(50_021), numbers.random(50_021)
    X, A = dl.tensor(x), dl.tensor(a)

    def iterate(count):
        nonlocal x, X
        for n in range(count):
            X, x = (np.sqrt(v * v + (0.5 + n) * w) / (2 + n) for v, w in ((X, A), (x, a)))
            if reads:
                assert_allclose(float(X @ A), x @ a)
        return compiling.executable_of.cache_info().misses, lowered.cache_info().misses

    assert iterate(60) == iterate(200)
    assert_allclose(X.numpy(), x)


def test_an_intermediate_that_only_a_name_holds_stops_being_stored_and_is_there_if_wanted(
    monkeypatch,
):
    x, stored, run = numbers.random((700, 5)), [], steps.Step.run
    X = dl.tensor(x)
    monkeypatch.setattr(compiling.Executable, "batches", lambda *_: {})
    monkeypatch.setattr(
        steps.Step,
        "run",
        lambda step, values: (
            stored.extend(one.signature.shape for one in step.outputs),
            run(step, values),
        ),
    )
    for n in range(5):
        K = np.exp(X @ X.T / (n + 1))
        assert_allclose((K @ X).numpy(), np.exp(x @ x.T / (n + 1)) @ x)
    assert stored.count((700, 700)) == 1
    X += 1
    assert_allclose(K.numpy(), np.exp(x @ x.T / 5))


@pytest.mark.slow
def test_a_matrix_that_is_larger_than_the_pool_is_never_stored():
    program = """
        import numpy as np
        import distal_legate as dl

        X, w = dl.tensor(np.full((15_000, 2), 0.5)), dl.tensor(np.ones(15_000))
        np.testing.assert_allclose((np.exp(X @ X.T) @ w).numpy(), 15_000 * np.exp(0.5))
        K = np.exp(X @ X.T)
        np.testing.assert_allclose(float(w @ (K @ w)), 15_000**2 * np.exp(0.5))
    """
    under_python(program, env=SMALL_POOL)


@pytest.mark.slow
def test_a_loop_that_never_reads_has_bounded_memory():
    program = """
        import resource
        import numpy as np
        import distal_legate as dl
        from distal_legate.runtime import access

        access.legate()  # or it starts once the work has taken long enough, and adds to the peak

        def peak_after(count, size):
            total, values = dl.zeros(size), np.ones(size)
            for n in range(count):
                total = total + dl.tensor(values) * n
            assert total.max() == count * (count - 1) / 2
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

        for count, size in ((2000, 20_000), (60, 150_000), (12, 3_000_000)):
            first = peak_after(count, size)
            assert peak_after(8 * count, size) < first + 40
    """
    under_python(program, env=SMALL_POOL)


def test_small_tensors_start_nothing_and_compile_nothing():
    under_python("""
        import sys
        import numpy as np
        import distal_legate as dl
        from distal_legate.leaves.llvm import jit

        del jit._load
        (i,), x, y = dl.indices("i"), dl.tensor(np.ones(64)), dl.zeros(64)
        y[i] = 2 * x[i] + y[i]
        y[1:] -= np.exp(0 * x[1:])
        assert (float(x @ y), y.max(), np.linalg.norm(x)) == (65, 2, 8)
        assert "legate.core" not in sys.modules
    """)


@pytest.mark.parametrize("reads", [False, True])
def test_a_signals_handler_finds_tensors_whole_and_its_exception_loses_nothing(monkeypatch, reads):
    x = dl.tensor(np.ones(30_011 + reads))
    seen, run = [], steps.Step.run

    def handle(number, frame):
        seen.append(x.max() if reads else 4)
        raise TimeoutError

    def interrupted(step, values):
        monkeypatch.undo()
        run(step, values)
        signal.raise_signal(signal.SIGALRM)

    x[1:] += 1
    x[1:] *= 2
    monkeypatch.setattr(steps.Step, "run", interrupted)
    before = signal.signal(signal.SIGALRM, handle)
    try:
        with pytest.raises(TimeoutError):
            dl.wait()
    finally:
        assert signal.signal(signal.SIGALRM, before) is handle
    assert seen == [4]
    assert_array_equal(x.numpy()[:3], [1, 4, 4])


def test_an_error_in_recorded_work_spoils_only_what_depends_on_it():
    x = dl.random(2**20)
    huge, fine = x[:, None] * x, x + 1
    assert fine.min() >= 1
    with pytest.raises(MemoryError):
        huge.numpy()
    with pytest.raises(RuntimeError, match="lost"):
        huge + 1
    dl.wait()


def test_a_refused_statement_leaves_its_target():
    x = dl.tensor(np.full(50_000, 2))
    with pytest.raises(ValueError, match="negative integer powers"):
        x **= -3
    with pytest.raises(OverflowError):
        x += 2**70
    assert (x == 2).all()


def test_a_store_that_another_library_holds_is_kept_up_to_date():
    x = dl.tensor(np.ones(100_000))
    x *= 2
    store = x.__legate_data_interface__
    import cupynumeric

    shared = cupynumeric.asarray(x)
    x[i] = 3 * x[i]
    assert store
    assert float(shared.sum()) == 600_000
