"""Times each program of examples/ beside the same program on NumPy, SciPy or TensorLy.

Needs the examples extra. Inputs are made beforehand, and the first round also compiles the kernels.
"""

import argparse
import sys
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track
from timing import interleaved

import distal_legate as dl

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

import ccsd
import ccsd_packed
import circuit
import cp_als
import pagerank
import sparse_cp_als

numpy_einsum = partial(np.einsum, optimize=True)


def coupled_cluster(options):
    field = ccsd.hartree_fock(options.molecule, options.basis)
    integrals = ccsd.integrals_of(field)
    arrays = integrals.numpy()
    calls = {
        "ours": partial(ccsd.correlation_energy, integrals, dl.einsum),
        "ours, packed": partial(ccsd_packed.correlation_energy, integrals),
        "ours, on arrays": partial(ccsd.correlation_energy, arrays, dl.einsum),
        "NumPy": partial(ccsd.correlation_energy, arrays, numpy_einsum),
    }
    title = f"CCSD of {options.molecule} in {2 * len(field.mo_energy)} spin orbitals"
    expected = ccsd.pyscf_energy(field)
    return title, calls, lambda found, _: abs(found - expected) < 1e-8


def decomposition(options):
    x, start = cp_als.noisy_problem(options.size, options.rank)

    def fit(operand, einsum):
        fits = cp_als.sweeps(operand(x), [operand(factor.copy()) for factor in start], einsum)
        return list(islice(fits, options.sweeps))[-1]

    calls = {
        "ours": partial(fit, dl.tensor, dl.einsum),
        "ours, on the array": partial(fit, np.asarray, dl.einsum),
        "NumPy": partial(fit, np.asarray, numpy_einsum),
        "TensorLy": partial(cp_als.tensorly_fit, x, start, options.sweeps),
    }
    title = f"CP-ALS of {options.size}^3 at rank {options.rank}, {options.sweeps} sweeps"
    return title, calls, has_tensorlys_fit


def sparse_decomposition(options):
    X = sparse_cp_als.random_cube(options.sparse_size, options.entries)
    x, start = sparse_cp_als.pydata_array(X), sparse_cp_als.start_for(X, options.sparse_rank)
    count = options.sparse_sweeps
    calls = {
        "ours": lambda: list(islice(sparse_cp_als.sweeps(X, list(start)), count))[-1],
        "TensorLy": partial(sparse_cp_als.tensorly_fit, x, start, count),
    }
    title = (
        f"Sparse CP-ALS of {X.nnz:,} values in {options.sparse_size}^3 "
        f"at rank {options.sparse_rank}, {count} sweeps"
    )
    return title, calls, has_tensorlys_fit


def has_tensorlys_fit(found, results):
    return abs(found - results["TensorLy"]) < 1e-8


def ranking(options):
    A = pagerank.random_graph(options.pages, options.links)
    calls = {
        "ours": partial(pagerank.pagerank, A),
        "SciPy": partial(pagerank.scipy_pagerank, A.scipy()),
    }
    title = f"PageRank of {options.pages:,} pages and {A.nnz:,} links, {pagerank.STEPS} steps"
    return title, calls, lambda found, results: np.allclose(found, results["SciPy"], 1e-9, 0)


def tensor_network(options):
    gates = circuit.random_circuit(*options.qubits, options.depth)
    network = circuit.network_of(gates)
    order = circuit.order_of(network, options.budget)
    calls = {
        "ours": partial(circuit.amplitude, network, order, "distal_legate"),
        "ours, on arrays": partial(circuit.amplitude, network.numpy(), order, "distal_legate"),
        "NumPy": partial(circuit.amplitude, network.numpy(), order, "numpy"),
    }
    title = f"An amplitude of {len(gates)} gates, in {2 ** len(order.sliced)} slices"
    return title, calls, lambda found, results: np.isclose(found, results["NumPy"], 1e-9, 0)


#: Each gives a title, the calls to time, and a check of one call's result given all of them.
WORKLOADS = {
    "ccsd": coupled_cluster,
    "cp": decomposition,
    "sparse-cp": sparse_decomposition,
    "pagerank": ranking,
    "circuit": tensor_network,
}


def measure(workload, options):
    title, calls, is_right = workload(options)
    results = {}

    def run(name):
        results[name] = calls[name]()

    best = interleaved({name: partial(run, name) for name in calls}, options.rounds)
    for name, found in results.items():
        if not is_right(found, results):
            raise SystemExit(f"{title}: {name} differs from the reference, in {results}.")
    print(title)
    for name, seconds in best.items():
        print(f"  {name:<20}{seconds:8.3f} s{seconds / best['ours']:7.2f} times ours")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--molecule", choices=ccsd.MOLECULES, default="ethylene")
    parser.add_argument("--basis", default="cc-pvdz")
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--rank", type=int, default=32)
    parser.add_argument("--sweeps", type=int, default=20)
    parser.add_argument("--sparse-size", type=int, default=1000)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--sparse-rank", type=int, default=16)
    parser.add_argument("--sparse-sweeps", type=int, default=5)
    parser.add_argument("--pages", type=int, default=300_000)
    parser.add_argument("--links", type=int, default=3_000_000)
    parser.add_argument("--qubits", type=int, nargs=2, default=(5, 5), metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--depth", type=int, default=12)
    parser.add_argument("--budget", type=float, default=2**26, help="bytes of an intermediate")
    options = parser.parse_args()
    console = Console(stderr=True)
    # No thread redraws the bar while something is timed.
    quiet = {"disable": not console.is_terminal, "auto_refresh": False}
    for name in track(options.only, "Workloads", console=console, **quiet):
        measure(WORKLOADS[name], options)


if __name__ == "__main__":
    main()
