"""Several ranks that work on their shares by address: what that takes, counted, and its errors."""

import pytest
from programs import needs_ranks, on_ranks

pytestmark = [needs_ranks, pytest.mark.slow]

START = """
    import numpy as np
    import pytest
    import distal_legate as dl
    from counting import MIB, counted, resident_bytes, restart_peak

    rank = dl.rank()

    def steady(step):
        for _ in range(6):
            step()
        with counted() as counts:
            step()
        return counts["launches"], counts["meetings"], counts["sent"]
"""

SCALARS = """
    import scipy.sparse

    side = 600
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    poisson, ones = scipy.sparse.kronsum(line, line, "csr"), np.ones(side**2)

    def gradients(A, x, r, p):
        rr = r @ r
        while True:
            Ap = A @ p
            alpha = rr / (p @ Ap)
            x, r, old = x + alpha * p, r - alpha * Ap, rr
            rr = r @ r
            p = r + (rr / old) * p
            yield float(rr)

    given = poisson, 0 * ones, ones, ones
    ours, theirs = gradients(*map(dl.tensor, given)), gradients(*given)
    launches, meetings, sent = steady(lambda: np.testing.assert_allclose(next(ours), next(theirs)))
    # They meet for the program, the halo, the two sums, and the stores of Ap and the new p.
    assert (launches, sent) == (0, 2 * side * 8) and meetings <= 6, (launches, meetings, sent)

    x, y = dl.random(1 << 19), dl.random(1 << 19)
    assert steady(lambda: float(x @ y)) == (0, 2, 0)
    A = dl.tensor(poisson)
    y = A @ dl.tensor(ones)
    dl.wait()
    assert dl.explain(A @ y).cost().bytes_moved == pytest.approx(2 * side * 8, rel=0.1)
"""

VIEWS = """
    u = dl.random((600, 500))
    expected, inner = u.numpy(), (slice(1, -1),) * 2

    def smooth():
        for v in (u, expected):
            v[inner] = 0.25 * (v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:])
        assert float(u[300, 7]) == expected[300, 7]

    launches, _, sent = steady(smooth)
    assert launches == 0 and sent <= 4 * 500 * 8
    np.testing.assert_array_equal(u.numpy(), expected)

    by_columns = dl.Distribution("xyz->z", dl.Machine(2))
    T = dl.random((40, 100, 100), distribution=by_columns)
    for view, most in (
        (lambda a: a.reshape(4000, 100)[7:] * 2, 0),
        (lambda a: a.reshape(40, 100, 10, 10) * 2, 0),
        (lambda a: a[:, :, ::50] + a[:, :, ::-50], 2 * 4000 * 8 + 2 * 4000 * 8),
    ):
        with counted() as counts:
            result = view(T)
            dl.wait()
        assert counts["sent"] <= most
        np.testing.assert_array_equal(result.numpy(), view(T.numpy()))
"""

REPLICAS = """
    everywhere, n = dl.Distribution("x->*", dl.Machine(2)), 601
    array, expected = np.random.default_rng(0).random((n, n)) / n, np.ones(n)
    A = dl.tensor(array, distribution=dl.Distribution("xy->x", dl.Machine(2)))
    v, w = (dl.tensor(expected, distribution=everywhere) for _ in range(2))

    def power():
        w[...] = A @ v
        v[...] = w + 1
        expected[...] = array @ expected + 1
        np.testing.assert_allclose(float(v.sum()), expected.sum())

    launches, _, sent = steady(power)
    assert (launches, sent) == (0, n * 8), (launches, sent)  # each rank gets the other's half of v

    def product():
        w[...] = A @ v
        float(w.sum())

    assert steady(product)[::2] == (0, 0)  # it keeps that until v is written

    # A schedule's launches see what was written by address, and the other way round.
    i, j, io, ii = dl.indices("i j io ii")
    dl.schedule(w[i], A[i, j] * v[j]).distribute([i], [io], [ii], dl.Machine(2)).compile()()
    np.testing.assert_allclose((A @ w).numpy(), array @ array @ expected)
    assert steady(power)[0] == 0
"""

MEMORY = """
    n = 300
    M, share = dl.tensor(np.eye(n) / 2), n**3 * 8 // 2
    float(np.tanh(dl.einsum("ijk,kl->ijl", dl.random((n, 8, n)), M)).sum())
    before = restart_peak()
    X = T = dl.random((n, n, n))
    assert dl.explain(T.sum(axis=0)).cost().bytes_moved >= n * n * 8
    with counted() as counts:
        for subscripts in ("ijk,kl->ijl", "ijk,il->ljk", "ijk,jl->ilk", "ijk,kl->ijl"):
            X = np.tanh(dl.einsum(subscripts, X, M))
        cost = dl.explain(X).cost()
        dl.wait()
    assert counts["sent"] == pytest.approx(cost.bytes_moved, rel=0.1) and counts["sent"]
    assert resident_bytes("VmHWM") - before < 4 * share
    expected = T[5, 6].numpy()
    for _ in range(4):
        expected = np.tanh(expected / 2)
    np.testing.assert_allclose(X[5, 6].numpy(), expected)

    del X, T
    peak, kept = resident_bytes("VmHWM"), None
    for size in range(17):
        A = dl.random((2000 + size, 3000))
        kept = A if (rank, size) == (1, 3) else kept
        assert (A.T @ A[:, :4]).shape == (3000, 4) and A.max() < 1
    assert resident_bytes("VmHWM") <= peak + 32 * MIB
    assert resident_bytes() - before < 1.5 * share  # two or three of these matrices are alive
"""

ERRORS = """
    x, small = dl.random(1 << 19), dl.tensor(np.ones(3) + rank)
    with pytest.raises(ValueError, match="not the same on rank 1"):
        float((x * small[0]).sum())
    with pytest.raises(ValueError, match="not the same on rank 1"):
        float((x * (1.0 + rank)).sum())

    exponents = dl.from_function(lambda i: np.where(i == (1 << 19) - 1, -1, 1), 1 << 19, int)
    kind, words = (ValueError, "negative") if rank else (RuntimeError, "rank 1")
    with pytest.raises(kind, match=words):
        int((exponents**exponents).sum())
    assert int(exponents.sum()) == (1 << 19) - 2

    # Nothing crosses in this step, and each rank gives it another tensor.
    z = (x, dl.random(1 << 19))[rank] * 2
    with pytest.raises(RuntimeError, match="not all on the same tensors"):
        z.sum()
    print("checked", flush=True)
"""


def test_launches_meetings_traffic_and_memory_on_two_ranks():
    """One job, since starting it takes longer than any part does. It ends out of step."""
    program = START + SCALARS + VIEWS + REPLICAS + MEMORY + ERRORS
    result = on_ranks(2, program, "--cpus", 1, timeout=300, check=False)
    assert result.stdout.count("checked") == 2, result.stderr


def test_each_rank_uses_its_cores_and_random_programs_are_right_with_margins_and_chunks():
    program = """
    import threading
    from random_programs import Program
    from distal_legate.compiler.automatic import scheduler
    from distal_legate.planning import itinerary
    from distal_legate.runtime import contents

    # A tile is done only when another thread has taken the rank's other one.
    both = threading.Barrier(2, timeout=60)
    dl.zeros(1 << 19).contents.visit(contents.Mode.WRITE, lambda tile, lo: both.wait())

    contents._SMALL_ELSEWHERE, itinerary._WORTH_MARGINS = 200, 64
    scheduler.most_exchanged = lambda largest, points, **_: largest // points // 4
    for seed in range(3):
        with dl.options(delegate_below=1):
            Program(seed, ((17, 24, 40),)).run(40)
    """
    assert not on_ranks(3, START + program, "--cpus", 2, timeout=300).stderr
