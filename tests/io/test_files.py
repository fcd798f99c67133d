import gzip
import io
import os
import tracemalloc

import numpy as np
import pytest
import scipy.io
from file_cases import CASES, joined, suffixes_for
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array

import distal_legate as dl
from distal_legate.io import blocks, frostt, lines, matrix_market, progress, text, text_writing
from distal_legate.storage.sparse.entries import EntryList
from distal_legate.tensor.sparse_creation import from_coordinates

KINDS = ["mtx", "tns"]
REAL = "%%MatrixMarket matrix coordinate real general\n"
BODY = "1 1 1.5\n2 3 -2e3\n2 1 4\n"
CLEAN = {"mtx": f"{REAL}% a note\n2 3 3\n{BODY}", "tns": f"# a note\n{BODY}"}
EXPECTED = [[1.5, 0, 0], [4, 0, -2000]]
SUFFIXES = ["mtx", "tns", "mtx.gz", "tns.gz", "mm.bz2", "tns.xz", "npz"]


def banner(words):
    return f"%%MatrixMarket matrix {words}\n"


def parsed(folder, kind, contents, shape=None):
    path = folder / f"sample.{kind}"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return joined(text.read(path, kind[:3], shape))


def dense(found):
    array = np.zeros(found.shape, found.values.dtype)
    np.add.at(array, tuple(found.coordinates), found.values)
    return array


def written(folder, kind, tensor):
    dl.write(path := folder / f"written.{kind}", tensor)
    return path.read_bytes()


def assert_identical(result, expected):
    assert_array_equal(result, expected, strict=True)
    for part in (np.real, np.imag):
        assert_array_equal(part(result), part(expected))
        assert_array_equal(np.signbit(part(result)), np.signbit(part(expected)))


def hard_values(dtype):
    if dtype.kind == "b":
        return np.array([True, False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, limits.max - 1, 0, 1], dtype)
    limits = np.finfo(dtype)
    edges = [limits.max, limits.min, limits.tiny, limits.smallest_subnormal]
    reals = np.array([*edges, np.inf, -np.inf, np.nan, -0.0, 0.0, 0.1, 1 / 3], limits.dtype)
    if dtype.kind == "f":
        return reals
    return np.stack(np.meshgrid(reals, reals), axis=-1).view(dtype).ravel()


@pytest.mark.parametrize("layout", ["coordinate", "array"])
@pytest.mark.parametrize("dtype", ["int64", "float64", "complex128"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_what_scipy_writes_is_read(layout, dtype, symmetry, tmp_path):
    real, imaginary = np.random.default_rng(0).integers(-2, 3, (2, 5, 5))
    a = (real + 1j * imaginary if dtype == "complex128" else real).astype(dtype)
    others = {"symmetric": a + a.T, "skew-symmetric": a - a.T, "hermitian": a + a.T.conj()}
    a, stream = others.get(symmetry, a[:3]), io.BytesIO()
    scipy.io.mmwrite(stream, a if layout == "array" else coo_array(a), symmetry=symmetry)
    assert_array_equal(dense(parsed(tmp_path, "mtx", stream.getvalue())), a, strict=True)


def test_a_pattern_holds_ones_and_either_triangle_may_be_stored(tmp_path):
    contents = banner("coordinate pattern symmetric") + "3 3 3\n2 1\n2 3\n3 3\n"
    assert_array_equal(dense(parsed(tmp_path, "mtx", contents)), [[0, 1, 0], [1, 0, 1], [0, 1, 1]])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.dtype(code).name for code in "?bilBILefdFD"])
def test_values_and_their_type_round_trip_exactly(kind, dtype, tmp_path):
    values = hard_values(np.dtype(dtype))
    at = np.arange(len(values))
    T = from_coordinates((at, at), values, (200, 300))
    found = parsed(tmp_path, kind, written(tmp_path, kind, T))
    assert found.shape == (200, 300)
    assert_array_equal(found.coordinates, [at, at])
    assert_identical(found.values, values)

    array = np.stack([values, values[::-1]])
    entries = parsed(tmp_path, kind, written(tmp_path, kind, dl.tensor(array)))
    found = np.zeros(entries.shape, entries.values.dtype)
    found[tuple(entries.coordinates)] = entries.values
    assert_identical(found, array)


def test_other_readers_get_the_exact_values_in_several_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(text_writing, "_BATCH", 4)
    a = np.random.default_rng(0).random((3, 5), np.float32)
    for T in (dl.tensor(a), dl.tensor(a, format=dl.CSR)):
        found = scipy.io.mmread(io.BytesIO(written(tmp_path, "mtx", T)))
        assert_array_equal(found.toarray() if T.format else found, a)
        rows = np.column_stack([*np.add(a.nonzero(), 1), a.ravel()])
        assert_array_equal(np.loadtxt(io.BytesIO(written(tmp_path, "tns", T))), rows)
    T = dl.tensor([[0, 0.5], [2, 0]])
    assert written(tmp_path, "tns", T).endswith(b": 2\n1 2 0.5\n2 1 2.0\n")


@pytest.mark.parametrize("case", CASES)
def test_every_storage_is_written_in_blocks(case, tmp_path, monkeypatch):
    monkeypatch.setattr(text_writing, "_BATCH", 24)
    monkeypatch.setattr(blocks, "ELEMENTS", 24)
    T = CASES[case]()
    for suffix in suffixes_for(T):
        with dl.options(gather="raise"):
            dl.write(path := tmp_path / f"t{suffix}", T)
        assert_array_equal(dl.read(path).numpy(), T.numpy(), strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_coordinates_are_right_beyond_32_bits(kind, tmp_path):
    rows, columns = np.array([0, 2**31 - 1], np.int32), np.array([2**31, 2**63 - 2])
    shape = (2**31, 2**63 - 1)
    fields = shape, np.dtype(float), 2
    spelling = frostt.Spelling(*fields) if kind == "tns" else matrix_market.Spelling(*fields, False)
    contents = spelling.heading + spelling.lines(EntryList((rows, columns), np.ones(2)))
    found = parsed(tmp_path, kind, contents)
    assert found.shape == shape
    assert_array_equal(found.coordinates, [rows, columns])


VARIANTS = {
    "crlf": lambda s: s.replace("\n", "\r\n"),
    "cr": lambda s: s.replace("\n", "\r"),
    "byte order mark": lambda s: "\ufeff" + s,
    "no last line end": str.rstrip,
    "tabs": lambda s: s.replace(" ", "\t"),
    "commas": lambda s: s.replace(" ", ", "),
    "semicolons": lambda s: s.replace(" ", ";"),
    "capitals": str.upper,
    "fortran": lambda s: s.replace("-2e3", "-2.0D+03"),
    "padding": lambda s: "\n" + s.replace("\n", "  \n \n  "),
    "comments": lambda s: s.replace("1.5\n", "1.5 # here\n% and here\n") + "# the end",
    "decimal coordinates": lambda s: s.replace("2 1 4", "2.000e+00 1.0 +4"),
    "quotes": lambda s: s.replace("1 1 1.5", '"1" "1" "1.5"'),
    "minus signs": lambda s: s.replace("-2e3", "\N{MINUS SIGN}2e3"),
    "latin-1 comment": lambda s: s.replace("note", "caf\xe9").encode("latin-1"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them(kind, variant, tmp_path):
    assert_array_equal(dense(parsed(tmp_path, kind, VARIANTS[variant](CLEAN[kind]))), EXPECTED)


PACKED = gzip.compress(CLEAN["mtx"].encode(), mtime=0)
SKEW = banner("coordinate integer skew-symmetric")
FAULTS = [
    ("mtx", "", "line 1 must be a banner"),
    ("mtx", BODY, "line 1 must be a banner"),
    ("mtx", banner("coordinate real upper"), "'upper' in place of: general"),
    ("mtx", banner("array real general too"), "'too' after the symmetry"),
    ("mtx", banner("array pattern general"), "must have values"),
    ("mtx", REAL, "truncated"),
    ("mtx", REAL + "2 3\n", "line 2 must give the numbers of rows, columns, entries"),
    ("mtx", REAL + "2 -3 0\n", "line 2 must give"),
    ("mtx", REAL + "2 3 4\n" + BODY, "promises 4 entries, and there are 3.*truncated"),
    ("mtx", REAL + "2 3 2\n" + BODY, "promises 2 entries, and there are 3"),
    ("mtx", REAL + "2 3 2\n1 1 1\n2 2", "line 4 has 2 fields.*truncated"),
    ("mtx", REAL + "2 3 1\n1 1 1 2\n", "line 3 has 4 fields"),
    ("mtx", REAL + "2 2 3\n\n" + BODY, "line 5 has the coordinate 3 in field 2.*extent is 2"),
    ("mtx", REAL + "2 2 1\n-1 1 1\n", "line 3 has the coordinate -1"),
    ("mtx", REAL + "2 2 1\n1 1 1,5\n", "line 3 has '1,5'.*with a point"),
    ("mtx", REAL + "2 2 1\n1 1 1\0\n", "line 3 is not UTF-8"),
    ("mtx", REAL + f"2 2 {10**15}\n1 1 1\n", "promises 1000000000000000 entries"),
    ("mtx", REAL + f"{10**30} 2 0\n", "line 2 .* out of the range"),
    ("mtx", REAL + "1e999999999 2 0\n", "line 2 .* out of the range"),
    ("mtx", banner("array real symmetric") + "50000 50000\n1\n", "promises 1250025000 entries"),
    ("mtx", banner("array real symmetric") + "1 2\n1\n", "symmetric means square"),
    ("mtx", banner("coordinate real symmetric") + "2 2 2\n1 2 1\n2 1 1\n", r"both \(2, 1\)"),
    ("mtx", SKEW + "2 2 1\n2 2 7\n", "diagonal must be zero, but row 2 has 7"),
    ("mtx", SKEW + f"2 2 1\n2 1 {-(2**63)}\n", "int64 lacks"),
    ("mtx", SKEW + f"2 2 1\n2 1 {2**63}\n", "line 3 .* out of the range of int64"),
    ("mtx", SKEW + "2 2 1\n2 1 1.5\n", "line 3 has '1.5' where a whole number"),
    ("mtx", PACKED, "line 1 is not UTF-8.*gzipped"),
    ("mtx.gz", PACKED[:-12], "truncated"),
    ("mtx.gz", PACKED[:-8] + bytes(8), "damaged"),
    ("mtx.gz", CLEAN["mtx"], "not gzipped"),
    ("tns", "# nothing\n", "no entries"),
    ("mtx", REAL + "2 2 1\n1 0 2\n", "line 3 has the coordinate 0.*zero-based"),
    ("tns", "1 1 1 1\n1 1 2", "line 2 has 3 fields.*truncated"),
    ("tns", "1.5 1 1\n", "line 1 has '1.5' where a whole number"),
    ("tns", "1 1 1,5\n", "line 1 has '1,5'"),
    ("tns", "1;1;1,5\n", "line 1 has '1,5'"),
    ("tns", '"1","1","1,5"\n', "line 1 has '1,5'"),
    ("tns", "1,1,2\n#N/A,1,3\n", "line 2 has '#N/A'"),
    ("tns", "1 1 #DIV/0!\n", "line 1 has '#DIV/0!'"),
    ("tns", "0x10 1 1\n", "line 1 has '0x10'"),
    ("tns", "1,2,\n3,4,\n", "line 1 ends in an empty field. Either"),
    ("tns", "1\t2\t\r\n3\t4\t\r\n", "line 1 ends in an empty field"),
    ("tns", '"1" "2" ""\n', "line 1 ends in an empty field"),
    ("tns", "1,,2.5\n3,,4\n", "line 1 has an empty field"),
    ("tns", "1,2,3\n3,4,\n", "line 2 has 2 fields"),
    ("tns", "i,j,value\n1,2,\n", "line 1 has 3 names, for entries of 2"),
    ("tns", ",i,j,value\n0,1,2,4.5\n", "line 1 has 3 names, for entries of 4"),
    ("tns", "row,col\n1,2\n", "line 2 lies under names that are all of coordinates"),
    ("tns", "value,i,j\n7,1,2\n", "line 1 names the values before"),
    ("tns", "0,1,2\n1,2,4.5\n", "line 1 is either a zero-based entry, or numbers the columns"),
    ("tns", "4 4 3\n" + BODY, "line 1 is either an entry, or the shape"),
    ("tns", "2 0\n3 4\n", "either an empty matrix's header, or two entries"),
    ("tns", "2 4\n2 3\n" + BODY, "promises 4 entries, and there are 3"),
    ("tns", "sptensor\n2\n2 3\n", "'sptensor' must be followed"),
    ("tns", "# shape: 2 3\n0 1 1\n1 3 1\n", "cannot count from 1.*cannot be zero-based"),
    ("tns", "# distal_legate format 3\n" + BODY, "needs a newer"),
    ("tns.bz2", BODY, "not compressed as .bz2"),
    ("tns.xz", BODY, "not compressed as .xz"),
    ("mtx", "%%MatrixMarket vector array real symmetric\n1\n1\n", "vector is symmetric"),
    ("tns", "1 1 1_0\n", "line 1 has '1_0'"),
    ("tns", "3\n2 2 2\n1 1 1 1\n", "line 1 must have 1 to 64 coordinates"),
    ("tns", "# shape: 1 3\n" + BODY, "line 3 has the coordinate 2"),
    ("tns", f"# shape: 2 {10**30}\n" + BODY, "shape cannot be"),
    ("tns", BODY.encode("utf-16"), "line 1 is not UTF-8"),
    ("tns.gz", gzip.compress(b"1 1\n" + b"1" * 2**23, 1), "line 2 has over"),
]


@pytest.mark.parametrize(("kind", "contents", "fault"), FAULTS, ids=[f[2] for f in FAULTS])
def test_a_bad_file_is_named_with_its_fault_in_little_memory(kind, contents, fault, tmp_path):
    parsed(tmp_path, "tns", BODY)  # which loads the parser
    path = tmp_path / f"sample.{kind}"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"sample\.{kind}: .*{fault}"):
            dl.read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_lines_are_counted_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 16)
    rows = "".join(f"{n} {n / 2}\n\n# note\n" for n in range(1, 41))
    assert_array_equal(dense(parsed(tmp_path, "tns", rows)), np.arange(1, 41) / 2)
    for last in ("-1 1", "1 x"):
        with pytest.raises(ValueError, match="line 121 "):
            parsed(tmp_path, "tns", rows + last)


@settings(max_examples=300)
@given(st.sampled_from(KINDS), st.integers(0, 90), st.text("019 \n.,;-eD%#x\0", max_size=3))
def test_a_damaged_text_gives_entries_in_range_or_a_value_error(kind, at, damage):
    at %= len(CLEAN[kind])
    stream = io.BytesIO((CLEAN[kind][:at] + damage + CLEAN[kind][at + 1 :]).encode())
    try:
        header = text.header_of(stream, kind, None)
        part = header.table.read(stream)
        found = joined(header.contents(part, part.census))
    except ValueError:
        return
    for axis, extent in zip(found.coordinates, found.shape, strict=True):
        assert len(axis) == len(found.values)
        assert 0 <= axis.min() <= axis.max() < extent


def test_a_noted_type_never_changes_a_value(tmp_path):
    assert parsed(tmp_path, "tns", "# dtype: int8\n1 300\n").values.tolist() == [300]
    assert parsed(tmp_path, "tns", "# dtype: float32\n1 0.1\n").values.tolist() == [0.1]


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_on_a_terminal_alone(terminal, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    parsed(tmp_path, "tns", BODY)
    output, errors = capsys.readouterr()
    assert not output
    assert "Reading sample.tns" in errors if terminal else not errors


@pytest.mark.parametrize("suffix", [*SUFFIXES, "MTX.GZ"])
@pytest.mark.parametrize("format", [None, dl.CSC], ids=["dense", "sparse"])
def test_tensors_round_trip(suffix, format, tmp_path):
    path = tmp_path / f"t.v2.{suffix}"
    for a in (np.pad(EXPECTED, (0, 2)).astype(np.float32), np.zeros((2, 3), int), np.ones((0, 3))):
        dl.write(path, dl.tensor(a, format=format))
        T = dl.read(path)
        assert (T.format is None) == (format is None and suffix.lower().startswith("m"))
        assert_array_equal(T.numpy(), a, strict=True)
    assert path.read_bytes().startswith(b"\x1f\x8b") == suffix.lower().endswith("gz")


def test_format_distribution_and_shape_are_obeyed(tmp_path):
    rows = dl.Distribution("xy->x", dl.Machine(2))
    np.save(tmp_path / "t.npy", EXPECTED)
    scipy.io.mmwrite(tmp_path / "array.mtx", np.array(EXPECTED))
    for kind, contents in CLEAN.items():
        (tmp_path / f"t.{kind}").write_text(contents)
    for path in tmp_path.iterdir():
        T = dl.read(path, (2, 3), dl.CSR, rows, name="T")
        assert (T.format, T.name, T.piece_sizes().tolist()) == (dl.CSR, "T", [1, 2])
        assert_array_equal(T.numpy(), EXPECTED)
        assert dl.read(path, format=dl.Format(dl.Dense, dl.Dense)).format is None
        for shape in ((2, 2), (2, 3, 1)):
            with pytest.raises(ValueError, match=path.name):
                dl.read(path, shape)
    assert_array_equal(dl.read(tmp_path / "t.tns", (3, 4)).numpy(), np.pad(EXPECTED, (0, 1)))


def test_duplicates_add_up_and_stored_zeros_stay(tmp_path):
    (tmp_path / "t.tns").write_text("2 1 2 1.5\n1 1 1 0\n2 1 2 2\n")
    T = dl.read(tmp_path / "t.tns")
    assert (T.shape, T.nnz, T.numpy()[1, 0, 1]) == ((2, 1, 2), 2, 3.5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [10**9, 10**12])
def test_a_hypersparse_matrix_stays_small(kind, n, tmp_path):
    where, values = ([0, 7, n - 2], [n - 3, 0, 5]), np.array([-0.0, 5e-324, np.inf])
    dl.write(tmp_path / f"t.{kind}", from_coordinates(np.array(where), values, (n, n)))
    T = dl.read(tmp_path / f"t.{kind}")
    assert T.shape == (n, n)
    assert T.nbytes < 1000
    assert_array_equal(T.coordinates()[0], where)
    assert_identical(T.coordinates()[1], values)


def test_a_shape_that_no_tensor_can_have_names_the_file(tmp_path):
    (tmp_path / "huge.mtx").write_text(REAL + f"{2**62} {2**62} 1\n1 1 1\n")
    with pytest.raises(ValueError, match=r"huge\.mtx: The shape"):
        dl.read(tmp_path / "huge.mtx")


def test_what_a_file_cannot_hold_is_refused(tmp_path):
    for name, T, fault in [
        ("t.npy", dl.tensor(EXPECTED, format=dl.CSR), "every zero"),
        ("t.mtx", dl.zeros((2, 2, 2)), "two dimensions"),
        ("t.tns", dl.zeros(()), "one or more"),
        ("t.npy.gz", dl.zeros(2), "does not end in"),
    ]:
        with pytest.raises(ValueError, match=fault):
            dl.write(tmp_path / name, T)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_write_leaves_the_old_file_whole(suffix, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / f"kept.{suffix}"
    path.write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        dl.write(path, dl.tensor(EXPECTED))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_private_file_is_private_while_it_is_rewritten(tmp_path, monkeypatch):
    modes, path = [], tmp_path / "private.tns"
    path.touch(0o640)
    monkeypatch.setattr("os.fsync", lambda descriptor: modes.append(os.fstat(descriptor).st_mode))
    dl.write(path, dl.tensor(EXPECTED))
    assert [mode & 0o777 for mode in (*modes, path.stat().st_mode)] == [0o600, 0o640]
