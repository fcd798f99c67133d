"""Collectives on real ranks, and programs whose ranks fall out of step."""

import pytest
from programs import activated, needs_ranks, on_ranks, under_python

pytestmark = [needs_ranks, pytest.mark.slow]

SMALL = "--cpus", 1, "--sysmem", 300


def test_values_of_any_size_are_shared_without_a_launch_and_a_wait_sleeps():
    program = """
        import time
        import numpy as np
        import distal_legate as dl
        from distal_legate.runtime import collectives, mpi, reading, tasks

        rank, create, created = dl.rank(), tasks.create, []
        tasks.create = lambda *given: created.append(given) or create(*given)
        mpi._LONGEST_MESSAGE = 100_000
        for size in (0, 1, *range(215, 245), 350_000):
            values = [bytes([source]) * (size if source else 1) for source in range(3)]
            assert collectives.all_gather("testing", values[rank]) == values
            got = collectives.all_to_all("testing", [values[to] * rank for to in range(3)])
            assert got == [values[rank] * source for source in range(3)]
        assert not created

        time.sleep(0.5 if rank else 0)
        sleep, sleeps = time.sleep, []
        time.sleep = lambda seconds: sleeps.append(seconds) or sleep(seconds)
        collectives.check_in_step("testing")
        assert rank or sleeps

        layouts = [("xy->yx", dl.Machine(2, 3)), ("xy->*x", dl.Machine(2, 4))]
        tensors = [dl.random((3, 7), distribution=dl.Distribution(*one)) for one in layouts]
        for T in (*tensors, dl.random(())):
            array = np.empty(T.shape)
            reading.read_everywhere(T.contents.store(), T.contents.home(), array)
            np.testing.assert_array_equal(array, T.numpy())
    """
    assert not on_ranks(3, program, *SMALL).stderr


SLIPS = {
    "a read on one rank at the end": ("if rank == 0: float(s)", "Rank 1 is exiting"),
    "a read on one rank in mid-program": (
        "if rank == 1: A.numpy()\ndl.wait()",
        "Rank 0 is waiting for all work, at",
    ),
    "a skipped statement": (
        "for n in range(3):\n  if (n, rank) != (1, 1): kernel()\nfloat(s)",
        "Rank 0 is running s",
    ),
    "reads of different tensors": ("(A, B)[rank].numpy()", "not all on the same tensors"),
    "a caught error": (
        "try:\n  if rank == 0: float(s)\nexcept RuntimeError:\n  import time; time.sleep(600)",
        "program.py:9",
    ),
    "Ctrl-C in a wait": (
        "import signal, time\n"
        "signal.signal(signal.SIGALRM, signal.default_int_handler)\n"
        "time.sleep(600) if rank else signal.setitimer(signal.ITIMER_REAL, 0.3)\n"
        "try: dl.wait()\nexcept KeyboardInterrupt: pass",
        "KeyboardInterrupt stopped it while it was waiting for all work",
    ),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_ranks_that_fall_out_of_step_end_the_job_and_say_how(slip):
    start = (
        "import distal_legate as dl\n"
        "(i,), rank = dl.indices('i'), dl.rank()\n"
        "A, B, s = dl.random(1 << 20), dl.random(1 << 20), dl.zeros((), name='s')\n"
        "s.redistribute(dl.Distribution('->0', dl.Machine(2)))\n"
        "kernel = dl.schedule(s[()], A[i] * B[i]).compile()\n"
        "kernel()\n"
        "\n"
    )
    code, message = SLIPS[slip]
    result = on_ranks(2, start + code, *SMALL, check=False, timeout=60)
    assert result.returncode == 1, result.stderr
    assert message in result.stderr
    assert "Signal" not in result.stderr


def test_a_rank_that_leaves_before_the_runtime_starts_ends_the_job():
    program = """
        import os
        import distal_legate as dl

        if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
            dl.start()
    """
    result = on_ranks(2, program, *SMALL, check=False, timeout=60)
    assert result.returncode == 1
    assert "Rank 0 is starting the runtime" in result.stderr


def test_a_bare_system_exit_on_one_rank_ends_a_job_of_plain_pythons():
    program = """
        import distal_legate as dl

        if dl.rank():
            raise SystemExit(1)
        dl.wait()
    """
    command = ["mpirun", "-n", 2, "--oversubscribe", "python"]
    result = activated(command, program, check=False, timeout=60)
    assert result.returncode == 1
    assert "Rank 1 is exiting" in result.stderr


def test_a_slurm_task_that_cannot_join_the_others_of_its_step_raises():
    step = {"SLURM_NTASKS": "3", "SLURM_STEP_NUM_TASKS": "3", "SLURM_STEP_ID": "4"}
    result = under_python("import distal_legate as dl; dl.start()", env=step, check=False)
    assert result.returncode == 1
    assert "RuntimeError: This job has 3 ranks, but MPI has joined 1" in result.stderr
    assert "--mpi=pmix" in result.stderr
