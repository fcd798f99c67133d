"""This process as one rank of a job: who the others are, how to reach them, how to stop them."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from types import TracebackType
from typing import NoReturn

from distal_legate.runtime import driver

# The variables that Legate counts ranks by, in its order, each with its count for one node.
_SIZE_VARIABLES = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_SIZE": "MV2_COMM_WORLD_LOCAL_SIZE",
    "SLURM_NTASKS": "SLURM_TASKS_PER_NODE",
}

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


def prepare_network(gpus: int) -> dict[str, str]:
    """Load the libraries that several ranks need, and return defaults for their variables."""
    variables = {"UCX_LOG_LEVEL": "error"}
    if driver.preload("libmpi.so.40", "../.."):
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


def abort(code: object) -> NoReturn:
    """Leave at once with a `SystemExit` code; the launcher then stops the other ranks.

    An orderly exit shuts Legate down, which waits for ranks that are waiting for this one.
    """
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code % 256 or 1 if isinstance(code, int) else 1)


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
