"""The Poisson problem of `ranks.py`. Under `mpirun`, this times PETSc's conjugate gradients."""

import json
import statistics
import sys

import scipy.sparse
from timing import seconds

WARM_UP, ITERATIONS = 8, 60


def poisson_matrix(side, is_periodic=False):
    offsets = [0, -1, 1, *((1 - side, side - 1) if is_periodic else ())]
    diagonals = [-1.0 if offset else 2.0 for offset in offsets]
    line = scipy.sparse.diags_array(diagonals, offsets=offsets, shape=(side, side))
    return scipy.sparse.kronsum(line, line, "csr")


def median_seconds(call, count):
    """The count is fixed, since all ranks must make the same calls."""
    return statistics.median([seconds(call) for _ in range(WARM_UP + count)][WARM_UP:])


def main(side):
    from petsc4py import PETSc

    r = PETSc.Vec().createMPI(side**2)
    r.set(1)
    rows = poisson_matrix(side)[slice(*r.getOwnershipRange())]
    arrays = rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data
    solver = PETSc.KSP().create()
    solver.setOperators(PETSc.Mat().createAIJ((r.getSizes(), r.getSizes()), csr=arrays))
    solver.setType("cg")
    solver.getPC().setType("none")
    solver.setNormType(PETSc.KSP.NormType.NATURAL)  # which takes no further dot product
    solver.setTolerances(rtol=0, atol=0, max_it=WARM_UP + ITERATIONS)
    x = r.duplicate()
    best = min(seconds(lambda: solver.solve(r, x)) for _ in range(3))
    if PETSc.COMM_WORLD.rank == 0:
        print(json.dumps([best / solver.getIterationNumber(), solver.getResidualNorm() ** 2]))


if __name__ == "__main__":
    main(int(sys.argv[1]))
