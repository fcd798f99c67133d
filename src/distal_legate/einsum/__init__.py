"""NumPy's contraction functions, on the compiler."""

from distal_legate.einsum.products import matmul, tensordot, transpose
from distal_legate.einsum.summation import einsum, einsum_path, explain

__all__ = ["einsum", "einsum_path", "explain", "matmul", "tensordot", "transpose"]
