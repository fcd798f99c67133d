"""Starts Legate, and leaves the process's variables and random numbers as they were."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from distal_legate.leaves.forking import no_forks
from distal_legate.runtime import cluster, config, driver, lockstep, shutdown
from distal_legate.runtime.threads import on_main_thread
from distal_legate.runtime.workarounds import exit_handler, openblas

# Legate writes these behind os.environ's back, and a child's runtime would add them to its own.
_WRITTEN_BY_LEGATE = ("LEGION_DEFAULT_ARGS", "REALM_DEFAULT_ARGS")


@on_main_thread
def start() -> None:
    """Start the Legate runtime, unless it is running.

    The first launch does this by itself. Call it before importing `cupynumeric` or `legate.core`:
    on a machine with no CUDA driver, those imports fail otherwise.

    Raises `ValueError` if `LEGATE_CONFIG` is malformed or asks for more than the machine has, and
    `RuntimeError` if the job has several ranks that this Legate cannot join.
    """
    _start_once()


@contextmanager
def prepared() -> Iterator[None]:
    """Inside this, importing Legate finds its libraries and variables, and so can start it."""
    with _environment(_variables()):
        if config.rank_count() > 1:
            _join()
        yield


def _join() -> None:
    """Connect to the launcher now, and wait until every rank has.

    Open MPI 5's mpirun deadlocks if it stops a job while a rank is connecting. Left to Legate's
    start, that moment is just when another rank's early failure tends to arrive.
    """
    cluster.load_network()
    shutdown.arrange()
    lockstep.join()
    cluster.abort_on_failure()


def _variables() -> dict[str, str]:
    cluster.check_job()
    gpus = driver.device_count()
    defaults = {
        # Realm's backtrace handler would take Ctrl-C from Python.
        "REALM_BACKTRACE": "0",
        # With no map of the cores Realm pins no thread. Else every process picks the same cores.
        "REALM_SYNTHETIC_CORE_MAP": "",
    }
    if config.rank_count() > 1:
        defaults |= cluster.network_variables(gpus)
    variables = {name: os.environ.get(name, value) for name, value in defaults.items()}
    if ours := defaults.get("LEGION_DEFAULT_ARGS"):
        variables["LEGION_DEFAULT_ARGS"] = f"{ours} {os.environ.get('LEGION_DEFAULT_ARGS', '')}"
    if cluster.is_alone_in_allocation():
        variables["SLURM_NTASKS"] = "1"
    return variables | {"LEGATE_CONFIG": config.legate_config(gpus)}


@cache
@no_forks()  # or another thread's child would have half of Legate
def _start_once() -> None:
    if not config.runtime_exists():
        openblas.shorten_spinning()
        with prepared(), _random_state_kept():
            if lockstep.has_peers():
                lockstep.meet("starting the runtime")
            import legate.core  # noqa: F401

            config.record_running()
    elif max(config.rank_count(), cluster.job_size()[0]) > 1:
        _join()
    exit_handler.take()
    shutdown.arrange()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in (*variables, *_WRITTEN_BY_LEGATE)}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
                os.unsetenv(name)
            else:
                os.environ[name] = value


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """Importing Legate seeds both global generators, and wraps their `seed` in a warning."""
    import numpy as np

    seeds = random.seed, np.random.seed
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
    try:
        yield
    finally:
        random.seed, np.random.seed = seeds
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
