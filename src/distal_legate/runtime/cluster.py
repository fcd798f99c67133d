"""This process as one rank of a job: who the others are, and how to reach them."""

import ctypes
import os
import re
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec

from distal_legate.runtime.workarounds import libcuda

# The variables that Legate counts ranks by, in its order, each with its count for one node.
_SIZE_VARIABLES = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_SIZE": "MV2_COMM_WORLD_LOCAL_SIZE",
    "SLURM_NTASKS": "SLURM_TASKS_PER_NODE",
}

INSTALL_ADVICE = (
    "Install distal_legate with its cluster extra: in its source directory, run "
    "`pip install 'pip>=24.1'`, then `pip install '.[cluster]'`."
)


def job_size() -> tuple[int, int]:
    """The ranks in the job and the ranks on this node, by the launcher's variables."""
    for total, per_node in _SIZE_VARIABLES.items():
        ranks = int(os.environ.get(total) or 1)
        if ranks > 1 and not (total == "SLURM_NTASKS" and is_alone_in_allocation()):
            # Slurm lists every node, as in "4(x2),3". With the largest, all ranks agree.
            counts = re.sub(r"\(x\d+\)", "", os.environ.get(per_node) or "1").split(",")
            return ranks, min(ranks, max(map(int, counts)))
    if os.environ.get("REALM_UCP_BOOTSTRAP_MODE") == "p2p":
        hosts = [peer.rpartition(":")[0] for peer in os.environ["WORKER_PEERS_INFO"].split()]
        return len(hosts), max(map(hosts.count, hosts))
    return 1, 1


def is_alone_in_allocation() -> bool:
    """Whether this is a batch script's own process, or the one task of a step.

    `SLURM_NTASKS` then counts the tasks of the allocation, which have not been started.
    """
    if "SLURM_STEP_NUM_TASKS" in os.environ:
        return os.environ["SLURM_STEP_NUM_TASKS"] == "1"
    return "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ


def without_job(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables for a process that is no rank."""
    of_job = (*_SIZE_VARIABLES, "REALM_UCP_BOOTSTRAP_MODE")
    return {name: value for name, value in variables.items() if name not in of_job}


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


def check_joined(joined: int) -> None:
    """Refuse a job of which MPI has joined only this many ranks."""
    ranks, _ = job_size()
    if joined == ranks:
        return
    message = (
        f"This job has {ranks} ranks, but MPI has joined {joined}, so they would run as copies of "
        "one another. "
    )
    if "SLURM_NTASKS" in os.environ and "OMPI_COMM_WORLD_SIZE" not in os.environ:
        message += (
            "Open MPI finds the other tasks of a Slurm step through PMIx: start them with "
            "`srun --mpi=pmix`. To run each task as a program of its own, set SLURM_NTASKS=1 in it."
        )
    else:
        message += "Start the job with the launcher of the MPI library that Legate loads."
    raise RuntimeError(message)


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


def _open_mpi() -> str | None:
    return libcuda.wheel_library("libmpi.so.40", "../..")
