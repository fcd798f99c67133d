"""Random calls over the whole of einsum's signature, beside NumPy's plain loop."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import distal_legate as dl

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16 >i4 >f8".split()  # noqa: SIM905
LABELS = {"A": 0, "Z": 25, "a": 26, "k": 36, "z": 51}


@dataclass
class Call:
    arguments: list[Any]
    keywords: dict[str, Any]
    out: Any
    optimize: Any


@st.composite
def arrays(draw, shape, dtype, *, writable=False):
    """Sliced, reversed, broadcast and permuted, with sums that are exact in every dtype."""
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1] + [0] * (not writable))) for _ in shape]
    stored = [size * abs(step) if step else 1 for size, step in zip(shape, steps, strict=True)]
    axes = draw(st.permutations(range(len(shape))))
    random = np.random.default_rng(draw(st.integers(0, 9)))
    low, high = {"i": (-100, 100), "u": (0, 200)}.get(np.dtype(dtype).kind, (-1, 2))
    values = random.integers(low, high, (2, *(stored[axis] for axis in axes)))
    array = np.array(values[0] + 1j * values[1] if "c" in dtype else values[0]).astype(dtype)
    array = array.transpose(np.argsort(axes))[(*(slice(None, None, s or 1) for s in steps), ...)]
    return array if writable else np.broadcast_to(array, shape)


@st.composite
def calls(draw, extents, most_operands):
    def rarely():
        return draw(st.integers(0, 5)) == 5

    sizes = {label: (draw(st.sampled_from(extents)),) for label in LABELS}
    sizes["..."] = tuple(draw(st.lists(st.integers(1, 2), max_size=2)))
    usual = draw(st.sampled_from(DTYPES))
    dtypes = st.sampled_from([usual] * 40 + DTYPES)
    terms, operands = [], []
    for _ in range(draw(st.integers(1, most_operands))):
        term = draw(st.lists(st.sampled_from(list(LABELS)), max_size=3, unique=not rarely()))
        own = {label: (1,) if rarely() else sizes[label] for label in term}
        if rarely():
            term.insert(draw(st.integers(0, len(term))), "...")
            own["..."] = sizes["..."][draw(st.integers(0, 1)) :]
        terms.append(term)
        operands.append(draw(arrays([n for label in term for n in own[label]], draw(dtypes))))
    used = draw(st.permutations(sorted({label for term in terms for label in term})))
    output = None if rarely() else [x for x in used if x == "..." or draw(st.booleans())]

    if draw(st.booleans()):
        text = ",".join(map("".join, terms)) + ("" if output is None else "->" + "".join(output))
        arguments = [text, *operands]
    else:
        lists = [[LABELS.get(x, ...) for x in term] for term in [*terms, output or []]]
        arguments = [item for pair in zip(operands, lists, strict=False) for item in pair]
        arguments += [] if output is None else [lists[-1]]

    keywords = {}
    if rarely():
        keywords["dtype"] = draw(st.sampled_from(DTYPES[:-2]))
    if draw(st.booleans()):
        keywords["casting"] = draw(st.sampled_from(["unsafe", "same_kind", "safe", "equiv", "no"]))
    if draw(st.booleans()):
        keywords["order"] = draw(st.sampled_from("CFAK"))
    out = None
    if output is not None and draw(st.booleans()):
        out = draw(arrays([n for x in output for n in sizes[x]], draw(dtypes), writable=True))
    # With `optimize`, the default rule for casts is looser than that of the plain loop.
    chain = ["einsum_path", *[(0, 1)] * (len(operands) - 1)]
    forms = [True, "optimal", ("greedy", 6), chain] if "casting" in keywords else []
    return Call(arguments, keywords, out, draw(st.sampled_from([False, *forms])))


def is_exact(call, dtype):
    """Whether the answer is free of rounding, and of casts that C leaves undefined."""
    sources = [x.dtype for x in call.arguments if isinstance(x, np.ndarray)]
    if call.out is not None and not np.can_cast(dtype, call.out.dtype):
        return False
    if dtype.kind in "fc":
        return all(source.kind in "bfc" for source in sources)
    return dtype.kind != "u" or all(source.kind in "biu" for source in sources)


def compare(call, *, same_layout):
    expected_out = None if call.out is None else call.out.copy()
    before = None if call.out is None else call.out.copy()
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = np.einsum(*call.arguments, out=expected_out, **call.keywords)
        except (TypeError, ValueError) as error:
            expected = error
        try:
            actual = dl.einsum(
                *call.arguments, out=call.out, optimize=call.optimize, **call.keywords
            )
        except (TypeError, ValueError) as error:
            actual = error
    if isinstance(actual, Exception):
        assert isinstance(expected, Exception), actual
        np.testing.assert_array_equal(call.out, before)
        return
    if isinstance(expected, Exception):
        assert call.optimize is not False, expected  # It need not be able to read out.
        assert "cast" in str(expected)
        assert call.out is not None
        return

    assert type(actual) is type(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert call.out is None or actual is call.out
    operands = [x for x in (*call.arguments, call.out) if isinstance(x, np.ndarray)]
    dtype = np.dtype(call.keywords.get("dtype") or np.result_type(*operands))
    if is_exact(call, dtype) and (same_layout or dtype != np.float16):
        np.testing.assert_array_equal(actual, expected)
    elif dtype.itemsize >= 8 and dtype.kind in "fc" and actual.dtype == dtype:
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max(initial=1))
    if call.out is None and actual.size:
        assert np.shares_memory(actual, operands[0]) == np.shares_memory(expected, operands[0])
        if same_layout or call.keywords.get("order") in ("C", "F"):
            assert np.squeeze(actual).strides == np.squeeze(expected).strides


@settings(max_examples=200, derandomize=True, deadline=None)
@given(calls(extents=[2, 3, 2, 3, 5, 1, 0], most_operands=3))
def test_the_compiled_path(call):
    with dl.options(delegate_below=0):
        compare(call, same_layout=True)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(calls(extents=[17, 17, 19, 3], most_operands=4))
def test_delegated_calls_too_large_for_one_loop(call):
    with dl.options(delegate_below=np.inf):
        compare(call, same_layout=False)
