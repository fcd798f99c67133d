"""Coupled cluster with singles and doubles (CCSD), in spin orbitals, on integrals from PySCF.

It reads as a NumPy program, and runs on NumPy's arrays too. The integrals are one tensor, whose
blocks are views. The equations are those of Stanton, Gauss, Watts and Bartlett (1991). i, j, m, n
are occupied orbitals, and a, b, e, f virtual.
"""

import argparse
import operator
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from pyscf import ao2mo, cc, gto, lib, scf

import distal_legate as dl

Array = dl.Tensor | np.ndarray
Einsum = Callable[..., Array]
Amplitudes = tuple[Array, Array]

#: In angstroms.
MOLECULES = {
    "hydrogen": "H 0 0 0; H 0 0 0.74",
    "water": "O 0 0 0.1173; H 0 0.7572 -0.4692; H 0 -0.7572 -0.4692",
    "ethylene": "C 0 0 0.6695; C 0 0 -0.6695; H 0 0.9289 1.2321; H 0 -0.9289 1.2321; "
    "H 0 0.9289 -1.2321; H 0 -0.9289 -1.2321",
}


class Integrals(NamedTuple):
    """The orbital energies, and blocks of <pq||rs> over occupied (o) and virtual (v) orbitals."""

    occupied: Array
    virtual: Array
    oooo: Array
    ooov: Array
    oovv: Array
    ovvo: Array
    ovvv: Array
    vvvv: Array

    def numpy(self) -> "Integrals":
        return Integrals(*map(np.asarray, self))


def hartree_fock(molecule: str, basis: str) -> scf.hf.RHF:
    # Every rank must get the same bits, and PySCF's threads add in no fixed order.
    with lib.with_omp_threads(1):
        return scf.RHF(gto.M(atom=MOLECULES[molecule], basis=basis, verbose=0)).run(conv_tol=1e-13)


def integrals_of(field: scf.hf.RHF) -> Integrals:
    """Spin orbital p is spatial orbital p // 2, with spin p % 2."""
    count = len(field.mo_energy)
    with lib.with_omp_threads(1):
        unique = ao2mo.restore(8, ao2mo.full(field.mol, field.mo_coeff), count)
    spatial = dl.tensor(ao2mo.restore(1, unique, count))  # symmetric to the last bit
    same_spins = np.einsum("pr,qs->pqrs", np.eye(2), np.eye(2))
    G = swap_ab(dl.kron(spatial.swapaxes(1, 2), same_spins))
    energies = dl.tensor(field.mo_energy).repeat(2)

    o, v = slice(field.mol.nelectron), slice(field.mol.nelectron, None)
    keys = (tuple(o if letter == "o" else v for letter in name) for name in Integrals._fields[2:])
    return Integrals(energies[o], energies[v], *(G[key] for key in keys))


def swap_ij(x: Array) -> Array:
    return x - x.swapaxes(0, 1)


def swap_ab(x: Array) -> Array:
    return x - x.swapaxes(2, 3)


def right_sides(g: Integrals, t1: Array, t2: Array, einsum: Einsum) -> Amplitudes:
    """The next amplitudes, times their energy denominators."""
    pairs = einsum("ia,jb->ijab", t1, t1)
    crossed = swap_ab(pairs)
    tau, half_tau = t2 + crossed, t2 + 0.5 * crossed

    Fae = einsum("mf,mafe->ae", t1, g.ovvv) - 0.5 * einsum("mnaf,mnef->ae", half_tau, g.oovv)
    Fmi = einsum("ne,mnie->mi", t1, g.ooov) + 0.5 * einsum("inef,mnef->mi", half_tau, g.oovv)
    Fme = einsum("nf,mnef->me", t1, g.oovv)

    # Wabef is never formed. Its term in tau is in Wmnij, and the others are in `doubles`.
    Wmnij = g.oooo + swap_ab(einsum("je,mnie->mnij", t1, g.ooov))
    Wmnij += 0.5 * einsum("ijef,mnef->mnij", tau, g.oovv)
    Wmbej = g.ovvo + einsum("jf,mbef->mbej", t1, g.ovvv)
    Wmbej += einsum("nb,mnje->mbej", t1, g.ooov)
    Wmbej -= einsum("jnfb,mnef->mbej", 0.5 * t2 + pairs, g.oovv)

    singles = einsum("ie,ae->ia", t1, Fae) - einsum("ma,mi->ia", t1, Fmi)
    singles += einsum("imae,me->ia", t2, Fme) + einsum("nf,nafi->ia", t1, g.ovvo)
    singles -= 0.5 * einsum("imef,maef->ia", t2, g.ovvv)
    singles += 0.5 * einsum("mnae,nmie->ia", t2, g.ooov)

    in_ab = einsum("ijae,be->ijab", t2, Fae - 0.5 * einsum("mb,me->be", t1, Fme))
    in_ab += 0.5 * einsum("mb,ijef,maef->ijab", t1, tau, g.ovvv)
    in_ab -= einsum("ma,ijmb->ijab", t1, g.ooov)
    in_ij = -einsum("imab,mj->ijab", t2, Fmi + 0.5 * einsum("je,me->mj", t1, Fme))
    in_ij -= einsum("ie,jeab->ijab", t1, g.ovvv)
    in_both = einsum("imae,mbej->ijab", t2, Wmbej) - einsum("ie,ma,mbej->ijab", t1, t1, g.ovvo)

    doubles = g.oovv + swap_ab(in_ab + swap_ij(in_both)) + swap_ij(in_ij)
    doubles += 0.5 * einsum("mnab,mnij->ijab", tau, Wmnij)
    doubles += 0.5 * einsum("ijef,abef->ijab", tau, g.vvvv)
    return singles, doubles


def correlation_energy(g: Integrals, einsum: Einsum = dl.einsum) -> float:
    return solve(g, partial(right_sides, g, einsum=einsum))


def solve(g: Integrals, step: Callable[..., Amplitudes], tolerance: float = 1e-9) -> float:
    """Iterates from the MP2 amplitudes, with DIIS, until none changes by over `tolerance`."""
    gap1 = g.occupied[:, None] - g.virtual
    gap2 = gap1[:, None, :, None] + gap1[None, :, None, :]
    t1, t2 = np.zeros_like(gap1), g.oovv / gap2
    tried, errors = deque(maxlen=6), deque(maxlen=6)
    for _ in range(200):
        singles, doubles = step(t1, t2)
        tried.append(np.concatenate([singles / gap1, doubles / gap2], axis=None))
        errors.append(tried[-1] - np.concatenate([t1, t2], axis=None))
        if abs(errors[-1]).max() < tolerance:
            tau = t2 + 2 * t1[:, None, :, None] * t1[None, :, None, :]
            return float(np.vdot(g.oovv, tau)) / 4
        mixed = sum(map(operator.mul, diis_weights(errors), tried))
        t1, t2 = mixed[: t1.size].reshape(t1.shape), mixed[t1.size :].reshape(t2.shape)
    raise RuntimeError("CCSD did not converge.")


def diis_weights(errors: Sequence[Array]) -> list[float]:
    """They add up to 1, and make the weighted sum of the errors as short as it can be."""
    stacked = np.stack(list(errors))
    overlaps = np.asarray(stacked @ stacked.T)
    bordered = np.pad(overlaps / overlaps.max(), (0, 1), constant_values=1)
    bordered[-1, -1] = 0
    return np.linalg.lstsq(bordered, np.eye(len(bordered))[-1])[0][:-1].tolist()


def pyscf_energy(field: scf.hf.RHF) -> float:
    with lib.with_omp_threads(1):
        return cc.CCSD(field).run(conv_tol=1e-11, conv_tol_normt=1e-9, max_cycle=200).e_corr


def main(method: Callable[[Integrals], float] = correlation_energy, about: str = __doc__) -> None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--molecule", choices=MOLECULES, default="water")
    parser.add_argument("--basis", default="cc-pvdz")
    options = parser.parse_args()

    field = hartree_fock(options.molecule, options.basis)
    energy, expected = method(integrals_of(field)), pyscf_energy(field)
    print(f"Correlation energy {energy:.10f} hartree, and PySCF's {expected:.10f}")
    if not abs(energy - expected) < 1e-8:
        raise SystemExit("The energies differ.")


if __name__ == "__main__":
    main()
