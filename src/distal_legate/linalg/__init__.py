"""Linear algebra on tensors and arrays: the array API's `linalg`, and some of SciPy's.

The functions take stacks of matrices, and give tensors if an operand is one. Those with `machine`
and `block` take a grid of rows x columns x layers, and the order of the blocks dealt to it.
"""

import numpy as np

from distal_legate.einsum import matmul, tensordot
from distal_legate.linalg.costs import cost, lu_cost
from distal_legate.linalg.norms import matrix_norm, norm, vector_norm
from distal_legate.linalg.products import cross, diagonal, matrix_transpose, outer, trace, vecdot
from distal_legate.linalg.spectra import (
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lstsq,
    matrix_rank,
    pinv,
    qr,
    svd,
    svdvals,
)
from distal_legate.linalg.systems import (
    cholesky,
    det,
    inv,
    lu,
    lu_factor,
    lu_solve,
    matrix_power,
    slogdet,
    solve,
    solve_triangular,
)
from distal_legate.tensor.operators import OVERRIDES

__all__ = [
    "cholesky",
    "cost",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu",
    "lu_cost",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

# NumPy's `eig` gives real results where it can, so it is left to NumPy.
for _name in {*__all__} & {*np.linalg.__all__} - {"eig", "eigvals"}:
    OVERRIDES[getattr(np.linalg, _name)] = globals()[_name]
OVERRIDES[np.linalg.solve] = lambda a, b: solve(a, b)  # noqa: PLW0108 (these are NumPy's names)
