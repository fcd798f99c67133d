"""Runs on real GPUs, or on the mock's. With DISTAL_REQUIRE_GPU=1, having none is a failure."""

import os
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from linalg_cases import (
    DTYPES,
    SPECTRA,
    check_all,
    check_cholesky,
    check_eigh,
    check_lstsq,
    check_qr,
    check_solve,
    check_svd,
    with_values,
)
from lu_cases import check_factors, random
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import distal_legate as dl
from distal_legate import linalg
from distal_legate.linalg import calls
from distal_legate.linalg.point import cusolver, gram, methods, on_gpus
from distal_legate.runtime import config

HARDWARE = config.hardware()
pytestmark = [
    pytest.mark.skipif(
        not HARDWARE.has_cupy and not os.environ.get("DISTAL_REQUIRE_GPU"),
        reason="CuPy is not installed" if HARDWARE.gpus else "this process has no GPU",
    ),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
GPUS = dl.Machine(2, kind="gpu")


@pytest.fixture(autouse=True)
def outcomes(monkeypatch):
    """For each call that went to the GPUs, whether they finished it."""
    assert HARDWARE.has_cupy, "these tests need a GPU and CuPy"
    noted, factored = [], on_gpus.factored
    monkeypatch.setattr(on_gpus, "factored", lambda *x: noted.append(factored(*x)) or noted[-1])
    return noted


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_factorisation(dtype, outcomes):
    for seed, shape in enumerate([(1, 1), (45, 37), (6, 19), (3, 9, 4), (2, 3, 34, 35)]):
        check_all(shape, dtype, dl.tensor, seed + 5 * DTYPES.index(dtype), machine=GPUS)
    for shape in ((9, 5), (5, 9)):
        a = random(shape, dtype)
        check_factors(a, *linalg.lu(dl.tensor(a), GPUS))
        found = linalg.qr(a, "raw", machine=GPUS)
        for ours, numpys in zip(found, np.linalg.qr(a, "raw"), strict=True):
            assert_allclose(ours, numpys, atol=1e-4)
    assert len(outcomes) >= 77
    assert all(outcomes)


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_hard_spectra(spectrum, outcomes):
    for n, copies in ((40, ()), (12, (3,))):
        values = SPECTRA[spectrum](n)
        a, h = with_values((n + 9, n), values), with_values((n, n), values, is_hermitian=True)
        a, h = (np.tile(x, (*copies, 1, 1)) for x in (a, h))
        check_svd(a, dl.tensor, machine=GPUS)
        check_qr(a, dl.tensor, machine=GPUS)
        check_eigh(h, dl.tensor, machine=GPUS)
    a = with_values((30, 9), SPECTRA[spectrum](9).round(3))
    check_lstsq(a, random((30,)), dl.tensor, machine=GPUS)
    assert len(outcomes) == 7


@pytest.mark.parametrize(
    ("shape", "dtype", "spectrum", "full", "by_gram"),
    [
        ((130, 90), "float32", "even", True, True),
        ((90, 100), "complex64", "repeated", False, True),
        ((100, 100), "float64", "condition 1e12", False, False),
    ],
)
def test_the_svd_takes_the_gram_matrix_where_it_may(
    shape, dtype, spectrum, full, by_gram, monkeypatch
):
    used, through_gram = [], gram.through_gram
    monkeypatch.setattr(gram, "through_gram", lambda *x: used.append(through_gram(*x)) or used[-1])
    values = SPECTRA[spectrum](min(shape))
    values[-9:] = 0
    check_svd(with_values(shape, values, dtype), dl.tensor, full, machine=GPUS)
    assert used[-1] == by_gram


def test_views_integers_and_broadcast_stacks(outcomes):
    a = (10 * random((4, 1, 6, 6))).astype(np.int32) + 50 * np.eye(6, dtype=np.int32)
    b = random((3, 6, 2), np.float32)
    x = linalg.solve(dl.tensor(a.mT.copy()).mT, b, GPUS)
    assert_allclose(x.numpy(), np.linalg.solve(a, b), atol=1e-12)
    cyclic = dl.Distribution("xy->x", GPUS, block=2)
    inverse = linalg.inv(dl.tensor(a[0, 0], distribution=cyclic))
    assert inverse.distribution == cyclic
    assert_allclose(inverse.numpy(), np.linalg.inv(a[0, 0]), atol=1e-12)
    assert outcomes == [True, True]


def test_large_tensors_go_by_default_and_stay(outcomes):
    a = random((400, 400))
    A = dl.tensor(a)
    L = linalg.cholesky(A @ A.T + dl.tensor(np.eye(400)))
    assert L.contents.store().allocation.in_framebuffers
    assert_allclose((L @ L.T).numpy(), a @ a.T + np.eye(400), atol=1e-9)
    U, S, Vh = linalg.svd(A, rank=150)
    assert_allclose(S.numpy(), np.linalg.svdvals(a)[:150])
    assert_allclose(a @ Vh.numpy().T, U.numpy() * S.numpy(), atol=1e-10)
    assert outcomes == [True, True]


def test_what_stays_on_cpus(outcomes):
    a, cpus = random((400, 400)), dl.Distribution("xy->x", dl.Machine(2, kind="cpu"))
    check_solve(a[:50, :50], a[:50, 0], dl.tensor)
    check_solve(a, a[0])
    check_qr(random((300, 24, 24)), dl.tensor)
    linalg.inv(dl.tensor(a, distribution=cpus))
    linalg.lu(dl.tensor(a[:9, :9]), GPUS, pivot=None)
    linalg.inv(dl.tensor(a[:9, :9]), machine=GPUS, block=4)
    assert linalg.inv(dl.zeros((0, 3, 3)), machine=GPUS).shape == (0, 3, 3)
    assert not outcomes


def test_a_stack_goes_in_pieces_and_what_does_not_fit_goes_to_cpus(outcomes, monkeypatch):
    small, plan_for = replace(HARDWARE, framebuffer=48 << 20), on_gpus.plan_for
    monkeypatch.setattr(on_gpus, "plan_for", lambda call, stack, _: plan_for(call, stack, small))
    a = random((3, 5, 40, 24, 24))
    a = a @ a.mT + np.eye(24)
    plan = plan_for(calls.cholesky(a, False, GPUS, None), a.shape[:-2], small)
    assert 1 < plan.at_once < 600 // HARDWARE.gpus or HARDWARE.gpus > 4
    check_cholesky(a, dl.tensor)
    assert outcomes == [True]
    assert float(linalg.det(dl.tensor(np.eye(1100)))) == 1
    assert outcomes == [True]


def test_errors_are_those_of_cpus(outcomes):
    singular, spoiled = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]), np.eye(3)
    spoiled[2, 1] = np.nan
    b, swaps = np.ones(3), np.arange(3)
    for call, text in [
        (lambda: linalg.cholesky(np.diag([1.0, -1, 1]), machine=GPUS), "definite"),
        (lambda: linalg.solve(singular, b, GPUS), "no pivot"),
        (lambda: linalg.inv(np.stack([np.eye(3), singular]), machine=GPUS), "no pivot"),
        (lambda: linalg.solve_triangular(np.diag([1.0, 0, 1]), b, machine=GPUS), "column 1"),
        (lambda: linalg.lu_solve((np.diag([1.0, 0, 1]), swaps), b, machine=GPUS), "column 1"),
        (lambda: linalg.cholesky(spoiled, machine=GPUS), "NaN|definite"),
        (lambda: linalg.eigh(spoiled, machine=GPUS), "NaN"),
        (lambda: linalg.svd(spoiled, machine=GPUS), "NaN"),
    ]:
        with pytest.raises(LinAlgError, match=text):
            call()
    with pytest.raises(ValueError, match="rows from 0 to 2"):
        linalg.lu_solve((np.eye(3), swaps + 1), b, machine=GPUS)
    check_factors(singular, *linalg.lu(singular, GPUS))
    with dl.options(delegate_below=0):
        assert np.isnan(linalg.solve(dl.tensor(spoiled).copy(), b).numpy()).any()
    assert outcomes == [False] * 11
    assert tuple(linalg.slogdet(singular, machine=GPUS)) == (0, -np.inf)


def test_what_cusolver_counts_fits_in_32_bits(outcomes, monkeypatch):
    def plan(call):
        return on_gpus.plan_for(call, call.stack, replace(HARDWARE, framebuffer=1 << 37))

    assert plan(calls.qr(dl.zeros((1 << 22, 2)), "reduced", GPUS, None))
    assert not plan(calls.qr(dl.zeros((1 << 24, 2)), "reduced", GPUS, None))
    many = plan(calls.eigh(dl.zeros((10**8, 2, 2), np.float32), "L", GPUS, None))
    assert many.at_once * 1050 * 4 < many.room
    monkeypatch.setattr(cusolver, "_MOST_IN_GESVD", 24)
    assert_allclose(linalg.svdvals(np.eye(5), machine=GPUS), 1)
    assert outcomes == [False]


@pytest.mark.parametrize("error", [RuntimeError, ValueError])
def test_a_fault_of_the_library_is_a_warning(error, monkeypatch):
    def refuse(*_):
        raise error("CUSOLVER_STATUS_INVALID_VALUE")

    broken = cusolver.METHODS[methods.inv]._replace(function=refuse)
    monkeypatch.setitem(cusolver.METHODS, methods.inv, broken)
    with pytest.warns(RuntimeWarning, match="INVALID_VALUE.*on CPUs"):
        inverse = linalg.inv(a := random((5, 5)), machine=GPUS)
    assert_allclose(inverse, scipy.linalg.inv(a))
