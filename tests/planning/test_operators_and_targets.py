"""Local operands, functions, operators and further targets, with NumPy as the leaf."""

import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from verifier import verify

import distal_legate as dl
from distal_legate.compiler.compilation import kernel_of
from distal_legate.compiler.kernel import lowered
from distal_legate.compiler.schedule import Schedule
from distal_legate.notation.statement import Call, Factor, Operand, Statement, Term, Use
from distal_legate.planning.plan import lower
from distal_legate.runtime import config, work
from distal_legate.scheduling.nest import Nest
from distal_legate.storage.hardware import Hardware

i, j, io, ii, jo, ji, ko, ki = dl.indices("i j io ii jo ji ko ki")
F8 = np.dtype("f8")
Y, B, S, X = Use(0, (i,)), Use(1, (i, j)), Use(2, ()), Use(3, (j,))


class StandIn:
    """A leaf that calls `function(arrays, beta)`, so that the plan is tested on its own."""

    def __init__(self, function, statement, method, tune, arrays, extents, at_origin):
        self.run = partial(function, arrays)


def run(monkeypatch, schedule, function):
    monkeypatch.setattr(work, "Leaf", partial(StandIn, function))
    verify(lower(schedule.nest))
    kernel_of(schedule.nest, config.hardware())(*(tensor.contents for tensor in schedule.tensors))


def schedule_of(arrays, terms, local=(), **fields):
    tensors = [dl.tensor(array) for array in arrays]
    operands = tuple(
        Operand(f"T{slot}", x.shape, x.dtype, is_local=slot in local)
        for slot, x in enumerate(tensors)
    )
    sizes = tuple(zip((i, j), arrays[1].shape, strict=True))
    statement = Statement(operands, Y, 0, terms, sizes, arrays[1].dtype, **fields)
    return Schedule(Nest.of(statement), tensors)


def scaled_product(rows=5, columns=7):
    b, x = np.arange(rows * columns, dtype=float).reshape(rows, -1) % 3, np.arange(1.0 * columns)
    term = Term(1, (Factor(Call(np.exp, (B,), (F8,), F8)), Factor(X)), scales=(S,))
    return schedule_of([np.ones(rows), b, np.array(3.0), x], (term,), (2, 3)), 3 * np.exp(b) @ x


def on_tiles(schedule, *grid):
    return schedule.distribute([i, j], [io, jo], [ii, ji], dl.Machine(*grid))


def test_local_operands_reach_every_point_without_blocking(monkeypatch):
    (schedule, expected), may_start = scaled_product(), threading.Event()

    def product(arrays, beta):
        assert may_start.wait(20)
        assert (arrays[S].shape, beta) == ((), 0)
        arrays[Y][...] = arrays[S] * np.exp(arrays[B]) @ arrays[X]

    run(monkeypatch, on_tiles(schedule, 2, 3), product)
    may_start.set()
    np.testing.assert_allclose(schedule.tensors[0].numpy(), expected)


def test_local_operands_cost_nothing_and_a_function_one_flop():
    cost = scaled_product(8, 6)[0].distribute([i], [io], [ii], dl.Machine(4)).cost()
    assert (cost.flops, cost.bytes_moved, cost.peak_bytes) == (3 * 48, 0, 8 * (2 + 12))


def test_a_number_stays_off_the_gpus():
    program = lowered(scaled_product()[0].nest, Hardware(1, 2, 1, 1 << 30, True)).program
    assert program.demand.claims.keys() & {2, 3} == {3}


@pytest.mark.parametrize("operator", [np.multiply, np.minimum, np.maximum])
@pytest.mark.parametrize("dtype", ["f8", "i4", "?", "c8"])
def test_partial_results_combine_with_the_operator(monkeypatch, operator, dtype):
    b = np.random.default_rng(0).choice([-2, -1, 0, 1, 2, 1, 1], (7, 9)).astype(dtype)
    b[0], b[1], b[2, 5] = 2, -1, np.nan if dtype == "f8" else 1
    whole = schedule_of([np.ones(7, dtype), b], (Term(1, (Factor(B),)),), operator=operator)

    def reduce(arrays, beta):
        part = operator.reduce(arrays[B], axis=1, dtype=dtype)
        arrays[Y][...] = operator(arrays[Y], part) if beta else part

    # Rows that interleave leave each point's box with gaps, which keep the identity.
    dealt = whole.split(i, ko, ki, 2).reorder(ki, ko).distribute([ki], dl.Machine(2))
    for schedule in (on_tiles(whole, 2, 3), dealt):
        run(monkeypatch, schedule, reduce)
        expected = operator.reduce(b, axis=1, dtype=dtype)
        np.testing.assert_array_equal(schedule.tensors[0].numpy(), expected, strict=True)


@pytest.mark.parametrize("grid", [(1, 1), (3, 1), (2, 2)])
def test_further_targets_are_written_in_place_or_combined(monkeypatch, grid):
    b, doubled, least = np.arange(42.0).reshape(6, 7) - 9, Use(3, (i, j)), Use(4, (j,))
    arrays = [np.ones(6), b, np.ones((), "i8"), b, np.ones(7, "f2")]
    others = ((S, np.add), (doubled, np.add), (least, np.minimum))
    schedule = schedule_of(arrays, (Term(1, (Factor(B),)),), others=others)

    def several(arrays, beta):
        x = arrays[B]
        results = {Y: x.sum(1), S: (x > 0).sum(), doubled: 2 * x, least: x.min(0)}
        for use, values in results.items():
            arrays[use][...] = values

    run(monkeypatch, on_tiles(schedule, *grid), several)
    for tensor, values in zip(schedule.tensors, [b.sum(1), b, 32, 2 * b, b[0]], strict=True):
        np.testing.assert_array_equal(tensor.numpy(), values)


@pytest.mark.parametrize("uncut", [{j}, {i}, {i, j}])
@pytest.mark.parametrize("machine", [None, dl.Machine(4)])
def test_the_automatic_schedule_leaves_uncut_indices_whole(uncut, machine):
    tiles = dl.Distribution("xy->xy", dl.Machine(2, 2))
    start = dl.schedule(dl.zeros(4096)[i], dl.zeros((4096, 4096), distribution=tiles)[i, j])
    statement = replace(start.nest.statement, uncut=frozenset(uncut))
    chosen = dl.automatic(Schedule(Nest.of(statement), start.tensors), machine)
    assert uncut <= set(chosen.loops)
    assert chosen.nest.grid == ((4,) if len(uncut) == 1 else (1,))
