"""Other programs' files, cut files, and ranges of a file."""

import bz2
import io
import itertools
import lzma
import tracemalloc
from zipfile import ZipFile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from file_cases import joined
from numpy.testing import assert_array_equal

import distal_legate as dl
from distal_legate.io import lines, parsing, text
from distal_legate.io.members import Member
from distal_legate.io.table import Census

BODY = "1 2 4.5\n3 4 -1\n"
MATRIX = np.array([[0, 4.5, 0, 0], [0, 0, 0, 0], [0, 0, 0, -1]])
MARKET = "%%MatrixMarket matrix coordinate real general\n3 4 2\n" + BODY
FILES = {
    "zero_based.tns": ("0 1 4.5\n2 3 -1\n", MATRIX),
    "zero_based_in_its_shape.tns": ("# shape: 4 5\n0 1 4.5\n2 3 -1\n", np.pad(MATRIX, (0, 1))),
    "names.tns": ("first index,second index,amount\n" + BODY.replace(" ", ","), MATRIX),
    "quoted_names.tns": ('"first index" "j" "value"\n' + BODY, MATRIX),
    "quoted.tns": ('"1","2","4.5"\n"3","4","-1"\n', MATRIX),
    "spare_column.tns": ("3;4;-1;\n;;;\n1;2;4.5;\n", MATRIX),
    "padded_whole_values.tns": ("1 2 \n3 4 \n", [2, 0, 4]),
    "extended.tns": ("2 2\n4 5\n" + BODY, np.pad(MATRIX, (0, 1))),
    "extended_vector.tns": ("1 1\n3\n2 7\n", [0, 7, 0]),
    "extended_cube.tns": ("3 1\n1 1 2\n1 1 1 7\n", [[[7, 0]]]),
    "no_header.tns": ("2 2\n3 4\n1 5\n", [5, 2, 4]),
    "toolbox.tns": ("sptensor\n2\n4 5\n2\n" + BODY, np.pad(MATRIX, (0, 1))),
    "market.tns": (MARKET, MATRIX),
    "market.mm": (MARKET, MATRIX),
    "market.mtx.bz2": (bz2.compress(MARKET.encode()), MATRIX),
    "market.mtx.xz": (lzma.compress(MARKET.encode()), MATRIX),
    "pattern_over_values.mtx": (MARKET.replace("real", "pattern"), MATRIX != 0),
    "vector.mtx": ("%%MatrixMarket vector coordinate real general\n3 1\n2 7\n", [0, 7, 0]),
    "array_vector.mtx": ("%%MatrixMarket vector array integer general\n2\n5\n6\n", [5, 6]),
    # As version 0.3 wrote them.
    "format_1.tns": ("# shape: 3 4\n# dtype: int64\n1 2 4\n", np.where(MATRIX > 0, 4, 0)),
    "format_1_empty.tns": ("# shape: 1 2\n", [[0, 0]]),
    "format_1_like_a_header.tns": ("# dtype: int64\n2 0\n3 4\n", [0, 0, 4]),
    "format_1.mtx": ("%%MatrixMarket matrix array unsigned-integer general\n1 1\n3\n", [[3]]),
}


@pytest.mark.parametrize("name", FILES)
def test_files_that_people_have(name, tmp_path):
    contents, expected = FILES[name]
    (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    assert_array_equal(dl.read(tmp_path / name).numpy(), expected)


@pytest.mark.parametrize(
    ("contents", "expected"),
    [("1,2,\n3,4,\n", [2, 0, 4]), ("2 2 1\n1 1 5\n", [[5, 0], [0, 1]]), ("2 0\n1 2\n", [[0, 0]])],
)
def test_a_shape_settles_what_is_ambiguous(contents, expected, tmp_path):
    (tmp_path / "t.tns").write_text(contents)
    assert_array_equal(dl.read(tmp_path / "t.tns", np.shape(expected)).numpy(), expected)


@pytest.mark.parametrize("name", ["t.mtx", "t.tns", "t.tns.gz", "t.mm.xz", "t.mtx.bz2", "t.npz"])
def test_a_written_file_is_refused_wherever_it_is_cut(name, tmp_path):
    path, values = tmp_path / name, np.diag([3, 1.25e-10])
    empty = dl.zeros((10, 10), "f4", format=dl.CSR)
    for T in (dl.tensor(values), dl.tensor(values, format=dl.CSR), empty, dl.zeros((0, 10))):
        dl.write(path, T)
        whole = path.read_bytes()
        for size in range(0, len(whole), 1 if len(whole) < 200 else 37):
            path.write_bytes(whole[:size])
            for shape in (None, T.shape):
                with pytest.raises(ValueError, match=name):
                    dl.read(path, shape)


def test_a_written_file_may_be_appended_to(tmp_path):
    dl.write(path := tmp_path / "t.tns", dl.tensor(MATRIX))
    path.write_bytes(path.read_bytes() * 2)
    assert_array_equal(dl.read(path).numpy(), 2 * MATRIX)


@pytest.mark.parametrize(("value", "field"), [(2**63 - 1, "integer"), (2**63, "unsigned-integer")])
def test_the_unsigned_field_is_written_only_where_it_is_needed(value, field, tmp_path):
    dl.write(path := tmp_path / "t.mtx", dl.tensor(values := np.array([[value]], "u8")))
    assert scipy.io.mminfo(path)[4] == field
    assert_array_equal(dl.read(path).numpy(), values, strict=True)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block", [7, 1000])
def test_ranges_of_a_file_are_read_apart(end, block, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", block)
    contents = "\ufeff3 1 1.5\n\n# note\n10 2 -2\n2 0 4e1".replace("\n", end).encode()
    header = text.header_of(stream := io.BytesIO(contents), "tns", None)
    for cut in range(len(contents) + 1):
        ranges = (0, cut // 2), (cut // 2, cut), (cut, len(contents))
        parts = [header.table.read(stream, *ends) for ends in ranges]
        whole = Census.of_all([part.census for part in parts])
        found = (joined(header.contents(part, whole)) for part in parts)
        coordinates, values, shapes = zip(*found, strict=True)
        assert_array_equal(np.hstack(coordinates), [[3, 10, 2], [1, 2, 0]])
        assert_array_equal(np.hstack(values), [1.5, -2, 40])
        assert set(shapes) == {(11, 3)}


def test_types_widen_when_a_later_block_needs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 8)
    (tmp_path / "t.tns").write_text(f"# dtype: int8\n1 -7\n2 5\n{2**40} 300\n3 1\n")
    (where,), values, _ = joined(text.read(tmp_path / "t.tns", "tns"))
    assert (where.tolist(), values.tolist()) == ([0, 1, 2**40 - 1, 2], [-7, 5, 300, 1])


@pytest.mark.parametrize(
    "row", ["1 2 4.5\n", "1\t2\t4.5\r\n", '"1","2","4.5"\n', "  1   2  4.5D0 % x\n", "1e0 +2 4.5\n"]
)
def test_common_spellings_are_parsed_by_compiled_code_in_little_memory(row, tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "_numbers", None)
    monkeypatch.setattr(lines, "BLOCK", 1 << 14)
    (path := tmp_path / "t.tns").write_text(row * 50_000)
    text.read(path, "tns")
    tracemalloc.start()
    found = text.read(path, "tns")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    (rows, columns), values, _ = joined(found)
    assert (rows.sum(), columns.sum(), values.sum()) == (0, 50_000, 4.5 * 50_000)
    assert peak < 1.5 * (rows.nbytes + columns.nbytes + values.nbytes)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipys_npz_in_both_directions(format, tmp_path):
    scipy.sparse.save_npz(
        path := tmp_path / "t.npz", scipy.sparse.csr_array(MATRIX).asformat(format)
    )
    T = dl.read(path)
    assert_array_equal(T.numpy(), MATRIX)
    assert (T.format == dl.CSC) == (format == "csc")
    dl.write(path, T)
    assert_array_equal(scipy.sparse.load_npz(path).toarray(), MATRIX)


@pytest.mark.slow
def test_pydatas_npz_in_both_directions(tmp_path):
    sparse, path = pytest.importorskip("sparse"), tmp_path / "t.npz"
    cube = np.arange(24).reshape(2, 3, 4) % 5 // 3
    listed = sparse.COO(cube)
    for array in (listed, sparse.GCXS(listed, compressed_axes=(0, 2)), sparse.GCXS(listed[0, 0])):
        sparse.save_npz(path, array)
        assert_array_equal(dl.read(path).numpy(), array.todense(), strict=True)
    dl.write(path, dl.tensor(cube, format=dl.Format(*[dl.Compressed] * 3, order=(2, 0, 1))))
    assert_array_equal(sparse.load_npz(path).coords, listed.coords)
    assert_array_equal(sparse.load_npz(path).todense(), cube)


@pytest.mark.parametrize(
    ("arrays", "fault"),
    [
        ({"shape": None}, "no sparse array"),
        ({"fill_value": 1}, "fill value must be 0"),
        ({"indices": None}, "lacks a part"),
        ({"indices": [7]}, "indices must be < 2"),
        ({"data": np.array([None])}, "holds object values"),
        ({"coords": [[0], [2]]}, "no coordinate 2"),
        ({"coords": [[0.5], [1]]}, "list of integers"),
        ({"format": "lil"}, "not implemented"),
    ],
)
def test_a_bad_npz_is_named_with_its_fault(arrays, fault, tmp_path):
    good = {"format": "csr", "shape": (1, 2), "data": [1.0], "indices": [0], "indptr": [0, 1]}
    np.savez(tmp_path / "t.npz", **{k: x for k, x in (good | arrays).items() if x is not None})
    with pytest.raises(ValueError, match=rf"t\.npz: .*{fault}"):
        dl.read(tmp_path / "t.npz")


@pytest.mark.parametrize("order", "CF")
def test_a_range_of_any_axis_of_an_archives_array(order, tmp_path):
    array = np.arange(60.0).reshape(3, 4, 5).copy(order)
    np.savez_compressed(tmp_path / "t.npz", a=array)
    with ZipFile(tmp_path / "t.npz") as archive:
        for axis, span in itertools.product(range(3), (slice(1, 3), slice(2, 2))):
            expected = array[(*[slice(None)] * axis, span)]
            assert_array_equal(Member(archive, "a").part(span, axis), expected, strict=True)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (np.float64(1.25).tobytes(), np.float64(1.5).tobytes(), "Bad CRC"),
        (b"'<f8'", b"'<f4'", "Bad CRC"),
        (b"PK\1\2-\3-", b"PK\1\2-\3\xff", "damaged"),
    ],
    ids=["a value", "the type", "the directory"],
)
def test_a_changed_byte_of_an_npz_is_found(old, new, fault, tmp_path):
    """The matrix has no place for most of the diagonal, which must be checked all the same."""
    matrix = scipy.sparse.dia_array((np.full((1, 9000), 1.25), [0]), (2, 2))
    scipy.sparse.save_npz(path := tmp_path / "t.npz", matrix, compressed=False)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=fault):
        dl.read(path)
