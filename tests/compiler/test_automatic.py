"""The automatic schedule against the reference schedules, and `explain`."""

import math

import numpy as np
import pytest

import distal_legate as dl
from distal_legate import algorithms

SHAPES = {
    "square": (8192, 8192, 8192),
    "tall": (2**20, 512, 512),
    "flat": (2**15, 2**15, 256),
    "long k": (512, 512, 2**20),
}


def placed(shapes, texts, machine):
    pairs = zip(shapes, texts, strict=True)
    return [dl.zeros(shape, distribution=dl.Distribution(text, machine)) for shape, text in pairs]


def check_against(references, subscripts, result, operands, points):
    cost = dl.explain(subscripts, *operands, out=result, machine=dl.Machine(points)).cost()
    assert cost.peak_flops <= 1.25 * cost.flops / points
    costs = [reference.cost() for reference in references]
    balanced = [one for one in costs if one.peak_flops <= 1.25 * one.flops / points]
    assert cost.bytes_moved <= min(one.bytes_moved for one in balanced)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("points", "start"), [(64, "tiles"), (64, "faces"), (64, "rows"), (4096, "faces")]
)
def test_a_product_moves_no_more_than_the_best_reference(points, shape, start):
    (m, n, k), side, edge = SHAPES[shape], math.isqrt(points), round(points ** (1 / 3))
    flat, cube = dl.Machine(side, side), dl.Machine(edge, edge, edge)
    texts, machine = {
        "tiles": (["xy->xy"] * 3, flat),
        "faces": (["ij->ij0", "ik->i0k", "kj->0jk"], cube),
        "rows": (["xy->x"] * 3, dl.Machine(points)),
    }[start]
    A, B, C = placed([(m, n), (m, k), (k, n)], texts, machine)
    references = [
        algorithms.johnson(A, B, C, cube),
        algorithms.solomonik(A, B, C, dl.Machine(side // 2, side // 2, 4)),
        algorithms.summa(A, B, C, flat),
        algorithms.cosma(A, B, C, flat),
    ]
    check_against(references, "ik,kj->ij", A, [B, C], points)


@pytest.mark.parametrize("points", [64, 4096])
def test_a_higher_order_kernel_moves_no_more_than_its_reference(points):
    side, edge, n, r = math.isqrt(points), round(points ** (1 / 3)), 4096, 32
    line, flat, cube = dl.Machine(points), dl.Machine(side, side), dl.Machine(edge, edge, edge)
    big, factor = (n, n, n), (n, r)
    for algorithm, subscripts, machine, shapes, texts in [
        (algorithms.ttv, "ijk,k->ij", flat, [(n, n), big, (n,)], "xy->xy xyz->xy x->**"),
        (algorithms.ttm, "ijk,kr->ijr", line, [(n, n, r), big, factor], "xyz->x xyz->x xy->*"),
        (algorithms.inner_product, "ijk,ijk->", line, [(), big, big], "->0 xyz->x xyz->x"),
        (
            algorithms.mttkrp,
            "ijk,jr,kr->ir",
            cube,
            [factor, big, factor, factor],
            "ir->i00 ijk->ijk jr->0j0 kr->00k",
        ),
    ]:
        result, *operands = placed(shapes, texts.split(), machine)
        check_against([algorithm(result, *operands, machine)], subscripts, result, operands, points)


def test_explain_shows_each_step_and_its_schedules_can_be_edited_and_run():
    numbers = np.random.default_rng(0)
    b, c, d = numbers.random((40, 30)), numbers.random((30, 20)), numbers.random(20)
    plan = dl.explain("ik,kj,j->i", b, c, d, machine=dl.Machine(2, 2))
    for words in ("order: [(1, 2), (0, 1)]", "step 1", "grid: 4", "distributed for", "leaf for"):
        assert words in str(plan)
    for schedule in plan.schedules:
        schedule.substitute(schedule.loops[-1:], "loops").compile()()
    np.testing.assert_allclose(plan.result.numpy(), b @ c @ d)
