"""The array functions give NumPy's results, and gather only where the manual says so."""

import numpy as np
import pytest
from effort import thorough
from function_cases import BY_LINES, CASES, GATHER, NEVER_GATHER, check, operand, results
from programs import needs_ranks, on_ranks

import distal_legate as dl

GRID = dl.Distribution("xy->xy", dl.Machine(2, 2))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("shape", "dtype", "xp"), [((7,), "i1", dl), ((5, 4), "f8", np), ((3, 4, 5), "c8", dl)]
)
def test_a_function_of_a_tiny_tensor(name, shape, dtype, xp):
    array = operand(shape, dtype)
    check(CASES[name], array, dl.tensor(array), xp)


@pytest.mark.slow
@pytest.mark.parametrize("name", NEVER_GATHER | BY_LINES)
def test_a_function_never_gathers(name):
    """A tensor with a distribution counts as large."""
    array = operand((9, 8))
    with dl.options(gather="raise"):
        check(CASES[name], array, dl.tensor(array, distribution=GRID))


@pytest.mark.parametrize("name", GATHER)
def test_a_function_that_gathers_obeys_the_option(name):
    x = dl.tensor(operand((9, 8)), distribution=GRID)
    with dl.options(gather="raise"), pytest.raises(dl.GatherWarning):
        results(CASES[name], dl, x)
    with pytest.warns(dl.GatherWarning):
        results(CASES[name], dl, x)


@pytest.mark.parametrize("name", BY_LINES)
def test_a_single_line_counts_as_gathered(name):
    x = dl.tensor(operand((9,)), distribution=dl.Distribution("x->x", dl.Machine(2)))
    with dl.options(gather="raise"), pytest.raises(dl.GatherWarning):
        results(CASES[name], dl, x)


@pytest.mark.parametrize("name", ["argmax", "arange", "linspace", "take"])
def test_an_axis_that_is_longer_than_a_block_of_positions(name):
    array = operand((140_003,))
    array[100_000] = 9
    with dl.options(gather="raise", delegate_below=1):
        check(CASES[name], array, dl.tensor(array))


@pytest.mark.parametrize("name", ["mean", "trace", "take", "stack"])
@pytest.mark.parametrize("storage", [{"format": dl.CSR}, {"symmetry": dl.Symmetric(0, 1)}])
def test_a_function_of_another_storage(name, storage):
    array = operand((6, 6)) + operand((6, 6)).T
    check(CASES[name], array, dl.tensor(array, **storage))


def test_a_huge_sparse_tensor_is_not_made_dense():
    S = dl.from_coordinates([[0], [1]], [1.0], (10**5, 10**5))
    with pytest.raises(TypeError, match="dense"):
        dl.ones_like(S)


def test_the_namespace_gives_tensors_where_numpys_names_give_numbers():
    x = dl.arange(4.0)
    assert x.__array_namespace__() is dl
    for name in ("sum", "mean", "argmax", "max"):
        assert isinstance(getattr(dl, name)(x), dl.Tensor)
        assert isinstance(getattr(np, name)(x), np.generic)
        assert getattr(x, name)() == getattr(np.arange(4.0), name)()


def test_argmax_finds_the_first_nan():
    array = np.array([[1, np.nan, 5, np.nan], [2, 7, 7, 0]])
    with dl.options(delegate_below=1):
        check(CASES["argmax"], array, dl.tensor(array))


def test_conj_takes_tensors():
    array = operand((3, 4), "c16")
    np.testing.assert_array_equal(dl.conj(dl.tensor(array)).numpy(), array.conj())


@pytest.mark.parametrize(
    "key",
    [
        ([2, 0], slice(None), [1, -1]),
        (slice(None), [[0], [3]], [1, 2, 4]),
        (None, 1, ..., [4, 0]),
        (slice(None, None, -1), np.array([True, False, True, True])),
        ([],),
    ],
    ids=str,
)
def test_a_key_with_arrays_reads_and_writes_as_numpys(key):
    array = np.arange(60.0).reshape(3, 4, 5)
    x = dl.tensor(array)
    np.testing.assert_array_equal(x[key].numpy(), array[key], strict=True)
    x[key] = array[key] = -array[key]
    np.testing.assert_array_equal(x.numpy(), array)


@pytest.mark.parametrize("threshold", [None, 0, 1])
def test_values_may_be_views_pending_zeros_or_the_target_itself(threshold):
    def program(xp):
        x, y = xp.arange(12.0).reshape(4, 3), xp.arange(12.0).reshape(3, 4) * 1j
        x[[3, 2, 1, 0]] = x
        x[[0, 2]] = y.imag.T[1:3]
        x[[1]] = xp.zeros((1, 3))
        doubled = x * 2
        x[[1, 0, 3, 2]] = copy = x.copy()
        np.add.at(x, [0, 0, 1, 2], doubled)
        return x, doubled, copy

    with dl.options(delegate_below=threshold):
        for found, expected in zip(program(dl), program(np), strict=True):
            np.testing.assert_array_equal(found.numpy(), expected)


@pytest.mark.parametrize("key", [[0, 3], [-4], [0.5], ([0, 1], [0, 1, 2]), np.ones(2, bool)])
def test_a_bad_key_writes_nothing(key):
    x = dl.ones((3, 4))
    with pytest.raises(IndexError):
        x[key]
    with pytest.raises(IndexError):
        x[key] = 5
    assert (x.numpy() == 1).all()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.fill_diagonal(x[1:], 0),
        lambda x: np.place(x, x > 0, [1, 2]),
        lambda x: np.put(x.T, [0, 5], [7, 8]),
        lambda x: np.put_along_axis(x, np.argmax(x, 1, keepdims=True), 0, 1),
        lambda x: np.putmask(x, x > 0, -x),
    ],
)
def test_a_function_that_writes_to_its_argument_gathers_and_writes_back(write):
    array = operand((9, 8))
    x = dl.tensor(array, distribution=GRID)
    with dl.options(gather="raise"), pytest.raises(dl.GatherWarning):
        write(x)
    with dl.options(gather="allow"):
        write(x)
    write(array)
    np.testing.assert_array_equal(x.numpy(), array)


@needs_ranks
@pytest.mark.slow
def test_the_functions_on_two_ranks():
    program = """
        from function_cases import NEVER_GATHER, check, operand
        import distal_legate as dl

        array, rows = operand((9, 8)), dl.Distribution("xy->x", dl.Machine(2))
        names = ["argmax", "concatenate", "take", "take elements", "put", "add.at"]
        with dl.options(gather="raise"):
            for name in names:
                check(NEVER_GATHER[name], array, dl.tensor(array, distribution=rows))
            vector = operand((140_003,))
            check(NEVER_GATHER["cumsum"], vector, dl.tensor(vector))
            assert dl.arange(3, 280_009, 2).numpy().tolist() == [*range(3, 280_009, 2)]
            dl.write("even.npy", dl.tensor(even := array[:8] + array[:8].T))
            packed = dl.read("even.npy", symmetry=dl.Symmetric(0, 1), distribution=rows)
            assert packed.symmetry and (packed.numpy() == even).all()
        print("checked")
    """
    assert on_ranks(2, program).stdout.count("checked") == 2


@needs_ranks
@pytest.mark.slow
@thorough
def test_a_rank_of_four_grows_by_its_share_of_the_result():
    program = """
        import numpy as np
        import distal_legate as dl
        from counting import growth

        n, share = 2400, 2400**2 * 8 // 4
        array, order = np.arange(n * n, dtype=float).reshape(n, n), np.arange(n) * 7 % n
        x, y = dl.tensor(array), dl.tensor(array)

        def put(a, values):
            a[order] = values
            return a

        def check(function, shares):
            found = function(y)
            np.testing.assert_array_equal(found[::97].numpy(), function(array.copy())[::97])
            y[...] = x
            del found
            assert growth(lambda: function(y)) < (shares + 0.5) * share, function
            y[...] = x

        def source(a):
            return array if a is not y else x

        with dl.options(gather="raise"):
            check(lambda a: np.concatenate([a, a]), 2)
            check(lambda a: np.roll(a, n // 3, 0), 1)
            check(lambda a: np.pad(a, 1), 1)
            check(lambda a: a[order], 1)
            check(lambda a: put(a, 1), 0)
            check(lambda a: put(a, source(a)), 0)

            # Positions and values that lie in different cuts still pair up.
            rows, expected = order[:120] % 50, array.copy()
            np.add.at(y, rows, x[:120])
            np.add.at(expected, rows, array[:120])
            np.testing.assert_array_equal(y[:50].numpy(), expected[:50])
        print("checked")
    """
    assert on_ranks(4, program, "--cpus", 1, timeout=300).stdout.count("checked") == 4
