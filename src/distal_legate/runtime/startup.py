"""Starts Legate, and leaves the process's variables, signals and random numbers as they were."""

import os
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from distal_legate.leaves.forking import no_forks
from distal_legate.runtime import cluster, config, driver, gaps, lockstep, shutdown
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.runtime.workarounds import (
    exit_handler,
    libcuda,
    openblas,
    rank_exit,
    seeds,
    signals,
    variables,
)


@one_at_a_time
def start() -> None:
    """Start the Legate runtime, unless it is running.

    The first launch does this by itself. Call it before importing `cupynumeric` or `legate.core`:
    on a machine with no CUDA driver, those imports fail otherwise.

    Raises `ValueError` if `LEGATE_CONFIG` is malformed or asks for more than the machine has,
    `MemoryError` if a limit on address space leaves no room for the runtime, and `RuntimeError` if
    the job has several ranks that cannot be joined.

    Example:
        >>> dl.start()
    """
    _start_once()


@contextmanager
def prepared() -> Iterator[None]:
    """Inside this, importing Legate finds its libraries and variables, and so can start it."""
    cluster.check_job()
    gpus = driver.device_count()
    with variables.set_meanwhile(_variables(gpus)):
        if config.rank_count() > 1:
            _join()
        with variables.set_meanwhile({"LEGATE_CONFIG": config.legate_config(gpus)}):
            yield


@cache
def _join() -> None:
    """Connect to the launcher now, and wait until every rank has.

    Open MPI 5's mpirun deadlocks if it stops a job while a rank is connecting. Left to Legate's
    start, that moment is just when another rank's early failure tends to arrive.
    """
    shutdown.arrange()
    with signals.handlers_kept():
        cluster.load_network()
        lockstep.join()
    rank_exit.abort_on_failure()
    everyones = lockstep.meet("joining the job", message=pickle.dumps(config.own_means()))
    config.agree_on(list(map(pickle.loads, everyones)))


def _variables(gpus: int) -> dict[str, str]:
    defaults = {
        # Realm's backtrace handler would take Ctrl-C from Python.
        "REALM_BACKTRACE": "0",
        # With no map of the cores Realm pins no thread. Else every process picks the same cores.
        "REALM_SYNTHETIC_CORE_MAP": "",
    }
    if config.rank_count() > 1:
        defaults |= cluster.network_variables(gpus)
    else:
        # A small pool would be shared memory, whose pages cannot be given back.
        defaults["LEGION_DEFAULT_ARGS"] = "-ll:ipc_limit 1"
    chosen = {name: os.environ.get(name, value) for name, value in defaults.items()}
    if ours := defaults.get("LEGION_DEFAULT_ARGS"):
        chosen["LEGION_DEFAULT_ARGS"] = f"{ours} {os.environ.get('LEGION_DEFAULT_ARGS', '')}"
    if cluster.is_alone_in_allocation():
        chosen["SLURM_NTASKS"] = "1"
    return chosen


@cache
@no_forks()  # or another thread's child would have half of Legate
def _start_once() -> None:
    if not config.runtime_exists():
        if (complaint := libcuda.complaint()) and not libcuda.is_blocked():
            consequence = "This runs on CPUs, and libraries that load the driver later see no GPU."
            warnings.warn(f"{complaint} {consequence}", RuntimeWarning, stacklevel=1)
        openblas.shorten_spinning()
        with prepared():
            if lockstep.has_peers():
                lockstep.meet(f"starting the runtime with {config.size_text()}")
            with seeds.random_state_kept(), signals.handlers_kept():
                import legate.core  # noqa: F401
            config.record_running()
            gaps.note_pool_start()
    elif max(config.rank_count(), cluster.job_size()[0]) > 1:
        _join()
    exit_handler.take()
    shutdown.arrange()
