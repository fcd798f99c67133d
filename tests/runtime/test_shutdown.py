"""What happens when the program ends."""

import numpy as np
import pytest
from programs import needs_ranks, on_ranks, under_python

CHECKPOINTS = """
    import atexit, sys

    def save(name):
        dl.write(f"{sys.argv[1]}/{name}.npy", T + T)

    atexit.register(save, "before the import")
    import numpy as np
    import distal_legate as dl

    atexit.register(save, "before the start")
    T = dl.tensor(np.arange(6.0), distribution=dl.Distribution("x->x", dl.Machine(2)))
    if sys.argv[2] == "starts":
        dl.start()
    atexit.register(save, "last")
"""


def on_two_ranks(text, **options):
    return on_ranks(2, text, **options)


@pytest.mark.parametrize(
    ("launch", "start"),
    [
        (under_python, "starts"),
        (under_python, "leaves it to the handlers"),
        pytest.param(on_two_ranks, "starts", marks=[needs_ranks, pytest.mark.slow]),
    ],
)
def test_exit_handlers_can_use_tensors_whenever_they_were_registered(tmp_path, launch, start):
    assert not launch(CHECKPOINTS, args=[tmp_path, start]).stderr
    for name in ("before the import", "before the start", "last"):
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), 2 * np.arange(6.0))


@pytest.mark.parametrize(
    "launch", [under_python, pytest.param(on_two_ranks, marks=[needs_ranks, pytest.mark.slow])]
)
def test_an_error_that_nothing_reads_is_the_exit_status_and_files_are_flushed(tmp_path, launch):
    program = """
        import sys
        import distal_legate as dl

        (i,), A, B = dl.indices("i"), dl.zeros(4), dl.random(4)
        dl.schedule(A[i], B[i]).substitute([i], lambda out, x: 1 / 0).compile()()
        if dl.rank() == 0:
            left_open = open(sys.argv[1], "w")
            left_open.write("results")
    """
    result = launch(program, args=[tmp_path / "log"], check=False)
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr
    assert (tmp_path / "log").read_text() == "results"


def test_a_batch_scripts_own_process_is_one_rank():
    program = "import distal_legate as dl; dl.start(); print(dl.rank_count(), dl.random(3).size)"
    assert under_python(program, env={"SLURM_NTASKS": "8", "SLURM_JOB_ID": "1"}).stdout == "1 3\n"


@needs_ranks
@pytest.mark.slow
def test_a_rank_that_fails_keeps_what_it_has_written_to_an_open_file(tmp_path):
    program = """
        import sys
        import distal_legate as dl

        if dl.rank():
            (log := open(sys.argv[1], "w")).write("so far")
            sys.exit(3)
        dl.wait()
    """
    assert on_ranks(2, program, args=[tmp_path / "log"], check=False).returncode == 3
    assert (tmp_path / "log").read_text() == "so far"
