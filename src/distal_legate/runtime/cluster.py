"""This process as one rank of a job: who the others are, how to reach them, how to stop them."""

import atexit
import ctypes
import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import TracebackType
from typing import NoReturn

from distal_legate.runtime import driver

# The variables that Legate counts ranks by, in its order, each with its count for one node.
_SIZE_VARIABLES = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_SIZE": "MV2_COMM_WORLD_LOCAL_SIZE",
    "SLURM_NTASKS": "SLURM_TASKS_PER_NODE",
}

_MPI_THREAD_MULTIPLE = 3

INSTALL_ADVICE = (
    "Install distal_legate with its cluster extra: in its source directory, run "
    "`pip install --upgrade pip`, then `pip install '.[cluster]'`."
)


def job_size() -> tuple[int, int]:
    """The ranks in the job and the ranks on this node, by the launcher's variables."""
    for total, per_node in _SIZE_VARIABLES.items():
        ranks = int(os.environ.get(total) or 1)
        if ranks > 1:
            # Slurm lists every node, as in "4(x2),3". With the largest, all ranks agree.
            counts = re.sub(r"\(x\d+\)", "", os.environ.get(per_node) or "1").split(",")
            return ranks, min(ranks, max(map(int, counts)))
    if os.environ.get("REALM_UCP_BOOTSTRAP_MODE") == "p2p":
        hosts = [peer.rpartition(":")[0] for peer in os.environ["WORKER_PEERS_INFO"].split()]
        return len(hosts), max(map(hosts.count, hosts))
    return 1, 1


def has_networking() -> bool:
    """Whether the installed Legate can join several ranks into one job."""
    from legate import install_info

    return bool(install_info.networks)


def check_job() -> None:
    """Refuse a job whose ranks would each run alone, as copies of one another."""
    ranks, _ = job_size()
    if ranks > 1 and not has_networking():
        message = f"This job has {ranks} ranks, but this Legate was built without networking. "
        message += INSTALL_ADVICE
        if "SLURM_NTASKS" in os.environ:
            message += " To run one process inside a Slurm allocation, set SLURM_NTASKS=1."
        raise RuntimeError(message)
    if ranks == 1 and int(os.environ.get("PMI_SIZE") or 1) > 1:
        raise RuntimeError(
            f"This job has {os.environ['PMI_SIZE']} ranks (PMI_SIZE), but Legate joins only those "
            f"started by Open MPI, MVAPICH or Slurm. {INSTALL_ADVICE} It brings Open MPI's mpirun."
        )


def network_variables(gpus: int) -> dict[str, str]:
    """Defaults for the variables that a job of several ranks needs."""
    variables = {"UCX_LOG_LEVEL": "error"}
    if _open_mpi():
        # Legate's own search opens libmpi.so, which in the wheel is only a linker script.
        variables["LEGATE_MPI_WRAPPER"] = "liblegate_mpi_wrapper_ompi.so"
    ranks, ranks_here = job_size()
    if ranks == ranks_here:
        variables |= {
            "UCX_NET_DEVICES": "lo",
            "UCX_TLS": "tcp,self,cuda_copy,cuda_ipc" if gpus else "tcp,self",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,sm",
            "LEGION_DEFAULT_ARGS": "-ucx:use_wakeup 1 -ucx:pollers_max 1",
        }
    return variables


def load_network() -> None:
    """Load UCX and MPI from their wheels. They read their variables as they load."""
    # Open MPI's wheel carries an older UCX under the same SONAMEs, so Legate's must come first.
    if find_spec("libucx"):
        import_module("libucx").load_library()
    if library := _open_mpi():
        ctypes.CDLL(library)


def check_in() -> None:
    """Connect to the launcher now, and wait until every rank has.

    Open MPI 5's mpirun deadlocks if it stops a job while a rank is connecting. Left to Legate's
    start, that moment is just when another rank's early failure tends to arrive.
    """
    if library := _open_mpi():
        mpi = ctypes.CDLL(library)
        mpi.MPI_Init_thread(None, None, _MPI_THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
        atexit.register(mpi.MPI_Finalize)  # runs after Legate's shutdown, which registers later


def _open_mpi() -> str | None:
    return driver.wheel_library("libmpi.so.40", "../..")


def abort(code: object) -> NoReturn:
    """Leave at once with a `SystemExit` code; the launcher then stops the other ranks.

    An orderly exit shuts Legate down, which waits for ranks that are waiting for this one.
    """
    if not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code % 256 or 1)


class _RankExit(SystemExit):
    """Aborts the job if nothing catches it. Python has no hook that sees the exit status."""

    def __getattribute__(self, name: str) -> object:
        value = super().__getattribute__(name)
        # Only the exiting interpreter reads the code with no Python frame on the stack.
        if name == "code" and value not in (None, 0) and sys._getframe().f_back is None:
            abort(value)
        return value


@cache
def abort_on_failure() -> None:
    """From now on, an uncaught exception or a failing `sys.exit` ends the whole job."""
    report = sys.excepthook

    def report_and_abort(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        try:
            report(kind, error, traceback)
        finally:
            abort(1)

    def exit_rank(code: object = None, /) -> NoReturn:
        raise _RankExit(code)

    sys.excepthook = report_and_abort
    sys.exit = exit_rank
