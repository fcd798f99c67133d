"""The GPU leaves' logic and programs, on NumPy's arrays and the CPU's BLAS. No GPU is involved."""

import random
from dataclasses import replace

import numpy as np
import pytest
from array_cases import DTYPES, PRODUCTS, WIDE, contraction
from host_cuda import NUMPY
from hypothesis import given, settings
from hypothesis import strategies as st
from random_cases import random_case, random_machine, random_schedule

import distal_legate as dl
from distal_legate.compiler.automatic.scheduler import _scheduled
from distal_legate.compiler.schedule import Schedule
from distal_legate.leaves.dense.product import Labelled
from distal_legate.leaves.gpu.gemms import route_of
from distal_legate.leaves.gpu.strided import Strided
from distal_legate.notation.index import Index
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


@settings(max_examples=200)
@given(generators)
def test_any_schedule_resident_or_streamed_in_any_room(rng):
    machine = random_machine(rng)
    case = random_case(rng, machine)
    schedule = random_schedule(rng, case, machine, most_calls=12)
    hardware = gpus(rng.choice((1, 2, 4)), framebuffer=rng.choice((1, 1 << 30)))
    result = result_of(schedule, hardware, rng.choice((None, 2048)))
    np.testing.assert_array_equal(result, case.expected, str(schedule), strict=True)


@settings(max_examples=60)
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


@settings(max_examples=300)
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


def test_a_real_scale_leaves_the_parts_of_an_infinity_apart():
    i, values = Index("i"), np.full(4, complex(np.inf, 1))
    A, B = dl.tensor(values), dl.tensor(-values)
    result = result_of(dl.schedule(A[i], 2 * A[i] - B[i]), gpus(1))
    np.testing.assert_array_equal(result, complex(np.inf, 3))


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
