"""Every method and blocking gives NumPy's answer, at every vector width."""

import ctypes
import mmap
import random
import threading
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from random_cases import random_array

import distal_legate as dl
from distal_legate.leaves import leaf
from distal_legate.leaves.dense import block_search, methods
from distal_legate.leaves.dense.contraction import Scalars
from distal_legate.leaves.dense.product import Labelled, contraction_of_layouts, multiply
from distal_legate.leaves.dense.records import Tables, address
from distal_legate.leaves.llvm import tape
from distal_legate.leaves.llvm.processor import host
from distal_legate.leaves.llvm.tape import Recorder

EXTENTS = (1, 2, 3, 5, 8, 9, 16, 17, 24, 33, 48, 70)


def processor_with(vector_bytes, registers, without=()):
    """The host with narrower vectors, and caches so small that tiny tensors need many blocks."""
    features = [
        "-" + name[1:] if name[1:].startswith(without) else name
        for name in host().features.split(",")
    ]
    return replace(
        host(),
        name="x86-64" if without else host().name,
        features=",".join(features),
        vector_bytes=vector_bytes,
        registers=registers,
        l1=8 << 10,
        l2=16 << 10,
        l3=32 << 10,
    )


needs_avx2 = pytest.mark.skipif("+avx2" not in host().features, reason="no AVX2 here")
PROCESSORS = [
    pytest.param(host(), id="host"),
    pytest.param(processor_with(host().vector_bytes, host().registers), id="small caches"),
    # With no class of registers to pin them to, LLVM splits vectors that the host lacks.
    pytest.param(replace(processor_with(64, 32), features=""), id="512 bits"),
    pytest.param(processor_with(16, 32), id="128 bits, as NEON"),
    pytest.param(processor_with(32, 16, ("avx512", "avx10", "amx")), id="AVX2", marks=needs_avx2),
    pytest.param(
        processor_with(16, 16, ("avx", "amx", "fma", "f16c", "va", "vp")),
        id="SSE",
        marks=needs_avx2,
    ),
]


def before_a_guard_page(size):
    """Bytes past which any access ends the process."""
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(address(memory) + end)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[end - size : end]


@pytest.fixture(scope="module", autouse=True)
def guarded_tables_and_workspace():
    held = threading.local()

    def add(tables, words):
        words = np.asarray(words, np.int64).ravel()
        tables._arrays.append(before_a_guard_page(words.nbytes).view(np.int64))
        tables._arrays[-1][:] = words
        return address(tables._arrays[-1])

    def workspace(size):
        held.memory = before_a_guard_page(size)
        return nullcontext(address(held.memory))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tables, "add", add)
        patch.setattr(tape, "workspace", workspace)
        yield


def check_candidates(rng, processor, terms, arrays, out, pick):
    """`terms` has the result's letters, then each factor's."""
    dtype = out.dtype
    product = np.einsum(f"{','.join(terms[1:])}->{terms[0]}", *arrays)
    alpha, beta = rng.choice((1, 1, -2)), rng.choice((0, 0, 1, 3))
    layouts = tuple(
        (tuple(t), x.shape, x.strides) for t, x in zip(terms, (out, *arrays), strict=True)
    )
    contraction = contraction_of_layouts(
        dtype, layouts, alpha != 1, beta == 0 and address(out) % 16 == 0
    )
    values = np.array([alpha, beta, 1]).astype(dtype)
    at = [address(values) + n * dtype.itemsize for n in range(3)]
    scalars = Scalars(at[0] * (alpha != 1), at[1] * (beta != 0), at[2])
    old = random_array(rng, out.shape, dtype)
    for method in (None, "gett", "loops", "log", "ttgt"):
        for candidate in pick(methods.ranked(replace(contraction, processor=processor), method, 4)):
            out[...] = np.nan if beta == 0 and dtype.kind in "fc" else old
            candidate.build()(recorder := Recorder(), scalars, [address(x) for x in (out, *arrays)])
            recorder.finish().play(())
            expected = np.add(np.multiply(values[0], product), np.multiply(values[1], old))
            assert_array_equal(out, expected, err_msg=f"{terms} by {candidate.description}")


def check_random_contraction(rng, processor, dtype):
    letters = "abcdef"[: rng.randint(1, 6)]
    extents = {letter: rng.choice(EXTENTS) for letter in letters}
    while np.prod(list(extents.values())) > 200_000:
        extents[rng.choice(letters)] = 3
    counts = [rng.randint(0, len(letters)) for _ in range(rng.choice((1, 2, 2, 2, 2, 3)))]
    inputs = ["".join(rng.sample(letters, count)) for count in counts]
    used = sorted(set("".join(inputs)))
    output = "".join(rng.sample(used, rng.randint(0, len(used))))
    arrays = [random_array(rng, [extents[letter] for letter in term], dtype) for term in inputs]
    # A margin around the result shows any write past its edge.
    frame = np.ones([extents[letter] + 2 for letter in output], dtype)
    out = frame[(*(slice(1, -1) if rng.random() < 0.8 else slice(-2, 0, -1) for _ in output), ...)]
    few = lambda found: [found[0], *rng.sample(found, min(len(found), 3))]  # noqa: E731
    check_candidates(rng, processor, [output, *inputs], arrays, out, few)
    out[...] = 1
    assert (frame == 1).all()


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "complex64"])
@pytest.mark.parametrize("processor", PROCESSORS)
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
def test_every_method_at_every_vector_width(processor, dtype, seed):
    check_random_contraction(random.Random(seed), processor, dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64"])
@settings(max_examples=20)
@given(seed=st.integers(0, 2**32))
def test_integers_wrap_and_booleans_are_logical(dtype, seed):
    check_random_contraction(random.Random(seed), host(), dtype)


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("offset", [0, 2, 6])
@pytest.mark.parametrize("terms", [("cba", "abk", "kc"), ("cj", "j", "c")])
def test_streamed_results_at_any_alignment(processor, offset, terms, monkeypatch):
    monkeypatch.setattr(block_search, "_STREAMED_ROW", 0)  # or only AVX-512 would run them
    rng, processor = random.Random(0), replace(processor, l3=32 << 10)
    extents = {"a": 48, "b": 5, "c": 19, "j": 301, "k": 7}
    shape, *shapes = ([extents[letter] for letter in term] for term in terms)
    arrays = [np.arange(np.prod(shape), dtype=float).reshape(shape) for shape in shapes]
    out = np.empty(np.prod(shape) + offset)[offset:].reshape(shape)
    tried = []

    def streamed(found):
        tried.extend(chosen := [one for one in found if "streamed" in one.description])
        return chosen

    for _ in range(6):
        check_candidates(rng, processor, terms, arrays, out, streamed)
    assert tried


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int8", "bool"])
@pytest.mark.parametrize(
    "terms",
    [
        ("", "abcd", "dbca"),
        ("cb", "abcd", "dcab"),
        ("abcd", "cadb", "dcba"),
        ("abcd", "dcba", "b", "abcd"),
        ("d", "badc", "cdab", "dabc"),
    ],
)
def test_operands_of_different_layouts_are_realigned_in_blocks(terms, dtype):
    rng, tried = random.Random(0), []
    processor = processor_with(host().vector_bytes, host().registers)

    def those_realigned(found):
        tried.extend(chosen := [one for one in found if "realigned" in one.description])
        return chosen

    for _ in range(12):
        extents = dict(zip("abcd", rng.sample((2, 3, 17, 32, 37, 70), 4), strict=True))
        shape, *shapes = ([extents[letter] for letter in term] for term in terms)
        arrays = [random_array(rng, shape, dtype) for shape in shapes]
        check_candidates(rng, processor, terms, arrays, np.empty(shape, dtype), those_realigned)
    assert tried


@pytest.mark.parametrize("method", ["gett", "loops", "log", "ttgt"])
def test_nan_and_infinity_reach_the_elements_that_they_do_in_numpy(method):
    a, b = np.ones((29, 13)), np.ones((13, 35))
    a[3, 2], a[28, 12], b[5, 34], b[2, 7], b[12, 1] = np.inf, -np.inf, np.nan, 0, -1
    out = np.empty((29, 35))
    multiply(Labelled(out, "ij"), [Labelled(a, "ik"), Labelled(b, "kj")], method=method)
    assert_array_equal(out, np.einsum("ik,kj->ij", a, b))


@pytest.mark.parametrize(
    ("subscripts", "dtypes"),
    [
        ("ik,kj->ij", "f2 f2"),
        ("ik,jk->ij", "i1 f8"),
        ("ijk,jl,kl->il", "f8 f4 f8"),
        ("ij,jk,kl,lm->im", "i8 i8 i8 i8"),
        ("ij,jk,kl,li->", "f8 f8 f8 f8"),
        ("ij,ik,il,im->jklm", "i2 i2 i2 i2"),
    ],
)
def test_temporaries_and_conversions_in_slices(subscripts, dtypes, monkeypatch):
    monkeypatch.setattr("distal_legate.leaves.leaf.MAX_TEMPORARY_BYTES", 100)
    monkeypatch.setattr("distal_legate.leaves.leaf.host", lambda: replace(host(), l3=200))
    rng, extents = random.Random(0), dict(zip("ijklm", (7, 9, 11, 5, 6), strict=True))
    terms = zip(subscripts.partition("-")[0].split(","), dtypes.split(), strict=True)
    arrays = [random_array(rng, [extents[x] for x in term], dtype) for term, dtype in terms]
    result = dl.einsum(subscripts, *arrays, machine=dl.Machine(1))
    assert_array_equal(result, np.einsum(subscripts, *arrays), strict=True)


def test_a_temporary_lies_as_its_factors_do(monkeypatch):
    results = []
    monkeypatch.setattr(leaf, "record_product", lambda _, out, *x, **y: results.append(out.array))
    x, b, c = np.ones((50, 6, 7)), np.ones((6, 5)), np.ones((7, 5))
    path = ["einsum_path", (1, 2), (0, 1)]
    dl.einsum("ijk,jl,kl->il", x, b, c, optimize=path, machine=dl.Machine(1))
    assert dict(zip(results[0].shape, results[0].strides, strict=True))[5] == 8


def test_gett_needs_little_memory_beyond_its_operands():
    for shape in [(10**4,) * 3, (10**7, 24, 300), (50, 50, 10**8)]:
        m, n, k = shape
        layouts = (
            ("ij", (m, n), (8 * n, 8)),
            ("ik", (m, k), (8 * k, 8)),
            ("kj", (k, n), (8 * n, 8)),
        )
        kernel = methods.ranked(contraction_of_layouts(np.dtype(float), layouts), "gett")[0].build()
        tables = sum(table.nbytes for table in kernel.tables._arrays)
        assert tables + kernel.workspace_bytes < 32 << 20
