"""Programs on NumPy arrays whose only change is who runs `einsum` and `tensordot`.

Tensor networks go through opt_einsum's back ends on one path, and the rest run under
`dl.patch_numpy()`. Needs the examples extra.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import opt_einsum
from timing import interleaved

import distal_legate as dl

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

import circuit

WATER = "O 0 0 0; H 0 0.757 0.587; H 0 -0.757 0.587"


def lattice(scale):
    """A closed square lattice of random tensors."""
    side, bond, numbers = 6, max(round(10 * scale), 2), np.random.default_rng(0)
    terms = [
        [
            opt_einsum.get_symbol(2 * (side * r + c) + is_down)
            for r, c, is_down in ((row, at, 0), (row, at, 1), (row, at - 1, 0), (row - 1, at, 1))
            if min(r, c) >= 0 and (r if is_down else c) < side - 1
        ]
        for row in range(side)
        for at in range(side)
    ]
    tensors = [numbers.random([bond] * len(term)) / bond for term in terms]
    return _on_both_back_ends(map("".join, terms), tensors, opt_einsum.RandomGreedy(max_repeats=64))


def amplitude(scale):
    network = circuit.network_of(circuit.random_circuit(4, 5, max(round(20 * scale), 2)))
    terms = ["".join(map(opt_einsum.get_symbol, wires)) for wires in network.wires]
    arrays = list(map(np.asarray, network.tensors))
    return _on_both_back_ends(terms, arrays, circuit.order_of(network, np.inf).path)


def _on_both_back_ends(terms, tensors, path):
    subscripts, shapes = ",".join(terms) + "->", [x.shape for x in tensors]
    contract = opt_einsum.contract_expression(subscripts, *shapes, optimize=path)
    return [partial(contract, *tensors, backend=name) for name in ("distal_legate", "numpy")]


def attention(scale):
    q, k, v = np.random.default_rng(0).random((3, 4, 8, round(512 * scale) + 1, 64), np.float32)

    def run():
        scores = np.einsum("bhqd,bhkd->bhqk", q, k, optimize=True)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return np.einsum("bhqk,bhkd->bhqd", weights, v, optimize=True)

    return _patched_and_not(run)


def chemistry(name, basis, scale):
    from pyscf import cc, gto, scf
    from pyscf.cc import ccsd_t_slow, gccsd_t_slow, rccsd

    field = scf.RHF(gto.M(atom=WATER, basis=basis if scale >= 1 else "sto-3g", verbose=0)).run()
    solver = cc.GCCSD(field.to_ghf()) if name.startswith("g") else rccsd.RCCSD(field)
    integrals = solver.ao2mo()
    if not name.endswith("slow"):
        return _patched_and_not(
            lambda: solver.kernel(*solver.init_amps(integrals)[1:], integrals)[0]
        )
    solver.kernel(eris=integrals)
    triples = gccsd_t_slow if name.startswith("g") else ccsd_t_slow
    return _patched_and_not(partial(triples.kernel, solver, integrals))


def _patched_and_not(run):
    def patched():
        with dl.patch_numpy():
            return run()

    return patched, run


PROGRAMS = {"lattice": lattice, "circuit": amplitude, "attention": attention} | {
    name: partial(chemistry, name, basis)
    for name, basis in {
        "rccsd": "cc-pvdz",
        "gccsd": "cc-pvdz",
        "ccsd_t_slow": "cc-pvdz",
        "gccsd_t_slow": "6-31g",
    }.items()
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    for name in options.only:
        ours, numpys = PROGRAMS[name](options.scale)
        if not np.allclose(ours(), numpys(), rtol=1e-4, atol=0):
            raise SystemExit(f"{name}: the result differs from NumPy's.")
        times = interleaved({"ours": ours, "NumPy": numpys}, options.rounds)
        ratio = times["NumPy"] / times["ours"]
        print(f"{name:14}{times['ours']:8.3f} s. NumPy's time over ours: {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
