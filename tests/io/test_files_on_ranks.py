import pytest
from file_cases import CASES, assert_same
from programs import needs_ranks, on_ranks

import distal_legate as dl

pytestmark = [pytest.mark.slow, needs_ranks]


def test_ranks_share_out_files_and_fail_as_one(tmp_path):
    dl.write(tmp_path / "alone.zarr", CASES["runs"]())
    on_ranks(3, "import file_ranks", "--cpus", "1", args=[tmp_path], timeout=300)
    for name, case in CASES.items():
        assert_same(dl.read(tmp_path / f"{name}.zarr"), case())
