import asyncio
import json
import os
import shutil
import signal
import zlib
from pathlib import Path

import numpy as np
import pytest
from file_cases import CASES, assert_same, cut, numbered
from numpy.testing import assert_array_equal
from programs import under_python
from scipy.sparse import csr_array

import distal_legate as dl
from distal_legate.io import binsparse, blocks, chunks, folders
from distal_legate.runtime import pool

zarr = pytest.importorskip("zarr")

STORED = Path(__file__).parent / "stored"
MATRIX = np.array([[1.5, 0, -2], [0, 0, 0], [-2, 0, 4]])
STORAGES = {
    "dense": {},
    "sparse": {"format": dl.CSR},
    "packed": {"symmetry": dl.Symmetric(0, 1)},
}
VERSION_2 = {} if zarr.__version__.startswith("2.") else {"zarr_format": 2}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK", 256)
    monkeypatch.setattr(binsparse, "BATCH", 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t[1].zarr"


def edit(file, change):
    change(fields := json.loads(file.read_text()))
    file.write_text(json.dumps(fields))


def group_of(path, fields, **arrays):
    group = zarr.open_group(str(path), mode="w", **VERSION_2)
    group.attrs["binsparse"] = {"version": "0.1", "format": "CSR", "shape": [3, 3]} | fields
    for name, array in arrays.items():
        zarr.save_array(str(path / name), np.asarray(array), **VERSION_2)


@pytest.mark.parametrize("case", CASES)
def test_every_storage_comes_back_as_it_was(case, path):
    T = CASES[case]()
    with dl.options(gather="raise"):
        dl.write(path, T)
        found = [dl.read(path, T.shape, distribution=where) for where in (None, T.distribution)]
    for one in found:
        assert_same(one, T)
    assert found[1].distribution == T.distribution
    if not (T.format or T.symmetry):
        assert_array_equal(zarr.open_array(str(path), mode="r")[...], T.numpy(), strict=True)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("storage", STORAGES)
def test_format_1_reads_for_ever_and_is_what_is_written(storage, path):
    T, kept = dl.tensor(MATRIX, **STORAGES[storage]), STORED / f"{storage}.zarr"
    assert_same(dl.read(kept), T)
    dl.write(path, T)
    for file in filter(Path.is_file, kept.rglob("*")):
        old, new = (x.read_bytes() for x in (file, path / file.relative_to(kept)))
        if file.name.startswith("."):
            assert json.loads(old).items() <= json.loads(new).items()
        else:
            assert zlib.decompress(old) == zlib.decompress(new)


def test_the_arrays_are_as_the_manual_says(path):
    group = zarr.open_group(str(STORED / "sparse.zarr"), mode="r")
    arrays = tuple(group[name][:] for name in ("values", "indices_1", "pointers_to_1"))
    assert_array_equal(csr_array(arrays, group.attrs["binsparse"]["shape"]).toarray(), MATRIX)
    dl.write(path, T := CASES["packed pairs"]())
    first, second = np.tril_indices(5, -1), np.tril_indices(4)
    expected = T.numpy().transpose(0, 2, 1, 3)[first][:, *second]
    assert_array_equal(zarr.open_array(str(path / "values"), mode="r")[:], expected)
    dl.write(path, CASES["runs"]())
    custom = zarr.open_group(str(path), mode="r").attrs["binsparse"]["custom"]
    sparse = custom["level"]["level"]
    assert (custom["transpose"], sparse["level_desc"], sparse["rank"]) == (
        [2, 0, 1, 3],
        "sparse",
        2,
    )


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("format", [dl.CSC, dl.Format(dl.Dense, dl.Dense)])
def test_format_and_shape_are_obeyed(storage, format):
    T = dl.read(STORED / f"{storage}.zarr", None, format, rows := cut("xy->x", 2), name="T")
    assert_same(T, dl.tensor(MATRIX, format=format))
    assert (T.distribution, T.name) == (rows, "T")
    with pytest.raises(ValueError, match=r"shape \(3, 3\), not \(3, 4\)"):
        dl.read(STORED / f"{storage}.zarr", (3, 4))


def test_stored_zeros_and_huge_extents_stay(path):
    T = dl.from_coordinates([[2**50, 3], [7, 2**40]], [-0.0, np.nan], (2**55, 2**41))
    dl.write(path, T)
    (found, values), (expected, own) = dl.read(path).coordinates(), T.coordinates()
    assert_array_equal(found, expected)
    assert values.tobytes() == own.tobytes()


@pytest.mark.parametrize("version", [VERSION_2, {}])
def test_an_array_that_another_program_wrote_is_read(version, path):
    zarr.open_group(str(path), mode="w", **version)
    fields = {"shape": (9, 8), "chunks": (2, 3), "dtype": ">i4", "fill_value": 7, **version}
    array = zarr.open_array(str(path / "wind"), mode="w", **fields)
    array[:5] = numbered((5, 8), "i4")
    assert_array_equal(dl.read(path / "wind", distribution=cut("xy->y", 3)).numpy(), array[:])
    with pytest.raises(ValueError, match=r"a group.*\['wind'\]"):
        dl.read(path)


ROWS = {"pointers_to_1": np.uint64([0, 2, 2, 3]), "indices_1": np.uint8([2, 0, 1])}
REAL = {"data_types": {"values": "float64"}}


def test_a_binsparse_group_that_another_program_wrote_is_read(path):
    group_of(path, {"data_types": {"values": "iso[int8]"}}, **ROWS, values=np.int8([7]))
    assert_same(dl.read(path), dl.tensor(np.int8([[7, 0, 7], [0, 0, 0], [0, 7, 0]]), format=dl.CSR))


@pytest.mark.parametrize(
    ("fields", "arrays", "fault"),
    [
        ({}, {"pointers_to_1": [0, 3, 2, 3]}, "pointers_to_1 does not agree"),
        ({}, {"pointers_to_1": [0, 2, 3]}, "pointers_to_1 does not agree"),
        ({}, {"pointers_to_1": [0, 2, 2, 4]}, "pointers_to_1 does not agree"),
        ({}, {"indices_1": [0, 2**32 + 1, 1]}, "no coordinate 4294967297"),
        ({}, {"indices_1": [0.0, 1, 1]}, "not whole numbers"),
        ({}, {"values": [1.0, 2.0]}, "for 3 values"),
        ({}, {"values": [1, 2, 3]}, "said to be float64"),
        ({"format": "COO"}, {"indices_0": [0, 1]}, "indices_1 does not agree"),
        ({"fill": True}, {"fill_value": [1.0]}, "fill value must be 0"),
        ({"structure": "symmetric_lower"}, {}, "symmetric_lower"),
        ({"format": "DMATR"}, {}, "DMATR"),
        ({"version": "2.0"}, {}, "binsparse 2.0"),
        ({"shape": None}, {}, "attributes are damaged"),
    ],
)
def test_a_bad_group_is_named_with_its_fault(fields, arrays, fault, path):
    group_of(path, REAL | fields, **ROWS | {"values": [1.0, 2, 3]} | arrays)
    with pytest.raises(ValueError, match=rf"zarr: .*{fault}"):
        dl.read(path)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_file_that_is_missing_cut_or_changed_is_an_error(storage, path):
    shutil.copytree(STORED / f"{storage}.zarr", path)
    for file in [x for x in path.rglob("*") if x.is_file() and x.name != ".zattrs"]:
        whole = file.read_bytes()
        changed = [] if file.name[0] == "." else [whole[:9] + bytes([whole[9] ^ 1]) + whole[10:]]
        for damaged in (b"", whole[:-2], *changed):
            file.write_bytes(damaged)
            with pytest.raises(ValueError, match="truncated, damaged"):
                dl.read(path)
        file.unlink()
        with pytest.raises(ValueError, match=r"is missing|has no \.zarray"):
            dl.read(path)
        file.write_bytes(whole)
    edit(path / ".zattrs", lambda fields: fields["distal_legate"].update(format=2))
    with pytest.raises(ValueError, match=r"has format 2.*Upgrade"):
        dl.read(path)
    with pytest.raises(FileNotFoundError):
        dl.read(path.with_name("none.zarr"))


def test_pickles_are_never_loaded(path):
    dl.write(path, dl.tensor(MATRIX))
    edit(path / ".zarray", lambda fields: fields.update(compressor={"id": "pickle"}))
    with pytest.raises(ValueError, match="pickles"):
        dl.read(path)


@pytest.mark.parametrize("kind", ["file", "folder", "array", "added to"])
def test_nothing_but_a_checkpoint_is_replaced(kind, path):
    if kind == "array":
        zarr.save_array(str(path), MATRIX)
    elif kind == "added to":
        dl.write(path, dl.tensor(MATRIX, format=dl.CSR))
    kept = {"file": path, "array": path / "9"}.get(kind, path / "values" / "notes.txt")
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_text("kept")
    with pytest.raises(FileExistsError, match="choose another name"):
        dl.write(path, dl.tensor(MATRIX))
    assert (kept.read_text(), list(path.parent.iterdir())) == ("kept", [path])


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("name", ["2024.10", "00", "values/7", "indices_7/0"])
def test_an_added_file_is_kept_though_its_name_is_like_a_chunks(storage, name, path):
    dl.write(path, T := dl.tensor(MATRIX, **STORAGES[storage]))
    (kept := path / name).parent.mkdir(exist_ok=True)
    kept.write_text("kept")
    with pytest.raises(FileExistsError, match="no part of the checkpoint"):
        dl.write(path, T)
    assert kept.read_text() == "kept"


def test_a_checkpoint_with_a_damaged_array_can_be_replaced(path):
    dl.write(path, T := dl.tensor(MATRIX, format=dl.CSR))
    (path / "values" / ".zarray").write_text("{")
    dl.write(path, T)
    assert_same(dl.read(path), T)


def test_a_draft_whose_removal_was_cut_short_is_removed_by_the_next_write(path, monkeypatch):
    dl.write(path, T := dl.tensor(MATRIX))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *paths, **options: None)
        dl.write(path, T)
    assert len(list(path.parent.iterdir())) == 2
    dl.write(path, T)
    assert list(path.parent.iterdir()) == [path]


def test_a_read_only_checkpoint_is_refused_and_no_draft_is_left(path, monkeypatch):
    dl.write(path, T := dl.tensor(MATRIX))
    path.chmod(0o500)
    if os.geteuid() == 0:  # who may write anywhere
        monkeypatch.setattr(os, "access", lambda file, mode: file != path)
    with pytest.raises(PermissionError, match="read-only"):
        dl.write(path, -T)
    assert_same(dl.read(path), T)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_checkpoint_is_replaced_whole_or_not_at_all(can_swap, path, monkeypatch):
    def full(*arguments):
        raise OSError("No space left on device")

    if not can_swap:
        monkeypatch.setattr(folders, "_exchange", lambda *paths: False)
    path.mkdir(0o700)
    for storage in STORAGES.values():
        dl.write(path, T := dl.tensor(MATRIX, **storage))
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):  # noqa: PT012
            patch.setattr("os.fsync", full)
            dl.write(path, dl.tensor(-MATRIX))
        assert_same(dl.read(path), T)
        assert (list(path.parent.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o700)


def test_a_checkpoint_that_is_replaced_while_it_is_read_is_refused(path, monkeypatch):
    dl.write(path, dl.tensor(MATRIX))
    fill = blocks.fill
    monkeypatch.setattr(blocks, "fill", lambda *x: (fill(*x), dl.write(path, dl.tensor(-MATRIX))))
    with pytest.raises(ValueError, match="replaced it"):
        dl.read(path)


def test_it_works_inside_an_event_loop(path):
    async def cell():
        dl.write(path, dl.tensor(MATRIX))
        return dl.read(path)

    assert_array_equal(asyncio.run(cell()).numpy(), MATRIX)


def test_an_exit_handler_writes_one_and_a_killed_writer_leaves_it_whole(path):
    program = """
        import atexit, os, pathlib, signal, sys
        import distal_legate as dl
        from distal_legate.io import folders

        def rename(source, target):  # it is killed at the worst moment, where there is no swap
            os.rename(source, target)
            os.kill(os.getpid(), signal.SIGKILL)

        def at_exit():
            dl.write(sys.argv[1], dl.tensor([1.0, 2.0]))
            folders._exchange, pathlib.Path.rename = lambda *paths: False, rename
            dl.write(sys.argv[1], dl.tensor([3.0]))

        atexit.register(at_exit)
    """
    ended = under_python(program, args=[path], check=False)
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    assert dl.read(path).numpy().tolist() == [1, 2]
    dl.write(path, dl.tensor([4.0]))
    assert (list(path.parent.iterdir()), dl.read(path).numpy().tolist()) == ([path], [4])


def test_a_dropped_tensor_makes_way_for_the_one_that_is_read(path, monkeypatch):
    monkeypatch.undo()
    dl.write(path, dl.random((1000, 1000), density=0.5, seed=0))
    with dl.options(delegate_below=0):
        dl.random(1 << 20).numpy()
    pool.collect()
    spare = list(pool.spare)
    dl.read(path)
    assert spare
    assert spare[0] not in pool.spare


def test_a_half_swapped_checkpoint_is_put_back_where_there_are_no_locks(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("no locks")

    path, draft = tmp_path / "x.zarr", tmp_path / f".x.zarr.{0:016x}.partial"
    dl.write(path, dl.tensor([1.0]))
    (draft / "new").mkdir(parents=True)
    (draft / "lock").touch()
    path.rename(draft / "old")
    monkeypatch.setattr("fcntl.flock", refuse)
    dl.write(path, dl.tensor([2.0]))
    assert not (draft / "old").exists()
    assert dl.read(path).numpy() == [2.0]
