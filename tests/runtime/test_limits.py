"""Starting under limits on address space and data, and beside a CUDA driver that is too old."""

import subprocess
from pathlib import Path

import pytest
from programs import activated, needs_ranks, under_python

LIMITED = """
    import resource, sys
    import numpy as np, psutil
    import distal_legate as dl

    used = psutil.Process().memory_info()
    kind = getattr(resource, f"RLIMIT_{sys.argv[1]}")
    used = used.vms if sys.argv[1] == "AS" else used.data
    resource.setrlimit(kind, (used + (int(sys.argv[2]) << 20), resource.RLIM_INFINITY))
    a = np.ones((200, 200, 200))
    print(dl.einsum("ijk,jl->ilk", a, a[0]).min())
    try:
        dl.start()
        print(dl.einsum("ik,kj->", dl.tensor(a[0]), dl.tensor(a[0])).numpy())
    except (MemoryError, ValueError) as error:
        print(type(error).__name__, "ulimit" in str(error))
"""


@pytest.mark.parametrize(
    ("kind", "room", "outcome"),
    [("AS", 2500, "8000000.0"), ("DATA", 2500, "8000000.0"), ("AS", 600, "MemoryError True")],
)
def test_the_defaults_fit_in_the_limits_or_arrays_are_left_to_numpy(kind, room, outcome):
    assert under_python(LIMITED, args=[kind, room]).stdout == f"200.0\n{outcome}\n"


def test_a_pool_that_the_limit_has_no_room_for_is_refused():
    result = under_python(
        LIMITED, args=["AS", 2500], env={"LEGATE_CONFIG": "--sysmem 3000"}, check=False
    )
    assert result.returncode == 1
    assert "ValueError" in result.stderr
    assert "ulimit" in result.stderr


@needs_ranks
@pytest.mark.slow
def test_ranks_with_unlike_limits_agree_on_their_size():
    program = """
        import os, resource
        import distal_legate as dl
        from distal_legate.runtime import config, exchange

        if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
            resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        first, second = exchange.all_gather(dl.start() or config.memory_budget())
        assert first == second < 2 << 30
        assert dl.from_function(lambda i: i, 1000).sum() == 499_500
    """
    activated(["mpirun", "-n", 2, "--oversubscribe", "python"], program)


@pytest.fixture(scope="module")
def old_driver(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("driver"), Path(__file__).parents[1] / "support"
    command = ["cc", "-shared", "-fPIC", "-DVERSION=12020", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([*command, source / "old_driver.c", "-olibcuda.so.1"], cwd=folder, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def test_with_an_old_driver_it_runs_on_cpus_and_says_once_what_to_install(old_driver):
    program = """
        import distal_legate as dl

        dl.start()
        import cupynumeric

        print(dl.from_function(lambda i: i, 4).sum(), cupynumeric.arange(4).sum())
    """
    result = under_python(program, env=old_driver)
    assert result.stdout == "6.0 6\n"
    assert result.stderr.count("driver is for CUDA 12.2") == 1
    assert "install an NVIDIA driver for CUDA 1" in result.stderr


def test_an_old_driver_that_is_loaded_already_leaves_arrays_to_numpy(old_driver):
    program = """
        import ctypes
        import numpy as np
        import distal_legate as dl

        ctypes.CDLL("libcuda.so.1")
        with dl.options(delegate_below=0):
            print(dl.einsum("i,i", np.ones(3), np.ones(3)))
        dl.start()
    """
    result = under_python(program, env=old_driver, check=False)
    assert (result.returncode, result.stdout) == (1, "3.0\n")
    assert "RuntimeError: The driver is for CUDA 12.2" in result.stderr
