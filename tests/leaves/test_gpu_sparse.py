"""The sparse GPU leaves' text and plans, run by CPU tasks on real stores. No GPU is involved."""

import shutil
from dataclasses import replace

import host_cuda
import numpy as np
import pytest
import scipy.sparse
from apart import as_on
from gpu_cases import random_gpu_case
from sparse_cases import by_positions, check_stored_in_order, named_kernels

import distal_legate as dl
from distal_legate.compiler.automatic.scheduler import _sparse
from distal_legate.compiler.processors import described
from distal_legate.compiler.sparse.kernel import planned
from distal_legate.einsum.sparse import held
from distal_legate.planning.devices import Device
from distal_legate.planning.launches import Routine
from distal_legate.runtime import config
from distal_legate.storage.hardware import Hardware

i, j, k, f, g, p, outer, inner = dl.indices("i j k f g p outer inner")
needs_cxx = pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
without_gpus = pytest.mark.skipif(config.hardware().gpus > 0, reason="this process has GPUs")


def gpus(count, framebuffer=1 << 30):
    return Hardware(1, 8, count, framebuffer, has_cupy=True)


def matrix(seed, dtype="f8", shape=(60, 50), format=dl.CSR):
    """With empty rows at both ends and in the middle, and a full one."""
    numbers = np.random.default_rng(seed)
    array = numbers.integers(1, 5, shape) * (numbers.random(shape) < 0.1)
    array[:3], array[20:35], array[-4:], array[10 + seed] = 0, 0, 0, 3
    array = (array * (1 - 2j if np.dtype(dtype).kind == "c" else -1)).astype(dtype)
    return dl.tensor(array, format=format), scipy.sparse.csr_array(array)


def by_nonzeros(schedule, lead, points):
    schedule, loop = by_positions(schedule, lead, len(lead.indices), iter([f, g, p]))
    return schedule.distribute([loop], [outer], [inner], dl.Machine(points))


@needs_cxx
@pytest.mark.parametrize("points", [1, 5])
def test_the_benchmarks_kernels_by_nonzeros(points):
    kernels = named_kernels(dl.Machine(points), lambda n: f"{'xyz'[:n]}->~({'xyz'[:n]})")
    for name in ("SpMV", "SpMM", "SpAdd3", "SDDMM", "SpTTV", "SpMTTKRP"):
        left, right, lead, expected = kernels[name]
        run = as_on(by_nonzeros(dl.schedule(left, right), lead, points), gpus(2))
        for _ in range(2):
            run()
            np.testing.assert_array_equal(left.tensor.numpy(), expected, name)


@needs_cxx
@pytest.mark.parametrize(("dtype", "points"), [("c8", 1), ("c8", 16), ("i4", 7)])
def test_a_union_has_scipys_pattern(dtype, points):
    (A, a), (B, b), (C, c) = matrix(0, dtype), matrix(1, dtype), matrix(2, "i1")
    schedule = dl.schedule(A[i, j], A[i, j] + 100 * dl.conj(B[i, j]) - 1000 * C[i, j])
    as_on(by_nonzeros(schedule, B[i, j], points), gpus(4))()
    ours, theirs = A.scipy(), a + 100 * b.conj() - 1000 * c.astype(dtype)
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


@needs_cxx
def test_only_a_zero_that_is_not_stored_annihilates_infinity():
    b = scipy.sparse.csr_array(([1.0, 0.0, 2.0], ([0, 1, 2], [0, 1, 1])), shape=(4, 2))
    x, y = np.array([3, np.inf]), dl.tensor(np.full(4, np.nan))
    as_on(dl.schedule(y[i], dl.tensor(b)[i, j] * dl.tensor(x)[j]), gpus(1))()
    np.testing.assert_array_equal(y.numpy(), b @ x)


@needs_cxx
def test_a_real_scale_leaves_the_parts_of_an_infinity_apart():
    B, y = dl.tensor(np.array([[complex(np.inf, 1)]]), format=dl.CSR), dl.zeros(1, "c16")
    as_on(dl.schedule(y[i], -B[i, j]), gpus(1))()
    assert y.numpy() == complex(-np.inf, -1)


def check_random_statement(seed):
    """Whether GPUs would run it."""
    case, schedule = random_gpu_case(seed)
    if not schedule.nest.statement.is_sparse:
        return False
    if isinstance(run := as_on(schedule, gpus(1 + seed % 3)), str):
        return False
    run()
    np.testing.assert_array_equal(case.target.numpy(), case.expected, f"{seed}\n{schedule}")
    if case.target.format:
        check_stored_in_order(case.target)
    return True


@needs_cxx
def test_any_formats_and_schedules():
    assert sum(map(check_random_statement, range(50))) >= 30


@needs_cxx
def test_any_formats_and_schedules_streamed(monkeypatch):
    device = Device.gpus
    monkeypatch.setattr(Device, "gpus", lambda hardware, streams: device(hardware, True))
    assert sum(map(check_random_statement, range(50))) >= 30


@needs_cxx
@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_the_kernels_compile_for_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(host_cuda, "BUILT", {})
    for dtype in ("c8", "f8", "i4", "u8"):
        (B, _), (C, _), y = matrix(1, dtype), matrix(2, dtype), dl.zeros(60, dtype)
        as_on(dl.schedule(y[i], 2 * B[i, j] * dl.tensor(np.ones(50, "?"))[j]), gpus(1))()
    as_on(dl.schedule(C[i, j], B[i, j] + C[i, j]), gpus(1))()
    dl.wait()
    assert len(host_cuda.BUILT) >= 7
    host_cuda.compile_to_ptx(tmp_path)


def lines_on(hardware, left, right, machine=None):
    """For the automatic schedule: its points, and what is said of it."""
    schedule = _sparse(dl.schedule(left, right), machine, hardware)
    return schedule.nest.grid, *described(schedule.nest, schedule.tensors, hardware)


def test_a_statement_runs_on_gpus_if_it_fits_and_may():
    (B, b), x, y = matrix(0), dl.random(50), dl.zeros(60)
    product = y[i], B[i, j] * x[j]
    size = 12 * b.nnz + 8 * (61 + 50 + 60)
    grid, processors, leaf = lines_on(gpus(1, size), *product)
    assert (grid, processors) == ((1,), f"processors: GPUs, {size} bytes on the fullest")
    assert leaf == "leaf for A[i]: generated CUDA, threads over stored positions"
    assert lines_on(gpus(1, size - 1), *product)[1:] == (
        f"processors: CPUs, since it needs {size} bytes on a GPU, and a plan may take {size - 1}",
        "leaf for A[i]: generated loops",
    )
    grid, processors, _ = lines_on(gpus(4, size - 1), *product)
    assert (grid, processors[:16]) == ((4,), "processors: GPUs")
    assert lines_on(gpus(4), *product, dl.Machine(1, kind="cpu"))[1] == "processors: CPUs"
    assert "CuPy" in lines_on(replace(gpus(1), has_cupy=False), *product)[1]
    assert "has none" in lines_on(Hardware(), *product, dl.Machine(2, kind="gpu"))[1]
    assert lines_on(Hardware(), *product)[1:] == ("leaf for A[i]: generated loops",)


def test_the_reason_for_cpus_is_given():
    (A, _), (B, _), (C, _), (S, _) = *map(matrix, range(3)), matrix(0, "i2")
    D, E, y, square = (
        matrix(0, format=dl.COO)[0],
        dl.zeros((60, 50)),
        dl.zeros(60),
        dl.zeros((60, 60)),
    )
    for left, right, why in [
        (y[i], B[i, j] * C[i, j], "it multiplies sparse tensors"),
        (D[i, j], B[i, j] + C[i, j], "its result's pattern is not"),
        (A[i, j], B[i, j] + E[i, j], "its result's pattern is not"),
        (dl.zeros(60, "i2")[i], S[i, j], "it computes in int16"),
        (dl.zeros(60, "f4")[i], B[i, j], "it computes in float64 for a result of float32"),
        (y[i], B[i, j] * dl.zeros(50, "f2")[j], "it converts float16"),
        (square[i, i], B[i, j], "it writes a diagonal"),
        (y[i], B[i, j] + E[i, j], "it has a sum with no sparse factor"),
    ]:
        assert f"CPUs, since {why}" in lines_on(gpus(2), left, right)[1]
    columns = dl.schedule(A[i, j], B[i, j] + C[i, j]).distribute(
        [j], [outer], [inner], dl.Machine(2)
    )
    assert "not runs of stored positions" in described(columns.nest, columns.tensors, gpus(2))[0]


@without_gpus
def test_a_program_for_gpus_reads_a_copy_of_a_borrowed_array():
    b, x, y, seen = matrix(0)[1], np.arange(50.0), dl.zeros(60), []
    B, X = held([b, x], may_borrow=True)
    schedule = dl.schedule(y[i], B[i, j] * X[j])
    contents = [tensor.contents for tensor in schedule.tensors]
    plan = planned(schedule.nest, contents, gpus(1))

    def look(point, *arrays):
        shares = any(np.shares_memory(a, own) for a in arrays for own in (x, b.data, b.indices))
        seen.append((shares, [array.tolist() for array in arrays]))

    (launch,) = plan._lowered.program.launches
    launch.on_gpus, launch.work = False, [Routine(tuple(range(len(launch.regions))), look)]
    plan.run(contents, y.contents)
    dl.wait()
    ((shares, arrays),) = seen
    assert not shares
    assert all(own.tolist() in arrays for own in (x, b.data, b.indices))


@without_gpus
def test_asking_for_gpus_where_there_are_none_is_an_error(tmp_path):
    (B, b), y, a = matrix(0), dl.tensor(np.ones(60)), np.eye(6)
    S = dl.tensor(a, symmetry=[dl.Symmetric(0, 1)])
    np.save(tmp_path / "a.npy", a)

    def calls(kind):
        machine = dl.Machine(2, kind=kind)
        rows = dl.Distribution("xy->x", machine)
        cyclic = dl.tensor(a, distribution=dl.Distribution("xy->x", machine, block=(1, 1)))
        return [
            dl.schedule(y[i], B[i, j]).distribute([i], [outer], [inner], machine).compile,
            lambda: dl.einsum("ij->i", b, machine=dl.Machine(1, kind=kind)),
            lambda: dl.tensor(b, distribution=rows) * 2,
            dl.automatic(dl.schedule(dl.zeros(6)[i], S[i, j]), machine).compile,
            dl.automatic(dl.schedule(S[i, j], dl.tensor(a)[i, j]), machine).compile,
            lambda: cyclic @ dl.tensor(a),
            lambda: dl.linalg.lu(a, machine),
            lambda: dl.linalg.solve(dl.tensor(a, distribution=rows), a),
            lambda: dl.read(tmp_path / "a.npy", distribution=rows),
        ]

    for on_gpus, on_cpus in zip(calls("gpu"), calls("cpu"), strict=True):
        with pytest.raises(RuntimeError, match="kind 'gpu', but Legate has no GPUs"):
            on_gpus()
        on_cpus()
