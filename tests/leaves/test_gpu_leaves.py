"""The GPU leaves' logic and programs, on NumPy's arrays and the CPU's BLAS. No GPU is involved."""

import random
import shutil
from collections import defaultdict
from dataclasses import replace

import host_cuda
import numpy as np
import pytest
from array_cases import DTYPES, PRODUCTS, WIDE, contraction, special_values
from effort import some_of
from host_cuda import NUMPY
from hypothesis import given, settings
from hypothesis import strategies as st
from random_cases import random_case, random_machine, random_schedule

import distal_legate as dl
from distal_legate.compiler.automatic.scheduler import _scheduled
from distal_legate.compiler.schedule import Schedule
from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.elementwise.structure import GENERATED
from distal_legate.leaves.gpu import gemms
from distal_legate.leaves.gpu.elementwise import run_elementwise
from distal_legate.leaves.gpu.gemms import route_of
from distal_legate.leaves.gpu.strided import Strided
from distal_legate.planning.launches import LeafCalls, Mode
from distal_legate.planning.lowering import lowering_of
from distal_legate.runtime.work import Tile, actions_of
from distal_legate.storage.hardware import Hardware

generators = st.integers(0, 2**32).map(random.Random)


def result_of(schedule, hardware, room=None):
    """Each point sees only its own boxes, and those that it overwrites hold rubbish at first."""
    program = lowering_of(schedule.nest, hardware).program
    buffers = [np.ones(buffer.shape, buffer.dtype) for buffer in program.buffers]
    for slot, tensor in enumerate(schedule.tensors):
        if slot not in program.scratch:
            buffers[slot][...] = tensor.numpy()
    for launch in program.launches:
        if room is not None:
            work = (replace(w, room=room) if isinstance(w, LeafCalls) else w for w in launch.work)
            launch = replace(launch, work=list(work))  # noqa: PLW2901
        for point in range(launch.points):
            tiles = []
            for region in launch.regions:
                lo, hi = region.boxes.lo[point].tolist(), region.boxes.hi[point].tolist()
                box = buffers[region.buffer][tuple(map(slice, lo, hi))]
                if region.mode is Mode.WRITE:
                    box[...] = np.nan if box.dtype.kind in "fc" else 113
                box.flags.writeable = region.mode is not Mode.READ
                tiles.append(Tile(box, lo))
            if room is not None and launch.work and isinstance(launch.work[-1], LeafCalls):
                tiles[-1] = tiles[-1]._replace(array=tiles[-1].array[..., :room])
            for action in actions_of(launch, point, NUMPY if launch.on_gpus else None):
                action(tiles, 0)
    return buffers[0].reshape(schedule.tensors[0].shape)


def gpus(count, framebuffer=1 << 30):
    return Hardware(1, 2, count, framebuffer, has_cupy=True)


@settings(max_examples=some_of(60))
@given(generators)
def test_any_schedule_resident_or_streamed_in_any_room(rng):
    machine = random_machine(rng)
    case = random_case(rng, machine)
    schedule = random_schedule(rng, case, machine, most_calls=12)
    hardware = gpus(rng.choice((1, 2, 4)), framebuffer=rng.choice((1, 1 << 30)))
    result = result_of(schedule, hardware, rng.choice((None, 2048)))
    np.testing.assert_array_equal(result, case.expected, str(schedule), strict=True)


@settings(max_examples=some_of(20))
@given(generators)
def test_the_automatic_schedule_in_chunks(rng):
    case = random_case(rng, random_machine(rng))
    schedule = dl.schedule(case.left, case.right)
    # The least workspace takes all but a few boxes' worth.
    hardware = gpus(8, framebuffer=(1 << 16) + rng.choice((100, 400)))
    chosen = Schedule(_scheduled(schedule.nest, None, hardware), schedule.tensors)
    np.testing.assert_array_equal(result_of(chosen, hardware), case.expected, str(chosen))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_and_many_axes(dtype):
    for number, subscripts in enumerate(PRODUCTS + WIDE):
        schedule, _, expected = contraction(subscripts, dtype, adds=number % 2 and dtype != "?")
        np.testing.assert_array_equal(result_of(schedule, gpus(2)), expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "into"), [("f8", "f4"), ("i8", "i1"), ("i4", "c8"), ("f4", "f2")]
)
def test_a_result_of_another_type(dtype, into):
    for subscripts in ("ik,kj->ij", "ij->"):
        schedule, _, expected = contraction(subscripts, dtype, into=into, adds=True)
        np.testing.assert_array_equal(result_of(schedule, gpus(2), 256), expected, strict=True)


@settings(max_examples=some_of(150))
@given(generators)
def test_a_product_of_any_layouts_stays_in_its_workspace(rng):
    sizes = {label: rng.choice((1, 2, 3, 6, 9)) for label in "abcdef"}
    dtype, numbers = rng.choice(("f4", "f8", "c8", "c16", "i4")), np.random.default_rng(0)

    def operand(labels):
        """Part of a larger array, as a tile is."""
        step, pad = rng.choice((1, 1, 2)), rng.choice((0, 0, 1))
        whole = numbers.integers(-2, 3, [sizes[x] * step + pad for x in labels]).astype(dtype)
        key = (slice(0, sizes[x] * step, step) for x in labels)
        return Labelled(whole[(*key, ...)], tuple(labels))

    terms = ["".join(rng.sample("abcdef", rng.randint(0, 4))) for _ in range(rng.choice((3, 3, 4)))]
    out, *factors = map(operand, terms)
    alpha, beta = rng.choice((1, 1, -2)), rng.choice((0, 1, 3))
    product = np.einsum(
        f"{','.join(terms)}->{terms[0]}", np.ones_like(out.array), *(x.array for x in factors)
    )
    expected = alpha * product + beta * out.array
    if beta == 0 and dtype != "i4":
        out.array[...] = np.nan
    algebra = Strided(NUMPY, np.empty(room := rng.choice((4096, 1 << 22)), np.uint8))
    algebra.multiply(out, factors, alpha, beta)
    np.testing.assert_array_equal(out.array, expected)
    assert algebra.room == room


def test_a_librarys_ufunc_takes_an_axis_of_one_value_that_the_result_lacks():
    x, out = np.arange(3.0), np.empty(3)
    inputs = Labelled(x[None], ("j", "i")), Labelled(np.full(1, 4.0), ("k",))
    Strided(NUMPY).apply("hypot", Labelled(out, ("i",)), *inputs)
    np.testing.assert_array_equal(out, np.hypot(x, 4))


def test_a_real_scale_leaves_the_parts_of_an_infinity_apart():
    values = np.full(4, complex(np.inf, 1))
    Strided(NUMPY).scale(Labelled(values, ("i",)), 2)
    np.testing.assert_array_equal(values, complex(np.inf, 2))


@pytest.mark.parametrize("dtype", ["f8", "f4", "c8", "i1", "u8", "?"])
def test_every_generated_function_on_every_pair_of_special_values(dtype):
    """They are the terms of few kernels, each of which is chosen by a number."""
    x, (i, j, k) = special_values(dtype), dl.indices("i j k")
    x = x[abs(x) < 1e9] if x.dtype.kind == "c" else x  # NumPy's products overflow in other places
    X, by_type = dl.tensor(x), defaultdict(list)
    for function in GENERATED[x.dtype.kind]:
        if isinstance(function, np.ufunc):
            with np.errstate(all="ignore"):
                values = function(*(x[:, None], x)[-function.nin :])
            by_type[values.dtype].append((function(*(X[i], X[j])[-function.nin :]), values))
    for kind, cases in by_type.items():
        K, right = dl.tensor(np.arange(len(cases))), cases[0][0]
        for number, (term, _) in enumerate(cases[1:], start=1):
            right = dl.where(np.equal(K[k], number), term, right)
        out = dl.zeros((len(cases), len(x), len(x)), kind)
        results = result_of(dl.schedule(out[k, i, j], right), gpus(1))
        for found, (term, values) in zip(results, cases, strict=True):
            tolerance = 4 * np.finfo(kind).eps if kind.kind in "fc" else 0
            expected = np.broadcast_to(values, found.shape)
            if tolerance:
                np.testing.assert_allclose(found, expected, tolerance, err_msg=str(term))
            else:
                np.testing.assert_array_equal(found, expected, str(term))


@pytest.mark.parametrize("operator", [np.add, np.maximum, np.multiply])
@pytest.mark.parametrize("kept", ["", "i", "j"])
def test_a_reduction_is_shared_among_threads_whichever_way_it_runs(operator, kept):
    values, threads = np.random.default_rng(0).choice([-1.0, 1, 1], (4500, 130)), []
    library = NUMPY._replace(run_kernel=lambda *x: (threads.append(x[1]), NUMPY.run_kernel(*x)))
    axes = tuple(n for n, label in enumerate("ij") if label not in kept)
    expected = operator(3, operator.reduce(values, axes))
    out = Labelled(np.full(np.shape(expected), 3.0), tuple(kept))
    algebra = Strided(library, np.empty(1 << 20, np.uint8))
    source = Labelled(values, ("i", "j"))
    run_elementwise(library, algebra, out, [source], (), operator, continues=True)
    np.testing.assert_array_equal(out.array, expected)
    assert threads[0] > 8000


def test_a_chain_of_functions_and_its_sum_are_one_kernel(monkeypatch):
    x, w, (i, j), texts = (
        np.random.default_rng(0).random((40, 30)),
        np.ones(30),
        dl.indices("i j"),
        [],
    )
    X, W, y = dl.tensor(x), dl.tensor(w), dl.zeros(40)
    library = NUMPY._replace(run_kernel=lambda *x: (texts.append(x[0]), host_cuda.run_kernel(*x)))
    monkeypatch.setitem(globals(), "NUMPY", library)
    right = dl.where(X[i, j] > 0.5, np.exp(2.5 * X[i, j]), 1 - X[i, j]) * W[j]
    result = result_of(dl.schedule(y[i], right), gpus(1))
    np.testing.assert_allclose(result, np.where(x > 0.5, np.exp(2.5 * x), 1 - x) @ w)
    assert len(texts) == 1


def test_permuted_products_go_to_cutensor_unless_it_declines():
    calls, numbers = [], np.random.default_rng(0)
    x, y = numbers.random((2, 12, 12, 12, 12))

    def contract(layouts, alpha, beta, addresses, workspace, size):
        calls.append((layouts[0][0], alpha, beta, addresses[1], workspace % 256, size))
        return False

    out = Labelled(np.ones_like(x), tuple("abcd"))
    algebra = Strided(NUMPY._replace(contract=contract), np.empty(3 << 20, np.uint8))
    algebra.multiply(out, [Labelled(x, tuple("aibj")), Labelled(y, tuple("jcdi"))], 2, 3)
    np.testing.assert_allclose(out.array, 3 + 2 * np.einsum("aibj,jcdi->abcd", x, y))
    assert calls[0] == (out.labels, 2, 3, x.ctypes.data, 0, 1 << 20)


def test_a_loop_too_long_for_cublas_is_cut(monkeypatch):
    assert str(route("ij,ij->", 47_000)) == "GEMM 1x1x1104500000, 2 times"
    monkeypatch.setattr(gemms, "LONGEST_LOOP", 50)
    x, sizes = np.random.default_rng(0).random((3, 11, 17)), []
    library = NUMPY._replace(gemm=lambda gemm, *x: (sizes.append(gemm.k), NUMPY.gemm(gemm, *x)))
    out = Labelled(np.empty((3, 3)), ("a", "b"))
    Strided(library).multiply(out, [Labelled(x, tuple("aij")), Labelled(x, tuple("bij"))])
    np.testing.assert_allclose(out.array, np.einsum("aij,bij->ab", x, x))
    assert (sum(sizes), max(sizes)) == (11 * 17, 34)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_the_kernels_compile_for_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(host_cuda, "BUILT", {})
    for dtype in ("f8", "f4", "c8", "i1", "?"):
        test_every_generated_function_on_every_pair_of_special_values(dtype)
    test_a_reduction_is_shared_among_threads_whichever_way_it_runs(np.maximum, "j")
    host_cuda.compile_to_ptx(tmp_path)


def route(subscripts, extent):
    inputs, output = subscripts.split("->")
    layouts = tuple(
        (tuple(x), (extent,) * len(x), tuple(8 * extent**n for n in reversed(range(len(x)))))
        for x in (output, *inputs.split(","))
    )
    return route_of(np.dtype("f8"), layouts)


@pytest.mark.parametrize(
    ("subscripts", "extent", "expected"),
    [
        ("ik,kj->ij", 16384, "GEMM 16384x16384x16384"),
        ("ki,jk->ij", 512, "GEMM 512x512x512"),
        ("ijk,kl->ijl", 384, "GEMM 384x147456x384"),
        ("ikj,kl->ilj", 384, "GEMM 384x384x384 in a strided batch of 384"),
        ("bik,bkj->bij", 256, "GEMM 256x256x256 in a strided batch of 256"),
        ("aibj,jcdi->abcd", 64, "GEMM 4096x4096x4096, transposing factor 1 and factor 2"),
    ],
)
def test_a_transpose_is_made_only_where_strides_cannot_do(subscripts, extent, expected):
    assert str(route(subscripts, extent)) == expected
