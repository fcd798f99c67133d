"""A point fetches what a sparse factor touches, and a chunk at a time if it is told to."""

import numpy as np
import pytest
from apart import as_on
from spread_cases import poisson_matrix, sparse_summa

import distal_legate as dl
from distal_legate.compiler.sparse import results
from distal_legate.storage.hardware import Hardware

i, j, r, io, ii = dl.indices("i j r io ii")


def product_by_rows(matrix, dense, points):
    machine, columns = dl.Machine(points), (r,)[: dense.ndim - 1]
    A, x, y = (
        dl.tensor(one, distribution=dl.Distribution(f"{'xy'[: one.ndim]}->x", machine))
        for one in (matrix, dense, 0 * dense)
    )
    schedule = dl.schedule(y[i, *columns], A[i, j] * x[j, *columns])
    return y, schedule.distribute([i], [io], [ii], machine)


@pytest.mark.parametrize("columns", [(), (3,)])
def test_a_periodic_matrix_moves_one_more_pair_of_edges_than_a_plain_one(columns):
    side, points = 48, 8
    dense = np.random.default_rng(0).random((side**2, *columns))
    for is_periodic, edges in ((False, points - 1), (True, points)):
        matrix = poisson_matrix(side, is_periodic)
        y, schedule = product_by_rows(matrix, dense, points)
        assert schedule.cost().bytes_moved == pytest.approx(
            2 * edges * dense[:side].nbytes, rel=0.03
        )
        as_on(schedule, Hardware(4, points))()
        np.testing.assert_allclose(y.numpy(), matrix @ dense, atol=1e-12)


def test_finer_chunks_of_a_sparse_summa_hold_less_and_move_little_more(monkeypatch):
    monkeypatch.setattr(results, "_LEAST_MERGED", 0)
    costs = []
    for chunk in (60, 10):
        A, schedule, expected = sparse_summa(120, dl.Machine(2, 2), chunk)
        costs.append(schedule.cost())
        as_on(schedule, Hardware(4, 4))()
        np.testing.assert_array_equal(A.numpy(), expected)
    whole, fine = costs
    assert fine.bytes_moved < 2 * whole.bytes_moved
    assert fine.peak_bytes < whole.peak_bytes
