"""Packed and cyclic statements as GPUs would run them, by CPU tasks on real stores."""

import random
import shutil

import host_cuda
import numpy as np
import pytest
from apart import as_on
from random_cases import random_schedule
from symmetric_cases import GRIDS, random_case, with_symmetry

import distal_legate as dl
from distal_legate.compiler.automatic.scheduler import scheduled_for
from distal_legate.compiler.packed.checking import check_of, needs_check
from distal_legate.leaves.gpu import packed
from distal_legate.planning import lowering
from distal_legate.planning.devices import Device
from distal_legate.planning.packed.frame import BlockCalls, PackedFrame
from distal_legate.runtime import config
from distal_legate.storage.hardware import Hardware

i, j, k, io, ii = dl.indices("i j k io ii")
SYMMETRIC, ANTI = [dl.Symmetric(0, 1)], [dl.Antisymmetric(0, 1)]
needs_cxx = pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")


def gpus(count, framebuffer=1 << 30):
    return Hardware(1, 8, count, framebuffer, has_cupy=True)


def run_on(schedule, hardware):
    found = lowering.lowering_of(schedule.nest, hardware)
    working = [x for x in found.program.launches if any(type(w) is BlockCalls for w in x.work)]
    assert all(launch.on_gpus for launch in working)
    as_on(schedule, hardware)()
    return bool(working)


def check_random_statement(seed, monkeypatch):
    """Whether it unpacked blocks. Some have a small workspace, and some are streamed."""
    rng = random.Random(seed)
    machine = dl.Machine(*rng.choice(GRIDS))
    case, _ = random_case(rng, machine)
    hardware, schedule = gpus(rng.choice((1, 2, 4))), dl.schedule(case.left, case.right)
    if needs_check(schedule.nest.statement) or not schedule.nest.loops:
        return False
    if rng.random() < 0.5:
        schedule = random_schedule(rng, case, machine, 6)
    else:
        schedule = scheduled_for(schedule, hardware)
    if callable(schedule.nest.method):
        return False
    if rng.random() < 0.4:
        monkeypatch.setattr(packed, "SMALLEST_BLOCK", 8)
        monkeypatch.setattr(packed, "NARROWEST_BLOCK", 2)
        monkeypatch.setattr(PackedFrame, "room", lambda *_: 1 << 13)
    if rng.random() < 0.25:
        resident = Device.gpus
        monkeypatch.setattr(Device, "gpus", lambda hardware, _=True: resident(hardware, True))
    has_blocks = run_on(schedule, hardware)
    case.check()
    return has_blocks


@needs_cxx
@pytest.mark.slow
def test_random_statements_equal_numpy():
    unpacked = 0
    for seed in range(24):
        with pytest.MonkeyPatch.context() as monkeypatch:
            unpacked += check_random_statement(seed, monkeypatch)
    assert unpacked > 8


@needs_cxx
@pytest.mark.parametrize("dtype", ["f2", "f8", "c8", "i1"])
def test_mirror_images_keep_their_bits_and_a_zero_its_sign(dtype):
    x = np.triu(np.arange(25).reshape(5, 5) % 4 * -64, 1).astype(dtype)
    if dtype != "i1":
        x[0, 1] = np.inf if dtype != "c8" else complex(0, np.inf)
    A, D = dl.tensor(x - x.T, symmetry=ANTI), dl.zeros((5, 5), dtype)
    assert run_on(dl.schedule(D[i, j], A[i, j]), gpus(1))
    assert D.numpy().tobytes() == A.numpy().tobytes()


@needs_cxx
def test_blocks_and_their_lists_are_cut_to_fit_the_workspace(monkeypatch):
    tables, upload = [], packed.CudaWorkshop._uploaded
    monkeypatch.setattr(
        packed.CudaWorkshop, "_uploaded", lambda self, x: tables.append(x.nbytes) or upload(self, x)
    )
    x = np.arange(50_000.0)
    X = dl.tensor(x, distribution=dl.Distribution("x->x", dl.Machine(3), block=1))
    Y, hardware = dl.tensor(x), gpus(1, 1 << 20)
    assert run_on(dl.schedule(Y[i], 2 * X[i]), hardware)
    np.testing.assert_array_equal(Y.numpy(), 2 * x)
    assert 0 < max(tables) <= Device.gpus(hardware).most_room // 4


@needs_cxx
def test_the_diagonal_of_a_packed_target_is_scaled_once():
    s = with_symmetry(np.arange(36.0).reshape(6, 6), SYMMETRIC)
    S, X = dl.tensor(s, symmetry=SYMMETRIC), dl.tensor(s)
    schedule = dl.schedule(S[i, i], 3 * S[i, i] + X[i, k]).distribute(
        [k], [io], [ii], dl.Machine(2)
    )
    assert run_on(schedule, gpus(2))
    np.testing.assert_array_equal(S.numpy(), s + np.diag(2 * s.diagonal() + s.sum(1)))


def test_the_automatic_schedule_has_a_point_for_each_gpu_and_moves_nothing_to_the_host():
    S, X = dl.zeros((16384,) * 2, symmetry=SYMMETRIC), dl.zeros((16384,) * 2)
    for left, right in [(S[i, j], X[i, k] * X[j, k]), (dl.zeros(X.shape)[i, j], S[i, k] * X[k, j])]:
        for count in (1, 4):
            hardware = gpus(count, 16 << 30)
            found = lowering.lowering_of(
                scheduled_for(dl.schedule(left, right), hardware).nest, hardware
            )
            assert found.plan.points == count
            assert all(launch.on_gpus for launch in found.program.launches)


def test_a_checked_statement_is_packed_where_it_was_computed():
    A, X = dl.zeros((64, 64), symmetry=ANTI), dl.zeros((64, 64))
    schedule = dl.schedule(A[i, j], A[i, j] + X[i, j] - X[j, i])
    for kind in (None, "cpu"):
        nest = scheduled_for(schedule, gpus(1), dl.Machine(1, kind=kind)).nest
        found = [lowering.lowering_of(part, gpus(1)) for part in check_of(nest).nests]
        assert [one.device.on_gpus for one in found] == [kind is None] * 3


@pytest.mark.parametrize(
    ("hardware", "processors"),
    [
        (gpus(1), "GPUs"),
        (gpus(1, 1 << 20), "CPUs, since it needs"),
        (Hardware(1, 8, 1, 1 << 30, has_cupy=False), "CPUs, since CuPy is not installed"),
    ],
)
def test_explain_says_where_it_runs(hardware, processors, monkeypatch):
    S, X = dl.zeros((2000, 2000), symmetry=SYMMETRIC), dl.zeros((2000, 2000))
    monkeypatch.setattr(config, "hardware", lambda: hardware)
    assert f"processors: {processors}" in str(dl.explain("ik,kj->ij", S, X))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no CUDA compiler")
@pytest.mark.slow
def test_the_copies_compile_to_ptx(tmp_path, monkeypatch):
    monkeypatch.setattr(host_cuda, "BUILT", {})
    for seed in (0, 3, 5):
        with pytest.MonkeyPatch.context() as inner:
            assert check_random_statement(seed, inner)
    host_cuda.compile_to_ptx(tmp_path)
