"""The algorithms' answers, and their costs against the formulas."""

import numpy as np
import pytest
from algorithm_cases import KERNELS, RAGGED, TINY, check_algorithm
from programs import under_python

import distal_legate as dl
from distal_legate.algorithms import cannon, cosma, johnson, pumma, solomonik, summa, summa_cannon
from distal_legate.planning.plan import lower


def matrices(m, n=None, k=None):
    n, k = n or m, k or m
    return dl.zeros((m, n)), dl.zeros((m, k)), dl.zeros((k, n))


@pytest.mark.parametrize("extents", [RAGGED, TINY, (3, 2, 0)])
@pytest.mark.parametrize("name", KERNELS)
def test_an_algorithm_equals_numpy(name, extents):
    check_algorithm(name, extents)


def test_a_matrix_can_be_squared_in_place():
    a = np.random.default_rng(0).random((9, 9))
    A = dl.tensor(a)
    cannon(A, A, A, dl.Machine(2, 2)).compile()()
    np.testing.assert_allclose(A.numpy(), a @ a)


@pytest.mark.parametrize("g", [1, 2, 3, 8])
@pytest.mark.parametrize("algorithm", [summa, pumma, cannon])
def test_a_2d_algorithm_moves_each_panel_once(algorithm, g):
    n = 240
    cost = algorithm(*matrices(n), dl.Machine(g, g)).cost()
    assert cost.flops == 2 * n**3
    assert cost.bytes_moved == 2 * (g - 1) * n**2 * 8
    assert cost.messages == 2 * (g - 1) * g * g


def test_johnson_moves_each_matrix_along_one_dimension():
    assert johnson(*matrices(240), dl.Machine(3, 3, 3)).cost().bytes_moved == 3 * 2 * 240**2 * 8


def test_cannon_shifts_to_a_neighbour_after_the_first_step():
    g = 5
    plan = lower(cannon(*matrices(100), dl.Machine(g, g)).nest)
    for flow, shift in zip(plan.reads, [(0, 1), (1, 0)], strict=True):
        place, holder = flow.pieces.place, flow.pieces.holder
        later = (flow.needs.epoch[flow.pieces.need] > 0) & (holder != place)
        distance = np.subtract(np.divmod(holder[later], g), np.divmod(place[later], g)) % g
        assert {tuple(pair) for pair in distance.T} == {shift}


@pytest.mark.parametrize(("x", "y", "c"), [(2, 2, 2), (4, 2, 3), (1, 1, 4), (3, 3, 1)])
def test_summa_cannon_keeps_one_copy_and_moves_each_panel_once(x, y, c):
    n = 240
    schedule = summa_cannon(*matrices(n), dl.Machine(x, y, c))
    cost = schedule.cost()
    assert cost.flops == 2 * n**3 == cost.peak_flops * x * y * c
    assert cost.bytes_moved == (y - 1 + c * x - 1) * n**2 * 8
    for home in lower(schedule.nest).homes:
        assert (home.tiles.volumes == n**2 // (x * y * c)).all()


def test_summa_cannon_sends_only_bands_of_c_between_layers():
    g, c = 2, 3
    plan = lower(summa_cannon(*matrices(240), dl.Machine(g, g, c)).nest)
    for flow, turn in zip(plan.reads, [0, 1], strict=True):
        distance = (flow.pieces.holder // g**2 - flow.pieces.place // g**2) % c
        assert (distance == turn * (flow.needs.epoch[flow.pieces.need] // g)).all()


def test_replication_saves_traffic_on_4096_points():
    flat = summa(*matrices(2**16), dl.Machine(64, 64)).cost()
    for form in ("cannon", "summa"):
        layered = solomonik(*matrices(2**16), dl.Machine(32, 32, 4), form).cost()
        assert layered.bytes_moved <= 0.6 * flat.bytes_moved
        assert layered.peak_bytes > flat.peak_bytes


def test_smaller_chunks_trade_messages_for_memory():
    coarse, fine = (summa(*matrices(1024), dl.Machine(2, 2), chunk).cost() for chunk in (256, 32))
    tiles = 3 * 512**2 * 8
    assert fine.bytes_moved == coarse.bytes_moved
    assert fine.messages == 8 * coarse.messages
    assert 8 * (fine.peak_bytes - tiles) == coarse.peak_bytes - tiles > 0


@pytest.mark.parametrize(
    ("extents", "points", "grid"),
    [
        ((4096, 4096, 4096), 64, (4, 4, 4)),
        ((2**20, 64, 64), 64, (63, 1, 1)),
        ((64, 64, 2**20), 64, (1, 1, 63)),
        ((4096, 4096, 4096), 65, (4, 4, 4)),
    ],
)
def test_cosma_fits_its_grid_to_the_shape(extents, points, grid):
    schedule = cosma(*matrices(*extents), dl.Machine(points))
    cost = schedule.cost()
    assert schedule.nest.grid == grid
    assert cost.peak_flops <= 1.25 * cost.flops / points


def test_cosma_takes_more_steps_to_stay_within_memory():
    problem, machine = matrices(1024, 1024, 8192), dl.Machine(16)
    limit = int(0.8 * cosma(*problem, machine).cost().peak_bytes)
    assert cosma(*problem, machine, memory=limit).cost().peak_bytes <= limit
    with pytest.raises(dl.ScheduleError, match="cosma needs"):
        cosma(*problem, machine, memory=1000)


def test_an_algorithm_names_the_grid_that_it_needs():
    with pytest.raises(dl.ScheduleError, match=r"johnson runs on a grid of 3.*Machine\(2, 2\)"):
        johnson(*matrices(4), dl.Machine(2, 2))


def test_the_network_model_follows_the_formulas():
    size, nodes = 8 * 1000, 16
    i, j, io, ii = dl.indices("i j io ii")
    machine = dl.Machine(nodes)
    x = dl.zeros(1000, distribution=dl.Distribution("x->0", machine))
    A = dl.zeros((nodes, 1000), distribution=dl.Distribution("xy->x", machine))
    multicast = dl.schedule(A[i, j], x[j]).distribute([i], [io], [ii], machine)
    link = {"latency": 3e-6, "overhead": 1e-6, "bandwidth": 1e9, "memory_bandwidth": float("inf")}
    binomial = 4 * (size / 1e9 + 5e-6)
    rectangular = size / 1e9 + 6e-6 + 9e-6 + 2 * 4 * 5e-6
    assert multicast.cost(dl.Network(**link)).seconds == pytest.approx(binomial)
    assert multicast.cost(dl.Network(**link, torus=2)).seconds == pytest.approx(rectangular)
    with pytest.raises(ValueError, match="bandwidth must be a number, above 0"):
        dl.Network(bandwidth=0)


def test_legion_has_nothing_to_say_of_many_points_that_read_one_store():
    output = under_python("""
        import distal_legate as dl

        dl.algorithms.johnson(*(dl.zeros((32, 32)) for _ in "ABC"), dl.Machine(3, 3, 3)).compile()()
        dl.wait()
    """)
    assert not output.stdout + output.stderr


def test_costing_needs_no_runtime_and_no_memory():
    under_python("""
        import sys
        import distal_legate as dl

        A, B, C = (dl.zeros((10**6, 10**6)) for _ in range(3))
        schedule = dl.algorithms.cannon(A, B, C, dl.Machine(8, 8))
        assert schedule.cost().flops == 2 * 10**18
        schedule.compile()
        assert "legate.core" not in sys.modules
    """)
