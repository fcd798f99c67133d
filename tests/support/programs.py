"""Run a program's text in a fresh process: Legate starts only once in each."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import psutil
import pytest
from mock_gpus import with_gpus

from distal_legate.runtime import cluster

SCRIPTS = Path(sys.executable).parent

needs_ranks = pytest.mark.skipif(
    not cluster.has_networking(),
    reason="this Legate was built without networking; the cluster extra has it",
)

_RUNTIME_VARIABLES = ("LEGATE_", "LEGION_", "REALM_", "UCX_", "OMPI_", "SLURM_", "LD_LIBRARY_PATH")


def run(command, text, *, args=(), env=None, timeout=120, check=True):
    """Run `command program.py *args` in an empty directory; return the `CompletedProcess`.

    The runtime's variables are cleared first, then `env` is added. The program can import this
    folder's modules. With `check`, a program that fails fails the test.
    One that outlasts `timeout` seconds always does.
    """
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(_RUNTIME_VARIABLES)}
    if "MOCK_GPUS" in os.environ:
        inherited["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    path = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    inherited["PYTHONPATH"] = os.pathsep.join(path)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "program.py").write_text(dedent(text))
        command = [*map(str, command), "program.py", *map(str, args)]
        with subprocess.Popen(
            command,
            cwd=directory,
            env=inherited | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                _kill_tree(process.pid)
                pytest.fail(f"still running after {timeout} s:\n" + "".join(process.communicate()))
    if check and process.returncode:
        pytest.fail(f"exit status {process.returncode}:\n{stdout}{stderr}")
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def under_python(text, **options):
    return run([sys.executable], text, **options)


def under_legate(text, *flags, **options):
    return activated(["legate", *flags], text, **options)


def on_ranks(ranks, text, *flags, **options):
    launcher = [sys.executable, "-m", "distal_legate", "run", "--ranks", ranks, *flags]
    return run(launcher, text, **options)


def passes_on_mock_gpus(file, *arguments):
    """Run a file of tests that need GPUs."""
    program = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    arguments = [file, "-x", "-p", "no:cacheprovider", *arguments]
    assert (
        "skipped" not in under_python(program, args=arguments, env=with_gpus(2), timeout=600).stdout
    )


def activated(command, text, *, env=None, **options):
    """Like `run`, with this environment's commands first on PATH, and mpirun allowed to root."""
    variables = {
        "PATH": os.pathsep.join([str(SCRIPTS), *os.get_exec_path()]),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    return run(command, text, env=variables | (env or {}), **options)


def _kill_tree(pid):
    # The launcher gives its ranks a session of their own, so a process group would miss them.
    root = psutil.Process(pid)
    for process in [*root.children(recursive=True), root]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
