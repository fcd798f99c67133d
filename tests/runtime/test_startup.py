"""Starting the real runtime in one process, with no variable set and no CUDA driver."""

import json
import os
import re
import subprocess

import pytest
from programs import under_legate, under_python

from distal_legate.runtime import resources
from distal_legate.runtime.workarounds import libcuda

MIB = 1 << 20

# Legate shows its own view of the configuration first; the last line is the package's.
COUNTS = """
    from distal_legate.runtime import config, startup

    def counts():
        return config.rank_count(), config.processor_count(), config.memory_budget()

    planned = counts()
    assert not config.runtime_exists()
    startup.start()
    assert counts() == planned
    print(*planned)
"""


def agreed_counts(result):
    """Processors and MiB, once checked against the summary that --show-config prints."""
    cpus = int(re.search(r"- cpus = (\d+)", result.stdout)[1])
    sysmem = int(re.search(r"- sysmem = ([\d,]+)", result.stdout)[1].replace(",", ""))
    assert f"1 {cpus} {sysmem}" in result.stdout.splitlines()
    return cpus, sysmem // MIB


@pytest.fixture(scope="module")
def plain_start():
    """One `python program.py`, which reports what starting did to its process."""
    return under_python("""
        import json, os, random, signal, subprocess, sys, threading
        import numpy as np
        import distal_legate
        from distal_legate.runtime import config, startup

        def observe():
            environment = subprocess.check_output(["env"], text=True).splitlines()
            return {
                "random": hash(random.getstate()),
                "numpy.random": repr(np.random.get_state()[1:]),
                "seed functions": [id(random.seed), id(np.random.seed)],
                "hooks": [id(sys.excepthook), id(sys.exit)],
                "os.environ": dict(os.environ),
                "child's variables": sorted(environment),
            }

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        np.random.standard_normal()  # leaves a second value cached
        config.processor_count()
        report = {"before": observe(), "early": [m for m in sys.modules if m.startswith("legate.")]}
        startup.start()
        startup.start()
        distal_legate.from_function(lambda i: i, 3)
        import cupynumeric
        from legate.core import get_legate_runtime
        from legate.core.task import task

        report["after"] = observe()
        report["sum"] = int(cupynumeric.arange(1000).sum())
        report["affinities"] = [
            sorted(os.sched_getaffinity(int(thread))) for thread in os.listdir("/proc/self/task")
        ]

        together = threading.Barrier(config.processor_count(), timeout=30)
        threads = set()

        @task
        def meet() -> None:
            threads.add(threading.get_native_id())
            together.wait()

        runtime = get_legate_runtime()
        runtime.create_manual_task(meet.library, meet.task_id, (together.parties,)).execute()
        runtime.issue_execution_fence(block=True)
        report["leaf threads"] = len(threads)

        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            report["interrupted"] = True
        report["files"] = os.listdir()
        print(json.dumps(report))
    """)


@pytest.fixture(scope="module")
def report(plain_start):
    return json.loads(plain_start.stdout.splitlines()[-1])


def test_starting_prints_and_writes_nothing(plain_start, report):
    assert (plain_start.stderr, len(plain_start.stdout.splitlines())) == ("", 1)
    assert report["files"] == ["program.py"]


def test_importing_and_counting_do_not_load_legate(report):
    assert report["early"] == []


def test_starting_leaves_the_process_as_it_was(report):
    assert report["after"] == report["before"]


def test_cupynumeric_works_after_start(report):
    assert report["sum"] == sum(range(1000))


def test_one_leaf_runs_for_each_core_at_once(report):
    assert report["leaf threads"] == resources.usable_cores()


def test_no_thread_is_pinned(report):
    assert {frozenset(cores) for cores in report["affinities"]} == {
        frozenset(os.sched_getaffinity(0))
    }


def test_ctrl_c_is_a_keyboard_interrupt(report):
    assert report["interrupted"]


def test_defaults_follow_affinity_and_memory():
    pin = f"\n    import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    result = under_python(pin + COUNTS, env={"LEGATE_CONFIG": "--show-config"})
    assert agreed_counts(result) == (1, int(0.8 * resources.usable_memory() / MIB))


def test_a_machine_with_more_cores_than_legion_takes_starts():
    many = (
        "\n    from distal_legate.runtime import resources; resources.usable_cores = lambda n: 192"
    )
    result = under_python(many + COUNTS, env={"LEGATE_CONFIG": "--show-config"})
    assert agreed_counts(result)[0] == 62
    result = under_python(COUNTS, env={"LEGATE_CONFIG": "--cpus 61 --utility 4"}, check=False)
    assert "ValueError" in result.stderr
    assert "room for --cpus 60" in result.stderr


def test_the_users_flags_win_in_either_spelling():
    flags = "--cpus=3 --sysmem 200 --sysmem=300 --logging legate=error --show-config"
    result = under_python(COUNTS, env={"LEGATE_CONFIG": flags})
    assert agreed_counts(result) == (3, 300)
    assert "legate=error" in result.stdout
    assert result.stderr == ""


def test_launcher_flags_win_and_the_gaps_are_filled():
    result = under_legate(COUNTS, "--sysmem", 400, "--show-config")
    assert agreed_counts(result) == (resources.usable_cores(), 400)
    assert result.stderr == ""


@pytest.mark.parametrize("flags", ["--cpus 3", "--auto-config=0"])
def test_counts_are_legates_own_when_cupynumeric_came_first(flags):
    program = """
        from distal_legate.runtime import config, startup
        from distal_legate.runtime.workarounds import libcuda

        libcuda.load()
        import cupynumeric

        assert config.runtime_exists()
        startup.start()
        print(config.rank_count(), config.processor_count(), config.memory_budget())
    """
    result = under_python(program, env={"LEGATE_CONFIG": f"{flags} --gpus 0 --show-config"})
    assert agreed_counts(result)[0] == (3 if "cpus" in flags else 1)


def test_bad_configurations_raise_and_leave_the_runtime_startable():
    reasons = {
        "--cpu 2": "Unknown argument: --cpu",
        "--cpus two": "'two'",
        "--cpus": "expected one argument",
        "--cpus 0": "--cpus is 0",
        "--sysmem=0": "above 0",
        "--sysmem 999999999": "999999999 MiB",
        "--gpus 99": "--gpus is 99",
        "--omps 1": "without OpenMP",
        "--logging legate=loud": "legate=loud",
        "--profile=maybe": "maybe",
        "--logdir 'logs": "quotation",
    }
    program = """
        import os, sys
        from distal_legate.runtime import config, startup

        for flags in [*sys.argv[1:], ""]:
            os.environ["LEGATE_CONFIG"] = flags
            try:
                startup.start()
            except ValueError as error:
                print(error)
        assert config.runtime_exists()
    """
    messages = under_python(program, args=reasons).stdout.splitlines()
    for (flags, reason), message in zip(reasons.items(), messages, strict=True):
        assert reason in message.removeprefix(f"LEGATE_CONFIG={flags!r}")
        assert flags in message


def fake_driver(directory, init_status):
    """Variables under which the loader finds a libcuda.so.1 whose cuInit returns this status."""
    source = libcuda.STAND_IN.with_name("libcuda.c").read_text()
    source = source.replace("flags) { return NO_DEVICE; }", f"flags) {{ return {init_status}; }}")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-olibcuda.so.1"]
    subprocess.run(command, input=source, text=True, cwd=directory, check=True)
    return {"LD_LIBRARY_PATH": str(directory)}


def test_an_installed_driver_with_no_device_is_used_in_place_of_the_stand_in(tmp_path):
    program = """
        from distal_legate.runtime import startup

        startup.start()
        print(open("/proc/self/maps").read())
    """
    result = under_python(program, env=fake_driver(tmp_path, 100))
    assert str(tmp_path / "libcuda.so.1") in result.stdout
    assert libcuda.STAND_IN.name not in result.stdout
    assert result.stderr == ""


def test_the_toolkits_link_stub_is_refused(tmp_path):
    result = under_python(COUNTS, env=fake_driver(tmp_path, 34), check=False)
    assert "RuntimeError: libcuda.so.1 is the CUDA toolkit's link stub" in result.stderr


def test_a_jupyter_kernel_starts_the_runtime():
    program = """
        from nbclient import execute
        from nbformat import v4

        cells = [
            "from distal_legate.runtime import startup; startup.start()",
            "import cupynumeric; print(int(cupynumeric.arange(10).sum()))",
        ]
        notebook = execute(v4.new_notebook(cells=[v4.new_code_cell(cell) for cell in cells]))
        print([[output.text for output in cell.outputs] for cell in notebook.cells])
    """
    assert under_python(program).stdout == str([[], ["45\n"]]) + "\n"


def test_starting_shortens_the_spinning_of_numpys_blas_unless_the_user_chose():
    program = """
        import ctypes
        import numpy as np
        from threadpoolctl import threadpool_info

        import distal_legate as dl

        a, (blas,) = np.ones((400, 400)), threadpool_info()
        a @ a
        dl.start()
        print(ctypes.CDLL(blas["filepath"]).openblas_thread_timeout(), (a @ a).min())
    """
    assert under_python(program).stdout == "20 400.0\n"
    assert under_python(program, env={"OPENBLAS_THREAD_TIMEOUT": "25"}).stdout == "25 400.0\n"


def test_the_blas_has_its_threads_back_after_leaves_that_use_it():
    under_python("""
        import numpy as np
        from threadpoolctl import threadpool_info, threadpool_limits

        import distal_legate as dl

        def counts():
            return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

        before, (i, j, k, io, ii) = counts(), dl.indices("i j k io ii")
        A, B = dl.zeros((300, 300)), dl.random((300, 300))
        rows = dl.schedule(A[i, j], B[i, k] * B[k, j]).distribute([i], [io], [ii], dl.Machine(64))
        for _ in range(5):
            rows.substitute([ii, j, k], "blas").compile()()
            dl.wait()
            assert counts() == before
        with threadpool_limits(1):
            assert counts() == {1}
    """)
