"""The ground state of the spin-1/2 Heisenberg chain by two-site DMRG.

The same functions run on NumPy arrays and on tensors, where only numbers come back to Python. A
site has the axes (left bond, spin, right bond), and an environment (bra, link, ket). A short chain
is checked against exact diagonalisation.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from arguments import at_least
from scipy.sparse.linalg import eigsh

import distal_legate as dl

RAISE, SPIN_Z = np.array([[0.0, 1], [0, 0]]), np.diag([0.5, -0.5])
#: The energy of two neighbours is the sum of these products.
COUPLINGS = [(RAISE, RAISE.T / 2), (RAISE.T, RAISE / 2), (SPIN_Z, SPIN_Z)]
LINKS, LANCZOS_STEPS, LONGEST_EXACT = len(COUPLINGS) + 2, 8, 20


def numpy_svd(matrix: Any, rank: int) -> Any:
    U, S, Vh = np.linalg.svd(matrix, full_matrices=False)
    return U[:, :rank], S[:rank], Vh[:rank]


#: How to make an operand, and how to truncate one. The energy's error is the square of the state's.
ON_ARRAYS = np.asarray, numpy_svd
ON_TENSORS = dl.tensor, partial(dl.linalg.svd, rtol=1e-7)


def site_operator() -> np.ndarray:
    """The Hamiltonian's matrix product operator, as (left link, right link, bra, ket)."""
    W = np.zeros((LINKS, LINKS, 2, 2))
    W[0, 0] = W[-1, -1] = np.eye(2)
    W[0, 1:-1], W[1:-1, -1] = zip(*COUPLINGS, strict=True)
    return W


def random_state(sites: int, bond: int, make: Callable[..., Any]) -> list[Any]:
    """Every site has orthonormal rows."""
    numbers = np.random.default_rng(0)
    bonds = [min(bond, 2 ** min(n, sites - n)) for n in range(sites + 1)]
    shapes = [(bonds[n], 2, bonds[n + 1]) for n in range(sites)]
    columns = (make(numbers.standard_normal((2 * right, left))) for left, _, right in shapes)
    return [np.linalg.qr(x).Q.T.reshape(shape) for x, shape in zip(columns, shapes, strict=True)]


def extended(environment: Any, site: Any, W: Any) -> Any:
    """A left environment, one site longer. With the site and W mirrored, a right one."""
    x = np.tensordot(environment, site, (2, 0))
    x = np.tensordot(x, W, ((1, 2), (0, 3)))
    return np.tensordot(site, x, ((0, 1), (0, 3))).transpose(0, 2, 1)


def applied(left: Any, pair: Any, right: Any, theta: Any) -> Any:
    """The Hamiltonian times the wave function of two sites, whose spins are one axis."""
    x = np.tensordot(left, theta, (2, 0))
    x = np.tensordot(x, pair, ((1, 2), (0, 3)))
    return np.tensordot(x, right, ((2, 1), (1, 2)))


def lowest(operator: Callable[[Any], Any], start: Any) -> tuple[float, Any]:
    """The least eigenvalue and its vector, as far as a few steps of Lanczos's method find them."""
    basis, diagonal, beside = [start / np.linalg.norm(start)], [], []
    while True:
        w = operator(basis[-1])
        diagonal.append(float(np.vdot(basis[-1], w)))
        if len(basis) == LANCZOS_STEPS:
            break
        w -= diagonal[-1] * basis[-1]
        if beside:
            w -= beside[-1] * basis[-2]
        if (length := float(np.linalg.norm(w))) < 1e-13:
            break
        beside.append(length)
        basis.append(w / length)
    energies, weights = scipy.linalg.eigh_tridiagonal(diagonal, beside)
    return energies[0], sum(v * weight for v, weight in zip(basis, weights[:, 0], strict=True))


def sweeps(
    sites: int, bond: int, make: Callable[..., Any], svd: Callable[..., Any]
) -> Iterator[float]:
    """Goes along the chain and back for ever, giving the energy after each return."""
    state, W = random_state(sites, bond, make), make(site_operator())
    mirrored = W.transpose(1, 0, 2, 3)
    pair = np.einsum("abst,bcuv->acsutv", W, W).reshape(LINKS, LINKS, 4, 4)
    first, *_, last = np.eye(LINKS).reshape(LINKS, 1, LINKS, 1)
    # Those of the sites before the pair, and of the sites after it.
    lefts, rights = [make(first)], [make(last)]
    for site in state[:1:-1]:
        rights.append(extended(rights[-1], site.T, mirrored))

    def optimised(n: int) -> tuple[float, Any, Any, Any]:
        theta = np.tensordot(state[n], state[n + 1], 1)
        left, _, _, right = theta.shape
        operator = partial(applied, lefts[-1], pair, rights[-1])
        energy, theta = lowest(operator, theta.reshape(left, 4, right))
        U, S, Vh = svd(theta.reshape(2 * left, 2 * right), rank=bond)
        return energy, U.reshape(left, 2, -1), S, Vh.reshape(-1, 2, right)

    while True:
        for n in range(sites - 2):
            energy, state[n], S, Vh = optimised(n)
            state[n + 1] = S[:, None, None] * Vh
            lefts.append(extended(lefts[-1], state[n], W))
            rights.pop()
        for n in range(sites - 2, 0, -1):
            energy, U, S, state[n + 1] = optimised(n)
            state[n] = U * S
            rights.append(extended(rights[-1], state[n + 1].T, mirrored))
            lefts.pop()
        yield energy


def exact_energy(sites: int) -> float:
    eye, kron = scipy.sparse.eye_array, partial(scipy.sparse.kron, format="csr")
    coupling = sum(np.kron(*factors) for factors in COUPLINGS)
    H = sum(kron(kron(eye(2**n), coupling), eye(2 ** (sites - n - 2))) for n in range(sites - 1))
    return eigsh(H, 1, which="SA")[0][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=at_least(3), default=14)
    parser.add_argument("--bond", type=at_least(1), default=64, help="the most states kept")
    parser.add_argument("--sweeps", type=at_least(1), default=4)
    parser.add_argument("--numpy", action="store_true", help="run on NumPy arrays")
    options = parser.parse_args()

    energies = sweeps(options.sites, options.bond, *ON_ARRAYS if options.numpy else ON_TENSORS)
    with dl.options(gather="raise"):
        for energy in islice(energies, options.sweeps):
            print(f"Energy {energy:.10f}")
    if options.sites <= LONGEST_EXACT:
        expected = exact_energy(options.sites)
        print(f"Exact diagonalisation gives {expected:.10f}")
        if not abs(energy - expected) < 1e-8:
            raise SystemExit("The energies differ. Keep more states, or sweep more often.")


if __name__ == "__main__":
    main()
