"""What copies a large tensor to the host says so, unless the user asked for the copy."""

import pickle
import warnings

import numpy as np
import pytest

import distal_legate as dl

LARGE = 1 << 18


def test_a_fallback_warns_at_the_users_line():
    T = dl.random(LARGE, seed=0)
    with pytest.warns(dl.GatherWarning, match="median copies .* 2,097,152 bytes") as caught:
        assert np.median(T) == np.median(T.numpy())
    assert [one.filename for one in caught] == [__file__]


@pytest.mark.parametrize(
    "call",
    [
        np.median,
        lambda T: np.add.reduceat(T, [0, 5]),
        lambda T: np.einsum("i,i", T, T, dtype=np.longdouble),
    ],
    ids=["function", "ufunc", "einsum"],
)
def test_the_option_raises_or_allows(call):
    T = dl.random(LARGE, seed=0)
    with dl.options(gather="raise"), pytest.raises(dl.GatherWarning):
        call(T)
    with dl.options(gather="allow"), warnings.catch_warnings(action="error"):
        assert np.allclose(call(T), call(T.numpy()))


def test_a_small_tensor_counts_only_if_it_has_a_distribution():
    spread = dl.random(8, distribution=dl.Distribution("x->x", dl.Machine(2)))
    with dl.options(gather="raise"):
        np.median(dl.random(8))
        for T in (spread, spread[1:]):
            with pytest.raises(dl.GatherWarning):
                np.median(T)


def test_requests_never_count():
    T = dl.random(LARGE)
    with dl.options(gather="raise"):
        for copy in (np.asarray(T), np.from_dlpack(T), pickle.loads(pickle.dumps(T)).numpy()):
            assert np.array_equal(copy, T.numpy())


def test_an_unknown_policy_is_refused():
    with pytest.raises(ValueError, match="gather must be"), dl.options(gather="never"):
        pass
