"""`python -m distal_legate run`, and jobs of several real ranks under other launchers."""

import json
import os
import sys

import pytest
from programs import activated, needs_ranks, on_ranks, run, under_legate, under_python

from distal_legate.runtime import cluster, resources

MIB = 1 << 20

without_networking = pytest.mark.skipif(
    cluster.has_networking(), reason="this Legate has networking"
)

DESCRIBE = """
    import json, os, sys
    from distal_legate.runtime import config, startup

    def counts():
        return [config.rank_count(), config.processor_count(), config.memory_budget()]

    planned = counts()
    startup.start()
    import cupynumeric
    from legate.core import get_legate_runtime, get_machine

    assert counts() == planned
    assert get_machine().count() == config.processor_count()
    total = int(cupynumeric.arange(100_000).sum())
    line = json.dumps([get_legate_runtime().node_id, total, *planned, sys.argv[1:]])
    os.write(1, f"{line}\\n".encode())
    sys.exit(0)
"""
TOTAL = sum(range(100_000))

# Rank 0 waits for rank 1, which fails where its first argument says, as its second says.
FAIL = """
    import os, sys
    from distal_legate.runtime import startup

    def fail(now):
        if os.environ["OMPI_COMM_WORLD_RANK"] == "1" and sys.argv[1] == now:
            exec(sys.argv[2])

    fail("before")
    startup.start()
    try:
        sys.exit(9)
    except SystemExit as stop:
        assert stop.code == 9
    fail("after")
    from legate.core import get_legate_runtime

    get_legate_runtime().issue_execution_fence(block=True)
    print("finished")
"""


def descriptions(result):
    assert result.stderr == ""
    return sorted(map(json.loads, result.stdout.splitlines()))


@needs_ranks
def test_ranks_form_one_job_and_share_the_machine():
    arguments = ["--ranks", "7", "two words", ":", "--help", "other.py"]
    result = on_ranks(2, DESCRIBE, args=arguments, env={"PATH": os.defpath})
    processors = 2 * max(1, resources.usable_cores() // 2)
    budget = int(0.8 * resources.usable_memory(2) / MIB) * MIB
    assert descriptions(result) == [[n, TOTAL, 2, processors, budget, arguments] for n in (0, 1)]


@needs_ranks
def test_a_bare_mpirun_needs_no_variables():
    command = ["mpirun", "-n", 2, "--oversubscribe", "legate", "--cpus", 2, "--sysmem", 300]
    result = activated(command, DESCRIBE)
    assert descriptions(result) == [[n, TOTAL, 2, 4, 300 * MIB, []] for n in (0, 1)]


@needs_ranks
def test_the_users_values_win_and_a_job_need_not_start_the_runtime():
    program = """
        import os
        from distal_legate.runtime import config

        values = config.processor_count(), config.memory_budget() >> 20, os.environ["UCX_TLS"]
        os.write(1, f"{values}\\n".encode())
    """
    env = {"LEGATE_CONFIG": "--cpus 5 --sysmem 100", "UCX_TLS": "tcp"}
    result = on_ranks(3, program, "--sysmem", 200, env=env)
    assert result.stdout.splitlines() == ["(15, 200, 'tcp')"] * 3


@needs_ranks
def test_a_rank_polls_through_the_preloaded_library_and_its_children_do_not():
    program = """
        import ctypes, os, subprocess

        found, usual = (ctypes.CDLL(name).epoll_wait for name in (None, "libc.so.6"))
        assert len({ctypes.cast(one, ctypes.c_void_p).value for one in (found, usual)}) == 2
        subprocess.run(["printenv", "LD_PRELOAD"], check=True)
    """
    result = on_ranks(2, program, env={"LD_PRELOAD": "libm.so.6"})
    assert (result.stdout, result.stderr) == ("libm.so.6\n" * 2, "")


def test_one_rank_runs_as_python_would_on_any_legate():
    program = """
        import os, sys
        import cupynumeric

        print(__name__, sys.path[0] == os.getcwd(), int(cupynumeric.arange(10).sum()))
        sys.exit(5)
    """
    result = on_ranks(1, program, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (5, "__main__ True 45\n", "")


def with_run(args):
    return on_ranks(2, FAIL, args=args, check=False, timeout=60)


def with_legate(args):
    flags = ["--launcher", "mpirun", "--ranks-per-node", 2, "--launcher-extra=--oversubscribe"]
    return under_legate(FAIL, *flags, args=args, check=False, timeout=60)


@needs_ranks
@pytest.mark.parametrize(
    ("launch", "when", "failure", "status", "message"),
    [
        (with_run, "before", "raise KeyError('lost')", 1, "KeyError: 'lost'"),
        (with_run, "after", "raise KeyError('lost')", 1, 'last):\n  File "/'),
        (with_run, "after", "raise SystemExit(3)", 3, ""),
        (with_run, "before", "sys.exit('no input')", 1, "no input"),
        (with_legate, "after", "raise KeyError('lost')", 1, "KeyError: 'lost'"),
        (with_legate, "after", "sys.exit(4)", 4, ""),
    ],
)
def test_a_failure_on_one_rank_ends_the_job(launch, when, failure, status, message):
    result = launch([when, failure])
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert "runpy" not in result.stderr


@without_networking
def test_run_says_what_to_install():
    result = on_ranks(2, "print('ran')", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "pip install '.[cluster]'" in result.stderr


@pytest.mark.parametrize(
    "variable",
    [
        pytest.param("OMPI_COMM_WORLD_SIZE", marks=without_networking),
        pytest.param("SLURM_NTASKS", marks=without_networking),
        "PMI_SIZE",
    ],
)
def test_start_refuses_ranks_that_it_cannot_join(variable):
    result = under_python(DESCRIBE, env={variable: "2"}, check=False)
    assert "RuntimeError: This job has 2 ranks" in result.stderr
    assert "pip install '.[cluster]'" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--ranks"], "--ranks"),
        (["run", "--ranks", 0], "at least 1, got 0"),
        (["run", "--ranks", 2, "absent.py"], "no file absent.py"),
    ],
)
def test_a_bad_command_line_is_explained(words, message):
    result = run([sys.executable, "-m", "distal_legate", *words], "", check=False)
    assert result.returncode == 2
    assert message in result.stderr.splitlines()[-1]
