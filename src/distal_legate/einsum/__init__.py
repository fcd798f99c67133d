"""NumPy's contraction functions, on the compiler."""

import numpy as np

from distal_legate.einsum.products import matmul, tensordot, transpose
from distal_legate.einsum.summation import einsum, einsum_path, explain
from distal_legate.tensor.operators import OVERRIDES

OVERRIDES.update(
    {
        np.einsum: einsum,
        np.einsum_path: einsum_path,
        np.matmul: matmul,
        np.tensordot: tensordot,
        np.transpose: transpose,
    }
)

__all__ = ["einsum", "einsum_path", "explain", "matmul", "tensordot", "transpose"]
