"""Times each program of examples/ beside the same program on NumPy. Needs the examples extra."""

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
import circuit
import cp_als

numpy_einsum = partial(np.einsum, optimize=True)


def coupled_cluster(options):
    field = ccsd.hartree_fock(options.molecule, options.basis)
    integrals = ccsd.integrals_of(field)
    calls = {
        "ours": partial(ccsd.correlation_energy, integrals, dl.einsum),
        "NumPy": partial(ccsd.correlation_energy, integrals, numpy_einsum),
    }
    title = f"CCSD of {options.molecule} in {2 * len(field.mo_energy)} spin orbitals"
    return title, calls, ccsd.pyscf_energy(field), 1e-8


def decomposition(options):
    x, start = cp_als.noisy_problem(options.size, options.rank)

    def fit(operand, einsum):
        fits = cp_als.sweeps(operand(x), [factor.copy() for factor in start], einsum)
        return list(islice(fits, options.sweeps))[-1]

    calls = {
        "ours": partial(fit, dl.tensor, dl.einsum),
        "ours, on the array": partial(fit, np.asarray, dl.einsum),
        "NumPy": partial(fit, np.asarray, numpy_einsum),
        "TensorLy": partial(cp_als.tensorly_fit, x, start, options.sweeps),
    }
    title = f"CP-ALS of {options.size}^3 at rank {options.rank}, {options.sweeps} sweeps"
    return title, calls, calls["TensorLy"](), 1e-8


def tensor_network(options):
    gates = circuit.random_circuit(*options.qubits, options.depth)
    network = circuit.network_of(gates)
    order = circuit.order_of(network, options.budget)
    calls = {
        "ours": partial(circuit.amplitude, network, order, "distal_legate"),
        "NumPy": partial(circuit.amplitude, network, order, "numpy"),
    }
    expected = calls["NumPy"]()
    title = f"An amplitude of {len(gates)} gates, in {2 ** len(order.sliced)} slices"
    return title, calls, expected, 1e-9 * abs(expected)


WORKLOADS = {"ccsd": coupled_cluster, "cp": decomposition, "circuit": tensor_network}


def measure(workload, options):
    title, calls, expected, tolerance = workload(options)
    for name, call in calls.items():  # which also compiles the kernels
        if not abs((found := call()) - expected) < tolerance:
            raise SystemExit(f"{title}: {name} gives {found}, and the reference is {expected}.")
    best = interleaved(calls, options.rounds)
    print(title)
    for name, seconds in best.items():
        print(f"  {name:<20}{seconds:8.3f} s{seconds / best['ours']:7.2f} times ours")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--molecule", choices=ccsd.MOLECULES, default="ethylene")
    parser.add_argument("--basis", default="cc-pvdz")
    parser.add_argument("--size", type=int, default=400)
    parser.add_argument("--rank", type=int, default=32)
    parser.add_argument("--sweeps", type=int, default=20)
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
