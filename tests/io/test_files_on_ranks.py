import pytest
from file_cases import CASES, assert_same, suffixes_for
from numpy.testing import assert_array_equal
from programs import needs_ranks, on_ranks

import distal_legate as dl

pytestmark = [pytest.mark.slow, needs_ranks]

NAMES = ["tiles", "packed pairs", "packed", "rows", "trees"]


def test_ranks_share_out_files_and_fail_as_one(tmp_path):
    dl.write(tmp_path / "alone.zarr", CASES["runs"]())
    on_ranks(3, "import file_ranks", "--cpus", "1", args=[tmp_path, *NAMES], timeout=400)
    for name in NAMES:
        assert_same(dl.read(tmp_path / f"{name}.zarr"), T := CASES[name]())
        for suffix in suffixes_for(T):
            assert_array_equal(
                dl.read(tmp_path / f"{name}{suffix}").numpy(), T.numpy(), strict=True
            )
    for name in ("rows", "tiles"):
        dl.write(alone := tmp_path / "alone.mtx", CASES[name]())
        assert alone.read_bytes() == (tmp_path / f"{name}.mtx").read_bytes()
