"""Plans for GPUs, which need none to be made."""

import random

import numpy as np
import pytest
from apart import contents_of
from random_cases import random_case, random_machine, random_schedule

import distal_legate as dl
from distal_legate.compiler.automatic.scheduler import _scheduled
from distal_legate.compiler.kernel import lowered
from distal_legate.planning.launches import Claim, Demand, LeafCalls
from distal_legate.planning.lowering import lowering_of
from distal_legate.runtime import config, copies, execution
from distal_legate.storage.hardware import Hardware

GIB = 1 << 30
i, j, k, io, jo, ii, ji, ko, ki = dl.indices("i j k io jo ii ji ko ki")
without_gpus = pytest.mark.skipif(config.hardware().gpus > 0, reason="this process has GPUs")


def gpus(count, framebuffer, has_cupy=True):
    return Hardware(1, 2, count, framebuffer, has_cupy)


def product(n, make=dl.zeros):
    A, B, C = (make((n, n)) for _ in range(3))
    return dl.schedule(A[i, j], B[i, k] * C[k, j])


def automatic_program(schedule, hardware, machine=None):
    return lowered(_scheduled(schedule.nest, machine, hardware), hardware).program


def run_on_cpus(schedule, program):
    """The same launches over real stores, with every one on the CPUs."""
    for launch in program.launches:
        launch.on_gpus = False
    program.demand = None
    stores = [contents.store() for contents in contents_of(schedule)]
    execution.run_on_stores(program, stores, 0)


def test_a_machine_has_a_kind():
    nested = dl.Machine(2, each=dl.Machine(4, kind="gpu"))
    assert (nested.kind, dl.Machine(2).kind) == ("gpu", None)
    assert repr(nested) == "Machine(2, each=Machine(4, kind='gpu'))"
    assert dl.Machine(2, kind="cpu") != dl.Machine(2)
    with pytest.raises(ValueError, match='"cpu" or "gpu", not \'tpu\''):
        dl.Machine(2, kind="tpu")
    with pytest.raises(ValueError, match="kind is 'cpu', but each point"):
        dl.Machine(2, each=nested, kind="cpu")


@without_gpus
def test_asking_for_gpus_where_there_are_none_is_an_error_but_planning_is_not():
    machine, a = dl.Machine(2, kind="gpu"), np.ones((64, 64))
    schedule = product(64).distribute([i], [io], [ii], machine)
    assert schedule.cost().flops == 2 * 64**3
    text = str(dl.explain("ik,kj->ij", a, a, machine=machine))
    assert "GPUs, of which this process has none" in text
    assert "cuBLAS, GEMM" in text
    T = dl.tensor(a, distribution=dl.Distribution("xy->x", machine))
    for call in (schedule.compile, lambda: T + T, lambda: dl.einsum("ij->", a, machine=machine)):
        with pytest.raises(RuntimeError, match="kind 'gpu', but Legate has no GPUs"):
            call()
    assert dl.einsum("ij->", a, machine=dl.Machine(2, kind="cpu")) == a.size


@pytest.mark.parametrize(
    ("kind", "leaf", "has_cupy", "expected"),
    [
        (None, "blas", True, True),
        (None, "blas", False, False),
        (None, "cupynumeric", False, True),
        ("cpu", "blas", True, False),
        ("cpu", "cupynumeric", True, False),
        ("gpu", print, True, False),
    ],
)
def test_which_processors_run_a_leaf(kind, leaf, has_cupy, expected):
    schedule = product(64).distribute([k], [ko], [ki], dl.Machine(2, kind=kind))
    nest = schedule.substitute([i, j, ki], leaf).nest
    computing, adding = lowered(nest, gpus(2, GIB, has_cupy)).program.launches
    assert (computing.on_gpus, adding.on_gpus) == (expected, expected and has_cupy)


def test_a_statement_of_scalars_stays_on_cpus():
    a, b = dl.zeros(()), dl.zeros(())
    schedule, machine = dl.schedule(a[()], 2 * b[()]), dl.Machine(1, kind="cpu")
    (launch,) = automatic_program(schedule, gpus(1, GIB), machine).launches
    assert not launch.on_gpus


def test_without_cupy_the_default_leaf_is_cupynumerics():
    hardware, rows = gpus(2, GIB, has_cupy=False), dl.Machine(2, kind="gpu")
    by_hand = lowered(product(64).distribute([i], [io], [ii], rows).nest, hardware).program
    for program in (by_hand, automatic_program(product(2048), hardware)):
        assert any(x.on_gpus and x.is_issued_to_cupynumeric for x in program.launches)
    on_cpus = automatic_program(product(2048), hardware, dl.Machine(2, kind="cpu"))
    assert not any(launch.on_gpus or launch.is_issued_to_cupynumeric for launch in on_cpus.launches)


def test_other_leaves_on_a_machine_of_gpus_need_cupy():
    rows = product(64).distribute([i], [io], [ii], dl.Machine(2, kind="gpu"))
    with pytest.raises(RuntimeError, match="need CuPy"):
        lowered(rows.substitute([ii, j, k], "blas").nest, gpus(2, GIB, has_cupy=False))


@pytest.mark.parametrize(
    ("subscripts", "processors"),
    [("ik,kj->ij", "GPUs"), ("ij,j->i", "CPUs"), ("ij,ji->ij", "CPUs")],
)
def test_a_call_on_arrays_goes_to_gpus_only_if_that_repays_the_transfers(
    subscripts, processors, monkeypatch
):
    monkeypatch.setattr(config, "hardware", lambda: gpus(1, 8 * GIB))
    terms = subscripts.split("->")[0].split(",")
    arrays = [np.broadcast_to(1.0, (8000,) * len(term)) for term in terms]
    assert f"processors: {processors}" in str(dl.explain(subscripts, *arrays))


def test_the_automatic_schedule_uses_the_gpus_that_the_work_is_worth():
    for n, points in ((64, 1), (16384, 4)):
        program = automatic_program(product(n), gpus(4, 64 * GIB))
        assert all(launch.on_gpus for launch in program.launches)
        assert {launch.points for launch in program.launches} == {points}
    on_cpus = automatic_program(product(4096), gpus(4, GIB), dl.Machine(2, kind="cpu"))
    assert not any(launch.on_gpus for launch in on_cpus.launches)


def test_one_gpu_holds_the_tensors_and_a_workspace():
    program = automatic_program(product(16384), gpus(1, 8 * GIB))
    assert len(program.launches) == 1
    assert program.demand.size == 3 * 2 * GIB + GIB


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("framebuffer", [GIB, 4 * GIB])
def test_a_larger_problem_streams_through_the_framebuffers(count, framebuffer):
    program = automatic_program(product(32768), gpus(count, framebuffer))
    assert framebuffer / 4 < program.demand.size <= framebuffer
    on_gpus = [launch for launch in program.launches if launch.on_gpus]
    assert len(on_gpus) > 1
    assert all(isinstance(launch.work[-1], LeafCalls) for launch in on_gpus)
    assert {region.buffer for launch in on_gpus for region in launch.regions} <= {*program.scratch}


def test_a_schedule_of_ones_own_streams_in_its_chunks_or_is_refused():
    whole = product(16384).distribute([i], [io], [ii], dl.Machine(1))
    _, B, C = whole.tensors
    chunked = whole.split(k, ko, ki, 512).reorder(ko, ii, j, ki).communicate([B, C], ko)
    assert lowered(chunked.nest, gpus(1, 3 * GIB)).program.demand.size <= 3 * GIB
    with pytest.raises(MemoryError, match=r"needs 6,400 MiB on a GPU.*3,072 MiB.*--fbmem"):
        lowered(whole.nest, gpus(1, 3 * GIB))


def test_streamed_launches_give_the_answer_on_real_stores():
    hardware, schedule = gpus(2, 1 << 19), product(300, dl.random)
    nest = _scheduled(schedule.nest, dl.Machine(2), hardware)
    program = lowering_of(nest, hardware).program
    assert program.demand.size <= hardware.framebuffer < schedule.tensors[0].nbytes
    run_on_cpus(schedule, program)
    a, b, c = (tensor.numpy() for tensor in schedule.tensors)
    np.testing.assert_allclose(a, b @ c)


@pytest.mark.parametrize("framebuffer", [1, GIB], ids=["streamed", "resident"])
def test_any_schedules_launches_give_the_answer_on_real_stores(framebuffer):
    for rng in map(random.Random, range(20)):
        machine = random_machine(rng)
        case = random_case(rng, machine)
        schedule = random_schedule(rng, case, machine, most_calls=6)
        if all(tensor.size for tensor in schedule.tensors):
            run_on_cpus(schedule, lowering_of(schedule.nest, gpus(2, framebuffer)).program)
            case.check()


@without_gpus
def test_the_longest_unused_tensors_leave_a_full_framebuffer(monkeypatch):
    monkeypatch.setattr(copies, "_account", copies._Account())
    tensors = [dl.tensor(np.full(1000, float(n))) for n in range(6)]
    stores = [tensor.contents.store() for tensor in tensors]

    def use(*numbers, key=0):
        copies.claim(Demand(True, dict.fromkeys(numbers, Claim(key, 8000)), 0), stores, 41_000)
        return [len(store.allocation.in_framebuffers) for store in stores]

    assert use(0, 1, 2) == [1, 1, 1, 0, 0, 0]
    assert use(3, 4) == use(0) == [1, 1, 1, 1, 1, 0]
    # Those that stay may lie anywhere, and must still leave a gap.
    assert use(5) == [1, 0, 0, 0, 1, 1]
    assert use(0, key=1) == [2, 0, 0, 0, 0, 1]
    assert use(0, 1, 2, key=2) == [1, 1, 1, 0, 0, 0]
    assert [tensor.numpy().mean() for tensor in tensors] == [0, 1, 2, 3, 4, 5]


def test_the_link_inside_a_node_is_faster():
    def cost(machine, **network):
        schedule = product(4096)
        for level, loops in zip(machine.levels, ([k, ko, ki], [ki, jo, ji]), strict=False):
            schedule = schedule.distribute(*([loop] for loop in loops), level)
        return schedule.cost(dl.Network(flop_rate=1e30, memory_bandwidth=1e30, **network))

    flat, one_node = dl.Machine(8), dl.Machine(1, each=dl.Machine(8))
    two_nodes = dl.Machine(2, each=dl.Machine(4))
    assert cost(one_node).seconds < cost(two_nodes).seconds < cost(flat).seconds
    assert cost(one_node).seconds == pytest.approx(cost(flat).seconds / 10, rel=0.02)
    assert cost(one_node, inner_speedup=1) == cost(flat)
    assert cost(dl.Machine(8, each=dl.Machine(1))) == cost(flat)
    assert cost(two_nodes).bytes_moved == cost(flat).bytes_moved


@pytest.mark.parametrize("storage", [{"format": dl.CSR}, {"symmetry": dl.Symmetric(0, 1)}])
def test_the_faster_link_serves_sparse_and_packed_tensors(storage):
    node = dl.Machine(1, each=dl.Machine(4))
    columns = dl.Distribution(["xy->x", "xy->y"], node)
    B = dl.tensor(np.ones((64, 64)), distribution=columns, **storage)
    rows = dl.schedule(dl.zeros(64)[i], B[i, j]).distribute([i], [io], [ii], dl.Machine(4))
    slow, fast = (rows.cost(dl.Network(inner_speedup=n)).seconds for n in (1, 100))
    assert fast < 0.6 * slow


@pytest.mark.parametrize("name", ["johnson", "solomonik", "summa_cannon", "cosma"])
def test_an_algorithm_keeps_the_kind_of_its_machine(name):
    tensors = (dl.zeros((8, 8)) for _ in "ABC")
    schedule = getattr(dl.algorithms, name)(*tensors, dl.Machine(2, 2, 2, kind="gpu"))
    assert schedule.nest.machine.kind == "gpu"


def test_tf32_is_true_or_false():
    with pytest.raises(TypeError, match="True or False"), dl.options(tf32="no"):
        pass
