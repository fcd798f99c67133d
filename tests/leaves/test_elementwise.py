"""Generated elementwise loops give NumPy's values, the special ones too."""

import itertools

import numpy as np
import pytest
import scipy.special
from array_cases import special_values
from numpy.testing import assert_allclose, assert_array_equal

import distal_legate as dl

numbers = np.random.default_rng(0)
UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nout == 1 and not f.signature},
    key=lambda function: function.__name__,
)


@pytest.fixture(autouse=True)
def nothing_left_to_numpy():
    with dl.options(delegate_below=1), np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "c16", "i8", "u1", "?"])
def test_every_ufunc_on_every_pair_of_special_values(dtype):
    values = special_values(dtype)
    cases = []
    for function in UFUNCS:
        inputs = (values[:, None], values)[-function.nin :]
        try:
            cases.append((function, inputs, function(*inputs)))
        except (TypeError, ValueError):
            continue
    for function, inputs, expected in cases:
        found = np.asarray(function(*map(dl.tensor, inputs)))
        assert found.dtype == expected.dtype, function
        if expected.dtype.kind not in "fc":
            assert_array_equal(found, expected, function.__name__)
            continue
        limits = np.finfo(expected.dtype)
        assert_allclose(
            found,
            expected,
            8 * limits.eps,
            4 * limits.smallest_subnormal,
            err_msg=function.__name__,
        )
        if expected.dtype.kind == "f" and function not in (
            np.minimum,
            np.maximum,
            np.fmin,
            np.fmax,
        ):
            is_zero = expected == 0
            assert_array_equal(
                np.signbit(found[is_zero]), np.signbit(expected[is_zero]), function.__name__
            )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("function", [np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos])
def test_transcendental_functions_are_within_four_units_in_the_last_place(function, dtype):
    limits, count = np.finfo(dtype), 60_000
    everywhere = 2.0 ** numbers.uniform(limits.minexp - limits.nmant, limits.maxexp - 1, count)
    near_zeros = np.arange(count) * (np.pi / 2), 1 + numbers.normal(0, 1e-3, count)
    moderate = (numbers.uniform(0, top, count) for top in (1, 30, 1.1 * np.log(limits.max)))
    x = np.concatenate([everywhere, *near_zeros, *moderate]).astype(dtype)
    x = np.concatenate([x, -x])
    exact = function(x.astype(np.longdouble))
    found, rounded = function(dl.tensor(x)).numpy(), exact.astype(dtype)
    is_finite = np.isfinite(rounded)
    assert_array_equal(found[~is_finite], rounded[~is_finite])
    assert (abs(found - exact) / np.spacing(abs(rounded)))[is_finite].max() <= 4


@pytest.mark.parametrize("name", ["sum", "prod", "min", "max", "any", "all"])
@pytest.mark.parametrize("dtype", ["f8", "c8", "i2", "?"])
def test_reductions_along_any_axes_of_any_layout(name, dtype):
    x = numbers.choice(
        [-1, 1, 1, 1, 1, 1, 0], (5, 37, 18), p=[0.49, 0.1, 0.1, 0.1, 0.1, 0.1, 0.01]
    ).astype(dtype)
    for key, axis in itertools.product([..., np.s_[::-1, 1:, ::2]], [None, 0, 2, (0, 2)]):
        found = getattr(dl.tensor(x)[key], name)(axis)
        assert_array_equal(np.asarray(found), np.asarray(getattr(x[key], name)(axis)), strict=True)


@pytest.mark.parametrize("place", [0, 17, 99])
def test_an_extreme_is_nan_wherever_that_lies(place):
    x = numbers.random(100)
    x[place] = np.nan
    assert np.isnan([dl.tensor(x).max(), dl.tensor(x).min()]).all()


def test_another_librarys_ufunc_joins_a_chain_and_a_reduction():
    x = numbers.random((300, 200))
    found, expected = (
        (scipy.special.betainc(2.0, a, 1 - a) * a).sum(axis=0) for a in (dl.tensor(x), x)
    )
    assert_allclose(found.numpy(), expected)
