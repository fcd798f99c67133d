"""Writing and reading (global rank, value) pairs."""

import random

import numpy as np
import pytest
from library_cases import KINDS, check_pairs
from programs import needs_ranks, on_ranks

import distal_legate as dl

ANTI = dl.Antisymmetric(0, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_pairs_of_random_tensors(kind):
    for seed in range(25):
        check_pairs(random.Random(seed), kind)


@pytest.mark.parametrize("format", [None, dl.CSR], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("ranks", "values", "error", "words"),
    [
        ([0, 6], 1, ValueError, "no global rank 6"),
        ([-1], 1, ValueError, "no global rank -1"),
        (np.array([2**63], np.uint64), 1, ValueError, "no global rank"),
        ([0.0], 1, TypeError, "whole numbers"),
        ([True], 1, TypeError, "whole numbers"),
        ([0, 1], [1, 2, 3], ValueError, "one for each"),
        ([0], [1.5], TypeError, "cannot take float64"),
        ([0], [256], OverflowError, "256"),
    ],
)
def test_bad_pairs_are_refused(format, ranks, values, error, words):
    T = dl.tensor(np.eye(2, 3, dtype="u1"), format=format)
    with pytest.raises(error, match=words):
        T.write_pairs(ranks, values)
    np.testing.assert_array_equal(T.numpy(), np.eye(2, 3))


def test_mirror_images_must_agree_and_count_once():
    T = dl.zeros((3, 3), symmetry=ANTI)
    T.write_pairs([1, 3, 4, 2, 2], [0.1 + 0.2, -0.3, 0, 9, 5])
    T.write_pairs([5, 5, 7], [1, 2, -3], add=True)
    expected = [[0, 0.3, 5], [-0.3, 0, 3], [-5, -3, 0]]
    np.testing.assert_allclose(T.numpy(), expected)
    for ranks, values, words in [
        ([2, 1, 3], [7, 1, 1], "mirror images differ"),
        ([2, 1, 3], [7, np.nan, 1], "mirror images differ"),
        ([2, 4], [7, 1e-300], "global rank 4 lies on a diagonal"),
    ]:
        with pytest.raises(ValueError, match=words):
            T.write_pairs(ranks, values)
    np.testing.assert_allclose(T.numpy(), expected)


def test_a_compiled_kernel_sees_the_pairs_and_a_pattern_grows():
    i, j = dl.indices("i j")
    B, y = dl.zeros((2, 3), format=dl.CSR), dl.zeros(2)
    kernel = dl.schedule(y[i], B[i, j]).compile()
    for ranks, nnz, sums in [([4, 0], 2, [1, 1]), ([4], 2, [1, 2]), ([5, 0], 3, [2, 3])]:
        B.write_pairs(ranks, 1, add=True)
        kernel()
        assert (B.nnz, y.numpy().tolist()) == (nnz, sums)


def test_global_ranks_reach_as_far_as_int64():
    T = dl.zeros((2**31, 2**32 - 1), format=dl.COO)
    T.write_pairs([T.size - 1], [2.0])
    assert [c.tolist() for c in T.coordinates()[0]] == [[2**31 - 1], [2**32 - 2]]
    assert T.read_pairs([T.size - 2, T.size - 1]).tolist() == [0, 2]
    with pytest.raises(ValueError, match="more elements than int64"):
        dl.zeros((2**32, 2**32), format=dl.COO).read_pairs([0])


def test_reading_zeros_takes_no_memory():
    assert dl.zeros((2**25, 2**25)).read_pairs([2**49]).tolist() == [0]


@pytest.mark.parametrize("shape", [(0, 3), (2,) * 8, (1,) * 63 + (3,), (600, 500)], ids=len)
def test_unusual_shapes(shape):
    T = dl.zeros(shape, "i8")
    ranks = np.arange(T.size)[::-1]
    T.write_pairs(ranks, ranks)
    np.testing.assert_array_equal(T.numpy().ravel(), np.arange(T.size))
    np.testing.assert_array_equal(T.read_pairs(ranks), ranks)
    np.testing.assert_array_equal(*T.local_pairs())


@needs_ranks
@pytest.mark.slow
def test_each_rank_gives_its_own_pairs():
    program = """
        import random
        import numpy as np
        import pytest
        from library_cases import check_pairs
        import distal_legate as dl

        me = dl.rank()
        check_pairs(random.Random(1), "packed")
        check_pairs(random.Random(2), "sparse")

        # Each rank has room for its half, and not for the whole.
        rows = dl.Distribution("xy->x", dl.Machine(2))
        T = dl.zeros((4096, 4096), distribution=rows)
        T.write_pairs([[T.size - 1, 7], [0, 7]][me], me + 1)
        assert T.read_pairs([[7, T.size - 1], [0]][me]).tolist() == [[2, 1], [2]][me]
        assert T.max() == 2
        del T

        A = dl.zeros((4, 4), distribution=rows, symmetry=dl.Antisymmetric(0, 1))
        for ranks, words in [([1, 4], "images differ"), ([1, 5], "diagonal"), ([16, 1], "no glob")]:
            with pytest.raises(ValueError, match=words):
                A.write_pairs([ranks[me]], 1)
        with pytest.raises(ValueError, match="not the same on rank 1"):
            A.write_pairs([], [], add=me == 0)
        ranks, values = A.local_pairs()
        assert (ranks.tolist(), values.any()) == ([[4], [8, 9, 12, 13, 14]][me], False)
        A.write_pairs([[1], []][me], 3)
        assert A.map(np.abs).sum() == 6
        print("checked", dl.rank_count())
    """
    output = on_ranks(2, program, "--sysmem", 120, timeout=300)
    assert output.stdout.count("checked 2") == 2
    assert not output.stderr
