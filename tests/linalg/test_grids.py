"""The methods for a grid, in one process: their answers, and their plans against the reports."""

import numpy as np
import pytest
from linalg_cases import (
    SPECTRA,
    check_cholesky,
    check_det,
    check_eigh,
    check_inv,
    check_lstsq,
    check_lu_solve,
    check_qr,
    check_svd,
    check_triangular,
    with_values,
)
from lu_cases import random
from numpy.linalg import LinAlgError
from programs import under_python

import distal_legate as dl
from distal_legate import linalg
from distal_legate.linalg.grid import dealing, estimate
from distal_legate.linalg.grid.cost import cost_of
from distal_legate.linalg.grid.phases import launch_of
from distal_legate.planning.launches import Mode

FLAT = dl.Machine(2, 2)


@pytest.mark.parametrize(
    ("seed", "grid", "dtype"),
    [(0, (2, 2, 2), "complex128"), (1, (3, 2, 1), "float32"), (2, (5, 1, 1), "complex64")],
)
def test_ragged_blocks_on_any_grid(seed, grid, dtype):
    on = {"machine": dl.Machine(*grid), "block": 3 + seed}
    a, b, is_odd = random((17, 17), dtype), random((17, 2), dtype), seed % 2 == 1
    check_cholesky(
        with_values((17, 17), np.logspace(0, -5, 17), dtype, is_hermitian=True), upper=is_odd, **on
    )
    check_triangular(a + 9 * np.eye(17, dtype=dtype), b, dl.tensor, seed, is_odd, seed == 0, **on)
    check_lu_solve(a, b[:, 0], trans=seed, **on)
    check_inv(a, **on)
    check_det(a, **on)
    shape, mode = [((13, 6), "complete"), ((7, 12), "reduced"), ((29, 11), "reduced")][seed]
    check_qr(with_values(shape, SPECTRA["deficient"](min(shape)), dtype), mode=mode, **on)


def test_the_exchanges_of_a_tall_matrix_are_lapacks():
    a = random((13, 5))
    factors, swaps = linalg.lu_factor(a, machine=dl.Machine(3), block=2)
    for row, other in enumerate(swaps):
        a[[row, other]] = a[[other, row]]
    np.testing.assert_allclose((np.tril(factors, -1) + np.eye(13, 5)) @ np.triu(factors[:5]), a)


def test_tall_and_wide_matrices_on_a_tree_of_two_levels():
    a, on = with_values((149, 4), SPECTRA["condition 1e12"](4), complex), dl.Machine(3, 2)
    check_qr(a, mode="r", machine=on)
    check_svd(a.T, machine=on)
    check_lstsq(random(a.shape), a[:, 0].real, machine=on)
    assert linalg.lstsq(random(a.shape), a[:, 0].real, rcond=1, machine=on)[2] == 4  # as NumPy's


@pytest.mark.parametrize(("spectrum", "dtype"), [("condition 1e12", float), ("repeated", "F")])
def test_eigh_by_divide_and_conquer(spectrum, dtype):
    a = with_values((11, 11), SPECTRA[spectrum](11), dtype, is_hermitian=True)
    check_eigh(a, UPLO="U", machine=FLAT, block=8)


def test_a_distributed_tensor_takes_the_polar_iteration_if_nothing_is_delegated(monkeypatch):
    a, tiles = with_values((9, 9), SPECTRA["condition 1e12"](9)), dl.Distribution("xy->xy", FLAT)
    a[:, 0] = 0
    monkeypatch.delattr("distal_legate.leaves.lapack.drivers.svd")
    with dl.options(delegate_below=0, gather="raise"):
        check_svd(a, lambda a: dl.tensor(a, distribution=tiles))


def test_moves_in_several_rounds(monkeypatch):
    monkeypatch.setattr(dealing, "_WORTH_A_ROUND", 500)
    check_lu_solve(
        random((19, 19), complex), random((19, 7), complex), trans=2, machine=FLAT, block=7
    )


def test_failures_are_named():
    a, on = np.diag([3.0, 2, 1, 0, 1, 1, 1]), {"machine": FLAT, "block": 2}
    with pytest.raises(LinAlgError, match=r"not positive definite.*column 3"):
        linalg.cholesky(a, **on)
    with pytest.raises(LinAlgError, match="singular: column 3"):
        linalg.solve_triangular(a, a, **on)
    assert linalg.slogdet(a, **on) == (0, -np.inf)
    a[5, 1] = np.nan
    for function in (linalg.cholesky, linalg.eigh, linalg.svd):
        with pytest.raises(LinAlgError):
            function(a, **on)


def planned(monkeypatch, function, operands, **keywords):
    """The stages of a call, with their layers."""
    found = []

    def noting(stages, layers, network):
        found.append((stages := list(stages), layers, cost_of(stages, layers, network)))
        return found[-1][-1]

    monkeypatch.setattr(estimate, "cost_of", noting)
    linalg.cost(function, *operands, **keywords)
    stages = [stage for some, _, _ in found for stage in some]
    return stages, found[0][1], [cost for _, _, cost in found]


CALLS = {
    "lu": (linalg.lu, [(45, 38)], {}),
    "lu in order": (linalg.lu, [(45, 38)], {"pivot": None}),
    "cholesky": (linalg.cholesky, [(38, 38)], {}),
    "triangular": (linalg.solve_triangular, [(22, 22), (22, 9)], {"lower": True}),
    "qr": (linalg.qr, [(29, 22)], {}),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("grid", [(1, 1, 1), (2, 2, 1), (3, 2, 2), (1, 2, 5)])
def test_the_report_counts_the_elements_that_launches_fetch(grid, name, monkeypatch):
    """Follows who last wrote each element. Reading one that nobody wrote in its step fails too."""
    function, shapes, keywords = CALLS[name]
    on = {"machine": dl.Machine(*grid), "block": 4}
    stages, layers, costs = planned(monkeypatch, function, map(dl.zeros, shapes), **on, **keywords)
    writers, holders, moved, messages = {}, {}, 0, 0
    for part in (part for stage in stages for phase in stage for part in phase.parts):
        buffer, boxes = layers.buffers[part.buffer][0], part.boxes(layers.grid)
        if part.mode is Mode.WRITE:
            writers[part.buffer] = np.full(buffer.shape, -1)
            holders[part.buffer] = np.zeros((len(boxes), *buffer.shape), bool)
        for point, ends in enumerate(zip(boxes.lo, boxes.hi, strict=True)):
            key = tuple(map(slice, *ends))
            box, is_held = writers[part.buffer][key], holders[part.buffer][point][key]
            if part.mode is Mode.WRITE:
                assert (box < 0).all()
                box[...] = point
            assert (box >= 0).all()
            if part.is_fetched:
                assert is_held.all()
            else:
                moved += (box != point).sum() * buffer.dtype.itemsize
                messages += len(set(box.flat) - {point})
            is_held[...] = True
    assert sum(cost.bytes_moved for cost in costs) == moved
    assert sum(cost.messages for cost in costs) == messages


@pytest.mark.parametrize("function", [linalg.lu, linalg.cholesky, linalg.qr])
def test_a_trailing_update_follows_the_next_panel_and_needs_none_of_it(function, monkeypatch):
    stages, layers, _ = planned(monkeypatch, function, [dl.zeros((16, 16))], machine=FLAT, block=4)
    had = dict.fromkeys(layers.buffers, ())
    launches = [launch_of(stage, layers, had, "") for stage in stages]
    trailing = [at for at, launch in enumerate(launches) if not launch.urgent]
    assert len(trailing) == 3
    for step, at in enumerate(trailing):
        *used, own = stages[at][0].parts
        assert (used[0].buffer, own.buffer) == (f"lower {step % 2}", f"lower {1 - step % 2}")
        assert stages[at - 1][0].parts[-1] is own.source
        assert (own.volumes == own.source.volumes).all()
        assert not stages[at - 1][0].matrix


def test_reports_of_whole_calls_start_nothing():
    under_python("""
        import sys
        import distal_legate as dl
        from distal_legate import linalg

        n, machine = 4096, dl.Machine(2, 2)
        A, tall = dl.zeros((n, n)), dl.zeros((10**6, 64))
        for function, a, flops, shares in [
            (linalg.cholesky, A, (1 / 3, 0.45), (3, 5)),
            (linalg.qr, A, (8 / 3, 3.4), (4, 7)),
            (linalg.eigh, A, (35, 70), (9, 20)),
            (linalg.qr, tall, (4, 8), (2, 2.5)),
        ]:
            cost = linalg.cost(function, a, machine=machine)
            assert flops[0] < cost.flops / (a.size * a.shape[1]) < flops[1], cost
            assert shares[0] < cost.peak_bytes / (a.nbytes / 4) < shares[1], cost
        assert "legate.core" not in sys.modules
    """)
