"""Real runs on several processes."""

import pytest
from programs import needs_ranks, on_ranks

pytestmark = needs_ranks


@pytest.mark.parametrize(
    ("ranks", "chosen"),
    [
        (2, "[(name, RAGGED) for name in KERNELS] + [('cannon', TINY), ('johnson', TINY)]"),
        (4, "[(name, RAGGED) for name in ('summa', 'cannon 3x3', 'solomonik', 'mttkrp')]"),
    ],
    ids=["2 ranks", "4 ranks"],
)
def test_the_algorithms(ranks, chosen):
    program = f"""
        from algorithm_cases import KERNELS, RAGGED, TINY, check_algorithm

        for name, extents in {chosen}:
            check_algorithm(name, extents)
        print("checked")
    """
    output = on_ranks(ranks, program, timeout=300)
    assert output.stdout.count("checked") == ranks
    assert not output.stderr


def test_random_schedules():
    program = """
        import random
        from effort import some_of
        from random_cases import check_automatic_schedule, check_random_schedule

        for seed in range(some_of(60)):
            check_random_schedule(random.Random(seed), most_calls=12)
        for seed in range(some_of(15)):
            check_automatic_schedule(random.Random(seed))
    """
    assert not on_ranks(2, program, "--cpus", 2, timeout=300).stderr


def test_tensors_are_made_saved_and_moved_a_tile_at_a_time(tmp_path):
    import numpy as np

    import distal_legate as dl

    program = """
        import sys
        import numpy as np
        import distal_legate as dl

        m = dl.Machine(2, 3)
        R = dl.random((50, 31), seed=3, distribution=dl.Distribution("xy->yx", m))
        dl.write(sys.argv[1], R)
        T = dl.read(sys.argv[1], distribution=dl.Distribution("xy->*x", m))
        T.redistribute(dl.Distribution("xy->y", dl.Machine(5)))
        F = dl.from_function(lambda i, j: i - j, (50, 31))
        f, r = np.subtract.outer(range(50), range(31)), np.load(sys.argv[1])
        np.testing.assert_allclose(dl.einsum("ki,kj->ij", T, F).numpy(), r.T @ f)
        np.testing.assert_allclose(dl.einsum("ki,kj->ij", r, f, machine=m), r.T @ f)
    """
    on_ranks(2, program, args=[tmp_path / "r.npy"])
    np.testing.assert_array_equal(np.load(tmp_path / "r.npy"), dl.random((50, 31), seed=3).numpy())


def test_what_differs_between_ranks_is_refused_and_a_failure_reaches_them_all():
    program = """
        import os
        import numpy as np
        import pytest
        import distal_legate as dl

        rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
        i, io, ii = dl.indices("i io ii")
        A, B, m = dl.zeros(8), dl.random(8), dl.Machine(2)
        with pytest.raises(ValueError, match="not the same on rank 1"):
            dl.einsum("ij->i", np.random.rand(8, 8), machine=m)
        for x in (B, dl.random(8, distribution=dl.Distribution("x->x", m))):
            with pytest.raises(ValueError, match="not the same on rank 1"):
                ((rank + 1) * x).numpy()
        with pytest.raises(ValueError, match="seed is not the same"):
            dl.random(8, seed=rank)
        with pytest.raises(FileNotFoundError):
            dl.write("no/such/folder.npy", B)

        def leaf(out, values):
            1 / (1 - dl.rank())

        dl.schedule(A[i], B[i]).distribute([i], [io], [ii], m).substitute([ii], leaf).compile()()
        with pytest.raises(ZeroDivisionError if rank == 1 else RuntimeError):
            A.numpy()
        P, Q = dl.tensor(np.ones((8, 8)), symmetry=dl.Symmetric(0, 1)), dl.zeros((8, 8))
        (j,) = dl.indices("j")
        rows = dl.schedule(Q[i, j], P[i, j]).distribute([i], [io], [ii], m)
        rows.substitute([ii, j], lambda out, x: 1 / (1 - dl.rank())).compile()()
        with pytest.raises(ZeroDivisionError if rank == 1 else RuntimeError):
            dl.wait()
        assert P.numpy().sum() == 64
        Z = dl.zeros(8)
        dl.schedule(Z[i], A[i]).compile()()
        with pytest.raises(RuntimeError, match="lost"):
            Z.numpy()
        with pytest.raises(ValueError, match="function returns is not the same"):
            dl.from_function(lambda i: i + dl.rank(), 8)
        A[i] = 2 * B[i]
        np.testing.assert_array_equal(A.numpy(), 2 * B.numpy())
    """
    on_ranks(2, program)


def test_fetched_boxes_are_let_go_and_a_move_that_cannot_fit_is_refused():
    program = """
        import copy
        import pytest
        import distal_legate as dl

        i, j = dl.indices("i j")
        m, n = dl.Machine(2), 2400
        T, U = (dl.random((n, n), distribution=dl.Distribution("xy->y", m)) for _ in range(2))
        for _ in range(2):
            U[i, j] = T[j, i]
            dl.wait()
            T[i, j] = U[j, i]
            dl.wait()
        U[...] = T
        kept = [copy.copy(T) for _ in range(2)]
        with pytest.raises(MemoryError):
            T.redistribute(dl.Distribution("xy->*", m))
        assert (T == kept[1]).all()
    """
    on_ranks(2, program, "--sysmem", 140)
