"""Two ranks of one core each: a dot product, conjugate gradients, and what they hold and send.

The dot product is timed beside cuPyNumeric's on the same ranks. Conjugate gradients are timed
beside one process with two cores, and beside PETSc on two ranks if `--petsc` or `PETSC_PYTHON`
names a Python that has petsc4py and SciPy. Needs the cluster extra.

Traffic is counted on the loopback interface, so on a busy machine run this in a network namespace.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from network import loopback_bytes, resident_bytes
from poisson import ITERATIONS, median_seconds, poisson_matrix

import distal_legate as dl
from distal_legate.runtime.execution import gather

#: With these, all that passes between the ranks of one machine goes through the loopback interface.
OVER_TCP = {
    "LEGION_DEFAULT_ARGS": "-ll:ipc_limit 1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
MIB = 1 << 20


def side_of(scale):
    """Of a grid of 2 million unknowns."""
    return round(1414 * scale**0.5)


def dot_products(scale):
    dl.start()
    import cupynumeric

    def seconds(convert, values):
        x, y = convert(values), convert(2 * values)
        np.testing.assert_allclose(float(x @ y), 2 * values @ values)
        return median_seconds(lambda: float(x @ y), 100)

    lengths = [round(length * scale) for length in (200_000, 2_000_000)]
    modules = (dl.tensor, cupynumeric.array)
    return [[n, *(seconds(one, np.linspace(0, 1, n)) for one in modules)] for n in lengths]


def gradients(scale):
    """The seconds of an iteration, and the last residual's square."""
    A = dl.tensor(poisson_matrix(side_of(scale)))
    x, r, p = (dl.tensor(np.full(A.shape[0], value)) for value in (0.0, 1.0, 1.0))
    rr = r @ r

    def iterate():
        nonlocal x, r, p, rr
        Ap = A @ p
        alpha = rr / (p @ Ap)
        x, r, old = x + alpha * p, r - alpha * Ap, rr
        rr = r @ r
        p = r + (rr / old) * p
        float(rr)

    return median_seconds(iterate, ITERATIONS), float(rr)


def counted(compute):
    """The bytes that cross while a tensor is computed."""
    dl.wait()
    before = loopback_bytes()
    gather(0)  # no rank may start before rank 0 has read the count
    _held = compute()
    dl.wait()
    return loopback_bytes() - before


def chain(scale):
    """Its traffic, and its peak over a rank's share of one tensor."""
    n = round(360 * scale ** (1 / 3))
    M = dl.tensor(np.random.default_rng(0).standard_normal((n, n)) / n)

    def links(X):
        for subscripts in ("ijk,kl->ijl", "ijk,jl->ilk", "ijk,il->ljk") * 2:
            X = np.tanh(dl.einsum(subscripts, X, M))
        return X

    float(np.tanh(dl.einsum("ijk,kl->ijl", dl.random((n, 8, n)), M)).sum())
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before = resident_bytes("VmRSS:")
    T = dl.random((n, n, n))
    dl.wait()
    traffic = dl.explain(links(T)).cost().bytes_moved, counted(lambda: links(T))
    return traffic, max(gather(resident_bytes("VmHWM:") - before)) / (T.nbytes / 2)


def products(scale, is_periodic):
    """The traffic of one of the products of a power iteration."""
    A = dl.tensor(poisson_matrix(side_of(scale), is_periodic))
    x, count = dl.random(A.shape[0]), 20

    def powers():
        nonlocal x
        for _ in range(count):
            x = A @ x

    sizes = [counted(powers) for _ in range(3)]  # the first rounds make the plans and the stores
    return dl.explain(A @ x).cost().bytes_moved, sizes[-1] / count


def counts(scale):
    links, peak = chain(scale)
    sparse = {"Poisson product": products(scale, False), "periodic product": products(scale, True)}
    return {"chain": links, **sparse}, peak


JOBS = {job.__name__: job for job in (dot_products, gradients, counts)}


def answer_of(command, variables):
    environment = os.environ | variables
    result = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
    return json.loads(result.stdout.splitlines()[-1])


def run(job, scale, ranks=2, variables=None):
    arguments = [__file__, "--scale", str(scale), "--here", job.__name__]
    if ranks == 1:
        return answer_of([sys.executable, *arguments], {"LEGATE_CONFIG": "--cpus 2 --gpus 0"})
    launcher = ["-m", "distal_legate", "run", "--ranks", str(ranks), "--cpus", "1", "--gpus", "0"]
    return answer_of([sys.executable, *launcher, *arguments], variables or {})


def on_petsc(python, scale):
    """With the launcher that lies beside that Python, if one does."""
    folders = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])
    program = str(Path(__file__).with_name("poisson.py"))
    command = ["mpirun", "-n", "2", "--oversubscribe", python, program, str(side_of(scale))]
    variables = {"PATH": folders, "OMP_NUM_THREADS": "1", "OMPI_MCA_btl": "^tcp"}
    return answer_of(command, AS_ROOT | variables)


def print_times(options):
    for length, ours, theirs in run(dot_products, options.scale):
        name = f"dot product of {length:,}"
        print(f"{name:36}{1e3 * ours:9.3f} ms  cuPyNumeric {theirs / ours:5.2f}", flush=True)
    ours, residual = run(gradients, options.scale)
    peers = {"one process": run(gradients, options.scale, ranks=1)}
    if options.petsc:
        peers["PETSc"] = on_petsc(options.petsc, options.scale)
    np.testing.assert_allclose([theirs for _, theirs in peers.values()], residual, rtol=1e-6)
    name = f"conjugate gradients on {side_of(options.scale) ** 2:,}"
    shown = "".join(f"  {peer} {theirs / ours:5.2f}" for peer, (theirs, _) in peers.items())
    print(f"{name:36}{1e3 * ours:9.3f} ms{shown}", flush=True)


def print_counts(options):
    traffic, peak = run(counts, options.scale, variables=OVER_TCP)
    for name, (cost, sent) in traffic.items():
        print(f"{name:36}{sent / MIB:9.3f} MiB sent, {sent / cost:5.2f} of cost()")
    print(f"{'the peak of the chain':36}{peak:9.2f} shares of one tensor")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the work, over the usual")
    parser.add_argument("--petsc", default=os.environ.get("PETSC_PYTHON"), metavar="PYTHON")
    parser.add_argument("--only", choices=("times", "counts"))
    parser.add_argument("--here", choices=JOBS, help="measure this in the present job")
    options = parser.parse_args()
    if options.here:
        found = JOBS[options.here](options.scale)
        if dl.rank() == 0:
            print(json.dumps(found))
        return
    if options.only != "counts":
        print("Each peer's time is given over ours.")
        print_times(options)
    if options.only != "times":
        print_counts(options)


if __name__ == "__main__":
    main()
