"""The CCSD of ccsd.py in index notation, on packed antisymmetric tensors.

Each statement is compiled once. A pair such as (e, f) that is antisymmetric wherever it occurs is
one loop over e > f, so the costliest term takes an eighth of the flops and a quarter of the memory.
"""

from collections.abc import Callable

from ccsd import Amplitudes, Array, Integrals, main, solve

import distal_legate as dl

FIRST, LAST = dl.Antisymmetric(0, 1), dl.Antisymmetric(2, 3)
BOTH = [FIRST, LAST]

i, j, m, n, a, b, e, f = dl.indices("i j m n a b e f")


def compiled_right_sides(g: Integrals) -> Callable[[Array, Array], Amplitudes]:
    """What `ccsd.right_sides` computes, as a function of the amplitudes."""
    oooo, oovv, vvvv = (dl.tensor(x, symmetry=BOTH) for x in (g.oooo, g.oovv, g.vvvv))
    ooov, ovvv = dl.tensor(g.ooov, symmetry=FIRST), dl.tensor(g.ovvv, symmetry=LAST)
    # Two terms split the pair of ovvv, and would unpack it again at every iteration.
    ovvo, whole_ovvv = dl.tensor(g.ovvo), dl.tensor(g.ovvv)
    t1, t2 = dl.zeros(oovv.shape[1:3]), dl.zeros(oovv.shape, symmetry=BOTH)
    kernels = []

    def define(indices, right, symmetry=None):
        """A tensor that every iteration computes anew. Its symmetry is proven from `right`."""
        shape = [len(g.occupied if index in (i, j, m, n) else g.virtual) for index in indices]
        left = dl.zeros(shape, symmetry=symmetry)
        kernels.append(dl.automatic(dl.schedule(left[indices], right)).compile())
        return left

    ijab = i, j, a, b
    crossed = t1[i, a] * t1[j, b] - t1[i, b] * t1[j, a]
    tau, half_tau = (define(ijab, t2[ijab] + share * crossed, BOTH) for share in (1, 0.5))

    Fae = define(
        (a, e), t1[m, f] * whole_ovvv[m, a, f, e] - half_tau[m, n, a, f] * oovv[m, n, e, f] / 2
    )
    Fmi = define((m, i), t1[n, e] * ooov[m, n, i, e] + half_tau[i, n, e, f] * oovv[m, n, e, f] / 2)
    Fme = define((m, e), t1[n, f] * oovv[m, n, e, f])
    Gbe = define((b, e), Fae[b, e] - t1[m, b] * Fme[m, e] / 2)
    Gmj = define((m, j), Fmi[m, j] + t1[j, e] * Fme[m, e] / 2)

    right = oooo[m, n, i, j] + t1[j, e] * ooov[m, n, i, e] - t1[i, e] * ooov[m, n, j, e]
    Wmnij = define((m, n, i, j), right + tau[i, j, e, f] * oovv[m, n, e, f] / 2, BOTH)
    ring = define((j, n, f, b), t2[j, n, f, b] / 2 + t1[j, f] * t1[n, b])
    right = ovvo[m, b, e, j] + t1[j, f] * whole_ovvv[m, b, e, f] + t1[n, b] * ooov[m, n, j, e]
    Wmbej = define((m, b, e, j), right - ring[j, n, f, b] * oovv[m, n, e, f])

    right = t1[i, e] * Fae[a, e] - t1[m, a] * Fmi[m, i] + t2[i, m, a, e] * Fme[m, e]
    right += t1[n, f] * ovvo[n, a, f, i] - t2[i, m, e, f] * ovvv[m, a, e, f] / 2
    singles = define((i, a), right + t2[m, n, a, e] * ooov[n, m, i, e] / 2)

    Z = define((i, j, m, b), ooov[i, j, m, b] + tau[i, j, e, f] * ovvv[m, b, e, f] / 2, FIRST)
    Y = define((i, j, m, b), t1[i, e] * ovvo[m, b, e, j])
    in_ab = define(ijab, t2[i, j, a, e] * Gbe[b, e] - t1[m, a] * Z[i, j, m, b], FIRST)
    in_ij = define(ijab, -t2[i, m, a, b] * Gmj[m, j] - t1[i, e] * ovvv[j, e, a, b], LAST)
    in_both = define(ijab, t2[i, m, a, e] * Wmbej[m, b, e, j] - t1[m, a] * Y[i, j, m, b])
    right = tau[m, n, a, b] * Wmnij[m, n, i, j] + tau[i, j, e, f] * vvvv[a, b, e, f]
    ladders = define(ijab, oovv[ijab] + right / 2, BOTH)

    right = in_ab[ijab] - in_ab[i, j, b, a] + in_ij[ijab] - in_ij[j, i, a, b]
    right += in_both[ijab] - in_both[j, i, a, b] - in_both[i, j, b, a] + in_both[j, i, b, a]
    doubles = define(ijab, ladders[ijab] + right, BOTH)

    def right_sides(*amplitudes: Array) -> Amplitudes:
        t1[...], t2[...] = amplitudes
        for kernel in kernels:
            kernel()
        return singles, doubles

    return right_sides


def correlation_energy(g: Integrals) -> float:
    return solve(g, compiled_right_sides(g))


if __name__ == "__main__":
    main(correlation_energy, __doc__)
